//! How jobs end, and that they leave nothing behind.

use std::fs;

use nix::sys::signal::{kill, killpg};
use nix::unistd::Pid;
use weft_tests::{Bed, Context, Process, Result, Route, Signal, Suite, ensure};

use super::shell;

/// Each rank has a child in a session of its own, and says when the job is up.
const LINGER: &str = "setsid sleep 600 & echo up $WEFT_RANK; sleep 600";

pub fn cases(suite: &mut Suite) {
    suite.test("a_failed_rank_ends_the_others", |bed| {
        let job = shell(bed, 3, "[ $WEFT_RANK = 1 ] && exit 7; trap '' TERM; exec sleep 600")?;
        job.exited(7)?.has("rank 1 exited with status 7").map(drop)
    });
    suite.test("reports_a_fatal_signal", |bed| {
        shell(bed, 1, "kill -KILL $$")?.exited(137)?.has("rank 0 was killed by SIGKILL")?;
        shell(bed, 1, "kill -40 $$")?.exited(168)?.has("killed by signal 40").map(drop)
    });
    suite.test("reports_a_real_time_signal_that_kills_its_supervisor", |bed| {
        shell(bed, 1, "kill -40 $PPID; exec sleep 600")?.exited(168)?.lacks("EINVAL").map(drop)
    });
    suite.test("forwards_signals", |bed| {
        let script =
            "trap 'echo got $WEFT_RANK; exit 0' USR1; sleep 600 & echo up $WEFT_RANK; wait";
        let job = start(bed, script)?;
        job.signal(Signal::SIGUSR1)?;
        job.wait()?.succeeded()?.has("got 0")?.has("got 1").map(drop)
    });
    let mut clears = |name: &str, script, harm: fn(&Bed, &Process) -> Result<()>, status| {
        let case = suite.test(&format!("leaves_nothing_{name}"), move |bed| {
            let job = start(bed, script)?;
            harm(bed, &job)?;
            bed.until("every process to end", || Ok(processes(bed)?.is_empty()))?;
            ensure!(fs::read_dir(bed.path("tmp"))?.next().is_none(), "files are left");
            job.wait()?.exited(status).map(drop)
        });
        case.routes(&[Route::TcpUring]);
    };
    clears("after_success", "setsid sleep 600 & echo up $WEFT_RANK", |_, _| Ok(()), 0);
    clears("when_terminated", LINGER, |_, job| job.signal(Signal::SIGTERM), 143);
    clears("when_killed", LINGER, |_, job| job.signal(Signal::SIGKILL), 137);
    clears(
        "when_its_group_is_killed",
        LINGER,
        |_, job| Ok(killpg(job.pid(), Signal::SIGKILL)?),
        137,
    );
    clears("when_a_daemon_dies", LINGER, kill_a_daemon, 1);
}

fn start(bed: &Bed, script: &str) -> Result<Process> {
    fs::create_dir(bed.path("tmp"))?;
    let job =
        bed.spawn(bed.weft_run(2, 2).env("TMPDIR", bed.path("tmp")).args(["sh", "-c", script]))?;
    job.await_output("up 0")?;
    job.await_output("up 1")?;
    Ok(job)
}

/// The live processes that inherited this case's `TMPDIR`, with their names.
fn processes(bed: &Bed) -> Result<Vec<(Pid, String)>> {
    let mark = format!("TMPDIR={}\0", bed.path("tmp").display());
    let ours = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let read = |name| fs::read_to_string(entry.path().join(name)).ok();
        read("environ")?.contains(&mark).then_some((pid, read("comm")?))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(ours).collect())
}

fn kill_a_daemon(bed: &Bed, job: &Process) -> Result<()> {
    let daemon = processes(bed)?.into_iter().rfind(|(_, name)| name == "weftd\n");
    kill(daemon.context("there is no daemon")?.0, Signal::SIGKILL)?;
    job.await_output("weft run: the daemon of node").map(drop)
}
