//! Ports, devices and addresses that come up after the daemon.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use weft_proto::control::attach::SOCKET_VARIABLE;
use weft_tests::{Bed, Daemon, Process, Program, Result, built, emulate_nic, ensure};

use super::ports::Change;

/// A rank that talks to its neighbour, and then again for each line of its input.
pub fn exchange() -> Result<()> {
    let job = weft::Job::join()?;
    let round = || job.barrier().map(|()| println!("met"));
    round()?;
    for _ in std::io::stdin().lines() {
        round()?;
    }
    Ok(job.finish()?)
}

/// Starts a daemon as a service manager would, with `traits` for its NICs.
fn start(bed: &Bed, name: &str, traits: &str, settings: &str) -> Result<Daemon> {
    let (mut weftd, socket) = (bed.command(built("weftd")), bed.path(name));
    weftd.args(["--config", "/dev/null", "--socket"]).arg(&socket).args(settings.split(' '));
    let process =
        bed.spawn(emulate_nic(&mut weftd, traits).arg("--key-file").arg(bed.key_file()?))?;
    process.await_output("serving")?;
    Ok(Daemon { process, socket })
}

fn status(bed: &Bed, daemon: &Daemon) -> Result<String> {
    let status = bed.run(bed.weft().env(SOCKET_VARIABLE, &daemon.socket).arg("status"))?;
    Ok(status.succeeded()?.stdout)
}

fn succeed(ranks: Vec<Process>) -> Result<()> {
    ranks.into_iter().try_for_each(|rank| rank.wait()?.succeeded().map(drop))
}

fn fail_with(ranks: Vec<Process>, cause: &str) -> Result<()> {
    ranks.into_iter().try_for_each(|rank| rank.wait()?.failed()?.has(cause).map(drop))
}

/// Waits for a while in which none of the daemon's threads wakes.
fn comes_to_rest(bed: &Bed, daemon: &Daemon) -> Result<()> {
    let switches = || -> Result<Vec<String>> {
        let threads = fs::read_dir(format!("/proc/{}/task", daemon.process.pid()))?.flatten();
        let status: String =
            threads.flat_map(|it| fs::read_to_string(it.path().join("status"))).collect();
        Ok(status.lines().filter(|line| line.contains("ctxt_switches")).map(Into::into).collect())
    };
    bed.until("the daemon's rest", || {
        let before = switches()?;
        // Longer than the time between two looks of a daemon that waits.
        std::thread::sleep(Duration::from_millis(1500));
        Ok(switches()? == before)
    })
}

pub fn a_node_on_tcp_gains_verbs_under_a_running_job(bed: &Bed, job: &Program) -> Result<()> {
    let down = Change::make(bed, "link set veth1 down", "link set veth1 up")?;
    bed.until("both ports' end", || Ok(weftd::fabric::verbs::device_names().is_empty()))?;
    let auto = "--listen 127.0.0.1:0";
    let daemons = [start(bed, "0.sock", "", auto)?, start(bed, "1.sock", "rxe0.smi=1", auto)?];
    let on_tcp = start(bed, "2.sock", "", "--listen 127.0.0.1:0 --fabric tcp")?;
    let waiting = status(bed, &daemons[1])?;
    ensure!(waiting.contains("on TCP meanwhile") && waiting.contains("is down"), "{waiting}");

    let spawn = |rank: &mut std::process::Command| bed.spawn(rank.stdin(Stdio::piped()));
    let mut running =
        bed.ranks(&daemons, job, 2)?.iter_mut().map(spawn).collect::<Result<Vec<_>>>()?;
    running[0].await_output("met")?;
    // This job has told its home that it will use TCP, and is completed after the change.
    let pair = [start(bed, "3.sock", "", auto)?, on_tcp];
    let mut halves = bed.ranks(&pair, job, 2)?;
    let early = bed.spawn(&mut halves[0])?;
    bed.until("the first rank", || Ok(status(bed, &pair[0])?.contains("1 with 1 ranks")))?;

    drop(down);
    for daemon in [&daemons[0], &daemons[1], &pair[0]] {
        daemon.process.await_output("RoCE v2, GID ::ffff:192.0.2.")?;
    }
    succeed(vec![early, bed.spawn(&mut halves[1])?])?;
    fail_with(bed.launch(&pair, job, 2)?, "uses verbs and the one at")?;
    succeed(bed.launch(&daemons, job, 2)?)?;
    for rank in &mut running {
        std::io::Write::write_all(&mut rank.stdin().expect("it is piped"), b"again\n")?;
    }
    succeed(running)?;
    let serving = status(bed, &daemons[1])?;
    ensure!(serving.contains("rxe1 port 1") && !serving.contains("waits for"), "{serving}");
    comes_to_rest(bed, &daemons[1])
}

pub fn devices_that_come_late_are_awaited_and_a_better_one_is_taken(
    bed: &Bed,
    job: &Program,
) -> Result<()> {
    let interface = "link add late0 up type veth peer name late1";
    let _interface = Change::make(bed, interface, "link del late0")?;
    let settings = "--listen 127.0.0.1:0 --device";
    let named = start(bed, "0.sock", "", &format!("{settings} rxe2"))?;
    named.process.await_output("waiting for an RDMA port: no RDMA device \"rxe2\"")?;
    let daemons = [named, start(bed, "1.sock", "rxe2.speed=64", "--listen 127.0.0.1:0")?];
    succeed(bed.launch(&daemons[..1], job, 2)?)?;
    fail_with(bed.launch(&daemons, job, 2)?, "waits for an RDMA port: no RDMA device")?;
    let doctor = bed.run(bed.weft().env(SOCKET_VARIABLE, &daemons[0].socket).arg("doctor"))?;
    doctor.exited(1)?.has("no RDMA device \"rxe2\"")?;

    let script = "ip link set late1 up; ip addr add 203.0.113.1/24 dev late0; \
                  rdma link add rxe2 type rxe netdev late0";
    bed.run(bed.command("sh").args(["-ec", script]))?.succeeded()?;
    for daemon in &daemons {
        daemon.process.await_output("rxe2 port 1, RoCE v2, GID ::ffff:203.0.113.1")?;
    }
    succeed(bed.launch(&daemons, job, 2)?)?;
    comes_to_rest(bed, &daemons[0])?;
    // The daemon that watches the ports must let go of the device.
    bed.run(bed.command("rdma").args(["link", "del", "rxe2"]))?.succeeded().map(drop)
}

pub fn an_address_that_comes_late_is_awaited(bed: &Bed, job: &Program) -> Result<()> {
    let start = |name, listen| {
        start(bed, name, "", &format!("--fabric tcp --allow 203.0.113.0/24 --listen {listen}"))
    };
    let any = start("0.sock", "0.0.0.0:0")?;
    let daemons = [any, start("1.sock", "203.0.113.9:0 --metrics-listen 203.0.113.9:0")?];
    for (daemon, cause) in daemons.iter().zip(["no address in `allow`", "lacks 203.0.113.9"]) {
        daemon.process.await_output(cause)?;
        ensure!(status(bed, daemon)?.contains(cause));
        succeed(bed.launch(std::slice::from_ref(daemon), job, 2)?)?;
    }
    let [any, fixed] = daemons;
    let daemons = [fixed, any];
    let member = bed.run(&mut bed.ranks(&daemons, job, 2)?[1])?;
    member.failed()?.has("waits for its address")?;

    let undo = "addr del 203.0.113.9/24 dev lo";
    let _address = Change::make(bed, "addr add 203.0.113.9/24 dev lo", undo)?;
    for daemon in &daemons {
        bed.until("the address", || Ok(!status(bed, daemon)?.contains("waits for")))?;
    }
    succeed(bed.launch(&daemons, job, 2)?)?;
    comes_to_rest(bed, &daemons[1])
}
