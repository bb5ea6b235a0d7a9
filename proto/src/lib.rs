//! All that crosses a process boundary in Weft, and the pure kernels that both sides run.
//!
//! Applications outlive daemon upgrades, so the layouts here are a contract: add to them, and raise
//! [`VERSION`] when an older peer could not follow.

#[macro_use]
mod coded_enum;

pub mod accumulate;
#[cfg(feature = "admin")]
pub mod admin;
pub mod atomic;
pub mod attach;
pub mod bell;
pub mod collective;
pub mod mapping;
pub mod pacer;
pub mod peer;
pub mod presence;
pub mod queue;
pub mod record;
pub mod reduce;
pub mod ring;
pub mod shape;
pub mod sleepers;
pub mod team;
pub mod ticket;

mod ids;
mod roster;
mod sync;

pub use ids::{Address, Node, Rank, SegmentId};
pub use roster::{Roster, RosterError};

/// The version of the attach protocol, the queue layout and the records.
pub const VERSION: u32 = 1;

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("Weft's records are laid out for 64-bit little-endian machines");
