//! `weft doctor`.

use std::fs;
use std::process::{Command, Stdio};

use weft_proto::control::attach::SOCKET_VARIABLE;
use weft_proto::control::ticket::Ticket;
use weft_tests::{
    Bed, Context, Daemon, Finished, Program, Result, Route, Suite, built, emulate_nic, ensure,
};

pub fn cases(suite: &mut Suite) {
    suite.test("makes_a_round_trip", makes_a_round_trip).routes(Route::NETWORK);
    suite.test("works_alone_and_without_a_daemon", works_alone_and_without_a_daemon);
    suite
        .test("says_why_a_peer_is_out_of_reach", says_why_a_peer_is_out_of_reach)
        .routes(&[Route::TcpMio]);
    suite
        .test("names_a_memlock_limit_and_wrong_gids", names_a_memlock_limit_and_wrong_gids)
        .routes(&[Route::Verbs]);
    suite.test("names_faults_of_the_network", names_faults_of_the_network).routes(&[Route::Verbs]);
    suite.test("names_faults_of_partitions", names_faults_of_partitions).routes(&[Route::Verbs]);
    suite.test("names_faults_of_paths", names_faults_of_paths).routes(&[Route::Verbs]);
}

fn address(daemon: &Daemon) -> Result<String> {
    Ok(daemon.ticket()?.parse::<Ticket>()?.home.context("it listens")?.to_string())
}

fn doctor(bed: &Bed, daemon: &Daemon, arguments: &[&str]) -> Result<Finished> {
    bed.run(bed.weft().env(SOCKET_VARIABLE, &daemon.socket).arg("doctor").args(arguments))
}

/// Starts `weftd`, which is the command for a daemon, with the socket `name`.
fn start(bed: &Bed, weftd: &mut Command, name: &str) -> Result<Daemon> {
    let socket = bed.path(name);
    weftd.args(["--private", "--listen", "127.0.0.1:0", "--socket"]).arg(&socket);
    let process = bed.spawn(weftd.arg("--key-file").arg(bed.key_file()?).stdin(Stdio::piped()))?;
    process.await_output("ready")?;
    Ok(Daemon { process, socket })
}

/// The findings on the way from rxe0 to rxe1, if the NICs have these `traits`, and each end's daemon
/// has these `settings`.
fn between(bed: &Bed, traits: &str, settings: [&str; 2]) -> Result<Finished> {
    let [local, remote] = [0, 1].map(|node| {
        let mut weftd = bed.command(built("weftd"));
        weftd.args(["--device", &format!("rxe{node}")]).args(settings[node].split_whitespace());
        start(bed, emulate_nic(&mut weftd, traits), &format!("{node}.sock"))
    });
    let (local, remote) = (local?, remote?);
    doctor(bed, &local, &[&address(&remote)?])
}

/// The round trip must have failed for this `cause`, and no advice may be about a GID.
fn blames(report: Finished, cause: &str) -> Result<Finished> {
    let last = report.stdout.lines().last().unwrap_or_default();
    let advice = last.split("this end is").next().unwrap_or_default();
    ensure!(advice.contains(cause) && !advice.contains("GID"), "expected {cause:?} from {report}");
    report.exited(1)
}

fn names_faults_of_partitions(bed: &Bed) -> Result<()> {
    const TABLES: &str = "infiniband=1 rxe0.pkey0=0x8001 pkey0=0x8002 pkey3=0x8003 pkey-index=3";
    blames(between(bed, TABLES, [""; 2])?, "different partitions")?.has("0x8001")?.has("0x8002")?;
    between(bed, TABLES, ["--partition-key 3"; 2])?.succeeded()?.has("partition key 0x8003")?;
    let limited = between(bed, "infiniband=1 pkey0=0x7fff", [""; 2])?;
    blames(limited, "limited members")?.has("warning")?;
    // The switches drop the partition that both ports have.
    let traits = "infiniband=1 pkey-index=1 vendor-err=0x81";
    let silent = between(bed, traits, ["--link-timeout 1s"; 2])?;
    blames(silent, "`partition-key`")?.has("vendor_err 0x81").map(drop)
}

fn names_faults_of_paths(bed: &Bed) -> Result<()> {
    const NETWORK: &str = "traffic-class=40 service-level=5 srq=0 inline-grant=0 rxe1.nvswitch=1";
    blames(between(bed, NETWORK, ["--link-timeout 1s"; 2])?, "`traffic-class`")?;
    between(bed, NETWORK, ["--traffic-class 40 --service-level 5"; 2])?
        .succeeded()?
        .has("traffic class 40, service level 5")?
        .has("0 bytes inline, no shared receive queue")?
        .has("rxe1: it is the management port of an NVSwitch")?;
    let unrouted = between(bed, "infiniband=1 rxe0.subnet=1 subnet=2", [""; 2])?;
    blames(unrouted, "different InfiniBand subnets").map(drop)
}

fn makes_a_round_trip(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let (own, peer) = (address(&daemons[0])?, address(&daemons[1])?);
    let report =
        doctor(bed, &daemons[0], &[&peer.replace("127.0.0.1", "localhost")])?.succeeded()?;
    report.has(&format!("{peer} over {}: round trip", bed.route.fabric()))?;

    let report = doctor(bed, &daemons[0], &["--json"])?.succeeded()?;
    let report: serde_json::Value = serde_json::from_str(&report.stdout)?;
    let last = report["findings"].as_array().and_then(|all| all.last()).context("no findings")?;
    ensure!(last["health"] == "good" && last["detail"].to_string().contains(&own), "{report}");
    Ok(())
}

fn works_alone_and_without_a_daemon(bed: &Bed) -> Result<()> {
    bed.run(bed.weft().arg("doctor"))?.exited(1)?.has("systemctl start weftd")?.has("io_uring")?;
    let daemon = bed.daemon(0, &[])?;
    doctor(bed, &daemon, &[])?.succeeded()?.has("runs a job")?.has("its own machine alone")?;
    doctor(bed, &daemon, &["127.0.0.1"])?.exited(1)?.has("set `listen`")?;
    doctor(bed, &daemon, &["127.0.0.1:port"])?.exited(1)?.has("cannot find the peer").map(drop)
}

fn says_why_a_peer_is_out_of_reach(bed: &Bed) -> Result<()> {
    let (daemon, closed) = (bed.daemon(0, &[])?, bed.daemon(1, &["--allow", "127.9.0.0/16"])?);
    fs::write(bed.key_file()?, "quite another cluster's key")?;
    let stranger = bed.daemon(2, &[])?;
    for (from, to, advice) in [
        (&daemon, address(&stranger)?, "copy one key file to every node"),
        (&daemon, address(&closed)?, "its `allow` includes this node"),
        (&closed, address(&daemon)?, "add it to `allow`"),
        // The daemon's own port, on an address at which it does not listen.
        (&daemon, "127.0.0.9".into(), "check that weftd runs there"),
    ] {
        doctor(bed, from, &[&to])?.exited(1)?.has(advice)?;
    }
    Ok(())
}

fn names_a_memlock_limit_and_wrong_gids(bed: &Bed) -> Result<()> {
    const LIMIT: &str = "memlock limit is 64 KiB; set LimitMEMLOCK=infinity";
    let healthy = bed.daemon(0, &[])?;
    let start = |name: &str, wrapper: &[&str], device: &str| {
        let mut weftd = bed.command(wrapper[0]);
        start(bed, weftd.args(&wrapper[1..]).arg(built("weftd")).args(["--device", device]), name)
    };
    let link_local = start("link-local.sock", &["env"], "rxe1:1:0")?;
    doctor(bed, &healthy, &[&address(&link_local)?])?
        .exited(1)?
        .has(":192.0.2.1")?
        .has("GID fe80:")?;

    let wrapper = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"];
    let limited = start("limited.sock", &wrapper, "rxe1")?;
    doctor(bed, &limited, &[])?.exited(1)?.has(LIMIT)?.lacks("allocate memory")?;
    doctor(bed, &healthy, &[&address(&limited)?])?.exited(1)?.has(LIMIT)?;
    let daemons = [healthy, limited];
    let ranks = bed.launch(&daemons, &Program::built("weft-soak"), 2)?;
    ranks.into_iter().try_for_each(|rank| rank.wait()?.failed()?.has(LIMIT).map(drop))
}

fn names_faults_of_the_network(bed: &Bed) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let peer = address(&daemons[1])?;
    let during = |harm: &str, cure: &str| {
        let script = format!("trap '{cure}' EXIT; {harm}; \"$0\" doctor {peer}");
        let report = bed.run(bed.command("sh").args(["-ec", &script]).arg(built("weft")))?;
        bed.until("the cure", || Ok(doctor(bed, &daemons[0], &[&peer])?.status == 0))?;
        anyhow::Ok(report)
    };
    let report = during("ip link set veth1 mtu 1500", "ip link set veth1 mtu 4200")?;
    report.succeeded()?.has("MTU 1024; an MTU of 4200 or more")?;
    let report = during("ip link set veth1 down", "ip link set veth1 up")?;
    report.exited(1)?.has("port 1 is down; check its cable")?;

    // Both ends are on this machine, so without `accept_local` it discards what they send.
    let accept =
        |value| format!("echo {value} | tee /proc/sys/net/ipv4/conf/*/accept_local >/dev/null");
    let report = during(&accept(0), &accept(1))?.exited(1)?;
    let last = report.stdout.lines().last().unwrap_or_default();
    ensure!(["failure", ":192.0.2.1", ":192.0.2.2"].iter().all(|it| last.contains(it)), "{report}");
    Ok(())
}
