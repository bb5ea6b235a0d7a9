//! One team on this node: its map, its local members, and their contributions, which run in order.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::atomic::{Ordering, fence};

use serde::{Deserialize, Serialize};
use weft_proto::deque::PopFrontWhen;
use weft_proto::shm::bell::Interest;
use weft_proto::wire::collective::{Caller, MAX_INLINE, Mode, Outcome, RoutineKind, Text};
use weft_proto::wire::record::Malformed;
use weft_proto::wire::team::{Run, TeamId, TeamMap};
use weft_proto::{Node, Rank, Roster};

use super::round::{Contribution, Layout, Progress, Round, RoundContext};
use super::schedule::Schedule;
use super::unexpected::Unexpected;
use crate::shard::Fault;
use crate::shard::links::Links;
use crate::shard::ranks::LocalRanks;

/// A member on this node.
#[derive(Default, Serialize, Deserialize)]
pub struct Member {
    pub index: u32,
    pub rank: Rank,
    pub has_joined: bool,
    /// Its contributions to rounds that have not begun.
    contributions: VecDeque<Contribution>,
    /// Whether the calls of its last round did not match, and it has made no other call since.
    disputed: bool,
}

/// A team. It exists from the first record that names it, which may come from another node.
#[derive(Default, Serialize, Deserialize)]
pub struct Team {
    pub map: TeamMap,
    /// Present once the map is whole.
    pub layout: Option<Layout>,
    /// The local members, in order of their indices.
    pub members: Vec<Member>,
    pub joined: usize,
    /// How many of them have a contribution.
    members_ready: usize,
    pub round: Round,
    pub unexpected: Unexpected,
    /// Whether it is among the teams that get turns.
    pub paused: bool,
    /// Whether it is among the teams that keep their buffers.
    pub is_warm: bool,
    /// The place of a member whose last contribution stands for all members here.
    leader: Option<usize>,
}

/// The barriers with which ranks finish. A rank enters one after all its other collectives.
#[derive(Default, Serialize, Deserialize)]
pub struct Closing {
    /// This node's ranks that are in one, with the names of their calls.
    pub ranks: BTreeMap<Rank, Text<40>>,
    /// How many have ended.
    pub ended: u64,
}

/// What all the teams of a shard have in common.
#[derive(Default, Serialize, Deserialize)]
pub struct Common {
    #[serde(skip)]
    pub spare_buffers: Vec<Vec<u8>>,
    /// The bytes that may still be moved in this turn.
    pub budget: usize,
    pub closing: Closing,
    /// The bytes of the contributions that wait.
    #[serde(skip)]
    pub waiting_bytes: usize,
}

/// The parts of a shard that a team works with.
pub struct TeamContext<'a> {
    pub roster: &'a Roster,
    pub links: &'a mut Links,
    pub ranks: &'a mut LocalRanks,
    pub common: &'a mut Common,
}

impl Team {
    /// Works out the nodes and the local members, once the map is whole. False if none is `here`.
    pub fn lay_out(&mut self, id: TeamId, roster: &Roster, here: Node) -> bool {
        let (mut nodes, mut seen, mut previous) = (Vec::new(), HashSet::new(), None);
        for (index, member) in (0..).zip(self.map.iter()) {
            let (rank, node) = (member.rank, roster.node_of(member.rank));
            if node != previous && seen.insert(node) {
                nodes.extend(node.map(|node| (node, rank)));
            }
            if node == Some(here) {
                self.members.push(Member { index, rank, ..Member::default() });
            }
            previous = node;
        }
        self.members.shrink_to_fit();
        let position = nodes.iter().position(|&(node, _)| node == here);
        let schedule = position.map(|position| Schedule::new(position, nodes.len()));
        self.layout = schedule.map(|schedule| Layout { id, nodes, schedule });
        self.layout.is_some()
    }

    /// The memory that the team takes, apart from its contributions.
    pub fn bytes(&self) -> usize {
        let nodes = self.layout.as_ref().map_or(0, |layout| size_of_val(&layout.nodes[..]));
        let map = self.map.runs().len() * (size_of::<Run>() + size_of::<u32>());
        size_of::<Self>() + map + nodes + size_of_val(&self.members[..]) + self.unexpected.bytes()
    }

    /// The memory that its contributions take.
    pub fn waiting_bytes(&self) -> usize {
        let waiting = self.members.iter().flat_map(|member| &member.contributions);
        waiting.chain(&self.round.contributions).map(Contribution::bytes).sum()
    }

    /// Frees the buffers that [`Self::bytes`] does not count.
    pub fn shrink(&mut self) {
        self.members.iter_mut().for_each(|member| member.contributions.shrink_to_fit());
        self.round.shrink();
        self.unexpected.shrink();
        self.is_warm = false;
    }

    /// The local member at `index`, if that is `rank`.
    pub fn member(&mut self, index: u64, rank: Rank) -> Result<&mut Member, Malformed> {
        let found = self.members.binary_search_by_key(&index, |it| it.index.into());
        let member = found.ok().map(|at| &mut self.members[at]).filter(|it| it.rank == rank);
        member.ok_or(Malformed::new("the index in a team", index))
    }

    pub fn is_unused(&self) -> bool {
        self.joined == 0
            && self.members_ready == 0
            && !self.is_running()
            && self.unexpected.is_empty()
    }

    pub fn is_running(&self) -> bool {
        !self.round.contributions.is_empty()
    }

    pub fn enter(&mut self, contribution: Contribution) -> Result<(), Malformed> {
        let Caller { index, rank, .. } = contribution.caller;
        if contribution.is_for_node {
            self.leader = self.members.binary_search_by_key(&index, |it| it.index).ok();
        }
        let member = self.member(index.into(), rank)?;
        member.contributions.push_back(contribution);
        self.members_ready += usize::from(member.contributions.len() == 1);
        Ok(())
    }

    /// Runs rounds for as long as it can, and returns whether it wants another turn.
    pub fn advance(&mut self, context: &mut TeamContext) -> Result<bool, Fault> {
        let Self {
            layout: Some(layout), members, members_ready, round, unexpected, leader, ..
        } = self
        else {
            return Ok(false);
        };
        loop {
            if round.contributions.is_empty() {
                if round.callers.len() > 1 {
                    members.iter_mut().try_for_each(|it| it.void_rest_of_call(context))?;
                    *members_ready = count_ready(members);
                }
                let is_next = |&at: &usize| members[at].contributions.len() == 1;
                let entering = leader.filter(is_next).map_or(0..members.len(), |at| at..at + 1);
                if *members_ready < entering.len() {
                    return Ok(false);
                } else if context.common.budget == 0 {
                    return Ok(true);
                }
                leader.take_if(|_| entering.len() == 1);
                round.contributions.extend(members[entering].iter_mut().filter_map(Member::pop));
                *members_ready = count_ready(members);
                let Contribution { mode, len, holder, .. } = round.contributions[0];
                let node = context.roster.node_of(holder);
                let holder = (mode == Mode::Spread && len > MAX_INLINE)
                    .then(|| layout.nodes.iter().position(|&(it, _)| Some(it) == node));
                round.begin(layout, holder.flatten())?;
            }
            let mut of_round = RoundContext {
                layout,
                links: context.links,
                unexpected,
                budget: &mut context.common.budget,
                closings: context.common.closing.ended,
            };
            match round.advance(&mut of_round)? {
                Progress::Done => complete_round(round, members, context)?,
                progress => return Ok(progress == Progress::Paused),
            }
        }
    }

    /// A member that waits for the next round, and the ranks here that are known to hold it up.
    pub fn absent_members(&self, closings: u64) -> Option<(Caller, impl Iterator<Item = Rank>)> {
        let here = self.members.iter().find_map(|it| it.contributions.front());
        let (caller, addressee) = match here {
            _ if self.is_running() => return None,
            Some(contribution) => (contribution.caller, None),
            None => self.unexpected.caller(closings).map(|(caller, rank)| (caller, Some(rank)))?,
        };
        let absent = self.members.iter().filter(|it| it.contributions.is_empty()).map(|it| it.rank);
        Some((caller, absent.chain(addressee.filter(|_| self.members.is_empty()))))
    }
}

impl Member {
    fn pop(&mut self) -> Option<Contribution> {
        let waiting = &mut self.contributions;
        if waiting.capacity() > 4 * waiting.len() {
            waiting.shrink_to(2 * waiting.len());
        }
        waiting.pop_front()
    }

    /// Members who disagree may have split their calls into different numbers of rounds.
    fn void_rest_of_call(&mut self, context: &mut TeamContext) -> Result<(), Fault> {
        while let Some(contribution) =
            self.contributions.pop_front_when(|it| self.disputed && it.continues)
        {
            answer(contribution, Outcome::Void, &[], context)?;
        }
        self.disputed &= self.contributions.is_empty();
        Ok(())
    }
}

fn count_ready(members: &[Member]) -> usize {
    members.iter().filter(|member| !member.contributions.is_empty()).count()
}

fn complete_round(
    round: &mut Round,
    members: &mut [Member],
    context: &mut TeamContext,
) -> Result<(), Fault> {
    let (outcome, data) = match round.callers.len() {
        1 => (Outcome::Agreed, &round.result[..]),
        _ => (Outcome::Mismatched, bytemuck::cast_slice(&round.callers)),
    };
    if round.callers[0].signature.terms.routine == RoutineKind::Finish as u8 {
        context.common.closing.ranks.clear();
        context.common.closing.ended += 1;
    }
    members.iter_mut().for_each(|member| member.disputed = outcome == Outcome::Mismatched);
    for contribution in round.contributions.drain(..) {
        answer(contribution, outcome, data, context)?;
    }
    round.number = round.number.wrapping_add(1);
    Ok(())
}

fn answer(
    contribution: Contribution,
    outcome: Outcome,
    data: &[u8],
    context: &mut TeamContext,
) -> Result<(), Fault> {
    const SPARE_BUFFERS: usize = 256;
    match &contribution.dest {
        Some(dest) if outcome == Outcome::Agreed => dest.bytes().write(0, data),
        _ => contribution.outcome.bytes().write(Outcome::DATA_AT, data),
    }
    fence(Ordering::Release);
    contribution.outcome.bytes().write(0, &(outcome as u64).to_le_bytes());
    context.ranks.notify(context.ranks.position(contribution.caller.rank)?, Interest::EVENT);
    context.common.budget = context.common.budget.saturating_sub(contribution.bytes() + data.len());
    context.common.waiting_bytes -= contribution.bytes();
    if contribution.data.capacity() > 0 && context.common.spare_buffers.len() < SPARE_BUFFERS {
        context.common.spare_buffers.push(contribution.data);
    }
    Ok(())
}
