//! The names of ranks, nodes, shards and segments.

use bytemuck::{Pod, Zeroable};
use derive_more::Display;

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl $name {
            /// The number as an index.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

numbers! {
    /// A process of a job, counted from 0.
    Rank
    /// A daemon that takes part in a job, counted from 0 in the order of their lowest ranks.
    Node
    /// One of a job's shards, counted from 0. It is linked to the same shard of the other nodes.
    ShardId
}

impl ShardId {
    /// The shard that serves the ranks' first queues, and has the teams.
    pub const FIRST: Self = Self(0);
}

/// A segment among those of one rank.
///
/// The low bits are a slot, which is reused. The high bits count reuses, so that the name of a
/// withdrawn segment does not reach its successor.
#[derive(
    Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable,
)]
#[repr(transparent)]
pub struct SegmentId(pub u32);

impl SegmentId {
    /// How many segments a rank can hold at once.
    pub const SLOTS: usize = 4096;
    /// The segment that holds a rank's queue and staging area.
    pub const QUEUE: Self = Self(0);
    /// The one other name that is fixed, for a segment in which a rank lists some of its others.
    pub const LISTING: Self = Self(Self::SLOTS as u32 - 1);

    /// The segment's place in its rank's table.
    #[inline]
    pub const fn slot(self) -> usize {
        self.0 as usize % Self::SLOTS
    }

    /// The name of the next segment in this slot.
    #[inline]
    pub const fn successor(self) -> Self {
        Self(self.0.wrapping_add(Self::SLOTS as u32))
    }
}

/// A byte of a job's memory.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash, Pod, Zeroable)]
#[display("offset {offset} of segment {segment} of rank {rank}")]
#[repr(C)]
pub struct Address {
    /// The segment's owner.
    pub rank: Rank,
    /// The segment.
    pub segment: SegmentId,
    /// Bytes from the start of the segment.
    pub offset: u64,
}
