//! Running the records that arrive from other nodes.

use std::sync::atomic::{Ordering, fence};

use weft_proto::kernels::atomic::{NotRun, Operation};
use weft_proto::kernels::shape::{self, Shape};
use weft_proto::shm::bell::Interest;
use weft_proto::wire::collective::{Partial, Piece};
use weft_proto::wire::record::{
    Accumulate, Atomic, AtomicWord, Body, Describe, Described, Done, Fetch, Gather, MAX_DATA,
    Malformed, Message, Ping, Put, Read, Record, Scatter, Withdraw, Withdrawn,
};
use weft_proto::{Node, Rank};

use super::links::{Cause, FarSegment};
use super::{Direct, FarKey, Fault, Shard, Transfer};

/// Bounds the time for which ranks that rewrite a word can hold the engine. Among a thousand
/// equal contenders, the chance of losing this often is below 10^-28.
const ATOMIC_TRIES: u32 = 1 << 16;

impl Shard {
    #[inline]
    pub(super) fn execute(&mut self, node: Node, record: Record) -> Result<(), Fault> {
        let rank = record.header.rank;
        match record.header.kind {
            Put::KIND => self.put(rank, record.decode()?),
            Scatter::KIND => self.scatter(rank, record.decode()?),
            Accumulate::KIND => self.accumulate(node, record),
            Gather::KIND => self.gather(node, rank, record.decode()?),
            Atomic::KIND => {
                let (Atomic { word, operand }, _) = record.decode()?;
                self.atomic(rank, word, operand, 0).map(drop)
            }
            Fetch::KIND => {
                let (Fetch { word, operand, expected, reply }, _) = record.decode()?;
                let earlier = self.atomic(rank, word, operand, expected)?;
                self.links.answer(node, reply, 8)?.copy_from_slice(&earlier.to_le_bytes());
                Ok(())
            }
            Ping::KIND => self.links.answer(node, record.decode::<Ping>()?.0.reply, 0).map(drop),
            Read::KIND if !self.links.fabric.rdma_read => self.read(node, rank, record.decode()?.0),
            Message::KIND => self.residents.deliver(record),
            Done::KIND => {
                let (Done { token }, data) = record.decode()?;
                self.residents.answer(rank, token, data)
            }
            Describe::KIND => self.describe(node, rank, record.decode()?.0),
            Described::KIND => self.described(node, rank, record.decode()?.0),
            Withdraw::KIND => self.links.forget(node, rank, record.decode::<Withdraw>()?.0.segment),
            Withdrawn::KIND => {
                self.withdrawn(node, rank, record.decode::<Withdrawn>()?.0.segment.segment);
                Ok(())
            }
            Partial::KIND | Piece::KIND => self.team_step(record),
            _ => Err(record.unexpected().into()),
        }
    }

    #[inline]
    fn put(&mut self, rank: Rank, (Put { to }, data): (Put, &[u8])) -> Result<(), Fault> {
        let (position, to) = (self.residents.position(rank)?, to.of(rank));
        self.residents.all[position].segment(to)?.bytes(to, data.len())?.write(0, data);
        self.stored(position);
        Ok(())
    }

    fn scatter(
        &mut self,
        rank: Rank,
        (Scatter { to }, tail): (Scatter, &[u8]),
    ) -> Result<(), Fault> {
        let (shape, data) = Shape::decode(&to, tail)?;
        let position = self.residents.position(rank)?;
        let segment = self.residents.all[position].segment(to.base.of(rank))?;
        let mut walk = segment.walk(rank, &to, shape, data.len())?;
        let base = segment.usable().as_ptr().wrapping_add(to.base.offset as usize);
        // SAFETY: `walk` has that many bytes, all inside the segment.
        unsafe { shape::unpack(data, base, &mut walk) };
        self.stored(position);
        Ok(())
    }

    fn gather(
        &mut self,
        node: Node,
        rank: Rank,
        (request, tail): (Gather, &[u8]),
    ) -> Result<(), Fault> {
        let Gather { from, len, reply } = request;
        if len > MAX_DATA as u64 {
            return Err(Malformed::new("the length of a get", len).into());
        }
        let segment = self.residents.segment(from.base.of(rank))?;
        let mut walk = segment.walk(rank, &from, Shape::decode(&from, tail)?.0, len as usize)?;
        let base = segment.usable().as_ptr().wrapping_add(from.base.offset as usize);
        let data = self.links.answer(node, reply, len as usize)?;
        // SAFETY: `walk` has that many bytes, all inside the segment.
        unsafe { shape::pack(base, &mut walk, data) };
        Ok(())
    }

    #[inline]
    fn atomic(
        &mut self,
        rank: Rank,
        word: AtomicWord,
        operand: u64,
        expected: u64,
    ) -> Result<u64, Fault> {
        let operation = Operation::from_code(word.operation)?;
        let (position, address) = (self.residents.position(rank)?, word.of(rank));
        let segment = self.residents.all[position].segment(address)?;
        let word = segment.bytes(address, operation.word.size())?;
        let earlier = operation.try_run(word, operand, expected, Some(ATOMIC_TRIES));
        self.stored(position);
        earlier.map_err(|refusal| match refusal {
            NotRun::Misaligned => Fault::Misaligned(address),
            NotRun::Contended => Fault::Contended(address),
        })
    }

    /// Serves a read for a fabric that cannot, by writing back.
    fn read(&mut self, node: Node, rank: Rank, Read { bulk }: Read) -> Result<(), Fault> {
        let write = Direct {
            near: self.locate(bulk.target.of(rank), bulk.checked_len()?)?,
            far: bulk.origin.of(bulk.reply.rank),
            far_key: FarKey::default(),
            ordered: false,
            reply: None,
        };
        self.links.push(node, Transfer::Write(write), Cause::Answer)?;
        self.links.answer(node, bulk.reply, 0).map(drop)
    }

    fn described(&mut self, node: Node, owner: Rank, answer: Described) -> Result<(), Fault> {
        let Described { segment, extent, reply } = answer;
        let start = FarKey { address: segment.offset, key: segment.key };
        self.links.learn(
            node,
            owner,
            segment.segment,
            FarSegment { start, len: extent.len as usize },
        )?;
        self.residents.answer(reply.rank, reply.token.into(), bytemuck::bytes_of(&extent))
    }

    /// Keeps stores in the order of their records, which is all that a fence needs of this side.
    #[inline]
    pub(super) fn stored(&mut self, position: usize) {
        fence(Ordering::Release);
        self.residents.notify(position, Interest::MEMORY);
    }
}
