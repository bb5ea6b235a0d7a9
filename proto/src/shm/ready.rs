//! The bitmap in which an engine finds the queues that have work, among those that it does not poll.
//!
//! A rank that has claimed its queue's doorbell sets the queue's bit, and then wakes the engine if
//! that sleeps. No rank claims the engine's own doorbell, or one that was stopped halfway would
//! keep the others from waking it.

use super::bell::Doorbell;
use super::ring::Padded;
use super::sync::{AtomicU32, AtomicU64, Ordering, fence};

/// What lies before the bits.
#[derive(Default)]
#[repr(C)]
pub struct ReadyHeader {
    /// Armed while the engine does not poll the shard.
    pub doorbell: Padded<Doorbell>,
    /// Not 0 if a bit may be set, so that a turn reads one word however many ranks there are.
    changed: Padded<AtomicU32>,
}

/// One shard's bitmap, with a bit for each of its queues.
#[derive(Clone, Copy)]
pub struct ReadySet<'a> {
    /// Its header.
    pub header: &'a ReadyHeader,
    /// Its bits.
    pub words: &'a [AtomicU64],
}

impl ReadySet<'_> {
    /// Marks `queue` as having work, and returns whether the caller has to wake the engine.
    pub fn insert(self, queue: usize) -> bool {
        self.words[queue / 64].fetch_or(1 << (queue % 64), Ordering::Release);
        self.header.changed.0.swap(1, Ordering::Release);
        fence(Ordering::SeqCst);
        self.header.doorbell.0.is_armed()
    }

    /// Clears the marks of the first `queues` queues, and calls `found` for each. Ranks may set any
    /// bit, so it can also be called with a queue that does not exist.
    #[inline]
    pub fn drain(self, queues: usize, mut found: impl FnMut(usize)) {
        if self.header.changed.0.load(Ordering::Relaxed) == 0 {
            return;
        }
        self.header.changed.0.swap(0, Ordering::Acquire);
        for (at, word) in self.words.iter().enumerate().take(queues.div_ceil(64)) {
            if word.load(Ordering::Relaxed) == 0 {
                continue;
            }
            let mut bits = word.swap(0, Ordering::Acquire);
            while bits != 0 {
                found(64 * at + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}
