//! What a job's ranks wait for: one node's report, and the sum of all nodes' reports.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use prost::Message;
use weft_proto::control::admin::{self, JobDetail, LockQueue, rank};
use weft_proto::control::peer::{StatusQuery, StatusReport};
use weft_proto::shm::queue::Queue;
use weft_proto::wire::team::Run;

use super::holders::name_holders;
use crate::memory::Memory;
use crate::shard::TeamStatus;
use crate::text::printable;

/// The most bytes of a rank's note, once its control characters are escaped.
const LONGEST_NOTE: usize = 256;

/// Says what a rank that has not left is doing, as its queue shows it.
pub fn add_activity(rank: &mut admin::Rank, queue: &Memory) {
    let Some(queue) = Queue::new(queue.bytes()).filter(|_| rank.state() != rank::State::Left)
    else {
        return;
    };
    let control = queue.control();
    let (waits_for, team, time) = if let Some((note, time)) = control.note.0.read() {
        rank.lock_queue = (note.queued).map(|it| LockQueue {
            lock: it.lock,
            behind: it.predecessor.0,
            holder: None,
        });
        (printable(&note.text, LONGEST_NOTE), None, time)
    } else if let Some(wait) = control.activity.0.read() {
        (wait.name.to_string(), Some(wait.team.to_string()), wait.time)
    } else if let Some((cause, time)) = control.sleepers.0.longest() {
        (cause.into(), None, time)
    } else {
        return rank.set_state(rank::State::Running);
    };
    rank.set_state(rank::State::Waiting);
    (rank.waits_for, rank.team, rank.waited_ms) = (waits_for, team, time.as_millis() as u64);
}

/// The report of a node with these `ranks`. Only the asker's own lists the teams that are at rest.
pub fn report(
    query: StatusQuery,
    is_asker: bool,
    ranks: Vec<admin::Rank>,
    teams: Vec<TeamStatus>,
) -> StatusReport {
    let node = ranks.first().map_or(0, |rank| rank.node);
    let (mut detail, mut maps) = (JobDetail { ranks, ..JobDetail::default() }, Vec::new());
    for TeamStatus { id, map, has_waiters, absent, awaited } in teams {
        let awaited = has_waiters || !absent.is_empty() || awaited.is_some();
        if awaited {
            maps.push(bytemuck::cast_slice(map.runs()).to_vec());
        }
        if awaited || is_asker {
            let (id, size, members) = (id.to_string(), map.size() as u32, map.to_string());
            let absent_ranks = absent.iter().map(|rank| rank.0).collect();
            detail.teams.push(admin::Team { id, size, members, absent_ranks, awaited });
        }
    }
    StatusReport { query, node, detail: detail.encode_to_vec(), maps }
}

/// Adds the reports of those of the `asked` nodes that have answered to `detail`.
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
    name_holders(&mut detail.ranks);
    let node_of = |rank| {
        let found = detail.ranks.binary_search_by_key(&rank, |it| it.rank);
        found.ok().map(|at| detail.ranks[at].node)
    };
    for (id, (runs, entered)) in under_way {
        let Some(team) = teams.get_mut(&id) else { continue };
        let members = runs.into_iter().flat_map(|Run { start, stride, len, .. }| {
            (0..len as i32).map(move |at| start.0.wrapping_add_signed(stride.wrapping_mul(at)))
        });
        let elsewhere = |&rank: &u32| node_of(rank).is_some_and(|node| !entered.contains(&node));
        team.absent_ranks
            .extend(members.take(weft_proto::wire::team::MAX_MEMBERS).filter(elsewhere));
        team.absent_ranks.sort_unstable();
        team.absent_ranks.dedup();
    }
    detail.teams = teams.into_values().collect();
    detail.silent_nodes = silent.into_iter().collect();
}
