//! A shard: the protocol between the command queues of a job's local ranks and its links.
//!
//! It does no I/O, reads no clock and knows nothing of scheduling. An engine calls [`Shard::turn`];
//! a fabric takes what is to be sent with [`Shard::pop_transfer`] and brings what arrives to
//! [`Shard::receive`]. Whatever arrives is consumed at once, so no rank can hold up a link. Every
//! error ends this job and nothing else.

mod backlog;
mod capabilities;
mod commands;
mod counters;
mod execute;
mod fault;
mod flow;
mod frame;
mod links;
mod parked;
mod queues;
mod ranks;
mod segments;
mod teams;

use std::collections::VecDeque;
use std::io;
use std::mem::take;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_proto::wire::record::{Extent, Record};
use weft_proto::{Address, Node, Rank, Roster};

pub use capabilities::Capabilities;
pub use counters::{Counters, LinkCounters};
pub use fault::Fault;
pub use frame::Frame;
pub use links::{LinkNews, RemoteKey, Transfer, ZeroCopy};
pub use queues::Place;
pub use teams::TeamStatus;

use crate::memory::{Mapper, Memory, Region};
use crate::state::{Encoded, providing};
use flow::Flow;
use links::Links;
use parked::Parked;
use ranks::LocalRanks;

/// What a shard needs from the control thread.
pub enum Need {
    /// No peer will touch this withdrawn segment again, so it may be deregistered.
    Release(Arc<Memory>),
    /// The link to this node is wanted, or has changed.
    Link(Node, LinkNews),
}

/// What a shard has done, by which its engine schedules it.
pub struct Activity {
    /// The bytes of commands and of peers' records that it has handled.
    pub bytes: usize,
    /// Whether a rank has had an answer, a message or a write.
    pub notified: bool,
}

/// One engine's part of a job on this node.
#[derive(Serialize, Deserialize)]
pub struct Shard {
    #[serde(skip, default = "crate::state::provided")]
    roster: Arc<Roster>,
    node: Node,
    ranks: LocalRanks,
    links: Links,
    counters: Counters,
    /// None if the job has a part of release 0.1.
    flow: Option<Flow>,
    parked: Parked,
    teams: teams::Teams,
    withdrawals: Vec<segments::Withdrawal>,
    #[serde(skip)]
    needs: VecDeque<Need>,
    #[serde(skip)]
    handled_bytes: usize,
    /// The place among the polled queues of the one that is drained first in the next turn.
    #[serde(skip)]
    first_served: usize,
    /// Holds the private copy of a command that this daemon runs itself. A turn takes it out.
    #[serde(skip)]
    scratch: Option<Frame>,
}

impl Shard {
    /// The part of a job on `node`, whose ranks have the queue segments `queues`, in rank order.
    pub fn new(
        roster: Arc<Roster>,
        node: Node,
        queues: Vec<Arc<Memory>>,
        fabric: Capabilities,
    ) -> Result<Self, Fault> {
        Ok(Self {
            ranks: LocalRanks::new(roster.clone(), node, queues)?,
            links: Links::new(roster.clone(), fabric),
            counters: (0..roster.nodes()).map(|_| LinkCounters::default()).collect(),
            teams: teams::Teams::new(roster.ranks_on(node).len()),
            roster,
            node,
            flow: None,
            parked: Parked::default(),
            withdrawals: Vec::new(),
            needs: VecDeque::new(),
            handled_bytes: 0,
            first_served: 0,
            scratch: Some(Frame::new()),
        })
    }

    /// The shard that was `saved` between two turns. The arguments are those that it was made with.
    pub fn restore(
        saved: &Encoded,
        roster: Arc<Roster>,
        fabric: Capabilities,
        place: Option<Place>,
        mapper: Mapper,
    ) -> io::Result<Self> {
        let mut shard: Self = providing(roster, || {
            providing(fabric, || providing(place, || providing(mapper, || saved.decode())))
        })?;
        shard.teams.recount();
        Ok(shard)
    }

    /// This node.
    pub fn node(&self) -> Node {
        self.node
    }

    /// The job's traffic with each node, which any thread may read.
    pub fn counters(&self) -> Counters {
        self.counters.clone()
    }

    /// Does a bounded amount of the ranks' work, and returns whether there was any. It stops taking
    /// a rank's commands once it has `command_bytes` of them.
    pub fn turn(&mut self, command_bytes: usize) -> Result<bool, Fault> {
        self.ranks.queues.update_polled();
        let worked = self.advance_teams()?
            | self.flow.as_mut().map_or(Ok(false), |it| it.origin.advance(&mut self.links))?
            | self.drain_commands(command_bytes)?
            | self.retry_parked()?
            | self.refill_inboxes()?;
        self.check_held()?;
        self.ranks.wake();
        self.ranks.queues.had_work |= worked;
        Ok(worked)
    }

    /// Wakes the ranks that have news, if no turn is to follow.
    pub fn wake_ranks(&mut self) {
        self.ranks.wake();
    }

    /// What it has done since the last call.
    pub fn take_activity(&mut self) -> Activity {
        Activity { bytes: take(&mut self.handled_bytes), notified: take(&mut self.ranks.notified) }
    }

    /// The next thing that it needs from the control thread.
    pub fn pop_need(&mut self) -> Option<Need> {
        let wanted = self.links.wanted.pop().map(|node| Need::Link(node, LinkNews::Wanted));
        wanted.or_else(|| self.needs.pop_front())
    }

    /// Runs whole `records` from `node`, which lie 8-byte aligned in the daemon's own memory.
    pub fn receive(&mut self, node: Node, mut records: &[u8]) -> Result<(), Fault> {
        self.count_received(node, records.len());
        self.handled_bytes += records.len();
        self.ranks.queues.had_work = true;
        while !records.is_empty() {
            self.execute(node, Record::take(&mut records)?)?;
        }
        self.ranks.wake();
        self.check_held()
    }

    /// Counts bytes from `node`. A fabric does so for the writes that it receives itself.
    #[inline]
    pub fn count_received(&self, node: Node, bytes: usize) {
        self.counters[node.index()].bytes_received.add(bytes);
    }

    /// The memory into which a fabric without RDMA receives a peer's write.
    pub fn locate(&self, address: Address, len: usize) -> Result<Region, Fault> {
        self.ranks.segment(address)?.region(address, len)
    }

    /// Reports that a write into memory from [`Self::locate`] has arrived.
    pub fn write_arrived(&mut self, rank: Rank) -> Result<(), Fault> {
        self.stored(self.ranks.position(rank)?);
        self.ranks.wake();
        Ok(())
    }
}

/// A segment that a rank has added.
#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    /// Its pages.
    #[serde(with = "crate::memory::saved")]
    pub memory: Arc<Memory>,
    /// What other ranks learn of it. Its length is at most the memory's.
    pub extent: Extent,
}
