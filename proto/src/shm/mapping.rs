//! Shared memory: mappings of sealed memfds, and bounded views into them.
//!
//! Other processes write this memory at any time, so nothing here gives out a reference to plain
//! data in it. A seal against shrinking rules out SIGBUS.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};

pub use super::copy::copy_whole;
pub use super::memfd::{grow, populate, sealed_len, sealed_memfd};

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
