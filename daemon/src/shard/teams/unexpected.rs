//! The unexpected queue: records that arrive before this node has reached their step. A peer is at
//! most one round ahead, which bounds them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weft_proto::Rank;
use weft_proto::wire::collective::{Caller, Partial, Place};
use weft_proto::wire::record::{Body, Header, Malformed, Record};

use crate::shard::Fault;

/// Several times the records of the longest round.
const MAX_RECORDS: usize = 1024;
/// What a record costs beside its contents, counting a team that exists only for its sake.
const OVERHEAD: usize = 512;
/// A buffer of up to this many bytes is kept for the next record.
const SPARE_LEN: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Stored {
    at: Place,
    header: Header,
    #[serde(with = "serde_bytes")]
    contents: Vec<u8>,
}

/// One team's unexpected records, in order of arrival.
#[derive(Default, Serialize, Deserialize)]
pub struct Unexpected {
    stored: VecDeque<Stored>,
    #[serde(skip)]
    spare: Vec<u8>,
    bytes: usize,
}

impl Unexpected {
    pub fn is_empty(&self) -> bool {
        self.stored.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn shrink(&mut self) {
        self.stored.shrink_to_fit();
        self.spare = Vec::new();
    }

    pub fn keep(&mut self, at: Place, record: Record) -> Result<(), Fault> {
        if self.stored.len() == MAX_RECORDS {
            return Err(Malformed::new("the number of early steps", MAX_RECORDS).into());
        }
        let mut contents = std::mem::take(&mut self.spare);
        record.contents.clone_into(&mut contents);
        self.bytes += contents.len() + OVERHEAD;
        self.stored.push_back(Stored { at, header: record.header, contents });
        Ok(())
    }

    /// Hands the first record for `place` to `accept`, and returns whether there was one.
    pub fn take(
        &mut self,
        place: Place,
        accept: impl FnOnce(Record) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        let due = |stored: &Stored| (stored.at.round, stored.at.step) == (place.round, place.step);
        let found = self.stored.iter().position(due).and_then(|at| self.stored.remove(at));
        let Some(Stored { header, contents, .. }) = found else { return Ok(false) };
        self.bytes -= contents.len() + OVERHEAD;
        accept(Record { header, contents: &contents })?;
        if contents.len() <= SPARE_LEN {
            self.spare = contents;
        }
        Ok(true)
    }

    /// A member on another node that has entered a round, and a member here for whom it waits,
    /// unless it is past a closing barrier that has not ended here.
    pub fn caller(&self, closings: u64) -> Option<(Caller, Rank)> {
        let stored = self.stored.iter().find(|stored| stored.header.kind == Partial::KIND)?;
        let record = Record { header: stored.header, contents: &stored.contents };
        let (partial, _) = record.decode::<Partial>().ok()?;
        (partial.closings <= closings).then_some((partial.caller, stored.header.rank))
    }
}
