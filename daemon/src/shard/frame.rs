//! Frames: runs of records, packed for one peer node.

use std::slice;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use weft_proto::wire::record::{self, Header};

use crate::memory::Region;

/// Whole records, 8-byte aligned.
pub struct Frame {
    /// The `capacity` bytes of `storage`, which only this frame writes.
    start: *mut u8,
    capacity: usize,
    len: usize,
    storage: Storage,
}

enum Storage {
    Heap { _words: Vec<u64> },
    Registered(Region),
}

// SAFETY: the frame owns the bytes that it points to.
unsafe impl Send for Frame {}

impl Frame {
    /// The least capacity of a frame, which holds any one record.
    pub const CAPACITY: usize = record::MAX_LEN;

    pub(super) fn new() -> Self {
        Self::with_capacity(Self::CAPACITY)
    }

    pub(super) fn with_capacity(bytes: usize) -> Self {
        let mut words = vec![0u64; bytes / 8];
        let (capacity, start) = (8 * words.len(), words.as_mut_ptr().cast());
        Self { start, capacity, len: 0, storage: Storage::Heap { _words: words } }
    }

    /// A frame that a NIC can send from where it is built.
    ///
    /// # Safety
    /// `region` must be 8-byte aligned, and nothing else may write it or hold a reference into it.
    pub unsafe fn registered(region: Region) -> Self {
        let (start, capacity) = (region.bytes().as_ptr(), region.bytes().len());
        Self { start, capacity, len: 0, storage: Storage::Registered(region) }
    }

    /// The key under which the NIC knows it, if it is registered.
    #[inline]
    pub fn local_key(&self) -> Option<u32> {
        match &self.storage {
            Storage::Heap { .. } => None,
            Storage::Registered(region) => Some(region.keys(0).local),
        }
    }

    /// The records.
    #[inline]
    pub fn records(&self) -> &[u8] {
        // SAFETY: `len` never exceeds the capacity, and the bytes are initialised and this frame's.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }

    pub(super) fn records_mut(&mut self) -> &mut [u8] {
        // SAFETY: the first `len` bytes are initialised, and the frame stays borrowed.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }

    #[inline]
    fn room(&mut self) -> &mut [u8] {
        // SAFETY: the storage has that many initialised bytes, which are this frame's alone.
        unsafe { slice::from_raw_parts_mut(self.start.add(self.len), self.capacity - self.len) }
    }

    /// Replaces the records with those of `other`, for which there is room.
    pub fn copy_from(&mut self, other: &Self) {
        self.clear().room()[..other.len].copy_from_slice(other.records());
        self.len = other.len;
    }

    #[inline]
    pub(super) fn has_room(&self, header: Header) -> bool {
        header.stride() <= self.capacity - self.len
    }

    /// Adds a record, for which there is room, and returns its bytes to be filled.
    #[inline]
    pub(super) fn extend(&mut self, header: Header) -> &mut [u8] {
        let record = self.room()[..header.stride()].as_mut_ptr();
        self.len += header.stride();
        // SAFETY: the bytes were part of the room, and the frame stays borrowed.
        unsafe { slice::from_raw_parts_mut(record, header.stride()) }
    }

    /// Adds the records that `fill` writes into at most `limit` bytes. Passes on what `fill`
    /// returns: the bytes and the number of those records.
    #[inline]
    pub(super) fn fill(
        &mut self,
        limit: usize,
        fill: impl FnOnce(&mut [u8]) -> (usize, usize),
    ) -> (usize, usize) {
        let limit = limit.min(self.capacity - self.len);
        let (bytes, count) = fill(&mut self.room()[..limit]);
        self.len += bytes.min(limit);
        (bytes, count)
    }

    /// Adds a copy of a record, for which there is room.
    pub(super) fn push(&mut self, record: record::Record) {
        let (header, contents) = self.extend(record.header).split_at_mut(Header::LEN);
        header.copy_from_slice(bytemuck::bytes_of(&record.header));
        contents[..record.contents.len()].copy_from_slice(record.contents);
    }

    #[inline]
    pub(super) fn clear(&mut self) -> &mut Self {
        self.len = 0;
        self
    }
}

impl Serialize for Frame {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.records())
    }
}

impl<'de> Deserialize<'de> for Frame {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let records = <&serde_bytes::Bytes>::deserialize(deserializer)?;
        let mut frame = Self::with_capacity(Self::CAPACITY.max(records.len().next_multiple_of(8)));
        frame.room()[..records.len()].copy_from_slice(records);
        frame.len = records.len();
        Ok(frame)
    }
}
