//! A job as administrators see it, and the way of their questions to its other nodes.
//!
//! The home passes a question out and each answer back, and keeps nothing. Whoever asked collects
//! the answers, for as long as it cares to.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use weft_proto::control::admin::{self, job, rank};
use weft_proto::control::peer::{PeerMessage, StatusQuery, StatusReport};
use weft_proto::{Node, Rank};

use super::context::Context;
use super::job::{Phase, Role};
use super::{Lifecycle, LinkId, PeerId, Task};
use crate::text::printable;

/// The most ranks that are listed as not attached.
const MAX_MISSING: usize = 4096;
/// The bytes that are shown of the cause of an outage.
const MAX_CAUSE: usize = 960;

impl Lifecycle {
    pub(super) fn route_query(&mut self, query: StatusQuery, cx: &mut Context) {
        let is_ours = self.is_origin_of(query);
        if is_ours || matches!(self.role, Role::Home(..)) {
            let asker = self.peer_towards(query.origin).filter(|_| !is_ours);
            for peer in self.peers().into_iter().filter(|&peer| Some(peer) != asker) {
                cx.send(peer, PeerMessage::StatusQuery(query));
            }
        }
        cx.task(self.id, Task::QueryShard(query));
    }

    pub(super) fn route_report(&mut self, report: StatusReport, cx: &mut Context) {
        if self.is_origin_of(report.query) {
            cx.task(self.id, Task::DeliverStatus(report));
        } else if let Some(peer) = self.peer_towards(report.query.origin) {
            cx.send(peer, PeerMessage::StatusReport(report));
        }
    }

    /// Whether an administrator of this node has asked.
    pub fn is_origin_of(&self, query: StatusQuery) -> bool {
        query.origin == self.origin()
    }

    pub(super) fn origin(&self) -> Option<u32> {
        let node = self.layout()?.node;
        matches!(self.role, Role::Member(..)).then_some(node.0)
    }

    fn peer_towards(&self, origin: Option<u32>) -> Option<PeerId> {
        match &self.role {
            Role::Home(home, _) => home.peer_of(*self.roster()?.ranks_on(Node(origin?)).first()?),
            Role::Member(home, _) => Some(*home),
        }
    }

    /// A name that all its daemons derive alike, and that gives nothing of the ticket away.
    pub fn tag(&self) -> String {
        format!("j{}", hex::encode(&Sha256::digest(&self.name.key)[..4]))
    }

    /// Names the job in the log.
    pub fn title(&self) -> String {
        format!("job {} ({}, {}) of user {}", self.id.0, self.tag(), self.program, self.name.uid)
    }

    /// Its summary, with the `traffic` to each node. It leaves the list of shards empty.
    pub fn view(&self, traffic: impl Fn(Node) -> admin::Counters) -> admin::Job {
        let state = match (&self.phase, &self.role) {
            (Phase::Running(..), _) => job::State::Running,
            (Phase::Rankless(_), Role::Home(home, _)) if home.has_started() => job::State::Running,
            _ if self.is_ending() => job::State::Ending,
            _ => job::State::Attaching,
        };
        let mut links = BTreeMap::new();
        if let Phase::Ready(layout, all) | Phase::Running(layout, all) = &self.phase {
            for (&LinkId { node, .. }, link) in all {
                let view = links.entry(node).or_insert_with(|| admin::Link {
                    node: node.0,
                    address: layout.addresses[node.index()].to_string(),
                    up: true,
                    counters: Some(traffic(node)),
                    ..Default::default()
                });
                view.up &= link.connection.is_some() && link.health.cause().is_none();
                view.off_rail += u32::from(link.is_off_rail());
                link.health.cause().inspect(|cause| view.outage = printable(cause, MAX_CAUSE));
            }
        }
        admin::Job {
            id: self.id.0,
            tag: self.tag(),
            program: self.program.clone(),
            uid: self.name.uid,
            state: state.into(),
            created_at: admin::unix_millis(self.created),
            size: self.size,
            nodes: self.roster().map_or(0, |roster| roster.nodes() as u32),
            local_ranks: self.ranks.len() as u32,
            segments: self.segments().count() as u32,
            bytes: self.segments().map(|segment| segment.bytes).sum(),
            counters: Some(links.values().filter_map(|link| link.counters).sum()),
            links: links.into_values().collect(),
            shards: Vec::new(),
        }
    }

    /// How many of its links are down, and how many are off their own rail.
    pub fn troubled_links(&self) -> (u32, u32) {
        let (Phase::Ready(_, links) | Phase::Running(_, links)) = &self.phase else {
            return (0, 0);
        };
        let down = links.values().filter(|link| link.health.cause().is_some()).count();
        (down as u32, links.values().filter(|link| link.is_off_rail()).count() as u32)
    }

    /// The segments of its ranks on this node.
    pub fn segments(&self) -> impl Iterator<Item = admin::Segment> {
        self.ranks.iter().flat_map(|(&Rank(rank), local)| {
            let segments = local.segments.values();
            segments.map(move |it| admin::Segment { rank, id: it.id.0, bytes: it.memfd.len as u64 })
        })
    }

    /// Its ranks on this node, in order. Those that have not left are shown as attaching.
    pub fn ranks(&self) -> impl Iterator<Item = admin::Rank> {
        let node = self.layout().map_or(0, |layout| layout.node.0);
        self.ranks.iter().map(move |(&Rank(rank), local)| {
            let state = local.client().map_or(rank::State::Left, |_| rank::State::Attaching);
            let (state, pid) = (state.into(), local.pid as u32);
            admin::Rank { rank, node, pid, state, ..Default::default() }
        })
    }

    /// At its home, the ranks that have not attached.
    pub fn missing_ranks(&self) -> Vec<u32> {
        let Role::Home(home, _) = &self.role else { return Vec::new() };
        home.missing(self.size).take(MAX_MISSING).collect()
    }
}
