//! One link: turns a job's outbox into work requests, and completions into progress.
//!
//! The queue pair keeps WRITEs, READs and SENDs in order, with two exceptions that are closed here.
//! A transfer may overtake a frame that the peer has received but not yet run, so an ordered one
//! waits for that frame's credit. And a request may change remote memory before an earlier READ has
//! fetched it, so where either is ordered the later request is fenced. Only a transfer with no order
//! uses relaxed keys, and a later frame's completion or strict WRITE still follows it.
//!
//! The shard retains whatever is posted, so that another queue pair can go on where this one stops.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::net::TcpStream;

use weft_proto::Node;
use weft_proto::deque::PopFrontWhen;
use weft_proto::wire::record::Order;

use super::Costs;
use super::credits::{Credits, Demand};
use super::domain::RailQueues;
use super::ibv::{Chain, Direction, Failure, QueuePair, Received, Sge};
use crate::memory::Region;
use crate::shard::{Fault, Frame, LinkNews, RemoteKey, Shard, Transfer, ZeroCopy};

/// A frame below this length is held back while others are in flight, so that more records join it.
const SHORT_FRAME: usize = 2048;

/// What follows from the two ends' greetings.
pub struct Negotiated {
    pub window: u16,
    pub send_depth: usize,
    pub max_message: usize,
    /// Both ends' addresses, for messages.
    pub ends: String,
    /// What to check if the peer never answers.
    pub advice: &'static str,
}

/// What a shard's links on one rail share for sending.
pub struct Sender {
    pub chain: Chain,
    /// Registered frames, for the records of those that the shard had to build elsewhere.
    pub copy_buffers: Vec<Frame>,
    /// Beyond this many retained frames, idle links could come to hold all that are registered.
    pub most_retained: usize,
    pub costs: Costs,
}

/// What waits for the completion of a posted request.
enum InFlight {
    CopyBuffer(Frame),
    ZeroCopy(Direction),
}

/// How far a write or read has been posted. One that is longer than a request goes in pieces.
#[derive(Clone, Copy)]
struct Posting {
    direction: Direction,
    remote: RemoteKey,
    ordered: bool,
    posted: usize,
}

/// The result of trying to send the first item of the outbox.
#[derive(PartialEq, Eq)]
enum Step {
    Taken,
    Empty,
    NeedsCredits,
    NeedsBuffer,
}

pub struct Link {
    // Declared first, so that the NIC has stopped before the memory of `in_flight` is released.
    pub pair: QueuePair,
    pub peer: Node,
    pub rail: usize,
    /// Whether that is the shard's own rail, where its frames are registered.
    is_on_own_rail: bool,
    pub generation: u64,
    /// Whether the lifecycle waits to hear that this connection carries something.
    owes_proof: bool,
    /// Carries no data. It closes when the peer's daemon dies or ends the job.
    pub socket: TcpStream,
    /// Whether the transport comes back to this link in each turn.
    pub listed: bool,
    negotiated: Negotiated,
    pub credits: Credits,
    /// How many requests had been posted at the last completed one, and at the last signalled one.
    completed: u32,
    signalled: u32,
    /// Each is released when that many requests have completed.
    in_flight: VecDeque<(u32, InFlight)>,
    partial: Option<(Region, Posting)>,
    reads_under_way: usize,
    /// Whether an ordered READ has been posted since the last fence.
    fence_due: bool,
    after_direct: bool,
    has_received: bool,
}

impl Link {
    /// It has a `generation` if the job's links reconnect.
    pub fn new(
        peer: Node,
        (pair, held): (QueuePair, &RailQueues),
        socket: TcpStream,
        negotiated: Negotiated,
        generation: Option<u64>,
    ) -> Self {
        Self {
            rail: held.rail,
            is_on_own_rail: held.is_own,
            generation: generation.unwrap_or(0),
            owes_proof: generation.is_some(),
            pair,
            peer,
            socket,
            listed: false,
            credits: Credits::new(negotiated.window),
            completed: 0,
            signalled: 0,
            in_flight: VecDeque::with_capacity(negotiated.send_depth),
            negotiated,
            partial: None,
            reads_under_way: 0,
            fence_due: false,
            after_direct: false,
            has_received: false,
        }
    }

    /// Posts one chain of what can be sent now. Returns whether more remains, in which case either
    /// something was posted or a completion is on its way.
    pub fn send(&mut self, job: &mut Shard, sender: &mut Sender) -> io::Result<bool> {
        let in_queue = self.pair.posted().wrapping_sub(self.completed) as usize;
        let room = (self.negotiated.send_depth - in_queue).min(Chain::CAPACITY);
        let held = self.in_flight.len();
        let mut step = Step::Taken;
        while step == Step::Taken && sender.chain.len() < room {
            step = self.take(job, sender);
        }
        let probes = self.owes_proof && self.signalled == 0;
        if sender.chain.len() < room
            && let Some(imm) = self.credits.empty_message(step == Step::NeedsCredits || probes)
        {
            sender.chain.send_inline(&[], imm);
        }
        if sender.chain.len() > 0 {
            // Only a completion frees what is held, and the slots of the send queue.
            let count = self.count(&sender.chain);
            let signal = probes
                || self.in_flight.len() > held
                || count.wrapping_sub(self.signalled) as usize >= self.negotiated.send_depth / 2;
            if signal {
                self.signalled = count;
            }
            sender.costs.doorbells += 1;
            sender.costs.requests += sender.chain.len() as u64;
            self.pair.post(&mut sender.chain, signal)?;
        }
        Ok(step != Step::Empty || self.credits.message_due())
    }

    /// The count of requests once `chain` has been posted.
    fn count(&self, chain: &Chain) -> u32 {
        self.pair.posted().wrapping_add(chain.len() as u32)
    }

    /// Adds at most one request to the chain.
    fn take(&mut self, job: &mut Shard, sender: &mut Sender) -> Step {
        if let Some((local, posting)) = self.partial.take() {
            self.add_piece(&local, posting, &mut sender.chain);
            return Step::Taken;
        }
        let mut buffer = None;
        match job.peek_transfer(self.peer) {
            None => return Step::Empty,
            Some(Transfer::Frame(frame)) => {
                let len = frame.records().len();
                // A frame behind a transfer is likely its signal, and has nothing to wait for.
                if !self.credits.admits(len < SHORT_FRAME && !self.after_direct) {
                    job.frame_waits(self.peer);
                    return Step::NeedsCredits;
                }
                if len > self.pair.inline() && !(self.is_on_own_rail && frame.local_key().is_some())
                {
                    buffer = sender.copy_buffers.pop();
                    if buffer.is_none() {
                        job.frame_waits(self.peer);
                        return Step::NeedsBuffer;
                    }
                }
            }
            Some(Transfer::Write(direct) | Transfer::Read(direct)) => {
                if direct.order == Order::AfterRecords && !self.credits.all_run() {
                    return Step::NeedsCredits;
                }
            }
        }
        let Some(transfer) = job.pop_transfer(self.peer) else { return Step::Empty };
        match &transfer {
            Transfer::Frame(frame) => self.add_frame(frame, buffer, job.retained_frames(), sender),
            Transfer::Write(direct) => self.add_transfer(Direction::Write, direct, sender),
            Transfer::Read(direct) => self.add_transfer(Direction::Read, direct, sender),
        }
        job.retain(self.peer, transfer);
        Step::Taken
    }

    /// Sends `frame` through `buffer` if there is one, or else inline or from where it lies. That place
    /// is free once the peer has run the frame, so only a buffer needs a completion.
    #[inline]
    fn add_frame(
        &mut self,
        frame: &Frame,
        buffer: Option<Frame>,
        retained: usize,
        sender: &mut Sender,
    ) {
        let is_scarce = retained >= sender.most_retained;
        let (imm, len) = (self.credits.frame(is_scarce), frame.records().len());
        match buffer {
            Some(mut buffer) => {
                buffer.copy_from(frame);
                sender.costs.copied_bytes += len as u64;
                sender.chain.send(Sge::of_frame(&buffer), imm);
                self.in_flight.push_back((self.count(&sender.chain), InFlight::CopyBuffer(buffer)));
            }
            None if len > self.pair.inline() => sender.chain.send(Sge::of_frame(frame), imm),
            None => sender.chain.send_inline(frame.records(), imm),
        }
        sender.costs.frame_bytes += len as u64;
        sender.costs.most_frames_in_flight =
            sender.costs.most_frames_in_flight.max(self.credits.unconfirmed());
        self.after_direct = false;
        self.fence(false, &mut sender.chain);
    }

    #[inline]
    fn add_transfer(&mut self, direction: Direction, direct: &ZeroCopy, sender: &mut Sender) {
        let (remote, ordered) = (direct.remote_key, direct.order != Order::Any);
        let posting = Posting { direction, remote, ordered, posted: 0 };
        self.add_piece(&direct.local, posting, &mut sender.chain);
    }

    /// Adds the next piece of a transfer.
    #[inline]
    fn add_piece(&mut self, local: &Region, posting: Posting, chain: &mut Chain) {
        let Posting { direction, remote, ordered, posted } = posting;
        let (all, keys) = (local.bytes(), local.keys(self.rail));
        let piece = all.part(posted, (all.len() - posted).min(self.negotiated.max_message));
        let address = remote.address.wrapping_add(posted as u64);
        let sge = Sge::new(piece, if ordered { keys.local } else { keys.relaxed_local });
        chain.transfer(direction, sge, RemoteKey { address, ..remote });
        match direction {
            Direction::Write => self.fence(ordered && posted == 0, chain),
            Direction::Read => {
                self.reads_under_way += usize::from(posted == 0);
                self.fence_due |= ordered;
            }
        }
        self.after_direct = true;
        let posted = posted + piece.len();
        if posted < all.len() {
            self.partial = Some((local.clone(), Posting { posted, ..posting }));
        } else {
            self.in_flight.push_back((self.count(chain), InFlight::ZeroCopy(direction)));
        }
    }

    /// Keeps the chain's last request, which may write remote memory, behind the READs that need it.
    fn fence(&mut self, ordered: bool, chain: &mut Chain) {
        if (std::mem::take(&mut self.fence_due) || ordered) && self.reads_under_way > 0 {
            chain.fence();
        }
    }

    /// Releases what the first `count` requests held.
    pub fn sent(&mut self, count: u32, job: &mut Shard, sender: &mut Sender) -> Result<(), Fault> {
        self.completed = count;
        if std::mem::take(&mut self.owes_proof) {
            job.report_link(self.peer, LinkNews::Works(self.generation));
        }
        let reached = |(due, _): &mut (u32, InFlight)| count.wrapping_sub(*due) as i32 >= 0;
        while let Some((_, held)) = self.in_flight.pop_front_when(reached) {
            match held {
                InFlight::CopyBuffer(buffer) => sender.copy_buffers.push(buffer),
                InFlight::ZeroCopy(direction) => {
                    self.reads_under_way -= usize::from(direction == Direction::Read);
                    job.finish_copy(self.peer)?;
                }
            }
        }
        Ok(())
    }

    /// Runs a message, and returns what it says about loans.
    pub fn run(&mut self, received: &Received, job: &mut Shard) -> Result<Demand, Fault> {
        let (records, unconfirmed) = (self.pair.contents(received), self.credits.unconfirmed());
        self.has_received = true;
        let demand = self.credits.received(received.imm, !records.is_empty())?;
        job.confirm_frames(self.peer, (unconfirmed - self.credits.unconfirmed()) as usize);
        if !records.is_empty() {
            job.run_frame(self.peer, records)?;
        }
        Ok(demand)
    }

    /// Ends a link whose pair has been stopped.
    pub fn into_pair(self, sender: &mut Sender) -> QueuePair {
        for (_, held) in self.in_flight {
            if let InFlight::CopyBuffer(buffer) = held {
                sender.copy_buffers.push(buffer);
            }
        }
        self.pair
    }

    pub fn failed(&self, failure: &Failure) -> Fault {
        let Negotiated { ends, advice, .. } = &self.negotiated;
        let cause = match failure.is_silence() {
            // A link that has worked is addressed rightly.
            true if self.completed != 0 || self.has_received => format!(
                "its RDMA port does not answer any more, so it or the network is down ({failure}): \
                 {ends}"
            ),
            true => format!("its RDMA port does not answer ({failure}); {advice}: {ends}"),
            false => format!("its queue pair went into the error state ({failure}): {ends}"),
        };
        if failure.is_transient() { self.no_path(cause) } else { self.fault(cause) }
    }

    pub fn fault(&self, cause: impl Display) -> Fault {
        Fault::Link { node: self.peer, cause: cause.to_string() }
    }

    pub fn no_path(&self, cause: impl Display) -> Fault {
        Fault::NoPath { node: self.peer, cause: cause.to_string() }
    }
}
