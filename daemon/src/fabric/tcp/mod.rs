//! The fabric for nodes without RDMA: one TCP connection for each link.
//!
//! A link always has a receive under way, and a send whenever its outbox holds something. The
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
use crate::reactor::{Completion, Driver, Handle, Socket, Spans, Way};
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
        let (sender, arrivals) = mpsc::channel();
        let links = (0..nodes).map(|_| None).collect();
        Ok((Arc::new(TcpDomain(sender)), Box::new(Links { arrivals, links, received: Vec::new() })))
    }
}

struct TcpDomain(Sender<(Node, TcpStream)>);

impl Domain for TcpDomain {
    fn register(&self, mapping: Mapping) -> io::Result<Memory> {
        Ok(Memory::unregistered(mapping))
    }

    fn link(&self, peer: Node) -> io::Result<Box<dyn NewLink>> {
        Ok(Box::new(TcpLink { peer, transport: self.0.clone() }))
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

struct Links {
    arrivals: Receiver<(Node, TcpStream)>,
    /// By node. A link stays until the job has been stopped, as the kernel may be using its memory.
    links: Vec<Option<Box<Link>>>,
    /// The links whose next receive is to be started.
    received: Vec<Node>,
}

fn broken(node: Node, cause: impl ToString) -> Fault {
    Fault::Link { node, cause: cause.to_string() }
}

impl Links {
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
        job: &mut Shard,
        handle: &mut Handle,
    ) -> Result<(), Fault> {
        let Completion { peer, way, result } = done;
        let link = self.link(peer).expect("only a link starts operations");
        let len = result.map_err(|error| broken(peer, error))?;
        match way {
            _ if len == 0 => return Err(broken(peer, "its daemon closed the connection")),
            Way::Receive => {
                link.inbound.received(len, job)?;
                self.received.push(peer);
            }
            Way::Send => {
                link.sending = false;
                link.outbound.sent(len, job)?;
                self.send(peer, job, handle);
            }
        }
        Ok(())
    }

    fn send(&mut self, peer: Node, job: &mut Shard, handle: &mut Handle) {
        let Some(link) = self.link(peer).filter(|link| !link.sending) else { return };
        if link.outbound.has_data(job) {
            link.sending = true;
            let fill = |spans: &mut Spans| link.outbound.offer(spans, job);
            // SAFETY: `outbound` owns the spans, and is left alone while the link is sending.
            unsafe { handle.start(&link.socket, Way::Send, fill) };
        }
    }
}

impl Transport for Links {
    fn drive(&mut self, job: &mut Shard, handle: &mut Handle) -> Result<bool, Fault> {
        let mut moved = false;
        while let Some(done) = handle.pop_completion() {
            self.finish(done, job, handle)?;
            moved = true;
        }
        while let Ok((peer, socket)) = self.arrivals.try_recv() {
            self.adopt(peer, socket, handle).map_err(|error| broken(peer, error))?;
            self.send(peer, job, handle);
        }
        while let Some(peer) = job.pop_filled() {
            self.send(peer, job, handle);
        }
        // After the sends, for which somebody waits.
        while let Some(link) = self.received.pop().and_then(|peer| self.link(peer)) {
            let fill = |spans: &mut Spans| link.inbound.offer(spans);
            // SAFETY: `inbound` owns the spans, and is left alone until the receive has ended.
            unsafe { handle.start(&link.socket, Way::Receive, fill) };
        }
        Ok(moved)
    }

    fn arm(&mut self, _port: &mut Handle) -> Result<(), Fault> {
        Ok(())
    }

    fn stop(&mut self, _port: &mut Handle) {}
}
