//! A shard's outboxes, one for each peer node.
//!
//! Commands enter an outbox only while it is short, which is the back-pressure on ranks. Answers
//! always enter, so that receiving never waits for sending; the requesters' queues bound them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use weft_proto::deque::PopFrontWhen;
use weft_proto::wire::record::{self, Body, Header, Location, ReplyTo, Withdrawn};
use weft_proto::{Address, Node, Rank, Roster, SegmentId};

use super::{Capabilities, Fault, Frame};
use crate::memory::Region;

/// How many transfers of answers an outbox holds for each rank of the peer: several times what a
/// rank can ask for.
const ANSWERS_PER_RANK: usize = 512;
const SPARE_FRAMES: usize = 64;

/// Something to send.
pub enum Transfer {
    /// Records for the peer's [`Shard::receive`](super::Shard::receive).
    Frame(Frame),
    /// A copy from local to remote memory, which is complete before any later frame is run.
    Write(ZeroCopy),
    /// A copy from remote to local memory, only on a fabric with [`Capabilities::rdma_read`].
    Read(ZeroCopy),
}

/// A copy between two segments that passes through no buffer.
pub struct ZeroCopy {
    /// This node's side, of 1 to [`record::MAX_BULK`] bytes.
    pub local: Region,
    /// The peer's side.
    pub remote: Address,
    /// The peer's side as its NIC knows it; zeros on a fabric without RDMA.
    pub remote_key: RemoteKey,
    /// Whether the peer must have *run* every earlier frame before this starts.
    pub ordered: bool,
    pub(super) reply: Option<ReplyTo>,
}

/// How a NIC names remote memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct RemoteKey {
    /// The address of the first byte.
    pub address: u64,
    /// The segment's remote key.
    pub key: u32,
}

/// A peer's segment, as it was described to this node.
pub(super) struct RemoteSegment {
    pub start: RemoteKey,
    pub len: usize,
}

/// Who put a transfer into an outbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Command,
    Answer,
}

#[derive(Default)]
struct Link {
    outbox: VecDeque<(Transfer, Cause)>,
    /// How many of those transfers came from commands.
    commands: usize,
    remote_segments: HashMap<(Rank, SegmentId), RemoteSegment>,
    copies_queued: u64,
    copies_done: u64,
    /// Withdrawals to acknowledge, each once `copies_done` has reached its count.
    withdrawals: VecDeque<(u64, Rank, Location)>,
}

pub(super) struct Links {
    roster: Arc<Roster>,
    pub fabric: Capabilities,
    links: Vec<Option<Box<Link>>>,
    spare_frames: Vec<Frame>,
    filled: Vec<Node>,
    wanted: Vec<Node>,
}

impl Links {
    pub fn new(roster: Arc<Roster>, fabric: Capabilities) -> Self {
        let links = (0..roster.nodes()).map(|_| None).collect();
        Self {
            roster,
            fabric,
            links,
            spare_frames: Vec::new(),
            filled: Vec::new(),
            wanted: Vec::new(),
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
        let (depth, link) = (self.fabric.outbox_depth, self.link(node));
        link.commands < depth
            || (header.kind != record::Write::KIND
                && header.kind != record::Read::KIND
                && link.has_open_frame(header))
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
        let frame =
            self.spare_frames.pop().unwrap_or_else(|| Frame::with_capacity(self.fabric.max_frame));
        self.push(node, Transfer::Frame(frame), cause)
    }

    /// Sends a record of the daemon's own, and returns its `tail` to be filled.
    #[inline]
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
        let limit = self.fabric.outbox_depth + ANSWERS_PER_RANK * self.roster.ranks_on(node).len();
        let link = self.link(node);
        link.commands += usize::from(cause == Cause::Command);
        link.copies_queued += u64::from(!matches!(transfer, Transfer::Frame(_)));
        link.outbox.push_back((transfer, cause));
        match link.outbox.len() {
            1 => self.filled.push(node),
            len if len > limit => return Err(Fault::UnreadAnswers(node)),
            _ => {}
        }
        Ok(())
    }

    pub fn peek(&self, node: Node) -> Option<&Transfer> {
        self.links.get(node.index())?.as_ref()?.outbox.front().map(|(transfer, _)| transfer)
    }

    pub fn pop(&mut self, node: Node) -> Option<Transfer> {
        let link = self.links.get_mut(node.index())?.as_mut()?;
        let (transfer, cause) = link.outbox.pop_front()?;
        link.commands -= usize::from(cause == Cause::Command);
        Some(transfer)
    }

    pub fn recycle(&mut self, mut frame: Frame) {
        if self.spare_frames.len() < SPARE_FRAMES {
            frame.clear();
            self.spare_frames.push(frame);
        }
    }

    pub fn pop_filled(&mut self) -> Option<Node> {
        self.filled.pop()
    }

    pub fn pop_wanted(&mut self) -> Option<Node> {
        self.wanted.pop()
    }

    pub fn learn(
        &mut self,
        node: Node,
        rank: Rank,
        id: SegmentId,
        segment: RemoteSegment,
    ) -> Result<(), Fault> {
        let limit = SegmentId::SLOTS * self.roster.ranks_on(node).len();
        let known = &mut self.link(node).remote_segments;
        known.insert((rank, id), segment);
        match known.len() {
            count if count > limit => {
                Err(record::Malformed::new("the number of segments", count).into())
            }
            _ => Ok(()),
        }
    }

    /// The key for `len` bytes at `address`, checked here since a NIC's refusal names no cause.
    pub fn remote_key(
        &mut self,
        node: Node,
        address: Address,
        len: usize,
    ) -> Result<RemoteKey, Fault> {
        let Address { rank, segment, offset } = address;
        let known = self.link(node).remote_segments.get(&(rank, segment));
        let RemoteSegment { start, len: size } =
            *known.ok_or(Fault::NoSegment { rank, segment })?;
        if offset.saturating_add(len as u64) > size as u64 {
            return Err(Fault::OutOfRange { address, len, size });
        }
        Ok(RemoteKey { address: start.address.wrapping_add(offset), ..start })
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

    pub fn transferred(&mut self, node: Node) -> Result<(), Fault> {
        self.link(node).copies_done += 1;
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
