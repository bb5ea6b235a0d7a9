//! Windows: any rank's segment, resolved so that an operation on it needs no look-up.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use weft_proto::shm::bell::Interest;
use weft_proto::shm::mapping::Shared;
use weft_proto::shm::queue::Control;
use weft_proto::wire::record::Extent;
use weft_proto::{Node, Rank, SegmentId};

use crate::attachment::QueueSegment;

/// A handle on one segment of any rank. Opening one costs a round trip, so keep it.
#[derive(Clone)]
pub struct Window {
    pub(crate) rank: Rank,
    pub(crate) segment: SegmentId,
    pub(crate) node: Node,
    pub(crate) extent: Extent,
    pub(crate) mapped: Option<Mapped>,
}

/// A segment of this node, in this process's memory.
#[derive(Clone)]
pub(crate) struct Mapped {
    pub start: *mut u8,
    /// Keeps the segment's pages mapped at `start`.
    pub pages: Arc<dyn Send + Sync>,
    pub owner: Arc<QueueSegment>,
}

// SAFETY: `pages` keeps the pointer valid on any thread.
unsafe impl Send for Mapped {}
// SAFETY: the memory is never borrowed, and other processes write it concurrently anyway.
unsafe impl Sync for Mapped {}

impl Mapped {
    /// Wakes the owner if it sleeps on its memory.
    #[inline]
    pub fn written(&self) {
        self.owner.control().bell.0.ring_unfenced(Interest::MEMORY);
    }
}

impl Window {
    /// The segment's owner.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The segment's name.
    #[inline]
    pub fn segment(&self) -> SegmentId {
        self.segment
    }

    /// The bytes in the segment.
    #[inline]
    pub fn size(&self) -> usize {
        self.extent.len as usize
    }

    /// Where the segment starts in its owner's process.
    #[inline]
    pub fn owner_address(&self) -> usize {
        self.extent.owner_address as usize
    }

    /// Where the segment starts in this process, if it is on this node. The pointer is valid for as
    /// long as the window lives.
    #[inline]
    pub fn as_ptr(&self) -> Option<*mut u8> {
        self.mapped.as_ref().map(|mapped| mapped.start)
    }

    /// All of the segment, if it is on this node.
    #[inline]
    pub(crate) fn bytes(&self) -> Option<Shared<'_>> {
        // SAFETY: `pages` keeps that many bytes mapped, and nobody has references into them.
        self.as_ptr().map(|start| unsafe { Shared::from_raw(start, self.size()) })
    }
}

/// A window on this node, reduced to what lets a C entry point try the usual case in a few loads.
/// Its first three fields are GASNet's `struct weft_gex_mapping`, which programs have compiled in.
#[doc(hidden)]
#[derive(Default)]
#[repr(C)]
pub struct Shortcut {
    /// 0 until it is opened, and for ever if the window is on another node.
    len: AtomicUsize,
    owner_address: AtomicUsize,
    start: AtomicPtr<u8>,
    owner: AtomicPtr<Control>,
}

impl Shortcut {
    /// A shortcut that is not open, so that every access takes the general path.
    pub const fn closed() -> Self {
        let (start, owner) = (AtomicPtr::new(null_mut()), AtomicPtr::new(null_mut()));
        Self { len: AtomicUsize::new(0), owner_address: AtomicUsize::new(0), start, owner }
    }

    /// Leads to `window` from now on, if that is on this node.
    ///
    /// # Safety
    /// The window must outlive the shortcut's use, and be the only one that it is opened on.
    pub unsafe fn open(&self, window: &Window) {
        // SAFETY: the window outlives every use of the shortcut, and no other is opened on it.
        unsafe { self.open_part(window, 0..window.size()) }
    }

    /// As [`Self::open`], for those of the window's bytes that lie in `part`.
    ///
    /// # Safety
    /// The window must outlive the shortcut's use, and be the only one that it is opened on.
    #[inline]
    pub unsafe fn open_part(&self, window: &Window, part: Range<usize>) {
        // Only the general path counts for a profile.
        if let (Some(Mapped { start, owner, .. }), 0, false) =
            (&window.mapped, self.len.load(Ordering::Relaxed), crate::profile::is_on())
        {
            self.owner_address.store(window.owner_address() + part.start, Ordering::Relaxed);
            self.start.store(start.wrapping_add(part.start), Ordering::Relaxed);
            self.owner.store(std::ptr::from_ref(owner.control()).cast_mut(), Ordering::Relaxed);
            self.len.store((part.start..part.end.min(window.size())).len(), Ordering::Release);
        }
    }

    /// Grants nothing from now on.
    pub fn close(&self) {
        self.len.store(0, Ordering::Release);
    }

    /// The `len` bytes at `offset`, if an operation on them needs nothing but the access itself: they
    /// are in range, the job runs, and their owner does not sleep on its memory.
    #[inline(always)]
    pub fn plain(&self, offset: usize, len: usize) -> Option<Shared<'_>> {
        let size = self.len.load(Ordering::Acquire);
        (len > 0 && offset.checked_add(len)? <= size).then_some(())?;
        // SAFETY: the size is not 0, so the shortcut is open and its window keeps both mapped.
        unsafe {
            let owner = &*self.owner.load(Ordering::Relaxed);
            let bytes = Shared::from_raw(self.start.load(Ordering::Relaxed).add(offset), len);
            (!owner.bell.0.is_awaited(Interest::MEMORY) && !owner.verdict.0.is_given())
                .then_some(bytes)
        }
    }
}
