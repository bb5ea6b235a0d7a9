//! Records that wait in the daemon, in their order, in little more memory than their own bytes.

use std::collections::VecDeque;

use bytemuck::bytes_of;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use weft_proto::wire::record::{MAX_LEN, Record};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Backlog {
    /// Runs of whole records, none of which is empty. Only the last has spare capacity.
    runs: VecDeque<ByteBuf>,
    /// The bytes of the first run that have been taken.
    taken: usize,
    bytes: usize,
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The bytes of its records.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, Record { header, contents }: Record) {
        if self.runs.back().is_none_or(|run| run.len() + header.stride() > MAX_LEN) {
            self.runs.back_mut().into_iter().for_each(|run| run.shrink_to_fit());
            self.runs.push_back(ByteBuf::with_capacity(header.stride()));
        }
        let run = self.runs.back_mut().expect("one was just added");
        let end = run.len() + header.stride();
        run.extend_from_slice(bytes_of(&header));
        run.extend_from_slice(contents);
        run.resize(end, 0);
        self.bytes += header.stride();
    }

    /// The oldest record.
    #[inline]
    pub fn front(&self) -> Option<Record<'_>> {
        Record::take(&mut &self.runs.front()?[self.taken..]).ok()
    }

    /// The records, from the oldest on.
    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        self.runs.iter().enumerate().flat_map(|(index, run)| {
            let mut rest = &run[if index == 0 { self.taken } else { 0 }..];
            std::iter::from_fn(move || Record::take(&mut rest).ok())
        })
    }

    /// Drops the oldest record.
    pub fn pop(&mut self) {
        let Some(stride) = self.front().map(|record| record.header.stride()) else { return };
        (self.taken, self.bytes) = (self.taken + stride, self.bytes - stride);
        if self.taken == self.runs[0].len() {
            self.runs.pop_front();
            self.taken = 0;
        }
    }
}
