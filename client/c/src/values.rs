//! bupc_collectivev.h: the functions behind its macros.
//!
//! Each takes the name and size of a type, and a cell that holds this rank's value and gets its result.
//! They rely on the macros: `name` is a string literal, and `cell` and the arrays hold what the header
//! says.

use std::ffi::{c_int, c_long};

use weft::team::{Call, Datatype, Number, Op, Routine};

use crate::arguments::Text;
use crate::long_double::{self, COMPLEX, REAL};
use crate::runtime::{self, OrFail};

/// The root that stands for every rank.
const EVERY_RANK: c_int = -1;

#[repr(C)]
struct Operator {
    number: c_long,
    place: c_int,
}

/// # Safety
/// `source` and `dest` hold the routine's blocks, each of one element.
unsafe fn run(
    call: &'static str,
    routine: Routine,
    (name, datatype): (Text<'static>, Datatype),
    (source, dest): (*const u8, *mut u8),
) {
    let datatype = datatype.named(name.get().unwrap_or_default().to_str().or_fail(call));
    let collective = Call { name: call, routine, datatype, source, dest, count: 1 };
    // SAFETY: the buffers hold the routine's blocks.
    unsafe { measured!(call, runtime::job(call).world().run_raw(collective)) }.or_fail(call);
}

/// The type that `kind` and `size` describe, and what `operator` means for it.
fn reduction(call: &str, kind: c_int, size: usize, operator: Operator) -> (Datatype, Op) {
    use {Number::*, Op::*};
    let known = [Sum, Product, Min, Max, And, Or, Xor, LogicalAnd, LogicalOr];
    let Some(op) = known.into_iter().nth(operator.place as usize) else {
        runtime::fail(call, format_args!("{} is not a UPC operator", operator.number));
    };
    let numbers: &[Number] = match kind as u8 {
        b'i' => &[I8, I16, I32, I64, I128],
        b'u' => &[U8, U16, U32, U64, U128],
        b'f' if size == REAL.size() => return (REAL, long_double::operator(REAL, op)),
        b'f' => &[F32, F64],
        _ if size == COMPLEX.size() => return (COMPLEX, long_double::operator(COMPLEX, op)),
        _ => &[Complex32, Complex64],
    };
    let number = numbers.iter().copied().find(|number| number.size() == size);
    (number.map_or(Datatype::opaque(size), Datatype::number), op)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_allv_broadcast(
    name: Text<'static>,
    size: usize,
    cell: *mut u8,
    root: c_int,
) {
    let routine = Routine::Broadcast { root: root as usize };
    // SAFETY: the cell holds one value.
    unsafe { run("bupc_allv_broadcast", routine, (name, Datatype::opaque(size)), (cell, cell)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_allv_scatter(
    name: Text<'static>,
    size: usize,
    cell: *mut u8,
    root: c_int,
    array: *const u8,
) {
    let routine = Routine::Scatter { root: root as usize };
    // SAFETY: the cell holds one value, and the root's array one for each rank.
    unsafe { run("bupc_allv_scatter", routine, (name, Datatype::opaque(size)), (array, cell)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_allv_permute(name: Text<'static>, size: usize, cell: *mut u8, to: c_int) {
    let routine = Routine::Permute { to: to as usize };
    // SAFETY: the cell holds one value.
    unsafe { run("bupc_allv_permute", routine, (name, Datatype::opaque(size)), (cell, cell)) }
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
    unsafe { run(call, routine, (name, Datatype::opaque(size)), (cell, array)) }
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
    let (datatype, op) = reduction(call, kind, size, operator);
    let routine = match root {
        EVERY_RANK => Routine::AllReduce { op },
        _ => Routine::Reduce { root: root as usize, op },
    };
    // SAFETY: the cell holds one value of the type that `kind` and `size` describe.
    unsafe { run(call, routine, (name, datatype), (cell, cell)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weft_allv_prefix_reduce(
    name: Text<'static>,
    size: usize,
    cell: *mut u8,
    kind: c_int,
    operator: Operator,
) {
    const CALL: &str = "bupc_allv_prefix_reduce";
    let (datatype, op) = reduction(CALL, kind, size, operator);
    // SAFETY: the cell holds one value of the type that `kind` and `size` describe.
    unsafe { run(CALL, Routine::Scan { op }, (name, datatype), (cell, cell)) }
}
