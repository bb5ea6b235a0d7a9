//! Remote memory access: puts, gets, atomics and accumulates.

pub(crate) mod accumulate;
pub(crate) mod atomic;
pub(crate) mod contiguous;
pub(crate) mod ops;
pub(crate) mod room;
pub(crate) mod shaped;
