//! Jobs that verify their data until they are told to stop.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use weft_tests::{Bed, Daemon, Process, Program, Result};

/// Daemons' settings under which no timeout can stand in for noticing a fault.
pub const PATIENT: &[&str] = &["--link-timeout", "10min", "--log-level", "warn"];

/// Starts a job with `arguments`, whose home is the first of `daemons`.
pub fn launch(
    bed: &Bed,
    daemons: &[Daemon],
    (program, size): (&Program, usize),
    arguments: &[&str],
) -> Result<Vec<Process>> {
    let start = |mut rank: Command| bed.spawn(rank.args(arguments));
    bed.ranks(daemons, program, size)?.into_iter().map(start).collect()
}

pub struct Witness {
    pub ranks: Vec<Process>,
    stop: PathBuf,
}

impl Witness {
    /// Returns once its traffic flows.
    pub fn start(bed: &Bed, daemons: &[Daemon]) -> Result<Self> {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let stop = bed.path(&format!("stop-{}", STARTED.fetch_add(1, Ordering::Relaxed)));
        let until = format!("--until={}", stop.display());
        let arguments = [&until, "--seconds=3600", "--threads=1", "--pause=10"];
        let ranks = launch(bed, daemons, (&Program::built("weft-soak"), 2), &arguments)?;
        ranks.iter().try_for_each(|rank| rank.await_output("soaking").map(drop))?;
        Ok(Self { ranks, stop })
    }

    /// It must have come through unharmed.
    pub fn testify(self) -> Result<()> {
        std::fs::write(&self.stop, "")?;
        let verified = |rank: Process| rank.wait()?.succeeded()?.has("verified").map(drop);
        self.ranks.into_iter().try_for_each(verified)
    }
}

/// Two nodes, or one where the route has no more, with a witness on them.
pub fn watched_cluster(bed: &Bed) -> Result<(Vec<Daemon>, Witness)> {
    let nodes = if bed.route == weft_tests::Route::Node { 1 } else { 2 };
    let daemons = (0..nodes).map(|node| bed.daemon(node, PATIENT)).collect::<Result<Vec<_>>>()?;
    let witness = Witness::start(bed, &daemons)?;
    Ok((daemons, witness))
}
