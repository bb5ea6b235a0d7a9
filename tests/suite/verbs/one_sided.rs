//! What a job's puts and gets ask of the daemons. A stopped daemon does no work, so whatever
//! completes meanwhile needs none of it.

use std::io::Write;
use std::process::Stdio;

use weft::{Job, Rank};
use weft_proto::wire::record::{Gather, Header};
use weft_tests::{Bed, Context, Program, Result, Signal, ensure};

const OPERATIONS: usize = 200;
/// The words in 4 KiB.
const PAGE: usize = 512;
/// The writes and reads that a queue may have under way (docs/limits.md).
const MOST_TRANSFERS: usize = 64;

/// Rank 0 names each step when it has done it, and then waits for a line of input.
pub fn steps() -> Result<()> {
    let job = Job::join()?;
    let (own, back) = (job.segment::<u64>(OPERATIONS * PAGE)?, job.segment::<u64>(PAGE)?);
    let there = job.open(job.world().all_gather_value(own.ptr())?[1])?;
    let step = |name: &str| {
        println!("did {name}");
        std::io::stdin().read_line(&mut String::new())
    };
    let words: Vec<u64> = (1..).take(OPERATIONS * PAGE).collect();
    if job.rank() == Rank(0) {
        own.write(0, &words)?;
        let (plain, ordered) = (job.new_context(), job.new_ordered_context());
        for context in [&*job, &plain, &ordered] {
            context.put(there.at(0), &[0])?.wait()?;
        }
        step("start")?;

        // Order takes the place of a quiet, which the target's daemon would have to answer.
        // The first get finds its queue at the limit, since no put has had to wait for room.
        let split = MOST_TRANSFERS * PAGE;
        for (context, part) in [(&plain, 0..split), (&ordered, split..words.len())] {
            let pages = part.step_by(PAGE);
            pages
                .clone()
                .try_for_each(|at| context.copy(own.at(at), there.at(at), PAGE).map(drop))?;
            context.fence()?;
            for at in pages {
                ensure!(context.start_get(there.at(at), PAGE)?.wait()? == words[at..][..PAGE]);
            }
        }
        step("puts")?;

        for (at, &word) in words.iter().enumerate().take(OPERATIONS / 2) {
            ensure!(job.load(there.at(at))? == word);
            ensure!(ordered.start_get(there.at(at), 1)?.wait()? == [word]);
        }
        step("gets")?;

        // These frames use up the link's credits, but hold back no get.
        for _ in 0..40 {
            job.put(there.at(PAGE), &[7; 3 * PAGE])?;
            ensure!(job.load(there.at(0))? == 1);
            ensure!(job.start_get(there.at(0), PAGE)?.wait()? == words[..PAGE]);
        }
        job.fence()?;
        let fenced = job.start_get(there.at(PAGE), 1)?;
        step("gets beside frames")?;
        ensure!(fenced.wait()? == [7]);
        job.quiet()?;
        step("a fenced get")?;

        (0..PAGE).try_for_each(|at| job.copy(there.at(at), back.at(at), 1).map(drop))?;
        job.quiet()?;
        ensure!(back.to_vec() == words[..PAGE]);
        step("a stream")?;
    }
    job.barrier()?;
    Ok(job.finish()?)
}

pub fn needs_no_copy_and_no_work_at_the_target(bed: &Bed, steps: &Program) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let mut commands = bed.ranks(&daemons, steps, 2)?;
    let mut origin = bed.spawn(commands[0].stdin(Stdio::piped()))?;
    let (target, mut input) = (bed.spawn(&mut commands[1])?, origin.stdin().context("a pipe")?);
    let mut next = |step: &str| -> Result<()> {
        input.write_all(b"\n")?;
        origin.await_output(&format!("did {step}\n")).map(drop)
    };
    // The frames and the bytes that the origin's daemon has sent.
    let sent = || -> Result<[u64; 2]> {
        let jobs = crate::control::admin::json(bed, &["jobs"])?;
        let count = |name| jobs["jobs"][0]["counters"][name].as_u64().context("a counter");
        Ok([count("frames_sent")?, count("bytes_sent")?])
    };
    origin.await_output("did start")?;
    daemons[1].process.signal(Signal::SIGSTOP)?;
    let before = sent()?;
    next("puts")?;
    next("gets")?;
    let after = sent()?;
    let (frames, copied) =
        (after[0] - before[0], after[1] - before[1] - (OPERATIONS * PAGE * 8) as u64);
    println!(
        "{OPERATIONS} non-blocking puts of 4 KiB between segments: {copied} bytes copied by the daemons"
    );
    println!(
        "{OPERATIONS} lone gets of 8 bytes: {frames} frames for the target's engine, which was stopped"
    );
    ensure!((frames, copied) == (0, 0));

    next("gets beside frames")?;
    daemons[1].process.signal(Signal::SIGCONT)?;
    next("a fenced get")?;
    let before = sent()?;
    next("a stream")?;
    let records = (sent()?[1] - before[1]) as usize / (Header::LEN + size_of::<Gather>());
    println!("a stream of {PAGE} gets of 8 bytes: {records} packed into frames");
    ensure!(records >= PAGE * 9 / 10);
    drop(input);
    [origin, target].into_iter().try_for_each(|rank| rank.wait()?.succeeded().map(drop))
}
