//! The channels between the ranks of one node: one for each ordered pair, in the node's commons.
//!
//! A sender sets a bit of the receiver's before its first message. Only those channels are polled,
//! so one that is never used takes neither time nor memory.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use weft_proto::shm::mapping::{Mapping, Shared};

use super::channel::{FOOTPRINT, Receiver, Sender};

/// The bytes that the channels of `count` ranks take at the end of the commons.
pub(crate) fn commons_len(count: usize) -> usize {
    count * (bits_len(count) + count * FOOTPRINT)
}

fn bits_len(count: usize) -> usize {
    count.div_ceil(8).next_multiple_of(128)
}

pub(super) struct Neighbours {
    commons: Arc<Mapping>,
    /// This rank's position on the node.
    position: usize,
    /// The bits of those who have sent to this rank. They point into `commons`.
    heard: &'static [AtomicU64],
    senders: Box<[OnceLock<Sender>]>,
    receivers: Box<[Receiver]>,
}

/// The part of the commons that belongs to the receiver at `to`: its bits, and its channel `from`.
fn parts(commons: &Mapping, count: usize, from: usize, to: usize) -> (&[AtomicU64], Shared<'_>) {
    let (bytes, each) = (commons.bytes(), commons_len(count) / count);
    let own = bytes.part(bytes.len() - commons_len(count) + to * each, each);
    // SAFETY: the words are mapped and aligned, and any bits are valid atomics.
    let bits = unsafe { std::slice::from_raw_parts(own.as_ptr().cast(), count.div_ceil(64)) };
    (bits, own.part(bits_len(count) + from * FOOTPRINT, FOOTPRINT))
}

impl Neighbours {
    pub fn new(commons: Arc<Mapping>, count: usize, position: usize) -> Self {
        // SAFETY: the commons last as long as what points into them, and a channel has one receiver.
        let (heard, receivers) = unsafe {
            let receiver = |from| Receiver::new(parts(&commons, count, from, position).1);
            (
                &*std::ptr::from_ref(parts(&commons, count, 0, position).0),
                (0..count).map(receiver).collect(),
            )
        };
        Self {
            commons,
            position,
            heard,
            receivers,
            senders: (0..count).map(|_| OnceLock::new()).collect(),
        }
    }

    /// The way to the neighbour at `position`.
    #[inline]
    pub fn to(&self, position: usize) -> &Sender {
        self.senders[position].get_or_init(|| {
            let (heard, channel) =
                parts(&self.commons, self.senders.len(), self.position, position);
            heard[self.position / 64].fetch_or(1 << (self.position % 64), Ordering::Relaxed);
            // SAFETY: the commons last as long as `self`, and a channel has one sender.
            unsafe { Sender::new(channel) }
        })
    }

    /// Calls `each` with the position and the channel of every neighbour whose message waits.
    #[inline(always)]
    pub fn for_each_filled<E>(
        &self,
        mut each: impl FnMut(usize, &Receiver) -> Result<(), E>,
    ) -> Result<(), E> {
        for (word, bits) in self.heard.iter().enumerate() {
            let mut bits = bits.load(Ordering::Relaxed);
            while bits != 0 {
                let from = 64 * word + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                if let Some(receiver) =
                    self.receivers.get(from).filter(|receiver| receiver.is_due())
                {
                    each(from, receiver)?;
                }
            }
        }
        Ok(())
    }
}
