//! Frames: runs of records, packed for one peer node.

use weft_proto::wire::record::{self, Header};

/// Whole records, 8-byte aligned.
pub struct Frame {
    words: Box<[u64]>,
    len: usize,
}

impl Frame {
    /// The least capacity of a frame, which holds any one record.
    pub const CAPACITY: usize = record::MAX_LEN;

    pub(super) fn new() -> Self {
        Self::with_capacity(Self::CAPACITY)
    }

    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self { words: vec![0; bytes / 8].into(), len: 0 }
    }

    /// The records.
    #[inline]
    pub fn records(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    #[inline]
    pub(super) fn has_room(&self, header: Header) -> bool {
        self.len + header.stride() <= size_of_val(&*self.words)
    }

    /// Adds a record, for which there is room, and returns its bytes to be filled.
    #[inline]
    pub(super) fn extend(&mut self, header: Header) -> &mut [u8] {
        let start = self.len;
        self.len += header.stride();
        &mut bytemuck::cast_slice_mut(&mut self.words)[start..self.len]
    }

    /// Adds the records that `fill` writes into at most `limit` bytes. Passes on what `fill`
    /// returns: the bytes and the number of those records.
    #[inline]
    pub(super) fn fill(
        &mut self,
        limit: usize,
        fill: impl FnOnce(&mut [u8]) -> (usize, usize),
    ) -> (usize, usize) {
        let end = size_of_val(&*self.words).min(self.len + limit);
        let (bytes, count) = fill(&mut bytemuck::cast_slice_mut(&mut self.words)[self.len..end]);
        self.len += bytes;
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
