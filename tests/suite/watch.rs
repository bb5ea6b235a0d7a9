//! What an administrator sees of real jobs, and what watching costs them.

use std::io::{self, Write};
use std::process::Stdio;

use serde_json::Value;
use weft::{Job, Rank};
use weft_proto::control::admin::admin_client::AdminClient;
use weft_proto::control::admin::event::Kind;
use weft_proto::control::admin::{WatchCountersRequest, WatchEventsRequest, socket_beside};
use weft_tests::{Bed, Context, Daemon, Process, Program, Result, Route, Suite, ensure};

use crate::control::admin::{json, text};
use crate::control::raw::{self, contains};

pub fn cases(suite: &mut Suite) {
    let (latecomer, mover) = (suite.rust_program("late", late), suite.rust_program("mover", mover));
    let also_mover = mover.clone();
    suite.test("waits", move |bed| waits(bed, &latecomer)).routes(&[
        Route::Node,
        Route::TcpUring,
        Route::Verbs,
    ]);
    suite
        .test("engines_and_rates", move |bed| engines_and_rates(bed, &mover))
        .routes(Route::NETWORK);
    suite
        .test("slow_readers", move |bed| slow_readers(bed, &also_mover))
        .routes(&[Route::TcpUring]);
}

/// Starts a job whose ranks each have a pipe as their input.
fn launch(bed: &Bed, daemons: &[Daemon], program: &Program, size: usize) -> Result<Vec<Process>> {
    let mut ranks = bed.ranks(daemons, program, size)?;
    ranks.iter_mut().map(|rank| bed.spawn(rank.stdin(Stdio::piped()))).collect()
}

fn finish(mut ranks: Vec<Process>) -> Result<()> {
    ranks.iter_mut().for_each(|rank| drop(rank.stdin()));
    ranks.into_iter().try_for_each(|rank| rank.wait()?.succeeded().map(drop))
}

/// Rank 2 of 4 takes each step only when it reads a line.
fn late() -> Result<()> {
    let job = Job::join()?;
    let flag = job.segment::<u64>(1)?;
    let first_flag = job.open(job.world().broadcast_value(0, flag.ptr())?)?;
    let others = job.world().subset(&[1, 2])?;
    let hold_back = || {
        if job.rank() == Rank(2) {
            println!("holding back");
            io::stdin().read_line(&mut String::new())?;
        }
        io::Result::Ok(())
    };
    hold_back()?;
    job.barrier()?;
    hold_back()?;
    if let Some(others) = others {
        others.broadcast_value(1, 0u64)?;
        job.put(first_flag.at(0), &[1])?.wait()?;
    } else if job.rank() == Rank(0) {
        job.wait_until(flag.at(0), |value| value == 1)?;
    }
    Ok(job.finish()?)
}

fn waits(bed: &Bed, program: &Program) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let mut ranks = launch(bed, &daemons, program, 4)?;
    let mut release = ranks[2].stdin().context("a pipe")?;
    ranks[2].await_output("holding back")?;
    // Every node tells the same story.
    let shows = |lines: &[(&str, &str)]| {
        daemons.iter().try_for_each(|daemon| {
            let mut shown = String::new();
            let waited = bed.until("the waits to show", || {
                let mut jobs = bed.weft();
                jobs.args(["jobs", "1"]).env("WEFT_SOCKET", &daemon.socket);
                shown = bed.run(&mut jobs)?.succeeded()?.stdout;
                Ok(lines.iter().all(|(start, end)| {
                    shown.lines().any(|line| line.starts_with(start) && line.ends_with(end))
                }))
            });
            waited.context(shown)
        })
    };
    // Whole seconds show that the time grows.
    shows(&[("ranks 0, 1, 3 in barrier on team 0 for ", " s; rank 2 has not entered")])?;
    let detail = json(bed, &["jobs", "1"])?;
    ensure!(detail["ranks"][2]["pid"] == ranks[2].pid().as_raw(), "{detail}");
    ensure!(detail["ranks"][2]["state"] == "running", "{detail}");
    ensure!(detail["ranks"][3]["waited_ms"].as_u64() >= Some(500), "{detail}");

    writeln!(release)?;
    shows(&[
        ("rank 0 waiting for a change in memory for ", "s"),
        ("rank 1 in broadcast_value on team ", "; rank 2 has not entered"),
        ("rank 3 in ", "; ranks 0-2 have not entered"),
    ])?;
    drop(release);
    finish(ranks)
}

/// Rank 0 writes to rank 1 and checks what it reads back, until its input ends.
fn mover() -> Result<()> {
    let job = Job::join()?;
    let own = job.segment::<u64>(1)?;
    let far = job.open(job.world().broadcast_value(1, own.ptr())?)?;
    if job.rank() == Rank(0) {
        let input = std::thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
        for round in (1..).take_while(|_| !input.is_finished()) {
            job.put(far.at(0), &[round])?.wait()?;
            ensure!(job.load(far.at(0))? == round);
            if round == 1 {
                println!("moving");
            }
            // Several of these share the machine with other tests.
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
    Ok(job.finish()?)
}

/// Waits for a report in which `jobs` jobs and their links all carry traffic.
fn await_rates(bed: &Bed, jobs: usize) -> Result<()> {
    let moves = |it: &Value| {
        let rates = ["operations", "frames_sent", "bytes_sent", "bytes_received"];
        rates.iter().all(|rate| it["per_second"][rate].as_u64() > Some(0))
    };
    bed.until("traffic in every job", || {
        let report = json(bed, &["top", "-n", "1", "-i", "200ms"])?;
        let all = report["jobs"].as_array().context("a list of jobs")?;
        let moving = all.iter().filter(|job| moves(job) && moves(&job["links"][0]));
        Ok(moves(&report) && moving.count() == jobs)
    })
}

fn engines_and_rates(bed: &Bed, program: &Program) -> Result<()> {
    const ENGINES: usize = 4;
    let daemon = |node: usize| {
        // The bed names a first device.
        let second = ["--device", ["rxe1", "rxe0"][node]];
        let devices = if bed.route == Route::Verbs { &second[..] } else { &[] };
        bed.daemon(node, &[&["--engines", &ENGINES.to_string()], devices].concat())
    };
    let daemons = [daemon(0)?, daemon(1)?];
    let start = |_| {
        let ranks = launch(bed, &daemons, program, 2)?;
        ranks[0].await_output("moving").map(|_| ranks)
    };
    let jobs = (0..ENGINES).map(start).collect::<Result<Vec<_>>>()?;
    let node = json(bed, &["status"])?["node"].take();
    ensure!((0..ENGINES).all(|engine| node["engines"][engine]["jobs"] == ENGINES), "{node}");
    if bed.route == Route::Verbs {
        ensure!((0..ENGINES).all(|at| node["engines"][at]["device"] == at % 2), "{node}");
        contains(&text(bed, &["status"])?, "rxe1 port 1, RoCE v2")?;
    }
    await_rates(bed, ENGINES)?;
    contains(&text(bed, &["top", "-n", "1", "-i", "100ms"])?, "  node 1 (127.0.0.1:")?;
    jobs.into_iter().try_for_each(finish)
}

fn slow_readers(bed: &Bed, program: &Program) -> Result<()> {
    /// With two events each, more than a daemon keeps for a reader.
    const SHORT_JOBS: usize = 600;
    let daemons = bed.cluster(2)?;
    let ranks = launch(bed, &daemons, program, 2)?;
    ranks[0].await_output("moving")?;

    // This client reads nothing while its runtime stands still, and its window fills at once.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let socket = format!("unix:{}", socket_beside(&daemons[0].socket).display());
    let endpoint = tonic::transport::Endpoint::from_shared(socket)?.initial_stream_window_size(64);
    let (mut events, _samples) = runtime.block_on(async {
        let mut client = AdminClient::new(endpoint.connect().await?);
        let samples = client.watch_counters(WatchCountersRequest { interval_ms: 100 }).await?;
        anyhow::Ok((client.watch_events(WatchEventsRequest {}).await?.into_inner(), samples))
    })?;
    for _ in 0..SHORT_JOBS {
        raw::job(&daemons, &daemons[0].ticket()?, 1)?[0].leave()?;
    }
    await_rates(bed, 1)?;
    finish(ranks)?;
    runtime.block_on(async {
        while events.message().await?.context("the stream has ended")?.kind() != Kind::Missed {}
        Ok(())
    })
}
