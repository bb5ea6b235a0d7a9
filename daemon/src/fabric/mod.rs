//! The narrow interface between shards and the networks that carry them.
//!
//! Each job has a [`Domain`] on its rails. That gives each shard a [`Connector`], for the slow calls
//! that a worker makes, and a [`Transport`], which an engine drives. A fabric uses the reactor and the
//! shard, and knows nothing of the engine.

mod handover;
pub mod tcp;
pub mod verbs;

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use weft_proto::Node;
use weft_proto::control::peer::Resume;
use weft_proto::shm::mapping::Mapping;

use crate::memory::Memory;
use crate::reactor::Handle;
use crate::shard::{Capabilities, Fault, Shard};
use crate::state::Encoded;

/// The network between nodes.
pub trait Fabric: Send + Sync {
    /// `verbs` or `tcp`. The nodes of a job must agree on it.
    fn name(&self) -> &'static str;

    /// What was chosen, for people: the device, port and GID, or the driver.
    fn describe(&self) -> String;

    /// What to check when a link has been made but carries nothing.
    fn silence_advice(&self) -> &'static str {
        "check the firewalls between the two nodes"
    }

    /// Makes what a job of `nodes` nodes needs on this one rail. It may be slow.
    fn open(&self, nodes: usize) -> io::Result<Arc<dyn Domain>>;
}

/// A job's resources on its rails. Its calls may be slow.
pub trait Domain: Send + Sync {
    /// The limits that the job's shards keep to.
    fn capabilities(&self) -> Capabilities;

    /// Makes a segment reachable on every rail.
    fn register(&self, mapping: Mapping) -> io::Result<Memory>;

    /// Makes what a shard needs on its own `rail`. One that is `for_bulk` gets few buffers for frames.
    fn open_shard(self: Arc<Self>, rail: usize, for_bulk: bool) -> io::Result<OpenedShard>;
}

/// A shard's part of a fabric.
pub type OpenedShard = (Arc<dyn Connector>, Box<dyn Transport>);

/// Makes a shard's links. Its calls may be slow, and fail with [`io::ErrorKind::NetworkDown`] for as
/// long as a rail has no path.
pub trait Connector: Send + Sync {
    /// Begins a link to `peer`, on the rail that lies `detour` past the shard's own. Dropping it gives up.
    fn link(&self, peer: Node, detour: usize) -> io::Result<Box<dyn NewLink>>;
}

/// One end of a link that is being made, over a socket on which both daemons have proved the key.
pub trait NewLink: Send {
    /// What the other end needs to know.
    fn greeting(&self) -> Vec<u8>;

    /// Connects to the end that sent `greeting`.
    fn connect(&mut self, greeting: &[u8]) -> io::Result<()>;

    /// Which of the job's rails it takes.
    fn rail(&self) -> usize {
        0
    }

    /// Once both ends have connected, hands the link and its non-blocking socket, of which nothing
    /// has been read ahead, to the shard's [`Transport`]. The caller then wakes the shard. With the
    /// other end's `resume` point, a lack of a path is [news](crate::shard::LinkNews) and no fault.
    fn start(self: Box<Self>, socket: TcpStream, resume: Option<Resume>);
}

/// A shard's links, on the engine's thread. No call blocks. When the shard stops, the engine takes
/// back all that was registered with the reactor, and the transport is dropped after that.
pub trait Transport: Send {
    /// Sends and receives a bounded amount, and returns whether anything moved.
    fn drive(&mut self, shard: &mut Shard, handle: &mut Handle) -> Result<bool, Fault>;

    /// Makes the next event wake the shard. The engine drives it once more before it sleeps.
    fn arm(&mut self, handle: &mut Handle) -> Result<(), Fault>;

    /// Stops the connection to `node`, if there is one and it can be made again.
    fn disconnect(&mut self, _node: Node, _shard: &mut Shard) -> Result<(), Fault> {
        Ok(())
    }

    /// Leaves nothing with the kernel or the NIC that could change the shard, until it is next driven.
    fn pause(&mut self, shard: &mut Shard, handle: &mut Handle) -> Result<(), Fault>;

    /// What a successor needs beside the shard, once it has been paused.
    fn save(&self) -> io::Result<Encoded> {
        Encoded::new(&())
    }

    /// Goes on from what a predecessor has saved.
    fn restore(&mut self, _saved: &Encoded) -> io::Result<()> {
        Ok(())
    }
}
