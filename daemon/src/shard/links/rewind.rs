//! Retaining what a link posts, and putting it back into the outbox for a new connection.

use std::collections::HashMap;
use std::mem::take;

use bytemuck::{bytes_of, pod_read_unaligned};
use weft_proto::control::peer::SegmentKeys;
use weft_proto::wire::record::{Body, Described, Header, Registered};
use weft_proto::{Address, Node, Rank, SegmentId};

use super::{Cause, Links, RemoteSegment, Transfer, ZeroCopy};
use crate::shard::{Fault, Frame, Shard};

type KeyTable<'a> = HashMap<(Rank, SegmentId), &'a SegmentKeys>;

impl Shard {
    /// Keeps a transfer that the fabric has posted to `node`, until it is confirmed or finished.
    #[inline]
    pub fn retain(&mut self, node: Node, transfer: Transfer) {
        self.links.retained_frames += usize::from(transfer.copy().is_none());
        self.links.link(node).retained.keep(transfer);
    }

    /// How many frames all links keep.
    #[inline]
    pub fn retained_frames(&self) -> usize {
        self.links.retained_frames
    }

    /// Reports that `node` has run the next `count` of the retained frames.
    #[inline]
    pub fn confirm_frames(&mut self, node: Node, count: usize) {
        for _ in 0..count {
            let frame = self.links.link(node).retained.confirm_frame();
            self.links.retained_frames -= 1;
            self.recycle(frame.expect("the fabric has retained it"));
        }
    }

    /// As [`Self::transferred`], for the oldest retained write or read.
    #[inline]
    pub fn finish_copy(&mut self, node: Node) -> Result<(), Fault> {
        let copy = self.links.link(node).retained.finish_copy();
        self.transferred(node, copy.expect("the fabric has retained it"))
    }

    /// Puts what must be posted again before the rest of the outbox, given how many frames `node` has
    /// run. Returns the writes that have arrived although no completion said so.
    pub(crate) fn rewind(&mut self, node: Node, run: u64) -> Result<Vec<ZeroCopy>, Fault> {
        let confirmed = self.links.link(node).retained.frames_among(run)?;
        self.confirm_frames(node, confirmed);
        self.links.retained_frames -= self.links.link(node).retained.frames();
        let link = self.links.link(node);
        let (again, arrived) = link.retained.take_all();
        for transfer in again.into_iter().rev() {
            link.copies += usize::from(transfer.copy().is_some());
            link.outbox.push_front((transfer, Cause::Answer));
        }
        // Those writes finish before earlier reads, so only the count of all copies is safe to wait for.
        link.withdrawals.iter_mut().for_each(|(after, ..)| *after = link.copies_queued);
        Ok(arrived)
    }
}

impl Links {
    pub fn rail(&mut self, node: Node) -> usize {
        self.link(node).rail
    }

    /// Moves the link to `rail`. Every key that was learned from `node` becomes one of its `remote`
    /// ones, and every key that is about to be told to it becomes one of this node's `own`.
    pub fn rekey(
        &mut self,
        node: Node,
        rail: usize,
        own: &[SegmentKeys],
        remote: &[SegmentKeys],
    ) -> Result<(), Fault> {
        let (link, own, remote) = (self.link(node), table(own), table(remote));
        link.rail = rail;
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
