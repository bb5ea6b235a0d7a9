//! Sync slots that are mapped only as teams need them, so that a rank's address space stays small.
//!
//! They lie at the end of the node's memory, in extents that double in length. Each extent has the
//! same run of slots for every rank.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use super::Slot;
use crate::shm::mapping::{Mapping, Shared};
use crate::shm::memfd;
use crate::wire::team::MAX_TEAMS;

/// A rank's slots in the first extent. They fill the largest page.
const FIRST: usize = 16;
/// The alignment of the first extent in the memfd.
pub const ALIGNMENT: usize = FIRST * size_of::<Slot>();

pub struct Extents {
    memfd: OwnedFd,
    start: usize,
    ranks: usize,
    mappings: [OnceLock<Mapping>; (MAX_TEAMS / FIRST).ilog2() as usize + 1],
    /// Why an extent could not be mapped.
    pub failure: OnceLock<io::Error>,
}

impl Extents {
    pub fn new(memfd: OwnedFd, start: usize, ranks: usize) -> Self {
        Self { memfd, start, ranks, mappings: Default::default(), failure: OnceLock::new() }
    }

    /// The bytes of slot `at` of the rank at `position`.
    pub fn slot(&self, position: usize, at: usize) -> Option<Shared<'_>> {
        let extent = (at / FIRST + 1).ilog2() as usize;
        let (each, earlier) = (FIRST << extent, (FIRST << extent) - FIRST);
        let mapping = self.mappings.get(extent)?;
        if mapping.get().is_none() {
            let [start, end] = [earlier, earlier + each]
                .map(|slots| self.start + self.ranks * slots * size_of::<Slot>());
            let new = memfd::grow_to_at_least(&self.memfd, end)
                .and_then(|()| Mapping::part(&self.memfd, start..end));
            let _ = mapping.set(new.map_err(|error| self.failure.set(error)).ok()?);
        }
        let offset = (position * each + at - earlier) * size_of::<Slot>();
        Some(mapping.get()?.bytes().part(offset, size_of::<Slot>()))
    }
}
