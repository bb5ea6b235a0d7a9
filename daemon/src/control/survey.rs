//! Asking every node of a job what its ranks wait for.
//!
//! The home passes the question out and each answer back, and keeps nothing. Whoever asked
//! collects the answers, for as long as it cares to.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use prost::Message;
use tokio::sync::mpsc::UnboundedSender;
use weft_proto::control::admin::{self, JobDetail, rank};
use weft_proto::control::peer::{PeerMessage, StatusQuery, StatusReport};
use weft_proto::shm::queue::Queue;
use weft_proto::wire::team::Run;
use weft_proto::{Node, Rank};

use super::Control;
use super::registry::{Entry, Meeting, Member, Phase, Site};
use super::table::Key;
use crate::shard::TeamStatus;

const MAX_MISSING: usize = 4096;

/// The surveys that this daemon has begun.
#[derive(Default)]
pub struct Surveys {
    latest: u64,
    open: HashMap<u64, UnboundedSender<StatusReport>>,
}

impl Control {
    /// What is known of a job at once, and how many nodes will send their findings to `answers`.
    pub(super) fn begin_survey(
        &mut self,
        job: Key,
        answers: UnboundedSender<StatusReport>,
    ) -> Option<(JobDetail, u32)> {
        let entry = self.jobs.get(job)?;
        let view = entry.view(job);
        let mut detail = JobDetail { segments: entry.segments(), ..JobDetail::default() };
        let asked = if entry.phase == Phase::Running { view.nodes } else { 0 };
        detail.job = Some(view);
        if asked == 0 {
            detail.ranks = entry.ranks(&self.machine);
            if let Meeting::Home(home) = &entry.meeting {
                detail.missing_ranks = home.missing(entry.size).take(MAX_MISSING).collect();
            }
        } else {
            self.surveys.latest += 1;
            self.surveys.open.retain(|_, answers| !answers.is_closed());
            self.surveys.open.insert(self.surveys.latest, answers);
            self.heard_survey(job, StatusQuery { id: self.surveys.latest, origin: entry.origin() });
        }
        Some((detail, asked))
    }

    pub(super) fn heard_survey(&mut self, key: Key, survey: StatusQuery) {
        let Some(entry) = self.jobs.get(key) else { return };
        let (is_ours, asker) = (survey.origin == entry.origin(), entry.way_to(survey.origin));
        if is_ours || matches!(entry.meeting, Meeting::Home(_)) {
            for peer in entry.peers().into_iter().filter(|&peer| is_ours || Some(peer) != asker) {
                self.mention(peer, PeerMessage::StatusQuery(survey));
            }
        }
        let mailbox = self.events.mailbox.clone();
        self.apply(key, move |job| {
            let (node, teams) = (job.node(), job.team_statuses());
            mailbox.post(move |control| control.answer_survey(key, survey, node, teams));
            Ok(())
        });
    }

    fn answer_survey(&mut self, job: Key, survey: StatusQuery, node: Node, teams: Vec<TeamStatus>) {
        let Some(entry) = self.jobs.get(job) else { return };
        let is_ours = survey.origin == entry.origin();
        let (mut detail, mut maps) = (JobDetail::default(), Vec::new());
        detail.ranks = entry.ranks(&self.machine);
        for TeamStatus { id, map, waiting, absent, awaited } in teams {
            let awaited = !waiting.is_empty() || !absent.is_empty() || awaited.is_some();
            if awaited {
                maps.push(bytemuck::cast_slice(map.runs()).to_vec());
            }
            if awaited || is_ours {
                let (id, size, members) = (id.to_string(), map.size() as u32, map.to_string());
                let absent_ranks = absent.iter().map(|rank| rank.0).collect();
                detail.teams.push(admin::Team { id, size, members, absent_ranks, awaited });
            }
        }
        let findings =
            StatusReport { query: survey, node: node.0, detail: detail.encode_to_vec(), maps };
        self.heard_findings(job, findings);
    }

    pub(super) fn heard_findings(&mut self, job: Key, findings: StatusReport) {
        let Some(entry) = self.jobs.get(job) else { return };
        if findings.query.origin == entry.origin() {
            // The asker may have given up.
            let _ = self.surveys.open.get(&findings.query.id).map(|to| to.send(findings));
        } else if let Some(peer) = entry.way_to(findings.query.origin) {
            self.mention(peer, PeerMessage::StatusReport(findings));
        }
    }
}

impl Entry {
    /// This daemon as the origin of a survey.
    fn origin(&self) -> Option<u32> {
        let node = self.layout.as_ref()?.node?;
        matches!(self.meeting, Meeting::Away(_)).then_some(node.0)
    }

    /// The connection that leads towards the origin of another daemon's survey.
    fn way_to(&self, origin: Option<u32>) -> Option<Key> {
        let home = match &self.meeting {
            Meeting::Home(home) => home,
            Meeting::Away(home) => return Some(*home),
        };
        let rank = self.layout.as_ref()?.roster.ranks_on(Node(origin?)).first()?;
        match home.arrivals.get(rank)? {
            Site::Peer(peer) => Some(*peer),
            Site::Here => None,
        }
    }

    fn segments(&self) -> Vec<admin::Segment> {
        let of_rank = self.members.iter().flat_map(|(&Rank(rank), member)| {
            let offered = member.segments.values();
            offered.map(move |it| admin::Segment { rank, id: it.id.0, bytes: it.bytes as u64 })
        });
        let mut segments: Vec<_> = of_rank.collect();
        segments.sort_by_key(|segment| (segment.rank, segment.id));
        segments
    }

    fn ranks(&self, host: &str) -> Vec<admin::Rank> {
        let node = self.layout.as_ref().and_then(|layout| layout.node).unwrap_or_default().0;
        let view = |(&Rank(rank), member): (&Rank, &Member)| {
            let (host, pid) = (host.into(), member.pid as u32);
            admin::Rank { rank, node, host, pid, ..member.activity() }
        };
        self.members.iter().map(view).collect()
    }
}

impl Member {
    fn activity(&self) -> admin::Rank {
        let plain = |state: rank::State| admin::Rank { state: state.into(), ..Default::default() };
        let Some(queue) = self.queue.as_ref().and_then(|queue| Queue::new(queue.bytes())) else {
            return plain(rank::State::Attaching);
        };
        let control = queue.control();
        let (waits_for, team, time) =
            match (control.activity.0.read(), control.sleepers.0.longest()) {
                _ if self.client.is_none() => return plain(rank::State::Left),
                (Some(wait), _) => (wait.name.to_string(), Some(wait.team.to_string()), wait.time),
                (None, Some((cause, time))) => (cause.into(), None, time),
                (None, None) => return plain(rank::State::Running),
            };
        let waited_ms = time.as_millis() as u64;
        admin::Rank { waits_for, team, waited_ms, ..plain(rank::State::Waiting) }
    }
}

/// Adds the findings of those of the `asked` nodes that have answered to `detail`.
pub fn merge(detail: &mut JobDetail, asked: u32, answers: Vec<StatusReport>) {
    let mut silent: BTreeSet<u32> = (0..asked).collect();
    let mut teams = BTreeMap::<String, admin::Team>::new();
    // For each team in a collective: its map, and the nodes on which a rank has entered.
    let mut under_way = HashMap::<String, (Vec<Run>, BTreeSet<u32>)>::new();
    for StatusReport { node, detail: part, maps, .. } in answers {
        let Ok(part) = JobDetail::decode(&part[..]) else { continue };
        silent.remove(&node);
        detail.ranks.extend(part.ranks);
        for (team, map) in part.teams.iter().filter(|team| team.awaited).zip(maps) {
            let runs = || (bytemuck::pod_collect_to_vec(&map), BTreeSet::new());
            under_way.entry(team.id.clone()).or_insert_with(runs).1.insert(node);
        }
        for team in part.teams {
            let known = teams.entry(team.id.clone()).or_default();
            let absent_ranks = [&known.absent_ranks[..], &team.absent_ranks].concat();
            *known = admin::Team { absent_ranks, awaited: known.awaited || team.awaited, ..team };
        }
    }
    detail.ranks.sort_by_key(|rank| rank.rank);
    let node_of = |rank| {
        let found = detail.ranks.binary_search_by_key(&rank, |it| it.rank);
        found.ok().map(|at| detail.ranks[at].node)
    };
    for (id, (runs, entered)) in under_way {
        let Some(team) = teams.get_mut(&id) else { continue };
        let members = runs.into_iter().flat_map(|Run { start, stride, len, .. }| {
            (0..len as i32).map(move |at| start.0.wrapping_add_signed(stride.wrapping_mul(at)))
        });
        let far = |&rank: &u32| node_of(rank).is_some_and(|node| !entered.contains(&node));
        team.absent_ranks.extend(members.take(weft_proto::wire::team::MAX_MEMBERS).filter(far));
        team.absent_ranks.sort_unstable();
        team.absent_ranks.dedup();
    }
    detail.teams = teams.into_values().collect();
    detail.silent_nodes = silent.into_iter().collect();
}
