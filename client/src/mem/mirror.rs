//! Segments that a node's ranks can all have at the owner's address.
//!
//! Each rank puts such segments in its own share of addresses that nothing else tends to use, so a
//! neighbour finds that place free.

use std::ops::Range;

use super::pages::Reserved;
use super::window::Window;
use crate::{Error, Result};

/// Above AddressSanitizer's shadow, and below its heap, the program and the kernel's own choices.
pub const COMMON: Range<usize> = 0x2000_0000_0000..0x5000_0000_0000;

/// A second mapping of a neighbour's segment, which lasts until this is dropped.
#[derive(Debug)]
pub struct Mirror {
    _mapping: Reserved,
}

impl Window {
    /// Maps a neighbour's segment at the address that it has in its owner's process.
    pub fn mirror(&self) -> Result<Mirror> {
        let address = self.at(0).address();
        let start = self.as_ptr().ok_or(Error::NotOnThisNode { what: "a mirror", address })?;
        let mapping = Reserved::duplicate(start, self.size(), self.owner_address());
        Ok(Mirror {
            _mapping: mapping.map_err(Error::system("map a segment at its owner's address"))?,
        })
    }
}
