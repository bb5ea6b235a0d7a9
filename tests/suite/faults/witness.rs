//! Jobs that verify their data until they are told to stop.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use weft_tests::{Bed, Context, Daemon, Process, Program, Result, Route};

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
        Self::start_with(bed, daemons, &[])
    }

    /// As [`Self::start`], with more `options` for `weft-soak`.
    pub fn start_with(bed: &Bed, daemons: &[Daemon], options: &[&str]) -> Result<Self> {
        Self::start_from(bed, &daemons[0], daemons, options)
    }

    /// As [`Self::start_with`], with a `home` that need not have a rank.
    pub fn start_from(
        bed: &Bed,
        home: &Daemon,
        daemons: &[Daemon],
        options: &[&str],
    ) -> Result<Self> {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let stop = bed.path(&format!("stop-{}", STARTED.fetch_add(1, Ordering::Relaxed)));
        let until = format!("--until={}", stop.display());
        let arguments =
            [&[&until, "--seconds=3600", "--threads=1", "--pause=10"], options].concat();
        let ranks = bed.ranks_from(home, daemons, &Program::built("weft-soak"), 2)?.into_iter();
        let ranks =
            ranks.map(|mut rank| bed.spawn(rank.args(&arguments))).collect::<Result<Vec<_>>>()?;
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

/// Two patient nodes with more `settings`, or one where the route has no more.
pub fn cluster(bed: &Bed, settings: &[&str]) -> Result<Vec<Daemon>> {
    let nodes = if bed.route == Route::Node { 1 } else { 2 };
    (0..nodes).map(|node| bed.daemon(node, &[PATIENT, settings].concat())).collect()
}

pub fn watched_cluster(bed: &Bed) -> Result<(Vec<Daemon>, Witness)> {
    let daemons = cluster(bed, &[])?;
    Witness::start(bed, &daemons).map(|witness| (daemons, witness))
}

/// A number from the daemon's `/proc/PID/status`.
pub fn status(daemon: &Daemon, field: &str) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.process.pid()))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(value.context("no such field")?.parse()?)
}
