//! Segments that a node's ranks can all have at the owner's address.
//!
//! Each rank puts such segments in its own share of addresses that nothing else tends to use, so a
//! neighbour finds that place free.

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::sys::mman::{MRemapFlags, ProtFlags, mremap};

use super::{Pages, Reserved};
use crate::mutex::lock;
use crate::{Context, Error, Registration, Result, Window};

/// Above AddressSanitizer's shadow, and below its heap, the program and the kernel's own choices.
pub const COMMON: Range<usize> = 0x2000_0000_0000..0x5000_0000_0000;

/// A second mapping of a neighbour's segment, which lasts until this is dropped.
#[derive(Debug)]
pub struct Mirror {
    _mapping: Reserved,
}

impl Context {
    /// As [`Self::register_aligned`], at a place where neighbours can [mirror](Window::mirror) it.
    pub fn register_common(&self, layout: Layout) -> Result<Registration> {
        static USED: Mutex<usize> = Mutex::new(0);
        let (roster, node) = (self.roster(), self.node());
        let share = COMMON.len() / roster.ranks_on(node).len().next_power_of_two();
        let start =
            COMMON.start + share * roster.position_on(node, self.rank()).unwrap_or_default();
        let (mut used, len) = (lock(&USED), layout.size().saturating_add(layout.align()));
        let offset = if used.saturating_add(len) <= share { *used } else { 0 };
        let registration = self.register_pages(Arc::new(Pages::near(start + offset, layout)?))?;
        *used = offset + len;
        Ok(registration)
    }
}

impl Window {
    /// Maps a neighbour's segment at the address that it has in its owner's process.
    pub fn mirror(&self) -> Result<Mirror> {
        let address = self.at(0).address();
        let start = self.as_ptr().and_then(|start| NonNull::new(start.cast()));
        let start = start.ok_or(Error::NotOnThisNode { what: "a mirror", address })?;
        let map = || {
            let reserved = Reserved::near(self.owner_address(), self.size(), ProtFlags::PROT_NONE)?;
            if reserved.0.start != self.owner_address() {
                return Err(Errno::EADDRINUSE);
            }
            let flags = MRemapFlags::MREMAP_MAYMOVE | MRemapFlags::MREMAP_FIXED;
            // SAFETY: with an old length of 0 the shared mapping is duplicated, over the reservation.
            unsafe {
                mremap(start, 0, self.size(), flags, NonNull::new(reserved.0.as_ptr().cast()))?
            };
            Ok(Mirror { _mapping: reserved })
        };
        map().map_err(Error::system("map a segment at its owner's address"))
    }
}
