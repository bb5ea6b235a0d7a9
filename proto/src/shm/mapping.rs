//! Shared memory: sealed memfds, their mappings, and bounded views into them.
//!
//! Other processes write this memory at any time, so nothing here gives out a reference to plain
//! data in it. A seal against shrinking rules out SIGBUS.

use std::ffi::CStr;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::copy;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::fstat;
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use nix::unistd::ftruncate;

use crate::descriptors::above_stdio;

/// Makes an empty memfd that can grow but never shrink.
pub fn sealed_memfd(name: &CStr) -> io::Result<OwnedFd> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let fd = above_stdio(|| memfd_create(name, flags))?;
    fcntl(&fd, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
    Ok(fd)
}

/// Grows a memfd to `len` bytes, without allocating them.
pub fn grow(fd: impl AsFd, len: usize) -> io::Result<()> {
    Ok(ftruncate(fd, len.try_into().map_err(|_| io::ErrorKind::OutOfMemory)?)?)
}

/// Allocates the first `len` bytes of a memfd, at the expense of the caller's cgroup.
pub fn populate(fd: impl AsFd, len: usize) -> io::Result<()> {
    let len = len.try_into().map_err(|_| io::ErrorKind::OutOfMemory)?;
    loop {
        match fallocate(&fd, FallocateFlags::empty(), 0, len) {
            Err(nix::Error::EINTR) => continue,
            result => return Ok(result?),
        }
    }
}

/// The length of a descriptor that is fit to be a segment: a tmpfs memfd that cannot shrink.
pub fn sealed_len(fd: impl AsFd) -> io::Result<usize> {
    // Seals first: unlike fstatfs, that call cannot block on a hostile file system.
    let seals = SealFlag::from_bits_truncate(fcntl(&fd, FcntlArg::F_GET_SEALS).unwrap_or(0));
    if !seals.contains(SealFlag::F_SEAL_SHRINK) || fstatfs(&fd)?.filesystem_type() != TMPFS_MAGIC {
        return Err(io::Error::other("the descriptor is not a memfd sealed against shrinking"));
    }
    Ok(fstat(&fd)?.st_size as usize)
}

/// A whole sealed memfd, mapped for reading and writing.
#[derive(Debug)]
pub struct Mapping(MmapRaw);

impl Mapping {
    /// Maps `fd`, if [`sealed_len`] accepts it.
    pub fn new(fd: impl AsFd) -> io::Result<Self> {
        let len = sealed_len(&fd)?;
        Ok(Self(MmapOptions::new().len(len).map_raw(fd.as_fd().as_raw_fd())?))
    }

    /// All of the memory.
    #[inline]
    pub fn bytes(&self) -> Shared<'_> {
        // SAFETY: the mapping is readable and writable until it is dropped, and cannot shrink.
        unsafe { Shared::from_raw(self.0.as_mut_ptr(), self.0.len()) }
    }
}

/// A range of memory that others may be reading and writing.
#[derive(Clone, Copy, Debug)]
pub struct Shared<'a> {
    start: *mut u8,
    len: usize,
    memory: PhantomData<&'a [AtomicU64]>,
}

// SAFETY: every access already assumes concurrent writers.
unsafe impl Send for Shared<'_> {}
// SAFETY: as above.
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

/// Copies like `memmove`, but moves a lone aligned word in one access, so that nobody who polls
/// it sees half of it.
///
/// # Safety
/// Both ranges must be valid. With `len` 0 the pointers may be anything.
#[inline]
pub unsafe fn copy_whole(from: *const u8, to: *mut u8, len: usize) {
    macro_rules! word {
        ($int:ty, $atomic:ty) => {{
            let (from, to) = (from.cast::<$int>(), to.cast::<$int>());
            let value =
                if from.is_aligned() { from.read_volatile() } else { from.read_unaligned() };
            if to.is_aligned() {
                <$atomic>::from_ptr(to).store(value, Relaxed)
            } else {
                to.write_unaligned(value)
            }
        }};
    }
    // SAFETY: the caller vouches for `len` bytes on both sides, and alignment is checked.
    unsafe {
        match len {
            8 => word!(u64, AtomicU64),
            4 => word!(u32, AtomicU32),
            2 => word!(u16, AtomicU16),
            0 => {}
            _ => copy(from, to, len),
        }
    }
}
