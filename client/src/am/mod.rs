//! Active messages: requests that run a handler on their target, and replies to them.
//!
//! To a neighbour they go through a ring in shared memory, and to another node through the daemons.
//! A request waits for room, and runs this rank's handlers meanwhile. A reply never waits for
//! another rank, so handlers cannot deadlock.

mod channel;
mod credit;
mod endpoint;
mod incoming;
mod neighbours;
mod outgoing;

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};

use weft_proto::shm::mapping::Mapping;
use weft_proto::shm::queue::{self, Reader};
use weft_proto::{Node, Rank, Roster};

pub use endpoint::{Draft, Endpoint};
pub use incoming::{Incoming, Payload};
pub(crate) use neighbours::commons_len;
pub use outgoing::Message;

use credit::Credits;
use endpoint::Endpoints;
use neighbours::Neighbours;

/// An endpoint of some rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    /// The rank.
    pub rank: Rank,
    /// The index of its endpoint.
    pub endpoint: u16,
}

impl From<Rank> for Peer {
    /// The rank's endpoint 0.
    #[inline]
    fn from(rank: Rank) -> Self {
        Self { rank, endpoint: 0 }
    }
}

/// A rank's state for active messages.
pub(crate) struct Messages {
    endpoints: Endpoints,
    neighbours: Neighbours,
    credits: Credits,
    inbox: Mutex<Reader>,
    /// Changes whenever handlers have run.
    pub deliveries: AtomicU32,
    /// Roughly how many requests have been sent.
    requests: AtomicU32,
}

impl Messages {
    pub fn new(roster: &Roster, node: Node, rank: Rank, commons: Arc<Mapping>) -> Self {
        let position = roster.position_on(node, rank).unwrap_or_default();
        Self {
            endpoints: Endpoints::new(),
            neighbours: Neighbours::new(commons, roster.ranks_on(node).len(), position),
            credits: Credits::new(roster.size()),
            inbox: Mutex::new(Reader::new(queue::INBOX)),
            deliveries: AtomicU32::new(0),
            requests: AtomicU32::new(0),
        }
    }

    #[inline]
    pub fn has_handlers(&self) -> bool {
        self.endpoints.has_handlers()
    }
}
