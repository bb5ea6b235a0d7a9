//! Draining the ranks' command queues into the outboxes.
//!
//! A command is copied out of shared memory once. Most are checked only for their kind and target
//! here, and in full by the daemon that runs them.

use weft_proto::shm::bell::Interest;
use weft_proto::wire::collective::JoinTeam;
use weft_proto::wire::record::{
    self, Accumulate, Atomic, Body, Bulk, Describe, Fetch, Gather, Header, Malformed, Message,
    Ping, Put, Read, Record, ReplyTo, Scatter, Write,
};
use weft_proto::{Node, Rank, ShardId};

use super::flow::{Class, Flow};
use super::links::Cause;
use super::queues::KeyRequest;
use super::{Fault, Frame, RemoteKey, Shard, Transfer, ZeroCopy};

/// A rank that floods its queue gets room back in steps of this size, so that it sleeps meanwhile.
const RELEASE_BYTES: usize = 32 << 10;

impl Shard {
    pub(super) fn drain_commands(&mut self, limit: usize) -> Result<bool, Fault> {
        let mut scratch = self.scratch.take().unwrap_or_else(Frame::new);
        let mut worked = false;
        let count = self.ranks.queues.polled.len();
        // The queue that is served first may fill the outboxes, so that place rotates.
        let first = if self.first_served < count { self.first_served } else { 0 };
        for place in (first..count).chain(0..first) {
            let index = self.ranks.queues.polled[place];
            let drained = self.drain(index, limit, &mut scratch).map_err(|fault| match fault {
                Fault::Malformed(cause) => {
                    Fault::CorruptQueue { rank: self.ranks.queues.get(index).rank, cause }
                }
                fault => fault,
            })?;
            worked |= drained > 0;
            self.handled_bytes += drained;
            let queue = self.ranks.queues.get(index);
            queue.was_used |= drained > 0;
            queue.unreleased += drained;
            let has_more = drained >= limit;
            if queue.unreleased >= if has_more { RELEASE_BYTES } else { 1 } {
                queue.unreleased = 0;
                let (position, (commands, ring)) = (queue.position, queue.commands());
                commands.release(ring);
                self.ranks.notify(position, Interest::ROOM);
            }
        }
        self.first_served = first + usize::from(worked);
        self.scratch = Some(scratch);
        Ok(worked)
    }

    /// Returns how much of `limit` the queue's commands have used.
    fn drain(&mut self, index: usize, limit: usize, scratch: &mut Frame) -> Result<usize, Fault> {
        let (mut drained, rdma_read) = (0, self.links.fabric.rdma_read);
        let has_credits = self.flow.is_some();
        while drained < limit {
            let queue = self.ranks.queues.get(index);
            let (origin, key_request) = (queue.rank, queue.key_request);
            let (commands, ring) = queue.commands();
            let Some(next) = commands.peek(ring)? else { break };
            let header = next.header;
            let node = self.roster.node_of(header.rank);
            let node = node.ok_or_else(|| Malformed::new("the target rank", header.rank.0))?;
            if node != self.node && !self.links.admits(node, header) {
                break;
            }
            if let (Some(class), Some(Flow { origin, .. }), true) =
                (Class::of(header.kind), &mut self.flow, node != self.node)
            {
                let key = origin.open(&self.roster, (node, header.rank), class);
                let key = key.ok_or(Malformed::new("the target rank", header.rank.0))?;
                let (mut bytes, mut count) = (header.stride(), 1);
                if let Some(left) = origin.credit(key).checked_sub(bytes) {
                    let frame = self.links.frame(node, header, Cause::Command)?;
                    commands.copy_out(next, frame.extend(header));
                    let follows =
                        |next: Header| (next.kind, next.rank) == (header.kind, header.rank);
                    let room = left.min(limit.saturating_sub(drained + bytes));
                    let run = frame.fill(room, |room| commands.copy_run(ring, room, follows));
                    (bytes, count) = (bytes + run.0, count + run.1);
                    origin.spend(key, bytes);
                } else if origin.has_room(key, header) {
                    origin.keep(key, commands.copy_out(next, scratch.clear().extend(header)));
                } else {
                    break;
                }
                self.counters[node.index()].operations.add(count);
                drained += bytes;
            } else if node != self.node && passes_through(header.kind, rdma_read, has_credits) {
                let frame = self.links.frame(node, header, Cause::Command)?;
                commands.copy_out(next, frame.extend(header));
                drained += header.stride();
                // The commands that follow for the same node are copied into this frame in one run.
                let follows = |next: Header| {
                    self.roster.node_of(next.rank) == Some(node)
                        && passes_through(next.kind, rdma_read, has_credits)
                };
                let (bytes, count) = frame.fill(limit.saturating_sub(drained), |room| {
                    commands.copy_run(ring, room, follows)
                });
                self.counters[node.index()].operations.add(1 + count);
                drained += bytes;
            } else {
                if key_request == KeyRequest::Sent {
                    break;
                }
                let before = commands.clone();
                let record = commands.copy_out(next, scratch.clear().extend(header));
                match self.command(origin, node, record) {
                    Err(Fault::NoSegment { rank, segment })
                        if rank != origin && self.ask_for_key(index, (node, rank), segment)? =>
                    {
                        *self.ranks.queues.get(index).commands().0 = before;
                        break;
                    }
                    result => result?,
                }
                self.ranks.queues.get(index).key_request = KeyRequest::None;
                self.counters[node.index()].operations.add(1);
                // Joining a team takes time in proportion to its size, so it ends the queue's turn.
                drained += if header.kind == JoinTeam::KIND { limit } else { header.stride() };
            }
        }
        Ok(drained)
    }

    /// Runs a command that this daemon has to act on itself.
    fn command(&mut self, origin: Rank, node: Node, record: Record) -> Result<(), Fault> {
        let target = record.header.rank;
        let transfer = match (record.header.kind, node == self.node) {
            // A reply to a rank on this node, whose message ring had no room for it.
            (Message::KIND, true) => return self.ranks.deliver(record).map(drop),
            (Write::KIND, false) => {
                let bulk = record.decode::<Write>()?.0.bulk;
                let write = self.zero_copy(origin, node, target, bulk)?;
                if self.links.fabric.min_lent.is_some_and(|min| write.local.can_lend(min)) {
                    return self.lend(node, write, bulk.reply);
                }
                Transfer::Write(write)
            }
            (Read::KIND, false) => Transfer::Read(self.zero_copy(
                origin,
                node,
                target,
                record.decode::<Read>()?.0.bulk,
            )?),
            (_, true) if self.place().is_none_or(|it| it.shard == ShardId::FIRST) => {
                return self.team_command(origin, record);
            }
            _ => return Err(record.unexpected().into()),
        };
        self.links.push_copy(node, transfer)
    }

    /// Leaves the reply to the target, which answers a ping once all before it has arrived.
    fn lend(&mut self, node: Node, write: ZeroCopy, reply: ReplyTo) -> Result<(), Fault> {
        let header = Header::new::<Ping>(write.remote.rank, 0);
        self.links.push_copy(node, Transfer::Write(ZeroCopy { reply: None, ..write }))?;
        record::encode(self.links.extend(node, header, Cause::Command)?, header, &Ping { reply });
        Ok(())
    }

    fn zero_copy(
        &mut self,
        origin: Rank,
        node: Node,
        target: Rank,
        bulk: Bulk,
    ) -> Result<ZeroCopy, Fault> {
        let (remote, len) = (bulk.target.of(target), bulk.checked_len()?);
        let order = bulk.target.order();
        let local = self.locate(bulk.origin.of(origin), len)?;
        // Without RDMA the target checks the range, so a shard need not have asked about it.
        let remote_key = match self.place().is_some() && !self.links.fabric.rdma_read {
            true => RemoteKey::default(),
            false => self.links.remote_key(node, remote, len, order)?,
        };
        Ok(ZeroCopy { local, remote, remote_key, order, reply: Some(bulk.reply) })
    }
}

/// Whether a command goes to its target's node as it is, and needs no credit.
#[inline]
fn passes_through(kind: u16, rdma_read: bool, has_credits: bool) -> bool {
    match kind {
        Put::KIND | Scatter::KIND | Gather::KIND | Atomic::KIND | Fetch::KIND => true,
        Accumulate::KIND => !has_credits,
        Ping::KIND | Message::KIND | Describe::KIND => true,
        Read::KIND => !rdma_read,
        _ => false,
    }
}
