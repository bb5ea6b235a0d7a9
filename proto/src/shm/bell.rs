//! Sleeping and waking across processes.
//!
//! A sleeper announces itself, fences and checks again. A waker publishes its work, fences and
//! makes a system call only for an announced sleeper. No waker loops or blocks, so the daemon may
//! ring a bell in memory that it does not trust.

use std::time::Duration;

use super::sync::{AtomicU32, Futex, Ordering, fence};

/// What a thread sleeps for, as a set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest(u32);

impl Interest {
    /// A completion, an active message or a step of a collective.
    pub const EVENT: Self = Self(1);
    /// A write to the rank's segments.
    pub const MEMORY: Self = Self(2);
    /// Room in the command queue.
    pub const ROOM: Self = Self(4);
    /// Anything.
    pub const ALL: Self = Self(u32::MAX);
    /// The empty set.
    pub const NONE: Self = Self(0);

    /// The union of two sets.
    #[inline]
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether the sets overlap.
    #[inline]
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// Where any number of a rank's threads sleep.
#[derive(Default)]
#[repr(C)]
pub struct Bell {
    interests: AtomicU32,
    rings: Futex,
}

impl Bell {
    /// Sleeps until a ring for `interest` or for `limit`, unless `ready` holds after announcing.
    pub fn sleep(&self, interest: Interest, limit: Duration, ready: impl FnOnce() -> bool) {
        // Read first: a waker that clears our announcement counts its ring afterwards.
        let rings = self.rings.0.load(Ordering::Acquire);
        self.interests.fetch_or(interest.0, Ordering::AcqRel);
        fence(Ordering::SeqCst);
        if !ready() {
            self.rings.wait(rings, limit);
        }
    }

    /// Wakes the sleepers if one of them sleeps for `event`.
    #[inline]
    pub fn ring(&self, event: Interest) {
        fence(Ordering::SeqCst);
        self.ring_unfenced(event);
    }

    /// As [`Self::ring`] without the fence, so it can miss a thread that is just falling asleep.
    /// It is for events whose waiters sleep only briefly.
    #[inline]
    pub fn ring_unfenced(&self, event: Interest) {
        if self.is_awaited(event) {
            self.wake();
        }
    }

    /// Whether [`Self::ring_unfenced`] would wake anybody.
    #[inline]
    pub fn is_awaited(&self, event: Interest) -> bool {
        self.interests.load(Ordering::Relaxed) & event.0 != 0
    }

    #[cold]
    fn wake(&self) {
        self.interests.swap(0, Ordering::AcqRel);
        self.rings.0.fetch_add(1, Ordering::Release);
        self.rings.wake_all();
    }
}

/// The daemon's announcement that it no longer polls. It sleeps on a descriptor, not a futex.
#[derive(Default)]
#[repr(C)]
pub struct Doorbell(AtomicU32);

impl Doorbell {
    /// Announces sleep. The daemon must look for work once more afterwards.
    pub fn arm(&self) {
        // Swaps, because loom cannot order a plain store against the swap in `claim`.
        self.0.swap(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Takes the announcement back.
    pub fn disarm(&self) {
        self.0.swap(0, Ordering::Relaxed);
    }

    /// Whether the daemon has stopped polling, as a hint.
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// Called after publishing work: whether the caller has to wake the daemon.
    #[inline]
    pub fn claim(&self) -> bool {
        fence(Ordering::SeqCst);
        self.0.load(Ordering::Relaxed) != 0 && self.0.swap(0, Ordering::Relaxed) != 0
    }
}
