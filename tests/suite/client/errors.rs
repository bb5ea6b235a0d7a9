//! Bad arguments, which change nothing, and the ends of a job, which no rank sleeps through.

use weft::{Address, Dim, Error, GlobalPtr, Job, Message, Op, Rank, SegmentId, Shape};
use weft_tests::{Result, Suite, bail, ensure};

use super::{Check, Everywhere, for_each_target};

pub const CHECKS: &[Check] = &[("are_named", bad_arguments_are_named)];

#[track_caller]
fn refused<T>(result: weft::Result<T>, text: &str) -> Result<()> {
    let Err(error) = result else { bail!("no error where \"{text}\" was due") };
    ensure!(error.to_string().contains(text), "\"{error}\" lacks \"{text}\"");
    Ok(())
}

fn bad_arguments_are_named(job: &Job) -> Result<()> {
    let memory = Everywhere::<u64>::new(job, 512)?;
    let address = memory.own.ptr().address();
    let open = |address| job.open(GlobalPtr::<u8>::new(address));
    refused(open(Address { rank: Rank(4), ..address }), "no rank 4 in a job of 4")?;
    refused(job.segment::<u64>(usize::MAX / 8), "cannot allocate a segment")?;
    let endpoint = job.endpoint(0)?;
    refused(endpoint.request(Rank(9), Message::new(0, &[])), "no rank 9")?;
    refused(job.endpoint(1), "no endpoint 1")?;
    for_each_target(job, |rank| {
        let there = memory.on(rank);
        let segment = there.at(0).ptr().address().segment;
        let leaves = format!(
            "put of 64 bytes at offset 4088 leaves segment {segment} of rank {rank} (4096 bytes)"
        );
        refused(job.put(there.at(511), &[1; 8]), &leaves)?;
        refused(job.load(there.at(usize::MAX)), "get of 8 bytes")?;
        refused(job.start_get(there.at(0), usize::MAX), "leaves segment")?;
        refused(job.fetch(there.at(512), Op::Add, 1), "leaves segment")?;
        let odd = there.at(0).cast::<u32>().skip(1).cast::<u64>();
        refused(job.atomic(odd, Op::Add, 1), "not aligned to 8 bytes")?;
        refused(job.put_with_signal(there.at(0), &[1], odd, Op::Add, 1), "not aligned")?;
        refused(open(Address { rank, segment: SegmentId(77), offset: 0 }), "no segment 77")?;

        let backwards = Shape::Strided { block: 8, dims: &[Dim { count: 2, stride: -8 }] };
        let [one, two] = [8, 16].map(Shape::contiguous);
        refused(job.put_shaped(there.at(0), backwards, &[1, 1], two), "leaves segment")?;
        refused(job.put_shaped(there.at(0), one, &[1, 1], two), "16 local bytes with 8 remote")?;
        refused(job.get_shaped(there.at(0), two, &mut [0], two), "a slice of 8")?;
        let half = Shape::contiguous(4);
        refused(job.accumulate_shaped(there.at(0), half, 1, &[1], half), "whole elements")?;

        refused(endpoint.request(rank, Message::new(0, &[0; 17])), "arguments is 17")?;
        let large = [0; Message::MAX_MEDIUM + 1];
        refused(endpoint.request(rank, Message::new(0, &[]).medium(&large)), "the limit is 15360")?;
        refused(
            endpoint.request(rank, Message::new(0, &[]).long(there.at(512), &[1])),
            "leaves segment",
        )
    })?;
    ensure!(memory.own.to_vec() == [0; 512], "a refused operation wrote something");
    Ok(())
}

/// Rank 1 ends the job with `cause`, while rank 0 waits for what will never come.
fn ending(cause: fn(Job) -> Result<()>) -> impl Fn() -> Result<()> {
    move || {
        let job = Job::join()?;
        job.endpoint(0)?.register(0, |_| panic!("on purpose"))?;
        let entered = job.barrier();
        if job.rank() == Rank(1) {
            return cause(job);
        }
        let waited = entered.and_then(|()| job.wait_for(|| false));
        let Err(Error::Ended(ending)) = waited else { bail!("the wait gave {waited:?}") };
        ensure!(job.segment::<u8>(1).is_err() && job.quiet().is_err(), "a later call succeeded");
        bail!("rank 0 learnt: {} ({})", ending.reason, ending.status)
    }
}

fn send_and_wait(job: &Job, rank: Rank, handler: u16) -> Result<()> {
    job.endpoint(0)?.request(rank, Message::new(handler, &[]))?;
    Ok(job.wait_for(|| false)?)
}

pub fn endings(suite: &mut Suite) {
    suite
        .rust("a_rank_dies", ending(|_| std::process::abort()))
        .fails_with("rank 0 learnt: rank 1");
    suite
        .rust("a_rank_aborts", ending(|job| Err(job.abort(5, "no input").into())))
        .status(5)
        .prints("rank 0 learnt: no input (5)");
    suite
        .rust("a_rank_forgets_to_finish", ending(|_| Ok(())))
        .fails_with("rank 0 learnt: rank 1: the program dropped its Job");
    suite
        .rust("a_handler_is_missing", ending(|job| send_and_wait(&job, Rank(0), 7)))
        .fails_with("rank 1 sent a message to handler 7 of endpoint 0, which is not registered");
    suite
        .rust("a_handler_panics", ending(|job| send_and_wait(&job, Rank(1), 0)))
        .fails_with("rank 0 learnt: rank 1: a handler panicked");
}
