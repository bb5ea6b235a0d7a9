//! One link: turns a job's outbox into work requests, and completions into progress.
//!
//! The queue pair keeps WRITEs, READs and SENDs in order, with two exceptions that are closed here.
//! A transfer may pass the *running* of an earlier frame, so an ordered one waits for that frame's
//! credit. And anything may pass the fetching of an earlier READ's data, so where either is
//! ordered the later request is fenced.

use std::collections::VecDeque;
use std::fmt::Display;
use std::net::TcpStream;

use weft_proto::Node;
use weft_proto::deque::PopFrontWhen;

use super::Costs;
use super::credits::Credits;
use super::ibv::{Arrival, Buffers, Chain, Direction, Failure, QueuePair, Span};
use crate::shard::{Fault, RemoteKey, Shard, Transfer, ZeroCopy};

/// A frame below this length gains from being left to fill.
const SHORT_FRAME: usize = 2048;

/// What two ends have agreed on.
pub struct Terms {
    pub window: u16,
    pub max_message: usize,
    /// Both ends' addresses, for messages.
    pub ends: String,
    /// What to check if the peer never answers.
    pub advice: &'static str,
}

/// What a job's links share for sending.
pub struct Sender {
    pub chain: Chain,
    pub buffers: Buffers,
    pub free_buffers: Vec<usize>,
    pub costs: Costs,
}

/// What a posted request keeps from being reused.
enum Held {
    Buffer(usize),
    Direct(Direction, ZeroCopy),
}

/// A transfer of which some pieces may have been posted.
struct Splitting {
    direction: Direction,
    direct: ZeroCopy,
    posted: usize,
}

/// What became of the head of the outbox.
#[derive(PartialEq, Eq)]
enum Step {
    Taken,
    Empty,
    NeedsCredits,
    NeedsBuffer,
}

pub struct Link {
    // Declared first, so that the NIC has stopped before the memory of `held` is released.
    pair: QueuePair,
    pub peer: Node,
    /// Carries nothing. Its end is the news of the peer's death.
    pub socket: TcpStream,
    /// Whether the transport comes back to this link in each turn.
    pub listed: bool,
    terms: Terms,
    credits: Credits,
    depth: usize,
    /// The counts of requests at the last completion, and at the last request for one.
    completed: u32,
    signalled: u32,
    /// Each with the count of requests at which it is free.
    held: VecDeque<(u32, Held)>,
    splitting: Option<Splitting>,
    reads_under_way: usize,
    /// Whether an ordered READ has been posted since the last fence.
    fence_due: bool,
    after_direct: bool,
    has_received: bool,
}

impl Link {
    pub fn new(peer: Node, pair: QueuePair, socket: TcpStream, depth: usize, terms: Terms) -> Self {
        Self {
            pair,
            peer,
            socket,
            listed: false,
            credits: Credits::new(terms.window),
            terms,
            depth,
            completed: 0,
            signalled: 0,
            held: VecDeque::with_capacity(depth),
            splitting: None,
            reads_under_way: 0,
            fence_due: false,
            after_direct: false,
            has_received: false,
        }
    }

    pub fn pair_number(&self) -> u32 {
        self.pair.number()
    }

    /// Posts one chain of what can be sent now. Returns whether more remains, in which case either
    /// something was posted or a completion is on its way.
    pub fn send(&mut self, job: &mut Shard, sender: &mut Sender) -> Result<bool, Fault> {
        let in_queue = self.pair.posted().wrapping_sub(self.completed) as usize;
        let room = (self.depth - in_queue).min(Chain::CAPACITY);
        let held = self.held.len();
        let mut step = Step::Taken;
        while step == Step::Taken && sender.chain.len() < room {
            step = self.take(job, sender);
        }
        if sender.chain.len() < room
            && let Some(note) = self.credits.bare(step == Step::NeedsCredits)
        {
            sender.chain.send_inline(&[], note);
        }
        if sender.chain.len() > 0 {
            // Only a completion frees what is held, and the slots of the send queue.
            let count = self.count(&sender.chain);
            let signal = self.held.len() > held
                || count.wrapping_sub(self.signalled) as usize >= self.depth / 2;
            if signal {
                self.signalled = count;
            }
            sender.costs.doorbells += 1;
            sender.costs.requests += sender.chain.len() as u64;
            self.pair.post(&mut sender.chain, signal).map_err(|error| self.fault(error))?;
        }
        Ok(step != Step::Empty || self.credits.answer_due())
    }

    /// The count of requests once `chain` has been posted.
    fn count(&self, chain: &Chain) -> u32 {
        self.pair.posted().wrapping_add(chain.len() as u32)
    }

    /// Adds at most one request to the chain.
    fn take(&mut self, job: &mut Shard, sender: &mut Sender) -> Step {
        if let Some(splitting) = self.splitting.take() {
            self.add_piece(splitting, &mut sender.chain);
            return Step::Taken;
        }
        let mut buffer = None;
        match job.peek_transfer(self.peer) {
            None => return Step::Empty,
            Some(Transfer::Frame(frame)) => {
                let len = frame.records().len();
                // A frame behind a transfer is likely its signal, and has nothing to wait for.
                if !self.credits.admits(len < SHORT_FRAME && !self.after_direct) {
                    return Step::NeedsCredits;
                }
                if len > self.pair.inline() {
                    let Some(free) = sender.free_buffers.pop() else { return Step::NeedsBuffer };
                    buffer = Some(free);
                }
            }
            Some(Transfer::Write(direct) | Transfer::Read(direct)) => {
                if direct.ordered && !self.credits.all_run() {
                    return Step::NeedsCredits;
                }
            }
        }
        let (direction, direct) = match job.pop_transfer(self.peer) {
            None => return Step::Empty,
            Some(Transfer::Frame(frame)) => {
                self.add_frame(frame.records(), buffer, sender);
                job.recycle(frame);
                return Step::Taken;
            }
            Some(Transfer::Write(direct)) => (Direction::Write, direct),
            Some(Transfer::Read(direct)) => (Direction::Read, direct),
        };
        self.add_piece(Splitting { direction, direct, posted: 0 }, &mut sender.chain);
        Step::Taken
    }

    fn add_frame(&mut self, records: &[u8], buffer: Option<usize>, sender: &mut Sender) {
        let note = self.credits.frame();
        match buffer {
            None => sender.chain.send_inline(records, note),
            Some(buffer) => {
                sender.chain.send(sender.buffers.fill(buffer, records), note);
                self.held.push_back((self.count(&sender.chain), Held::Buffer(buffer)));
            }
        }
        sender.costs.copied_bytes += records.len() as u64;
        self.after_direct = false;
        self.fence(false, &mut sender.chain);
    }

    fn add_piece(&mut self, Splitting { direction, direct, posted }: Splitting, chain: &mut Chain) {
        let all = direct.local.bytes();
        let piece = all.part(posted, (all.len() - posted).min(self.terms.max_message));
        let address = direct.remote_key.address.wrapping_add(posted as u64);
        let near = Span::new(piece, direct.local.keys().local);
        chain.transfer(direction, near, RemoteKey { address, ..direct.remote_key });
        match direction {
            Direction::Write => self.fence(direct.ordered && posted == 0, chain),
            Direction::Read => {
                self.reads_under_way += usize::from(posted == 0);
                self.fence_due |= direct.ordered;
            }
        }
        self.after_direct = true;
        let posted = posted + piece.len();
        if posted < all.len() {
            self.splitting = Some(Splitting { direction, direct, posted });
        } else {
            self.held.push_back((self.count(chain), Held::Direct(direction, direct)));
        }
    }

    /// Keeps the chain's last request, which may write far memory, behind the READs that need it.
    fn fence(&mut self, ordered: bool, chain: &mut Chain) {
        if (std::mem::take(&mut self.fence_due) || ordered) && self.reads_under_way > 0 {
            chain.fence();
        }
    }

    /// Releases what the first `count` requests held.
    pub fn sent(&mut self, count: u32, job: &mut Shard, sender: &mut Sender) -> Result<(), Fault> {
        self.completed = count;
        let reached = |(due, _): &mut (u32, Held)| count.wrapping_sub(*due) as i32 >= 0;
        while let Some((_, held)) = self.held.pop_front_when(reached) {
            match held {
                Held::Buffer(buffer) => sender.free_buffers.push(buffer),
                Held::Direct(direction, direct) => {
                    self.reads_under_way -= usize::from(direction == Direction::Read);
                    job.transferred(self.peer, direct)?;
                }
            }
        }
        Ok(())
    }

    /// Runs a message, and returns whether the peer waits for an answer.
    pub fn arrived(&mut self, arrival: Arrival, job: &mut Shard) -> Result<bool, Fault> {
        let (note, records) = (arrival.note, self.pair.contents(&arrival));
        self.has_received = true;
        let had_frame = !records.is_empty();
        if had_frame {
            job.receive(self.peer, records)?;
        }
        self.pair.repost(arrival).map_err(|error| self.fault(error))?;
        self.credits.received(note, had_frame)?;
        Ok(self.credits.answer_due())
    }

    pub fn failed(&self, failure: &Failure) -> Fault {
        let Terms { ends, advice, .. } = &self.terms;
        self.fault(match failure.is_silence() {
            // A link that has worked is addressed rightly.
            true if self.completed != 0 || self.has_received => format!(
                "its RDMA port does not answer any more, so it or the network is down ({failure}): \
                 {ends}"
            ),
            true => format!("its RDMA port does not answer ({failure}); {advice}: {ends}"),
            false => format!("its queue pair went into the error state ({failure}): {ends}"),
        })
    }

    pub fn fault(&self, cause: impl Display) -> Fault {
        Fault::Link { node: self.peer, cause: cause.to_string() }
    }
}
