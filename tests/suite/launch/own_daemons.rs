//! `weft with-daemons`, for users who have no root.

use std::process::Command;

use weft_tests::{Bed, Result, Route, Signal, Suite, built, ensure, repository};

pub fn cases(suite: &mut Suite) {
    for way in ["remote-shell", "slurm"] {
        let on_three_hosts = move |bed: &Bed| {
            let mut isolated = bed.command(repository("tests/beds/isolated"));
            script(bed, isolated.arg(repository("tests/install/own-daemons")).arg(way))
        };
        let name = format!("own_daemons_by_{}", way.replace('-', "_"));
        suite.test(&name, on_three_hosts).routes(&[Route::TcpUring]);
    }
    let on_two_devices =
        |bed: &Bed| script(bed, &mut bed.command(repository("tests/install/own-daemons-verbs")));
    suite.test("own_daemons", on_two_devices).routes(&[Route::Verbs]);
    suite.test("own_daemon_outlives_warnings", outlives_warnings);
    suite.test("own_daemons_are_awaited_asleep", sleeps_beside_a_silent_starter);
}

/// The remote shell closes its output and stays. A wait that spins runs into the limit on CPU time.
fn sleeps_beside_a_silent_starter(bed: &Bed) -> Result<()> {
    let line = "ulimit -t 1; exec \"$0\" with-daemons --hosts elsewhere.invalid --timeout 3s \
                --remote-shell 'sh -c \"exec cat >/dev/null\"' true";
    let job = bed.run(bed.command("sh").args(["-c", line]).arg(built("weft")))?;
    job.exited(1)?.has("only 0 of 1 nodes").map(drop)
}

fn script(bed: &Bed, command: &mut Command) -> Result<()> {
    command.env_remove("WEFT_SOCKET").env("BUILT", built("")).env("REPOSITORY", repository(""));
    bed.run(command.current_dir(bed.path("")))?.succeeded().map(drop)
}

/// A batch system warns every process of a job, and the program may then want to save its state.
fn outlives_warnings(bed: &Bed) -> Result<()> {
    let rank = "trap 'warned=1' USR1; echo waiting; until [ $warned ]; do sleep 0.01; done; \
                for pid in $(pgrep -g $PPID); do kill -USR1 $pid; kill -USR2 $pid; done; \
                $0 run -n 2 $0 bench --time 1ms put8";
    let (folder, host) = (bed.path("local"), nix::unistd::gethostname()?);
    std::fs::create_dir(&folder)?;
    let mut command = bed.weft();
    command.args(["with-daemons", "--network", "127.0.0.0/8", "--hosts"]).arg(host);
    command.arg("--folder").arg(&folder).args(["sh", "-c", rank]).arg(built("weft"));
    let job = bed.spawn(&mut command)?;
    job.await_output("waiting")?;
    job.signal(Signal::SIGUSR1)?;
    job.wait()?.succeeded()?.has("put8")?.lacks("private one")?;
    ensure!(folder.read_dir()?.next().is_none(), "the daemon's folder is left");
    Ok(())
}
