//! Atomic operations on words of shared memory. They always run on the CPU of the word's node.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::Pod;

use crate::shm::mapping::Shared;
use crate::wire::record::Malformed;

coded_enum! {
    /// What an atomic operation leaves in its word. Integer arithmetic wraps.
    Op {
        /// The word as it is.
        Load,
        /// The operand.
        Store,
        /// The operand if the word has the expected bits, else the word as it is.
        CompareSwap,
        /// The sum.
        Add,
        /// The word less the operand.
        Subtract,
        /// The product.
        Multiply,
        /// The lesser.
        Min,
        /// The greater.
        Max,
        /// The bitwise and.
        And,
        /// The bitwise or.
        Or,
        /// The bitwise exclusive or.
        Xor,
    }
}

coded_enum! {
    /// The type of an atomic word.
    #[allow(missing_docs)]
    WordType { I32, U32, I64, U64, F32, F64, }
}

impl WordType {
    /// The size and the alignment of a word.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

/// A type that atomic operations work on: the 32- and 64-bit integers and floats.
pub trait Word: Pod + PartialOrd + sealed::Sealed {
    /// The type's name in records.
    const TYPE: WordType;
    /// The value's bits, in the low bytes.
    fn to_word(self) -> u64;
    /// The value whose bits are in the low bytes of `word`.
    fn from_word(word: u64) -> Self;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! words {
    ($($type:ty: $name:ident, $bits:ty;)*) => {$(
        impl sealed::Sealed for $type {}
        impl Word for $type {
            const TYPE: WordType = WordType::$name;
            #[inline]
            fn to_word(self) -> u64 {
                bytemuck::cast::<Self, $bits>(self).into()
            }
            #[inline]
            fn from_word(word: u64) -> Self {
                bytemuck::cast(word as $bits)
            }
        }
    )*};
}
words! { i32: I32, u32; u32: U32, u32; i64: I64, u64; u64: U64, u64; f32: F32, u32; f64: F64, u64; }

/// An operation on a word of some type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    /// What is done.
    pub op: Op,
    /// What it is done to.
    pub word: WordType,
}

/// Why an operation left its word alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotRun {
    /// The word does not have the size and alignment of the type.
    Misaligned,
    /// Others changed the word during every try.
    Contended,
}

impl Operation {
    /// The operation's number in records.
    #[inline]
    pub fn code(self) -> u32 {
        (self.word as u32) << 8 | self.op as u32
    }

    /// The operation with that number.
    #[inline]
    pub fn from_code(code: u32) -> Result<Self, Malformed> {
        let parts =
            Op::from_code((code & 0xff).into()).zip(WordType::from_code((code >> 8).into()));
        let (op, word) = parts.ok_or(Malformed::new("the atomic operation", code))?;
        Ok(Self { op, word })
    }

    /// Runs the operation on `word`, and returns its earlier bits; or nothing if `word` does not
    /// have the size and alignment of the type.
    #[inline(always)]
    pub fn run(self, word: Shared, operand: u64, expected: u64) -> Option<u64> {
        self.try_run(word, operand, expected, None).ok()
    }

    /// As [`Self::run`], for a caller whom the word's other writers must not keep for ever. An
    /// operation that the CPU may lack gives up after `tries` compare-and-swaps.
    #[inline(always)]
    pub fn try_run(
        self,
        word: Shared,
        operand: u64,
        expected: u64,
        tries: Option<u32>,
    ) -> Result<u64, NotRun> {
        let size = self.word.size();
        if word.len() != size || word.as_ptr().addr() & (size - 1) != 0 {
            return Err(NotRun::Misaligned);
        }
        macro_rules! by_kind {
            (integer, $integer:expr, $float:expr) => {
                $integer
            };
            (float, $integer:expr, $float:expr) => {
                $float
            };
        }
        macro_rules! run {
            ($atomic:ty, $bits:ty, $type:ty, $kind:ident) => {{
                // SAFETY: size and alignment are checked above.
                let cell = unsafe { <$atomic>::from_ptr(word.as_ptr().cast()) };
                let (bits, value) = (operand as $bits, <$type>::from_word(operand));
                let swap_in = |new: &dyn Fn($bits) -> $bits| {
                    let mut left = tries;
                    let next = |old| {
                        left = match left {
                            Some(left) => Some(left.checked_sub(1)?),
                            None => None,
                        };
                        Some(new(old))
                    };
                    cell.fetch_update(SeqCst, SeqCst, next).map_err(|_| NotRun::Contended)
                };
                let update = |new: fn($type, $type) -> $type| {
                    let new = |old| new(bytemuck::cast(old), value).to_word() as $bits;
                    swap_in(&new)
                };
                u64::from(match self.op {
                    Op::Load => cell.load(SeqCst),
                    Op::Store => cell.swap(bits, SeqCst),
                    Op::CompareSwap => cell
                        .compare_exchange(expected as $bits, bits, SeqCst, SeqCst)
                        .unwrap_or_else(|old| old),
                    Op::Add => by_kind!($kind, cell.fetch_add(bits, SeqCst), update(|a, b| a + b)?),
                    Op::Subtract => {
                        by_kind!($kind, cell.fetch_sub(bits, SeqCst), update(|a, b| a - b)?)
                    }
                    Op::Multiply => {
                        by_kind!($kind, update(<$type>::wrapping_mul), update(|a, b| a * b))?
                    }
                    Op::Min => update(<$type>::min)?,
                    Op::Max => update(<$type>::max)?,
                    // On x86 these are loops too, when the earlier value is wanted.
                    Op::And if tries.is_some() => swap_in(&|old| old & bits)?,
                    Op::Or if tries.is_some() => swap_in(&|old| old | bits)?,
                    Op::Xor if tries.is_some() => swap_in(&|old| old ^ bits)?,
                    Op::And => cell.fetch_and(bits, SeqCst),
                    Op::Or => cell.fetch_or(bits, SeqCst),
                    Op::Xor => cell.fetch_xor(bits, SeqCst),
                })
            }};
        }
        Ok(match self.word {
            WordType::I32 => run!(AtomicU32, u32, i32, integer),
            WordType::U32 => run!(AtomicU32, u32, u32, integer),
            WordType::I64 => run!(AtomicU64, u64, i64, integer),
            WordType::U64 => run!(AtomicU64, u64, u64, integer),
            WordType::F32 => run!(AtomicU32, u32, f32, float),
            WordType::F64 => run!(AtomicU64, u64, f64, float),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bounded_operation_gives_the_same_result_or_leaves_the_word_alone() {
        for operation in (0..0x600).filter_map(|code| Operation::from_code(code).ok()) {
            let outcome = |tries| {
                let mut memory = [0x4048_f5c3_4048_f5c3_u64];
                let word = Shared::from(bytemuck::cast_slice_mut(&mut memory));
                let word = word.part(0, operation.word.size());
                (operation.try_run(word, 0x4020_0000_4020_0001, 0, tries), memory)
            };
            assert_eq!(outcome(Some(100)), outcome(None), "{operation:?}");
            if matches!(operation.op, Op::Multiply | Op::Min | Op::Max | Op::And | Op::Or | Op::Xor)
            {
                assert_eq!(outcome(Some(0)), (Err(NotRun::Contended), [0x4048_f5c3_4048_f5c3]));
            }
        }
    }
}
