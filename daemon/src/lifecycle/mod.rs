//! The lifecycles of a node's jobs: state machines with no I/O and no clock.
//!
//! Clients' requests, peers' messages and [`Event`]s go into the [`Registry`], and [`Action`]s come
//! out. Whoever drives it carries out all actions, in order, before the next input. Ids are never
//! used twice, and an input or an action that names something which is gone is ignored.

mod action;
mod context;
mod ending;
mod home;
mod job;
mod links;
mod outage;
mod quota;
mod ranks;
mod registry;
mod rejoin;
mod saved;
mod status;

use serde::{Deserialize, Serialize};
use weft_proto::control::attach::Abort;
use weft_proto::{Node, ShardId};

pub use action::{Action, EndRequest, Event, LinkEnd, Notice, PeerRole, Plan, Task};
pub use context::Config;
pub use job::{Layout, Lifecycle};
pub use quota::{Charge, Usage};
pub use ranks::{Memfd, SegmentEntry};
pub use registry::{Client, Received, Registry};

/// A job's number on this node, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// A connection from an application or a launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClientId(pub u64);

/// A connection to another daemon. Later ones have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PeerId(pub u64);

/// One of a job's links, as this node names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LinkId {
    /// The node at its other end.
    pub node: Node,
    /// The shard at both ends.
    pub shard: ShardId,
}

/// The verdict on a job that failed for `reason`.
pub fn failure(reason: impl Into<String>) -> Abort {
    Abort { status: 1, reason: reason.into(), lost_rank: None }
}
