//! The ranks on this node: their queues, their segments, and what is delivered to them.

use std::collections::VecDeque;
use std::sync::Arc;

use weft_proto::shm::bell::Interest;
use weft_proto::shm::queue::{self, Queue, Writer};
use weft_proto::wire::record::{Extent, Malformed, Record};
use weft_proto::{Address, Node, Rank, Roster, SegmentId};

use super::queues::{CommandQueue, Queues};
use super::segments::{LocalSegment, Segments};
use super::{Fault, Frame, Segment};
use crate::memory::Memory;

/// A queue segment whose length has been checked.
pub(super) struct QueueMemory(Arc<Memory>);

impl QueueMemory {
    #[inline]
    pub fn view(&self) -> Queue<'_> {
        Queue::new(self.0.bytes()).expect("checked when the job began")
    }
}

pub(super) struct LocalRank {
    pub rank: Rank,
    pub queue: QueueMemory,
    pub segments: Segments,
    inbox: Writer,
    /// Messages that the inbox had no room for. The senders' windows bound them.
    backlog: VecDeque<Frame>,
    /// The bytes of the backlog's first frame that have been delivered.
    delivered: usize,
    /// What it has been notified of since it was last woken.
    events: Interest,
}

pub(super) struct LocalRanks {
    roster: Arc<Roster>,
    node: Node,
    pub all: Vec<LocalRank>,
    pub queues: Queues,
    /// The positions of those with events, so that a batch of records wakes each rank once.
    to_wake: Vec<usize>,
    backlog_frames: usize,
    /// Whether a rank has been notified of anything but room in its queue.
    pub notified: bool,
}

impl LocalRanks {
    pub fn new(roster: Arc<Roster>, node: Node, queues: Vec<Arc<Memory>>) -> Result<Self, Fault> {
        let mut queues = queues.into_iter();
        let local = |&rank| {
            let memory = queues.next().filter(|memory| Queue::new(memory.bytes()).is_some());
            let memory = memory.ok_or(Fault::ShortQueue(rank))?;
            let extent = Extent { owner_address: 0, len: queue::LEN as u64 };
            let mut segments = Segments::default();
            segments.insert(SegmentId::QUEUE, Segment { memory: memory.clone(), extent });
            Ok(LocalRank {
                rank,
                queue: QueueMemory(memory),
                segments,
                inbox: Writer::new(queue::INBOX),
                backlog: VecDeque::new(),
                delivered: 0,
                events: Interest::NONE,
            })
        };
        let all: Vec<_> = roster.ranks_on(node).iter().map(local).collect::<Result<_, Fault>>()?;
        let mut queues = Queues::new(all.len());
        for (position, LocalRank { rank, queue, .. }) in all.iter().enumerate() {
            let first = CommandQueue::new((*rank, position), queue.0.clone(), |memory| {
                Queue::new(memory).map(Queue::rings)
            });
            queues.insert(0, first?);
        }
        Ok(Self {
            roster,
            node,
            all,
            queues,
            to_wake: Vec::new(),
            backlog_frames: 0,
            notified: false,
        })
    }

    #[inline]
    pub fn position(&self, rank: Rank) -> Result<usize, Fault> {
        // An unused fault would have to be dropped, which is a call.
        match self.roster.position_on(self.node, rank) {
            Some(position) => Ok(position),
            None => Err(Fault::Misrouted(rank)),
        }
    }

    #[inline]
    pub fn segment(&self, address: Address) -> Result<&LocalSegment, Fault> {
        self.all[self.position(address.rank)?].segment(address)
    }

    #[inline]
    pub fn notify(&mut self, position: usize, events: Interest) {
        let local = &mut self.all[position];
        if local.events == Interest::NONE {
            self.to_wake.push(position);
        }
        local.events = local.events.and(events);
    }

    #[inline]
    pub fn wake(&mut self) {
        for position in self.to_wake.drain(..) {
            let local = &mut self.all[position];
            let events = std::mem::replace(&mut local.events, Interest::NONE);
            self.notified |= events != Interest::ROOM;
            local.queue.view().control().bell.0.ring(events);
        }
    }

    /// Completes a request of `rank` with `data`, which is no longer than a record's tail.
    pub fn answer(&mut self, rank: Rank, token: u64, data: &[u8]) -> Result<(), Fault> {
        let position = self.position(rank)?;
        self.queues.answer(position, token, data)?;
        self.notify(position, Interest::EVENT);
        Ok(())
    }

    /// Puts a message into its rank's inbox, or behind those that wait for room there.
    pub fn deliver(&mut self, message: Record) -> Result<(), Fault> {
        let position = self.position(message.header.rank)?;
        if self.queues.place.as_ref().is_some_and(|it| it.sharding.home_of(position) != it.shard) {
            return Err(Malformed::new("the target of a message", message.header.rank.0).into());
        }
        let LocalRank { queue, inbox, backlog, .. } = &mut self.all[position];
        if backlog.is_empty()
            && inbox.copy_in(queue.view().inbox(), message.header, &[message.contents])
        {
            self.notify(position, Interest::EVENT);
            return Ok(());
        }
        let frame = match backlog.back_mut() {
            Some(frame) if frame.has_room(message.header) => frame,
            _ => {
                self.backlog_frames += 1;
                backlog.push_back(Frame::new());
                backlog.back_mut().expect("one was just added")
            }
        };
        frame.push(message);
        Ok(())
    }

    /// Moves waiting messages into the inboxes that have room, and returns whether any moved.
    pub fn refill_inboxes(&mut self) -> Result<bool, Fault> {
        let mut worked = false;
        for position in 0..if self.backlog_frames > 0 { self.all.len() } else { 0 } {
            let local = &mut self.all[position];
            let frames = local.backlog.len();
            if local.refill_inbox()? {
                self.backlog_frames -= frames - local.backlog.len();
                self.notify(position, Interest::EVENT);
                worked = true;
            }
        }
        Ok(worked)
    }

    pub fn backlog_bytes(&self) -> usize {
        self.backlog_frames * Frame::CAPACITY
    }

    pub fn arm(&mut self) {
        self.queues.arm();
        self.backlogged().for_each(|local| local.queue.view().control().inbox_doorbell.0.arm());
    }

    pub fn disarm(&mut self) {
        self.queues.disarm();
        self.backlogged().for_each(|local| local.queue.view().control().inbox_doorbell.0.disarm());
    }

    /// The ranks for which messages wait. Another shard may own the inbox of any other.
    fn backlogged(&self) -> impl Iterator<Item = &LocalRank> {
        let candidates = if self.backlog_frames > 0 { &self.all[..] } else { &[] };
        candidates.iter().filter(|local| !local.backlog.is_empty())
    }

    pub fn end(&self, status: i32, reason: &str) {
        for local in &self.all {
            let control = local.queue.view().control();
            control.verdict.0.give(status, reason);
            control.bell.0.ring(Interest::ALL);
        }
    }
}

impl LocalRank {
    #[inline]
    pub fn segment(&self, address: Address) -> Result<&LocalSegment, Fault> {
        let Address { rank, segment, .. } = address;
        match self.segments.get(segment) {
            Some(local) => Ok(local),
            None => Err(Fault::NoSegment { rank, segment }),
        }
    }

    /// Moves at most an inbox's worth, however fast the rank reads.
    fn refill_inbox(&mut self) -> Result<bool, Fault> {
        let mut moved = 0;
        while let Some(frame) = self.backlog.front().filter(|_| moved < queue::INBOX) {
            let mut rest = &frame.records()[self.delivered..];
            let Record { header, contents } = Record::take(&mut rest)?;
            if !self.inbox.copy_in(self.queue.view().inbox(), header, &[contents]) {
                break;
            }
            moved += header.stride();
            self.delivered += header.stride();
            if rest.is_empty() {
                self.backlog.pop_front();
                self.delivered = 0;
            }
        }
        Ok(moved > 0)
    }
}
