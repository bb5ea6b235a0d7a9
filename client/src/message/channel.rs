//! A ring of messages from one rank to a neighbour, made so that a hop costs one cache miss.
//!
//! A message starts on a cache line, with a stamp that is written last: its position, inverted. The
//! receiver polls that word, and the sender reads the receiver's position only when it runs short.
//! Before it stamps a message, the sender makes sure that old payload in the next line does not
//! look like the next stamp. A message that starts near the end runs on into slack behind the ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use weft_proto::mapping::Shared;
use weft_proto::record::{self, Body, Header, Record};

const LINE: usize = 64;
const STAMP: usize = size_of::<u64>();
const CAPACITY: usize = 64 << 10;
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
}

#[inline]
fn stride(header: Header) -> u64 {
    (STAMP + usize::from(header.len)).next_multiple_of(LINE) as u64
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
}

impl Sender {
    /// # Safety
    /// `bytes` must outlive the result, and be used by nothing but it and one [`Receiver`].
    pub unsafe fn new(bytes: Shared) -> Self {
        let (taken, position) = Default::default();
        Self {
            channel: Channel::new(bytes),
            taken,
            position,
            limit: AtomicU64::new(CAPACITY as u64),
        }
    }

    /// Whether the message with `header` would fit, and the line after it.
    #[inline]
    pub fn has_room(&self, header: Header) -> bool {
        let end = self.position.load(Relaxed) + stride(header);
        end < self.limit.load(Acquire) || {
            let limit = self.channel.released().load(Acquire) + CAPACITY as u64;
            self.limit.store(limit, Release);
            end < limit
        }
    }

    /// Sends a message whose tail `fill` writes in place, or returns false if there is no room.
    #[inline]
    pub fn send(&self, header: Header, body: &impl Body, fill: impl FnOnce(&mut [u8])) -> bool {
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
        if channel.stamp(next).load(Relaxed) == !next {
            channel.stamp(next).store(0, Relaxed);
        }
        // SAFETY: the bytes are in the ring or its slack, and the sender's until they are stamped.
        let room = unsafe {
            std::slice::from_raw_parts_mut(channel.line(position).add(STAMP), header.stride())
        };
        fill(record::encode(room, header, body));
        channel.stamp(position).store(!position, Release);
        self.position.store(next, Relaxed);
        true
    }
}

pub(super) struct Receiver {
    channel: Channel,
    taken: AtomicBool,
    position: AtomicU64,
}

impl Receiver {
    /// # Safety
    /// As for [`Sender::new`].
    pub unsafe fn new(bytes: Shared) -> Self {
        Self {
            channel: Channel::new(bytes),
            taken: AtomicBool::new(false),
            position: AtomicU64::new(0),
        }
    }

    /// Whether a message has come. It is only a hint while another thread receives.
    #[inline]
    pub fn has_message(&self) -> bool {
        let position = self.position.load(Relaxed);
        self.channel.stamp(position).load(Acquire) == !position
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
        let mut taken = 0;
        while taken < limit && self.has_message() {
            let position = self.position.load(Relaxed);
            // SAFETY: the message is the receiver's until it is released, and the ring and its slack
            // hold the longest one from any line.
            let record = unsafe {
                let start = self.channel.line(position).add(STAMP);
                let header = start.cast::<Header>().read();
                let len = usize::from(header.len).clamp(Header::LEN, record::MAX_LEN) - Header::LEN;
                Record { header, contents: std::slice::from_raw_parts(start.add(Header::LEN), len) }
            };
            deliver(record)?;
            self.position.store(position + stride(record.header), Relaxed);
            taken += 1;
        }
        self.channel.released().store(self.position.load(Relaxed), Release);
        Ok(taken > 0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use weft_proto::Rank;
    use weft_proto::record::Done;

    use super::*;

    /// A payload in which each line starts with the stamp that it will have in the next lap.
    fn decoy(position: u64, words: usize) -> Vec<u64> {
        let first = position + (STAMP + Header::LEN + size_of::<Done>() + CAPACITY) as u64;
        (0..words as u64).map(|word| !(first + 8 * word)).collect()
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
                if sender.send(header, &Done { token: 0 }, |tail| tail.copy_from_slice(&payload)) {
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
