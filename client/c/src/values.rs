//! bupc_collectivev.h: the functions behind its macros.
//!
//! Each takes the name and size of a type, and a cell that holds this rank's value and gets its result.

use std::ffi::{c_int, c_long};

use weft::team::{Call, Datatype, Number, Op, Routine};

use crate::arguments::Text;
use crate::long_double;
use crate::runtime::{self, OrFail};

/// The root that stands for every rank.
const EVERY_RANK: c_int = -1;

#[repr(C)]
struct Operator {
    number: c_long,
    place: c_int,
}

/// A macro's call.
///
/// All of these functions rely on the macros: `name` is a string literal, and `cell` and the arrays
/// hold what the header says.
struct Value {
    call: &'static str,
    name: Text<'static>,
    size: usize,
    cell: *mut u8,
}

impl Value {
    unsafe fn run(&self, routine: Routine, datatype: Datatype, source: *const u8, dest: *mut u8) {
        let name = self.name.get().unwrap_or_default().to_str().or_fail(self.call);
        let datatype = datatype.named(name);
        let call = Call { name: self.call, routine, datatype, source, dest, count: 1 };
        // SAFETY: the buffers hold the routine's blocks.
        unsafe { measured!(self.call, runtime::job(self.call).world().run_raw(call)) }
            .or_fail(self.call);
    }

    unsafe fn move_data(&self, routine: Routine, source: *const u8, dest: *mut u8) {
        // SAFETY: the buffers hold the routine's blocks of `size` bytes.
        unsafe { self.run(routine, Datatype::opaque(self.size), source, dest) }
    }

    unsafe fn reduce(&self, kind: c_int, operator: Operator, routine: impl FnOnce(Op) -> Routine) {
        use {Number::*, Op::*};
        let known = [Sum, Product, Min, Max, And, Or, Xor, LogicalAnd, LogicalOr];
        let Some(op) = known.into_iter().nth(operator.place as usize) else {
            runtime::fail(self.call, format_args!("{} is not a UPC operator", operator.number));
        };
        let number = |numbers: &[Number]| {
            numbers.iter().copied().find(|number| number.size() == self.size).map(Datatype::number)
        };
        let (built_in, long) = match kind as u8 {
            b'i' => (number(&[I8, I16, I32, I64, I128]), None),
            b'u' => (number(&[U8, U16, U32, U64, U128]), None),
            b'f' => (number(&[F32, F64]), Some(long_double::REAL)),
            _ => (number(&[Complex32, Complex64]), Some(long_double::COMPLEX)),
        };
        let (datatype, op) = match long.filter(|long| long.size() == self.size) {
            Some(long) => (long, long_double::operator(long, op)),
            None => (built_in.unwrap_or(Datatype::opaque(self.size)), op),
        };
        // SAFETY: the cell holds one element.
        unsafe { self.run(routine(op), datatype, self.cell, self.cell) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_allv_broadcast(
    name: Text<'static>,
    size: usize,
    cell: *mut u8,
    root: c_int,
) {
    let value = Value { call: "bupc_allv_broadcast", name, size, cell };
    // SAFETY: the cell holds one value.
    unsafe { value.move_data(Routine::Broadcast { root: root as usize }, cell, cell) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_allv_scatter(
    name: Text<'static>,
    size: usize,
    cell: *mut u8,
    root: c_int,
    array: *const u8,
) {
    let value = Value { call: "bupc_allv_scatter", name, size, cell };
    // SAFETY: the cell holds one value, and the root's array one for each rank.
    unsafe { value.move_data(Routine::Scatter { root: root as usize }, array, cell) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_allv_permute(name: Text<'static>, size: usize, cell: *mut u8, to: c_int) {
    let value = Value { call: "bupc_allv_permute", name, size, cell };
    // SAFETY: the cell holds one value.
    unsafe { value.move_data(Routine::Permute { to: to as usize }, cell, cell) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_allv_gather(
    name: Text<'static>,
    size: usize,
    cell: *mut u8,
    root: c_int,
    array: *mut u8,
) {
    let (call, routine) = match root {
        EVERY_RANK => ("bupc_allv_gather_all", Routine::AllGather),
        _ => ("bupc_allv_gather", Routine::Gather { root: root as usize }),
    };
    let discards = root == EVERY_RANK && array.is_null();
    let mut discarded = vec![0; if discards { size * runtime::job(call).size() } else { 0 }];
    let array = if discards { discarded.as_mut_ptr() } else { array };
    // SAFETY: the cell holds one value, and an array that is written has one for each rank.
    unsafe { Value { call, name, size, cell }.move_data(routine, cell, array) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_allv_reduce(
    name: Text<'static>,
    size: usize,
    cell: *mut u8,
    kind: c_int,
    operator: Operator,
    root: c_int,
) {
    let call = if root == EVERY_RANK { "bupc_allv_reduce_all" } else { "bupc_allv_reduce" };
    let routine = |op| match root {
        EVERY_RANK => Routine::AllReduce { op },
        _ => Routine::Reduce { root: root as usize, op },
    };
    // SAFETY: the cell holds one value of the type that `kind` and `size` describe.
    unsafe { Value { call, name, size, cell }.reduce(kind, operator, routine) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_allv_prefix_reduce(
    name: Text<'static>,
    size: usize,
    cell: *mut u8,
    kind: c_int,
    operator: Operator,
) {
    let value = Value { call: "bupc_allv_prefix_reduce", name, size, cell };
    // SAFETY: the cell holds one value of the type that `kind` and `size` describe.
    unsafe { value.reduce(kind, operator, |op| Routine::Scan { op }) }
}
