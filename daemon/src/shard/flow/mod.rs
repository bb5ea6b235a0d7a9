//! Credits between daemons for the records that a rank can keep waiting: requests and accumulates.
//!
//! A record is sent only with credit for its target rank, and the credit is free again once the record
//! has left the target's daemon. docs/flow-control.md proves the bound, and that none waits for ever.

mod origin;
mod target;

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use weft_proto::flow::budget::{self, Reserve};
use weft_proto::wire::flow::Request;
use weft_proto::wire::record::{Accumulate, Body, Malformed};
use weft_proto::{Node, Roster};

pub(super) use origin::Origin;
pub(super) use target::Target;

use super::{Fault, Shard};

/// The most that a daemon keeps for a job that has a part of release 0.1, and so no credits.
const HELD_WITHOUT_CREDITS: usize = 256 << 20;

/// A kind of record that needs credit.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Class {
    Requests,
    Accumulates,
}

impl Class {
    const ALL: [Self; 2] = [Self::Requests, Self::Accumulates];

    #[inline]
    pub fn of(kind: u16) -> Option<Self> {
        match kind {
            Request::KIND => Some(Self::Requests),
            Accumulate::KIND => Some(Self::Accumulates),
            _ => None,
        }
    }

    fn decode(kind: u32) -> Result<Self, Malformed> {
        let class = u16::try_from(kind).ok().and_then(Self::of);
        class.ok_or(Malformed::new("the kind of a credit", kind))
    }

    fn code(self) -> u32 {
        [Request::KIND, Accumulate::KIND][self as usize].into()
    }

    /// That of each rank on `node`, in a job with `width` shards for records.
    fn reserve(self, roster: &Roster, node: Node, width: usize) -> Reserve {
        let ranks = roster.ranks_on(node).len();
        match self {
            Self::Requests => Reserve::for_requests(ranks),
            Self::Accumulates => Reserve::for_accumulates(ranks, width),
        }
    }
}

/// Both ends of a shard's credits.
#[derive(Serialize, Deserialize)]
pub(super) struct Flow {
    pub origin: Origin,
    pub target: Target,
    /// The most that the job's shards hold together while every rank and peer keeps to its credit.
    limit: usize,
    /// What this shard has added to their common count.
    #[serde(skip)]
    counted: usize,
}

impl Flow {
    pub fn new(roster: &Roster, node: Node, width: usize) -> Self {
        Self {
            origin: Origin::new(roster, width),
            target: Target::new(roster, node, width),
            limit: budget::held_records(roster.ranks_on(node).len(), width),
            counted: 0,
        }
    }
}

impl Shard {
    /// The bytes of records that wait here for credit, for a rank to poll, or for a lock.
    pub fn held_bytes(&self) -> usize {
        let waiting = self.flow.as_ref().map_or(0, |flow| flow.origin.waiting_bytes());
        waiting + self.parked.bytes + self.ranks.backlog_bytes
    }

    /// Ends a job that holds more than its credits allow.
    #[inline]
    pub(super) fn check_held(&mut self) -> Result<(), Fault> {
        let own = self.held_bytes();
        let (held, limit) = match (&mut self.flow, &self.ranks.queues.place) {
            (Some(Flow { counted, .. }), _) if *counted == own => return Ok(()),
            (Some(Flow { counted, limit, .. }), Some(place)) => {
                let change = own.wrapping_sub(std::mem::replace(counted, own));
                let all = place.held.fetch_add(change, Relaxed).wrapping_add(change);
                // Another shard may not have counted yet what it has just passed on.
                (all, *limit + *limit / 2)
            }
            _ => (own, HELD_WITHOUT_CREDITS),
        };
        if held > limit { Err(Fault::Overloaded { limit }) } else { Ok(()) }
    }
}
