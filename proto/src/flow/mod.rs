//! Flow control: the budget of a job on a node, and the credits with which ranks keep within it.
//!
//! Ranks and daemons work out their shares from the roster, so all must agree on these rules.
//! docs/flow-control.md proves the bound.

pub mod budget;
mod credits;
mod pool;

pub use credits::Credits;
