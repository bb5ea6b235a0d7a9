//! The reductions of `long double`, as user operators whose kernels are in C.

use weft::team::{Datatype, Op};

/// The real type.
pub const REAL: Datatype = Datatype::opaque(16).named("long double");
/// The complex type.
pub const COMPLEX: Datatype = Datatype::opaque(32).named("long double _Complex");

/// What stands for the built-in `op` on [`REAL`] or [`COMPLEX`]. An operator that the type lacks
/// comes back as it is, and the collective refuses it.
pub fn operator(datatype: Datatype, op: Op) -> Op {
    macro_rules! kernel {
        ($name:ident) => {{
            unsafe extern "C" {
                fn $name(left: *const u8, right: *mut u8, count: usize);
            }
            $name as unsafe extern "C" fn(_, _, _)
        }};
    }
    let kernel = match (&op, datatype == COMPLEX) {
        (Op::Sum, false) => kernel!(weft_reduce_sum),
        (Op::Product, false) => kernel!(weft_reduce_product),
        (Op::Min, false) => kernel!(weft_reduce_min),
        (Op::Max, false) => kernel!(weft_reduce_max),
        (Op::LogicalAnd, false) => kernel!(weft_reduce_logical_and),
        (Op::LogicalOr, false) => kernel!(weft_reduce_logical_or),
        (Op::Sum, true) => kernel!(weft_reduce_complex_sum),
        (Op::Product, true) => kernel!(weft_reduce_complex_product),
        _ => return op,
    };
    // SAFETY: a kernel touches `count` aligned elements of its type on each side, and nothing else.
    unsafe { Op::user_raw(datatype.size(), move |left, right, count| kernel(left, right, count)) }
        .standing_for(&op)
}
