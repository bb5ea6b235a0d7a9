//! The memory that the ranks of one node share: every rank's [sync slots](super::slots), and then
//! every rank's [mailbox](super::mailbox). The daemon hands out the memfd, and never maps it.
//!
//! Zero is its first state, so no rank waits for another to set it up. Untouched pages cost nothing.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::mailbox::{Layout, Mailbox};
use super::mapping::Mapping;
use super::memfd;
use super::slots::{self, Extents, SyncSlots};

/// The newest version of this layout that a rank can use. A rank can use all older ones too, and the
/// ranks of a node must use the least of their versions.
///
/// The word lies in the rank's queue segment and is written before the rank attaches. So a neighbour
/// can read it at any time, even before it decides on the length of the node's memory.
#[derive(Default)]
#[repr(transparent)]
pub struct Version(AtomicU32);

impl Version {
    /// The version that this source defines.
    pub const CURRENT: u32 = 1;

    /// Publishes [`Self::CURRENT`].
    pub fn publish(&self) {
        self.0.store(Self::CURRENT, Ordering::Release);
    }

    /// The rank's version. Release 0.1 uses version 1, and leaves the word 0.
    pub fn get(&self) -> u32 {
        self.0.load(Ordering::Acquire).max(1)
    }
}

/// Grows and maps the memory of a node of `ranks`, for the rank at `position` on it. All ranks must
/// ask for the same length, and so agree on whether it is `compact`, with small rings and with
/// slots that are mapped on demand. Release 0.1 has neither, and fails on a longer memfd.
///
/// # Safety
/// Whoever else writes `memfd` must do so through this function's results, at another position.
pub unsafe fn map(
    memfd: OwnedFd,
    ranks: usize,
    position: usize,
    compact: bool,
) -> io::Result<(Arc<SyncSlots>, Mailbox)> {
    let (layout, tables) = (Layout::new(ranks, compact), slots::len(ranks, compact));
    let len = tables + layout.bytes();
    memfd::grow_to_at_least(&memfd, len)?;
    let mapping = Arc::new(Mapping::part(&memfd, 0..len)?);
    let start = len.next_multiple_of(slots::ALIGNMENT);
    let extents = compact.then(|| Extents::new(memfd, start, ranks));
    let slots = Arc::new(SyncSlots::new(mapping.clone(), extents, position));
    Ok((slots, Mailbox::new(mapping, tables, layout, position)))
}
