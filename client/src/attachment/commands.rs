//! The client's end of the command queue, and the requests that await their answers.
//!
//! One mutex guards it all, and is never held while waiting. A command gets its slot only with all
//! that it will need, its answer's room included. That is the back-pressure, and it bounds memory.

use slab::Slab;
use weft_proto::shm::mapping::copy_whole;
use weft_proto::shm::queue::{self, Queue, Reader, Writer};
use weft_proto::wire::record::{Done, Malformed};

use super::outstanding::Outstanding;
use super::request::{Destination, Entry, Request, Reservation};
use super::tracker::InFlight;
use crate::Result;

/// The staging area is used in chunks of this many bytes.
pub(crate) const CHUNK: usize = 64 << 10;
/// How many bulk transfers may be under way, which bounds what daemons keep for them.
const MAX_BULKS: usize = 64;

pub(crate) struct CommandQueue {
    closed: bool,
    pub(super) writer: Writer,
    answers: Reader,
    answer_room: usize,
    requests: Slab<Request>,
    bulks: usize,
    /// Offsets in the staging area.
    free_chunks: Vec<usize>,
    pub streams: Slab<Outstanding>,
}

impl CommandQueue {
    pub fn new() -> Self {
        Self {
            closed: false,
            writer: Writer::new(queue::COMMANDS),
            answers: Reader::new(queue::ANSWERS),
            answer_room: queue::ANSWERS,
            requests: Slab::new(),
            bulks: 0,
            free_chunks: (0..queue::STAGING).step_by(CHUNK).collect(),
            streams: Slab::new(),
        }
    }

    /// Ignores all later answers.
    pub fn close(&mut self) {
        self.closed = true;
    }

    #[inline]
    pub(super) fn can_reserve(&self, reservation: Reservation) -> bool {
        reservation.answer_room() <= self.answer_room
            && self.bulks + reservation.bulks() <= MAX_BULKS
            && !(matches!(reservation, Reservation::StagedBulk) && self.free_chunks.is_empty())
    }

    /// Takes the chunk that was reserved, and returns its offset in the staging area.
    pub fn take_chunk(&mut self) -> usize {
        self.free_chunks.pop().expect("reserved with a chunk")
    }

    /// Keeps `request` until its answer comes, and returns the token that the answer will carry.
    #[inline]
    pub(super) fn insert(&mut self, request: Request) -> u32 {
        self.answer_room -= request.reservation.answer_room();
        self.bulks += request.reservation.bulks();
        self.requests.insert(request) as u32
    }

    pub(super) fn take_answers(&mut self, queue: Queue) -> Result<bool, Malformed> {
        let mut any = false;
        while !self.closed {
            let Some(next) = self.answers.peek(queue.answers())? else { break };
            // SAFETY: the daemon leaves a published record alone until it is released, below.
            let (Done { token }, data) = unsafe { next.in_place() }.decode()?;
            let request = self.requests.try_remove(token as usize);
            self.complete(request.ok_or(Malformed::new("the token", token))?, data, queue);
            self.answers.skip(next);
            any = true;
        }
        self.answers.release(queue.answers());
        Ok(any)
    }

    fn complete(&mut self, request: Request, data: &[u8], queue: Queue) {
        let Request { reservation, destination, chunk, entry, trackers } = request;
        let (from, available) = match chunk {
            Some(chunk) => (queue.staging().part(chunk, CHUNK).as_ptr().cast_const(), CHUNK),
            None => (data.as_ptr(), data.len()),
        };
        match destination {
            Destination::None => {}
            // SAFETY: the source has that many bytes, and the requester keeps `to` writable.
            Destination::Bytes { to, len } => unsafe { copy_whole(from, to, len.min(available)) },
            // SAFETY: the requester keeps the bytes of the part writable until this answer.
            Destination::Shaped { base, part } => unsafe { part.unpack(data, base) },
        }
        self.answer_room += reservation.answer_room();
        self.bulks -= reservation.bulks();
        self.free_chunks.extend(chunk);
        if let Some(Entry { stream, node, number, accumulated }) = entry {
            let counts = self.streams[stream].on(node);
            counts.accumulating -= accumulated;
            counts.answered(number);
        }
        trackers.into_iter().flatten().for_each(InFlight::finish);
    }
}
