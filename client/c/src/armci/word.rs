//! Operations on single words: values, flags and read-modify-write.

use std::ffi::{c_int, c_long};

use weft::{Completion, Op, Operation, Rank, Word, WordType};

use super::completion::Handle;
use super::transfer::{Action, Transfer};
use super::{Armci, armci};
use crate::arguments::non_null;
use crate::runtime::{OrFail, fail};

impl Armci {
    /// Runs `op` on the word at `address` of `rank`, and returns the word's earlier value.
    #[inline(always)]
    pub fn fetch<T: Word>(
        &self,
        call: &str,
        (rank, address): (Rank, *mut u8),
        op: Op,
        operands: [T; 2],
    ) -> T {
        let mut earlier = T::zeroed();
        let (at, into) = (self.place(call, rank, address), (&raw mut earlier).cast());
        let (operation, operands) = (Operation { op, word: T::TYPE }, operands.map(T::to_word));
        // SAFETY: the destination is a word of that type, and is filled on return.
        unsafe { self.context.fetch_raw(at, operation, operands, into, Completion::Now) }
            .or_fail(call);
        earlier
    }
}

/// Stores a flag, which takes effect after the puts before it.
fn set_flag(call: &str, flag: *mut u8, value: c_int, proc: c_int) -> c_int {
    let (armci, store) = (armci(call), Operation { op: Op::Store, word: WordType::I32 });
    let flag = armci.place(call, armci.rank(call, proc), flag);
    armci.context.atomic_raw(flag, store, value.to_word()).or_fail(call);
    0
}

/// Adds `addend` to the remote word, or else swaps it with the local one.
///
/// # Safety
/// `local` is null or points to a `T`.
#[inline(always)]
unsafe fn modify<T: Word>(
    call: &str,
    local: *mut u8,
    remote: *mut u8,
    addend: Option<T>,
    proc: c_int,
) {
    #[inline(never)]
    fn general<T: Word>(call: &str, op: Op, remote: *mut u8, operand: T, proc: c_int) -> T {
        let armci = armci(call);
        armci.fetch(call, (armci.rank(call, proc), remote), op, [operand; 2])
    }
    let local = non_null(call, "the local word", local).cast::<T>();
    let (op, operand) = match addend {
        Some(addend) => (Op::Add, addend),
        // SAFETY: `local` is not null, so it points to a `T`.
        None => (Op::Store, unsafe { local.read_unaligned() }),
    };
    let word = armci(call).directory.plain(Rank(proc as u32), remote, size_of::<T>());
    let earlier =
        word.and_then(|word| Operation { op, word: T::TYPE }.run(word, operand.to_word(), 0));
    let earlier = earlier.map_or_else(|| general(call, op, remote, operand, proc), T::from_word);
    // SAFETY: `local` is not null, so it points to a `T`.
    unsafe { local.write_unaligned(earlier) }
}

macro_rules! values {
    ($($type:ty: $put:ident $nb_put:ident $get:ident;)*) => {$(
        profiled! { "P";
            fn $put(value: $type, to: *mut u8, proc: c_int) -> c_int { put_value(CALL, value, to, proc) }
            // So small a put is complete on return, and leaves its handle nothing to wait for.
            fn $nb_put(value: $type, to: *mut u8, proc: c_int, _: *mut Handle) -> c_int {
                put_value(CALL, value, to, proc)
            }
            fn $get(from: *mut u8, proc: c_int) -> $type {
                let mut value = <$type>::default();
                let get = Transfer::blocking(CALL, Action::Get, proc);
                get.contiguous(from, (&raw mut value).cast(), size_of::<$type>() as c_int);
                value
            }
        }
    )*};
}

fn put_value<T>(call: &'static str, mut value: T, to: *mut u8, proc: c_int) -> c_int {
    let put = Transfer::blocking(call, Action::Put, proc);
    // SAFETY: the value outlives a blocking put.
    unsafe { put.contiguous((&raw mut value).cast(), to, size_of::<T>() as c_int) }
}

values! {
    c_int: ARMCI_PutValueInt ARMCI_NbPutValueInt ARMCI_GetValueInt;
    c_long: ARMCI_PutValueLong ARMCI_NbPutValueLong ARMCI_GetValueLong;
    f32: ARMCI_PutValueFloat ARMCI_NbPutValueFloat ARMCI_GetValueFloat;
    f64: ARMCI_PutValueDouble ARMCI_NbPutValueDouble ARMCI_GetValueDouble;
}

profiled! { "P";
    fn ARMCI_Put_flag(
        from: *mut u8, to: *mut u8, bytes: c_int, flag: *mut u8, value: c_int, proc: c_int
    ) -> c_int {
        Transfer::blocking(CALL, Action::Put, proc).contiguous(from, to, bytes);
        set_flag(CALL, flag, value, proc)
    }
    fn ARMCI_PutS_flag | ARMCI_PutS_flag_dir(
        from: *mut u8, from_strides: *mut c_int, to: *mut u8, to_strides: *mut c_int,
        counts: *mut c_int, levels: c_int, flag: *mut u8, value: c_int, proc: c_int
    ) -> c_int {
        let put = Transfer::blocking(CALL, Action::Put, proc);
        put.strided(from, from_strides, to, to_strides, counts, levels);
        set_flag(CALL, flag, value, proc)
    }

    fn ARMCI_Rmw(op: c_int, local: *mut u8, remote: *mut u8, addend: c_int, proc: c_int) -> c_int {
        match op {
            0 => modify::<c_int>(CALL, local, remote, Some(addend), proc),
            1 => modify::<c_long>(CALL, local, remote, Some(addend.into()), proc),
            2 => modify::<c_int>(CALL, local, remote, None, proc),
            3 => modify::<c_long>(CALL, local, remote, None, proc),
            _ => fail(CALL, format_args!("{op} is no read-modify-write operation")),
        }
        0
    }
}
