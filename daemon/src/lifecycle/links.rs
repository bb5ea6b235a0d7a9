//! Making a job's links, each on a connection of its own when it is first needed.
//!
//! If two nodes dial each other, the lower one's connection becomes the link. A link that has broken is
//! made in the same way, with the two ends' resume points besides: see [`super::outage`].

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use weft_proto::control::peer::{OpenLink, PeerMessage, Resume};
use weft_proto::shm::shards::Sharding;
use weft_proto::{Node, ShardId};

use super::context::Context;
use super::job::{Layout, Phase};
use super::outage::{Health, Setback};
use super::{EndRequest, Lifecycle, LinkEnd, LinkId, PeerId, PeerRole, Task, failure};

pub type Links = BTreeMap<LinkId, Link>;

/// With neither an attempt nor a connection, it awaits the lower node's dial or its own next one.
#[derive(Default, Serialize, Deserialize)]
pub struct Link {
    pub attempt: Option<Attempt>,
    /// What the fabric has been given.
    pub connection: Option<Connection>,
    /// The highest that either end is known to have dialled with.
    generation: u64,
    pub health: Health,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Connection {
    pub generation: u64,
    pub detour: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub peer: PeerId,
    step: Step,
    pub dial: Connection,
    /// Which of the other node's addresses this one has dialled, if it has.
    pub address: Option<usize>,
    resume: Option<Resume>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Step {
    DialerAwaitsGreeting,
    DialerConnects,
    DialerAwaitsReady,
    AcceptorMakesItsEnd,
    AcceptorAwaitsGreeting,
    AcceptorConnects,
}

impl Phase {
    /// The job's layout and links, if it can have the link `id`.
    fn links_to(&mut self, id: LinkId) -> Option<(&mut Layout, &mut Links)> {
        let (Self::Ready(layout, links) | Self::Running(layout, links)) = self else { return None };
        let is_peer = id.node != layout.node && id.node.index() < layout.roster.nodes();
        (is_peer && id.shard.index() < layout.sharding.map_or(1, Sharding::count))
            .then_some((layout, links))
    }

    pub(super) fn link(&mut self, id: LinkId) -> Option<(&mut Layout, &mut Link)> {
        self.links_to(id).and_then(|(layout, links)| Some((layout, links.get_mut(&id)?)))
    }
}

impl Lifecycle {
    pub(super) fn open_link(&mut self, id: LinkId, cx: &mut Context) {
        let Some((_, links)) = self.phase.links_to(id).filter(|it| !it.1.contains_key(&id)) else {
            return;
        };
        links.insert(id, Link::default());
        self.begin_outage(id, cx);
        self.dial_link(id, 0, cx);
    }

    pub(super) fn dial_link(&mut self, id: LinkId, detour: u32, cx: &mut Context) {
        let Some((layout, link)) = self.phase.link(id) else { return };
        let detour = detour % layout.rails.max(1);
        let choice = layout.address_choices.get(&id.node).copied().unwrap_or(0);
        let (choice, address) = layout.address(layout.addresses[id.node.index()], choice);
        match cx.dial(address, self.id, PeerRole::Link(id)) {
            Ok(peer) => {
                link.generation += u64::from(layout.reconnects);
                let (from, to, shard) = (layout.node.0, id.node.0, id.shard.0);
                let (job, generation) = (self.name.clone(), link.generation);
                let open = OpenLink { job, from, to, shard, generation, detour };
                cx.send(peer, PeerMessage::OpenLink(open));
                let (step, dial) = (Step::DialerAwaitsGreeting, Connection { generation, detour });
                link.begin(Attempt { peer, step, dial, address: Some(choice), resume: None });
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
        let (is_new, link) = (!links.contains_key(&id), links.entry(id).or_default());
        let generation = if layout.reconnects { open.generation.min(u64::MAX / 2) } else { 0 };
        let loses = match &link.attempt {
            _ if link.connection.is_some_and(|it| generation <= it.generation) => true,
            Some(Attempt { address: Some(_), .. }) => layout.node < id.node,
            Some(accepted) => generation <= accepted.dial.generation,
            None => false,
        };
        if loses {
            cx.close(peer, Some(PeerMessage::Crossed(())));
            return Some(());
        }
        link.abandon(cx);
        let detour = open.detour.min(layout.rails.saturating_sub(1));
        let (step, dial) = (Step::AcceptorMakesItsEnd, Connection { generation, detour });
        link.begin(Attempt { peer, step, dial, address: None, resume: None });
        cx.accept(peer, self.id, PeerRole::Link(id));
        let request = EndRequest { link: id, detour, greeting: None, resumes: false };
        cx.task(self.id, Task::PrepareLink(peer, request));
        if is_new {
            self.begin_outage(id, cx);
        }
        Some(())
    }

    pub(super) fn advance_link(&mut self, id: LinkId, message: PeerMessage, cx: &mut Context) {
        use Step::*;
        let Some((layout, link)) = self.phase.link(id) else { return };
        let Some(attempt) = &mut link.attempt else { return };
        let (peer, detour, resumes) = (attempt.peer, attempt.dial.detour, layout.reconnects);
        let has_resume = attempt.resume.is_some() == resumes;
        let mut connect = |greeting| {
            let request = EndRequest { link: id, detour, greeting: Some(greeting), resumes };
            cx.task(self.id, Task::PrepareLink(peer, request));
        };
        match (attempt.step, message) {
            (DialerAwaitsGreeting, PeerMessage::Crossed(())) => link.abandon(cx),
            (DialerAwaitsReady | AcceptorAwaitsGreeting, PeerMessage::Resume(resume))
                if resumes =>
            {
                link.generation = link.generation.max(resume.generation.min(u64::MAX / 2));
                attempt.resume = Some(resume);
            }
            (DialerAwaitsGreeting, PeerMessage::Greeting(greeting)) => {
                attempt.step = DialerConnects;
                connect(greeting);
            }
            (AcceptorAwaitsGreeting, PeerMessage::Greeting(greeting)) if has_resume => {
                attempt.step = AcceptorConnects;
                connect(greeting);
            }
            (DialerAwaitsReady, PeerMessage::Ready(())) if has_resume => self.start_link(id, cx),
            (_, PeerMessage::NoPath(cause)) => {
                self.attempt_failed(id, Setback::NoPath, format!("on that node, {cause}"), cx);
            }
            (_, PeerMessage::End(refusal)) => {
                self.attempt_failed(id, Setback::Refused, refusal.reason, cx)
            }
            _ => self.attempt_failed(id, Setback::Refused, "it spoke out of turn".into(), cx),
        }
    }

    /// Takes the outcome of [`Task::PrepareLink`].
    pub(super) fn link_end_made(
        &mut self,
        peer: PeerId,
        end: io::Result<LinkEnd>,
        cx: &mut Context,
    ) {
        let Some(&(_, PeerRole::Link(id))) = cx.peers.get(&peer) else { return };
        let Some((layout, link)) = self.phase.link(id) else { return };
        let Some(attempt) = &mut link.attempt else { return };
        let LinkEnd { greeting, resume } = match end {
            Ok(end) => end,
            // The settings of a link that has worked are right, so its port may be halfway up.
            Err(error)
                if layout.reconnects
                    && (error.kind() == io::ErrorKind::NetworkDown || link.health.has_worked()) =>
            {
                cx.send(attempt.peer, PeerMessage::NoPath(error.to_string()));
                return self.attempt_failed(id, Setback::NoPath, error.to_string(), cx);
            }
            Err(cause) => {
                let (host, node) = (&cx.config.host, self.describe(id.node));
                return self.fail(failure(format!("{host} cannot link to {node}: {cause}")), cx);
            }
        };
        if let Some(resume) = resume {
            let resume = Resume { generation: link.generation, ..resume };
            cx.send(attempt.peer, PeerMessage::Resume(resume));
        }
        attempt.step = match attempt.step {
            Step::DialerConnects => Step::DialerAwaitsReady,
            Step::AcceptorMakesItsEnd => Step::AcceptorAwaitsGreeting,
            _ => {
                cx.send(attempt.peer, PeerMessage::Ready(()));
                return self.start_link(id, cx);
            }
        };
        cx.send(attempt.peer, PeerMessage::Greeting(greeting));
    }

    fn start_link(&mut self, id: LinkId, cx: &mut Context) {
        let Some((_, link)) = self.phase.link(id) else { return };
        let Some(Attempt { peer, dial, resume, .. }) = link.attempt.take() else { return };
        let generation = link.generation;
        let is_replacement = link.connection.replace(Connection { generation, ..dial }).is_some();
        cx.peers.remove(&peer);
        cx.task(self.id, Task::StartLink(peer, id, resume.map(|it| Resume { generation, ..it })));
        if is_replacement {
            self.begin_outage(id, cx);
        }
    }
}

impl Link {
    pub fn is_off_rail(&self) -> bool {
        self.connection.is_some_and(|connection| connection.detour != 0)
    }

    fn begin(&mut self, attempt: Attempt) {
        self.health.begin_attempt();
        self.attempt = Some(attempt);
    }

    /// Gives up the attempt, if there is one.
    pub fn abandon(&mut self, cx: &mut Context) {
        self.attempt.take().inspect(|attempt| cx.close(attempt.peer, None));
    }
}
