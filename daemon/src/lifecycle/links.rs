//! Making a job's links, each on a connection of its own when it is first needed.
//!
//! If two nodes dial each other, the lower one's connection becomes the link.

use std::collections::BTreeMap;

use weft_proto::Node;
use weft_proto::control::peer::{OpenLink, PeerMessage};

use super::context::Context;
use super::job::{Layout, Phase};
use super::{Lifecycle, PeerId, PeerRole, Task, failure};

pub type Links = BTreeMap<Node, Link>;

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
    /// The job's layout and links, if it can have a link to `node`.
    fn links_to(&mut self, node: Node) -> Option<(&Layout, &mut Links)> {
        let (Self::Ready(layout, links) | Self::Running(layout, links)) = self else { return None };
        (node != layout.node && node.index() < layout.roster.nodes()).then_some((layout, links))
    }
}

impl Lifecycle {
    pub(super) fn open_link(&mut self, node: Node, cx: &mut Context) {
        let Some((layout, links)) = self.phase.links_to(node) else { return };
        if links.contains_key(&node) {
            return;
        }
        match cx.dial(layout.addresses[node.index()], self.id, PeerRole::Link(node)) {
            Ok(peer) => {
                let open = OpenLink { job: self.name.clone(), from: layout.node.0, to: node.0 };
                cx.send(peer, PeerMessage::OpenLink(open));
                links.insert(node, Link::Dialled(peer, Dialer::AwaitsGreeting));
            }
            Err(cause) => self.link_failed(node, &cause, cx),
        }
    }

    /// Returns `None` if this daemon does not run the part of the job that the dialer wants.
    pub(super) fn accept_link(
        &mut self,
        peer: PeerId,
        open: &OpenLink,
        cx: &mut Context,
    ) -> Option<()> {
        let node = Node(open.from);
        let (layout, links) = self.phase.links_to(node).filter(|it| it.0.node.0 == open.to)?;
        match links.get(&node) {
            None | Some(Link::Awaited) => {}
            Some(&Link::Dialled(ours, _)) if node < layout.node => cx.close(ours, None),
            Some(_) => {
                cx.close(peer, Some(PeerMessage::Crossed(())));
                return Some(());
            }
        }
        links.insert(node, Link::Accepted(peer, Acceptor::MakesItsEnd));
        cx.accept(peer, self.id, PeerRole::Link(node));
        cx.task(self.id, Task::PrepareLink(peer, node, None));
        Some(())
    }

    pub(super) fn advance_link(
        &mut self,
        peer: PeerId,
        node: Node,
        message: PeerMessage,
        cx: &mut Context,
    ) {
        let Some(link) = self.phase.links_to(node).and_then(|it| it.1.get_mut(&node)) else {
            return;
        };
        *link = match (*link, message) {
            (Link::Dialled(_, Dialer::AwaitsGreeting), PeerMessage::Crossed(())) => {
                cx.close(peer, None);
                Link::Awaited
            }
            (Link::Dialled(_, Dialer::AwaitsGreeting), PeerMessage::Greeting(greeting)) => {
                cx.task(self.id, Task::PrepareLink(peer, node, Some(greeting)));
                Link::Dialled(peer, Dialer::Connects)
            }
            (Link::Accepted(_, Acceptor::AwaitsGreeting), PeerMessage::Greeting(greeting)) => {
                cx.task(self.id, Task::PrepareLink(peer, node, Some(greeting)));
                Link::Accepted(peer, Acceptor::Connects)
            }
            (Link::Dialled(_, Dialer::AwaitsReady), PeerMessage::Ready(())) => {
                cx.peers.remove(&peer);
                cx.task(self.id, Task::StartLink(peer, node));
                Link::Up
            }
            (_, message) => {
                cx.close(peer, None);
                return match message {
                    PeerMessage::End(refusal) => self.link_failed(node, &refusal.reason, cx),
                    _ => self.link_failed(node, "it spoke out of turn", cx),
                };
            }
        };
    }

    /// Takes the outcome of [`Task::PrepareLink`]: this end's greeting.
    pub(super) fn link_end_prepared(
        &mut self,
        peer: PeerId,
        node: Node,
        greeting: Result<Vec<u8>, String>,
        cx: &mut Context,
    ) {
        let Some(link) = self.phase.links_to(node).and_then(|it| it.1.get_mut(&node)) else {
            return;
        };
        *link = match (*link, greeting) {
            (_, Err(cause)) => {
                let (host, node) = (&cx.config.host, self.describe(node));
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
                cx.task(self.id, Task::StartLink(peer, node));
                Link::Up
            }
        };
    }

    pub(super) fn link_failed(&mut self, node: Node, cause: &str, cx: &mut Context) {
        let (host, node) = (&cx.config.host, self.describe(node));
        self.suspect(failure(format!("the link from {host} to {node} failed: {cause}")), cx);
    }
}
