//! The daemon as a process: starting, resting, stopping, and talking to a service manager.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use weft_tests::{Bed, Context, Daemon, Result, Route, Signal, Suite, built, ensure};

use super::admin::json;
use super::raw::{self, Raw};

pub fn cases(suite: &mut Suite) {
    suite.test("idle", idle).routes(Route::HOST);
    suite.test("private_daemon_leaves_nothing", leaves_nothing);
    suite.test("restart", restart);
    suite.test("sigterm", sigterm);
    suite.test("service_manager", service_manager);
    suite.test("bad_settings", bad_settings);
    suite.test("keygen", keygen);
    suite.test("engines", engines).routes(&[Route::TcpUring]);
}

/// A daemon that is not private, and still ignores the machine's own file.
fn weftd(bed: &Bed) -> Command {
    let mut command = bed.command(built("weftd"));
    command.args(["--config", "/dev/null"]);
    command
}

/// The values of `field` in the status of each of the daemon's threads.
fn thread_status(daemon: &Daemon, field: &str) -> Result<Vec<String>> {
    // A worker may exit at any time.
    let status = |task: fs::DirEntry| fs::read_to_string(task.path().join("status")).ok();
    let value = |status: String| {
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        Ok(line.context("the field")?.trim().to_owned())
    };
    let tasks = fs::read_dir(format!("/proc/{}/task", daemon.process.pid()))?;
    tasks.flatten().filter_map(status).map(value).collect()
}

fn idle(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let _resting = raw::job(&daemons, &daemons[0].ticket()?, 2)?;
    json(bed, &["status"])?;
    bed.until("half a second in which no thread runs", || {
        let switches = || thread_status(&daemons[0], "voluntary_ctxt_switches:");
        let before = switches()?;
        std::thread::sleep(Duration::from_millis(500));
        let asleep = thread_status(&daemons[0], "State:")?.iter().all(|it| it.starts_with('S'));
        Ok(asleep && switches()? == before)
    })?;
    let resident: u64 = thread_status(&daemons[0], "VmRSS:")?[0].trim_end_matches(" kB").parse()?;
    ensure!(resident < 20 << 10, "an idle daemon holds {resident} KiB");
    Ok(())
}

fn leaves_nothing(bed: &Bed) -> Result<()> {
    let mut daemons = [bed.daemon(1, &[])?];
    let ranks = raw::job(&daemons, &daemons[0].ticket()?, 1)?;
    drop(daemons[0].process.stdin());
    ranks[0].ended("was stopped")?;
    let [Daemon { process, socket }] = daemons;
    process.wait()?.succeeded()?;
    ensure!(!socket.parent().context("a folder")?.exists());
    Ok(())
}

fn restart(bed: &Bed) -> Result<()> {
    let first = bed.daemon(0, &[])?;
    bed.run(&mut weftd(bed))?.exited(1)?.has("another daemon listens there")?;
    first.ticket()?;
    first.process.signal(Signal::SIGKILL)?;
    first.process.wait()?;
    bed.daemon(0, &[])?.ticket().map(drop)
}

fn sigterm(bed: &Bed) -> Result<()> {
    for ending in ["by itself", "outlasted the deadline", "was stopped"] {
        let timeout = if ending.contains("deadline") { "100ms" } else { "1h" };
        let daemons = [bed.daemon(0, &["--drain-timeout", timeout, "--log-level", "info"])?];
        let rank = raw::job(&daemons, &daemons[0].ticket()?, 1)?.remove(0);
        let [daemon] = daemons;
        daemon.ticket().context("a ticket that is never used holds nothing up")?;
        daemon.process.signal(Signal::SIGTERM)?;
        daemon.process.await_output("draining")?;
        if ending == "by itself" {
            raw::contains(&daemon.ticket().err().context("a refusal")?.to_string(), "is draining")?;
            rank.leave()?;
        } else {
            if ending == "was stopped" {
                daemon.process.signal(Signal::SIGTERM)?;
            }
            rank.ended(ending)?;
        }
        daemon.process.wait()?.succeeded()?;
    }
    Ok(())
}

fn service_manager(bed: &Bed) -> Result<()> {
    let manager = UnixDatagram::bind(bed.path("notify"))?;
    manager.set_read_timeout(Some(Duration::from_secs(100)))?;
    let hear = |wanted: &str| loop {
        let mut message = [0; 256];
        let len = manager.recv(&mut message)?;
        if String::from_utf8_lossy(&message[..len]).contains(wanted) {
            return anyhow::Ok(());
        }
    };
    // The shell gives the daemon its own process id, as a service manager does.
    let mut command = bed.command("sh");
    command.args(["-c", "WATCHDOG_PID=$$ exec \"$0\" --config /dev/null"]).arg(built("weftd"));
    let daemon =
        bed.spawn(command.env("NOTIFY_SOCKET", bed.path("notify")).env("WATCHDOG_USEC", "100000"))?;
    ["READY=1", "WATCHDOG=1", "WATCHDOG=1"].into_iter().try_for_each(hear)?;
    Raw::connect(&bed.path("weftd.sock"))?;
    daemon.signal(Signal::SIGTERM)?;
    ["STOPPING=1", "EXTEND_TIMEOUT_USEC="].into_iter().try_for_each(hear)?;
    daemon.wait()?.succeeded().map(drop)
}

fn bad_settings(bed: &Bed) -> Result<()> {
    let (file, key) = (bed.path("weftd.toml"), bed.key_file()?);
    fs::write(&file, "# a comment\nlink-timeout = 'soon'\n")?;
    let (file, key) = (file.to_string_lossy(), key.to_string_lossy());
    for (arguments, cause) in [
        (&["--config", &file][..], "weftd.toml: line 2: link-timeout = 'soon': expected a time"),
        (&["--config", "/no/such.toml"], "/no/such.toml: No such file"),
        (&["--fabric", "ib"], "--fabric ib: expected one of"),
        (&["--fabric", "verbs", "--device", "no_such"], "no RDMA device"),
        (&["--listen", "0.0.0.0", "--check"], "`listen` needs `allow`"),
        (&["--listen", "127.0.0.1", "--key-file", "/no/key", "--check"], "weft keygen"),
        (&["--admin-listen", "127.0.0.1:0"], "needs `admin-certificate`"),
        (&["--engine-cores", "1023"], "cannot run on core"),
    ] {
        bed.run(weftd(bed).args(arguments))?.exited(1)?.has(cause)?;
    }
    let shared = ["--listen", "0.0.0.0", "--allow", "127.0.0.1", "--key-file", &key, "--check"];
    bed.run(weftd(bed).args(shared).env("WEFT_LOG", ""))?.succeeded().map(drop)
}

fn keygen(bed: &Bed) -> Result<()> {
    let file = bed.path("etc/cluster.key");
    bed.run(bed.weft().arg("keygen").arg(&file))?.succeeded()?;
    let key = fs::read(&file)?;
    bed.run(weftd(bed).args(["--check", "--listen", "127.0.0.1", "--key-file"]).arg(&file))?
        .succeeded()?;
    bed.run(bed.weft().arg("keygen").arg(&file))?.exited(1)?.has("it exists")?;
    ensure!(fs::read(&file)? == key);
    Ok(())
}

fn engines(bed: &Bed) -> Result<()> {
    let core = nix::sched::sched_getcpu()?.to_string();
    let daemons =
        [bed.daemon(0, &["--engines", "3", "--engine-cores", &core])?, bed.daemon(1, &[])?];
    let start = |_| raw::job(&daemons, &daemons[0].ticket()?, 2);
    let _jobs = (0..6).map(start).collect::<Result<Vec<_>>>()?;
    let status = json(bed, &["status"])?;
    ensure!((0..3).all(|engine| status["node"]["engines"][engine]["jobs"] == 2), "{status}");
    let names = thread_status(&daemons[0], "Name:")?;
    let masks = thread_status(&daemons[0], "Cpus_allowed_list:")?;
    let pinned = names.iter().zip(&masks).filter(|&(name, mask)| name == "engine" && *mask == core);
    ensure!(pinned.count() == 3, "{names:?} {masks:?}");
    Ok(())
}
