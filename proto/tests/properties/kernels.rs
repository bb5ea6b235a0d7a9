use proptest::prelude::*;
use proptest::sample::select;
use weft_proto::kernels::accumulate::{Locks, Target, try_accumulate};
use weft_proto::kernels::atomic::{Op, Operation, Word};
use weft_proto::kernels::shape::Shape;
use weft_proto::shm::mapping::Shared;

use crate::shapes::Sample;

/// Runs `op` on a word that holds `old`, checks the value fetched, and returns what is left.
fn run<W: Word + std::fmt::Debug>(op: Op, old: W, operand: W, expected: W) -> W {
    let operation = Operation::from_code(Operation { op, word: W::TYPE }.code()).unwrap();
    let mut word = old;
    let cell = Shared::from(bytemuck::bytes_of_mut(&mut word));
    assert_eq!(operation.run(cell, operand.to_word(), expected.to_word()), Some(old.to_word()));
    word
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn atomics_match_plain_arithmetic(op in select(Op::ALL), old: i32, operand: i32, hit: bool) {
        let expected = old.wrapping_add((!hit).into());
        prop_assert_eq!(run(op, old, operand, expected), match op {
            Op::Load => old,
            Op::Store => operand,
            Op::CompareSwap => if hit { operand } else { old },
            Op::Add => old.wrapping_add(operand),
            Op::Subtract => old.wrapping_sub(operand),
            Op::Multiply => old.wrapping_mul(operand),
            Op::Min => old.min(operand),
            Op::Max => old.max(operand),
            Op::And => old & operand,
            Op::Or => old | operand,
            Op::Xor => old ^ operand,
        });
        let (a, b) = (old as u64, operand as u64);
        prop_assert_eq!(run(Op::Min, a, b, 0), a.min(b));
        let (a, b) = (f64::from(old) / 3.0, f64::from(operand) / 7.0);
        let results = [Op::Add, Op::Subtract, Op::Multiply, Op::Max].map(|op| run(op, a, b, 0.0));
        prop_assert_eq!(results, [a + b, a - b, a * b, a.max(b)]);
    }

    /// The shape straddles two stripes, and the lock of one is held at first.
    #[test]
    fn an_accumulate_resumes_after_a_held_lock(to in Sample::any(4), scale: i32, held in 0..2usize) {
        const BASE: usize = 64 << 10;
        let offsets = to.offsets();
        let source: Vec<i32> = (1..=offsets.len() as i32 / 4).collect();
        let (mut expected, mut memory) = (vec![0i32; BASE / 4 + 400], vec![0i32; BASE / 4 + 400]);
        for (offset, value) in offsets.iter().step_by(4).zip(&source) {
            let sum = &mut expected[BASE.checked_add_signed(*offset).unwrap() / 4];
            *sum = sum.wrapping_add(scale.wrapping_mul(*value));
        }
        // SAFETY: zero is the first state of the locks.
        let locks: Locks = unsafe { std::mem::zeroed() };
        let (mut from, mut walk) = (Shape::contiguous(offsets.len()).walk(0), to.shape().walk(0));
        let mut add = |len| {
            let target = Target { locks: &locks, segment: memory.as_mut_ptr().cast(), offset: BASE, walk: &mut walk };
            // SAFETY: both shapes have `len` bytes left, inside their vectors.
            unsafe { try_accumulate(scale.into(), source.as_ptr().cast(), &mut from, target, len) }
        };
        let lock = locks.try_lock(held * BASE);
        let done = add(offsets.len());
        let first_held = offsets.iter().position(|&offset| usize::from(offset >= 0) == held);
        prop_assert_eq!(done, first_held.unwrap_or(offsets.len()));
        drop(lock);
        prop_assert_eq!(add(offsets.len() - done), offsets.len() - done);
        prop_assert!(memory == expected);
    }
}
