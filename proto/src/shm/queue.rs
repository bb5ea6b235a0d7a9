//! The layouts of a rank's queue segment and of the queues that it adds, and their rings of records.
//!
//! The segment holds a [`Control`] block, three rings and the staging area. The daemon does not
//! trust it: it copies records out with [`Reader::copy_out`] and in with [`Writer::copy_in`]. A
//! client trusts its daemon and its job, and works in place.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

use bytemuck::{bytes_of, cast, pod_read_unaligned};

use crate::kernels::accumulate::Locks;
use crate::shm::bell::{Bell, Doorbell};
use crate::shm::mapping::Shared;
use crate::shm::node::Version;
use crate::shm::note::NoteSlot;
use crate::shm::presence::Presence;
use crate::shm::ring::{Consumer, Padded, Positions, Producer};
use crate::shm::sleepers::Sleepers;
use crate::wire::collective::Activity;
use crate::wire::record::{self, Body, Header, Malformed, Record};

/// The capacity of the ring of commands, from client to daemon.
pub const COMMANDS: usize = 256 << 10;
/// The capacity of the ring of answers. A client reserves an answer's room before it asks.
pub const ANSWERS: usize = 256 << 10;
/// The capacity of the ring of active messages from the daemon.
pub const INBOX: usize = 128 << 10;
/// The length of the staging area, through which large private buffers travel.
pub const STAGING: usize = 1 << 20;

const COMMANDS_AT: usize = 16 << 10;
const ANSWERS_AT: usize = COMMANDS_AT + Ring::footprint(COMMANDS);
const INBOX_AT: usize = ANSWERS_AT + Ring::footprint(ANSWERS);
/// The offset of the staging area.
pub const STAGING_AT: usize = INBOX_AT + Ring::footprint(INBOX);
/// The length of a queue segment.
pub const LEN: usize = STAGING_AT + STAGING;
const _: () = assert!(size_of::<Control>() <= COMMANDS_AT);

/// The start of a queue segment. All of it is atomic, and zero is its first state.
#[repr(C)]
pub struct Control {
    commands: Positions,
    answers: Positions,
    inbox: Positions,
    /// Where the rank's threads sleep.
    pub bell: Padded<Bell>,
    /// Armed while the daemon does not poll the commands.
    pub doorbell: Padded<Doorbell>,
    /// Armed while the daemon sleeps with messages that the inbox has no room for.
    pub inbox_doorbell: Padded<Doorbell>,
    /// Why the job ended, once it has.
    pub verdict: Padded<Verdict>,
    /// The locks of accumulates into this rank's segments.
    pub locks: Locks,
    /// The collective that the rank waits in.
    pub activity: Padded<Activity>,
    /// What its sleeping threads wait for.
    pub sleepers: Padded<Sleepers>,
    /// Where the engine polls.
    pub presence: Presence,
    /// The newest layout of the node's shared memory that the rank can use.
    pub node_version: Padded<Version>,
    /// The lock or the word that the rank has long waited for.
    pub note: Padded<NoteSlot>,
}

/// The daemon's notice that a job is over.
#[repr(C)]
pub struct Verdict {
    given: AtomicU32,
    status: AtomicU32,
    /// UTF-8, ended by a zero.
    reason: [AtomicU8; 1016],
}

impl Verdict {
    /// Ends the job with an exit `status` and a `reason`, which is cut to fit.
    pub fn give(&self, status: i32, reason: &str) {
        for (cell, byte) in self.reason.iter().zip(reason.bytes()) {
            cell.store(byte, Ordering::Relaxed);
        }
        self.status.store(status as u32, Ordering::Relaxed);
        self.close();
    }

    /// Marks the job as over, for a rank that keeps the reason itself.
    pub fn close(&self) {
        self.given.store(1, Ordering::Release);
    }

    /// Whether the job has ended.
    #[inline]
    pub fn is_given(&self) -> bool {
        self.given.load(Ordering::Acquire) != 0
    }

    /// The exit status, if the job has ended.
    pub fn status(&self) -> Option<i32> {
        self.is_given().then(|| self.status.load(Ordering::Relaxed) as i32)
    }

    /// The status and the reason, if the job has ended.
    pub fn read(&self) -> Option<(i32, String)> {
        let status = self.status()?;
        let bytes = self.reason.iter().map(|cell| cell.load(Ordering::Relaxed));
        let reason: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
        Some((status, String::from_utf8_lossy(&reason).into()))
    }
}

/// A view of a queue segment.
#[derive(Clone, Copy)]
pub struct Queue<'a>(Shared<'a>);

impl<'a> Queue<'a> {
    /// Views `memory` as a queue segment, if it is long enough and aligned.
    #[inline]
    pub fn new(memory: Shared<'a>) -> Option<Self> {
        memory.get(0, LEN).filter(|memory| memory.as_ptr().cast::<Control>().is_aligned()).map(Self)
    }

    /// The control block.
    #[inline]
    pub fn control(self) -> &'a Control {
        // SAFETY: `new` has checked length and alignment, and any bits are valid atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// The ring from client to daemon.
    #[inline]
    pub fn commands(self) -> Ring<'a> {
        self.ring(&self.control().commands, COMMANDS_AT, COMMANDS)
    }

    /// The ring of [`record::Done`]s.
    #[inline]
    pub fn answers(self) -> Ring<'a> {
        self.ring(&self.control().answers, ANSWERS_AT, ANSWERS)
    }

    /// The rank's first queue.
    #[inline]
    pub fn rings(self) -> Rings<'a> {
        let doorbell = &self.control().doorbell.0;
        Rings { commands: self.commands(), answers: self.answers(), doorbell }
    }

    /// The ring of [`record::Message`]s from the daemon.
    #[inline]
    pub fn inbox(self) -> Ring<'a> {
        self.ring(&self.control().inbox, INBOX_AT, INBOX)
    }

    /// The staging area.
    #[inline]
    pub fn staging(self) -> Shared<'a> {
        self.0.part(STAGING_AT, STAGING)
    }

    #[inline]
    fn ring(self, positions: &'a Positions, at: usize, capacity: usize) -> Ring<'a> {
        Ring::new(positions, self.0.part(at, Ring::footprint(capacity)))
    }
}

/// One command queue: a rank's first, or one that it has added in a memfd of its own.
#[derive(Clone, Copy)]
pub struct Rings<'a> {
    /// The ring from client to daemon.
    pub commands: Ring<'a>,
    /// The ring of [`record::Done`]s.
    pub answers: Ring<'a>,
    /// Armed while the daemon does not poll the commands.
    pub doorbell: &'a Doorbell,
}

/// The start of an added queue. Its two rings follow.
#[repr(C)]
struct AddedControl {
    commands: Positions,
    answers: Positions,
    doorbell: Padded<Doorbell>,
}

impl<'a> Rings<'a> {
    /// The length of an added queue whose rings each have `capacity`.
    pub const fn added_len(capacity: usize) -> usize {
        size_of::<AddedControl>() + 2 * Ring::footprint(capacity)
    }

    /// The capacity of each ring in an added queue of `len` bytes, if that is the length of one: a
    /// power of two that holds any record, and no more than the rings of a first queue.
    pub fn added_capacity(len: usize) -> Option<usize> {
        let mut capacities = (record::MAX_LEN.ilog2()..=COMMANDS.ilog2()).map(|bits| 1 << bits);
        capacities.find(|&capacity| Self::added_len(capacity) == len)
    }

    /// Views `memory` as an added queue, if it has the length of one and is aligned.
    pub fn added(memory: Shared<'a>) -> Option<Self> {
        let footprint = Ring::footprint(Self::added_capacity(memory.len())?);
        let control = Some(memory.as_ptr().cast::<AddedControl>()).filter(|it| it.is_aligned())?;
        // SAFETY: length and alignment have been checked, and any bits are valid atomics.
        let AddedControl { commands, answers, doorbell } = unsafe { &*control };
        let data = |at| memory.part(size_of::<AddedControl>() + at, footprint);
        Some(Self {
            commands: Ring::new(commands, data(0)),
            answers: Ring::new(answers, data(footprint)),
            doorbell: &doorbell.0,
        })
    }
}

/// The shared parts of a ring of records.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    positions: &'a Positions,
    data: Shared<'a>,
}

impl<'a> Ring<'a> {
    /// The bytes that a ring of `capacity` occupies, with the slack for its last record.
    #[inline]
    pub const fn footprint(capacity: usize) -> usize {
        capacity + record::MAX_LEN
    }

    /// A ring over `data`, which is 8-byte aligned and as long as its [`Self::footprint`].
    #[inline]
    pub fn new(positions: &'a Positions, data: Shared<'a>) -> Self {
        assert!(data.as_ptr().cast::<u64>().is_aligned());
        Self { positions, data }
    }

    /// The bytes of records that it holds.
    pub fn capacity(self) -> usize {
        self.data.len() - record::MAX_LEN
    }

    /// Whether the reader has released every record.
    #[inline]
    pub fn is_drained(self) -> bool {
        self.positions.is_drained()
    }
}

/// The writing side of a ring of records.
#[derive(Debug)]
#[cfg_attr(feature = "saved", derive(serde::Serialize, serde::Deserialize))]
pub struct Writer(Producer);

impl Writer {
    /// The writer of an empty ring of `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        Self(Producer::new(capacity))
    }

    /// Whether records of `stride` bytes in all would fit.
    #[inline]
    pub fn has_room(&mut self, ring: Ring, stride: usize) -> bool {
        self.0.reserve(ring.positions, stride).is_some()
    }

    /// Publishes a record made of `parts` after the header, or returns false if there is no room.
    #[inline(always)]
    pub fn copy_in(&mut self, ring: Ring, header: Header, parts: &[&[u8]]) -> bool {
        let Some(at) = self.0.reserve(ring.positions, header.stride()) else { return false };
        ring.data.write(at, bytes_of(&header));
        let mut at = at + Header::LEN;
        for part in parts {
            ring.data.write(at, part);
            at += part.len();
        }
        self.0.publish(ring.positions, header.stride());
        true
    }

    /// Publishes a record whose tail `fill` writes in place, or returns false if there is no room.
    ///
    /// # Safety
    /// This must be the ring's only writer, and the reader must keep to the protocol.
    #[inline(always)]
    pub unsafe fn build<B: Body>(
        &mut self,
        ring: Ring,
        header: Header,
        body: &B,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Some(at) = self.0.reserve(ring.positions, header.stride()) else { return false };
        let room = ring.data.part(at, header.stride());
        // SAFETY: reserved bytes are the writer's alone until they are published.
        let room = unsafe { std::slice::from_raw_parts_mut(room.as_ptr(), room.len()) };
        fill(record::encode(room, header, body));
        self.0.publish(ring.positions, header.stride());
        true
    }
}

/// The reading side of a ring of records.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "saved", derive(serde::Serialize, serde::Deserialize))]
pub struct Reader(Consumer);

/// A record that is still in its ring.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    /// A checked copy of the header.
    pub header: Header,
    contents: Shared<'a>,
}

impl Reader {
    /// The reader of an empty ring of `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        Self(Consumer::new(capacity))
    }

    /// The next record, which stays in the ring until [`Self::copy_out`] or [`Self::skip`].
    #[inline]
    pub fn peek<'a>(&mut self, ring: Ring<'a>) -> Result<Option<Next<'a>>, Malformed> {
        let (at, available) = self.0.readable(ring.positions);
        if available == 0 {
            return Ok(None);
        }
        if available > ring.data.len() as u64 {
            return Err(Malformed::new("the number of queued bytes", available));
        }
        let word = ring.data.part(at, Header::LEN).as_ptr();
        // SAFETY: the word is in bounds; the ring is aligned and so is every stride.
        let word = unsafe { AtomicU64::from_ptr(word.cast()) }.load(Ordering::Relaxed);
        let header = cast::<u64, Header>(word).check(available as usize)?;
        let contents = ring.data.part(at + Header::LEN, usize::from(header.len) - Header::LEN);
        Ok(Some(Next { header, contents }))
    }

    /// Copies `next` to the start of `into`, and steps over it.
    #[inline(always)]
    pub fn copy_out<'b>(&mut self, next: Next, into: &'b mut [u8]) -> Record<'b> {
        let (header, contents) = into[..next.header.len.into()].split_at_mut(Header::LEN);
        header.copy_from_slice(bytes_of(&next.header));
        next.contents.read(0, contents);
        self.skip(next);
        Record { header: next.header, contents }
    }

    /// Copies the next records to `into` and steps over them, while they fit and their headers pass
    /// `follows`. Returns their bytes and their number. It leaves errors to [`Self::peek`].
    #[inline]
    pub fn copy_run(
        &mut self,
        ring: Ring,
        into: &mut [u8],
        follows: impl Fn(Header) -> bool,
    ) -> (usize, usize) {
        let (at, available) = self.0.readable(ring.positions);
        let limit = into.len().min(available as usize).min(ring.data.len() - at);
        let wraps_at = ring.data.len() - record::MAX_LEN - at;
        let (mut taken, mut count, mut copied) = (0, 0, 0);
        while taken < wraps_at && taken + Header::LEN <= limit {
            // Each copy at most doubles the bytes that have passed the check, so little is wasted.
            if copied < taken + Header::LEN {
                let end = limit.min(2 * taken + 64);
                ring.data.read(at + copied, &mut into[copied..end]);
                copied = end;
            }
            let header: Header = pod_read_unaligned(&into[taken..][..Header::LEN]);
            if header.check(limit - taken).is_err() || !follows(header) {
                break;
            }
            // Records with the same header need no second look.
            let rest = into[taken..copied].chunks_exact(header.stride()).skip(1);
            let alike =
                rest.take_while(|record| record[..Header::LEN] == *bytes_of(&header)).count();
            let records = (1 + alike).min((wraps_at - taken).div_ceil(header.stride()));
            (taken, count) = (taken + records * header.stride(), count + records);
        }
        if copied < taken {
            ring.data.read(at + copied, &mut into[copied..taken]);
        }
        self.0.advance(taken);
        (taken, count)
    }

    /// Steps over `next`.
    #[inline]
    pub fn skip(&mut self, next: Next) {
        self.0.advance(next.header.stride());
    }

    /// Gives the records that were stepped over back to the writer.
    #[inline]
    pub fn release(&self, ring: Ring) {
        self.0.release(ring.positions);
    }
}

impl<'a> Next<'a> {
    /// The record where it lies.
    ///
    /// # Safety
    /// The writer must keep to the protocol, and the record must not be used once it is released.
    #[inline]
    pub unsafe fn in_place(self) -> Record<'a> {
        // SAFETY: published bytes are the reader's alone until they are released.
        let contents =
            unsafe { std::slice::from_raw_parts(self.contents.as_ptr(), self.contents.len()) };
        Record { header: self.header, contents }
    }
}
