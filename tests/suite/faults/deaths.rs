//! Ranks, launchers and daemons that die or stop.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use weft_proto::control::attach::TICKET_VARIABLE;
use weft_proto::control::ticket::Ticket;
use weft_tests::{Bed, Context, Daemon, Process, Program, Result, Route, Signal, ensure};

use super::Victims;
use super::victim::{READY, UNHINDERED};
use super::witness::{PATIENT, Witness, launch, watched_cluster};
use crate::control::raw::Raw;

const LOST: &str = "rank 1 (process";

pub fn in_place(
    bed: &Bed,
    on: &[Daemon],
    victim: &Program,
    situation: &str,
) -> Result<Vec<Process>> {
    let ranks = launch(bed, on, (victim, 2), &[situation])?;
    ranks.iter().try_for_each(|rank| rank.await_output(READY).map(drop))?;
    Ok(ranks)
}

pub fn ends_with(rank: Process, cause: &str) -> Result<()> {
    rank.wait()?.exited(1)?.has("the job has ended")?.has(cause).map(drop)
}

pub fn ranks_and_launchers_die_or_stop(bed: &Bed, victims: &Victims) -> Result<()> {
    let (daemons, witness) = watched_cluster(bed)?;
    a_rank_never_attaches(bed, &daemons, &victims.rust)?;
    ranks_die_and_stop(bed, &daemons, victims)?;
    launchers_die(bed, &victims.rust)?;
    witness.testify()
}

fn a_rank_never_attaches(bed: &Bed, daemons: &[Daemon], victim: &Program) -> Result<()> {
    let mut job = bed.weft();
    job.args(["run", "-n", "2", "sh", "-c", "[ $WEFT_RANK = 0 ] || kill -9 $$; exec \"$@\"", "-"]);
    bed.run(job.args(victim.words()?))?.exited(137)?.has("rank 1 was killed by SIGKILL")?;
    if bed.route == Route::Node {
        return Ok(());
    }
    // With no launcher to notice, the deadline of the job's home counts.
    let home = bed.daemon(2, &["--attach-timeout", "100ms"])?;
    let (_holder, ticket) = Raw::launcher(&home)?;
    let alone = bed.run(bed.ranks(daemons, victim, 2)?[0].env(TICKET_VARIABLE, ticket))?;
    alone.failed()?.has("rank 1 did not attach within 100ms").map(drop)
}

fn ranks_die_and_stop(bed: &Bed, daemons: &[Daemon], victims: &Victims) -> Result<()> {
    let mut ranks = in_place(bed, daemons, &victims.c, "")?;
    ranks[1].signal(Signal::SIGKILL)?;
    ranks.remove(0).wait()?.failed()?.has(LOST)?;

    let victim = &victims.rust;
    for situation in ["put", "collective"] {
        let mut ranks = in_place(bed, daemons, victim, situation)?;
        ranks[1].signal(Signal::SIGKILL)?;
        ends_with(ranks.remove(0), LOST).context(situation)?;
    }
    let mut ranks = launch(bed, daemons, (victim, 2), &["exit"])?;
    ends_with(ranks.remove(0), LOST)?;

    let [other, holder] = stopped_with_a_lock(bed, daemons, victim)?;
    holder.signal(Signal::SIGKILL)?;
    ends_with(other, LOST)?;
    let [other, holder] = stopped_with_a_lock(bed, daemons, victim)?;
    holder.signal(Signal::SIGCONT)?;
    other.wait()?.succeeded()?;
    holder.wait()?.succeeded().map(drop)
}

/// Rank 1 has stopped inside an accumulate; of rank 0's threads, only one waits for it.
fn stopped_with_a_lock(bed: &Bed, daemons: &[Daemon], victim: &Program) -> Result<[Process; 2]> {
    let mut commands = bed.ranks(daemons, victim, 2)?;
    let mut other = bed.spawn(commands[0].arg("lock").stdin(Stdio::piped()))?;
    let holder = bed.spawn(commands[1].arg("lock"))?;
    let status = format!("/proc/{}/status", holder.pid());
    bed.until("rank 1 to stop", || Ok(fs::read_to_string(&status)?.contains("(stopped)")))?;
    writeln!(other.stdin().context("it is piped")?)?;
    other.await_output(UNHINDERED)?;
    Ok([other, holder])
}

/// One job is on the witness's daemon, and one has daemons of its own.
fn launchers_die(bed: &Bed, victim: &Program) -> Result<()> {
    let mut shared = bed.weft();
    shared.args(["run", "-n", "2"]);
    for mut launcher in [shared, bed.weft_run(2, 2)] {
        let launcher = bed.spawn(launcher.args(victim.words()?).arg("put"))?;
        launcher.await_output(&format!("{READY}\n{READY}"))?;
        let family = descendants(&launcher.pid().to_string())?;
        ensure!(family.len() >= 2, "the ranks are not among {family:?}");
        launcher.signal(Signal::SIGKILL)?;
        let lives = |pid| {
            fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|it| !it.contains("zombie"))
        };
        bed.until("the launcher's processes to end", || Ok(!family.iter().any(lives)))?;
    }
    Ok(())
}

fn descendants(pid: &str) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for child in fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?.split_whitespace()
    {
        all.extend(descendants(child)?);
        all.push(child.into());
    }
    Ok(all)
}

fn kill(daemon: Daemon) -> Result<()> {
    daemon.process.signal(Signal::SIGKILL)?;
    daemon.process.wait().map(drop)
}

pub fn a_peer_daemon_dies(bed: &Bed, Victims { rust: victim, .. }: &Victims) -> Result<()> {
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

pub fn the_only_daemon_dies(bed: &Bed, Victims { rust: victim, .. }: &Victims) -> Result<()> {
    let mut daemons = bed.cluster(1)?;
    let ranks = in_place(bed, &daemons, victim, "collective")?;
    kill(daemons.remove(0))?;
    ranks.into_iter().try_for_each(|rank| ends_with(rank, "daemon"))?;
    Witness::start(bed, &bed.cluster(1)?)?.testify()
}
