//! The format of a link's stream: a run of packets, each a multiple of 8 bytes long.
//!
//! A frame is a [`Prefix`] and its records. A write is a [`Prefix`], the remote [`Address`],
//! padding and the data. The padding comes first, so that it travels with the prefix and the data
//! ends where the next packet begins.

use bytemuck::{Pod, Zeroable};
use weft_proto::Address;

pub const FRAME: u32 = 1;
pub const WRITE: u32 = 2;

/// A write of at most this many bytes is copied by the daemons, since the kernel could tear it.
pub const WORD: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Prefix {
    pub kind: u32,
    /// The bytes of records or data.
    pub len: u32,
}

pub const PREFIX_LEN: usize = size_of::<Prefix>();
/// Where the address of a write ends.
pub const ADDRESS_END: usize = PREFIX_LEN + size_of::<Address>();

/// Where the data begins in a write of `len` bytes.
pub fn data_start(len: usize) -> usize {
    ADDRESS_END + len.next_multiple_of(8) - len
}
