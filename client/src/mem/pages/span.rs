//! The calls that change this process's address space.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
pub use weft_proto::shm::mapping::page_size;

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// Whole pages of this process's address space.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: usize,
    pub len: usize,
}

/// A private mapping, which others may replace in part.
#[derive(Debug)]
pub struct Reserved(pub(super) Span);

/// What is left of `all` on either side of `cut`.
pub fn outside(
    all: Range<usize>,
    cut: &Range<usize>,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let sides = [all.start..all.end.min(cut.start), all.start.max(cut.end)..all.end];
    sides.into_iter().filter(|side| !side.is_empty())
}

impl From<Range<usize>> for Span {
    fn from(addresses: Range<usize>) -> Self {
        Self { start: addresses.start, len: addresses.len() }
    }
}

impl Span {
    /// Its part inside `addresses`, if it has one.
    pub fn within(self, addresses: &Range<usize>) -> Option<Self> {
        let part = self.start.max(addresses.start)..self.addresses().end.min(addresses.end);
        (!part.is_empty()).then(|| part.into())
    }

    pub fn addresses(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    pub fn as_ptr(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start)
    }

    /// # Safety
    /// Whatever is mapped here now must be the caller's to replace.
    pub unsafe fn map(
        self,
        (memfd, offset): (impl AsFd, usize),
        sharing: MapFlags,
    ) -> nix::Result<()> {
        let len = NonZeroUsize::new(self.len).ok_or(Errno::EINVAL)?;
        let flags = sharing | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
        // SAFETY: `MAP_FIXED` replaces only this span, whose present mapping the caller gives up.
        unsafe { mmap(NonZeroUsize::new(self.start), len, READ_WRITE, flags, memfd, offset as _) }
            .map(drop)
    }

    /// Has `copy` move every run of pages that are not all zero. It gets an offset and a length, and
    /// returns how much it has moved. Only the pages at offsets that `may_be_used` are read.
    ///
    /// Its users copy with system calls, never `memcpy`, which AddressSanitizer would fault for
    /// reading between the program's variables.
    ///
    /// # Safety
    /// The span must be readable.
    pub unsafe fn copy_used_pages(
        self,
        mut may_be_used: impl FnMut(usize) -> bool,
        mut copy: impl FnMut(usize, usize) -> libc::c_long,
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
            let pages = (offset..self.len)
                .step_by(page)
                .take_while(|&at| may_be_used(at) && is_used(at))
                .count();
            let end = offset + pages * page;
            while offset < end {
                match Errno::result(copy(offset, end - offset)) {
                    Ok(0) => return Err(Errno::EIO),
                    Err(Errno::EINTR) => {}
                    moved => offset += moved? as usize,
                }
            }
            offset += page;
        }
        Ok(())
    }
}

impl Reserved {
    pub fn writable(len: usize) -> nix::Result<Self> {
        Self::preferably_at(0, len, READ_WRITE)
    }

    /// At `address` if that is free and not 0.
    pub fn preferably_at(address: usize, len: usize, access: ProtFlags) -> nix::Result<Self> {
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        let length = NonZeroUsize::new(len).ok_or(Errno::EINVAL)?;
        // SAFETY: the kernel chooses an unused place.
        let start = unsafe { mmap_anonymous(NonZeroUsize::new(address), length, access, flags)? };
        Ok(Self(Span { start: start.as_ptr().expose_provenance(), len }))
    }

    /// Maps `memfd`, shared, over `part` of these pages.
    pub fn map_shared(&self, part: Span, memfd: impl AsFd) -> nix::Result<()> {
        assert!(self.0.start <= part.start && part.addresses().end <= self.0.addresses().end);
        // SAFETY: the pages are this value's own, and it gives out no references.
        unsafe { part.map((memfd, 0), MapFlags::MAP_SHARED) }
    }

    /// Maps the `len` shared bytes at `start` a second time, at `address`.
    pub fn duplicate(start: *mut u8, len: usize, address: usize) -> nix::Result<Self> {
        let reserved = Self::preferably_at(address, len, ProtFlags::PROT_NONE)?;
        if reserved.0.start != address {
            return Err(Errno::EADDRINUSE);
        }
        // SAFETY: an old length of 0 leaves the source mapped, and the destination is ours.
        unsafe { remap(start, 0, reserved.0) }.map(|()| reserved)
    }

    /// Puts these pages in the place of `span`, but for the first `skip` bytes of both.
    ///
    /// # Safety
    /// The span must be the caller's to replace, and of the same length.
    pub unsafe fn move_over(mut self, span: Span, skip: usize) -> nix::Result<()> {
        let rest = Span { start: span.start + skip, len: span.len - skip };
        if rest.len > 0 {
            // SAFETY: the source is this value's own, and the caller gives up the destination.
            unsafe { remap(self.0.as_ptr().wrapping_add(skip), rest.len, rest)? };
        }
        self.0.len = skip;
        Ok(())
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
pub fn below_this_frame<T>(work: impl FnOnce() -> T) -> T {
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

/// # Safety
/// The `len` bytes at `from`, and whatever is mapped at `to`, must be the caller's to unmap.
unsafe fn remap(from: *mut u8, len: usize, to: Span) -> nix::Result<()> {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: nothing uses the old address afterwards, nor the mapping that is replaced at `to`.
    Errno::result(unsafe { libc::mremap(from.cast(), len, to.len, flags, to.as_ptr()) }).map(drop)
}
