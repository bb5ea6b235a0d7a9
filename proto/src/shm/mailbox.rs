//! A rank's mailbox: a bitmap of senders, a [message ring](super::message_ring) from each rank of its
//! node, and on a large node the [buffers](super::message_buffers) for its own long messages.
//!
//! A sender sets its bit before its first message. Only those rings are polled, so one that is never
//! used takes neither time nor memory. Each ring has one sender, so none can hold up another. The
//! rings shrink as the node grows, which keeps the size of a mailbox about the same.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, OnceLock};

use super::mapping::{Mapping, Shared};
use super::message_buffers::{BUFFERS, Buffers};
use super::message_ring::{self, LINE, Memory, STAMP};
use crate::wire::flow::InBuffer;
use crate::wire::record::{self, Body, Header, MAX_LEN, Record};

/// The receiver's position and count have the first pair of cache lines to themselves.
const DATA_AT: usize = 2 * LINE;
/// The capacity of a ring that takes any record. Release 0.1 has no other.
const FULL_RING: usize = 4 * MAX_LEN;
/// Up to this many ranks, full rings take less memory than small rings and buffers.
const FEW_RANKS: usize = 8;
/// The capacity of all small rings of a mailbox.
const ALL_RINGS: usize = 256 << 10;
/// The least capacity, which takes a short message with all its arguments.
const LEAST_RING: usize = 8 * LINE;

type Sender = message_ring::Sender<RingMemory>;
type Receiver = message_ring::Receiver<RingMemory>;

/// The sizes of the mailboxes of one node.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    ranks: usize,
    capacity: usize,
}

impl Layout {
    /// That of a node of `ranks`. It may be `compact` unless a library of release 0.1 is among them.
    pub fn new(ranks: usize, compact: bool) -> Self {
        let small = || 1 << (ALL_RINGS / ranks).max(LEAST_RING).ilog2();
        Self { ranks, capacity: if compact && ranks > FEW_RANKS { small() } else { FULL_RING } }
    }

    /// The bytes that all mailboxes take.
    pub fn bytes(self) -> usize {
        self.ranks * self.mailbox_len()
    }

    /// A message that starts near the end of a ring runs on into slack, so it is never split.
    fn ring_len(self) -> usize {
        DATA_AT + self.capacity + max_len(self.capacity) + 2 * LINE
    }

    fn ring_at(self, from: usize) -> usize {
        self.ranks.div_ceil(8).next_multiple_of(2 * LINE) + from * self.ring_len()
    }

    fn mailbox_len(self) -> usize {
        self.ring_at(self.ranks) + if self.capacity < FULL_RING { BUFFERS * MAX_LEN } else { 0 }
    }
}

/// The longest record in a ring of `capacity`.
#[inline]
fn max_len(capacity: usize) -> usize {
    capacity / 4
}

/// All mailboxes of a node.
#[derive(Clone, Copy)]
struct Mailboxes {
    bytes: Shared<'static>,
    layout: Layout,
}

impl Mailboxes {
    fn part(self, owner: usize, offset: usize, len: usize) -> *mut u8 {
        let mailbox_len = self.layout.mailbox_len();
        self.bytes.part(owner * mailbox_len, mailbox_len).part(offset, len).as_ptr()
    }

    fn bitmap(self, owner: usize) -> &'static [AtomicU64] {
        let words = self.layout.ranks.div_ceil(64);
        // SAFETY: the words are mapped and aligned, and any bits are valid atomics.
        unsafe { std::slice::from_raw_parts(self.part(owner, 0, 8 * words).cast(), words) }
    }

    fn ring(self, from: usize, to: usize) -> RingMemory {
        let start = self.part(to, self.layout.ring_at(from), self.layout.ring_len());
        RingMemory { start, capacity: self.layout.capacity }
    }

    fn buffer(self, owner: usize, index: usize) -> *mut u8 {
        self.part(owner, self.layout.ring_at(self.layout.ranks) + index * MAX_LEN, MAX_LEN)
    }
}

/// One rank's ends of the rings to and from its neighbours.
pub struct Mailbox {
    /// This and the fields below point into `_mapping`.
    all: Mailboxes,
    position: usize,
    bitmap: &'static [AtomicU64],
    senders: Box<[OnceLock<Sender>]>,
    receivers: Box<[Receiver]>,
    buffers: Buffers,
    _mapping: Arc<Mapping>,
}

impl Mailbox {
    /// The mailboxes start at `offset`, which is aligned to a page.
    pub(super) fn new(
        mapping: Arc<Mapping>,
        offset: usize,
        layout: Layout,
        position: usize,
    ) -> Self {
        let bytes = mapping.bytes().part(offset, layout.bytes());
        // SAFETY: the mailbox keeps the mapping, and no reference into it outlives the mailbox.
        let bytes = unsafe { Shared::from_raw(bytes.as_ptr(), bytes.len()) };
        let all = Mailboxes { bytes, layout };
        // SAFETY: `node::map` makes one mailbox for each position, so each ring has one receiver.
        let receiver = |from| unsafe { Receiver::new(all.ring(from, position)) };
        Self {
            all,
            position,
            bitmap: all.bitmap(position),
            senders: (0..layout.ranks).map(|_| OnceLock::new()).collect(),
            receivers: (0..layout.ranks).map(receiver).collect(),
            buffers: Buffers::default(),
            _mapping: mapping,
        }
    }

    #[inline]
    fn ring_to(&self, to: usize) -> &Sender {
        self.senders[to].get_or_init(|| {
            self.all.bitmap(to)[self.position / 64].fetch_or(1 << (self.position % 64), Relaxed);
            // SAFETY: only this position sends on the ring, and it gets here once.
            unsafe { Sender::new(self.all.ring(self.position, to)) }
        })
    }

    #[inline]
    fn needs_buffer(&self, header: Header) -> bool {
        usize::from(header.len) > max_len(self.all.layout.capacity)
    }

    fn lines_released(&self, to: usize) -> u64 {
        self.ring_to(to).memory.released().load(Acquire) / LINE as u64
    }

    /// Whether the message with `header` to the neighbour at position `to` would fit.
    #[inline]
    pub fn has_room(&self, to: usize, header: Header) -> bool {
        match self.needs_buffer(header) {
            false => self.ring_to(to).has_room(header),
            true => {
                self.ring_to(to).has_room(Header::new::<InBuffer>(header.rank, 0))
                    && self.buffers.available(to, |to| self.lines_released(to)).is_some()
            }
        }
    }

    /// Sends a message to the neighbour at position `to`, as [`message_ring::Sender::send`] does,
    /// and returns whether it has.
    #[inline(always)]
    pub fn send(
        &self,
        to: usize,
        (header, body): (Header, &impl Body),
        deliveries: u32,
        admit: impl FnOnce() -> bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        if !self.needs_buffer(header) {
            return self.ring_to(to).send(header, body, deliveries, admit, fill).is_some();
        }
        assert!(usize::from(header.len) <= MAX_LEN);
        let Some(index) = self.claim_buffer(to) else { return false };
        let buffer = self.all.buffer(self.position, index);
        // SAFETY: the buffer is claimed, so its last receiver has released it and no thread has it.
        let buffer = unsafe { std::slice::from_raw_parts_mut(buffer, MAX_LEN) };
        let (entry, index_body) =
            (Header::new::<InBuffer>(header.rank, 0), InBuffer { index: index as u64 });
        let end = self.ring_to(to).send(
            entry,
            &index_body,
            deliveries,
            admit,
            #[inline(always)]
            |_| fill(record::encode(buffer, header, body)),
        );
        self.buffers.hand_over(index, to, end.map(|end| end / LINE as u64));
        end.is_some()
    }

    #[inline(never)]
    fn claim_buffer(&self, to: usize) -> Option<usize> {
        self.buffers.claim(to, |to| self.lines_released(to))
    }

    /// How many of this rank's messages the neighbour at position `to` has settled.
    pub fn settled_by(&self, to: usize) -> u64 {
        self.senders[to].get().map_or(0, |ring| ring.memory.settled().load(Relaxed))
    }

    /// Calls `each` with the position of every neighbour whose messages are due.
    #[inline(always)]
    pub fn for_each_due<E>(&self, mut each: impl FnMut(usize) -> Result<(), E>) -> Result<(), E> {
        for (word, bits) in self.bitmap.iter().enumerate() {
            let mut bits = bits.load(Relaxed);
            while bits != 0 {
                let from = 64 * word + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                if self.receivers.get(from).is_some_and(Receiver::is_due) {
                    each(from)?;
                }
            }
        }
        Ok(())
    }

    /// Takes messages of the neighbour at position `from`, as [`message_ring::Receiver::receive`] does.
    #[inline(always)]
    pub fn receive<E>(
        &self,
        from: usize,
        limit: usize,
        mut deliver: impl FnMut(Record) -> Result<bool, E>,
    ) -> Result<bool, E> {
        self.receivers[from].receive(
            limit,
            #[inline(always)]
            |mut record| {
                if record.header.kind == InBuffer::KIND
                    && let Ok((InBuffer { index }, _)) = record.decode()
                {
                    let buffer = self.all.buffer(from, index as usize % BUFFERS);
                    // SAFETY: the sender keeps off the buffer until its entry is released, which is
                    // after `deliver`.
                    record = unsafe { read(buffer, MAX_LEN) };
                }
                deliver(record)
            },
        )
    }
}

/// # Safety
/// The `max_len` bytes at `start` must be aligned to 8, and nobody may write them during `'a`.
#[inline(always)]
unsafe fn read<'a>(start: *const u8, max_len: usize) -> Record<'a> {
    // SAFETY: the header and the contents both lie within those bytes.
    unsafe {
        let header = start.cast::<Header>().read();
        let len = usize::from(header.len).min(max_len).saturating_sub(Header::LEN);
        Record { header, contents: std::slice::from_raw_parts(start.add(Header::LEN), len) }
    }
}

/// The bytes of one ring, inside the mapping that its [`Mailbox`] keeps.
struct RingMemory {
    start: *mut u8,
    /// A power of two.
    capacity: usize,
}

// SAFETY: the bytes belong to no thread: another process uses them all along.
unsafe impl Send for RingMemory {}
// SAFETY: the safe methods give out only atomics.
unsafe impl Sync for RingMemory {}

impl RingMemory {
    #[inline]
    fn line(&self, position: u64) -> *mut u8 {
        self.start.wrapping_add(DATA_AT + (position as usize & (self.capacity - 1)))
    }
}

impl Memory for RingMemory {
    #[inline]
    fn capacity(&self) -> u64 {
        self.capacity as u64
    }

    #[inline]
    fn max_len(&self) -> usize {
        max_len(self.capacity)
    }

    #[inline]
    fn released(&self) -> &AtomicU64 {
        // SAFETY: the ring starts on a cache line, with this word.
        unsafe { AtomicU64::from_ptr(self.start.cast()) }
    }

    #[inline]
    fn settled(&self) -> &AtomicU64 {
        // SAFETY: it is the second word of that line.
        unsafe { AtomicU64::from_ptr(self.start.cast::<u64>().add(1)) }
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
        unsafe { read(self.line(position).add(STAMP), self.max_len()) }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn prefetch_for_writing(&self, position: u64) {
        let line = self.line(position);
        // SAFETY: a prefetch has no effect that a program can see.
        unsafe { std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly)) }
    }
}
