//! Atomic memory operations.

use weft::{Completion, Op, Operation, Word};

use super::context::ContextHandle;
use super::symmetric::Target;
use super::{Call, require, rma};

#[inline(always)]
pub fn update<T: Word>(op: Op, dest: *mut T, value: T, pe: i32, ctx: ContextHandle, call: Call) {
    let (context, word) = ctx.resolve(dest, pe, call);
    let operation = Operation { op, word: T::TYPE };
    word.check(context.atomic_raw(word.place(call), operation, value.to_word()), call);
}

/// The fast path: runs the operation if its word is mapped and nobody needs waking. Returns the earlier value.
#[inline(always)]
fn run_directly<T: Word>(fetch: &Fetch<T>, pe: i32, ctx: ContextHandle) -> Option<T> {
    let (operation, word) =
        (Operation { op: fetch.op, word: T::TYPE }, ctx.plain(fetch.word, 1, pe)?);
    operation.run(word, fetch.operand.to_word(), fetch.expected.to_word()).map(T::from_word)
}

/// An operation whose word's earlier value is wanted.
struct Fetch<T> {
    op: Op,
    word: *const T,
    operand: T,
    expected: T,
}

impl<T: Word> Fetch<T> {
    #[inline(always)]
    unsafe fn run(
        self,
        into: *mut T,
        completion: Completion,
        pe: i32,
        ctx: ContextHandle,
        call: Call,
    ) {
        let (context, word) = ctx.resolve(self.word, pe, call);
        let place = match word.known() {
            Some(place) => place,
            None if self.op == Op::Load && matches!(word.target(call), Target::Constant(_)) => {
                // SAFETY: `into` has room for one `T`.
                return unsafe { rma::get(into, self.word, 1, pe, ctx, call) };
            }
            None => word.place(call),
        };
        let operation = Operation { op: self.op, word: T::TYPE };
        let values = [self.operand.to_word(), self.expected.to_word()];
        // SAFETY: `into` has room for a word until the operation is complete.
        word.check(
            unsafe { context.fetch_raw(place, operation, values, into.cast(), completion) },
            call,
        );
    }
}

macro_rules! updating {
    ($($name:ident($($value:ident)?): $op:ident, $operand:expr;)*) => {$(
        #[inline(always)]
        pub fn $name<T: Word>(dest: *mut T, $($value: T,)? pe: i32, ctx: ContextHandle, call: Call) {
            #[inline(never)]
            fn general<T: Word>(dest: *mut T, operand: T, pe: i32, ctx: ContextHandle, call: Call) {
                measured!(below_entry *call, update(Op::$op, dest, operand, pe, ctx, call))
            }
            let fetch = Fetch { op: Op::$op, word: dest, operand: $operand, expected: T::zeroed() };
            if run_directly(&fetch, pe, ctx).is_none() {
                general(dest, fetch.operand, pe, ctx, call)
            }
        }
    )*};
}
updating! {
    set(value): Store, value;
    inc(): Add, T::from_word(1);
    add(value): Add, value;
    and(value): And, value;
    or(value): Or, value;
    xor(value): Xor, value;
}

macro_rules! fetching {
    ($($name:ident, $nbi:ident($($value:ident),*): $op:ident, $operand:expr, $expected:expr;)*) => {$(
        #[inline(always)]
        pub fn $name<T: Word>(
            word: *const T,
            $($value: T,)*
            pe: i32,
            ctx: ContextHandle,
            call: Call,
        ) -> T {
            #[inline(never)]
            fn general<T: Word>(
                word: *const T,
                $($value: T,)*
                pe: i32,
                ctx: ContextHandle,
                call: Call,
            ) -> T {
                measured!(below_entry *call, {
                    let fetch = Fetch { op: Op::$op, word, operand: $operand, expected: $expected };
                    let mut earlier = T::zeroed();
                    // SAFETY: `earlier` outlives a blocking operation.
                    unsafe { fetch.run(&mut earlier, Completion::Now, pe, ctx, call) };
                    earlier
                })
            }
            let fetch = Fetch { op: Op::$op, word, operand: $operand, expected: $expected };
            run_directly(&fetch, pe, ctx).unwrap_or_else(|| general(word, $($value,)* pe, ctx, call))
        }

        #[inline(never)]
        pub unsafe fn $nbi<T: Word>(
            into: *mut T,
            word: *const T,
            $($value: T,)*
            pe: i32,
            ctx: ContextHandle,
            call: Call,
        ) {
            require(into, "fetch", call);
            let fetch = Fetch { op: Op::$op, word, operand: $operand, expected: $expected };
            // SAFETY: the program keeps `into` writable until the next quiet.
            unsafe { fetch.run(into, Completion::Implicit, pe, ctx, call) }
        }
    )*};
}
fetching! {
    fetch, fetch_nbi(): Load, T::zeroed(), T::zeroed();
    swap, swap_nbi(value): Store, value, T::zeroed();
    compare_swap, compare_swap_nbi(expected, value): CompareSwap, value, expected;
    fetch_inc, fetch_inc_nbi(): Add, T::from_word(1), T::zeroed();
    fetch_add, fetch_add_nbi(value): Add, value, T::zeroed();
    fetch_and, fetch_and_nbi(value): And, value, T::zeroed();
    fetch_or, fetch_or_nbi(value): Or, value, T::zeroed();
    fetch_xor, fetch_xor_nbi(value): Xor, value, T::zeroed();
}
