//! A rank's mailbox: a bitmap of senders, and a [message ring](super::message_ring) from each rank of
//! its node.
//!
//! A sender sets its bit before its first message. Only those rings are polled, so one that is never
//! used takes neither time nor memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::mapping::{Mapping, Shared};
use super::message_ring::{self, LINE, Memory, STAMP};
use crate::wire::record::{self, Header, Record};

/// The receiver's position has the first pair of cache lines to itself.
const DATA_AT: usize = 2 * LINE;
/// The bytes of a ring. A message that starts near the end runs on into slack, so it is never split.
const RING_LEN: usize = DATA_AT + RingMemory::CAPACITY as usize + record::MAX_LEN + 2 * LINE;

/// The sending end of a ring to a neighbour.
pub type Sender = message_ring::Sender<RingMemory>;
/// The receiving end of a ring from a neighbour.
pub type Receiver = message_ring::Receiver<RingMemory>;

/// The bytes that the mailboxes of `ranks` ranks take.
pub(super) fn len(ranks: usize) -> usize {
    ranks * mailbox_len(ranks)
}

fn mailbox_len(ranks: usize) -> usize {
    bitmap_len(ranks) + ranks * RING_LEN
}

fn bitmap_len(ranks: usize) -> usize {
    ranks.div_ceil(8).next_multiple_of(2 * LINE)
}

/// One rank's ends of the rings to and from its neighbours.
pub struct Mailbox {
    /// All mailboxes of the node. This and the fields below point into `_mapping`.
    all: Shared<'static>,
    position: usize,
    bitmap: &'static [AtomicU64],
    senders: Box<[OnceLock<Sender>]>,
    receivers: Box<[Receiver]>,
    _mapping: Arc<Mapping>,
}

/// The bitmap of the rank at `to`, and its ring `from` another.
fn locate(all: Shared<'_>, ranks: usize, from: usize, to: usize) -> (&[AtomicU64], RingMemory) {
    let mailbox = all.part(to * mailbox_len(ranks), mailbox_len(ranks));
    // SAFETY: the words are mapped and aligned, and any bits are valid atomics.
    let bitmap = unsafe { std::slice::from_raw_parts(mailbox.as_ptr().cast(), ranks.div_ceil(64)) };
    (bitmap, RingMemory(mailbox.part(bitmap_len(ranks) + from * RING_LEN, RING_LEN).as_ptr()))
}

impl Mailbox {
    /// The mailboxes start at `offset`, which is aligned to a page.
    pub(super) fn new(mapping: Arc<Mapping>, offset: usize, ranks: usize, position: usize) -> Self {
        let all = mapping.bytes().part(offset, len(ranks));
        // SAFETY: the mailbox keeps the mapping, and no reference into it outlives the mailbox.
        let all = unsafe { Shared::from_raw(all.as_ptr(), all.len()) };
        // SAFETY: `node::map` makes one mailbox for each position, so each ring has one receiver.
        let receiver = |from| unsafe { Receiver::new(locate(all, ranks, from, position).1) };
        Self {
            all,
            position,
            bitmap: locate(all, ranks, 0, position).0,
            senders: (0..ranks).map(|_| OnceLock::new()).collect(),
            receivers: (0..ranks).map(receiver).collect(),
            _mapping: mapping,
        }
    }

    /// The ring to the neighbour at `position`.
    #[inline]
    pub fn to(&self, position: usize) -> &Sender {
        self.senders[position].get_or_init(|| {
            let (bitmap, ring) = locate(self.all, self.senders.len(), self.position, position);
            bitmap[self.position / 64].fetch_or(1 << (self.position % 64), Relaxed);
            // SAFETY: only this position sends on the ring, and it gets here once.
            unsafe { Sender::new(ring) }
        })
    }

    /// Calls `each` with the position and the ring of every neighbour whose messages are due.
    #[inline(always)]
    pub fn for_each_due<E>(
        &self,
        mut each: impl FnMut(usize, &Receiver) -> Result<(), E>,
    ) -> Result<(), E> {
        for (word, bits) in self.bitmap.iter().enumerate() {
            let mut bits = bits.load(Relaxed);
            while bits != 0 {
                let from = 64 * word + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                if let Some(ring) = self.receivers.get(from).filter(|ring| ring.is_due()) {
                    each(from, ring)?;
                }
            }
        }
        Ok(())
    }
}

/// The bytes of one ring, inside the mapping that its [`Mailbox`] keeps.
pub struct RingMemory(*mut u8);

// SAFETY: the bytes belong to no thread: another process uses them all along.
unsafe impl Send for RingMemory {}
// SAFETY: the safe methods give out only atomics.
unsafe impl Sync for RingMemory {}

impl RingMemory {
    #[inline]
    fn line(&self, position: u64) -> *mut u8 {
        self.0.wrapping_add(DATA_AT + (position % Self::CAPACITY) as usize)
    }
}

impl Memory for RingMemory {
    const CAPACITY: u64 = 64 << 10;

    #[inline]
    fn released(&self) -> &AtomicU64 {
        // SAFETY: the ring starts on a cache line, with this word.
        unsafe { AtomicU64::from_ptr(self.0.cast()) }
    }

    #[inline]
    fn stamp(&self, position: u64) -> &AtomicU64 {
        // SAFETY: positions are multiples of a line, so the word is in bounds and aligned.
        unsafe { AtomicU64::from_ptr(self.line(position).cast()) }
    }

    #[inline(always)]
    unsafe fn write(&self, position: u64, len: usize, fill: impl FnOnce(&mut [u8])) {
        // SAFETY: the caller owns the bytes, and the slack holds the longest record from any line.
        fill(unsafe { std::slice::from_raw_parts_mut(self.line(position).add(STAMP), len) })
    }

    #[inline(always)]
    unsafe fn read(&self, position: u64) -> Record<'_> {
        // SAFETY: nobody writes the record, and the slack holds the longest one from any line.
        unsafe {
            let start = self.line(position).add(STAMP);
            let header = start.cast::<Header>().read();
            let len = usize::from(header.len).clamp(Header::LEN, record::MAX_LEN) - Header::LEN;
            Record { header, contents: std::slice::from_raw_parts(start.add(Header::LEN), len) }
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn prefetch_for_writing(&self, position: u64) {
        let line = self.line(position);
        // SAFETY: a prefetch has no effect that a program can see.
        unsafe { std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly)) }
    }
}
