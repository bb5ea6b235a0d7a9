//! The segments of this node's ranks: range checks, descriptions for peers, and withdrawal.
//!
//! A peer learns a segment's key by asking for it. The segment stays registered until every peer
//! that asked has acknowledged its withdrawal, since a stale key would break the whole link.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_proto::control::peer::SegmentKeys;
use weft_proto::kernels::shape::{Shape, Walk};
use weft_proto::shm::mapping::Shared;
use weft_proto::wire::record::{
    Describe, Described, Location, Malformed, Patch, Registered, Withdraw,
};
use weft_proto::{Address, Node, Rank, SegmentId};

use super::{Fault, Need, Segment, Shard};
use crate::memory::{Keys, Memory, Region};

#[derive(Serialize, Deserialize)]
pub(super) struct LocalSegment {
    id: SegmentId,
    segment: Segment,
    described_to: BTreeSet<Node>,
}

/// One rank's segments, by slot.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Segments(Vec<Option<LocalSegment>>);

#[derive(Serialize, Deserialize)]
pub(super) struct Withdrawal {
    rank: Rank,
    id: SegmentId,
    #[serde(with = "crate::memory::saved")]
    memory: Arc<Memory>,
    awaited: BTreeSet<Node>,
}

impl Segments {
    pub fn insert(&mut self, id: SegmentId, segment: Segment) {
        if self.0.len() <= id.slot() {
            self.0.resize_with(id.slot() + 1, || None);
        }
        self.0[id.slot()] = Some(LocalSegment { id, segment, described_to: BTreeSet::new() });
    }

    #[inline]
    pub fn get(&self, id: SegmentId) -> Option<&LocalSegment> {
        self.0.get(id.slot())?.as_ref().filter(|local| local.id == id)
    }

    fn get_mut(&mut self, id: SegmentId) -> Option<&mut LocalSegment> {
        self.0.get_mut(id.slot())?.as_mut().filter(|local| local.id == id)
    }

    fn remove(&mut self, id: SegmentId) -> Option<LocalSegment> {
        self.0.get_mut(id.slot())?.take_if(|local| local.id == id)
    }
}

impl LocalSegment {
    /// The bytes that peers may use.
    #[inline]
    pub fn usable(&self) -> Shared<'_> {
        let all = self.segment.memory.bytes();
        all.part(0, all.len().min(self.segment.extent.len as usize))
    }

    #[inline]
    pub fn bytes(&self, address: Address, len: usize) -> Result<Shared<'_>, Fault> {
        self.usable()
            .get(address.offset as usize, len)
            .ok_or_else(|| self.out_of_range(address, len))
    }

    pub fn region(&self, address: Address, len: usize) -> Result<Region, Fault> {
        self.bytes(address, len)?;
        let region = Region::new(&self.segment.memory, address.offset as usize, len);
        region.ok_or_else(|| self.out_of_range(address, len))
    }

    /// A walk over `len` bytes of `patch`, all of which lie inside this segment.
    #[inline(never)]
    pub fn walk<'a>(
        &self,
        rank: Rank,
        patch: &Patch,
        shape: Shape<'a>,
        len: usize,
    ) -> Result<Walk<'a>, Fault> {
        let skip = patch.skip as usize;
        let measure = shape
            .measure()
            .filter(|measure| skip.checked_add(len).is_some_and(|end| end <= measure.len));
        let measure = measure.ok_or(Malformed::new("the position in a shape", skip))?;
        if !measure.fits(patch.base.offset as usize, self.usable().len()) {
            return Err(self.out_of_range(patch.base.of(rank), measure.len));
        }
        Ok(shape.walk(skip))
    }

    #[cold]
    fn out_of_range(&self, address: Address, len: usize) -> Fault {
        Fault::OutOfRange { address, len, size: self.usable().len() }
    }
}

impl Shard {
    /// Opens a segment of `rank` to the job. The caller has checked that its slot is free.
    pub fn add_segment(
        &mut self,
        rank: Rank,
        id: SegmentId,
        segment: Segment,
    ) -> Result<(), Fault> {
        let position = self.ranks.position(rank)?;
        self.ranks.all[position].segments.insert(id, segment);
        Ok(())
    }

    /// Closes a segment of `rank`. A [`Need::Release`] follows when no peer knows it any more.
    pub fn withdraw_segment(&mut self, rank: Rank, id: SegmentId) -> Result<(), Fault> {
        let position = self.ranks.position(rank)?;
        let local = self.ranks.all[position].segments.remove(id);
        let LocalSegment { segment: Segment { memory, .. }, described_to: awaited, .. } =
            local.ok_or(Fault::NoSegment { rank, segment: id })?;
        for &node in &awaited {
            self.links.send(node, rank, Withdraw { segment: Location::at(id, 0) }, 0)?;
        }
        if awaited.is_empty() {
            self.needs.push_back(Need::Release(memory));
        } else {
            self.withdrawals.push(Withdrawal { rank, id, memory, awaited });
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn withdrawn(&mut self, node: Node, rank: Rank, id: SegmentId) {
        let settled = self.withdrawals.extract_if(.., |withdrawal| {
            (withdrawal.rank, withdrawal.id) == (rank, id)
                && withdrawal.awaited.remove(&node)
                && withdrawal.awaited.is_empty()
        });
        self.needs.extend(settled.map(|withdrawal| Need::Release(withdrawal.memory)));
    }

    /// The segments that `node` may still name, with their keys on `rail`.
    pub(super) fn keys_known_to(&self, node: Node, rail: usize) -> Vec<SegmentKeys> {
        let open = self.ranks.all.iter().flat_map(|local| {
            let segments = local.segments.0.iter().flatten();
            segments.map(|it| (local.rank, it.id, &it.segment.memory, &it.described_to))
        });
        let withdrawn = self.withdrawals.iter().map(|it| (it.rank, it.id, &it.memory, &it.awaited));
        let known = withdrawn.chain(open).filter(|(.., nodes)| nodes.contains(&node));
        let keys = known.map(|(Rank(rank), SegmentId(segment), memory, _)| {
            let address = memory.bytes().as_ptr().addr() as u64;
            let Keys { remote: key, relaxed_remote: relaxed_key, .. } = memory.keys(rail);
            SegmentKeys { rank, segment, address, key, relaxed_key }
        });
        keys.collect()
    }

    #[inline(never)]
    pub(super) fn describe(
        &mut self,
        node: Node,
        rank: Rank,
        request: Describe,
    ) -> Result<(), Fault> {
        let Describe { segment: Location { segment: id, .. }, reply } = request;
        let position = self.ranks.position(rank)?;
        let Some(local) = self.ranks.all[position].segments.get_mut(id) else {
            return self.links.answer(node, reply, 0).map(drop);
        };
        local.described_to.insert(node);
        let Segment { memory, extent } = &local.segment;
        // Only a NIC has a use for the daemon's addresses.
        let offset =
            if self.links.fabric.rdma_read { memory.bytes().as_ptr().addr() as u64 } else { 0 };
        let keys = memory.keys(self.links.rail(node));
        let segment = Registered { segment: id, key: keys.remote, offset };
        let relaxed_key = keys.relaxed_remote.to_le_bytes();
        let described = Described { segment, extent: *extent, reply };
        self.links.send(node, rank, described, relaxed_key.len())?.copy_from_slice(&relaxed_key);
        Ok(())
    }
}
