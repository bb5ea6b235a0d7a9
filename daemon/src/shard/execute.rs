//! Running the records that arrive from other nodes.

use std::sync::atomic::{Ordering, fence};

use weft_proto::kernels::atomic::{NotRun, Operation};
use weft_proto::kernels::shape::{self, Shape};
use weft_proto::shm::bell::Interest;
use weft_proto::wire::collective::{Arrived, Partial, Piece, Written};
use weft_proto::wire::flow::{AskCredit, GrantCredit, Request};
use weft_proto::wire::record::{
    Accumulate, Atomic, AtomicWord, Body, Describe, Described, Done, Fetch, Gather, MAX_DATA,
    Malformed, Message, Order, Ping, Put, Read, Record, Scatter, Withdraw, Withdrawn,
};
use weft_proto::{Node, Rank};

use super::flow::Class;
use super::links::Cause;
use super::{Fault, RemoteKey, Shard, Transfer, ZeroCopy};

/// Bounds the time for which ranks that rewrite a word can hold the engine. Among a thousand
/// equal contenders, the chance of losing this often is below 10^-28.
const ATOMIC_TRIES: u32 = 1 << 16;

impl Shard {
    #[inline]
    pub(super) fn execute(&mut self, node: Node, record: Record) -> Result<(), Fault> {
        let rank = record.header.rank;
        match record.header.kind {
            Put::KIND => self.put(rank, record.decode()?),
            Scatter::KIND => self.scatter(rank, record),
            Accumulate::KIND => self.accumulate(node, record),
            Gather::KIND => self.gather(node, rank, record),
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
            Message::KIND => self.ranks.deliver(record).map(drop),
            Request::KIND if self.flow.is_some() => {
                if !self.ranks.deliver(record)? {
                    return Ok(());
                }
                self.release(self.ranks.position(rank)?, Class::Requests, record.header.stride())
            }
            AskCredit::KIND | GrantCredit::KIND => self.credit(node, record),
            Done::KIND => {
                let (Done { token }, data) = record.decode()?;
                self.ranks.answer(rank, token, data)
            }
            Describe::KIND => self.describe(node, rank, record.decode()?.0),
            Described::KIND => self.described(node, record),
            Withdraw::KIND => self.links.forget(node, rank, record.decode::<Withdraw>()?.0.segment),
            Withdrawn::KIND => {
                self.withdrawn(node, rank, record.decode::<Withdrawn>()?.0.segment.segment);
                Ok(())
            }
            Partial::KIND | Piece::KIND | Written::KIND | Arrived::KIND => {
                self.team_step(node, record)
            }
            _ => Err(record.unexpected().into()),
        }
    }

    #[inline(never)]
    fn credit(&mut self, node: Node, record: Record) -> Result<(), Fault> {
        let (flow, rank) = (self.flow.as_mut().ok_or(record.unexpected())?, record.header.rank);
        match record.header.kind {
            AskCredit::KIND => {
                let ask = (node, record.decode()?.0);
                flow.target.asked(self.ranks.position(rank)?, ask, &mut self.links)
            }
            _ => flow.origin.granted(&self.roster, (node, rank), record.decode()?.0),
        }
    }

    #[inline]
    fn put(&mut self, rank: Rank, (Put { to }, data): (Put, &[u8])) -> Result<(), Fault> {
        let (position, to) = (self.ranks.position(rank)?, to.of(rank));
        self.ranks.all[position].segment(to)?.bytes(to, data.len())?.write(0, data);
        self.stored(position);
        Ok(())
    }

    #[inline(never)]
    fn scatter(&mut self, rank: Rank, record: Record) -> Result<(), Fault> {
        let (Scatter { to }, tail) = record.decode()?;
        let (shape, data) = Shape::decode(&to, tail)?;
        let position = self.ranks.position(rank)?;
        let segment = self.ranks.all[position].segment(to.base.of(rank))?;
        let mut walk = segment.walk(rank, &to, shape, data.len())?;
        let base = segment.usable().as_ptr().wrapping_add(to.base.offset as usize);
        // SAFETY: `LocalSegment::walk` has checked that the shape has `data.len()` bytes left, and
        // that from `base` all of it lies inside the segment, which stays mapped while it is
        // borrowed.
        unsafe { shape::unpack(data, base, &mut walk) };
        self.stored(position);
        Ok(())
    }

    #[inline]
    fn gather(&mut self, node: Node, rank: Rank, record: Record) -> Result<(), Fault> {
        let (Gather { from, len, reply }, tail) = record.decode()?;
        if len > MAX_DATA as u64 {
            return Err(Malformed::new("the length of a get", len).into());
        }
        let segment = self.ranks.segment(from.base.of(rank))?;
        if (from.base.entries, from.block, from.skip) == (0, len, 0) && len > 0 {
            let source = segment.bytes(from.base.of(rank), len as usize)?;
            source.read(0, self.links.answer(node, reply, len as usize)?);
            return Ok(());
        }
        let mut walk = segment.walk(rank, &from, Shape::decode(&from, tail)?.0, len as usize)?;
        let base = segment.usable().as_ptr().wrapping_add(from.base.offset as usize);
        let data = self.links.answer(node, reply, len as usize)?;
        // SAFETY: `LocalSegment::walk` has checked that the shape has `len` bytes left, and that
        // from `base` all of it lies inside the borrowed segment. `data` is `len` bytes of a frame.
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
        let (position, address) = (self.ranks.position(rank)?, word.of(rank));
        let segment = self.ranks.all[position].segment(address)?;
        let word = segment.bytes(address, operation.word.size())?;
        let earlier = operation.try_run(word, operand, expected, Some(ATOMIC_TRIES));
        self.stored(position);
        earlier.map_err(|refusal| match refusal {
            NotRun::Misaligned => Fault::Misaligned(address),
            NotRun::Contended => Fault::Contended(address),
        })
    }

    /// Serves a read on a fabric without RDMA, by writing the data back.
    fn read(&mut self, node: Node, rank: Rank, Read { bulk }: Read) -> Result<(), Fault> {
        let write = ZeroCopy {
            local: self.locate(bulk.target.of(rank), bulk.checked_len()?)?,
            remote: bulk.origin.of(bulk.reply.rank),
            remote_key: RemoteKey::default(),
            order: Order::Any,
            reply: None,
        };
        self.links.push(node, Transfer::Write(write), Cause::Answer)?;
        self.links.answer(node, bulk.reply, 0).map(drop)
    }

    /// Follows a store into a rank's memory. It keeps stores in the order of their records, which
    /// is all that a client's fence needs from the target.
    #[inline]
    pub(super) fn stored(&mut self, position: usize) {
        fence(Ordering::Release);
        self.ranks.notify(position, Interest::MEMORY);
    }
}
