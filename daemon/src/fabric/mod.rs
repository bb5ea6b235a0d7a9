//! The narrow interface between shards and the networks that carry them.
//!
//! The control thread opens the [`Fabric`] for each job. That gives a [`Domain`], for the slow
//! calls that its worker makes, and a [`Transport`], which an engine drives. A fabric uses the
//! reactor and the shard, and knows nothing of the engine.

pub mod tcp;
pub mod verbs;

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use weft_proto::Node;
use weft_proto::shm::mapping::Mapping;

use crate::memory::Memory;
use crate::reactor::Handle;
use crate::shard::{Capabilities, Fault, Shard};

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

    /// Its limits, which the shards that use it keep to.
    fn capabilities(&self) -> Capabilities;

    /// Makes what a job of `nodes` nodes needs. It may be slow.
    fn open(&self, nodes: usize) -> io::Result<(Arc<dyn Domain>, Box<dyn Transport>)>;
}

/// A job's resources on a fabric. Its calls may be slow.
pub trait Domain: Send + Sync {
    /// Makes a segment reachable for the job's links.
    fn register(&self, mapping: Mapping) -> io::Result<Memory>;

    /// Makes what one more shard of the job needs on the same device. Memory that is registered with
    /// either domain works on both. A shard that is `for_bulk` gets few buffers for frames.
    fn open_another(&self, for_bulk: bool) -> io::Result<(Arc<dyn Domain>, Box<dyn Transport>)>;

    /// Begins a link to `peer`. Dropping it gives up.
    fn link(&self, peer: Node) -> io::Result<Box<dyn NewLink>>;
}

/// One end of a link that is being made, over a socket on which both daemons have proved the key.
pub trait NewLink: Send {
    /// What the other end needs to know.
    fn greeting(&self) -> Vec<u8>;

    /// Connects to the end that sent `greeting`.
    fn connect(&mut self, greeting: &[u8]) -> io::Result<()>;

    /// Once both ends have connected, hands the link and its non-blocking socket, of which nothing
    /// has been read ahead, to the job's [`Transport`]. The caller then wakes the job.
    fn start(self: Box<Self>, socket: TcpStream);
}

/// A shard's links, on the engine's thread. No call blocks.
pub trait Transport: Send {
    /// Sends and receives a bounded amount, and returns whether anything moved.
    fn drive(&mut self, shard: &mut Shard, handle: &mut Handle) -> Result<bool, Fault>;

    /// Makes the next event wake the shard. The engine drives it once more before it sleeps.
    fn arm(&mut self, handle: &mut Handle) -> Result<(), Fault>;

    /// Takes back all that was registered with the reactor. The transport is then dropped
    /// elsewhere.
    fn stop(&mut self, handle: &mut Handle);
}
