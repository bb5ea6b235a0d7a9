//! Making a job's links, each on a connection of its own when it is first needed.
//!
//! If two nodes dial each other, the lower one's connection becomes the link.

use std::collections::BTreeMap;

use weft_proto::control::peer::{OpenLink, PeerMessage};
use weft_proto::shm::shards::Sharding;
use weft_proto::{Node, ShardId};

use super::context::Context;
use super::job::{Layout, Phase};
use super::{Lifecycle, LinkId, PeerId, PeerRole, Task, failure};

pub type Links = BTreeMap<LinkId, Link>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    /// The lower node's dial has won, and is on its way.
    Awaited,
    Dialled(PeerId, Dialer),
    Accepted(PeerId, Acceptor),
    Up,
}

/// The dialer's steps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialer {
    AwaitsGreeting,
    Connects,
    AwaitsReady,
}

/// The acceptor's steps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Acceptor {
    MakesItsEnd,
    AwaitsGreeting,
    Connects,
}

impl Link {
    /// The connection on which it is being made.
    pub fn peer(self) -> Option<PeerId> {
        match self {
            Self::Dialled(peer, _) | Self::Accepted(peer, _) => Some(peer),
            Self::Awaited | Self::Up => None,
        }
    }
}

impl Phase {
    /// The job's layout and links, if it can have the link `id`.
    fn links_to(&mut self, id: LinkId) -> Option<(&Layout, &mut Links)> {
        let (Self::Ready(layout, links) | Self::Running(layout, links)) = self else { return None };
        let is_peer = id.node != layout.node && id.node.index() < layout.roster.nodes();
        (is_peer && id.shard.index() < layout.sharding.map_or(1, Sharding::count))
            .then_some((layout, links))
    }
}

impl Lifecycle {
    pub(super) fn open_link(&mut self, id: LinkId, cx: &mut Context) {
        let Some((layout, links)) = self.phase.links_to(id) else { return };
        if links.contains_key(&id) {
            return;
        }
        match cx.dial(layout.addresses[id.node.index()], self.id, PeerRole::Link(id)) {
            Ok(peer) => {
                let (from, to, shard) = (layout.node.0, id.node.0, id.shard.0);
                let open = OpenLink { job: self.name.clone(), from, to, shard };
                cx.send(peer, PeerMessage::OpenLink(open));
                links.insert(id, Link::Dialled(peer, Dialer::AwaitsGreeting));
            }
            Err(cause) => self.link_failed(id.node, &cause, cx),
        }
    }

    /// Returns `None` if this daemon does not run the part of the job that the dialer wants.
    pub(super) fn accept_link(
        &mut self,
        peer: PeerId,
        open: &OpenLink,
        cx: &mut Context,
    ) -> Option<()> {
        let id = LinkId { node: Node(open.from), shard: ShardId(open.shard) };
        let (layout, links) = self.phase.links_to(id).filter(|it| it.0.node.0 == open.to)?;
        match links.get(&id) {
            None | Some(Link::Awaited) => {}
            Some(&Link::Dialled(ours, _)) if id.node < layout.node => cx.close(ours, None),
            Some(_) => {
                cx.close(peer, Some(PeerMessage::Crossed(())));
                return Some(());
            }
        }
        links.insert(id, Link::Accepted(peer, Acceptor::MakesItsEnd));
        cx.accept(peer, self.id, PeerRole::Link(id));
        cx.task(self.id, Task::PrepareLink(peer, id, None));
        Some(())
    }

    pub(super) fn advance_link(
        &mut self,
        peer: PeerId,
        id: LinkId,
        message: PeerMessage,
        cx: &mut Context,
    ) {
        let Some(link) = self.phase.links_to(id).and_then(|it| it.1.get_mut(&id)) else {
            return;
        };
        *link = match (*link, message) {
            (Link::Dialled(_, Dialer::AwaitsGreeting), PeerMessage::Crossed(())) => {
                cx.close(peer, None);
                Link::Awaited
            }
            (Link::Dialled(_, Dialer::AwaitsGreeting), PeerMessage::Greeting(greeting)) => {
                cx.task(self.id, Task::PrepareLink(peer, id, Some(greeting)));
                Link::Dialled(peer, Dialer::Connects)
            }
            (Link::Accepted(_, Acceptor::AwaitsGreeting), PeerMessage::Greeting(greeting)) => {
                cx.task(self.id, Task::PrepareLink(peer, id, Some(greeting)));
                Link::Accepted(peer, Acceptor::Connects)
            }
            (Link::Dialled(_, Dialer::AwaitsReady), PeerMessage::Ready(())) => {
                cx.peers.remove(&peer);
                cx.task(self.id, Task::StartLink(peer, id));
                Link::Up
            }
            (_, message) => {
                cx.close(peer, None);
                return match message {
                    PeerMessage::End(refusal) => self.link_failed(id.node, &refusal.reason, cx),
                    _ => self.link_failed(id.node, "it spoke out of turn", cx),
                };
            }
        };
    }

    /// Takes the outcome of [`Task::PrepareLink`]: this end's greeting.
    pub(super) fn link_end_prepared(
        &mut self,
        peer: PeerId,
        id: LinkId,
        greeting: Result<Vec<u8>, String>,
        cx: &mut Context,
    ) {
        let Some(link) = self.phase.links_to(id).and_then(|it| it.1.get_mut(&id)) else {
            return;
        };
        *link = match (*link, greeting) {
            (_, Err(cause)) => {
                let (host, node) = (&cx.config.host, self.describe(id.node));
                return self.fail(failure(format!("{host} cannot link to {node}: {cause}")), cx);
            }
            (Link::Dialled(..), Ok(greeting)) => {
                cx.send(peer, PeerMessage::Greeting(greeting));
                Link::Dialled(peer, Dialer::AwaitsReady)
            }
            (Link::Accepted(_, Acceptor::MakesItsEnd), Ok(greeting)) => {
                cx.send(peer, PeerMessage::Greeting(greeting));
                Link::Accepted(peer, Acceptor::AwaitsGreeting)
            }
            (_, Ok(_)) => {
                cx.send(peer, PeerMessage::Ready(()));
                cx.peers.remove(&peer);
                cx.task(self.id, Task::StartLink(peer, id));
                Link::Up
            }
        };
    }

    pub(super) fn link_failed(&mut self, node: Node, cause: &str, cx: &mut Context) {
        let (host, node) = (&cx.config.host, self.describe(node));
        self.suspect(failure(format!("the link from {host} to {node} failed: {cause}")), cx);
    }
}
