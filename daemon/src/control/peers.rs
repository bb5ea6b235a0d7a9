//! Connections to other daemons: dialling, accepting, authenticating and parting.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use mio::net::TcpStream;
use weft_proto::Node;
use weft_proto::control::peer::{MAX_FRAME, MAX_HANDSHAKE_FRAME, PeerMessage};

use super::events::{Source, Timer};
use super::links::Step;
use super::registry::{Meeting, Site, failure};
use super::table::Key;
use super::{BATCH, Control};
use crate::peer::{Handshake, MessageStream};

/// How long a daemon that dialled this one has to prove the key and say what it wants.
const STRANGER_PATIENCE: Duration = Duration::from_secs(10);
/// Beyond this many such connections, the oldest is dropped.
const MAX_STRANGERS: usize = 2048;
const MAX_UNSENT: usize = 16 << 20;

pub struct Peer {
    pub wire: MessageStream,
    pub purpose: Purpose,
    address: SocketAddr,
    handshake: Handshake,
    /// What is to be said once the peer has proved the key.
    held: Vec<PeerMessage>,
}

pub enum Purpose {
    /// It has not said what it wants.
    Stranger,
    /// The peer is this job's home.
    ToHome(Key),
    /// The peer has ranks of this job, whose home is here.
    FromSite(Key),
    Link(Key, Node, Step),
    /// All has been said. Closing before the peer does could lose the last of it.
    Parting,
}

impl Control {
    /// Takes one connection from the listener.
    pub(super) fn accept_peer(&mut self) -> io::Result<()> {
        let listener = self.peer_listener.as_ref().ok_or(io::ErrorKind::WouldBlock)?;
        let (socket, address) = listener.accept()?;
        if !self.settings.cluster.as_ref().is_some_and(|cluster| cluster.allows(address.ip())) {
            self.complain(address, "it lies outside the allowed networks (`allow`)");
            return Ok(());
        }
        let peer = self.add_peer(socket, address, Handshake::accept())?;
        self.events.set(Timer::Peer(peer), STRANGER_PATIENCE.min(self.settings.link_timeout));
        self.strangers.insert(peer);
        if let Some(&oldest) =
            self.strangers.first().filter(|_| self.strangers.len() > MAX_STRANGERS)
        {
            self.lose_peer(oldest, "too many connections wait to prove the cluster key");
        }
        Ok(())
    }

    /// Begins a connection, which the caller gives a purpose.
    pub(super) fn dial(&mut self, address: SocketAddr) -> io::Result<Key> {
        let refusal = match &self.settings.cluster {
            None => Some("serves its own machine alone (`listen`)"),
            Some(cluster) if !cluster.allows(address.ip()) => {
                Some("has it outside its allowed networks (`allow`)")
            }
            Some(_) => None,
        };
        if let Some(refusal) = refusal {
            return Err(io::Error::other(format!("the daemon on {} {refusal}", self.host)));
        }
        let (handshake, hello) = Handshake::dial()?;
        let key = self.add_peer(TcpStream::connect(address)?, address, handshake)?;
        self.events.set(Timer::Peer(key), self.settings.link_timeout);
        if let Some(peer) = self.peers.get_mut(key) {
            peer.wire.send(hello);
        }
        Ok(key)
    }

    fn add_peer(
        &mut self,
        socket: TcpStream,
        address: SocketAddr,
        handshake: Handshake,
    ) -> io::Result<Key> {
        let wire = MessageStream::new(socket, self.settings.link_timeout)?;
        self.events.watch(&wire.socket, Source::Peer(self.peers.next_key()))?;
        let (purpose, held) = (Purpose::Stranger, Vec::new());
        Ok(self.peers.insert(Peer { wire, purpose, address, handshake, held }))
    }

    pub(super) fn assign(&mut self, key: Key, purpose: Purpose) {
        self.strangers.remove(&key);
        match purpose {
            Purpose::FromSite(_) => self.events.cancel(Timer::Peer(key)),
            _ => self.events.set(Timer::Peer(key), self.settings.link_timeout),
        }
        if let Some(peer) = self.peers.get_mut(key) {
            self.worker.discard(std::mem::replace(&mut peer.purpose, purpose));
        }
    }

    pub(super) fn say(&mut self, key: Key, say: PeerMessage) {
        match self.peers.get_mut(key) {
            Some(peer) if peer.handshake.is_proved() => peer.wire.send(say),
            Some(peer) => peer.held.push(say),
            None => {}
        }
    }

    /// Says something that can be lost, unless the peer is far behind with its reading.
    pub(super) fn mention(&mut self, key: Key, say: PeerMessage) {
        if self.peers.get(key).is_some_and(|peer| peer.wire.unsent() < MAX_UNSENT) {
            self.say(key, say);
        }
    }

    /// Ends a connection after its `last` message.
    pub(super) fn part(&mut self, key: Key, last: Option<PeerMessage>) {
        if self.peers.get(key).is_none() {
            return;
        }
        if let Some(last) = last {
            self.say(key, last);
        }
        self.assign(key, Purpose::Parting);
        self.events.resume(Source::Peer(key));
    }

    pub(super) fn serve_peer(&mut self, key: Key) {
        for _ in 0..BATCH {
            match self.hear_peer(key) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) => return self.lose_peer(key, &error.to_string()),
            }
        }
        self.events.resume(Source::Peer(key));
    }

    fn hear_peer(&mut self, key: Key) -> io::Result<()> {
        let (Some(peer), Some(cluster)) = (self.peers.get_mut(key), &self.settings.cluster) else {
            return Err(io::ErrorKind::WouldBlock.into());
        };
        let flushed = peer.wire.flush();
        if !peer.handshake.is_proved() {
            let say = peer.wire.receive(MAX_HANDSHAKE_FRAME)?.message;
            let say = say.ok_or_else(|| io::Error::other("it does not speak Weft's protocol"))?;
            let reply = peer.handshake.handle(&cluster.key, say)?;
            reply.into_iter().chain(peer.held.drain(..)).for_each(|say| peer.wire.send(say));
            if matches!(peer.purpose, Purpose::ToHome(_)) {
                self.events.cancel(Timer::Peer(key));
            }
            return Ok(());
        }
        if flushed && matches!(peer.purpose, Purpose::Parting) {
            peer.wire.socket.shutdown(Shutdown::Write)?;
        }
        let Some(say) = peer.wire.receive(MAX_FRAME)?.message else { return Ok(()) };
        match (&peer.purpose, say) {
            (Purpose::Stranger, PeerMessage::Arrive(arrive)) => self.first_from_peer(key, arrive),
            (Purpose::Stranger, PeerMessage::OpenLink(open)) => self.accept_link(key, open),
            (Purpose::Stranger, PeerMessage::Probe(probe)) => self.accept_probe(key, probe),
            (Purpose::Stranger, _) => return Err(io::Error::other("it spoke out of turn")),
            (
                &(Purpose::ToHome(job) | Purpose::FromSite(job)),
                PeerMessage::StatusQuery(survey),
            ) => {
                self.heard_survey(job, survey);
            }
            (
                &(Purpose::ToHome(job) | Purpose::FromSite(job)),
                PeerMessage::StatusReport(findings),
            ) => {
                self.heard_findings(job, findings);
            }
            (&Purpose::ToHome(job), say) => self.heard_from_home(job, say),
            (&Purpose::FromSite(job), say) => self.heard_at_home(job, Site::Peer(key), say),
            (Purpose::Link(..), say) => return self.advance_link(key, say),
            (Purpose::Parting, _) => {}
        }
        Ok(())
    }

    pub(super) fn remove_peer(&mut self, key: Key) -> Option<Peer> {
        self.strangers.remove(&key);
        self.events.cancel(Timer::Peer(key));
        self.peers.remove(key)
    }

    pub(super) fn lose_peer(&mut self, key: Key, cause: &str) {
        let Some(Peer { purpose, address, handshake, .. }) = self.remove_peer(key) else { return };
        match purpose {
            Purpose::Stranger if handshake.is_proved() => log::debug!("{address}: {cause}"),
            Purpose::Stranger => self.complain(address, &format!("no proof of the key: {cause}")),
            Purpose::ToHome(job) => {
                let verb = if handshake.is_proved() { "lost" } else { "cannot reach" };
                let lost = failure(format!("{verb} the job's home daemon at {address}: {cause}"));
                let suspicion = self.jobs.get_mut(job).and_then(|entry| entry.suspicion.take());
                self.end(job, Some(suspicion.filter(|it| it.lost_rank.is_some()).unwrap_or(lost)));
            }
            Purpose::FromSite(job) => {
                if let Some(Meeting::Home(home)) = self.jobs.get(job).map(|entry| &entry.meeting) {
                    let site = home.describe(Site::Peer(key));
                    self.fail(job, failure(format!("lost the daemon at {site}: {cause}")));
                }
            }
            Purpose::Link(job, node, step) => {
                self.worker.discard(step);
                self.link_failed(job, node, cause);
            }
            Purpose::Parting => {}
        }
    }

    fn complain(&mut self, address: SocketAddr, cause: &str) {
        if self.complaints.admit() {
            log::warn!("refused a connection from {address}: {cause}");
        }
    }
}
