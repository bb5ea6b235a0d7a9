//! Draining the ranks' command queues into the outboxes.
//!
//! A command is copied out of shared memory once. Most are checked only for their kind and target
//! here, and in full by the daemon that runs them.

use weft_proto::shm::bell::Interest;
use weft_proto::wire::collective::JoinTeam;
use weft_proto::wire::record::{
    Accumulate, Atomic, Body, Bulk, Describe, Fetch, Gather, Header, Malformed, Message, Ping, Put,
    Read, Record, Scatter, Write,
};
use weft_proto::{Node, Rank};

use super::links::Cause;
use super::ranks::LocalRank;
use super::{Fault, Frame, Shard, Transfer, ZeroCopy};

/// A rank that floods its queue gets room back in steps of this size, so that it sleeps meanwhile.
const RELEASE_BYTES: usize = 32 << 10;

impl Shard {
    pub(super) fn drain_commands(&mut self, limit: usize) -> Result<bool, Fault> {
        let mut scratch = self.scratch.take().unwrap_or_else(Frame::new);
        let mut worked = false;
        let count = self.ranks.all.len();
        // The rank that is served first may fill the outboxes, so that place rotates.
        for position in (self.first_served..count).chain(0..self.first_served) {
            let rank = self.ranks.all[position].rank;
            let drained =
                self.drain(position, limit, &mut scratch).map_err(|fault| match fault {
                    Fault::Malformed(cause) => Fault::CorruptQueue { rank, cause },
                    fault => fault,
                })?;
            worked |= drained > 0;
            self.handled_bytes += drained;
            let local = &mut self.ranks.all[position];
            local.unreleased += drained;
            let has_more = drained >= limit;
            if local.unreleased >= if has_more { RELEASE_BYTES } else { 1 } {
                local.unreleased = 0;
                local.commands.release(local.queue.view().commands());
                self.ranks.notify(position, Interest::ROOM);
            }
        }
        if worked {
            self.first_served = (self.first_served + 1) % count;
        }
        self.scratch = Some(scratch);
        Ok(worked)
    }

    /// Returns how much of `limit` the rank's commands have used.
    fn drain(
        &mut self,
        position: usize,
        limit: usize,
        scratch: &mut Frame,
    ) -> Result<usize, Fault> {
        let (mut drained, rdma_read) = (0, self.links.fabric.rdma_read);
        while drained < limit {
            let LocalRank { rank, queue, commands, .. } = &mut self.ranks.all[position];
            let Some(next) = commands.peek(queue.view().commands())? else { break };
            let (origin, header) = (*rank, next.header);
            let node = self.roster.node_of(header.rank);
            let node = node.ok_or_else(|| Malformed::new("the target rank", header.rank.0))?;
            if node != self.node && !self.links.admits(node, header) {
                break;
            }
            if node != self.node && passes_through(header.kind, rdma_read) {
                let frame = self.links.frame(node, header, Cause::Command)?;
                commands.copy_out(next, frame.extend(header));
                drained += header.stride();
                // The commands that follow for the same node are copied into this frame in one run.
                let follows = |next: Header| {
                    self.roster.node_of(next.rank) == Some(node)
                        && passes_through(next.kind, rdma_read)
                };
                let (bytes, count) = frame.fill(limit.saturating_sub(drained), |room| {
                    commands.copy_run(queue.view().commands(), room, follows)
                });
                self.counters[node.index()].operations.add(1 + count);
                drained += bytes;
            } else {
                self.counters[node.index()].operations.add(1);
                // Joining a team takes time in proportion to its size, so it ends the rank's turn.
                drained += if header.kind == JoinTeam::KIND { limit } else { header.stride() };
                let record = commands.copy_out(next, scratch.clear().extend(header));
                self.command(origin, node, record)?;
            }
        }
        Ok(drained)
    }

    /// Runs a command that this daemon has to act on itself.
    fn command(&mut self, origin: Rank, node: Node, record: Record) -> Result<(), Fault> {
        let target = record.header.rank;
        let transfer = match (record.header.kind, node == self.node) {
            // A reply to a rank on this node, whose message ring had no room for it.
            (Message::KIND, true) => {
                self.ranks.deliver(record)?;
                return self.check_held();
            }
            (Write::KIND, false) => Transfer::Write(self.zero_copy(
                origin,
                node,
                target,
                record.decode::<Write>()?.0.bulk,
            )?),
            (Read::KIND, false) => Transfer::Read(self.zero_copy(
                origin,
                node,
                target,
                record.decode::<Read>()?.0.bulk,
            )?),
            (_, true) => return self.team_command(origin, record),
            _ => return Err(record.unexpected().into()),
        };
        self.links.push_copy(node, transfer)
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
        Ok(ZeroCopy {
            local: self.locate(bulk.origin.of(origin), len)?,
            remote,
            remote_key: self.links.remote_key(node, remote, len, order)?,
            order,
            reply: Some(bulk.reply),
        })
    }
}

/// Whether a command goes to its target's node as it is.
#[inline]
fn passes_through(kind: u16, rdma_read: bool) -> bool {
    match kind {
        Put::KIND
        | Scatter::KIND
        | Accumulate::KIND
        | Gather::KIND
        | Atomic::KIND
        | Fetch::KIND => true,
        Ping::KIND | Message::KIND | Describe::KIND => true,
        Read::KIND => !rdma_read,
        _ => false,
    }
}
