//! The receiving half of a link: says where the next bytes go, and runs them. It does no I/O.
//!
//! Frames gather in a buffer, in which every packet starts 8-byte aligned. The data of a write goes
//! from the socket to its segment, except for what the receive that found its prefix had read
//! ahead.

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use serde::{Deserialize, Serialize};
use weft_proto::wire::record::{MAX_BULK, Malformed};
use weft_proto::{Address, Node, Rank};

use super::wire::{self, ADDRESS_END, PREFIX_LEN, Prefix, WORD};
use crate::memory::Region;
use crate::reactor::IoVecs;
use crate::shard::{Fault, Shard};

const MAX_FRAME: usize = super::CAPABILITIES.max_frame;
const BUFFER: usize = 128 << 10;
/// How much a receive takes before it is known what comes. The data of a write is then copied,
/// which costs less than taking a burst of frames in two receives and answering each half
/// separately.
const READ_AHEAD: usize = 64 << 10;
/// How much it takes beyond the end of a write: a few records and the prefix of the next write.
const READ_BEHIND_WRITE: usize = 256;
const _: () = assert!(PREFIX_LEN + MAX_FRAME + READ_AHEAD <= BUFFER);

/// A write whose data is still arriving.
#[derive(Serialize, Deserialize)]
struct PartialWrite {
    rank: Rank,
    region: Region,
    done: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Inbound {
    peer: Node,
    buffer: Vec<u64>,
    /// The bytes at the start of the buffer, all of one packet. 0 during a partial write.
    buffered: usize,
    /// How many more the next receive takes.
    room: usize,
    partial_write: Option<PartialWrite>,
}

impl Inbound {
    pub fn new(peer: Node) -> Self {
        Self {
            peer,
            buffer: vec![0; BUFFER / 8],
            buffered: 0,
            room: READ_AHEAD,
            partial_write: None,
        }
    }

    /// Drops the unused part of the buffer, so that little is saved.
    pub fn pack(&mut self) {
        self.buffer.truncate(self.buffered.div_ceil(8));
    }

    /// Undoes [`Self::pack`].
    pub fn unpack(&mut self) {
        self.buffer.resize(BUFFER / 8, 0);
        self.room = self.room.min(BUFFER - self.buffered);
    }

    /// Names the memory for the next bytes of the stream, which stays until [`Self::received`].
    pub fn offer(&mut self, buffers: &mut IoVecs) {
        if let Some(PartialWrite { region, done, .. }) = &self.partial_write {
            buffers.push(region.bytes().part(*done, region.bytes().len() - done));
        }
        buffers.push((&mut cast_slice_mut(&mut self.buffer)[self.buffered..][..self.room]).into());
    }

    /// Acts on `len` bytes that have arrived in the offered memory.
    pub fn received(&mut self, mut len: usize, shard: &mut Shard) -> Result<(), Fault> {
        if let Some(partial_write) = &mut self.partial_write {
            let rest = partial_write.region.bytes().len() - partial_write.done;
            if len < rest {
                partial_write.done += len;
                return Ok(());
            }
            len -= rest;
            shard.write_arrived(partial_write.rank)?;
            self.partial_write = None;
        }
        let (mut start, end) = (0, self.buffered + len);
        while let Some(taken) = self.take_packet(start, end, shard)? {
            start += taken;
        }
        cast_slice_mut::<_, u8>(&mut self.buffer).copy_within(start..end, 0);
        self.buffered = end - start;
        self.room = match self.partial_write {
            Some(_) => READ_BEHIND_WRITE,
            // A stream of frames, which is best taken in few receives.
            None if len == self.room && len >= READ_AHEAD => BUFFER - self.buffered,
            None => READ_AHEAD,
        };
        Ok(())
    }

    /// Acts on the packet at `start`, if enough of it is there, and returns the bytes that it took.
    fn take_packet(
        &mut self,
        start: usize,
        end: usize,
        shard: &mut Shard,
    ) -> Result<Option<usize>, Fault> {
        let bytes = &cast_slice::<_, u8>(&self.buffer)[start..end];
        let Some(Prefix { kind, len }) = bytes.get(..PREFIX_LEN).map(pod_read_unaligned) else {
            return Ok(None);
        };
        match (kind, len as usize) {
            (wire::FRAME, len @ ..=MAX_FRAME) if len.is_multiple_of(8) => {
                let Some(records) = bytes[PREFIX_LEN..].get(..len) else { return Ok(None) };
                shard.receive(self.peer, records)?;
                Ok(Some(PREFIX_LEN + len))
            }
            (wire::WRITE, len @ 1..=MAX_BULK) => {
                let data_start = wire::data_start(len);
                let data = bytes.get(data_start..).filter(|data| len > WORD || data.len() >= len);
                let Some(data) = data else { return Ok(None) };
                let address: Address = pod_read_unaligned(&bytes[PREFIX_LEN..ADDRESS_END]);
                let (region, done) = (shard.locate(address, len)?, len.min(data.len()));
                region.bytes().write(0, &data[..done]);
                shard.count_received(self.peer, len);
                if done == len {
                    shard.write_arrived(address.rank)?;
                } else {
                    self.partial_write = Some(PartialWrite { rank: address.rank, region, done });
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
