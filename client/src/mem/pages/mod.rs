//! Memory for segments whose place matters: aligned, or where the program already has it.
//!
//! A child of `fork` gets a private copy of these pages, so it cannot harm its parent's.

mod common;
mod fork;
mod loan;
mod room;
mod vma;

use std::alloc::Layout;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use weft_proto::shm::{mapping, memfd};

pub use common::{COMMON, Mirror};
pub use loan::Loan;
pub(crate) use room::populate;

use crate::mem::heap::Chunk;
use crate::{Context, Error, Registration, Result};

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// A memfd, mapped at a chosen place. It needs no job until it is registered.
#[derive(Debug)]
pub struct Pages {
    memfd: OwnedFd,
    span: Span,
    /// What is unmapped with it. Memory that was the program's stays the program's.
    reserved: Option<Reserved>,
}

/// Whole pages of this process's address space.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Span {
    start: usize,
    len: usize,
}

/// A private mapping, which others may replace in part.
#[derive(Debug)]
struct Reserved(Span);

/// The bytes in a page.
pub fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Pages {
    /// New zero bytes with `layout`, rounded up to pages.
    pub fn new(layout: Layout) -> Result<Self> {
        Self::near(0, layout)
    }

    /// As [`Self::new`], from `address` on if that is free.
    fn near(address: usize, layout: Layout) -> Result<Self> {
        let map = || {
            let len = layout.size().max(1).next_multiple_of(page_size());
            let reserved =
                Reserved::near(address, len.saturating_add(layout.align()), ProtFlags::PROT_NONE)?;
            let span = Span { start: reserved.0.start.next_multiple_of(layout.align()), len };
            let memfd = sized_memfd(len)?;
            // SAFETY: the span lies in the reservation, which nothing uses.
            unsafe { span.map(&memfd, MapFlags::MAP_SHARED)? };
            io::Result::Ok(Self { memfd, span, reserved: Some(reserved) })
        };
        map().map(|pages| fork::protect(pages, Vec::new())).map_err(Error::system("map a segment"))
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
        let areas = match vma::inspect(span) {
            // A program's globals need no check, and must work where /proc is not mounted.
            Err(Error::System { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => {
                Vec::new()
            }
            areas => areas?,
        };
        let replace = || {
            let memfd = sized_memfd(len)?;
            // Nothing here may allocate: the allocator's state can lie in the span.
            // SAFETY: the caller vouches for the span, whose contents the new mapping has.
            let copy_and_map = || unsafe {
                span.for_each_used_run(|offset, run| write_all(&memfd, offset, run))?;
                Ok(span.map(&memfd, MapFlags::MAP_SHARED)?)
            };
            memfd::with_file_size(len, copy_and_map)?;
            areas.iter().for_each(|area| area.restore_attributes(false));
            io::Result::Ok(Self { memfd, span, reserved: None })
        };
        let pages = below_this_frame(replace).map_err(Error::system("share existing memory"))?;
        Ok(fork::protect(pages, areas))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        below_this_frame(|| fork::forget(self));
    }
}

impl Context {
    /// Makes a segment of `pages`. It fails, rather than wake the OOM killer, if the machine or
    /// this process's cgroup has no room for them.
    pub fn register_pages(&self, pages: Arc<Pages>) -> Result<Registration> {
        let Span { start, len } = pages.span;
        populate(&pages.memfd, len).map_err(Error::system("allocate a segment"))?;
        let start = std::ptr::with_exposed_provenance_mut(start);
        // SAFETY: the memfd is mapped there while `pages` lives, which gives out no references.
        unsafe { self.register(pages.memfd.as_fd(), start, len, pages.clone()) }
    }

    /// Makes a segment of new zero bytes with `layout`: a chunk for a [`Heap`](crate::mem::heap::Heap).
    pub fn register_aligned(&self, layout: Layout) -> Result<Registration> {
        self.register_pages(Arc::new(Pages::new(layout)?))
    }
}

impl Chunk for Registration {
    fn start(&self) -> *mut u8 {
        self.window().as_ptr().expect("a rank's own segment is on its node")
    }
}

impl Span {
    fn addresses(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    fn as_ptr(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }

    /// # Safety
    /// Whatever is mapped here now must be the caller's to replace.
    unsafe fn map(self, memfd: impl AsFd, sharing: MapFlags) -> nix::Result<()> {
        let len = NonZeroUsize::new(self.len).ok_or(Errno::EINVAL)?;
        let flags = sharing | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
        // SAFETY: the caller vouches for the place.
        unsafe { mmap(NonZeroUsize::new(self.start), len, READ_WRITE, flags, memfd, 0) }.map(drop)
    }

    /// Calls `each` with the offset and place of every run of pages that are not all zero.
    ///
    /// Its users copy with system calls, never `memcpy`, which AddressSanitizer would fault for
    /// reading between the program's variables.
    ///
    /// # Safety
    /// The span must be readable.
    unsafe fn for_each_used_run(
        self,
        mut each: impl FnMut(usize, Span) -> nix::Result<()>,
    ) -> nix::Result<()> {
        let page = page_size();
        let is_used = |offset: usize| {
            let words = self.as_ptr().wrapping_add(offset).cast::<[u64; 8]>();
            // SAFETY: the page is part of the span.
            let line = |index| unsafe { words.add(index).read_volatile() };
            (0..page / 64).any(|index| line(index).into_iter().fold(0, |all, word| all | word) != 0)
        };
        let mut offset = 0;
        while offset < self.len {
            let len = (offset..self.len).step_by(page).take_while(|&at| is_used(at)).count() * page;
            if len > 0 {
                each(offset, Span { start: self.start + offset, len })?;
            }
            offset += len + page;
        }
        Ok(())
    }
}

impl Reserved {
    fn new(len: usize, access: ProtFlags) -> nix::Result<Self> {
        Self::near(0, len, access)
    }

    /// At `address` if that is free and not 0.
    fn near(address: usize, len: usize, access: ProtFlags) -> nix::Result<Self> {
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        let length = NonZeroUsize::new(len).ok_or(Errno::EINVAL)?;
        // SAFETY: the kernel chooses an unused place.
        let start = unsafe { mmap_anonymous(NonZeroUsize::new(address), length, access, flags)? };
        Ok(Self(Span { start: start.as_ptr().expose_provenance(), len }))
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        let start = NonNull::new(self.0.as_ptr().cast()).expect("nothing is mapped at 0");
        // SAFETY: the span is this value's own. Only an empty one, which has moved, can fail.
        let _ = unsafe { munmap(start, self.0.len) };
    }
}

/// Runs `work` a page further down the stack, since the pages that it replaces may hold this frame.
/// Signals wait meanwhile, since their handlers could write to those pages.
#[inline(never)]
fn below_this_frame<T>(work: impl FnOnce() -> T) -> T {
    const LARGEST_PAGE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };
    #[inline(never)]
    fn call<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    let gap = [0u8; LARGEST_PAGE];
    let result = call(|| weft_proto::signals::deferred(work));
    std::hint::black_box(&gap);
    result
}

fn sized_memfd(len: usize) -> io::Result<OwnedFd> {
    let memfd = mapping::sealed_memfd(c"weft-segment")?;
    mapping::grow(&memfd, len)?;
    Ok(memfd)
}

fn write_all(memfd: &OwnedFd, offset: usize, run: Span) -> nix::Result<()> {
    transfer(libc::SYS_pwrite64, memfd.as_raw_fd(), offset, run)
}

/// Repeats `pread64` or `pwrite64` until all of `run` has moved.
fn transfer(call: libc::c_long, fd: libc::c_int, offset: usize, run: Span) -> nix::Result<()> {
    let mut done = 0;
    while done < run.len {
        // SAFETY: the kernel checks the memory, and a run that is read into is the caller's own.
        let moved =
            unsafe { libc::syscall(call, fd, run.start + done, run.len - done, offset + done) };
        match Errno::result(moved) {
            Ok(0) => return Err(Errno::EIO),
            Ok(moved) => done += moved as usize,
            Err(Errno::EINTR) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
