//! The values of `gasnet_fwd.h` and `gasnetex.h` that the library looks at.

pub type Flags = u32;

pub const IMMEDIATE: Flags = 1 << 0;
pub const ENABLE_LEAF_LC: Flags = 1 << 11;
pub const RANK_IS_JOBRANK: Flags = 1 << 12;

pub const AM_SHORT: Flags = 1 << 0;
pub const AM_MEDIUM: Flags = 1 << 1;
pub const AM_LONG: Flags = 1 << 2;
pub const AM_REQUEST: Flags = 1 << 3;
pub const AM_REPLY: Flags = 1 << 4;

pub const TM_SCRATCH_SIZE_QUERY: Flags = 0b11;
pub const TM_GLOBAL_SCRATCH: Flags = 1 << 2;
pub const TM_LOCAL_SCRATCH: Flags = 1 << 3;
pub const TM_NO_SCRATCH: Flags = 1 << 5;

pub const DEFER_THREADS: Flags = 1 << 1;

pub const EC_GET: u32 = 1 << 0;
pub const EC_PUT: u32 = 1 << 1;
pub const EC_AM: u32 = 1 << 2;
pub const EC_LC: u32 = 1 << 3;
pub const EC_RMW: u32 = 1 << 4;

pub const RANK_INVALID: u32 = u32::MAX;
pub const MK_HOST: usize = 1;
pub const PAGE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };

/// `GEX_DT_*`, by bit.
pub const TYPE_NAMES: [&str; 7] = ["I32", "U32", "I64", "U64", "FLT", "DBL", "USER"];

/// `GEX_OP_*`, by bit: the updates, their fetching forms, and the rest.
#[rustfmt::skip]
pub const OP_NAMES: [&str; 27] = [
    "AND", "OR", "XOR", "ADD", "SUB", "MULT", "MIN", "MAX", "INC", "DEC", "SET", "CAS",
    "FAND", "FOR", "FXOR", "FADD", "FSUB", "FMULT", "FMIN", "FMAX", "FINC", "FDEC", "SWAP", "FCAS",
    "GET", "USER", "USER_NC",
];

/// The name of the one bit of `mask`, or "?" if `mask` is no constant.
#[inline]
pub fn name_of(names: &[&'static str], mask: u32) -> &'static str {
    names.get(mask.trailing_zeros() as usize).filter(|_| mask.is_power_of_two()).unwrap_or(&"?")
}
