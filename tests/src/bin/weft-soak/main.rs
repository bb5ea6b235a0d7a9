//! A job that sends mixed traffic from many threads, and verifies all of it:
//! `weft run -n 4 --nodes 2 weft-soak --seconds 1200`.

mod worker;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use weft::Job;
use weft::team::Op;

use worker::{Tally, Worker};

/// Send mixed traffic from many threads, and verify all of it.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Options {
    /// Stop after this many seconds
    #[arg(long, default_value_t = 60)]
    seconds: u64,
    /// Stop once this file exists
    #[arg(long)]
    until: Option<PathBuf>,
    /// The threads of each rank
    #[arg(long, default_value_t = 4)]
    threads: usize,
    /// The milliseconds for which a thread rests after each operation
    #[arg(long, default_value_t = 0)]
    pause: u64,
    /// Make and free no segment once the traffic flows
    #[arg(long)]
    keep_segments: bool,
    /// What the choice of operations depends on
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// The time between two rounds of collectives.
const ROUND: Duration = Duration::from_millis(50);

fn main() -> Result<()> {
    let (options, job) = (Options::parse(), Job::join()?);
    worker::serve_echoes(&job)?;
    let segment = job.segment::<u64>(worker::words(job.size() * options.threads))?;
    let pointers = job.world().all_gather_value(segment.ptr())?;
    let targets = pointers.into_iter().map(|it| job.open(it)).collect::<Result<Vec<_>, _>>()?;

    let stop = AtomicBool::new(false);
    let first = job.rank().index() * options.threads;
    let worker = |thread| Worker::new(&job, &targets, first + thread, &options);
    let workers = (0..options.threads).map(worker).collect::<Result<Vec<_>>>()?;
    let work = |mut worker: Worker| -> Result<Tally> {
        loop {
            worker.step()?;
            if stop.load(Relaxed) {
                return worker.finish();
            }
            std::thread::sleep(Duration::from_millis(options.pause));
        }
    };
    // A thread that fails ends the job, so that no other waits for it.
    let or_abort = |error: anyhow::Error| job.abort(1, &format!("rank {}: {error:#}", job.rank()));
    let tallies = std::thread::scope(|scope| {
        let spawn = |worker| scope.spawn(move || work(worker).map_err(or_abort));
        let threads: Vec<_> = workers.into_iter().map(spawn).collect();
        let rounds = run_rounds(&job, &options).map_err(or_abort);
        stop.store(true, Relaxed);
        // The other ranks' threads may still wait for echoes.
        job.wait_for(|| threads.iter().all(|thread| thread.is_finished()))?;
        let join = |thread: std::thread::ScopedJoinHandle<_>| thread.join().expect("no panic");
        rounds.and(threads.into_iter().map(join).collect::<Result<Vec<Tally>, _>>())
    })?;

    let total = |own: u64| job.world().all_reduce_value(own, Op::Sum);
    let operations = total(tallies.iter().map(|tally| tally.operations).sum())?;
    let added = total(tallies.iter().map(|tally| tally.shared_adds).sum())?;
    let counted = total(segment.load(worker::SHARED_COUNTER)?)?;
    ensure!(added == counted, "{added} adds were made, and the counters show {counted}");
    println!("rank {}: the job verified {operations} operations", job.rank());
    Ok(job.finish()?)
}

/// Runs verified collectives beside the threads, until some rank says that it is time to stop.
fn run_rounds(job: &Job, options: &Options) -> Result<()> {
    let (world, start) = (job.world(), Instant::now());
    for round in 0usize.. {
        let root = round % job.size();
        let told = world.broadcast_value(root, round + job.rank().index())?;
        ensure!(told == round + root, "broadcast {round} gave {told}");
        if round == 0 {
            println!("soaking");
        }
        let over = start.elapsed().as_secs() >= options.seconds
            || options.until.as_ref().is_some_and(|file| file.exists());
        if world.all_reduce_value(u32::from(over), Op::Max)? != 0 {
            break;
        }
        std::thread::sleep(ROUND);
    }
    Ok(())
}
