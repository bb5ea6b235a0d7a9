//! The client's end of the command queue, and the requests that await their answers.
//!
//! One mutex guards it all, and is never held while waiting. A command is admitted only with all
//! that it will need, its answer's room included. That is the back-pressure, and it bounds memory.

use std::ops::{Deref, DerefMut};

use slab::Slab;
use spin::Yield;
use spin::mutex::{SpinMutex, SpinMutexGuard};
use weft_proto::Node;
use weft_proto::shm::bell::Interest;
use weft_proto::shm::mapping::copy_whole;
use weft_proto::shm::queue::{self, Queue, Reader, Writer};
use weft_proto::wire::record::{Body, Done, Header, Malformed, ReplyTo};

use crate::attachment::Attachment;
use crate::rma::ledger::Ledger;
use crate::rma::pending::Unfinished;
use crate::rma::shaped::OwnedPart;
use crate::{Result, Tracker};

/// The staging area is used in chunks of this many bytes.
pub(crate) const CHUNK: usize = 64 << 10;
/// How many writes and reads may be under way, which bounds what daemons keep for them.
const MAX_BULKS: usize = 64;

/// Unlike the standard mutex it is unlocked by a plain store, which saves a locked instruction.
pub(crate) type PortLock = SpinMutex<Port, Yield>;

pub(crate) struct Port {
    closed: bool,
    commands: Writer,
    answers: Reader,
    answer_room: usize,
    requests: Slab<Request>,
    bulks: usize,
    /// Offsets in the staging area.
    free_chunks: Vec<usize>,
    pub ledgers: Slab<Ledger>,
}

/// What a request holds until it is answered, besides its command's room.
#[derive(Clone, Copy)]
pub(crate) enum Hold {
    /// Room for an answer with this much data.
    Answer(usize),
    /// A turn among the writes and reads.
    Bulk,
    /// That, and a chunk of the staging area.
    StagedBulk,
}

/// Where the data of an answer, or of its chunk, goes.
pub(crate) enum Landing {
    Nowhere,
    /// At most `len` bytes.
    Bytes {
        to: *mut u8,
        len: usize,
    },
    Shaped {
        base: *mut u8,
        part: OwnedPart,
    },
}

// SAFETY: whoever starts a request vouches for its destination until it is answered, on any thread.
unsafe impl Send for Landing {}

pub(crate) struct Request {
    pub hold: Hold,
    pub landing: Landing,
    pub chunk: Option<usize>,
    pub entry: Option<Entry>,
    /// The caller's tracker, and that of the segment which a write or read uses.
    pub trackers: [Option<Unfinished>; 2],
}

/// A request's place in a ledger.
pub(crate) struct Entry {
    pub ledger: usize,
    pub node: Node,
    pub number: u64,
    pub accumulated: usize,
}

impl Request {
    pub fn new(hold: Hold, landing: Landing, tracker: Option<&Tracker>) -> Self {
        let trackers = [tracker.map(Tracker::begin), None];
        Self { hold, landing, chunk: None, entry: None, trackers }
    }
}

impl Hold {
    fn answer_room(self) -> usize {
        let data = if let Self::Answer(data) = self { data } else { 0 };
        Header::LEN + size_of::<Done>() + data.next_multiple_of(8)
    }

    fn bulks(self) -> usize {
        usize::from(!matches!(self, Self::Answer(_)))
    }
}

impl Port {
    pub fn new() -> Self {
        Self {
            closed: false,
            commands: Writer::new(queue::COMMANDS),
            answers: Reader::new(queue::ANSWERS),
            answer_room: queue::ANSWERS,
            requests: Slab::new(),
            bulks: 0,
            free_chunks: (0..queue::STAGING).step_by(CHUNK).collect(),
            ledgers: Slab::new(),
        }
    }

    /// Ignores all later answers.
    pub fn close(&mut self) {
        self.closed = true;
    }

    #[inline]
    fn can_hold(&self, hold: Hold) -> bool {
        hold.answer_room() <= self.answer_room
            && self.bulks + hold.bulks() <= MAX_BULKS
            && !(matches!(hold, Hold::StagedBulk) && self.free_chunks.is_empty())
    }

    fn take_answers(&mut self, queue: Queue) -> Result<bool, Malformed> {
        let mut any = false;
        while !self.closed {
            let Some(next) = self.answers.peek(queue.answers())? else { break };
            // SAFETY: the daemon keeps to the protocol, and the record is released only below.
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
        let Request { hold, landing, chunk, entry, trackers } = request;
        let (from, available) = match chunk {
            Some(chunk) => (queue.staging().part(chunk, CHUNK).as_ptr().cast_const(), CHUNK),
            None => (data.as_ptr(), data.len()),
        };
        match landing {
            Landing::Nowhere => {}
            // SAFETY: the source has that many bytes, and the requester vouched for the destination.
            Landing::Bytes { to, len } => unsafe { copy_whole(from, to, len.min(available)) },
            // SAFETY: as above.
            Landing::Shaped { base, part } => unsafe { part.unpack(data, base) },
        }
        self.answer_room += hold.answer_room();
        self.bulks -= hold.bulks();
        self.free_chunks.extend(chunk);
        if let Some(Entry { ledger, node, number, accumulated }) = entry {
            let account = self.ledgers[ledger].account(node);
            account.accumulating -= accumulated;
            account.answered(number);
        }
        trackers.into_iter().flatten().for_each(Unfinished::finish);
    }
}

/// The locked port, with room for one command.
pub(crate) struct Admitted<'a> {
    attachment: &'a Attachment,
    port: SpinMutexGuard<'a, Port, Yield>,
    header: Header,
}

impl Attachment {
    /// Waits until there is room for the command with `header`, and for what it will `hold`.
    #[inline(always)]
    pub fn admit(&self, header: Header, hold: Option<Hold>) -> Result<Admitted<'_>> {
        self.admit_when(header, hold, |_| true)
    }

    /// As [`Self::admit`], once `ready` holds too. Only an answer can make it hold.
    #[inline(always)]
    pub fn admit_when(
        &self,
        header: Header,
        hold: Option<Hold>,
        ready: impl Fn(&mut Port) -> bool,
    ) -> Result<Admitted<'_>> {
        self.check()?;
        loop {
            if let Some(mut admitted) = self.try_admit(header, hold)
                && ready(&mut admitted)
            {
                return Ok(admitted);
            }
            self.await_admission(header, hold, &ready)?;
        }
    }

    /// It leaves the port unlocked, so that the usual admission can stay in registers.
    #[cold]
    fn await_admission(
        &self,
        header: Header,
        hold: Option<Hold>,
        ready: &dyn Fn(&mut Port) -> bool,
    ) -> Result<()> {
        self.wait_quietly(Interest::ROOM, || {
            ready(&mut *self.try_admit(header, hold)?).then_some(())
        })
    }

    /// As [`Self::admit`], but gives up instead of waiting.
    #[inline(always)]
    pub fn try_admit(&self, header: Header, hold: Option<Hold>) -> Option<Admitted<'_>> {
        let mut port = self.port.lock();
        let fits = port.commands.has_room(self.queue.view().commands(), header.stride())
            && hold.is_none_or(|hold| port.can_hold(hold));
        fits.then_some(Admitted { attachment: self, port, header })
    }

    /// Completes the requests whose answers have come, and returns whether there were any.
    #[inline]
    pub fn take_answers(&self) -> bool {
        !self.queue.view().answers().is_drained() && self.drain_answers()
    }

    fn drain_answers(&self) -> bool {
        let taken = self.port.lock().take_answers(self.queue.view());
        if let Err(cause) = &taken {
            self.fail(&format_args!("the daemon sent a {cause}"));
        }
        // Another thread may sleep for one of them.
        self.queue.control().bell.0.ring(Interest::EVENT);
        taken.unwrap_or(true)
    }
}

impl Admitted<'_> {
    /// Takes the chunk that was admitted, and returns its offset in the staging area.
    pub fn take_chunk(&mut self) -> usize {
        self.port.free_chunks.pop().expect("admitted with a chunk")
    }

    /// Files the request that the command makes, and returns where its answer is to go.
    #[inline]
    pub fn expect(&mut self, request: Request) -> ReplyTo {
        self.port.answer_room -= request.hold.answer_room();
        self.port.bulks += request.hold.bulks();
        ReplyTo { rank: self.attachment.rank, token: self.port.requests.insert(request) as u32 }
    }

    /// Sends the command, whose tail `fill` writes.
    #[inline(always)]
    pub fn send<B: Body>(self, body: &B, fill: impl FnOnce(&mut [u8])) {
        let Self { attachment, mut port, header } = self;
        let queue = attachment.queue.view();
        // SAFETY: the mutex makes this the only writer, and the daemon keeps to the protocol.
        let sent = unsafe { port.commands.build(queue.commands(), header, body, fill) };
        debug_assert!(sent, "admitted with room");
        drop(port);
        if queue.control().doorbell.0.claim() {
            attachment.wake_daemon();
        }
    }
}

impl Deref for Admitted<'_> {
    type Target = Port;

    #[inline]
    fn deref(&self) -> &Port {
        &self.port
    }
}

impl DerefMut for Admitted<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Port {
        &mut self.port
    }
}
