//! This rank's own segments: their registration with the daemon, and their look-up by address.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, PoisonError, RwLockReadGuard, RwLockWriteGuard};

use nix::libc;
use weft_proto::SegmentId;
use weft_proto::control::attach::{AddSegment, Ask, WithdrawSegment};
use weft_proto::wire::record::Extent;

use super::heap::Chunk;
use super::pages::outside;
use super::window::{Mapped, Window};
use crate::attachment::Attachment;
use crate::{Error, Result, Tracker};

#[derive(Default)]
pub(crate) struct OwnSegments {
    by_id: HashMap<SegmentId, Own>,
    /// The start and end of each segment, or of each part that it has not given up.
    by_address: BTreeMap<usize, (usize, SegmentId)>,
    slots_used: u32,
    free: Vec<SegmentId>,
}

struct Own {
    window: Window,
    /// The writes and reads that the daemon makes straight from and into it.
    transfers: Tracker,
}

impl OwnSegments {
    pub fn window(&self, id: SegmentId) -> Option<&Window> {
        self.by_id.get(&id).map(|own| &own.window)
    }

    /// The segment that holds all `len` bytes at `address`, their offset, and its transfers.
    pub fn find(&self, address: usize, len: usize) -> Option<(SegmentId, usize, Tracker)> {
        let (_, &(end, id)) = self.by_address.range(..=address).next_back()?;
        let Own { window, transfers } = &self.by_id[&id];
        (address.checked_add(len)? <= end)
            .then(|| (id, address - window.owner_address(), transfers.clone()))
    }

    /// Whether any segment has a byte at one of `addresses`.
    pub fn overlaps(&self, addresses: &Range<usize>) -> bool {
        let last = self.by_address.range(..addresses.end).next_back();
        last.is_some_and(|(_, &(end, _))| end > addresses.start)
    }

    /// Takes `addresses` out of the segment of `window`.
    fn cut(&mut self, window: &Window, addresses: &Range<usize>) {
        let (first, id) = (window.owner_address(), window.segment);
        let parts = self.by_address.range(first..=addresses.end).filter(|(_, it)| it.1 == id);
        for part in parts.map(|(&start, &(end, _))| start..end).collect::<Vec<_>>() {
            self.by_address.remove(&part.start);
            self.by_address.extend(outside(part, addresses).map(|it| (it.start, (it.end, id))));
        }
    }

    /// Undoes a [`Self::cut`], and makes one part of the `addresses` and the parts beside them.
    fn join(&mut self, id: SegmentId, addresses: &Range<usize>) {
        let before = self.by_address.range(..addresses.start).next_back();
        let before = before.filter(|(_, part)| **part == (addresses.start, id));
        let start = before.map_or(addresses.start, |(&start, _)| start);
        let has_after = self.by_address.get(&addresses.end).is_some_and(|part| part.1 == id);
        let after = has_after.then(|| self.by_address.remove(&addresses.end)).flatten();
        self.by_address.insert(start, after.unwrap_or((addresses.end, id)));
    }

    /// Makes the slot of `done` available again, under the name `next`. [`SegmentId::LISTING`] did
    /// not come from [`Self::take_id`], and its slot serves other segments only if no other is free.
    fn give_back(&mut self, done: SegmentId, next: SegmentId) {
        if done.slot() != SegmentId::LISTING.slot() {
            self.free.push(next);
        } else if done != SegmentId::LISTING {
            self.free.insert(0, next);
        }
    }

    fn take_id(&mut self) -> Result<SegmentId> {
        let listings = usize::from(self.by_id.contains_key(&SegmentId::LISTING));
        let held = self.slots_used as usize - self.free.len() + listings;
        Error::check_limit("the number of a rank's segments", held + 1, SegmentId::SLOTS - 1)?;
        let id = self.free.pop().unwrap_or_else(|| {
            self.slots_used += 1;
            SegmentId(self.slots_used)
        });
        Ok(if id == SegmentId::LISTING { id.successor() } else { id })
    }
}

impl Attachment {
    pub fn own_segments(&self) -> RwLockReadGuard<'_, OwnSegments> {
        self.segments.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn own_segments_mut(&self) -> RwLockWriteGuard<'_, OwnSegments> {
        self.segments.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Bytes of this rank that are open to the job: the untyped form of a [`Segment`](crate::Segment).
///
/// Dropping it withdraws them. An operation from another node that arrives later ends the job.
pub struct Registration {
    pub(super) attachment: Arc<Attachment>,
    window: Window,
    transfers: Tracker,
}

impl Registration {
    /// Registers a segment under `name`, or else under a free one.
    ///
    /// # Safety
    /// `len` bytes of `memfd` are mapped shared at `start` while `pages` lives, and never borrowed.
    pub(super) unsafe fn new(
        attachment: Arc<Attachment>,
        name: Option<SegmentId>,
        (memfd, start): (BorrowedFd, *mut u8),
        len: usize,
        pages: Arc<dyn Send + Sync>,
    ) -> Result<Self> {
        let segment = name.map_or_else(|| attachment.own_segments_mut().take_id(), Ok)?;
        let (owner_address, len) = (start.addr() as u64, len as u64);
        let add = Ask::AddSegment(AddSegment { segment: segment.0, owner_address, len });
        if let Err(error) = attachment.ask(add, &[memfd]) {
            attachment.own_segments_mut().give_back(segment, segment);
            return Err(error);
        }
        let mapped = Some(Mapped { start, pages, owner: attachment.queue.clone() });
        let extent = Extent { owner_address, len };
        let window =
            Window { rank: attachment.rank, segment, node: attachment.node, extent, mapped };
        let transfers = Tracker::new();
        let mut own = attachment.own_segments_mut();
        own.by_id.insert(segment, Own { window: window.clone(), transfers: transfers.clone() });
        own.by_address.insert(start.addr(), (start.addr() + len as usize, segment));
        drop(own);
        Ok(Self { attachment, window, transfers })
    }

    /// The window on the segment.
    #[inline]
    pub fn window(&self) -> &Window {
        &self.window
    }

    /// Stops taking `addresses` for a part of the segment, since other memory may come to lie there.
    pub(super) fn give_up(&self, addresses: &Range<usize>) {
        if !self.attachment.is_inherited() {
            self.attachment.own_segments_mut().cut(&self.window, addresses);
            // It fails only when the job has ended.
            let _ = self.attachment.wait_for_answers(&self.transfers);
        }
    }

    /// Undoes [`Self::give_up`].
    pub(super) fn take_back(&self, addresses: &Range<usize>) {
        self.attachment.own_segments_mut().join(self.window.segment, addresses);
    }
}

impl Chunk for Registration {
    fn start(&self) -> *mut u8 {
        self.window().as_ptr().expect("a rank's own segment is on its node")
    }

    /// Withdraws the segment and then frees its pages, which neighbours may still have mapped. A NIC
    /// lets go of them when the daemon has deregistered it.
    fn discard(self) {
        let (window, is_own) = (self.window.clone(), !self.attachment.is_inherited());
        drop(self);
        if let Some(bytes) = window.bytes().filter(|_| is_own) {
            // SAFETY: the window keeps the bytes mapped, and nobody has references into them. If the
            // call fails, the pages go with their last mapping.
            unsafe { libc::madvise(bytes.as_ptr().cast(), bytes.len(), libc::MADV_REMOVE) };
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let (attachment, segment) = (&self.attachment, self.window.segment);
        if attachment.is_inherited() {
            return;
        }
        let mut own = attachment.own_segments_mut();
        own.cut(&self.window, &(0..self.window.owner_address() + self.window.size()));
        own.by_id.remove(&segment);
        drop(own);
        let withdrawn = attachment.wait_for_answers(&self.transfers).and_then(|()| {
            attachment.ask(Ask::WithdrawSegment(WithdrawSegment { segment: segment.0 }), &[])
        });
        if withdrawn.is_ok() {
            attachment.own_segments_mut().give_back(segment, segment.successor());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use weft_proto::{Node, Rank};

    use super::*;

    fn take_all(own: &mut OwnSegments) -> Vec<SegmentId> {
        std::iter::from_fn(|| own.take_id().ok()).collect()
    }

    #[test]
    fn every_slot_serves_but_no_segment_is_named_as_the_listing() {
        let ids = take_all(&mut OwnSegments::default());
        let slots: HashSet<_> = ids.iter().map(|id| id.slot()).collect();
        assert_eq!((ids.len(), slots.len()), (SegmentId::SLOTS - 1, SegmentId::SLOTS - 1));
        assert!(!ids.contains(&SegmentId::LISTING));
    }

    #[test]
    fn the_listing_keeps_its_slot_and_counts_against_the_limit() {
        let mut own = OwnSegments::default();
        for id in take_all(&mut own) {
            own.give_back(id, id.successor());
        }
        let (segment, extent) = (SegmentId::LISTING, Extent { owner_address: 0, len: 0 });
        let window = Window { rank: Rank(0), segment, node: Node(0), extent, mapped: None };
        own.by_id.insert(segment, Own { window, transfers: Tracker::new() });
        let ids = take_all(&mut own);
        assert_eq!(ids.len(), SegmentId::SLOTS - 2);
        assert!(ids.iter().all(|id| id.slot() != segment.slot()));

        own.by_id.remove(&segment);
        own.give_back(segment, segment.successor());
        assert_eq!(take_all(&mut own).len(), 1);
    }
}
