//! Connections to other daemons: dialling, accepting, authenticating and closing.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use scopeguard::ScopeGuard;
use serde::{Deserialize, Serialize};
use weft_proto::control::peer::{MAX_FRAME, MAX_HANDSHAKE_FRAME, PeerMessage, Probe, Resume};

use super::events::{Events, Source, Timer};
use super::workers::Guarded;
use crate::doctor::Doctor;
use crate::fabric::NewLink;
use crate::lifecycle::{PeerId, PeerRole, failure};
use crate::logger::Throttle;
use crate::peer::{Handshake, MessageStream};
use crate::settings::Cluster;
use crate::state::Encoded;

/// How long a daemon that dialled this one has to prove the key and say what it wants.
const UNCLAIMED_PATIENCE: Duration = Duration::from_secs(10);
/// Beyond this many such connections, the oldest is dropped.
const MAX_UNCLAIMED: usize = 2048;
/// A peer that is this far behind with its reading is sent no more status queries and reports.
const MAX_UNSENT: usize = 16 << 20;
/// The most threads that hold the doctor at once.
const MAX_PROBES: usize = 8;

pub struct Peers {
    /// None on a daemon that serves its own machine alone.
    network: Option<(TcpListener, Cluster)>,
    link_timeout: Duration,
    connections: HashMap<PeerId, Connection>,
    /// The accepted connections on which the peer has not said what it wants.
    unclaimed: BTreeSet<PeerId>,
    complaints: Throttle,
}

#[derive(Serialize, Deserialize)]
struct Connection {
    stream: MessageStream,
    address: SocketAddr,
    handshake: Handshake,
    /// What is to be sent once the peer has proved the key.
    held: Vec<PeerMessage>,
    state: State,
    /// This node's end of the link that is being made, unless a worker has it.
    #[serde(skip)]
    link_end: Option<Guarded<Box<dyn NewLink>>>,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum State {
    Unclaimed,
    Claimed(PeerRole),
    /// All has been said. Closing before the peer does could lose the last of it.
    Closing,
}

impl Peers {
    pub fn new(network: Option<(TcpListener, Cluster)>, link_timeout: Duration) -> Self {
        let (connections, unclaimed, complaints) = Default::default();
        Self { network, link_timeout, connections, unclaimed, complaints }
    }

    pub fn save(&self) -> io::Result<Encoded> {
        Encoded::new(&self.connections)
    }

    pub fn restore(&mut self, saved: &Encoded, events: &Events) -> io::Result<()> {
        self.connections = saved.decode()?;
        // Settings without `listen` leave no job that would need them.
        self.connections.retain(|_, _| self.network.is_some());
        let unclaimed = self.connections.iter().filter(|(_, it)| it.state == State::Unclaimed);
        self.unclaimed = unclaimed.map(|(&id, _)| id).collect();
        self.connections
            .iter()
            .try_for_each(|(&id, it)| events.watch(&it.stream.socket, Source::Peer(id)))
    }

    /// Looks whether a connection to a job's home has stalled, and sets the timer for the next look.
    /// That leaves time for several attempts before it fails.
    pub fn is_stalled(&self, id: PeerId, events: &mut Events) -> bool {
        let connection = self.connections.get(&id).filter(|it| it.state != State::Closing);
        let pause = (self.link_timeout / 12).min(Duration::from_secs(5));
        connection
            .inspect(|_| events.set(Timer::Stall(id), pause))
            .is_some_and(|it| it.stream.is_stalled())
    }

    /// Takes one connection from the listener.
    pub fn accept(&mut self, id: PeerId, events: &mut Events) -> io::Result<()> {
        let (listener, cluster) = self.network.as_ref().ok_or(io::ErrorKind::WouldBlock)?;
        let (socket, address) = listener.accept()?;
        if !cluster.allows(address.ip()) {
            self.complain(address, "it lies outside the allowed networks (`allow`)");
            return Ok(());
        }
        self.add(id, socket, address, Handshake::accept(), events)?;
        events.set(Timer::Peer(id), UNCLAIMED_PATIENCE.min(self.link_timeout));
        self.unclaimed.insert(id);
        if self.unclaimed.len() > MAX_UNCLAIMED
            && let Some(&oldest) = self.unclaimed.first()
        {
            self.lose(oldest, "too many connections wait to prove the cluster key", events);
        }
        Ok(())
    }

    pub fn dial(
        &mut self,
        id: PeerId,
        address: SocketAddr,
        role: PeerRole,
        events: &mut Events,
    ) -> io::Result<()> {
        let (handshake, hello) = Handshake::dial()?;
        self.add(id, TcpStream::connect(address)?, address, handshake, events)?.stream.send(hello);
        self.claim(id, role, events);
        Ok(())
    }

    fn add(
        &mut self,
        id: PeerId,
        socket: TcpStream,
        address: SocketAddr,
        handshake: Handshake,
        events: &Events,
    ) -> io::Result<&mut Connection> {
        let stream = MessageStream::new(socket, self.link_timeout)?;
        events.watch(&stream.socket, Source::Peer(id))?;
        let (held, state) = (Vec::new(), State::Unclaimed);
        let connection = Connection { stream, address, handshake, held, state, link_end: None };
        Ok(self.connections.entry(id).or_insert(connection))
    }

    pub fn is_unclaimed(&self, id: PeerId) -> bool {
        self.unclaimed.contains(&id)
    }

    pub fn claim(&mut self, id: PeerId, role: PeerRole, events: &mut Events) {
        self.enter(id, State::Claimed(role), events);
    }

    /// Every state has a deadline, but that of a proved connection to or from a job's home.
    fn enter(&mut self, id: PeerId, state: State, events: &mut Events) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        self.unclaimed.remove(&id);
        connection.state = state;
        if connection.state == State::Claimed(PeerRole::Home) && connection.handshake.is_proved() {
            events.cancel(Timer::Peer(id));
        } else {
            events.set(Timer::Peer(id), self.link_timeout);
        }
    }

    pub fn send(&mut self, id: PeerId, message: PeerMessage) {
        let Some(Connection { stream, handshake, held, .. }) = self.connections.get_mut(&id) else {
            return;
        };
        match message {
            PeerMessage::StatusQuery(_) | PeerMessage::StatusReport(_)
                if stream.unsent() >= MAX_UNSENT => {}
            _ if handshake.is_proved() => stream.send(message),
            _ => held.push(message),
        }
    }

    /// Ends a connection after its `last` message.
    pub fn close(&mut self, id: PeerId, last: Option<PeerMessage>, events: &mut Events) {
        last.into_iter().for_each(|last| self.send(id, last));
        self.connections.entry(id).and_modify(|peer| peer.link_end = None);
        self.enter(id, State::Closing, events);
        events.resume(Source::Peer(id));
    }

    /// Reads one frame, and returns its message if that concerns the jobs or the doctor.
    pub fn receive(&mut self, id: PeerId, events: &mut Events) -> io::Result<Option<PeerMessage>> {
        let (Some(peer), Some((_, cluster))) = (self.connections.get_mut(&id), &self.network)
        else {
            return Err(io::ErrorKind::WouldBlock.into());
        };
        let flushed = peer.stream.flush();
        if !peer.handshake.is_proved() {
            let message = peer.stream.receive(MAX_HANDSHAKE_FRAME)?.message;
            let foreign = || io::Error::other("it does not speak Weft's protocol");
            let reply = peer.handshake.handle(&cluster.key, message.ok_or_else(foreign)?)?;
            reply.into_iter().chain(peer.held.drain(..)).for_each(|it| peer.stream.send(it));
            if peer.state == State::Claimed(PeerRole::Home) {
                events.cancel(Timer::Peer(id));
            }
            return Ok(None);
        }
        if flushed && peer.state == State::Closing {
            peer.stream.socket.shutdown(Shutdown::Write)?;
        }
        Ok(peer.stream.receive(MAX_FRAME)?.message.filter(|_| peer.state != State::Closing))
    }

    /// Drops a connection, and returns whether the peer had proved the key.
    pub fn lose(&mut self, id: PeerId, cause: &str, events: &mut Events) -> bool {
        let Some(Connection { address, handshake, state, .. }) = self.remove(id, events) else {
            return false;
        };
        match state {
            State::Unclaimed if handshake.is_proved() => log::debug!("{address}: {cause}"),
            State::Unclaimed => self.complain(address, &format!("no proof of the key: {cause}")),
            State::Claimed(_) | State::Closing => {}
        }
        handshake.is_proved()
    }

    pub fn take_link_end(&mut self, id: PeerId) -> Option<Guarded<Box<dyn NewLink>>> {
        self.connections.get_mut(&id)?.link_end.take()
    }

    /// Keeps the end of a link for its next step, or returns false if its connection has been given up.
    pub fn keep_link_end(&mut self, id: PeerId, end: Guarded<Box<dyn NewLink>>) -> bool {
        let peer = self.connections.get_mut(&id).filter(|peer| peer.state != State::Closing);
        peer.map(|peer| peer.link_end = Some(end)).is_some()
    }

    /// Hands a connection to its end of the link, and returns whether it was still sound.
    pub fn start_link(&mut self, id: PeerId, resume: Option<Resume>, events: &mut Events) -> bool {
        let Some(end) = self.take_link_end(id) else { return false };
        let Some(socket) = self.detach(id, events) else { return false };
        ScopeGuard::into_inner(end).start(socket, resume);
        true
    }

    /// Hands a connection from another daemon's doctor to a thread of its own.
    pub fn serve_probe(
        &mut self,
        id: PeerId,
        probe: Probe,
        doctor: &Arc<Doctor>,
        events: &mut Events,
    ) {
        if Arc::strong_count(doctor) > MAX_PROBES {
            let refusal = PeerMessage::End(failure("it is busy with other probes"));
            return self.close(id, Some(refusal), events);
        }
        let (Some(socket), doctor) = (self.detach(id, events), doctor.clone()) else { return };
        let serving = std::thread::Builder::new().name("probe".into()).spawn(move || {
            if let Err(error) = doctor.serve_probe(socket, &probe) {
                log::info!("a peer's probe failed: {error}");
            }
        });
        if let Err(error) = serving {
            log::warn!("cannot serve a probe: {error}");
        }
    }

    fn detach(&mut self, id: PeerId, events: &mut Events) -> Option<std::net::TcpStream> {
        let mut stream = self.remove(id, events)?.stream;
        (stream.flush() && events.unwatch(&stream.socket).is_ok()).then(|| stream.socket.into())
    }

    fn remove(&mut self, id: PeerId, events: &mut Events) -> Option<Connection> {
        self.unclaimed.remove(&id);
        events.cancel(Timer::Peer(id));
        self.connections.remove(&id)
    }

    fn complain(&mut self, address: SocketAddr, cause: &str) {
        if self.complaints.admit() {
            log::warn!("refused a connection from {address}: {cause}");
        }
    }
}
