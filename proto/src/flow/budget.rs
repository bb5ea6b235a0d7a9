//! How many bytes of one job may wait in one daemon, and the share of each rank and link.
//!
//! A share is never less than a few records, so the sums grow on very large nodes.

use crate::wire::record::MAX_LEN;

/// For this node's requests that wait for credit, and for the replies to them.
const REPLIES: usize = 128 << 20;
/// For requests from other nodes whose target does not poll.
const REQUESTS: usize = 64 << 20;
/// For accumulates from other nodes that wait for a lock.
const INCOMING_ACCUMULATES: usize = 32 << 20;
/// For this node's accumulates that wait for credit.
const OUTGOING_ACCUMULATES: usize = 32 << 20;
/// For the rounds of collectives that wait for other members.
const COLLECTIVES: usize = 96 << 20;

/// More standing credit than this would not keep a link any busier.
const MOST_STANDING: usize = 4 << 20;
/// The most that is asked for at once. So more accumulates need not wait for one target.
pub const LARGEST_BATCH: usize = 256 << 10;

/// How many requests each rank on a node of `ranks` may have unsettled.
pub(super) fn reservations(ranks: usize) -> usize {
    (REPLIES / MAX_LEN / ranks).max(8)
}

/// How many bytes of accumulates may wait for credit in each of `shards`.
pub fn outgoing_accumulates(shards: usize) -> usize {
    OUTGOING_ACCUMULATES / shards
}

/// How many bytes of rounds each rank on a node of `ranks` may have in its daemon.
pub fn rounds(ranks: usize) -> usize {
    COLLECTIVES / ranks
}

/// The most bytes of records that wait on a node of `ranks` whose job has `shards` for records.
pub fn held_records(ranks: usize, shards: usize) -> usize {
    let replies = ranks * reservations(ranks) * MAX_LEN;
    let incoming =
        Reserve::for_requests(ranks).bytes + shards * Reserve::for_accumulates(ranks, shards).bytes;
    replies + ranks * incoming + OUTGOING_ACCUMULATES
}

/// The room that one shard keeps for one class of records to one rank.
#[derive(Clone, Copy, Debug)]
pub struct Reserve {
    /// The sum of the credit that other nodes have, and of the records that have spent theirs.
    pub bytes: usize,
}

impl Reserve {
    /// For requests to a rank on a node of `ranks`. They all pass through one shard.
    #[inline]
    pub fn for_requests(ranks: usize) -> Self {
        Self::of(REQUESTS / ranks)
    }

    /// For accumulates to a rank on a node of `ranks`, in each of `shards`.
    #[inline]
    pub fn for_accumulates(ranks: usize, shards: usize) -> Self {
        Self::of(INCOMING_ACCUMULATES / ranks / shards)
    }

    fn of(share: usize) -> Self {
        Self { bytes: share.max(2 * MAX_LEN) }
    }

    /// The credit that each other node of a job of `nodes` starts with, and may keep unspent. Together
    /// they take less than half of the reserve.
    pub fn standing(self, nodes: usize) -> usize {
        (self.bytes / 2 / nodes).min(MOST_STANDING)
    }

    /// The most bytes of waiting records that a node asks credit for at once. It holds any record,
    /// and takes at most the other half.
    pub fn batch(self) -> usize {
        (self.bytes / 4).clamp(MAX_LEN, LARGEST_BATCH)
    }
}
