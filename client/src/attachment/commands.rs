//! The client's end of a command queue, and the requests that await their answers.
//!
//! One mutex guards it all, and is never held while waiting. A command gets its slot only with all
//! that it will need, its answer's room included. That is the back-pressure, and it bounds memory.

use std::sync::Arc;

use slab::Slab;
use weft_proto::shm::mapping::{Shared, copy_whole};
use weft_proto::shm::queue::{Reader, Ring, Rings, Writer};
use weft_proto::shm::shards::TOKEN_BITS;
use weft_proto::wire::record::{Done, Malformed};

use super::outstanding::Outstanding;
use super::request::{Destination, Entry, Request, Reservation};
use super::staging::{CHUNK, Staging};
use super::tracker::InFlight;
use crate::Result;

/// How many bulk transfers may be under way, which bounds what daemons keep for them.
const MAX_BULKS: usize = 64;

pub(crate) struct CommandQueue {
    closed: bool,
    pub(super) writer: Writer,
    answers: Reader,
    answer_room: usize,
    requests: Slab<Request>,
    bulks: usize,
    /// The bits of each token that name this queue.
    token_base: u32,
    staging: Arc<Staging>,
    pub lanes: Slab<Outstanding>,
}

impl CommandQueue {
    pub fn new(rings: Rings, slot: usize, staging: Arc<Staging>) -> Self {
        Self {
            closed: false,
            writer: Writer::new(rings.commands.capacity()),
            answers: Reader::new(rings.answers.capacity()),
            answer_room: rings.answers.capacity(),
            requests: Slab::new(),
            bulks: 0,
            token_base: (slot as u32) << TOKEN_BITS,
            staging,
            lanes: Slab::new(),
        }
    }

    /// Ignores all later answers.
    pub fn close(&mut self) {
        self.closed = true;
    }

    #[inline]
    pub fn can_reserve(&self, reservation: Reservation) -> bool {
        reservation.answer_room() <= self.answer_room
            && self.bulks + reservation.bulks() <= MAX_BULKS
            && (!matches!(reservation, Reservation::StagedBulk) || self.staging.has_room())
    }

    /// Keeps `request` until its answer comes, and returns the token that the answer will carry.
    #[inline(always)]
    pub(super) fn insert(&mut self, request: Request) -> u32 {
        self.answer_room -= request.reservation.answer_room();
        self.bulks += request.reservation.bulks();
        self.token_base | self.requests.insert(request) as u32
    }

    pub(super) fn take_answers(&mut self, ring: Ring, staging: Shared) -> Result<bool, Malformed> {
        let mut any = false;
        while !self.closed {
            let Some(next) = self.answers.peek(ring)? else { break };
            // SAFETY: the daemon leaves a published record alone until it is released, below.
            let (Done { token }, data) = unsafe { next.in_place() }.decode()?;
            let request = self.requests.try_remove((token ^ u64::from(self.token_base)) as usize);
            self.complete(request.ok_or(Malformed::new("the token", token))?, data, staging);
            self.answers.skip(next);
            any = true;
        }
        self.answers.release(ring);
        Ok(any)
    }

    #[inline(always)]
    fn complete(&mut self, request: Request, data: &[u8], staging: Shared) {
        let Request { reservation, destination, chunk, entry, trackers } = request;
        let chunk = chunk.map(|offset| offset as usize);
        let (from, available) = match chunk {
            Some(chunk) => (staging.part(chunk, CHUNK).as_ptr().cast_const(), CHUNK),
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
        chunk.into_iter().for_each(|chunk| self.staging.give_back(chunk));
        if let Some(Entry { lane, node, number, accumulated }) = entry {
            let counts = self.lanes[lane].on(node);
            counts.accumulating -= accumulated;
            counts.answered(number);
        }
        trackers.into_iter().flatten().for_each(InFlight::finish);
    }
}
