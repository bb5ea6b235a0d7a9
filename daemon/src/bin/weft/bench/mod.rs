//! `weft bench`: a job that measures each kind of operation, and checks the data that it moved.

mod cases;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use serde::Serialize;
use weft::{Job, Rank};

use cases::{Bench, CASES, Case, Unit};

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// How long each measurement lasts at least
    #[arg(long, value_name = "DURATION", default_value = "200ms")]
    #[arg(value_parser = humantime::parse_duration)]
    time: Duration,
    /// The cases to run [default: all]
    #[arg(value_name = "CASE", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(CASES.iter().map(|case| case.name)))]
    cases: Vec<String>,
}

#[derive(Serialize)]
struct Report<'a> {
    ranks: usize,
    nodes: usize,
    fabric: Option<&'a str>,
    results: Vec<Measurement>,
}

#[derive(Serialize)]
struct Measurement {
    name: &'static str,
    value: f64,
    unit: &'static str,
    operations: u64,
    seconds: f64,
}

pub fn main(options: &Options) -> Result<()> {
    let job = Job::join()?;
    // The others learn the cause, instead of only that this rank has gone.
    run(&job, options).map_err(|error| job.abort(1, &format!("{error:#}")))?;
    Ok(job.finish()?)
}

fn run(job: &Job, options: &Options) -> Result<()> {
    let mut bench = Bench::new(job)?;
    let (ranks, nodes, fabric) = (job.size(), job.roster().nodes(), job.fabric());
    let mut report = Report { ranks, nodes, fabric, results: Vec::new() };
    let show = |wanted: bool, line: String| match wanted && job.rank() == Rank(0) {
        true => writeln!(std::io::stdout(), "{line}"),
        false => Ok(()),
    };

    let route = fabric.map_or("one node".into(), |fabric| format!("{nodes} nodes over {fabric}"));
    let last = ranks - 1;
    show(!options.json, format!("{route}; rank 0 works on rank {last}, the job's last\n"))?;
    let is_named =
        |case: &&Case| options.cases.iter().any(|name| name.eq_ignore_ascii_case(case.name));
    for case in CASES.iter().filter(|case| options.cases.is_empty() || is_named(case)) {
        let result = measure(job, &mut bench, case, options.time).context(case.name)?;
        let Measurement { name, value, unit, .. } = result;
        show(!options.json, format!("{name:<13}{value:>11.3} {unit:<6} {}", case.about))?;
        report.results.push(result);
    }
    show(!options.json, "\nAll data was verified.".into())?;
    Ok(show(options.json, serde_json::to_string_pretty(&report)?)?)
}

/// Runs ever more operations until rank 0 has spent `time` on them. The shorter runs warm up.
fn measure(job: &Job, bench: &mut Bench, case: &Case, time: Duration) -> Result<Measurement> {
    let mut operations = 1;
    loop {
        bench.reset()?;
        job.barrier()?;
        let start = Instant::now();
        (case.run)(bench, operations)?;
        let seconds = start.elapsed().as_secs_f64();
        job.barrier()?;
        (case.verify)(bench, operations)?;

        let seconds = job.world().broadcast_value(0, seconds)?;
        // The first operation may have had to make a link.
        if operations > 1 && seconds >= time.as_secs_f64() {
            let rate = operations as f64 / seconds;
            let (value, unit) = match case.unit {
                Unit::Latency => (1e6 / rate, "us"),
                Unit::Rate => (rate / 1e6, "Mop/s"),
                Unit::Bandwidth { bytes } => (rate * bytes as f64 / 1e9, "GB/s"),
            };
            return Ok(Measurement { name: case.name, value, unit, operations, seconds });
        }
        operations =
            (operations as f64 * (1.2 * time.as_secs_f64() / seconds).clamp(2.0, 20.0)) as u64;
    }
}
