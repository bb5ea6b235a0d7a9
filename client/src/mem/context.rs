//! The methods of [`Context`] that make segments and open them.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use weft_proto::shm::mapping::{Mapping, Shared};
use weft_proto::wire::record::{Describe, Extent, Location};
use weft_proto::{Rank, SegmentId};

use super::heap::Heap;
use super::mirror::COMMON;
use super::pages::{HugePages, Pages, page_size};
use super::pointer::{GlobalPtr, Remote};
use super::registration::Registration;
use super::segment::Segment;
use super::window::{Mapped, Window};
use crate::mutex::lock;
use crate::profile::measured;
use crate::{Context, Error, Result};

/// A smaller segment is not worth the risk of being killed when one of its pages is first touched.
const LEAST_LAZY: usize = 16 << 20;

/// When a segment gets its pages.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Commit {
    Now,
    /// As they are touched, if it is large and the fabric need not pin them.
    Lazily,
}

impl Context {
    /// Makes a segment of `count` elements. Other ranks take no part.
    #[track_caller]
    pub fn segment<T: Pod>(&self, count: usize) -> Result<Segment<T>> {
        measured!("segment", {
            let registration = self.register_new(count.saturating_mul(size_of::<T>()))?;
            Ok(Segment { registration, count, element: PhantomData })
        })
    }

    /// Makes a global pointer usable. It costs a round trip, so keep the result.
    #[track_caller]
    pub fn open<T>(&self, start: GlobalPtr<T>) -> Result<Remote<T>> {
        measured!("open", {
            Ok(Remote { window: self.window(start.rank(), start.address().segment)?, start })
        })
    }

    /// Makes a segment of `len` zero bytes, aligned to a page.
    pub fn register_new(&self, len: usize) -> Result<Registration> {
        self.register_zeros(len, Commit::Now)
    }

    /// As [`Self::register_new`], but a segment of 16 MiB or more takes its pages only as they are
    /// touched, unless the fabric has to pin them. So a lack of memory then kills some process.
    pub fn register_new_lazily(&self, len: usize) -> Result<Registration> {
        self.register_zeros(len, Commit::Lazily)
    }

    fn register_zeros(&self, len: usize, commit: Commit) -> Result<Registration> {
        let huge = self.huge_pages()?;
        let map = |(fd, _)| Mapping::new(&fd).map(|mapping| (fd, Arc::new(mapping)));
        let (fd, mapping) = huge
            .new_memfd(len.max(1))
            .and_then(map)
            .map_err(Error::system("allocate a segment"))?;
        // A core dump would allocate the untouched pages of a lazy segment.
        if commit == Commit::Now {
            mapping.include_in_core_dumps();
        }
        // SAFETY: the mapping is of that memfd, and lives as long as the windows that hold it.
        unsafe { self.commit((fd.as_fd(), mapping.bytes()), len, mapping.clone(), commit) }
    }

    fn commit_pages(&self, pages: Arc<Pages>, commit: Commit) -> Result<Registration> {
        let mapped = (pages.memfd.as_fd(), pages.bytes());
        // SAFETY: the memfd is mapped there while `pages` lives, which gives out no references.
        unsafe { self.commit(mapped, pages.span.len, pages.clone(), commit) }
    }

    /// Allocates the pages of `memfd`, and registers its first `len` bytes.
    ///
    /// # Safety
    /// All of it is mapped shared at `bytes` while `pages` lives, and never borrowed.
    unsafe fn commit(
        &self,
        (memfd, bytes): (BorrowedFd, Shared),
        len: usize,
        pages: Arc<dyn Send + Sync>,
        commit: Commit,
    ) -> Result<Registration> {
        let attachment = &self.attachment;
        // SAFETY: `len` bytes are mapped there while `pages` lives.
        let register = || unsafe { self.register(memfd, bytes.as_ptr(), len, pages.clone()) };
        // Pinning would have the daemon allocate the pages, at its own expense.
        if commit == Commit::Lazily && len >= LEAST_LAZY && attachment.welcome.fabric != "verbs" {
            match register() {
                Err(Error::Refused(cause)) if cause.contains("quota-lazy-bytes") => {}
                registered => return registered,
            }
        }
        let (huge, claimed) = (self.huge_pages()?, attachment.sync_slots.claimed_bytes());
        huge.commit(memfd, bytes, claimed).map_err(Error::system("allocate a segment"))?;
        register()
    }

    /// The kind for new segments. Release 0.1 takes no hugetlb pages.
    fn huge_pages(&self) -> Result<HugePages> {
        let is_current = self.attachment.queues.shards.is_current();
        let most = if is_current { HugePages::Reserved } else { HugePages::Transparent };
        Ok(HugePages::from_environment()?.min(most))
    }

    /// Makes a short segment of `len` zero bytes that is named [`SegmentId::LISTING`].
    #[doc(hidden)]
    pub fn register_listing(&self, len: usize) -> Result<Registration> {
        let (fd, mapping) =
            Mapping::create(c"weft-segment", len).map_err(Error::system("allocate a segment"))?;
        let (name, mapped) = (Some(SegmentId::LISTING), (fd.as_fd(), mapping.bytes().as_ptr()));
        // SAFETY: the mapping is of that memfd, and lives as long as the windows that hold it.
        unsafe { Registration::new(self.attachment.clone(), name, mapped, len, Arc::new(mapping)) }
    }

    /// Makes a segment of the first `len` bytes of `memfd`, which is sealed against shrinking.
    ///
    /// # Safety
    /// They must be mapped shared and writable at `start` until `pages` is dropped, and there must be
    /// no reference into them.
    pub unsafe fn register(
        &self,
        memfd: BorrowedFd,
        start: *mut u8,
        len: usize,
        pages: Arc<dyn Send + Sync>,
    ) -> Result<Registration> {
        // SAFETY: the caller keeps the memfd mapped there, and has no reference into it.
        unsafe { Registration::new(self.attachment.clone(), None, (memfd, start), len, pages) }
    }

    /// Makes a segment of `pages`. It fails, rather than wake the OOM killer, if the machine or
    /// this process's cgroup has no room for them.
    pub fn register_pages(&self, pages: Arc<Pages>) -> Result<Registration> {
        self.commit_pages(pages, Commit::Now)
    }

    /// As [`Self::register_pages`], and as lazily as [`Self::register_new_lazily`].
    pub fn register_pages_lazily(&self, pages: Arc<Pages>) -> Result<Registration> {
        self.commit_pages(pages, Commit::Lazily)
    }

    /// A heap that makes the same choices as that of every other rank's library.
    pub fn new_symmetric_heap<C>(&self) -> Heap<C> {
        let is_current = self.attachment.welcome.shards > 0;
        if is_current { Heap::frugal() } else { Heap::new() }
    }

    /// Makes a segment of new zero bytes with `layout`: a chunk for a [`Heap`].
    pub fn register_aligned(&self, layout: Layout) -> Result<Registration> {
        let pages = Pages::preferably_at(0, layout, self.huge_pages()?)?;
        self.register_pages(Arc::new(pages))
    }

    /// As [`Self::register_aligned`], at a place where neighbours can [mirror](Window::mirror) it.
    pub fn register_common(&self, layout: Layout) -> Result<Registration> {
        static USED: Mutex<usize> = Mutex::new(0);
        let (roster, node) = (self.roster(), self.node());
        let share = COMMON.len() / roster.ranks_on(node).len().next_power_of_two();
        let start =
            COMMON.start + share * roster.position_on(node, self.rank()).unwrap_or_default();
        let (mut used, len) = (lock(&USED), layout.size().saturating_add(layout.align()));
        let offset = if used.saturating_add(len) <= share { *used } else { 0 };
        let pages = Pages::preferably_at(start + offset, layout, self.huge_pages()?)?;
        let registration = self.register_pages(Arc::new(pages))?;
        *used = offset + len.next_multiple_of(layout.align());
        Ok(registration)
    }

    /// Opens a segment of any rank.
    pub fn window(&self, rank: Rank, segment: SegmentId) -> Result<Window> {
        self.open_window(rank, segment, false)
    }

    /// As [`Self::window`], but a neighbour's segment is mapped at the address that it has in its
    /// owner's process, if that is free. It is, as a rule, for one from [`Self::register_common`].
    pub fn mirrored_window(&self, rank: Rank, segment: SegmentId) -> Result<Window> {
        self.open_window(rank, segment, true)
    }

    fn open_window(&self, rank: Rank, segment: SegmentId, mirror: bool) -> Result<Window> {
        let attachment = &self.attachment;
        let node = attachment.node_of(rank)?;
        let missing = || Error::NoSegment { rank, segment };
        if segment == SegmentId::QUEUE {
            return Err(missing());
        }
        if rank == self.rank() {
            return attachment.own_segments().window(segment).cloned().ok_or_else(missing);
        }
        let Some(position) = self.roster().position_on(self.node(), rank) else {
            let extent = self.describe(rank, segment)?.ok_or_else(missing)?;
            return Ok(Window { rank, segment, node, extent, mapped: None });
        };
        let owner = attachment.neighbour(position)?.clone();
        let (mapping, opened) = attachment.map_neighbours(rank, segment, mirror)?;
        let len = opened.len.min(mapping.bytes().len() as u64);
        let extent = Extent { owner_address: opened.owner_address, len };
        let mapped = Mapped { start: mapping.bytes().as_ptr(), pages: Arc::new(mapping), owner };
        Ok(Window { rank, segment, node, extent, mapped: Some(mapped) })
    }

    /// A window on all of this process's memory but the first page, for this rank's use alone.
    ///
    /// # Safety
    /// Every operation on it must name bytes that are valid for that operation.
    pub unsafe fn private_window(&self) -> Window {
        let first = page_size();
        let extent =
            Extent { owner_address: first as u64, len: (isize::MAX as usize - first) as u64 };
        let (start, owner) =
            (std::ptr::with_exposed_provenance_mut(first), self.attachment.queue.clone());
        let mapped = Some(Mapped { start, pages: Arc::new(()), owner });
        Window { rank: self.rank(), segment: SegmentId::QUEUE, node: self.node(), extent, mapped }
    }

    fn describe(&self, rank: Rank, segment: SegmentId) -> Result<Option<Extent>> {
        const NO_DATA: Extent = Extent { owner_address: 0, len: u64::MAX };
        let mut extent = NO_DATA;
        let segment = Location::at(segment, 0);
        let describe = |reply| Describe { segment, reply };
        self.attachment.round_trip(rank, describe, &[], bytemuck::bytes_of_mut(&mut extent))?;
        Ok(Some(extent).filter(|&extent| extent != NO_DATA))
    }
}
