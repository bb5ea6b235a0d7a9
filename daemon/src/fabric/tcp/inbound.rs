//! The receiving half of a link: says where the next bytes go, and runs them. It does no I/O.
//!
//! Frames gather in a buffer, in which every piece starts 8-byte aligned. The data of a write goes
//! from the socket to its segment, except for what the receive that found its prefix had read ahead.

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use weft_proto::wire::record::{MAX_BULK, Malformed};
use weft_proto::{Address, Node, Rank};

use super::wire::{self, ADDRESS_END, PREFIX_LEN, Prefix, WORD};
use crate::memory::Region;
use crate::reactor::Spans;
use crate::shard::{Fault, Shard};

const MAX_FRAME: usize = super::CAPABILITIES.max_frame;
const BUFFER: usize = 128 << 10;
/// How far a receive reads into the unknown. If that is a write, copying it costs less than it would
/// to take a burst of frames in two receives, and to answer each half apart.
const READ_AHEAD: usize = 64 << 10;
/// The same behind a write: enough for a few records and the prefix of the next write.
const READ_BEHIND_WRITE: usize = 256;
const _: () = assert!(PREFIX_LEN + MAX_FRAME + READ_AHEAD <= BUFFER);

/// A write whose data is still arriving.
struct Landing {
    rank: Rank,
    region: Region,
    done: usize,
}

pub(super) struct Inbound {
    peer: Node,
    buffer: Vec<u64>,
    /// The bytes at the start of the buffer, which are part of one piece. None during a landing.
    held: usize,
    /// How many more the next receive takes.
    room: usize,
    landing: Option<Landing>,
}

impl Inbound {
    pub fn new(peer: Node) -> Self {
        Self { peer, buffer: vec![0; BUFFER / 8], held: 0, room: READ_AHEAD, landing: None }
    }

    /// Names the memory for the next bytes of the stream, which stays until [`Self::received`].
    pub fn offer(&mut self, spans: &mut Spans) {
        if let Some(Landing { region, done, .. }) = &self.landing {
            spans.push(region.bytes().part(*done, region.bytes().len() - done));
        }
        spans.push((&mut cast_slice_mut(&mut self.buffer)[self.held..][..self.room]).into());
    }

    /// Acts on `len` bytes that have arrived in the offered memory.
    pub fn received(&mut self, mut len: usize, job: &mut Shard) -> Result<(), Fault> {
        if let Some(landing) = &mut self.landing {
            let rest = landing.region.bytes().len() - landing.done;
            if len < rest {
                landing.done += len;
                return Ok(());
            }
            len -= rest;
            job.landed(landing.rank)?;
            self.landing = None;
        }
        let (mut start, end) = (0, self.held + len);
        while let Some(taken) = self.take_piece(start, end, job)? {
            start += taken;
        }
        cast_slice_mut::<_, u8>(&mut self.buffer).copy_within(start..end, 0);
        self.held = end - start;
        self.room = match self.landing {
            Some(_) => READ_BEHIND_WRITE,
            // A stream of frames, which is best taken in few receives.
            None if len == self.room && len >= READ_AHEAD => BUFFER - self.held,
            None => READ_AHEAD,
        };
        Ok(())
    }

    /// Acts on the piece at `start`, if enough of it is there, and returns the bytes that it took.
    fn take_piece(
        &mut self,
        start: usize,
        end: usize,
        job: &mut Shard,
    ) -> Result<Option<usize>, Fault> {
        let bytes = &cast_slice::<_, u8>(&self.buffer)[start..end];
        let Some(Prefix { kind, len }) = bytes.get(..PREFIX_LEN).map(pod_read_unaligned) else {
            return Ok(None);
        };
        match (kind, len as usize) {
            (wire::FRAME, len @ ..=MAX_FRAME) if len.is_multiple_of(8) => {
                let Some(records) = bytes[PREFIX_LEN..].get(..len) else { return Ok(None) };
                job.receive(self.peer, records)?;
                Ok(Some(PREFIX_LEN + len))
            }
            (wire::WRITE, len @ 1..=MAX_BULK) => {
                let data_start = wire::data_start(len);
                let data = bytes.get(data_start..).filter(|data| len > WORD || data.len() >= len);
                let Some(data) = data else { return Ok(None) };
                let address: Address = pod_read_unaligned(&bytes[PREFIX_LEN..ADDRESS_END]);
                let (region, done) = (job.locate(address, len)?, len.min(data.len()));
                region.bytes().write(0, &data[..done]);
                job.count_received(self.peer, len);
                if done == len {
                    job.landed(address.rank)?;
                } else {
                    self.landing = Some(Landing { rank: address.rank, region, done });
                }
                Ok(Some(data_start + done))
            }
            (wire::FRAME | wire::WRITE, _) => {
                Err(Malformed::new("the length of a piece", len).into())
            }
            _ => Err(Malformed::new("the kind of a piece", kind).into()),
        }
    }
}
