//! The cursors of a ring with one producer and one consumer, in different processes.
//!
//! Positions count bytes and never wrap. Each side keeps its own position in private memory and
//! only publishes it, so whatever the other side writes, the offsets that come out stay in bounds.
//! A record that starts near the end runs on into slack behind the ring, so it is never split.

use super::sync::{AtomicU64, Ordering};

/// A value with two cache lines to itself, since CPUs fetch lines in pairs.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Padded<T>(pub T);

/// The shared state of a ring.
#[derive(Default)]
#[repr(C)]
pub struct Positions {
    published: Padded<AtomicU64>,
    released: Padded<AtomicU64>,
}

/// The writing side's cursor.
#[derive(Debug)]
#[cfg_attr(feature = "saved", derive(serde::Serialize, serde::Deserialize))]
pub struct Producer {
    capacity: u64,
    position: u64,
    /// How far the ring is known to be free, which spares most reads of the consumer's line.
    limit: u64,
}

impl Producer {
    /// The cursor of an empty ring of `capacity` bytes, a power of two.
    pub fn new(capacity: usize) -> Self {
        assert!(capacity.is_power_of_two());
        Self { capacity: capacity as u64, position: 0, limit: capacity as u64 }
    }

    /// The offset at which `len` bytes may be written, if there is room.
    #[inline]
    pub fn reserve(&mut self, shared: &Positions, len: usize) -> Option<usize> {
        let end = self.position + len as u64;
        if end > self.limit {
            self.limit = shared.released.0.load(Ordering::Acquire).wrapping_add(self.capacity);
        }
        (end <= self.limit).then_some((self.position & (self.capacity - 1)) as usize)
    }

    /// Hands `len` reserved bytes to the consumer.
    #[inline]
    pub fn publish(&mut self, shared: &Positions, len: usize) {
        self.position += len as u64;
        shared.published.0.store(self.position, Ordering::Release);
    }
}

/// The reading side's cursor.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "saved", derive(serde::Serialize, serde::Deserialize))]
pub struct Consumer {
    capacity: u64,
    position: u64,
    /// How far the ring is known to be filled.
    limit: u64,
}

impl Consumer {
    /// The cursor of an empty ring of `capacity` bytes, a power of two.
    pub fn new(capacity: usize) -> Self {
        assert!(capacity.is_power_of_two());
        Self { capacity: capacity as u64, position: 0, limit: 0 }
    }

    /// The offset of the next byte, and how many the producer claims to have published from there.
    #[inline]
    pub fn readable(&mut self, shared: &Positions) -> (usize, u64) {
        if self.position == self.limit {
            self.limit = shared.published.0.load(Ordering::Acquire);
        }
        ((self.position & (self.capacity - 1)) as usize, self.limit.wrapping_sub(self.position))
    }

    /// Steps over `len` readable bytes. They stay reserved until [`Self::release`].
    #[inline]
    pub fn advance(&mut self, len: usize) {
        self.position += len as u64;
    }

    /// Gives all that was stepped over back to the producer.
    #[inline]
    pub fn release(&self, shared: &Positions) {
        shared.released.0.store(self.position, Ordering::Release);
    }
}

impl Positions {
    /// Whether all that was published has been released: a hint for polling without a cursor.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.published.0.load(Ordering::Relaxed) == self.released.0.load(Ordering::Relaxed)
    }
}
