//! How a job is cut into shards, and the memory that a node's ranks share with those shards.
//!
//! A rank can have a queue in each of [`SLOTS`] slots of each shard. Its first queue, which lies in
//! its queue segment, takes slot 0 of shard 0.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;

use super::mapping::Mapping;
use super::presence::Presence;
use super::ready::{ReadyHeader, ReadySet};
use crate::ShardId;

/// How many queues a rank can have on one shard.
pub const SLOTS: usize = 16;
/// Above this many bits, a request's token names the slot of the queue that awaits the answer.
pub const TOKEN_BITS: u32 = 24;

/// The shards of a job, which are the same on all of its nodes.
///
/// The first `width` carry records. As many again carry only the stripes of long transfers, so that
/// no record waits behind those. The two shards at each place share an engine and a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "saved", derive(serde::Serialize, serde::Deserialize))]
pub struct Sharding {
    /// How many shards carry records.
    pub width: usize,
    /// How many more carry stripes: `width`, or none.
    pub stripes: usize,
}

impl Sharding {
    /// The most engines of a node that one job uses.
    pub const MAX_WIDTH: usize = 32;
    /// One shard, as in a job on one node or with a part of release 0.1.
    pub const SINGLE: Self = Self { width: 1, stripes: 0 };

    /// That of a job of `nodes` nodes, which have agreed on `width`.
    pub fn new(width: usize, nodes: usize) -> Self {
        if nodes == 1 { Self::SINGLE } else { Self { width, stripes: width } }
    }

    /// The number of shards.
    pub fn count(self) -> usize {
        self.width + self.stripes
    }

    /// Every shard, in order.
    pub fn iter(self) -> impl Iterator<Item = ShardId> {
        (0..self.count() as u32).map(ShardId)
    }

    /// The home of the rank at `position` on its node. That shard carries its default context, and
    /// is the only one to write its inbox.
    #[inline]
    pub fn home_of(self, position: usize) -> ShardId {
        ShardId((position % self.width) as u32)
    }
}

#[repr(C)]
struct Header {
    ready: ReadyHeader,
    presence: Presence,
}

/// For each shard of a job on one node, its [`ReadySet`] and its engine's [`Presence`].
///
/// The queue in `slot` of the rank at `position` has the bit `slot * ranks + position`.
pub struct ShardTable {
    mapping: Mapping,
    words: usize,
}

impl ShardTable {
    /// The length of the table for `sharding` on a node of `ranks`.
    pub fn len_for(sharding: Sharding, ranks: usize) -> usize {
        sharding.count() * Self::entry_len(Self::words(ranks))
    }

    /// Maps such a table. Zero is its first state.
    pub fn map(memfd: impl AsFd, sharding: Sharding, ranks: usize) -> io::Result<Self> {
        let mapping = Mapping::new(memfd)?;
        if mapping.bytes().len() < Self::len_for(sharding, ranks) {
            return Err(io::Error::other("the table of shards is too short"));
        }
        Ok(Self { mapping, words: Self::words(ranks) })
    }

    /// The ready queues of `shard`.
    #[inline]
    pub fn ready(&self, shard: ShardId) -> ReadySet<'_> {
        let (header, words) = self.entry(shard);
        ReadySet { header: &header.ready, words }
    }

    /// Where the engine of `shard` polls.
    #[inline]
    pub fn presence(&self, shard: ShardId) -> &Presence {
        &self.entry(shard).0.presence
    }

    /// A whole number of the header's alignment.
    fn words(ranks: usize) -> usize {
        (SLOTS * ranks).div_ceil(64).next_multiple_of(align_of::<Header>() / 8)
    }

    #[inline]
    fn entry_len(words: usize) -> usize {
        size_of::<Header>() + 8 * words
    }

    #[inline]
    fn entry(&self, shard: ShardId) -> (&Header, &[AtomicU64]) {
        let len = Self::entry_len(self.words);
        let header = self.mapping.bytes().part(shard.index() * len, len).as_ptr().cast::<Header>();
        // SAFETY: `part` has checked the entry, whose offset in the page-aligned mapping is a
        // multiple of the header's alignment. All of it is atomic, so any bits are valid.
        unsafe { (&*header, std::slice::from_raw_parts(header.add(1).cast(), self.words)) }
    }
}
