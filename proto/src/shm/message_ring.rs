//! A ring of active messages from one rank to another on its node. A message costs one cache miss.
//!
//! A message starts on a cache line, with a stamp that is written last: its position, inverted. The
//! receiver polls that word, and the sender reads the receiver's position only when it runs short
//! of room. Before it stamps a message, the sender makes sure that old payload in the next line does
//! not look like the next stamp.
//!
//! In a flood of messages, a receiver that polls takes each line away just before the sender writes
//! it. So the sender marks a flood in its stamps and prefetches lines, and a receiver that has caught
//! up with one backs off. The receiver also clears a flood's stamps, which evicts the lines from the
//! sender's cache: AMD's cores ignore a prefetch for writing while they have a shared copy.

use std::sync::LazyLock;
use std::time::Instant;

use super::sync::Ordering::{Acquire, Relaxed, Release};
use super::sync::{AtomicBool, AtomicU32, AtomicU64, yield_now};
use crate::wire::record::{self, Body, Header, Record};

/// The bytes of a cache line. Positions are multiples of it.
pub const LINE: usize = 64;
/// The bytes of a stamp, which its record follows.
pub const STAMP: usize = size_of::<u64>();
/// A flood begins after this many messages from a rank that has run no handler between them.
pub const FLOOD: u32 = 8;
/// The bit of a stamp that is cleared in a flood.
const NO_FLOOD: u64 = 1;
/// How far ahead both ends prefetch in a flood, so that their cache misses overlap.
const AHEAD: u64 = 8 * LINE as u64;

/// The shared bytes of a ring, which start as zeros. The loom model supplies its own.
pub trait Memory {
    /// The bytes of one lap.
    fn capacity(&self) -> u64;

    /// The longest record that it takes.
    fn max_len(&self) -> usize;

    /// The position up to which the receiver has finished reading.
    fn released(&self) -> &AtomicU64;

    /// How many messages the receiver has [settled](Receiver::receive).
    fn settled(&self) -> &AtomicU64;

    /// The first word of the line at `position`.
    fn stamp(&self, position: u64) -> &AtomicU64;

    /// Has `fill` write the `len` bytes after the stamp at `position`.
    ///
    /// # Safety
    /// They must be no more than [`Self::max_len`], and nobody else may use them meanwhile.
    unsafe fn write(&self, position: u64, len: usize, fill: impl FnOnce(&mut [u8]));

    /// The record after the stamp at `position`.
    ///
    /// # Safety
    /// Nobody may write it while the result is in use.
    unsafe fn read(&self, position: u64) -> Record<'_>;

    /// A hint that the line at `position` will be written.
    fn prefetch_for_writing(&self, _position: u64) {}
}

#[inline]
fn is_stamped(memory: &impl Memory, position: u64) -> bool {
    memory.stamp(position).load(Acquire) | NO_FLOOD == !position
}

/// Nanoseconds since some moment.
fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// How long a receiver backs off when it has caught up with a flood, of which it has taken `count`
/// messages in `bytes` since the last time. The pauses grow only while messages come faster than four
/// a microsecond, and stay too short for a ring of `capacity` to fill.
fn backoff_nanos(count: u64, bytes: u64, capacity: u64) -> u64 {
    const FASTEST_MESSAGE: u64 = 16;
    const SHORTEST: u64 = 1000;
    let until_full = FASTEST_MESSAGE * capacity / (bytes / count);
    // A small ring fills in less than the shortest pause that is of use to a large one.
    (250 * count).min(until_full).max(SHORTEST.min(FASTEST_MESSAGE * capacity / LINE as u64))
}

#[inline]
fn stride(header: Header) -> u64 {
    (STAMP + usize::from(header.len)).next_multiple_of(LINE) as u64
}

/// The lock on one end of a ring. Unlike a mutex, it is released by a plain store, which does not
/// wait for the message to leave the core.
struct Guard<'a>(&'a AtomicBool);

impl<'a> Guard<'a> {
    #[inline]
    fn try_lock(locked: &'a AtomicBool) -> Option<Self> {
        locked.compare_exchange(false, true, Acquire, Relaxed).ok().map(|_| Self(locked))
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

/// The sending end of a ring, which any number of threads may use.
pub struct Sender<M> {
    pub memory: M,
    locked: AtomicBool,
    position: AtomicU64,
    /// How far the ring is known to be free.
    limit: AtomicU64,
    /// The rank's count of deliveries at the last message, and the messages since that changed.
    deliveries: AtomicU32,
    streak: AtomicU32,
}

impl<M: Memory> Sender<M> {
    /// # Safety
    /// Nothing but the result and one [`Receiver`] may use `memory`.
    pub unsafe fn new(memory: M) -> Self {
        let (locked, position, deliveries, streak) = Default::default();
        let limit = AtomicU64::new(memory.capacity());
        Self { memory, locked, position, limit, deliveries, streak }
    }

    /// Whether the message with `header` would fit, and the line after it.
    #[inline(always)]
    pub fn has_room(&self, header: Header) -> bool {
        let end = self.position.load(Relaxed) + stride(header);
        end < self.limit.load(Acquire) || {
            let limit = self.memory.released().load(Acquire) + self.memory.capacity();
            self.limit.store(limit, Release);
            end < limit
        }
    }

    /// Sends a message whose tail `fill` writes in place, and returns the position of its end. It
    /// fails if there is no room, or else if `admit` refuses, which runs under the ring's lock.
    /// `deliveries` changes whenever this rank has run handlers.
    #[inline(always)]
    pub fn send(
        &self,
        header: Header,
        body: &impl Body,
        deliveries: u32,
        admit: impl FnOnce() -> bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<u64> {
        let _guard = loop {
            match Guard::try_lock(&self.locked) {
                Some(guard) => break guard,
                // Its holder only copies a message.
                None => yield_now(),
            }
        };
        assert!(usize::from(header.len) <= self.memory.max_len());
        if !self.has_room(header) || !admit() {
            return None;
        }
        let (memory, position) = (&self.memory, self.position.load(Relaxed));
        let next = position + stride(header);
        if is_stamped(memory, next) {
            memory.stamp(next).store(0, Relaxed);
        }
        // SAFETY: the receiver has released the bytes and waits for their stamp, and the lock keeps
        // other threads out.
        unsafe {
            memory.write(
                position,
                header.stride(),
                #[inline(always)]
                |room| fill(record::encode(room, header, body)),
            );
        }
        let is_flood = self.extend_streak(deliveries) > FLOOD;
        memory.stamp(position).store(!position ^ if is_flood { NO_FLOOD } else { 0 }, Release);
        self.position.store(next, Relaxed);
        if is_flood && next + AHEAD < self.limit.load(Relaxed) {
            memory.prefetch_for_writing(next + AHEAD);
        }
        Some(next)
    }

    #[inline]
    fn extend_streak(&self, deliveries: u32) -> u32 {
        let goes_on = self.deliveries.load(Relaxed) == deliveries;
        let streak = if goes_on { self.streak.load(Relaxed).saturating_add(1) } else { 1 };
        self.deliveries.store(deliveries, Relaxed);
        self.streak.store(streak, Relaxed);
        streak
    }
}

/// The receiving end of a ring, which any number of threads may poll.
pub struct Receiver<M> {
    memory: M,
    locked: AtomicBool,
    position: AtomicU64,
    settled: AtomicU64,
    /// When the present back-off ends, or 0.
    backoff_until: AtomicU64,
    /// The position at which it last caught up, and the messages since.
    caught_up_at: AtomicU64,
    count: AtomicU64,
}

impl<M: Memory> Receiver<M> {
    /// # Safety
    /// Nothing but the result and one [`Sender`] may use `memory`.
    pub unsafe fn new(memory: M) -> Self {
        let (locked, position, settled, backoff_until, caught_up_at, count) = Default::default();
        Self { memory, locked, position, settled, backoff_until, caught_up_at, count }
    }

    /// Whether it is time to receive. It is only a hint while another thread does so.
    #[inline]
    pub fn is_due(&self) -> bool {
        (self.backoff_until.load(Relaxed) == 0 || self.backoff_is_over()) && self.has_message()
    }

    fn backoff_is_over(&self) -> bool {
        let is_over = now() >= self.backoff_until.load(Relaxed);
        if is_over {
            self.backoff_until.store(0, Relaxed);
        }
        is_over
    }

    #[inline]
    fn has_message(&self) -> bool {
        is_stamped(&self.memory, self.position.load(Relaxed))
    }

    /// Passes at most `limit` messages to `deliver`, unless another thread is doing so, and returns
    /// whether there were any. The sender can count those for which `deliver` returns true.
    #[inline]
    pub fn receive<E>(
        &self,
        limit: usize,
        mut deliver: impl FnMut(Record) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let Some(_guard) = Guard::try_lock(&self.locked) else { return Ok(false) };
        let (mut taken, mut settled, mut is_flood) = (0, 0, false);
        while taken < limit && self.has_message() {
            let position = self.position.load(Relaxed);
            is_flood = self.memory.stamp(position).load(Relaxed) & NO_FLOOD == 0;
            if is_flood {
                self.memory.prefetch_for_writing(position + AHEAD);
            }
            // SAFETY: the message is stamped, and the sender keeps off it until it is released below.
            let record = unsafe { self.memory.read(position) };
            settled += u64::from(deliver(record)?);
            if is_flood {
                self.memory.stamp(position).store(0, Relaxed);
            }
            self.position.store(position + stride(record.header), Relaxed);
            taken += 1;
        }
        // The count is kept here too, since a load from the shared line could miss the cache.
        self.settled.store(self.settled.load(Relaxed) + settled, Relaxed);
        self.memory.settled().store(self.settled.load(Relaxed), Relaxed);
        self.memory.released().store(self.position.load(Relaxed), Release);
        self.count.store(self.count.load(Relaxed) + taken as u64, Relaxed);
        if taken < limit {
            self.catch_up(is_flood);
        }
        Ok(taken > 0)
    }

    #[inline]
    fn catch_up(&self, is_flood: bool) {
        let position = self.position.load(Relaxed);
        if is_flood {
            let bytes = position - self.caught_up_at.load(Relaxed);
            let pause = backoff_nanos(self.count.load(Relaxed), bytes, self.memory.capacity());
            self.backoff_until.store(now() + pause, Relaxed);
        }
        self.caught_up_at.store(position, Relaxed);
        self.count.store(0, Relaxed);
    }
}
