//! Remote memory access: puts, gets, atomics and accumulates, and their completion.

pub(crate) mod accumulate;
pub(crate) mod atomic;
pub(crate) mod context;
pub(crate) mod contiguous;
pub(crate) mod ledger;
pub(crate) mod ops;
pub(crate) mod pending;
pub(crate) mod port;
pub(crate) mod room;
pub(crate) mod shaped;
