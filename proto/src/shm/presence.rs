//! Where the engine polls, so that a rank on the same core can tell whether its yields reach it.
//!
//! Linux shares a core equally between control groups and sessions, and ignores the yield of one
//! that has had less than its share. A rank in that position has to block instead.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::sched::sched_getcpu;

use crate::shm::ring::Padded;

/// Part of a queue's control block. It is only a hint.
#[repr(C)]
pub struct Presence {
    core: Padded<AtomicU32>,
    /// Apart, since only ranks on the engine's core read it.
    turns: Padded<AtomicU32>,
}

/// A core's number plus 1, so that 0 is none.
#[derive(Clone, Copy)]
pub struct Core(u32);

impl Core {
    /// That of the calling thread.
    #[inline]
    pub fn current() -> Option<Self> {
        sched_getcpu().ok().map(|core| Self(core as u32 + 1))
    }
}

impl Presence {
    /// Counts a turn of the engine on `core`.
    #[inline]
    pub fn count_turn(&self, Core(core): Core) {
        if self.core.0.load(Relaxed) != core {
            self.core.0.store(core, Relaxed);
        }
        self.turns.0.store(self.turns.0.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// The count of turns, if the last was on `core`.
    #[inline]
    pub fn turns_on(&self, Core(core): Core) -> Option<u32> {
        (self.core.0.load(Relaxed) == core).then(|| self.turns.0.load(Relaxed))
    }
}
