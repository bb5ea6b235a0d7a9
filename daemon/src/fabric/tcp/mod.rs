//! The fabric for nodes without RDMA: one TCP connection for each link.
//!
//! A link always has a receive in flight, and a send whenever its outbox holds something. The
//! engine's reactor carries both out, so the same code runs on either [`Driver`].

mod inbound;
mod outbound;
#[cfg(test)]
mod tests;
mod wire;

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use weft_proto::Node;
use weft_proto::shm::mapping::Mapping;

use super::{Domain, Fabric, NewLink, Transport};
use crate::memory::Memory;
use crate::reactor::{Completion, Direction, Driver, Handle, IoVecs, Socket};
use crate::shard::{Capabilities, Fault, Shard};
use inbound::Inbound;
use outbound::Outbound;

const CAPABILITIES: Capabilities = Capabilities::BASELINE;

/// TCP.
pub struct Tcp {
    driver: Driver,
}

impl Tcp {
    /// The fabric for engines that run on `driver`.
    pub fn new(driver: Driver) -> Self {
        Self { driver }
    }
}

impl Fabric for Tcp {
    fn name(&self) -> &'static str {
        "tcp"
    }

    fn describe(&self) -> String {
        format!("tcp on {}", self.driver)
    }

    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    fn open(&self, nodes: usize) -> io::Result<(Arc<dyn Domain>, Box<dyn Transport>)> {
        Ok(open(nodes))
    }
}

fn open(nodes: usize) -> (Arc<dyn Domain>, Box<dyn Transport>) {
    let (transport, new_links) = mpsc::channel();
    let links = (0..nodes).map(|_| None).collect();
    (
        Arc::new(TcpDomain { nodes, transport }),
        Box::new(TcpTransport { new_links, links, received: Vec::new() }),
    )
}

struct TcpDomain {
    nodes: usize,
    transport: Sender<(Node, TcpStream)>,
}

impl Domain for TcpDomain {
    fn register(&self, mapping: Mapping) -> io::Result<Memory> {
        Ok(Memory::unregistered(mapping))
    }

    fn open_another(&self, _: bool) -> io::Result<(Arc<dyn Domain>, Box<dyn Transport>)> {
        Ok(open(self.nodes))
    }

    fn link(&self, peer: Node) -> io::Result<Box<dyn NewLink>> {
        Ok(Box::new(TcpLink { peer, transport: self.transport.clone() }))
    }
}

/// The socket over which the daemons met is the link, so there is nothing to agree on.
struct TcpLink {
    peer: Node,
    transport: Sender<(Node, TcpStream)>,
}

impl NewLink for TcpLink {
    fn greeting(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, _greeting: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn start(self: Box<Self>, socket: TcpStream) {
        // If the job has been stopped, this closes the socket.
        let _ = self.transport.send((self.peer, socket));
    }
}

struct Link {
    socket: Socket,
    inbound: Inbound,
    outbound: Outbound,
    sending: bool,
}

struct TcpTransport {
    new_links: Receiver<(Node, TcpStream)>,
    /// By node. A link stays until the job has been stopped, as the kernel may be using its memory.
    links: Vec<Option<Box<Link>>>,
    /// The links whose next receive is to be started.
    received: Vec<Node>,
}

fn broken(node: Node, cause: impl ToString) -> Fault {
    Fault::Link { node, cause: cause.to_string() }
}

impl TcpTransport {
    fn link(&mut self, peer: Node) -> Option<&mut Link> {
        self.links.get_mut(peer.index())?.as_deref_mut()
    }

    fn adopt(&mut self, peer: Node, socket: TcpStream, handle: &mut Handle) -> io::Result<()> {
        let place = self.links.get_mut(peer.index()).filter(|place| place.is_none());
        let place = place.ok_or_else(|| io::Error::other("the job has no place for it"))?;
        socket.set_nodelay(true)?;
        *place = Some(Box::new(Link {
            socket: handle.adopt(peer, socket)?,
            inbound: Inbound::new(peer),
            outbound: Outbound::new(peer),
            sending: false,
        }));
        self.received.push(peer);
        Ok(())
    }

    fn finish(
        &mut self,
        done: Completion,
        shard: &mut Shard,
        handle: &mut Handle,
    ) -> Result<(), Fault> {
        let Completion { peer, direction, result } = done;
        let link = self.link(peer).expect("only a link starts operations");
        let len = result.map_err(|error| broken(peer, error))?;
        match direction {
            _ if len == 0 => return Err(broken(peer, "its daemon closed the connection")),
            Direction::Receive => {
                link.inbound.received(len, shard)?;
                self.received.push(peer);
            }
            Direction::Send => {
                link.sending = false;
                link.outbound.sent(len, shard)?;
                self.send(peer, shard, handle);
            }
        }
        Ok(())
    }

    fn send(&mut self, peer: Node, shard: &mut Shard, handle: &mut Handle) {
        let Some(link) = self.link(peer).filter(|link| !link.sending) else { return };
        if link.outbound.has_data(shard) {
            link.sending = true;
            let fill = |buffers: &mut IoVecs| link.outbound.offer(buffers, shard);
            // SAFETY: the buffers belong to the packets of `outbound`, which neither moves nor
            // drops them while `sending` is set. The link itself outlives the shard's operations.
            unsafe { handle.start(&link.socket, Direction::Send, fill) };
        }
    }
}

impl Transport for TcpTransport {
    fn drive(&mut self, shard: &mut Shard, handle: &mut Handle) -> Result<bool, Fault> {
        let mut moved = false;
        while let Some(done) = handle.pop_completion() {
            self.finish(done, shard, handle)?;
            moved = true;
        }
        while let Ok((peer, socket)) = self.new_links.try_recv() {
            self.adopt(peer, socket, handle).map_err(|error| broken(peer, error))?;
            self.send(peer, shard, handle);
        }
        while let Some(peer) = shard.pop_filled() {
            self.send(peer, shard, handle);
        }
        // Receives start last, since a rank may be waiting for a send.
        while let Some(link) = self.received.pop().and_then(|peer| self.link(peer)) {
            let fill = |buffers: &mut IoVecs| link.inbound.offer(buffers);
            // SAFETY: the buffers are the heap buffer of `inbound` and a region that it holds. It
            // is next used when this receive completes, and the link outlives the shard's
            // operations.
            unsafe { handle.start(&link.socket, Direction::Receive, fill) };
        }
        Ok(moved)
    }

    fn arm(&mut self, _port: &mut Handle) -> Result<(), Fault> {
        Ok(())
    }

    fn stop(&mut self, _port: &mut Handle) {}
}
