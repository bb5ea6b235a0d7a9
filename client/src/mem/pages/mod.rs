//! Memory for segments whose place matters: aligned, or where the program already has it.
//!
//! A child of `fork` gets a private copy of these pages, so it cannot harm its parent's.

mod available;
mod commit;
mod fork;
mod span;
mod untouched;
pub(super) mod vma;

use std::alloc::Layout;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags};
use weft_proto::shm::mapping::{Mapping, Shared, huge_page_size};
use weft_proto::shm::memfd;

pub(crate) use commit::HugePages;
pub(super) use fork::release;
pub use span::page_size;
pub(super) use span::{Reserved, Span, outside};

use crate::{Error, Result};

const SHARING: &str = "share existing memory";

/// A memfd, mapped at a chosen place. It needs no job until it is registered.
#[derive(Debug)]
pub struct Pages {
    pub(super) memfd: OwnedFd,
    pub(super) span: Span,
    /// What is unmapped with it. Memory that was the program's stays the program's.
    _reserved: Option<Reserved>,
}

impl Pages {
    /// New zero bytes with `layout`, rounded up to pages.
    pub fn new(layout: Layout) -> Result<Self> {
        Self::preferably_at(0, layout, HugePages::Transparent)
    }

    /// As [`Self::new`], from `address` on if that is free.
    pub(super) fn preferably_at(address: usize, layout: Layout, huge: HugePages) -> Result<Self> {
        let make = || {
            let (memfd, len) =
                huge.new_memfd(layout.size().max(1).next_multiple_of(page_size()))?;
            let align =
                layout.align().max(if len < huge_page_size() { 1 } else { huge_page_size() });
            let reserved =
                Reserved::preferably_at(address, len.saturating_add(align), ProtFlags::PROT_NONE)?;
            let span = Span { start: reserved.0.start.next_multiple_of(align), len };
            let map = || Ok(reserved.map_shared(span, &memfd)?);
            fork::protect(span, (memfd.as_raw_fd(), 0), None, map)?;
            io::Result::Ok(Self { memfd, span, _reserved: Some(reserved) })
        };
        make().map_err(Error::system("map a segment"))
    }

    /// Replaces the whole pages at `start` by shared ones with the same contents. It refuses
    /// pages that are not private, readable and writable.
    ///
    /// # Safety
    /// They must stay mapped for as long as the result lives. A write by another thread during the
    /// call may be lost.
    pub unsafe fn in_place(start: *mut u8, len: usize) -> Result<Self> {
        let span = Span { start: start.expose_provenance(), len };
        if len == 0 || !(span.start | len).is_multiple_of(page_size()) {
            return Err(Error::Invalid(format!("{len} bytes at {start:p} are not whole pages")));
        }
        let (memfd, _) = HugePages::Off.new_memfd(len).map_err(Error::system(SHARING))?;
        let pages = Self { memfd, span, _reserved: None };
        // SAFETY: the span stays mapped while the pages live.
        unsafe { pages.share(span).map(|()| pages) }
    }

    /// Shares a `part` again that has had its [`release`].
    ///
    /// # Safety
    /// It must stay mapped until it is released again.
    pub(super) unsafe fn share_again(&self, part: Span) -> Result<()> {
        // A hole would be quicker than zeros, but a NIC holds on to the pages that it was given.
        let stale =
            Mapping::part(&self.memfd, self.offset_of(part)..self.offset_of(part) + part.len);
        let stale = stale.map_err(Error::system(SHARING))?;
        // SAFETY: the mapping is as long as the part, which stays mapped.
        unsafe {
            stale.bytes().as_ptr().write_bytes(0, part.len);
            self.share(part)
        }
    }

    /// # Safety
    /// `span` must be zero in the memfd, and stay mapped for as long as it is shared.
    unsafe fn share(&self, span: Span) -> Result<()> {
        let areas = match vma::inspect(span) {
            // A program's globals need no check, and must work where /proc is not mounted.
            Err(Error::System { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {
                Vec::new()
            }
            areas => areas?,
        };
        let (fd, offset) = (self.memfd.as_raw_fd(), self.offset_of(span));
        let replace = || {
            let may_be_used = untouched::in_private_memory(span, &areas);
            // Nothing here may allocate: the allocator's state can lie in the span.
            // SAFETY: the span is mapped and readable, and the mapping that replaces it has the same
            // contents.
            let copy_and_map = || unsafe {
                span.copy_used_pages(may_be_used, |at, len| {
                    libc::syscall(libc::SYS_pwrite64, fd, span.start + at, len, offset + at)
                })?;
                Ok(span.map((&self.memfd, offset), MapFlags::MAP_SHARED)?)
            };
            memfd::with_file_size(self.span.len, copy_and_map)?;
            areas.iter().for_each(|area| area.restore_attributes(false));
            Ok(())
        };
        fork::protect(span, (fd, offset), Some(&areas), replace).map_err(Error::system(SHARING))
    }

    fn offset_of(&self, part: Span) -> usize {
        part.start - self.span.start
    }

    pub(super) fn bytes(&self) -> Shared<'_> {
        // SAFETY: the span is mapped while the pages live, and they give out no references.
        unsafe { Shared::from_raw(self.span.as_ptr(), self.span.len) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        fork::forget(self);
    }
}
