//! Making a job's data links, each on a connection of its own when it is first needed.
//!
//! If two nodes dial each other, the lower one's connection becomes the link.

use std::io;
use std::sync::Arc;

use weft_proto::Node;
use weft_proto::control::peer::{OpenLink, PeerMessage};

use super::Control;
use super::peers::{Peer, Purpose};
use super::registry::{Entry, Link, failure};
use super::table::Key;
use crate::fabric::{Domain, NewLink};

/// What one end of an unfinished link waits for.
pub enum Step {
    /// The dialer, for the acceptor's greeting.
    Asked(Arc<dyn Domain>),
    /// Either, for the worker.
    Working,
    /// The acceptor, for the dialer's greeting.
    Greeted(Box<dyn NewLink>),
    /// The dialer, for the acceptor to be ready.
    Connected(Box<dyn NewLink>),
}

impl Control {
    pub(super) fn need_link(&mut self, job: Key, node: Node) {
        let Some(entry) = self.jobs.get(job) else { return };
        let Some((here, domain, None)) = entry.link_to(node) else { return };
        let Some(address) = entry.layout.as_ref().map(|it| it.addresses[node.index()]) else {
            return;
        };
        let open = OpenLink { job: entry.name.clone(), from: here.0, to: node.0 };
        match self.dial(address) {
            Ok(peer) => {
                self.assign(peer, Purpose::Link(job, node, Step::Asked(domain)));
                self.say(peer, PeerMessage::OpenLink(open));
                self.set_link(job, node, Link::Dialled(peer));
            }
            Err(error) => self.link_failed(job, node, &error.to_string()),
        }
    }

    pub(super) fn accept_link(&mut self, peer: Key, open: OpenLink) {
        let node = Node(open.from);
        let job = self.by_name.get(&open.job).copied();
        let found = job.and_then(|job| Some((job, self.jobs.get(job)?.link_to(node)?)));
        let Some((job, (here, domain, link))) = found.filter(|(_, (here, ..))| here.0 == open.to)
        else {
            let reason = format!("the daemon on {} does not run that part of the job", self.host);
            return self.part(peer, Some(PeerMessage::End(failure(reason))));
        };
        match link {
            None | Some(Link::Awaited) => {}
            Some(Link::Dialled(ours)) if node < here => self.part(ours, None),
            Some(_) => return self.part(peer, Some(PeerMessage::Crossed(()))),
        }
        self.set_link(job, node, Link::Accepted(peer));
        self.assign(peer, Purpose::Link(job, node, Step::Working));
        self.work_on_link(
            peer,
            move || domain.link(node),
            |control, peer, link| {
                control.greet(peer, link, Step::Greeted);
            },
        );
    }

    pub(super) fn advance_link(&mut self, peer: Key, say: PeerMessage) -> io::Result<()> {
        let Some(Peer { purpose: Purpose::Link(job, node, step), .. }) = self.peers.get_mut(peer)
        else {
            return Ok(());
        };
        let (job, node) = (*job, *node);
        match (std::mem::replace(step, Step::Working), say) {
            (Step::Asked(_), PeerMessage::Crossed(())) => {
                self.set_link(job, node, Link::Awaited);
                self.part(peer, None);
            }
            (Step::Asked(domain), PeerMessage::Greeting(greeting)) => self.work_on_link(
                peer,
                move || connect(domain.link(node)?, &greeting),
                |control, peer, link| control.greet(peer, link, Step::Connected),
            ),
            (Step::Greeted(link), PeerMessage::Greeting(greeting)) => {
                self.work_on_link(
                    peer,
                    move || connect(link, &greeting),
                    |control, peer, link| {
                        control.say(peer, PeerMessage::Ready(()));
                        control.hand_over(peer, link);
                    },
                );
            }
            (Step::Connected(link), PeerMessage::Ready(())) => self.hand_over(peer, link),
            (step, say) => {
                self.worker.discard(step);
                return Err(io::Error::other(match say {
                    PeerMessage::End(refusal) => refusal.reason,
                    _ => "it spoke out of turn".into(),
                }));
            }
        }
        Ok(())
    }

    fn work_on_link(
        &self,
        peer: Key,
        slow: impl FnOnce() -> io::Result<Box<dyn NewLink>> + Send + 'static,
        then: fn(&mut Self, Key, Box<dyn NewLink>),
    ) {
        self.worker.run(slow, move |control, link| match (link, control.peers.get(peer)) {
            (Ok(link), Some(Peer { purpose: Purpose::Link(..), .. })) => then(control, peer, link),
            (Err(error), Some(&Peer { purpose: Purpose::Link(job, node, _), .. })) => {
                let Some(entry) = control.jobs.get(job) else { return };
                let (host, node) = (&control.host, entry.describe(node));
                control.fail(job, failure(format!("{host} cannot link to {node}: {error}")));
            }
            (link, _) => control.worker.discard(link),
        });
    }

    fn greet(&mut self, peer: Key, link: Box<dyn NewLink>, next: fn(Box<dyn NewLink>) -> Step) {
        self.say(peer, PeerMessage::Greeting(link.greeting()));
        if let Some(Peer { purpose: Purpose::Link(.., step), .. }) = self.peers.get_mut(peer) {
            *step = next(link);
        }
    }

    fn hand_over(&mut self, peer: Key, link: Box<dyn NewLink>) {
        let Some(Peer { mut wire, purpose: Purpose::Link(job, node, _), .. }) =
            self.remove_peer(peer)
        else {
            return self.worker.discard(link);
        };
        if !wire.flush() || self.events.unwatch(&wire.socket).is_err() {
            self.worker.discard(link);
            return self.link_failed(job, node, "the connection broke as the link was made");
        }
        link.start(wire.socket.into());
        self.set_link(job, node, Link::Up);
        self.apply(job, |_| Ok(()));
    }

    fn set_link(&mut self, job: Key, node: Node, link: Link) {
        if let Some(running) = self.jobs.get_mut(job).and_then(|entry| entry.running.as_mut()) {
            running.links.insert(node, link);
        }
    }

    pub(super) fn link_failed(&mut self, job: Key, node: Node, cause: &str) {
        let Some(entry) = self.jobs.get(job) else { return };
        let (host, node) = (&self.host, entry.describe(node));
        self.suspect(job, failure(format!("the link from {host} to {node} failed: {cause}")));
    }
}

impl Entry {
    /// This node, its domain and the state of its link to `node`, if there can be such a link.
    fn link_to(&self, node: Node) -> Option<(Node, Arc<dyn Domain>, Option<Link>)> {
        let (layout, running) = (self.layout.as_ref()?, self.running.as_ref()?);
        let (here, domain) = (layout.node?, running.domain.as_ref()?);
        (node != here && node.index() < layout.roster.nodes() && !self.is_ending())
            .then(|| (here, domain.clone(), running.links.get(&node).copied()))
    }
}

fn connect(mut link: Box<dyn NewLink>, greeting: &[u8]) -> io::Result<Box<dyn NewLink>> {
    link.connect(greeting)?;
    Ok(link)
}
