//! Collectives on teams.

use std::any::TypeId;

use bytemuck::{Pod, Zeroable};
use weft::Team;
use weft::team::{self, Datatype, Op, Routine};

use super::context::{self, ContextHandle};
use super::team::{TeamHandle, TeamName};
use super::{Call, setup};
use crate::long_double;
use crate::runtime::OrFail;

/// C's `long double`, which Rust can only carry.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct LongDouble([u8; 16]);

#[inline(always)]
fn is_long_double<T: Pod>() -> bool {
    TypeId::of::<T>() == TypeId::of::<LongDouble>()
}

/// A collective's buffers. `count` is the elements in one PE's block.
pub struct Buffers<T> {
    pub dest: *mut T,
    pub source: *const T,
    pub count: usize,
}

impl<T> Buffers<T> {
    /// Runs a collective that only moves data.
    #[inline(always)]
    pub unsafe fn exchange(self, team: &Team, routine: Routine, call: Call) {
        let datatype = Datatype::opaque(size_of::<T>());
        // SAFETY: the buffers hold the routine's blocks, in elements of this size.
        unsafe { self.run(team, routine, datatype, call) }
    }

    /// Inlined, so that the call is built in place. Copying what has just been stored stalls the CPU.
    #[inline(always)]
    unsafe fn run(self, team: &Team, routine: Routine, datatype: Datatype, call: Call) {
        let (dest, source, count) = (self.dest.cast(), self.source.cast(), self.count);
        // SAFETY: the buffers are as long as the routine needs.
        unsafe { team.run_raw(team::Call { name: call, routine, datatype, source, dest, count }) }
            .or_fail(call)
    }
}

impl<T: Pod> Buffers<T> {
    /// Runs a collective that combines elements.
    #[inline(always)]
    unsafe fn combine(self, team: &Team, routine: impl FnOnce(Op) -> Routine, op: Op, call: Call) {
        let (op, datatype) = match is_long_double::<T>() {
            false => (op, Datatype::of::<T>()),
            true => (long_double::operator(long_double::REAL, op), long_double::REAL),
        };
        // SAFETY: the buffers hold the routine's blocks, in elements of this type.
        unsafe { self.run(team, routine(op), datatype, call) }
    }

    #[inline(always)]
    pub unsafe fn all_reduce(self, team: &Team, op: Op, call: Call) {
        // SAFETY: each buffer holds one block.
        unsafe { self.combine(team, |op| Routine::AllReduce { op }, op, call) }
    }
}

/// The greatest of each value in `team`.
#[inline]
pub fn greatest<const N: usize>(team: &Team, mut values: [usize; N], call: Call) -> [usize; N] {
    let at = values.as_mut_ptr();
    // SAFETY: the array is both buffers.
    unsafe { Buffers { dest: at, source: at, count: N }.all_reduce(team, Op::Max, call) };
    values
}

pub fn barrier_all(call: Call) {
    context::quiet(ContextHandle::DEFAULT, call);
    sync_all(call);
}

pub fn sync_all(call: Call) {
    setup::job(call).world().sync_as(call).or_fail(call);
}

pub fn sync(team: impl TeamName, call: Call) -> i32 {
    team.valid(call).sync_as(call).or_fail(call);
    0
}

macro_rules! exchanges {
    ($($name:ident($($stride:ident),*; $($root:ident)?): $routine:expr;)*) => {$(
        #[inline(never)]
        pub unsafe fn $name<T>(
            team: impl TeamName,
            dest: *mut T,
            source: *const T,
            $($stride: isize,)*
            count: usize,
            $($root: i32,)?
            call: Call,
        ) -> i32 {
            // SAFETY: `source` and `dest` hold the routine's blocks of `count` elements until it returns.
            unsafe { Buffers { dest, source, count }.exchange(team.valid(call), $routine, call) };
            0
        }
    )*};
}
exchanges! {
    broadcast(; root): Routine::Broadcast { root: root as usize };
    collect(;): Routine::AllGatherUneven;
    fcollect(;): Routine::AllGather;
    alltoall(;): Routine::AllToAll;
    alltoalls(dest_stride, source_stride;): Routine::AllToAllStrided { source_stride, dest_stride };
}

#[inline(never)]
pub unsafe fn reduce<T: Pod>(
    team: TeamHandle,
    dest: *mut T,
    source: *const T,
    count: usize,
    op: Op,
    call: Call,
) -> i32 {
    // SAFETY: `source` and `dest` hold the routine's blocks of `count` elements until it returns.
    unsafe { Buffers { dest, source, count }.all_reduce(team.valid(call), op, call) };
    0
}

#[inline(never)]
pub unsafe fn sum_scan<T: Pod, const IS_EXCLUSIVE: bool>(
    team: TeamHandle,
    dest: *mut T,
    source: *const T,
    count: usize,
    call: Call,
) -> i32 {
    let team = team.valid(call);
    let scan = |op| if IS_EXCLUSIVE { Routine::ExclusiveScan { op } } else { Routine::Scan { op } };
    // SAFETY: the program passes `count` elements in each buffer.
    unsafe {
        Buffers { dest, source, count }.combine(team, scan, Op::Sum, call);
        // The client knows no identity for `long double`.
        if IS_EXCLUSIVE && is_long_double::<T>() && team.index() == 0 && count > 0 {
            dest.write_bytes(0, count);
        }
    }
    0
}
