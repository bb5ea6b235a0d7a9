//! Which of a sender's buffers hold the messages that are too long for its rings.
//!
//! The [ring](super::message_ring) carries a buffer's index, and so orders the accesses to it. The
//! buffer is free again once the receiver has released that entry. Only the sender's process reads
//! this table, so a rank that stops or dies keeps nothing but its share of each sender's buffers.

use super::sync::AtomicU64;
use super::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};

pub const BUFFERS: usize = 32;
const FREE: u64 = 0;
/// A state's low bits count the lines of the ring up to the end of the entry. The rest are the
/// receiver's position, plus one.
const LINE_BITS: u32 = 44;
const LINES: u64 = (1 << LINE_BITS) - 1;

/// The states of the buffers, which any number of threads may use. All start as [`FREE`].
#[derive(Default)]
pub struct Buffers([AtomicU64; BUFFERS]);

fn state(receiver: usize, lines: u64) -> u64 {
    (receiver as u64 + 1) << LINE_BITS | lines
}

impl Buffers {
    /// A free buffer for `receiver`, unless it has as many as are left for the others.
    fn find(&self, receiver: usize) -> Option<usize> {
        let (mut first, mut free, mut own) = (None, 0, 0);
        for (index, buffer) in self.0.iter().enumerate() {
            match buffer.load(Relaxed) {
                FREE => (first, free) = (first.or(Some(index)), free + 1),
                taken => own += usize::from(taken & !LINES == state(receiver, 0)),
            }
        }
        first.filter(|_| own < free)
    }

    /// A buffer that [`Self::claim`] could take. `released` gives the lines that a receiver has
    /// finished reading, by a load that acquires.
    pub fn available(&self, receiver: usize, released: impl Fn(usize) -> u64) -> Option<usize> {
        self.find(receiver).or_else(|| {
            for buffer in &self.0 {
                let taken = buffer.load(Acquire);
                let (owner, end) = ((taken >> LINE_BITS) as usize, taken & LINES);
                if taken != FREE && end != LINES && released(owner - 1) >= end {
                    // It fails only if another thread has freed it.
                    let _ = buffer.compare_exchange(taken, FREE, AcqRel, Relaxed);
                }
            }
            self.find(receiver)
        })
    }

    /// Takes a buffer for `receiver`. It is the caller's until [`Self::hand_over`].
    pub fn claim(&self, receiver: usize, released: impl Fn(usize) -> u64) -> Option<usize> {
        loop {
            let (index, claimed) = (self.available(receiver, &released)?, state(receiver, LINES));
            if self.0[index].compare_exchange(FREE, claimed, Acquire, Relaxed).is_ok() {
                return Some(index);
            }
        }
    }

    /// Leaves a claimed buffer to `receiver` until it has released `lines`, or frees it if its
    /// message was not sent.
    pub fn hand_over(&self, index: usize, receiver: usize, lines: Option<u64>) {
        // A swap, because loom cannot order a plain store against the exchanges above.
        self.0[index].swap(lines.map_or(FREE, |lines| state(receiver, lines)), Release);
    }
}
