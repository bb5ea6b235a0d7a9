//! The names of ranks, nodes, shards and segments.

use std::fmt;

use bytemuck::{Pod, Zeroable};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A process of a job, counted from 0.
    Rank
}
number! {
    /// A daemon that takes part in a job, counted from 0 in the order of their lowest ranks.
    Node
}
number! {
    /// One of a job's shards, counted from 0. It is linked to the same shard of the other nodes.
    ShardId
}
number! {
    /// A segment among those of one rank.
    ///
    /// The low bits are a slot, which is reused. The high bits count reuses, so that the name of a
    /// withdrawn segment does not reach its successor.
    SegmentId
}

impl Rank {
    /// The rank as an index.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl Node {
    /// The node as an index.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl ShardId {
    /// The shard that serves the ranks' first queues, and has the teams.
    pub const FIRST: Self = Self(0);

    /// The shard as an index.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    /// The segment's owner.
    pub rank: Rank,
    /// The segment.
    pub segment: SegmentId,
    /// Bytes from the start of the segment.
    pub offset: u64,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {} of segment {} of rank {}", self.offset, self.segment, self.rank)
    }
}
