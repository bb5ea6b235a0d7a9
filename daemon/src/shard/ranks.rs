//! The ranks on this node: their queues, their segments, and what is delivered to them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_proto::shm::bell::{Doorbell, Interest};
use weft_proto::shm::queue::{self, Queue, Writer};
use weft_proto::wire::flow::Request;
use weft_proto::wire::record::{Body, Extent, Malformed, Record};
use weft_proto::{Address, Node, Rank, Roster, SegmentId};

use super::backlog::Backlog;
use super::flow::Class;
use super::queues::Queues;
use super::segments::{LocalSegment, Segments};
use super::{Fault, Segment, Shard};
use crate::memory::Memory;

/// A queue segment whose length has been checked.
#[derive(Serialize, Deserialize)]
pub(super) struct QueueMemory(#[serde(with = "crate::memory::saved")] Arc<Memory>);

impl QueueMemory {
    #[inline]
    pub fn view(&self) -> Queue<'_> {
        Queue::new(self.0.bytes()).expect("checked when the job began")
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct LocalRank {
    pub rank: Rank,
    pub queue: QueueMemory,
    pub segments: Segments,
    inbox: Writer,
    /// Messages that the inbox had no room for.
    backlog: Backlog,
    /// What it has been notified of since it was last woken. It is woken before every save.
    #[serde(skip)]
    events: Interest,
}

#[derive(Serialize, Deserialize)]
pub(super) struct LocalRanks {
    #[serde(skip, default = "crate::state::provided")]
    roster: Arc<Roster>,
    node: Node,
    pub all: Vec<LocalRank>,
    pub queues: Queues,
    /// The positions of those with events, so that a batch of records wakes each rank once.
    #[serde(skip)]
    to_wake: Vec<usize>,
    pub backlog_bytes: usize,
    /// Whether a rank has been notified of anything but room in its queue.
    #[serde(skip)]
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
                backlog: Backlog::default(),
                events: Interest::NONE,
            })
        };
        let all: Vec<_> = roster.ranks_on(node).iter().map(local).collect::<Result<_, Fault>>()?;
        let mut queues = Queues::new(all.len());
        for (position, LocalRank { rank, queue, .. }) in all.iter().enumerate() {
            queues.add((*rank, position), 0, queue.0.clone())?;
        }
        Ok(Self {
            roster,
            node,
            all,
            queues,
            to_wake: Vec::new(),
            backlog_bytes: 0,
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
            let events = std::mem::take(&mut local.events);
            self.notified |= events != Interest::ROOM;
            local.queue.view().control().bell.0.ring(events);
        }
    }

    /// Completes a request of `rank` with `data`, which is no longer than a record's tail.
    #[inline]
    pub fn answer(&mut self, rank: Rank, token: u64, data: &[u8]) -> Result<(), Fault> {
        let position = self.position(rank)?;
        self.queues.answer(position, token, data)?;
        self.notify(position, Interest::EVENT);
        Ok(())
    }

    /// Puts a message into its rank's inbox, or behind those that wait for room there. Returns
    /// whether it is in the inbox.
    pub fn deliver(&mut self, message: Record) -> Result<bool, Fault> {
        let position = self.position(message.header.rank)?;
        if self.queues.place.as_ref().is_some_and(|it| it.sharding.home_of(position) != it.shard) {
            return Err(Malformed::new("the target of a message", message.header.rank.0).into());
        }
        let LocalRank { queue, inbox, backlog, .. } = &mut self.all[position];
        if backlog.is_empty()
            && inbox.copy_in(queue.view().inbox(), message.header, &[message.contents])
        {
            self.notify(position, Interest::EVENT);
            return Ok(true);
        }
        backlog.push(message);
        self.backlog_bytes += message.header.stride();
        Ok(false)
    }

    /// Those of the queues, and of the inboxes for which messages wait. Another shard may own any
    /// other inbox.
    fn doorbells(&self) -> impl Iterator<Item = &Doorbell> {
        let candidates = if self.backlog_bytes > 0 { &self.all[..] } else { &[] };
        let backlogged = candidates.iter().filter(|local| !local.backlog.is_empty());
        let inboxes = backlogged.map(|local| &local.queue.view().control().inbox_doorbell.0);
        self.queues.doorbells().chain(inboxes)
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

    /// Moves at most an inbox's worth, however fast the rank reads. Returns its bytes, and those of
    /// the requests in it.
    fn refill_inbox(&mut self) -> (usize, usize) {
        let (mut moved, mut requests) = (0, 0);
        while let Some(Record { header, contents }) = self.backlog.front()
            && moved < queue::INBOX
            && self.inbox.copy_in(self.queue.view().inbox(), header, &[contents])
        {
            moved += header.stride();
            requests += if header.kind == Request::KIND { header.stride() } else { 0 };
            self.backlog.pop();
        }
        (moved, requests)
    }
}

impl Shard {
    /// Moves waiting messages into the inboxes that have room, and returns whether any moved.
    #[inline]
    pub(super) fn refill_inboxes(&mut self) -> Result<bool, Fault> {
        let before = self.ranks.backlog_bytes;
        for position in 0..if before > 0 { self.ranks.all.len() } else { 0 } {
            if let (moved @ 1.., requests) = self.ranks.all[position].refill_inbox() {
                self.ranks.backlog_bytes -= moved;
                self.ranks.notify(position, Interest::EVENT);
                self.release(position, Class::Requests, requests)?;
            }
        }
        Ok(self.ranks.backlog_bytes < before)
    }

    /// Asks the ranks to ring the doorbell from now on. One more turn finds what came before.
    pub fn arm(&mut self) {
        self.ranks.queues.is_armed = true;
        self.ranks.doorbells().for_each(Doorbell::arm);
    }

    /// Tells the ranks that their queues are polled again.
    pub fn disarm(&mut self) {
        self.ranks.queues.is_armed = false;
        self.ranks.doorbells().for_each(Doorbell::disarm);
    }

    /// Tells this node's ranks that the job is over.
    pub fn end(&mut self, status: i32, reason: &str) {
        for local in &self.ranks.all {
            let control = local.queue.view().control();
            control.verdict.0.give(status, reason);
            control.bell.0.ring(Interest::ALL);
        }
    }
}
