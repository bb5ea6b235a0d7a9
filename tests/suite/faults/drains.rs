//! Daemons that are drained or told to stop.

use weft_proto::control::attach::SOCKET_VARIABLE;
use weft_tests::{Bed, Daemon, Result, Signal};

use super::Victims;
use super::deaths::{ends_with, in_place};
use super::witness::watched_cluster;

pub fn daemons_drain_and_stop(bed: &Bed, Victims { rust: victim, .. }: &Victims) -> Result<()> {
    let (daemons, witness) = watched_cluster(bed)?;
    let endless = in_place(bed, &daemons, victim, "wait")?;
    let last = &daemons[daemons.len() - 1];
    let drain = |options: &[&str]| {
        let mut drain = bed.weft();
        bed.run(drain.env(SOCKET_VARIABLE, &last.socket).arg("drain").args(options))?.succeeded()
    };
    let refuses = |daemon: &Daemon| {
        daemon.ticket().is_err_and(|refusal| refusal.to_string().contains("is draining"))
    };
    drain(&[])?;
    if let [home, _] = &daemons[..] {
        let newcomer = bed.run(&mut bed.ranks(&daemons, victim, 2)?[1])?;
        newcomer.failed()?.has("is draining")?;
        home.ticket()?;
    }
    bed.until("the drained daemon to refuse", || Ok(refuses(last)))?;
    drain(&["--resume"])?;
    last.ticket()?;

    for daemon in &daemons {
        daemon.process.signal(Signal::SIGTERM)?;
        bed.until("the stopping daemon to refuse", || Ok(refuses(daemon)))?;
    }
    witness.testify()?;
    drain(&["--timeout", "1s"])?;
    endless.into_iter().try_for_each(|rank| ends_with(rank, "outlasted the deadline"))?;
    daemons.into_iter().try_for_each(|daemon| daemon.process.wait()?.succeeded().map(drop))
}
