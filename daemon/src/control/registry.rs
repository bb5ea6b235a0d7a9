//! What the control thread knows of a job.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::SystemTime;

use weft_proto::control::attach::Abort;
use weft_proto::control::peer::JobName;
use weft_proto::wire::record::Extent;
use weft_proto::{Node, Rank, Roster, SegmentId};

use super::quota::Charge;
use super::table::Key;
use crate::fabric::Domain;
use crate::memory::Memory;
use crate::shard::Counters;

/// One job.
pub struct Entry {
    pub name: JobName,
    pub program: String,
    pub created: SystemTime,
    /// The number of ranks; 0 until one has attached.
    pub size: u32,
    pub phase: Phase,
    pub meeting: Meeting,
    pub launcher: Option<Key>,
    /// Its ranks on this node.
    pub members: BTreeMap<Rank, Member>,
    /// How many of them have not left.
    pub staying: usize,
    /// Known once every rank has attached.
    pub layout: Option<Layout>,
    /// Present once an engine has the job.
    pub running: Option<Running>,
    /// The verdict to give unless a better one comes before the job's timer runs out.
    pub suspicion: Option<Abort>,
    pub _charge: Charge,
}

#[derive(Clone, PartialEq)]
pub enum Phase {
    /// Ranks are attaching.
    Gathering,
    /// The nodes are registering the ranks' queues.
    Preparing,
    Running,
    /// The engine is giving the job back. There is no verdict if every rank left in good order.
    Ending(Option<Abort>),
}

/// A daemon of a job as its home sees it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Site {
    Here,
    /// At the other end of this connection.
    Peer(Key),
}

/// This daemon's place in the star that a job's daemons form.
pub enum Meeting {
    Home(Home),
    /// The connection to the home.
    Away(Key),
}

#[derive(Default)]
pub struct Home {
    pub arrivals: BTreeMap<Rank, Site>,
    /// The daemons that have ranks.
    pub sites: HashMap<Site, SiteFacts>,
    pub unprepared: BTreeSet<Site>,
    pub staying: BTreeSet<Site>,
}

pub struct SiteFacts {
    pub address: String,
    pub fabric: String,
}

/// A rank on this node.
pub struct Member {
    /// Its connection, until it leaves.
    pub client: Option<Key>,
    pub pid: i32,
    /// Whether it waits for an answer.
    pub asking: bool,
    /// By slot, the queue included.
    pub segments: HashMap<usize, Offered>,
    pub queue: Option<Arc<Memory>>,
}

/// A segment as neighbours open it.
pub struct Offered {
    pub id: SegmentId,
    pub memfd: Arc<OwnedFd>,
    pub extent: Extent,
    /// The length of the memfd, for which the user is charged.
    pub bytes: usize,
    pub _charges: [Charge; 2],
}

/// Where a job's ranks are.
pub struct Layout {
    pub roster: Arc<Roster>,
    /// Of each node; empty for a job that this daemon has to itself.
    pub addresses: Vec<SocketAddr>,
    /// None at a home that has no ranks.
    pub node: Option<Node>,
}

/// A job's share of this node.
pub struct Running {
    pub lane: usize,
    /// None for a job of one node.
    pub domain: Option<Arc<dyn Domain>>,
    pub spare_cores: bool,
    /// What comes with each rank's welcome; empty afterwards.
    pub descriptors: Vec<OwnedFd>,
    pub links: BTreeMap<Node, Link>,
    pub counters: Counters,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Dialled(Key),
    /// The lower node's dial has won, and is on its way.
    Awaited,
    Accepted(Key),
    Up,
}

impl Entry {
    pub fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Ending(_))
    }

    /// Names a node for people: "node 1 (10.0.0.2:7471, ranks 4-7)".
    pub fn describe(&self, node: Node) -> String {
        let place = self.layout.as_ref().and_then(|layout| {
            let ranks = layout.roster.ranks_on(node).iter().map(|rank| rank.0);
            Some((layout.addresses.get(node.index())?, crate::text::ranks(ranks)))
        });
        match place {
            Some((address, ranks)) => format!("node {node} ({address}, {ranks})"),
            None => format!("node {node}"),
        }
    }
}

/// The verdict on a job that failed for `reason`.
pub fn failure(reason: impl Into<String>) -> Abort {
    Abort { status: 1, reason: reason.into(), lost_rank: None }
}
