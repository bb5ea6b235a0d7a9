//! The staging area's chunks, which all of a rank's queues draw on without a lock.

use std::sync::atomic::{AtomicU32, Ordering};

use weft_proto::shm::queue::STAGING;

/// The staging area is used in chunks of this many bytes.
pub(crate) const CHUNK: usize = 64 << 10;

/// A bit for each free chunk.
#[repr(align(128))]
pub(crate) struct Staging(AtomicU32);

impl Staging {
    pub fn new() -> Self {
        Self(AtomicU32::new((1 << (STAGING / CHUNK)) - 1))
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// Takes the first free chunk, which is the likeliest to be in a cache, and returns its offset.
    pub fn take(&self) -> Option<usize> {
        let without_first = |free: u32| free.checked_sub(1).map(|less| free & less);
        let free = self.0.fetch_update(Ordering::Acquire, Ordering::Relaxed, without_first).ok()?;
        Some(free.trailing_zeros() as usize * CHUNK)
    }

    pub fn give_back(&self, offset: usize) {
        self.0.fetch_or(1 << (offset / CHUNK), Ordering::Release);
    }
}
