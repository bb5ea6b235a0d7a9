//! How a job's operations and bytes spread over four engines and, on verbs, two rails.

use std::process::Stdio;

use serde_json::Value;
use weft::{Job, Op, Rank, Remote};
use weft_tests::{Bed, Context, Program, Result, Route, ensure};

use crate::control::admin::json;

const ENGINES: usize = 4;
/// The words of a long put.
const LONG: usize = (1 << 20) / 8;
const ROUNDS: u64 = 200;

#[derive(Clone, Copy)]
pub struct Load {
    pub name: &'static str,
    ranks_per_node: usize,
    /// Runs on the first node's ranks, each with the segment of its opposite number.
    work: fn(&Job, &Remote<u64>) -> Result<()>,
    /// The counter in which the engines' shares are measured.
    measure: &'static str,
}

pub const LOADS: [Load; 3] = [
    Load { name: "many_ranks", ranks_per_node: 8, work: one_context, measure: "operations" },
    Load { name: "threads", ranks_per_node: 1, work: a_context_each, measure: "operations" },
    Load { name: "long_puts", ranks_per_node: 1, work: long_puts, measure: "bytes_sent" },
];

fn small_operations(context: &weft::Context, far: &Remote<u64>, first: usize) -> Result<()> {
    for round in 0..ROUNDS {
        (1..8).try_for_each(|at| context.put(far.at(first + at), &[round]).map(drop))?;
        ensure!(context.fetch(far.at(first), Op::Add, 1)? == round);
    }
    context.quiet()?;
    ensure!(context.load(far.at(first + 7))? == ROUNDS - 1);
    Ok(())
}

fn one_context(job: &Job, far: &Remote<u64>) -> Result<()> {
    small_operations(job, far, 0)
}

fn a_context_each(job: &Job, far: &Remote<u64>) -> Result<()> {
    // A thread would take over the queue of a context that has ended.
    let contexts = [(); ENGINES].map(|()| job.new_context());
    std::thread::scope(|scope| {
        let spawn = |(at, context)| scope.spawn(move || small_operations(context, far, 8 * at));
        let threads: Vec<_> = contexts.iter().enumerate().map(spawn).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })
}

fn long_puts(job: &Job, far: &Remote<u64>) -> Result<()> {
    let (source, words) = (job.segment::<u64>(LONG)?, Vec::from_iter(1..=LONG as u64));
    source.write(0, &words)?;
    (0..4).try_for_each(|_| job.copy(source.at(0), far.at(0), LONG).map(drop))?;
    job.quiet()?;
    ensure!(job.start_get(far.at(0), LONG)?.wait()? == words);
    Ok(())
}

/// Rank 0 stays after the work until its input ends.
pub fn run(load: Load) -> Result<()> {
    let job = Job::join()?;
    let own = job.segment::<u64>(LONG)?;
    let all = job.world().all_gather_value(own.ptr())?;
    if let Some(&opposite) = all.get(job.rank().index() + load.ranks_per_node) {
        (load.work)(&job, &job.open(opposite)?)?;
    }
    job.barrier()?;
    if job.rank() == Rank(0) {
        println!("done");
        std::io::read_to_string(std::io::stdin())?;
    }
    Ok(job.finish()?)
}

/// The share in per cent that each of `parts` has of a counter.
fn shares(parts: &Value, counter: &str) -> Result<Vec<f64>> {
    let count = |part: &Value| part["counters"][counter].as_f64().context("a counter");
    let counts: Vec<_> =
        parts.as_array().context("a list")?.iter().map(count).collect::<Result<_>>()?;
    Ok(counts.iter().map(|count| 100.0 * count / counts.iter().sum::<f64>()).collect())
}

pub fn check(bed: &Bed, program: &Program, load: Load) -> Result<()> {
    let _rail = bed.second_rail()?;
    let daemon = |node: usize| {
        let second = ["--device", ["rxe2", "rxe3"][node]];
        let devices = if bed.route == Route::Verbs { &second[..] } else { &[] };
        bed.daemon(node, &[&["--engines", &ENGINES.to_string()], devices].concat())
    };
    let daemons = [daemon(0)?, daemon(1)?];
    let mut commands = bed.ranks(&daemons, program, 2 * load.ranks_per_node)?;
    let spawn = |rank: &mut std::process::Command| bed.spawn(rank.stdin(Stdio::piped()));
    let mut ranks = commands.iter_mut().map(spawn).collect::<Result<Vec<_>>>()?;
    ranks[0].await_output("done")?;

    let (node, name) = (json(bed, &["status"])?["node"].take(), load.name);
    let engines = shares(&node["engines"], load.measure)?;
    println!("{name}: the engines have {engines:.1?}% of the {}", load.measure);
    ensure!(engines.len() == ENGINES && engines.iter().all(|&share| share <= 30.0), "{node}");
    if bed.route == Route::Verbs {
        let rails = shares(&node["devices"], "bytes_sent")?;
        println!("{name}: the rails have {rails:.1?}% of the bytes");
        ensure!(rails.len() == 2 && rails.iter().all(|&share| share >= 40.0), "{node}");
    }
    // No record waits behind bulk data, which has links of its own.
    let shards = json(bed, &["jobs"])?["jobs"][0]["shards"].take();
    let on_stripes: f64 = shares(&shards, "bytes_sent")?[ENGINES..].iter().sum();
    let is_bulk = load.measure == "bytes_sent";
    ensure!(if is_bulk { on_stripes > 99.0 } else { on_stripes == 0.0 }, "{shards}");

    drop(ranks[0].stdin());
    ranks.into_iter().try_for_each(|rank| rank.wait()?.succeeded().map(drop))
}
