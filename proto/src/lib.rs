//! All that crosses a process boundary in Weft, and the pure kernels that both sides run.
//!
//! Applications outlive daemon upgrades, so the layouts here are a contract: add to them, and raise
//! [`VERSION`] when an older peer could not follow.

#[macro_use]
mod coded_enum;

pub mod control;
pub mod deque;
pub mod descriptors;
pub mod flow;
pub mod kernels;
pub mod profile;
pub mod shm;
pub mod signals;
pub mod wire;

mod ids;
mod roster;
#[cfg(feature = "saved")]
mod saved;

pub use ids::{Address, Node, Rank, SegmentId, ShardId};
pub use roster::{Roster, RosterError};

/// The version of the attach protocol, the queue layout and the records.
pub const VERSION: u32 = 1;

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("Weft's records are laid out for 64-bit little-endian machines");
