//! The control messages between daemons, generated from `weft/control/peer.proto`.

pub use envelope::Message as PeerMessage;

include!(concat!(env!("OUT_DIR"), "/peer.rs"));

/// The version of these messages and of what travels on links. Two daemons speak the lower of
/// their versions, and the newer one hangs up if it cannot.
pub const VERSION: u32 = 1;
/// The longest frame before both sides have proved the key.
pub const MAX_HANDSHAKE_FRAME: usize = 256;
/// The longest frame, which holds the placement of the largest job.
pub const MAX_FRAME: usize = 64 << 20;
