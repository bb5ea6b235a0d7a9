//! Contiguous puts and gets, their ordering, and back-pressure.

use std::thread;

use weft::{Completion, Job, Op, Rank};
use weft_tests::{Context, Result, ensure};

use super::{Check, Everywhere, ahead, for_each_target, pattern};

pub const CHECKS: &[Check] = &[
    ("private_memory", private_memory),
    ("between_segments", between_segments),
    ("handles", handles),
    ("signals_follow_data", signals_follow_data),
    ("fences_order_all_sizes", fences_order_all_sizes),
    ("many_before_any_wait", many_before_any_wait),
    ("threads_and_contexts", threads_and_contexts),
    ("segments_come_and_go", segments_come_and_go),
];

/// Around a word, the least that verbs move with no copy, the most in a record, and a chunk of the
/// staging area.
const SIZES: [usize; 12] =
    [0, 1, 2, 7, 8, 1000, 2047, 2048, 15 << 10, (15 << 10) + 1, 64 << 10, (64 << 10) + 3];

fn private_memory(job: &Job) -> Result<()> {
    let beyond_staging = (1 << 20) + 70_001;
    let memory = Everywhere::<u8>::new(job, beyond_staging + 4)?;
    let check = |target, len| {
        let (there, data) = (memory.on(target), pattern(len + job.rank().index(), len));
        job.put(there.at(2), &[0])?;
        job.put(there.at(3 + len), &[0])?.wait()?;
        job.put(there.at(3), &data)?.wait()?;
        let mut back = vec![0xff; len + 2];
        job.get(there.at(2), &mut back)?;
        ensure!(back == [&[0], &data[..], &[0]].concat(), "{len} bytes differ");
        Ok(())
    };
    for_each_target(job, |target| SIZES.into_iter().try_for_each(|len| check(target, len)))?;
    check(ahead(job, 2), beyond_staging)?;
    Ok(job.barrier()?)
}

fn between_segments(job: &Job) -> Result<()> {
    let (memory, near) = (Everywhere::<u8>::new(job, 70_000)?, job.segment::<u8>(140_000)?);
    for_each_target(job, |target| {
        for len in SIZES {
            let data = pattern(len + target.index(), len);
            near.write(1, &data)?;
            job.copy(near.at(1), memory.on(target).at(5), len)?.wait()?;
            job.copy(memory.on(target).at(5), near.at(70_000), len)?;
            job.quiet()?;
            ensure!(near.to_vec()[70_000..][..len] == data, "{len} bytes differ");
        }
        Ok(())
    })
}

/// Over TCP the kernel reads such a source late. Together the puts are more than a socket holds.
pub fn reused_source(job: &Job) -> Result<()> {
    let (len, count, target) = ((1 << 20) + 3, 6, ahead(job, 1));
    let (memory, near) = (Everywhere::<u8>::new(job, count * len)?, job.segment::<u8>(len + 1)?);
    let data = pattern(job.rank().index(), len + count);
    for put in 0..count {
        near.write(1, &data[put..][..len])?;
        let there = memory.on(target).at(put * len);
        let source = near.at(1).as_ptr().context("its own segment is mapped")?;
        // SAFETY: the source lies in `near`, which outlives the call.
        unsafe { job.put_raw(there, source, len, Completion::Now)? };
    }
    near.write(1, &vec![0; len])?;
    job.quiet()?;
    for put in 0..count {
        job.copy(memory.on(target).at(put * len), near.at(0), len)?.wait()?;
        ensure!(near.to_vec()[..len] == data[put..][..len], "put {put} differs");
    }
    Ok(job.barrier()?)
}

fn handles(job: &Job) -> Result<()> {
    let memory = Everywhere::<u8>::new(job, 40_000)?;
    for_each_target(job, |target| {
        let (there, data) = (memory.on(target), pattern(job.rank().index(), 40_000));
        let mut put = job.put(there.at(0), &data)?;
        while !put.test()? {
            thread::yield_now();
        }
        drop(job.start_get(there.at(0), 40_000)?);
        let [small, large] = [10, 40_000].map(|count| job.start_get(there.at(0), count));
        ensure!(large?.wait()? == data && small?.wait()? == data[..10]);
        Ok(job.quiet()?)
    })
}

fn signals_follow_data(job: &Job) -> Result<()> {
    let (memory, signal) = (Everywhere::<u8>::new(job, 70_000)?, Everywhere::<u64>::new(job, 1)?);
    let mut round = 0;
    for_each_target(job, |target| {
        for len in SIZES {
            round += 1;
            let (data, flag) = (pattern(round, len), signal.on(target).at(0));
            job.put_with_signal(memory.on(target).at(0), &data, flag, Op::Add, 1)?;
            job.wait_until(signal.own.at(0), |count| count == round as u64)?;
            ensure!(memory.own.to_vec()[..len] == data, "the signal overtook {len} bytes");
            job.barrier()?;
        }
        Ok(())
    })
}

/// Records and bulk transfers take different ways through a NIC, and accumulates may be parked.
fn fences_order_all_sizes(job: &Job) -> Result<()> {
    const LARGE: usize = 5000;
    let memory = Everywhere::<i32>::new(job, LARGE)?;
    let ordered = job.new_ordered_context();
    for_each_target(job, |target| {
        let there = memory.on(target).at(0);
        for (context, fenced) in [(&**job, true), (&ordered, false)] {
            let fence = || if fenced { context.fence() } else { Ok(()) };
            for (first, second) in [(1, LARGE), (LARGE, 1), (LARGE, LARGE), (1, 1)] {
                context.put(there, &vec![1; first])?;
                fence()?;
                context.put(there, &vec![10; second])?;
                fence()?;
                context.accumulate(there, 2, &vec![100; first])?;
                fence()?;
                let seen = context.start_get(there, second)?.wait()?[0];
                ensure!(seen == 210, "saw {seen} after {first} and {second} elements");
            }
        }
        Ok(())
    })
}

fn many_before_any_wait(job: &Job) -> Result<()> {
    const COUNT: usize = 100_000;
    let (memory, back) = (Everywhere::<u32>::new(job, COUNT)?, job.segment::<u32>(COUNT)?);
    if job.rank() == Rank(0) {
        let there = memory.on(ahead(job, 2));
        (0..COUNT).try_for_each(|index| job.put(there.at(index), &[index as u32]).map(drop))?;
        job.fence()?;
        (0..COUNT).try_for_each(|index| job.copy(there.at(index), back.at(index), 1).map(drop))?;
        job.quiet()?;
        ensure!(back.to_vec().into_iter().eq(0..COUNT as u32));
    }
    Ok(job.barrier()?)
}

/// Two threads share the default context, and two have their own.
fn threads_and_contexts(job: &Job) -> Result<()> {
    const SHARE: usize = 20_000;
    let memory = Everywhere::<u8>::new(job, 4 * SHARE)?;
    let work = |thread: usize| {
        let own = job.new_context();
        let context = if thread < 2 { &**job } else { &own };
        let there = memory.on(ahead(job, 2)).at(thread * SHARE);
        for round in 0..20 {
            let data = pattern(thread + round, if round % 5 == 0 { SHARE } else { 24 });
            context.put(there, &data)?;
            context.quiet()?;
            ensure!(own.start_get(there, data.len())?.wait()? == data, "round {round}");
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || work(thread)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    Ok(job.barrier()?)
}

fn segments_come_and_go(job: &Job) -> Result<()> {
    let kept = Everywhere::<u64>::new(job, 1)?;
    for round in 1..=5 {
        let memory = Everywhere::<u64>::new(job, 3000)?;
        ensure!(memory.own.to_vec() == [0; 3000], "a new segment is not zero");
        job.barrier()?;
        job.put(memory.on(ahead(job, round)).at(0), &[round as u64; 3000])?;
        job.atomic(kept.on(ahead(job, round)).at(0), Op::Add, 1)?;
        job.barrier()?;
        ensure!(memory.own.to_vec() == [round as u64; 3000]);
        let stale = memory.on(ahead(job, round)).at(0).ptr();
        drop(memory);
        job.barrier()?;
        ensure!(job.open(stale).is_err(), "a withdrawn segment was opened");
    }
    ensure!(kept.own.load(0)? == 5);
    Ok(job.barrier()?)
}

/// Rank 0 sends a segment of numbered words, and rank 1 checks each.
pub fn beyond_4_gib(job: &Job) -> Result<()> {
    const STEP: usize = 1 << 14;
    const WORDS: usize = (4 << 30) / 8 + STEP;
    let memory = Everywhere::<usize>::new(job, WORDS)?;
    let mut words = vec![0; STEP];
    if job.rank() == Rank(0) {
        for start in (0..WORDS).step_by(STEP) {
            words.iter_mut().zip(start..).for_each(|(word, index)| *word = !index);
            memory.own.write(start, &words)?;
        }
        job.copy(memory.own.at(0), memory.on(Rank(1)).at(0), WORDS)?;
    }
    job.barrier()?;
    if job.rank() == Rank(1) {
        for start in (0..WORDS).step_by(STEP) {
            memory.own.read(start, &mut words)?;
            let wrong = words.iter().zip(start..).filter(|&(&word, index)| word != !index).count();
            ensure!(wrong == 0, "{wrong} words after {start} differ");
        }
    }
    Ok(job.barrier()?)
}
