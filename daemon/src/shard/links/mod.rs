//! A shard's outboxes, one for each peer node.
//!
//! Commands enter an outbox only while it is short, which is the back-pressure on ranks. Answers
//! always enter, so that receiving never waits for sending; the requesters' queues bound them.
//!
//! With RDMA, a write or read that need not follow frames passes those that wait. So it needs no
//! credit from the peer's daemon, and the last frame keeps filling.

mod resume;
mod retained;

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use weft_proto::control::peer::SegmentKeys;
use weft_proto::deque::PopFrontWhen;
use weft_proto::wire::record::{
    self, Body, Described, Header, Location, Order, Record, ReplyTo, Withdrawn,
};
use weft_proto::{Address, Node, Rank, Roster, SegmentId};

use super::{Capabilities, Fault, Frame, Shard};
use crate::memory::Region;
use retained::Retained;

pub use resume::LinkNews;

/// How many transfers of answers an outbox holds for each queue that the peer's ranks can have:
/// several times what a queue can ask for.
const ANSWERS_PER_QUEUE: usize = 512;
const SPARE_FRAMES: usize = 64;

/// Something to send.
#[derive(Serialize, Deserialize)]
pub enum Transfer {
    /// Records for the peer's [`Shard::receive`].
    Frame(Frame),
    /// A copy from local to remote memory, which is complete before any later frame is run.
    Write(ZeroCopy),
    /// A copy from remote to local memory, only on a fabric with [`Capabilities::rdma_read`].
    Read(ZeroCopy),
}

impl Transfer {
    #[inline]
    fn copy(&self) -> Option<&ZeroCopy> {
        match self {
            Self::Frame(_) => None,
            Self::Write(copy) | Self::Read(copy) => Some(copy),
        }
    }
}

/// A copy between two segments that passes through no buffer.
#[derive(Serialize, Deserialize)]
pub struct ZeroCopy {
    /// This node's side, of 1 to [`record::MAX_BULK`] bytes.
    pub local: Region,
    /// The peer's side.
    pub remote: Address,
    /// The peer's side as its NIC knows it; zeros on a fabric without RDMA.
    pub remote_key: RemoteKey,
    /// What must have taken effect before this starts.
    pub order: Order,
    pub(super) reply: Option<ReplyTo>,
}

impl ZeroCopy {
    /// Whether a rank is told that `local` is free as soon as this has left. If not, the rank that
    /// asked for it hears from the other node, after its bytes.
    pub fn frees_source(&self) -> bool {
        self.reply.is_some()
    }
}

/// How a NIC names remote memory.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RemoteKey {
    /// The address of the first byte.
    pub address: u64,
    /// The segment's remote key.
    pub key: u32,
}

/// A peer's segment, as it was described to this node.
#[derive(Serialize, Deserialize)]
struct RemoteSegment {
    start: RemoteKey,
    /// The key for transfers that have no order.
    relaxed_key: u32,
    len: usize,
}

impl RemoteSegment {
    /// The segment of `len` bytes that has these `keys`.
    fn new(keys: &SegmentKeys, len: usize) -> Self {
        let start = RemoteKey { address: keys.address, key: keys.key };
        Self { start, relaxed_key: keys.relaxed_key, len }
    }

    #[inline]
    fn key(&self, offset: u64, order: Order) -> RemoteKey {
        let key = if order == Order::Any { self.relaxed_key } else { self.start.key };
        RemoteKey { address: self.start.address.wrapping_add(offset), key }
    }
}

/// Who put a transfer into an outbox.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Cause {
    Command,
    Answer,
}

#[derive(Default, Serialize, Deserialize)]
struct Link {
    outbox: VecDeque<(Transfer, Cause)>,
    /// How many of those transfers came from commands.
    commands: usize,
    /// How many are writes and reads.
    copies: usize,
    /// How many frames follow the last write or read.
    last_frames: usize,
    /// How many writes and reads have passed frames since the fabric last tried to send a frame.
    passes: usize,
    remote_segments: HashMap<(Rank, SegmentId), RemoteSegment>,
    copies_queued: u64,
    copies_done: u64,
    /// Withdrawals to acknowledge, each once `copies_done` has reached its count.
    withdrawals: VecDeque<(u64, Rank, Location)>,
    retained: Retained,
    /// Which of the job's rails its connection takes.
    rail: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Links {
    #[serde(skip, default = "crate::state::provided")]
    roster: Arc<Roster>,
    #[serde(skip, default = "crate::state::provided")]
    pub fabric: Capabilities,
    pub queues_per_rank: usize,
    links: Vec<Option<Box<Link>>>,
    /// The registered ones lie at the back, and are used first.
    #[serde(skip)]
    spare_frames: VecDeque<Frame>,
    filled: Vec<Node>,
    pub wanted: Vec<Node>,
    retained_frames: usize,
}

impl Links {
    pub fn new(roster: Arc<Roster>, fabric: Capabilities) -> Self {
        let links = (0..roster.nodes()).map(|_| None).collect();
        Self {
            roster,
            fabric,
            queues_per_rank: 1,
            links,
            spare_frames: VecDeque::new(),
            filled: Vec::new(),
            wanted: Vec::new(),
            retained_frames: 0,
        }
    }

    #[inline(always)]
    fn link(&mut self, node: Node) -> &mut Link {
        match &mut self.links[node.index()] {
            Some(link) => link,
            absent => absent.insert(Link::wanted(node, &mut self.wanted)),
        }
    }

    /// Whether the outbox for `node` takes the command with this header now.
    #[inline]
    pub fn admits(&mut self, node: Node, header: Header) -> bool {
        let Capabilities { outbox_depth: depth, rdma_read: rdma, .. } = self.fabric;
        let link = self.link(node);
        link.commands < depth
            || match header.kind {
                record::Write::KIND | record::Read::KIND => {
                    rdma && link.copies < depth && link.commands < 2 * depth
                }
                _ => link.has_open_frame(header),
            }
    }

    /// The frame at the end of the outbox for `node`, with room for the record with `header`.
    #[inline(always)]
    pub fn frame(&mut self, node: Node, header: Header, cause: Cause) -> Result<&mut Frame, Fault> {
        if !self.link(node).has_open_frame(header) {
            self.open_frame(node, cause)?;
        }
        match self.link(node).outbox.back_mut() {
            Some((Transfer::Frame(frame), _)) => Ok(frame),
            _ => unreachable!("the outbox ends in an open frame"),
        }
    }

    /// Adds a record to the outbox for `node`, and returns its bytes to be filled.
    #[inline(always)]
    pub fn extend(&mut self, node: Node, header: Header, cause: Cause) -> Result<&mut [u8], Fault> {
        Ok(self.frame(node, header, cause)?.extend(header))
    }

    #[inline(never)]
    fn open_frame(&mut self, node: Node, cause: Cause) -> Result<(), Fault> {
        let frame = self
            .spare_frames
            .pop_back()
            .unwrap_or_else(|| Frame::with_capacity(self.fabric.max_frame));
        self.push(node, Transfer::Frame(frame), cause)
    }

    /// Sends a record of the daemon's own, and returns its `tail` to be filled.
    #[inline(always)]
    pub fn send<B: Body>(
        &mut self,
        node: Node,
        rank: Rank,
        body: B,
        tail: usize,
    ) -> Result<&mut [u8], Fault> {
        let header = Header::new::<B>(rank, tail);
        Ok(record::encode(self.extend(node, header, Cause::Answer)?, header, &body))
    }

    /// Answers a request, and returns the answer's `len` bytes of data to be filled.
    #[inline]
    pub fn answer(&mut self, node: Node, reply: ReplyTo, len: usize) -> Result<&mut [u8], Fault> {
        self.send(node, reply.rank, record::Done { token: reply.token.into() }, len)
    }

    pub fn push(&mut self, node: Node, transfer: Transfer, cause: Cause) -> Result<(), Fault> {
        let link = self.link(node);
        link.last_frames = if transfer.copy().is_some() { 0 } else { link.last_frames + 1 };
        self.insert(node, transfer, cause, 0)
    }

    /// Adds a rank's write or read, ahead of the last frames if it may pass them. Writes and reads
    /// keep their order, and only so many pass that a stream of them cannot starve a frame.
    pub fn push_copy(&mut self, node: Node, transfer: Transfer) -> Result<(), Fault> {
        let Capabilities { outbox_depth, rdma_read, .. } = self.fabric;
        let link = self.link(node);
        let is_free = transfer.copy().is_some_and(|copy| copy.order != Order::AfterRecords);
        if !(rdma_read && is_free && link.last_frames > 0 && link.passes < outbox_depth) {
            return self.push(node, transfer, Cause::Command);
        }
        link.passes += 1;
        let passed = link.last_frames;
        self.insert(node, transfer, Cause::Command, passed)
    }

    #[inline]
    fn insert(
        &mut self,
        node: Node,
        transfer: Transfer,
        cause: Cause,
        passed: usize,
    ) -> Result<(), Fault> {
        let queues = self.queues_per_rank * self.roster.ranks_on(node).len();
        let limit = self.fabric.outbox_depth + ANSWERS_PER_QUEUE * queues;
        let (link, is_copy) = (self.link(node), transfer.copy().is_some());
        link.commands += usize::from(cause == Cause::Command);
        link.copies += usize::from(is_copy);
        link.copies_queued += u64::from(is_copy);
        match passed {
            0 => link.outbox.push_back((transfer, cause)),
            _ => link.outbox.insert(link.outbox.len() - passed, (transfer, cause)),
        }
        match link.outbox.len() {
            1 => self.filled.push(node),
            len if len > limit => return Err(Fault::UnreadAnswers(node)),
            _ => {}
        }
        Ok(())
    }

    /// The key for `len` bytes at `address`, checked here since a NIC's refusal names no cause.
    pub fn remote_key(
        &mut self,
        node: Node,
        address: Address,
        len: usize,
        order: Order,
    ) -> Result<RemoteKey, Fault> {
        let Address { rank, segment, offset } = address;
        let known = self.link(node).remote_segments.get(&(rank, segment));
        let known = known.ok_or(Fault::NoSegment { rank, segment })?;
        if offset.saturating_add(len as u64) > known.len as u64 {
            return Err(Fault::OutOfRange { address, len, size: known.len });
        }
        Ok(known.key(offset, order))
    }

    /// Forgets a peer's segment, and says so once the writes and reads under way have finished.
    pub fn forget(&mut self, node: Node, rank: Rank, segment: Location) -> Result<(), Fault> {
        let link = self.link(node);
        if link.remote_segments.remove(&(rank, segment.segment)).is_none() {
            return Err(Fault::NoSegment { rank, segment: segment.segment });
        }
        link.withdrawals.push_back((link.copies_queued, rank, segment));
        self.acknowledge_withdrawals(node)
    }

    fn acknowledge_withdrawals(&mut self, node: Node) -> Result<(), Fault> {
        let done = self.link(node).copies_done;
        while let Some((_, rank, segment)) =
            self.link(node).withdrawals.pop_front_when(|(after, ..)| *after <= done)
        {
            self.send(node, rank, Withdrawn { segment }, 0)?;
        }
        Ok(())
    }
}

impl Link {
    #[cold]
    fn wanted(node: Node, wanted: &mut Vec<Node>) -> Box<Self> {
        wanted.push(node);
        Box::default()
    }

    #[inline]
    fn has_open_frame(&self, header: Header) -> bool {
        matches!(self.outbox.back(), Some((Transfer::Frame(frame), _)) if frame.has_room(header))
    }
}

impl Shard {
    /// A node whose outbox is no longer empty. It is not reported again until the outbox has been
    /// emptied, so the fabric has to remember it, and also to look when a link is first made.
    pub fn pop_filled(&mut self) -> Option<Node> {
        self.links.filled.pop()
    }

    /// What is next to be sent to `node`.
    pub fn peek_transfer(&self, node: Node) -> Option<&Transfer> {
        self.links.links.get(node.index())?.as_ref()?.outbox.front().map(|(transfer, _)| transfer)
    }

    /// Takes what is next to be sent to `node`. Transfers must reach it in this order. The last
    /// frame keeps filling until it is taken, so a fabric takes only what it can send now.
    pub fn pop_transfer(&mut self, node: Node) -> Option<Transfer> {
        let link = self.links.links.get_mut(node.index())?.as_mut()?;
        let (transfer, cause) = link.outbox.pop_front()?;
        link.commands -= usize::from(cause == Cause::Command);
        link.last_frames = link.last_frames.min(link.outbox.len());
        match transfer {
            Transfer::Frame(_) => link.passes = 0,
            _ => link.copies -= 1,
        }
        self.counters[node.index()].count(&transfer);
        Some(transfer)
    }

    /// Reports that the next frame for `node` has to wait, so that writes and reads that pass it do
    /// not delay it.
    pub fn frame_waits(&mut self, node: Node) {
        self.links.link(node).passes = 0;
    }

    /// Gives back a frame that has been sent, or lends a registered one to be filled.
    pub fn recycle(&mut self, mut frame: Frame) {
        frame.clear();
        if frame.local_key().is_some() {
            self.links.spare_frames.push_back(frame);
        } else if self.links.spare_frames.len() < SPARE_FRAMES {
            self.links.spare_frames.push_front(frame);
        }
    }

    /// Reports that the source of a write is free again, or that a read has arrived. A fabric does
    /// so for each link's writes and reads in the order in which it took them. A rank that sleeps
    /// is woken in the next turn, once for them all.
    pub fn transferred(&mut self, node: Node, copy: ZeroCopy) -> Result<(), Fault> {
        self.links.link(node).copies_done += 1;
        self.links.acknowledge_withdrawals(node)?;
        if let Some(reply) = copy.reply {
            self.ranks.answer(reply.rank, reply.token.into(), &[])?;
        }
        Ok(())
    }

    /// Learns the segment that `node` has described, and answers the rank that asked about it.
    #[inline(never)]
    pub(super) fn described(&mut self, node: Node, record: Record) -> Result<(), Fault> {
        let (Described { segment, extent, reply }, tail) = record.decode()?;
        let start = RemoteKey { address: segment.offset, key: segment.key };
        let relaxed_key = tail.first_chunk().map_or(segment.key, |key| u32::from_le_bytes(*key));
        let remote = RemoteSegment { start, relaxed_key, len: extent.len as usize };
        let known = &mut self.links.link(node).remote_segments;
        known.insert((record.header.rank, segment.segment), remote);
        if known.len() > SegmentId::SLOTS * self.roster.ranks_on(node).len() {
            return Err(record::Malformed::new("the number of segments", known.len()).into());
        }
        self.ranks.answer(reply.rank, reply.token.into(), bytemuck::bytes_of(&extent))
    }
}
