//! Going on over a new connection where a link's last one stopped, with nothing lost or repeated.
//!
//! Both ends first stop the old connection. Each then tells the other how many of its frames it has
//! run, and the keys of its segments, which differ on another rail and after a reload.

use std::collections::HashMap;
use std::mem::take;

use bytemuck::{bytes_of, pod_read_unaligned};
use weft_proto::control::peer::{Resume, SegmentKeys};
use weft_proto::wire::record::{Body, Described, Header, Registered};
use weft_proto::{Address, Node, Rank, SegmentId};

use super::{Links, RemoteSegment, Transfer};
use crate::shard::{Fault, Frame, Need, Shard};

type KeyTable<'a> = HashMap<(Rank, SegmentId), &'a SegmentKeys>;

/// News of a link, which names its connection by [`Resume::generation`].
pub enum LinkNews {
    /// There is something to send on it. This is reported once for each link.
    Wanted,
    /// The connection has carried something.
    Works(u64),
    /// It has been stopped: for lack of a path if there is a cause, and else by one of the daemons.
    Stopped(u64, Option<String>),
}

impl Shard {
    /// As [`Self::receive`], for one whole frame that its sender retains.
    #[inline]
    pub fn run_frame(&mut self, node: Node, records: &[u8]) -> Result<(), Fault> {
        self.counters[node.index()].frames_run.add(1);
        self.receive(node, records)
    }

    /// Passes news of the link to `node` on to the control thread.
    pub fn report_link(&mut self, node: Node, news: LinkNews) {
        self.needs.push_back(Need::Link(node, news));
    }

    /// What `node` needs to know to go on over `rail`. The link must have no connection.
    pub fn resume_point(&self, node: Node, rail: usize) -> Resume {
        let frames_run = self.counters[node.index()].frames_run.get();
        Resume { generation: 0, frames_run, segments: self.keys_known_to(node, rail) }
    }

    /// Prepares the link to `node` for a connection on `rail`, given that node's resume point if the
    /// job's links reconnect.
    pub fn resume(&mut self, node: Node, rail: usize, peer: Option<&Resume>) -> Result<(), Fault> {
        let (unbroken, own) = (Resume::default(), self.keys_known_to(node, rail));
        let peer = peer.unwrap_or(&unbroken);
        let arrived = self.rewind(node, peer.frames_run)?;
        self.links.rekey(node, rail, &own, &peer.segments)?;
        arrived.into_iter().try_for_each(|write| self.transferred(node, write))
    }
}

impl Links {
    pub fn rail(&mut self, node: Node) -> usize {
        self.link(node).rail
    }

    /// Moves the link to `rail`. Every key that was learned from `node` becomes one of its `remote`
    /// ones, and every key that is about to be told to it becomes one of this node's `own`.
    fn rekey(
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
