//! Going on over a new connection where a link's last one stopped, with nothing lost or repeated.
//!
//! Both ends first stop the old connection. Each then tells the other how many of its frames it has
//! run, and the keys of its segments, which differ on another rail and after a reload.

use weft_proto::Node;
use weft_proto::control::peer::Resume;

use super::{Fault, Need, Shard};

/// News of a link, which names its connection by [`Resume::generation`].
pub enum LinkNews {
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
        self.needs.push_back(Need::Tell(node, news));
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
