//! Ranks and daemons that die or stop.

use std::io::Write;
use std::process::Stdio;

use weft_proto::ticket::Ticket;
use weft_tests::{Bed, Context, Daemon, Process, Program, Result, Route, Signal, Suite};

use super::victim::{READY, UNHINDERED};
use super::witness::{PATIENT, Witness, launch, watched_cluster};

pub fn cases(suite: &mut Suite, victim: &Program) {
    let mut case = |name, script: fn(&Bed, &Program) -> Result<()>, routes| {
        let victim = victim.clone();
        suite.test(name, move |bed| script(bed, &victim)).routes(routes).timeout(240);
    };
    case("ranks_die_and_stop", ranks_die_and_stop, Route::ALL);
    case("a_peer_daemon_dies", a_peer_daemon_dies, Route::NETWORK);
    case("the_only_daemon_dies", the_only_daemon_dies, &[Route::Node]);
}

fn in_place(bed: &Bed, on: &[Daemon], victim: &Program, situation: &str) -> Result<Vec<Process>> {
    let ranks = launch(bed, on, (victim, 2), &[situation])?;
    ranks.iter().try_for_each(|rank| rank.await_output(READY).map(drop))?;
    Ok(ranks)
}

fn ends_with(rank: Process, cause: &str) -> Result<()> {
    rank.wait()?.exited(1)?.has("the job has ended")?.has(cause).map(drop)
}

fn ranks_die_and_stop(bed: &Bed, victim: &Program) -> Result<()> {
    const LOST: &str = "rank 1 (process";
    let (daemons, witness) = watched_cluster(bed)?;
    for situation in ["put", "collective"] {
        let mut ranks = in_place(bed, &daemons, victim, situation)?;
        ranks[1].signal(Signal::SIGKILL)?;
        ends_with(ranks.remove(0), LOST).context(situation)?;
    }
    let mut ranks = launch(bed, &daemons, (victim, 2), &["exit"])?;
    ends_with(ranks.remove(0), LOST)?;

    let [other, holder] = stopped_with_a_lock(bed, &daemons, victim)?;
    holder.signal(Signal::SIGKILL)?;
    ends_with(other, LOST)?;
    let [other, holder] = stopped_with_a_lock(bed, &daemons, victim)?;
    holder.signal(Signal::SIGCONT)?;
    other.wait()?.succeeded()?;
    holder.wait()?.succeeded()?;
    witness.testify()
}

/// Rank 1 has stopped inside an accumulate; of rank 0's threads, only one waits for it.
fn stopped_with_a_lock(bed: &Bed, daemons: &[Daemon], victim: &Program) -> Result<[Process; 2]> {
    let mut commands = bed.ranks(daemons, victim, 2)?;
    let mut other = bed.spawn(commands[0].arg("lock").stdin(Stdio::piped()))?;
    let holder = bed.spawn(commands[1].arg("lock"))?;
    let status = format!("/proc/{}/status", holder.pid());
    bed.until("rank 1 to stop", || Ok(std::fs::read_to_string(&status)?.contains("(stopped)")))?;
    writeln!(other.stdin().context("it is piped")?)?;
    other.await_output(UNHINDERED)?;
    Ok([other, holder])
}

fn kill(daemon: Daemon) -> Result<()> {
    daemon.process.signal(Signal::SIGKILL)?;
    daemon.process.wait().map(drop)
}

fn a_peer_daemon_dies(bed: &Bed, victim: &Program) -> Result<()> {
    let (mut daemons, witness) = watched_cluster(bed)?;
    // No connection comes from this address, so none can take the port while the daemon is dead.
    daemons.push(bed.daemon(2, &[PATIENT, &["--listen", "127.0.0.3:0"]].concat())?);
    let address = daemons[2].ticket()?.parse::<Ticket>()?.home.context("it listens")?.to_string();

    // It serves one job whose home is elsewhere, and is the home of another.
    let busy = in_place(bed, &daemons[1..], victim, "put")?;
    daemons.swap(1, 2);
    let mut idle = in_place(bed, &daemons[1..], victim, "wait")?;
    idle.reverse();
    kill(daemons.remove(1))?;
    for mut ranks in [busy, idle] {
        ends_with(ranks.remove(0), &address)?;
        ends_with(ranks.remove(0), "daemon")?;
    }

    daemons.push(bed.daemon(2, &["--listen", &address])?);
    Witness::start(bed, &daemons[1..])?.testify()?;
    witness.testify()
}

fn the_only_daemon_dies(bed: &Bed, victim: &Program) -> Result<()> {
    let mut daemons = bed.cluster(1)?;
    let ranks = in_place(bed, &daemons, victim, "collective")?;
    kill(daemons.remove(0))?;
    ranks.into_iter().try_for_each(|rank| ends_with(rank, "daemon"))?;
    Witness::start(bed, &bed.cluster(1)?)?.testify()
}
