//! One job on one node: its phases, and the steps from its first rank to its start.

use std::collections::BTreeMap;
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use weft_proto::control::attach::Abort;
use weft_proto::control::peer::{JobName, PeerMessage, Placement, StatusQuery};
use weft_proto::shm::shards::Sharding;
use weft_proto::{Node, Rank, Roster};

use super::context::Context;
use super::home::{Daemon, Home};
use super::links::Links;
use super::ranks::LocalRank;
use super::rejoin::Rejoins;
use super::{Charge, ClientId, Event, JobId, PeerId, Plan, Task, failure};
use crate::settings::Resource;
use crate::shard::{Fault, LinkNews};
use crate::text;

/// The life of one job on this node.
#[derive(Serialize, Deserialize)]
pub struct Lifecycle {
    /// Its number on this node.
    pub id: JobId,
    /// Its name on every node.
    pub name: JobName,
    /// The number of its ranks; 0 until one has attached.
    pub size: u32,
    pub(super) program: String,
    /// The fabric that this node named to the job's home, and so has to use.
    pub(super) fabric: Option<String>,
    pub(super) created: SystemTime,
    pub(super) phase: Phase,
    pub(super) role: Role,
    pub(super) ranks: BTreeMap<Rank, LocalRank>,
    /// How many local ranks have not left.
    pub staying: usize,
    /// The verdict to give unless a better one comes before the timer runs out.
    pub(super) suspicion: Option<Abort>,
    pub(super) rejoins: Rejoins,
    #[serde(rename = "charge")]
    pub(super) _charge: Charge,
}

/// A job passes through these in order, but can end at any point. It has no verdict if every rank
/// left in good order.
#[derive(Default, Serialize, Deserialize)]
pub enum Phase {
    /// Ranks are attaching.
    #[default]
    Rendezvous,
    /// This node is the home of a job that has all its ranks elsewhere.
    Rankless(Arc<Roster>),
    /// The shards are being made.
    Preparing(Layout),
    /// The shards run and accept links, while the ranks wait for the other nodes.
    Ready(Layout, Links),
    Running(Layout, Links),
    /// The engines are giving the shards back.
    Stopping(Layout, Option<Abort>),
    Over(Option<Abort>),
}

/// This daemon's place in the star that a job's daemons form.
#[derive(Serialize, Deserialize)]
pub enum Role {
    /// It issued the ticket, and has the launcher's connection if there is one.
    Home(Home, Option<ClientId>),
    /// It has this connection to the home at this address.
    Member(PeerId, SocketAddr),
}

/// Where a job's ranks are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    /// The node of each rank.
    pub roster: Arc<Roster>,
    /// Of each node; empty on a daemon that serves its own machine alone.
    pub addresses: Vec<SocketAddr>,
    /// This node.
    pub node: Node,
    /// None if the job has a part of release 0.1, and so runs on one shard.
    pub sharding: Option<Sharding>,
    /// As in the job's [`Placement`].
    pub(crate) rail: u32,
    pub(crate) rails: u32,
    pub(crate) reconnects: bool,
    /// The other addresses of each daemon that has any, by its usual one.
    pub alternates: BTreeMap<SocketAddr, Vec<SocketAddr>>,
    /// Which address to dial next, for each node whose usual one has not answered.
    pub address_choices: BTreeMap<Node, usize>,
}

impl Layout {
    /// One of a daemon's addresses, counted round from its `usual` one, with its place among them.
    pub fn address(&self, usual: SocketAddr, choice: usize) -> (usize, SocketAddr) {
        let others = self.alternates.get(&usual).map_or(&[][..], Vec::as_slice);
        let choice = choice % (others.len() + 1);
        (choice, choice.checked_sub(1).map_or(usual, |at| others[at]))
    }
}

impl Lifecycle {
    pub(super) fn handle(&mut self, event: Event, cx: &mut Context) {
        match event {
            Event::Stopped => self.stopped(),
            _ if self.is_ending() => {}
            Event::Timeout => self.timed_out(cx),
            Event::Prepared(Ok(())) => self.prepared(cx),
            Event::Prepared(Err(cause)) => {
                let reason = format!("cannot start the job on {}: {cause}", cx.config.host);
                self.fail(failure(reason), cx);
            }
            Event::Registered(rank, outcome) => self.registered(rank, outcome, cx),
            Event::LinkEnd(peer, end) => self.link_end_made(peer, end, cx),
            Event::Link(link, LinkNews::Wanted) => self.open_link(link, cx),
            Event::Link(link, LinkNews::Works(generation)) => self.link_works(link, generation, cx),
            Event::Link(link, LinkNews::Stopped(generation, cause)) => {
                self.link_stopped(link, generation, cause, cx)
            }
            Event::LinkTimeout(link) => self.link_timed_out(link, cx),
            Event::Fault(Fault::Link { node, cause }) => self.link_failed(node, &cause, cx),
            Event::Fault(fault) => self.fail(failure(fault.to_string()), cx),
            Event::Failed(verdict) => self.fail(verdict, cx),
            Event::StatusWanted(id) => {
                self.route_query(StatusQuery { id, origin: self.origin() }, cx)
            }
            Event::Status(report) => self.route_report(report, cx),
        }
    }

    /// Takes a message from the job's home, or at the home from another of the job's daemons.
    pub(super) fn handle_message(&mut self, peer: PeerId, message: PeerMessage, cx: &mut Context) {
        match (message, &self.role) {
            (PeerMessage::StatusQuery(query), _) => self.route_query(query, cx),
            (PeerMessage::StatusReport(report), _) => self.route_report(report, cx),
            (message, Role::Home(home, _)) => {
                self.receive_at_home(home.daemon_at(peer), message, cx)
            }
            (PeerMessage::Rejoined(attempt), _) => self.rejoined(attempt, cx),
            (message, Role::Member(home, _)) if *home != peer => self.refused_rejoin(message, cx),
            (message, Role::Member(..)) => self.receive_from_home(message, cx),
        }
    }

    /// The home's own ranks take the same path as a peer's, without the connection.
    pub(super) fn tell_home(&mut self, message: PeerMessage, cx: &mut Context) {
        match self.role {
            Role::Home(..) => self.receive_at_home(Daemon::Local, message, cx),
            Role::Member(home, _) => cx.send(home, message),
        }
    }

    pub(super) fn receive_from_home(&mut self, message: PeerMessage, cx: &mut Context) {
        match (message, &self.phase) {
            (PeerMessage::Placement(placement), Phase::Rendezvous) => {
                if let Err(reason) = self.prepare(placement, cx) {
                    self.fail(failure(reason), cx);
                }
            }
            (PeerMessage::Start(()), Phase::Ready(..) | Phase::Rankless(_)) => self.start(cx),
            // A home says that again on a connection that has moved.
            (PeerMessage::Start(()), Phase::Running(..)) => {}
            (PeerMessage::Finish(()), Phase::Running(..)) if self.staying == 0 => {
                self.end(None, cx);
            }
            (PeerMessage::End(verdict), _) => self.end(Some(verdict), cx),
            _ => self.fail(failure("the job's home daemon spoke out of turn"), cx),
        }
    }

    fn prepare(&mut self, placement: Placement, cx: &mut Context) -> Result<(), String> {
        let roster = Roster::new(placement.nodes.into_iter().map(Node));
        let roster = Arc::new(roster.map_err(|error| error.to_string())?);
        let addresses: Vec<_> = placement.addresses.iter().flat_map(|text| text.parse()).collect();
        let node = self.ranks.keys().next().and_then(|&rank| roster.node_of(rank));
        if roster.size() != self.size as usize
            || !self.ranks.keys().eq(node.map_or(&[][..], |node| roster.ranks_on(node)))
            || placement.shards as usize > Sharding::MAX_WIDTH
            || (roster.nodes() > 1 && addresses.len() != roster.nodes())
        {
            let host = &cx.config.host;
            return Err(format!("the job's placement does not fit the ranks on {host}"));
        }
        let Some(node) = node else {
            self.phase = Phase::Rankless(roster);
            return Ok(());
        };
        let width = Some(placement.shards as usize).filter(|&width| width > 0);
        let sharding = width.map(|width| Sharding::new(width, roster.nodes()));
        let Placement { rail, rails, reconnects, alternates, .. } = placement;
        let alternates = alternates.iter().filter_map(|it| {
            let others = it.others.iter().flat_map(|text| text.parse());
            let others: Vec<_> = others.filter(|&other| cx.config.allows(other)).collect();
            Some((it.address.parse().ok()?, others)).filter(|(_, others)| !others.is_empty())
        });
        let (alternates, address_choices) = (alternates.collect(), BTreeMap::new());
        let layout = Layout {
            roster,
            addresses,
            node,
            sharding,
            rail,
            rails,
            reconnects,
            alternates,
            address_choices,
        };
        let team_quota = cx.usage.limit(self.name.uid, Resource::Teams) as usize;
        cx.task(self.id, Task::Prepare(self.plan(&layout, team_quota)));
        self.phase = Phase::Preparing(layout);
        self.watch_home(cx);
        Ok(())
    }

    pub(super) fn plan(&self, layout: &Layout, team_quota: usize) -> Plan {
        let ranks = self.ranks.values().map(|rank| (rank.pid, rank.queue().clone())).collect();
        let fabric = self.fabric.clone().unwrap_or_default();
        Plan { job: self.id, layout: layout.clone(), fabric, team_quota, ranks }
    }

    fn prepared(&mut self, cx: &mut Context) {
        self.phase = match mem::take(&mut self.phase) {
            Phase::Preparing(layout) => Phase::Ready(layout, Links::new()),
            other => return self.phase = other,
        };
        self.tell_home(PeerMessage::Prepared(()), cx);
    }

    /// Welcomes this node's ranks, now that every node runs the job.
    fn start(&mut self, cx: &mut Context) {
        self.phase = match mem::take(&mut self.phase) {
            Phase::Ready(layout, links) => Phase::Running(layout, links),
            rankless => rankless,
        };
        let clients = self.ranks.values_mut().filter_map(LocalRank::stop_waiting).collect();
        cx.task(self.id, Task::Welcome(clients));
    }

    /// Whether more ranks may still attach to it.
    pub fn is_in_rendezvous(&self) -> bool {
        matches!(self.phase, Phase::Rendezvous)
    }

    /// Whether it has begun to end, so that its shards take no more orders.
    pub fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Stopping(..) | Phase::Over(_))
    }

    pub(super) fn layout(&self) -> Option<&Layout> {
        match &self.phase {
            Phase::Preparing(layout)
            | Phase::Ready(layout, _)
            | Phase::Running(layout, _)
            | Phase::Stopping(layout, _) => Some(layout),
            Phase::Rendezvous | Phase::Rankless(_) | Phase::Over(_) => None,
        }
    }

    pub(super) fn roster(&self) -> Option<&Roster> {
        match &self.phase {
            Phase::Rankless(roster) => Some(roster),
            _ => self.layout().map(|layout| &*layout.roster),
        }
    }

    /// The connections of the job's star that end here.
    pub(super) fn peers(&self) -> Vec<PeerId> {
        match &self.role {
            Role::Home(home, _) => home.peers().collect(),
            Role::Member(home, _) => vec![*home],
        }
    }

    /// Names a node for people: "node 1 (10.0.0.2:7471, ranks 4-7)".
    pub(super) fn describe(&self, node: Node) -> String {
        let place = self.layout().and_then(|layout| {
            let address = layout.addresses.get(node.index())?;
            Some((address, text::ranks(layout.roster.ranks_on(node).iter().map(|rank| rank.0))))
        });
        match place {
            Some((address, ranks)) => format!("node {node} ({address}, {ranks})"),
            None => format!("node {node}"),
        }
    }
}
