//! Shared memory: mappings of sealed memfds, and bounded views into them.
//!
//! Other processes write this memory at any time, so nothing here gives out a reference to plain
//! data in it. A seal against shrinking rules out SIGBUS.

use std::ffi::CStr;
use std::io;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use nix::errno::Errno;
use nix::libc::c_void;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
use nix::unistd::{SysconfVar, sysconf};

pub use super::copy::copy_whole;
pub use super::memfd::{grow, populate, sealed_len, sealed_memfd};

/// The bytes in a page.
pub fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has a page size") as usize
}

/// The bytes in a huge page: what one page table of 8-byte entries covers.
pub fn huge_page_size() -> usize {
    page_size() * (page_size() / 8)
}

/// A sealed memfd, mapped for reading and writing.
///
/// It is left out of core dumps, which would fill every hole of it.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<c_void>,
    len: usize,
}

// SAFETY: the mapping belongs to the process, and any thread may unmap it.
unsafe impl Send for Mapping {}
// SAFETY: it gives out only `Shared` views, for which races are defined.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps all of `fd`, if [`sealed_len`] accepts it. The address is aligned so that the memfd's
    /// huge pages are mapped as such.
    pub fn new(fd: impl AsFd) -> io::Result<Self> {
        let (len, huge) = (sealed_len(&fd)?, huge_page_size());
        if len < huge {
            // SAFETY: without `MAP_FIXED` nothing is replaced.
            return Ok(unsafe { Self::map(fd, 0..len, 0, MapFlags::empty()) }?);
        }
        let room = len.next_multiple_of(page_size()) + huge;
        let (length, flags) = (length(room), MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE);
        // SAFETY: the kernel chooses an unused place.
        let reserved = unsafe { mmap_anonymous(None, length, ProtFlags::PROT_NONE, flags) }?;
        let (reserved, first) = (Self { start: reserved, len: room }, reserved.addr().get());
        let start = first.next_multiple_of(huge);
        // SAFETY: the mapping replaces a part of the reservation, and the rest of that is unused.
        unsafe {
            let mapping = Self::map(fd, 0..len, start, MapFlags::MAP_FIXED)?;
            let (before, used) = (start - first, room - huge);
            let after = mapping.start.byte_add(used);
            // An empty range is refused, and needs no unmapping.
            let _ = (munmap(reserved.start, before), munmap(after, huge - before));
            std::mem::forget(reserved);
            Ok(mapping)
        }
    }

    /// Makes a sealed memfd of `len` bytes, allocates them, and maps it.
    pub fn create(name: &CStr, len: usize) -> io::Result<(OwnedFd, Self)> {
        let fd = sealed_memfd(name)?;
        populate(&fd, len)?;
        Self::new(&fd).map(|mapping| (fd, mapping))
    }

    /// As [`Self::new`], but at `address` if that is free.
    pub fn preferably_at(fd: impl AsFd, address: usize) -> io::Result<Self> {
        // SAFETY: without `MAP_FIXED` nothing is replaced.
        let mapping = unsafe { Self::map(&fd, 0..sealed_len(&fd)?, address, MapFlags::empty()) }?;
        if mapping.start.addr().get() == address {
            return Ok(mapping);
        }
        drop(mapping);
        Self::new(fd)
    }

    /// Maps only `bytes` of `fd`, which start on a page.
    pub fn part(fd: impl AsFd, bytes: Range<usize>) -> io::Result<Self> {
        let len = sealed_len(&fd)?;
        if bytes.end > len {
            return Err(io::Error::other(format!("a memfd of {len} bytes has no bytes {bytes:?}")));
        }
        // SAFETY: without `MAP_FIXED` nothing is replaced.
        Ok(unsafe { Self::map(fd, bytes, 0, MapFlags::empty()) }?)
    }

    /// # Safety
    /// With `MAP_FIXED`, the caller must give up what is mapped from `address` on.
    unsafe fn map(
        fd: impl AsFd,
        bytes: Range<usize>,
        address: usize,
        flags: MapFlags,
    ) -> nix::Result<Self> {
        let (address, len) = (NonZeroUsize::new(address), bytes.len());
        let offset = bytes.start.try_into().map_err(|_| Errno::EOVERFLOW)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = flags | MapFlags::MAP_SHARED | MapFlags::MAP_NORESERVE;
        // SAFETY: the caller gives up whatever this replaces.
        let start = unsafe { mmap(address, length(len), access, flags, fd, offset) }?;
        let mapping = Self { start, len };
        mapping.advise(MmapAdvise::MADV_DONTDUMP);
        Ok(mapping)
    }

    /// Has core dumps include this memory after all.
    pub fn include_in_core_dumps(&self) {
        self.advise(MmapAdvise::MADV_DODUMP);
    }

    fn advise(&self, advice: MmapAdvise) {
        // SAFETY: advice about core dumps changes no contents. It may fail without harm.
        let _ = unsafe { madvise(self.start, self.len, advice) };
    }

    /// All of the memory.
    #[inline]
    pub fn bytes(&self) -> Shared<'_> {
        // SAFETY: the mapping is readable and writable until it is dropped, and cannot shrink.
        unsafe { Shared::from_raw(self.start.as_ptr().cast(), self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and no view outlives it.
        let _ = unsafe { munmap(self.start, length(self.len).get()) };
    }
}

/// Even an empty memfd gets an address.
fn length(len: usize) -> NonZeroUsize {
    NonZeroUsize::new(len).unwrap_or(NonZeroUsize::MIN)
}

/// A range of memory that others may be reading and writing.
#[derive(Clone, Copy, Debug)]
pub struct Shared<'a> {
    start: *mut u8,
    len: usize,
    memory: PhantomData<&'a [AtomicU64]>,
}

// SAFETY: the view owns nothing, and its memory is valid on any thread during its lifetime.
unsafe impl Send for Shared<'_> {}
// SAFETY: its safe accesses go through `copy_whole`, for which races are defined.
unsafe impl Sync for Shared<'_> {}

impl<'a> From<&'a mut [u8]> for Shared<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), memory: PhantomData }
    }
}

impl<'a> Shared<'a> {
    /// # Safety
    /// The range must be valid for reads and writes during `'a`, with no references into it.
    #[inline]
    pub unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    /// The first byte's address.
    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.start
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether the range has no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// `len` bytes from `offset`, if they lie inside.
    #[inline]
    pub fn get(self, offset: usize, len: usize) -> Option<Self> {
        let inside = offset <= self.len && len <= self.len - offset;
        inside.then(|| Self { start: self.start.wrapping_add(offset), len, ..self })
    }

    /// As [`Self::get`], for a range that the caller knows to lie inside.
    #[inline]
    #[track_caller]
    pub fn part(self, offset: usize, len: usize) -> Self {
        self.get(offset, len).expect("the range lies inside the memory")
    }

    /// Copies `data` to `offset`. Panics if it does not fit.
    #[inline]
    pub fn write(self, offset: usize, data: &[u8]) {
        // SAFETY: `part` has checked the destination.
        unsafe { copy_whole(data.as_ptr(), self.part(offset, data.len()).start, data.len()) }
    }

    /// Fills `into` from `offset`. Panics if that leaves the range.
    #[inline]
    pub fn read(self, offset: usize, into: &mut [u8]) {
        // SAFETY: `part` has checked the source.
        unsafe { copy_whole(self.part(offset, into.len()).start, into.as_mut_ptr(), into.len()) }
    }
}
