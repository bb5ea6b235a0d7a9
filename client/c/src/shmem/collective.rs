//! Collectives on teams.

use weft::team::{self, Datatype, Number, Op, Routine};
use weft::{Complex32, Complex64, Team};

use super::context::{self, ContextHandle};
use super::team::TeamHandle;
use super::{Call, setup};
use crate::long_double;
use crate::runtime::OrFail;

/// C's `long double`, which Rust can only carry.
#[repr(C, align(16))]
pub struct LongDouble([u8; 16]);

/// A type that reductions work on.
pub trait Reducible {
    /// Absent for `long double`.
    const NUMBER: Option<Number>;
}

macro_rules! numbers {
    ($($type:ty: $number:ident),*) => {$(
        impl Reducible for $type {
            const NUMBER: Option<Number> = Some(Number::$number);
        }
    )*};
}
numbers!(i8: I8, u8: U8, i16: I16, u16: U16, i32: I32, u32: U32, i64: I64, u64: U64);
numbers!(f32: F32, f64: F64, Complex32: Complex32, Complex64: Complex64);

impl Reducible for LongDouble {
    const NUMBER: Option<Number> = None;
}

/// A collective's buffers. `count` is the elements in one PE's block.
pub struct Buffers {
    dest: *mut u8,
    source: *const u8,
    count: usize,
    element: usize,
}

impl Buffers {
    #[inline(always)]
    pub fn new<T>(dest: *mut T, source: *const T, count: usize) -> Self {
        Self { dest: dest.cast(), source: source.cast(), count, element: size_of::<T>() }
    }

    /// Runs a collective that only moves data.
    #[inline(always)]
    pub unsafe fn exchange(self, team: &Team, routine: Routine, call: Call) {
        let datatype = Datatype::opaque(self.element);
        // SAFETY: the buffers hold the routine's blocks, in elements of this size.
        unsafe { self.run(team, routine, datatype, call) }
    }

    /// Runs a collective that combines elements.
    #[inline(always)]
    pub unsafe fn combine(
        self,
        team: &Team,
        routine: impl FnOnce(Op) -> Routine,
        (op, number): (Op, Option<Number>),
        call: Call,
    ) {
        let (op, datatype) = match number {
            Some(number) => (op, Datatype::number(number)),
            None => (long_double::operator(long_double::REAL, op), long_double::REAL),
        };
        // SAFETY: the buffers hold the routine's blocks, in elements of this type.
        unsafe { self.run(team, routine(op), datatype, call) }
    }

    /// Inlined, so that the call is built in place. Copying what has just been stored stalls the CPU.
    #[inline(always)]
    unsafe fn run(self, team: &Team, routine: Routine, datatype: Datatype, call: Call) {
        let Self { dest, source, count, .. } = self;
        // SAFETY: the buffers are as long as the routine needs.
        unsafe { team.run_raw(team::Call { name: call, routine, datatype, source, dest, count }) }
            .or_fail(call)
    }
}

#[inline(always)]
pub fn all_reduce(op: Op) -> Routine {
    Routine::AllReduce { op }
}

/// The greatest of each value in `team`.
#[inline]
pub fn greatest<const N: usize>(team: &Team, mut values: [usize; N], call: Call) -> [usize; N] {
    let (at, how) = (values.as_mut_ptr(), (Op::Max, u64::NUMBER));
    // SAFETY: the array is both buffers.
    unsafe { Buffers::new(at, at, N).combine(team, all_reduce, how, call) };
    values
}

#[inline]
pub fn sync_team(team: &Team, call: Call) {
    team.sync_as(call).or_fail(call)
}

pub fn barrier_all(call: Call) {
    context::quiet(ContextHandle::DEFAULT, call);
    sync_all(call);
}

pub fn sync_all(call: Call) {
    sync_team(setup::job(call).world(), call);
}

pub fn sync(team: TeamHandle, call: Call) -> i32 {
    sync_team(team.valid(call), call);
    0
}

macro_rules! exchanges {
    ($($name:ident($($stride:ident),*; $($root:ident)?): $routine:expr;)*) => {$(
        #[inline(never)]
        pub unsafe fn $name<T>(
            team: TeamHandle,
            dest: *mut T,
            source: *const T,
            $($stride: isize,)*
            count: usize,
            $($root: i32,)?
            call: Call,
        ) -> i32 {
            // SAFETY: `source` and `dest` hold the routine's blocks of `count` elements until it returns.
            unsafe { Buffers::new(dest, source, count).exchange(team.valid(call), $routine, call) };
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
pub unsafe fn reduce<T: Reducible>(
    team: TeamHandle,
    dest: *mut T,
    source: *const T,
    count: usize,
    op: Op,
    call: Call,
) -> i32 {
    let buffers = Buffers::new(dest, source, count);
    // SAFETY: `source` and `dest` hold the routine's blocks of `count` elements until it returns.
    unsafe { buffers.combine(team.valid(call), all_reduce, (op, T::NUMBER), call) };
    0
}

macro_rules! scans {
    ($($name:ident: $routine:ident, $starts_at_zero:literal;)*) => {$(
        #[inline(never)]
        pub unsafe fn $name<T: Reducible>(
            team: TeamHandle,
            dest: *mut T,
            source: *const T,
            count: usize,
            call: Call,
        ) -> i32 {
            let (team, how) = (team.valid(call), (Op::Sum, T::NUMBER));
            let buffers = Buffers::new(dest, source, count);
            // SAFETY: the program passes `count` elements in each buffer.
            unsafe {
                buffers.combine(team, |op| Routine::$routine { op }, how, call);
                // The client knows no identity for `long double`.
                if $starts_at_zero && T::NUMBER.is_none() && team.index() == 0 && count > 0 {
                    dest.write_bytes(0, count);
                }
            }
            0
        }
    )*};
}
scans! {
    sum_inscan: Scan, false;
    sum_exscan: ExclusiveScan, true;
}
