//! The daemon keeps serving whatever its surroundings do, and gives none of its jobs' data away.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use weft_proto::control::attach::{Answer, Ask, Leave, NewTicket};
use weft_tests::{Bed, Context, Daemon, Program, Result, Route, Signal, Suite};
use weft_tests::{built, ensure, repository};

use crate::control::admin::json;
use crate::control::raw::{self, Raw, add_segment, contains, memfd};
use crate::faults::witness::Witness;

pub fn cases(suite: &mut Suite) {
    suite.test("outlasts_a_stalled_log", stalled_log).routes(Route::ALL);
    suite.test("outlasts_a_stalled_service_manager", stalled_service_manager);
    suite.test("ignores_habitual_signals", habitual_signals).routes(Route::ALL);
    suite.test("keeps_segments_out_of_its_core_dump", core_dump).routes(Route::ALL);
    suite.test("leaves_new_jobs_to_its_successor", successor);
    let slow = suite.c_program("daemon/slow_mapping.c", &["-shared", "-fPIC", "-Wl,--as-needed"]);
    let allocate = suite.c_program("daemon/allocate.c", &[]);
    let mut case = |name, program: Program, script: fn(&Bed, &Program) -> Result<()>| {
        let used = program.clone();
        suite.test(name, move |bed| script(bed, &program)).routes(Route::ALL).uses(&used);
    };
    case("serves_others_during_a_slow_registration", slow, slow_registration);
    case("names_its_limit_of_descriptors", allocate, out_of_descriptors);
}

/// The route's daemons. The first is started by the shell `script`, in the case's folder.
fn cluster(bed: &Bed, script: &str, arguments: &[&str]) -> Result<Vec<Daemon>> {
    let (folder, weftd) = (bed.path(""), built("weftd"));
    fs::write(bed.path("start-weftd"), format!("cd {folder:?}; {script}; exec {weftd:?} \"$@\""))?;
    let first = bed.daemon_from(&repository("tests/suite/daemon/wrapped"), 0, arguments);
    let second = (bed.route != Route::Node).then(|| bed.daemon(1, &[]));
    [first].into_iter().chain(second).collect()
}

fn stalled_log(bed: &Bed) -> Result<()> {
    mkfifo(&bed.path("log"), Mode::S_IRWXU)?;
    let log = File::options().read(true).write(true).open(bed.path("log"))?;
    let daemons = cluster(bed, "exec 2>log", &["--log-level", "info"])?;
    nix::fcntl::fcntl(&log, nix::fcntl::F_SETPIPE_SZ(4096))?;
    // Each is a line of the log, and together they are more than the pipe and the backlog hold.
    for _ in 0..5000 {
        daemons[0].process.signal(Signal::SIGUSR1)?;
        let status = format!("/proc/{}/status", daemons[0].process.pid());
        while !fs::read_to_string(&status)?.contains("ShdPnd:\t0000000000000000") {
            std::thread::yield_now();
        }
    }
    Witness::start(bed, &daemons)?.testify()?;
    json(bed, &["status"])?;
    let mut lines = BufReader::new(log).lines().map_while(Result::ok);
    ensure!(lines.any(|line| line.contains("lines of the log are lost")));
    Ok(())
}

fn stalled_service_manager(bed: &Bed) -> Result<()> {
    let _deaf = UnixDatagram::bind(bed.path("notify"))?;
    let filler = UnixDatagram::unbound()?;
    filler.set_nonblocking(true)?;
    while filler.send_to(b"", bed.path("notify")).is_ok() {}
    let daemons = cluster(bed, "export NOTIFY_SOCKET=$PWD/notify", &[])?;
    for arguments in [&["drain"][..], &["drain", "--resume"]] {
        bed.run(bed.weft().args(arguments))?.succeeded()?;
    }
    Witness::start(bed, &daemons)?.testify()
}

fn habitual_signals(bed: &Bed) -> Result<()> {
    let daemons = cluster(bed, ":", &["--log-level", "warn"])?;
    let witness = Witness::start(bed, &daemons)?;
    for signal in [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGXFSZ] {
        daemons[0].process.signal(signal)?;
        daemons[0].process.await_output(&format!("ignoring {signal}"))?;
    }
    daemons[0].ticket()?;
    witness.testify()
}

fn core_dump(bed: &Bed) -> Result<()> {
    let mut daemons = cluster(bed, "ulimit -Sc $(ulimit -Hc)", &[])?;
    let ranks = raw::job(&daemons, &daemons[0].ticket()?, 2)?;
    let (segment, secret) = (File::from(memfd(65536)?), "a user's secret ");
    segment.write_all_at(secret.repeat(4096).as_bytes(), 0)?;
    ranks[0].granted(add_segment(1, 65536), &[segment.as_fd()])?;
    let Daemon { process, .. } = daemons.remove(0);
    let filter = fs::read_to_string(format!("/proc/{}/coredump_filter", process.pid()))?;
    const SHARED_KINDS: u32 = 0b1_0100_1010;
    ensure!(u32::from_str_radix(filter.trim(), 16)? & SHARED_KINDS == 0, "the filter is {filter}");
    // Only in the guest is it known where a core dump goes.
    if bed.route == Route::Verbs {
        process.signal(Signal::SIGABRT)?;
        process.wait()?;
        let search = |text| bed.run(bed.command("grep").args(["-qF", text]).arg(bed.path("core")));
        search("weftd.sock")?.succeeded()?;
        search(secret)?.exited(1)?;
    }
    Ok(())
}

/// The case holds the socket, as systemd's socket unit does.
fn successor(bed: &Bed) -> Result<()> {
    let (path, flags) = (bed.path("weftd.sock"), SockFlag::SOCK_CLOEXEC);
    let listener = socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None)?;
    socket::bind(listener.as_raw_fd(), &UnixAddr::new(&path)?)?;
    socket::listen(&listener, Backlog::MAXALLOWABLE)?;
    let start = || {
        let mut command = bed.command("sh");
        command.args(["-c", "LISTEN_PID=$$ LISTEN_FDS=1 exec \"$0\" --config /dev/null 3<&0 <&-"]);
        let process = bed.spawn(command.arg(built("weftd")).stdin(listener.try_clone()?))?;
        anyhow::Ok(Daemon { process, socket: path.clone() })
    };
    let old = start()?;
    let (_launcher, ticket) = Raw::launcher(&old)?;
    let early = Raw::attach(&old, &ticket, 0, 2)?;
    old.process.signal(Signal::SIGTERM)?;
    old.process.await_output("draining")?;
    let late = Raw::attach(&old, &ticket, 1, 2)?;
    [&early, &late].iter().try_for_each(|rank| rank.welcome().map(drop))?;

    let waiting = Raw::connect(&path)?;
    waiting.send(Ask::NewTicket(NewTicket::default()), &[])?;
    json(bed, &["status"])?;
    [&early, &late].iter().try_for_each(|rank| rank.leave())?;
    old.process.wait()?.succeeded()?;
    let _new = start()?;
    let (answer, _) = waiting.receive()?;
    ensure!(matches!(answer, Some(Answer::Ticket(_))), "{answer:?}");
    Ok(())
}

fn slow_registration(bed: &Bed, preload: &Program) -> Result<()> {
    mkfifo(&bed.path("gate"), Mode::S_IRWXU)?;
    let script = format!("export GATE=gate LD_PRELOAD={:?}", preload.words()?[0]);
    let daemons = cluster(bed, &script, &[])?;
    let slow = raw::job(&daemons, &daemons[0].ticket()?, 2)?;
    slow[0].send(add_segment(1, 8), &[memfd(1234 * 65536)?.as_fd()])?;
    let gate = File::options().write(true).open(bed.path("gate"))?;
    Witness::start(bed, &daemons)?.testify()?;
    drop(gate);
    ensure!(slow[0].receive()?.0.is_none(), "the slow segment is registered in the end");
    Ok(())
}

fn out_of_descriptors(bed: &Bed, allocate: &Program) -> Result<()> {
    const CAUSE: &str = "has used up its limit of 100 descriptors (`LimitNOFILE`";
    let daemons = cluster(bed, "ulimit -n 100", &[])?;
    let start = |mut rank: std::process::Command| bed.spawn(rank.stdin(Stdio::piped()));
    let ranks = bed.ranks(&daemons, allocate, 2)?.into_iter().map(start);
    let mut ranks = ranks.collect::<Result<Vec<_>>>()?;
    let mut input = ranks[0].stdin().context("it is piped")?;
    let all_print = |text| ranks.iter().try_for_each(|rank| rank.await_output(text).map(drop));
    all_print("in place")?;

    let descriptors = || fs::read_dir(format!("/proc/{}/fd", daemons[0].process.pid()));
    let mut idle = Vec::new();
    let refusal = loop {
        let client = Raw::connect(&daemons[0].socket)?;
        // The daemon may have refused it and hung up already.
        let _ = client.send(Ask::Leave(Leave {}), &[]);
        match client.receive()?.0 {
            Some(Answer::Refused(reason)) if reason.contains("not attached") => idle.push(client),
            other => break format!("{other:?}"),
        }
    };
    contains(&refusal, CAUSE)?;
    writeln!(input)?;
    all_print("1: NULL")?;
    contains(&ranks.iter().map(|rank| rank.output()).collect::<String>(), CAUSE)?;

    drop(idle);
    bed.until("the daemon to close the idle connections", || Ok(descriptors()?.count() < 70))?;
    writeln!(input)?;
    all_print("2: allocated")?;
    drop(input);
    ranks.into_iter().try_for_each(|rank| rank.wait()?.succeeded().map(drop))
}
