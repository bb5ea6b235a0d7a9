//! Many jobs, a third of which are killed, leave nothing behind.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use fastrand::Rng;
use weft_tests::{Bed, Context, Daemon, Program, Result, Route, Signal, ensure};

use super::Victims;
use super::deaths::{ends_with, in_place};
use super::witness::{Witness, cluster, launch, status};

/// Sets the number of jobs. Only variables that start with `RUST` reach the guest.
const JOBS_VARIABLE: &str = "RUST_TEST_JOBS";
/// What an allocator may keep, however many jobs there have been.
const MEMORY_SLACK_KIB: u64 = 4096;

fn jobs_wanted() -> Option<u64> {
    std::env::var(JOBS_VARIABLE).ok().map(|jobs| jobs.trim().parse().expect("a number of jobs"))
}

pub fn timeout() -> u64 {
    240 + 5 * jobs_wanted().unwrap_or(0)
}

/// What a daemon holds.
#[derive(Debug, PartialEq, Eq)]
struct Holdings {
    descriptors: usize,
    shared_mappings: usize,
    threads: u64,
    pinned_kib: u64,
}

fn holdings(daemon: &Daemon) -> Result<Holdings> {
    let process = format!("/proc/{}", daemon.process.pid());
    let maps = fs::read_to_string(format!("{process}/maps"))?;
    Ok(Holdings {
        descriptors: fs::read_dir(format!("{process}/fd"))?.count(),
        shared_mappings: maps.lines().filter(|line| line.contains(" rw-s ")).count(),
        threads: status(daemon, "Threads:")?,
        pinned_kib: status(daemon, "VmPin:")?,
    })
}

/// The kernel's counts of the guest's verbs objects.
fn verbs_objects(bed: &Bed) -> Result<String> {
    match bed.route {
        Route::Verbs => Ok(bed.run(bed.command("rdma").arg("resource"))?.succeeded()?.stdout),
        _ => Ok(String::new()),
    }
}

/// Other tests and programs of the host come and go there.
fn our_files_in_dev_shm() -> Result<BTreeSet<String>> {
    let names = fs::read_dir("/dev/shm")?.flatten().map(|it| it.file_name().display().to_string());
    Ok(names.filter(|name| name.contains("weft")).collect())
}

pub fn many_jobs_leave_nothing(bed: &Bed, victims: &Victims) -> Result<()> {
    let jobs = jobs_wanted().unwrap_or(if bed.route == Route::Verbs { 4 } else { 100 });
    let daemons = cluster(bed, &[])?;
    let all = || -> Result<_> {
        let held = daemons.iter().map(holdings).collect::<Result<Vec<_>>>()?;
        Ok((held, verbs_objects(bed)?, our_files_in_dev_shm()?))
    };
    let before = all()?;
    let memory = daemons.iter().map(|it| status(it, "RssAnon:")).collect::<Result<Vec<_>>>()?;

    let witness = Witness::start(bed, &daemons)?;
    for job in 0..jobs {
        let outcome = match job % 3 {
            0 => kill_one(bed, &daemons, &victims.rust, Rng::with_seed(job)),
            _ => launch(bed, &daemons, (&victims.rust, 2), &["brief"])?
                .into_iter()
                .try_for_each(|rank| rank.wait()?.succeeded().map(drop)),
        };
        outcome.with_context(|| format!("job {job}"))?;
    }
    witness.testify()?;

    bed.until("the daemons to let go", || Ok(all()? == before))
        .with_context(|| format!("from {before:?} to {:?}", all()))?;
    for (daemon, then) in daemons.iter().zip(memory) {
        let grown = status(daemon, "RssAnon:")?.saturating_sub(then);
        ensure!(grown <= MEMORY_SLACK_KIB, "after {jobs} jobs a daemon has grown by {grown} KiB");
        if jobs_wanted().is_some() {
            println!("{}: after {jobs} jobs a daemon has grown by {grown} KiB", bed.route.name());
        }
    }
    Ok(())
}

/// Kills a job as it starts, or one of its ranks in the midst of traffic.
fn kill_one(bed: &Bed, daemons: &[Daemon], victim: &Program, mut random: Rng) -> Result<()> {
    let moment = Duration::from_micros(random.u64(..10_000));
    if random.u32(..3) == 0 {
        let _ranks = launch(bed, daemons, (victim, 2), &["put"])?;
        std::thread::sleep(moment);
        return Ok(());
    }
    let mut ranks =
        in_place(bed, daemons, victim, if random.bool() { "put" } else { "collective" })?;
    std::thread::sleep(moment);
    let dead = random.usize(..2);
    ranks[dead].signal(Signal::SIGKILL)?;
    ends_with(ranks.remove(1 - dead), &format!("rank {dead} (process"))
}
