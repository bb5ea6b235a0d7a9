//! Atomic operations and accumulates, alone and in contention.

use std::fmt::Debug;

use weft::{Addend, Complex32, Complex64, Job, Op, Rank, Word};
use weft_tests::{Result, ensure};

use super::{Check, Everywhere, for_each_target};

pub const CHECKS: &[Check] = &[
    ("every_type", every_type),
    ("tickets_are_unique", tickets_are_unique),
    ("accumulates_lose_nothing", accumulates_lose_nothing),
];

fn every_type(job: &Job) -> Result<()> {
    let arithmetic = [
        (Op::Store, 12, 12),
        (Op::Add, 5, 17),
        (Op::Subtract, 3, 14),
        (Op::Multiply, 3, 42),
        (Op::Min, 50, 42),
        (Op::Min, 9, 9),
        (Op::Max, 10, 10),
        (Op::Load, 99, 10),
    ];
    let integer = [&arithmetic[..], &[(Op::Or, 5, 15), (Op::And, 6, 6), (Op::Xor, 3, 5)]].concat();
    let memory = Everywhere::<u64>::new(job, 2)?;
    for_each_target(job, |target| {
        let there = memory.on(target).at(0);
        job.put(there, &[u64::MAX; 2])?.wait()?;
        steps::<i32>(job, there.cast(), &integer)?;
        steps::<u32>(job, there.cast(), &integer)?;
        steps::<f32>(job, there.cast(), &arithmetic)?;
        ensure!(job.load(there.cast::<u32>().skip(1))? == u32::MAX, "a 32-bit operation spilled");
        steps::<i64>(job, there.cast(), &integer)?;
        steps::<u64>(job, there.cast(), &integer)?;
        steps::<f64>(job, there.cast(), &arithmetic)
    })
}

/// Each step is an operation, its operand and its result. They run fetching, and then not.
fn steps<W: Word + From<u8> + Send + Debug>(
    job: &Job,
    at: weft::Place<W>,
    steps: &[(Op, u8, u8)],
) -> Result<()> {
    job.atomic(at, Op::Store, 0.into())?.wait()?;
    let mut last = W::from(0);
    for &(op, operand, result) in steps {
        let fetched = job.fetch(at, op, operand.into())?;
        ensure!(fetched == last, "{op:?} fetched {fetched:?}, not {last:?}");
        last = result.into();
    }
    for &(op, operand, _) in steps {
        job.atomic(at, op, operand.into())?;
        job.fence()?;
    }
    ensure!(job.compare_swap(at, 77.into(), 1.into())? == last);
    ensure!(job.compare_swap(at, last, 2.into())? == last);
    ensure!(job.start_fetch(at, Op::Load, last)?.wait()? == [2.into()]);
    Ok(())
}

fn tickets_are_unique(job: &Job) -> Result<()> {
    const EACH: usize = 500;
    let memory = Everywhere::<u64>::new(job, 1 + EACH * job.size())?;
    let home = memory.on(Rank(0));
    let tickets: Vec<_> = (0..EACH).map(|_| job.start_fetch(home.at(0), Op::Add, 1)).collect();
    for ticket in tickets {
        job.atomic(home.at(1 + ticket?.wait()?[0] as usize), Op::Add, 1)?;
    }
    job.barrier()?;
    ensure!(job.rank() != Rank(0) || memory.own.to_vec()[1..].iter().all(|&uses| uses == 1));
    Ok(())
}

fn accumulates_lose_nothing(job: &Job) -> Result<()> {
    contend(job, 3, -2i32, -6)?;
    contend(job, 1 << 33, 5i64, 5 << 33)?;
    contend(job, 0.5, 4f32, 2.0)?;
    contend(job, -0.25, 8f64, -2.0)?;
    contend(job, Complex32::I, Complex32::new(1.0, 2.0), Complex32::new(-2.0, 1.0))?;
    contend(job, Complex64::new(2.0, 1.0), Complex64::I, Complex64::new(-1.0, 2.0))
}

/// The owner, its neighbour and far ranks all add to the same elements.
fn contend<T>(job: &Job, scale: T, value: T, product: T) -> Result<()>
where
    T: Addend + PartialEq + std::iter::Sum,
{
    const ROUNDS: usize = 50;
    const COUNT: usize = 100;
    let memory = Everywhere::<T>::new(job, COUNT)?;
    for _ in 0..ROUNDS {
        job.accumulate(memory.on(Rank(0)).at(0), scale, &[value; COUNT])?;
    }
    job.barrier()?;
    let total: T = std::iter::repeat_n(product, ROUNDS * job.size()).sum();
    ensure!(job.rank() != Rank(0) || memory.own.to_vec() == [total; COUNT], "{:?}", T::ELEMENT);
    Ok(())
}
