//! This rank's own segments: their registration with the daemon, and their look-up by address.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, PoisonError, RwLockReadGuard, RwLockWriteGuard};

use weft_proto::SegmentId;
use weft_proto::control::attach::{AddSegment, Ask, WithdrawSegment};
use weft_proto::wire::record::Extent;

use super::heap::Chunk;
use super::pages::{Pages, populate};
use super::window::{Mapped, Window};
use crate::attachment::Attachment;
use crate::{Error, Result, Tracker};

#[derive(Default)]
pub(crate) struct OwnSegments {
    by_id: HashMap<SegmentId, Own>,
    by_address: BTreeMap<usize, SegmentId>,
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
        let (start, id) = self.by_address.range(..=address).next_back()?;
        let (own, offset) = (&self.by_id[id], address - start);
        (offset.checked_add(len)? <= own.window.size())
            .then(|| (*id, offset, own.transfers.clone()))
    }

    /// Whether any segment has a byte at one of `addresses`.
    pub fn overlaps(&self, addresses: &std::ops::Range<usize>) -> bool {
        let last = self.by_address.range(..addresses.end).next_back();
        last.is_some_and(|(start, id)| start + self.by_id[id].window.size() > addresses.start)
    }

    fn take_id(&mut self) -> Result<SegmentId> {
        if let Some(id) = self.free.pop() {
            return Ok(id);
        }
        let count = self.slots_used as usize + 1;
        Error::check_limit("the number of a rank's segments", count, SegmentId::SLOTS - 1)?;
        self.slots_used += 1;
        Ok(SegmentId(self.slots_used))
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
    attachment: Arc<Attachment>,
    window: Window,
    transfers: Tracker,
}

impl Registration {
    /// # Safety
    /// `len` bytes of `memfd` are mapped shared at `start` while `pages` lives, and never borrowed.
    pub(super) unsafe fn new(
        attachment: Arc<Attachment>,
        memfd: BorrowedFd,
        start: *mut u8,
        len: usize,
        pages: Arc<dyn Send + Sync>,
    ) -> Result<Self> {
        let segment = attachment.own_segments_mut().take_id()?;
        let (owner_address, len) = (start.addr() as u64, len as u64);
        let add = Ask::AddSegment(AddSegment { segment: segment.0, owner_address, len });
        if let Err(error) = attachment.ask(add, &[memfd]) {
            attachment.own_segments_mut().free.push(segment);
            return Err(error);
        }
        let mapped = Some(Mapped { start, pages, owner: attachment.queue.clone() });
        let extent = Extent { owner_address, len };
        let window =
            Window { rank: attachment.rank, segment, node: attachment.node, extent, mapped };
        let transfers = Tracker::new();
        let mut own = attachment.own_segments_mut();
        own.by_id.insert(segment, Own { window: window.clone(), transfers: transfers.clone() });
        own.by_address.insert(start.addr(), segment);
        drop(own);
        Ok(Self { attachment, window, transfers })
    }

    pub(super) fn of_pages(attachment: &Arc<Attachment>, pages: Arc<Pages>) -> Result<Self> {
        let (memfd, span) = (pages.memfd.as_fd(), pages.span);
        populate(memfd, span.len).map_err(Error::system("allocate a segment"))?;
        // SAFETY: the memfd is mapped there while `pages` lives, which gives out no references.
        unsafe { Self::new(attachment.clone(), memfd, span.as_ptr(), span.len, pages.clone()) }
    }

    /// The window on the segment.
    #[inline]
    pub fn window(&self) -> &Window {
        &self.window
    }
}

impl Chunk for Registration {
    fn start(&self) -> *mut u8 {
        self.window().as_ptr().expect("a rank's own segment is on its node")
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let (attachment, segment) = (&self.attachment, self.window.segment);
        if attachment.is_inherited() {
            return;
        }
        let mut own = attachment.own_segments_mut();
        own.by_address.remove(&self.window.owner_address());
        own.by_id.remove(&segment);
        drop(own);
        let withdrawn = attachment.wait_for_answers(&self.transfers).and_then(|()| {
            attachment.ask(Ask::WithdrawSegment(WithdrawSegment { segment: segment.0 }), &[])
        });
        if withdrawn.is_ok() {
            attachment.own_segments_mut().free.push(segment.successor());
        }
    }
}
