//! A rank's own words for a long wait, published for administrators.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use crate::Rank;
use crate::wire::collective::coarse_millis;

/// In place of a time: a thread is writing the rest.
const WRITING: u64 = u64::MAX;

/// Part of a queue's control block. Of several waiting threads it shows one; it is only a hint.
#[repr(C)]
pub struct NoteSlot {
    /// When the wait began, in milliseconds on the monotonic clock, or 0.
    since: AtomicU64,
    lock: AtomicU64,
    /// The predecessor's rank plus 1, or 0 if the wait is not for a lock.
    predecessor: AtomicU32,
    /// UTF-8, ended by a zero.
    text: [AtomicU8; 236],
}

/// What a rank waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    /// Continues "waiting for". It is cut to fit, and a reader must not trust it.
    pub text: String,
    /// Its place, if it waits for a queue lock.
    pub queued: Option<Queued>,
}

/// A place in the queue of a lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Queued {
    /// Names the lock, in the same way on every rank.
    pub lock: u64,
    /// The rank that will hand the lock over.
    pub predecessor: Rank,
}

/// The word that publishes a note or a wait, which is cleared when this is dropped.
pub struct Published<'a>(pub(super) &'a AtomicU64);

impl NoteSlot {
    /// Publishes the `note` of a wait that has lasted for `time`, unless another thread's is there.
    pub fn publish(&self, time: Duration, note: impl FnOnce() -> Note) -> Option<Published<'_>> {
        self.since.compare_exchange(0, WRITING, Acquire, Relaxed).ok()?;
        let Note { text, queued } = note();
        self.lock.store(queued.map_or(0, |it| it.lock), Relaxed);
        self.predecessor.store(queued.map_or(0, |it| it.predecessor.0 + 1), Relaxed);
        for (cell, byte) in self.text.iter().zip(text.bytes().chain([0])) {
            cell.store(byte, Relaxed);
        }
        self.since.store(coarse_millis().saturating_sub(time.as_millis() as u64).max(1), Release);
        Some(Published(&self.since))
    }

    /// The note, and how long its wait has lasted.
    pub fn read(&self) -> Option<(Note, Duration)> {
        let since = Some(self.since.load(Acquire)).filter(|since| ![0, WRITING].contains(since))?;
        let bytes = self.text.iter().map(|cell| cell.load(Relaxed)).take_while(|&byte| byte != 0);
        let text = String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into();
        let queued = (self.predecessor.load(Relaxed).checked_sub(1))
            .map(|rank| Queued { lock: self.lock.load(Relaxed), predecessor: Rank(rank) });
        Some((Note { text, queued }, Duration::from_millis(coarse_millis().saturating_sub(since))))
    }
}

impl Drop for Published<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}
