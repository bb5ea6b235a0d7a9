//! Remote memory access: puts, gets, atomics and accumulates.

mod path;
mod raw;
mod remote;
mod shapes;
mod typed;
