//! Retaining what a link posts, and putting it back into the outbox for a new connection.

use std::collections::HashMap;
use std::mem::take;

use bytemuck::{bytes_of, pod_read_unaligned};
use weft_proto::control::peer::SegmentKeys;
use weft_proto::wire::record::{Body, Described, Header, Registered};
use weft_proto::{Address, Node, Rank, SegmentId};

use super::{Cause, Links, RemoteSegment, Transfer, ZeroCopy};
use crate::shard::{Fault, Frame};

type KeyTable<'a> = HashMap<(Rank, SegmentId), &'a SegmentKeys>;

impl Links {
    pub fn rail(&mut self, node: Node) -> usize {
        self.link(node).rail
    }

    #[inline]
    pub fn retain(&mut self, node: Node, transfer: Transfer) {
        self.retained_frames += usize::from(transfer.copy().is_none());
        self.link(node).retained.keep(transfer);
    }

    #[inline]
    pub fn confirm_frames(&mut self, node: Node, count: usize) {
        for _ in 0..count {
            let frame = self.link(node).retained.confirm_frame();
            self.retained_frames -= 1;
            self.recycle(frame.expect("the fabric has retained it"));
        }
    }

    #[inline]
    pub fn finish_copy(&mut self, node: Node) -> Option<ZeroCopy> {
        self.link(node).retained.finish_copy()
    }

    /// Puts what must be posted again before the rest of the outbox, given how many frames `node` has
    /// run. Returns the writes that have arrived although no completion said so.
    pub fn rewind(&mut self, node: Node, rail: usize, run: u64) -> Result<Vec<ZeroCopy>, Fault> {
        let confirmed = self.link(node).retained.frames_among(run)?;
        self.confirm_frames(node, confirmed);
        self.retained_frames -= self.link(node).retained.frames();
        let link = self.link(node);
        let (again, arrived) = link.retained.take_all();
        for transfer in again.into_iter().rev() {
            link.copies += usize::from(transfer.copy().is_some());
            link.outbox.push_front((transfer, Cause::Answer));
        }
        // Those writes finish before earlier reads, so only the count of all copies is safe to wait for.
        link.withdrawals.iter_mut().for_each(|(after, ..)| *after = link.copies_queued);
        link.rail = rail;
        Ok(arrived)
    }

    /// Replaces every key that was learned from `node` with one of its `remote` ones, and every key that
    /// is about to be told to it with one of this node's `own`.
    pub fn rekey(
        &mut self,
        node: Node,
        own: &[SegmentKeys],
        remote: &[SegmentKeys],
    ) -> Result<(), Fault> {
        let (link, own, remote) = (self.link(node), table(own), table(remote));
        let segment = |(rank, segment), len| match remote.get(&(rank, segment)) {
            Some(keys) => Ok(RemoteSegment::new(keys, len)),
            None => Err(Fault::NoSegment { rank, segment }),
        };
        for (&name, known) in &mut link.remote_segments {
            *known = segment(name, known.len)?;
        }
        for (transfer, _) in &mut link.outbox {
            match transfer {
                Transfer::Frame(frame) => rekey_descriptions(frame, &own),
                Transfer::Write(copy) | Transfer::Read(copy) => {
                    let Address { rank, segment: id, offset } = copy.remote;
                    copy.remote_key = segment((rank, id), 0)?.key(offset, copy.order);
                }
            }
        }
        Ok(())
    }
}

fn table(segments: &[SegmentKeys]) -> KeyTable<'_> {
    segments.iter().map(|keys| ((Rank(keys.rank), SegmentId(keys.segment)), keys)).collect()
}

/// A frame holds whole records, and only this daemon writes those of this kind.
fn rekey_descriptions(frame: &mut Frame, own: &KeyTable) {
    let mut rest = frame.records_mut();
    while !rest.is_empty() {
        let header: Header = pod_read_unaligned(&rest[..Header::LEN]);
        let record;
        (record, rest) = take(&mut rest).split_at_mut(header.stride());
        if header.kind != Described::KIND {
            continue;
        }
        let (body, relaxed_key) = record[Header::LEN..].split_at_mut(size_of::<Described>());
        let described: Described = pod_read_unaligned(body);
        let segment = described.segment.segment;
        if let Some(keys) = own.get(&(header.rank, segment)) {
            let segment = Registered { segment, key: keys.key, offset: keys.address };
            body.copy_from_slice(bytes_of(&Described { segment, ..described }));
            relaxed_key[..4].copy_from_slice(&keys.relaxed_key.to_le_bytes());
        }
    }
}
