//! The fabric for nodes without RDMA: one TCP connection for each link.
//!
//! A link always has a receive in flight, and a send whenever its outbox holds something. The
//! engine's reactor carries both out, so the same code runs on either [`Driver`].

mod inbound;
mod outbound;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use nix::libc::{ECANCELED, EINTR};
use serde::{Deserialize, Serialize};
use weft_proto::Node;
use weft_proto::control::peer::Resume;
use weft_proto::shm::mapping::Mapping;

use super::handover::Handover;
use super::{Connector, Domain, Fabric, NewLink, OpenedShard, Transport};
use crate::memory::Memory;
use crate::reactor::{Completion, Direction, Driver, Handle, IoVecs, Socket};
use crate::shard::{Capabilities, Fault, Shard};
use crate::state::{self, Encoded};
use inbound::Inbound;
use outbound::Outbound;

/// Copying this much takes about as long as the two packets that lending adds. It is more than a
/// chunk of a rank's staging area, which would otherwise be held for a round trip.
const MIN_LENT: usize = 256 << 10;
const CAPABILITIES: Capabilities =
    Capabilities { min_lent: Some(MIN_LENT), ..Capabilities::BASELINE };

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

    fn open(&self, nodes: usize) -> io::Result<Arc<dyn Domain>> {
        Ok(Arc::new(TcpDomain { nodes }))
    }
}

struct TcpDomain {
    nodes: usize,
}

impl Domain for TcpDomain {
    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    fn register(&self, mapping: Mapping) -> io::Result<Memory> {
        Ok(Memory::unregistered(mapping))
    }

    fn open_shard(self: Arc<Self>, _rail: usize, _for_bulk: bool) -> io::Result<OpenedShard> {
        let (idle, links) = (Arc::new(Handover::new()), (0..self.nodes).map(|_| None).collect());
        let transport =
            TcpTransport { idle: idle.clone(), links, received: Vec::new(), sent: Vec::new() };
        Ok((Arc::new(TcpConnector(idle)), Box::new(transport)))
    }
}

struct TcpConnector(Arc<Handover<IdleLink>>);

impl Connector for TcpConnector {
    fn link(&self, peer: Node, _detour: usize) -> io::Result<Box<dyn NewLink>> {
        Ok(Box::new(TcpLink { peer, transport: self.0.clone() }))
    }
}

/// The socket over which the daemons met is the link, so there is nothing to agree on.
struct TcpLink {
    peer: Node,
    transport: Arc<Handover<IdleLink>>,
}

impl NewLink for TcpLink {
    fn greeting(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, _greeting: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn start(self: Box<Self>, socket: TcpStream, _resume: Option<Resume>) {
        let (inbound, outbound) = (Inbound::new(self.peer), Outbound::new(self.peer));
        self.transport.push(IdleLink { peer: self.peer, socket, inbound, outbound });
    }
}

/// A link that the reactor does not have: a new one, or one that has been paused.
#[derive(Serialize, Deserialize)]
struct IdleLink {
    peer: Node,
    #[serde(with = "state::fd")]
    socket: TcpStream,
    inbound: Inbound,
    outbound: Outbound,
}

struct Link {
    socket: Socket,
    inbound: Inbound,
    outbound: Outbound,
    sending: bool,
    is_corked: bool,
}

struct TcpTransport {
    idle: Arc<Handover<IdleLink>>,
    /// By node. A link stays until the job has been paused or stopped, as the kernel may be using its memory.
    links: Vec<Option<Box<Link>>>,
    /// The links whose next receive is to be started.
    received: Vec<Node>,
    /// Those whose next send is. One from pages ends at once, and must not lead to another in the same turn.
    sent: Vec<Node>,
}

fn broken(node: Node, cause: impl ToString) -> Fault {
    Fault::Link { node, cause: cause.to_string() }
}

impl TcpTransport {
    fn link(&mut self, peer: Node) -> Option<&mut Link> {
        self.links.get_mut(peer.index())?.as_deref_mut()
    }

    #[cold]
    fn adopt_idle(&mut self, shard: &mut Shard, handle: &mut Handle) -> Result<(), Fault> {
        for IdleLink { peer, socket, mut inbound, mut outbound } in self.idle.take() {
            let place = self.links.get_mut(peer.index()).filter(|place| place.is_none());
            let place = place.ok_or_else(|| broken(peer, "the job has no place for it"))?;
            let socket = socket.set_nodelay(true).and_then(|()| handle.adopt(peer, socket));
            let socket = socket.map_err(|error| broken(peer, error))?;
            inbound.unpack();
            outbound.unpack();
            let link = Link { socket, inbound, outbound, sending: false, is_corked: false };
            *place = Some(Box::new(link));
            self.received.push(peer);
            self.send(peer, shard, handle)?;
        }
        Ok(())
    }

    fn finish(&mut self, done: Completion, shard: &mut Shard) -> Result<(), Fault> {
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
                self.sent.push(peer);
            }
        }
        Ok(())
    }

    fn send(&mut self, peer: Node, shard: &mut Shard, handle: &mut Handle) -> Result<(), Fault> {
        let Some(link) = self.link(peer).filter(|link| !link.sending) else { return Ok(()) };
        link.sending = link.outbound.has_data(shard);
        // `sendfile` gives the socket 64 KiB at a time, and an acknowledgement in between would push
        // the odd bytes out as a packet of their own. So the socket is corked until the link is idle.
        let corks = link.sending && (link.is_corked || link.outbound.is_lending(shard));
        if corks != std::mem::replace(&mut link.is_corked, corks) {
            handle.set_corked(&link.socket, corks).map_err(|error| broken(peer, error))?;
        }
        if link.sending
            && !link.outbound.pages().is_some_and(|pages| handle.send_pages(&link.socket, pages))
        {
            let fill = |buffers: &mut IoVecs| link.outbound.offer(buffers, shard);
            // SAFETY: the buffers belong to the packets of `outbound`, which neither moves nor
            // drops them while `sending` is set. The link itself outlives the shard's operations.
            unsafe { handle.start(&link.socket, Direction::Send, fill) };
        }
        Ok(())
    }
}

impl Transport for TcpTransport {
    fn drive(&mut self, shard: &mut Shard, handle: &mut Handle) -> Result<bool, Fault> {
        let mut moved = false;
        while let Some(done) = handle.pop_completion() {
            self.finish(done, shard)?;
            moved = true;
        }
        if self.idle.has_items() {
            self.adopt_idle(shard, handle)?;
        }
        while let Some(peer) = self.sent.pop().or_else(|| shard.pop_filled()) {
            self.send(peer, shard, handle)?;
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

    fn arm(&mut self, _handle: &mut Handle) -> Result<(), Fault> {
        Ok(())
    }

    fn pause(&mut self, shard: &mut Shard, handle: &mut Handle) -> Result<(), Fault> {
        self.received.clear();
        self.sent.clear();
        let (mut idle, mut outcome) = (BTreeMap::new(), Ok(()));
        for (peer, link) in (0..).map(Node).zip(&mut self.links) {
            let Some(Link { socket, inbound, outbound, .. }) = link.take().map(|it| *it) else {
                continue;
            };
            outcome = outcome.and(handle.set_corked(&socket, false).map_err(|it| broken(peer, it)));
            idle.insert(peer, IdleLink { peer, socket: handle.release(socket), inbound, outbound });
        }
        while let Some(Completion { peer, direction, result }) = handle.pop_completion() {
            let link = idle.get_mut(&peer).expect("only a link starts operations");
            outcome = outcome.and_then(|()| match (result, direction) {
                (Err(error), _) if matches!(error.raw_os_error(), Some(ECANCELED | EINTR)) => {
                    Ok(())
                }
                (Err(error), _) => Err(broken(peer, error)),
                // The next receive finds the end of the stream again.
                (Ok(0), _) => Ok(()),
                (Ok(len), Direction::Receive) => link.inbound.received(len, shard),
                (Ok(len), Direction::Send) => link.outbound.sent(len, shard),
            });
        }
        // Even after a fault the links stay open, until the peers have heard its cause.
        idle.into_values().for_each(|link| self.idle.push(link));
        self.idle.items().iter_mut().for_each(|link| link.inbound.pack());
        outcome
    }

    fn save(&self) -> io::Result<Encoded> {
        Encoded::new(&*self.idle.items())
    }

    fn restore(&mut self, saved: &Encoded) -> io::Result<()> {
        saved
            .decode::<Vec<_>>()
            .map(|links| links.into_iter().for_each(|link| self.idle.push(link)))
    }
}
