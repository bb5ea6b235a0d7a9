//! A ring of messages from one rank to a neighbour, made so that a hop costs one cache miss.
//!
//! A message starts on a cache line, with a stamp that is written last: its position, inverted. The
//! receiver polls that word, and the sender reads the receiver's position only when it runs short.
//! Before it stamps a message, the sender makes sure that old payload in the next line does not
//! look like the next stamp. A message that starts near the end runs on into slack behind the ring.
//!
//! A receiver that keeps up with a flood takes each line away just before the sender writes it. So
//! the sender marks a flood in its stamps and fetches lines ahead, and a receiver that has caught up
//! with one lets it draw ahead again. The receiver also wipes a flood's stamps, which takes the lines
//! from the sender's cache: AMD's cores do not fetch a line for writing while they have a copy.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Instant;

use weft_proto::shm::mapping::Shared;
use weft_proto::wire::record::{self, Body, Header, Record};

const LINE: usize = 64;
const STAMP: usize = size_of::<u64>();
const CAPACITY: usize = 64 << 10;
/// A flood begins after this many messages from a rank that has run no handler between them.
const FLOOD: u32 = 8;
/// The bit of a stamp that is cleared in a flood.
const NO_FLOOD: u64 = 1;
/// How far ahead both ends fetch lines in a flood, so that their cache misses overlap.
const AHEAD: u64 = 8 * LINE as u64;
/// The receiver's position has a pair of lines to itself.
const DATA_AT: usize = 2 * LINE;
/// The bytes that a channel takes.
pub(super) const FOOTPRINT: usize = DATA_AT + CAPACITY + record::MAX_LEN + 2 * LINE;

/// The shared bytes of a channel, which start as zeros.
#[derive(Clone, Copy)]
struct Channel(*mut u8);

// SAFETY: the bytes are shared with another process anyway, and the protocol says who uses which.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl Channel {
    fn new(bytes: Shared) -> Self {
        assert!(bytes.len() == FOOTPRINT && bytes.as_ptr().cast::<u64>().is_aligned());
        Self(bytes.as_ptr())
    }

    #[inline]
    fn released(&self) -> &AtomicU64 {
        // SAFETY: the word is in bounds and aligned.
        unsafe { AtomicU64::from_ptr(self.0.cast()) }
    }

    #[inline]
    fn line(self, position: u64) -> *mut u8 {
        self.0.wrapping_add(DATA_AT + position as usize % CAPACITY)
    }

    #[inline]
    fn stamp(&self, position: u64) -> &AtomicU64 {
        // SAFETY: positions are multiples of a line, so the word is in bounds and aligned.
        unsafe { AtomicU64::from_ptr(self.line(position).cast()) }
    }

    #[inline]
    fn is_stamped(&self, position: u64) -> bool {
        self.stamp(position).load(Acquire) | NO_FLOOD == !position
    }
}

/// Nanoseconds since some moment.
fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// How long a receiver looks away when it has caught up with a flood, of which it has taken `count`
/// messages in `bytes` since its last rest. The rests grow only while messages come faster than four
/// a microsecond, and stay too short for the ring to fill.
fn rest_nanos(count: u64, bytes: u64) -> u64 {
    const SHORTEST: u64 = 1000;
    const LONGEST: u64 = 16_000;
    (250 * count).min(LONGEST * LINE as u64 / (bytes / count)).max(SHORTEST)
}

#[inline]
fn stride(header: Header) -> u64 {
    (STAMP + usize::from(header.len)).next_multiple_of(LINE) as u64
}

#[inline(always)]
fn fetch_for_writing(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can see.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly))
    }
}

/// One thread's use of an end of a channel. Unlike a mutex, it ends with a plain store, which does
/// not wait for the message to leave the core.
struct Turn<'a>(&'a AtomicBool);

impl<'a> Turn<'a> {
    #[inline]
    fn try_take(taken: &'a AtomicBool) -> Option<Self> {
        (!taken.swap(true, Acquire)).then(|| Self(taken))
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

pub(super) struct Sender {
    channel: Channel,
    taken: AtomicBool,
    position: AtomicU64,
    /// How far the ring is known to be free.
    limit: AtomicU64,
    /// The rank's count of deliveries at the last message, and the messages since that changed.
    deliveries: AtomicU32,
    streak: AtomicU32,
}

impl Sender {
    /// # Safety
    /// `bytes` must outlive the result, and be used by nothing but it and one [`Receiver`].
    pub unsafe fn new(bytes: Shared) -> Self {
        let (taken, position, deliveries, streak) = Default::default();
        let (channel, limit) = (Channel::new(bytes), AtomicU64::new(CAPACITY as u64));
        Self { channel, taken, position, limit, deliveries, streak }
    }

    /// Whether the message with `header` would fit, and the line after it.
    #[inline(always)]
    pub fn has_room(&self, header: Header) -> bool {
        let end = self.position.load(Relaxed) + stride(header);
        end < self.limit.load(Acquire) || {
            let limit = self.channel.released().load(Acquire) + CAPACITY as u64;
            self.limit.store(limit, Release);
            end < limit
        }
    }

    /// Sends a message whose tail `fill` writes in place, or returns false if there is no room.
    /// `deliveries` changes whenever this rank has run handlers.
    #[inline(always)]
    pub fn send(
        &self,
        header: Header,
        body: &impl Body,
        deliveries: u32,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let _turn = loop {
            match Turn::try_take(&self.taken) {
                Some(turn) => break turn,
                // Its holder only copies a message.
                None => std::thread::yield_now(),
            }
        };
        if !self.has_room(header) {
            return false;
        }
        let (channel, position) = (&self.channel, self.position.load(Relaxed));
        let next = position + stride(header);
        if channel.is_stamped(next) {
            channel.stamp(next).store(0, Relaxed);
        }
        // SAFETY: the bytes are in the ring or its slack, and the sender's until they are stamped.
        let room = unsafe {
            std::slice::from_raw_parts_mut(channel.line(position).add(STAMP), header.stride())
        };
        fill(record::encode(room, header, body));
        let is_flood = self.extend_streak(deliveries) > FLOOD;
        channel.stamp(position).store(!position ^ if is_flood { NO_FLOOD } else { 0 }, Release);
        self.position.store(next, Relaxed);
        if is_flood && next + AHEAD < self.limit.load(Relaxed) {
            fetch_for_writing(channel.line(next + AHEAD));
        }
        true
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

pub(super) struct Receiver {
    channel: Channel,
    taken: AtomicBool,
    position: AtomicU64,
    /// When the present rest ends, or 0.
    rests_until: AtomicU64,
    /// The position at which it last caught up, and the messages since.
    caught_up_at: AtomicU64,
    count: AtomicU64,
}

impl Receiver {
    /// # Safety
    /// As for [`Sender::new`].
    pub unsafe fn new(bytes: Shared) -> Self {
        let (taken, position, rests_until, caught_up_at, count) = Default::default();
        Self { channel: Channel::new(bytes), taken, position, rests_until, caught_up_at, count }
    }

    /// Whether it is time to receive. It is only a hint while another thread does so.
    #[inline]
    pub fn is_due(&self) -> bool {
        (self.rests_until.load(Relaxed) == 0 || self.has_rested()) && self.has_message()
    }

    fn has_rested(&self) -> bool {
        let has_rested = now() >= self.rests_until.load(Relaxed);
        if has_rested {
            self.rests_until.store(0, Relaxed);
        }
        has_rested
    }

    #[inline]
    fn has_message(&self) -> bool {
        self.channel.is_stamped(self.position.load(Relaxed))
    }

    /// Passes at most `limit` messages to `deliver`, unless another thread is doing so, and returns
    /// whether there were any.
    #[inline]
    pub fn receive<E>(
        &self,
        limit: usize,
        mut deliver: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<bool, E> {
        let Some(_turn) = Turn::try_take(&self.taken) else { return Ok(false) };
        let (mut taken, mut is_flood) = (0, false);
        while taken < limit && self.has_message() {
            let position = self.position.load(Relaxed);
            is_flood = self.channel.stamp(position).load(Relaxed) & NO_FLOOD == 0;
            if is_flood {
                fetch_for_writing(self.channel.line(position + AHEAD));
            }
            // SAFETY: the message is the receiver's until it is released, and the ring and its slack
            // hold the longest one from any line.
            let record = unsafe {
                let start = self.channel.line(position).add(STAMP);
                let header = start.cast::<Header>().read();
                let len = usize::from(header.len).clamp(Header::LEN, record::MAX_LEN) - Header::LEN;
                Record { header, contents: std::slice::from_raw_parts(start.add(Header::LEN), len) }
            };
            deliver(record)?;
            if is_flood {
                self.channel.stamp(position).store(0, Relaxed);
            }
            self.position.store(position + stride(record.header), Relaxed);
            taken += 1;
        }
        self.channel.released().store(self.position.load(Relaxed), Release);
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
            self.rests_until.store(now() + rest_nanos(self.count.load(Relaxed), bytes), Relaxed);
        }
        self.caught_up_at.store(position, Relaxed);
        self.count.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use weft_proto::Rank;
    use weft_proto::wire::record::Done;

    use super::*;

    /// A payload in which each line starts with the stamp that it will have in the next lap.
    fn decoy(position: u64, words: usize) -> Vec<u64> {
        let first = position + (STAMP + Header::LEN + size_of::<Done>() + CAPACITY) as u64;
        (0..words as u64).map(|word| !(first + 8 * word) ^ (words as u64 & NO_FLOOD)).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn exactly_what_was_sent_arrives(steps in prop::collection::vec((0..1900usize, 0..3usize), 300)) {
            let mut memory = vec![0u64; FOOTPRINT / 8];
            // SAFETY: the memory outlives both ends, and only they use it.
            let (sender, receiver) = unsafe {
                let bytes = Shared::from_raw(memory.as_mut_ptr().cast(), FOOTPRINT);
                (Sender::new(bytes), Receiver::new(bytes))
            };
            let mut sent = VecDeque::new();
            for (words, batch) in steps {
                let payload: Vec<u8> = bytemuck::cast_slice(&decoy(sender.position.load(Relaxed), words)).into();
                let header = Header::new::<Done>(Rank(0), payload.len());
                if sender.send(header, &Done { token: 0 }, words as u32 / 1800, |tail| tail.copy_from_slice(&payload)) {
                    sent.push_back(payload);
                } else {
                    prop_assert!(sent.len() >= 4);
                }
                receiver.receive(batch, |record| {
                    prop_assert!(sent.pop_front().as_deref() == Some(record.decode::<Done>()?.1));
                    Ok(())
                })?;
                prop_assert_eq!(receiver.has_message(), !sent.is_empty());
            }
        }
    }
}
