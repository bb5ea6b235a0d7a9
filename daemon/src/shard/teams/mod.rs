//! A job's teams, and the rounds of their collectives that cross nodes.
//!
//! Every team's map is kept here. Rounds come here only if the team spans nodes; the members of
//! other teams meet in shared memory.

mod round;
mod schedule;
mod status;
mod team;
mod unexpected;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use weft_proto::deque::PopFrontWhen;
use weft_proto::wire::collective::{
    Arrived, Caller, Enter, JoinTeam, LeaveTeam, MAX_INLINE, MAX_ROUND, Mode, Outcome, Piece,
    RoutineKind, Written, member_left,
};
use weft_proto::wire::record::{Body, Location, Malformed, Record};
use weft_proto::wire::team::{MAX_TEAMS, Run, TeamId};
use weft_proto::{Node, Rank, SegmentId};

pub use status::TeamStatus;

use super::{Fault, Shard};
use round::Contribution;
use team::{Closing, Common, Team, TeamContext};

/// The bytes that a job's collectives move or combine in a turn.
const TURN_BYTES: usize = 256 << 10;
/// The most that a job's teams and their waiting rounds take on one node, beside a round of each member.
const MAX_BYTES: usize = 256 << 20;
/// How many of the teams that were used last keep their buffers.
const WARM_TEAMS: usize = 64;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Teams {
    all: BTreeMap<TeamId, Box<Team>>,
    /// The teams that wait only for another turn or for room in an outbox.
    paused: VecDeque<TeamId>,
    warm: VecDeque<TeamId>,
    /// How many teams each local rank has joined, and the sum of that.
    joined: Vec<usize>,
    members: usize,
    limit_per_rank: usize,
    #[serde(skip)]
    team_bytes: usize,
    common: Common,
}

impl Teams {
    pub fn new(ranks: usize) -> Self {
        let common = Common { budget: TURN_BYTES, ..Common::default() };
        Self { joined: vec![0; ranks], limit_per_rank: MAX_TEAMS, common, ..Self::default() }
    }

    /// Counts the bytes afresh after a reload, since the sizes of types differ between releases.
    pub fn recount(&mut self) {
        self.team_bytes = self.all.values().map(|team| team.bytes()).sum();
        self.common.waiting_bytes = self.all.values().map(|team| team.waiting_bytes()).sum();
    }
}

impl Shard {
    /// Lowers the number of teams that each rank may be in. The world and the node's team count.
    pub fn limit_teams(&mut self, limit: usize) {
        self.teams.limit_per_rank = limit.min(MAX_TEAMS);
    }

    /// The bytes of state that the job's teams take on this node.
    pub fn team_bytes(&self) -> usize {
        self.teams.team_bytes + self.teams.common.waiting_bytes
    }

    /// Runs a command of `origin` that concerns a team.
    pub(super) fn team_command(&mut self, origin: Rank, record: Record) -> Result<(), Fault> {
        match record.header.kind {
            JoinTeam::KIND => self.join_team(origin, record.decode()?),
            LeaveTeam::KIND => self.leave_team(origin, record.decode()?.0),
            Enter::KIND => self.enter(origin, record.decode()?),
            _ => Err(record.unexpected().into()),
        }
    }

    /// Takes a step of a round from another node.
    #[inline(never)]
    pub(super) fn team_step(&mut self, node: Node, record: Record) -> Result<(), Fault> {
        // All these records begin with the same field.
        let (Piece { at }, _) = record.decode()?;
        if record.header.kind == Written::KIND {
            self.links.send(node, self.roster.ranks_on(node)[0], Arrived { at }, 0)?;
        }
        self.with_team(at.team, |team| match team.round.expects(at) {
            _ if record.header.kind == Arrived::KIND => team.round.accept(record),
            true => team.round.accept(record),
            false => team.unexpected.keep(at, record),
        })
    }

    /// Gives the paused teams a turn, and returns whether any made progress.
    pub(super) fn advance_teams(&mut self) -> Result<bool, Fault> {
        const TEAMS_PER_TURN: usize = 256;
        self.teams.common.budget = TURN_BYTES;
        let waiting = self.teams.paused.len();
        for _ in 0..waiting.min(TEAMS_PER_TURN) {
            let Some(id) = self.teams.paused.pop_front_when(|_| self.teams.common.budget > 0)
            else {
                break;
            };
            self.with_team(id, |team| {
                team.paused = false;
                Ok(())
            })?;
        }
        Ok(self.teams.common.budget < TURN_BYTES || waiting > TEAMS_PER_TURN)
    }

    fn join_team(&mut self, origin: Rank, (request, runs): (JoinTeam, &[u8])) -> Result<(), Fault> {
        let JoinTeam { team: id, index, first_run, runs: all_runs, reply } = request;
        let position = self.ranks.position(origin)?;
        let refusal = if self.teams.joined[position] >= self.teams.limit_per_rank {
            format!("the quota of {} teams for each rank is used up", self.teams.limit_per_rank)
        } else if first_run == 0 && self.teams.team_bytes > MAX_BYTES / 2 {
            // A map that was refused halfway would keep its bytes until the job ends.
            format!("the job's teams have used up their quota of {} MiB", MAX_BYTES >> 21)
        } else {
            String::new()
        };
        if refusal.is_empty() {
            let (roster, node) = (self.roster.clone(), self.node);
            let runs = runs.chunks_exact(size_of::<Run>()).map(bytemuck::pod_read_unaligned);
            let last = first_run as usize + runs.len() == all_runs as usize;
            self.with_team(id, |team| {
                // Every member sends the same map, so whichever comes first adds to it.
                if team.layout.is_none() && team.map.runs().len() == first_run as usize {
                    let valid = runs.clone().all(|run| team.map.push_checked(run, roster.size()));
                    if !valid || (last && !team.lay_out(id, &roster, node)) {
                        return Err(Malformed::new("the map of a team", id.0).into());
                    }
                }
                if last {
                    set_joined(team, index, origin, true)?;
                }
                Ok(())
            })?;
            self.teams.joined[position] += usize::from(last);
            self.teams.members += usize::from(last);
        }
        self.ranks.answer(origin, reply.token.into(), refusal.as_bytes())
    }

    fn leave_team(&mut self, origin: Rank, request: LeaveTeam) -> Result<(), Fault> {
        self.with_team(request.team, |team| set_joined(team, request.index, origin, false))?;
        self.teams.joined[self.ranks.position(origin)?] -= 1;
        self.teams.members -= 1;
        Ok(())
    }

    fn enter(&mut self, origin: Rank, (request, tail): (Enter, &[u8])) -> Result<(), Fault> {
        let contribution = self.check_contribution(origin, &request, tail)?;
        self.teams.common.waiting_bytes += contribution.bytes();
        let finishes = request.signature.terms.routine == RoutineKind::Finish as u8;
        let begins_to_finish = finishes
            && self.teams.common.closing.ranks.insert(origin, request.signature.name).is_none();
        self.with_team(request.team, |team| Ok(team.enter(contribution)?))?;
        if begins_to_finish {
            let Teams { all, common: Common { closing, .. }, .. } = &self.teams;
            all.iter().try_for_each(|(&id, team)| check_none_has_left(id, team, closing))?;
        }
        Ok(())
    }

    fn check_contribution(
        &mut self,
        origin: Rank,
        request: &Enter,
        tail: &[u8],
    ) -> Result<Contribution, Fault> {
        let &Enter { index, mode, holder, source, dest, signature, outcome, .. } = request;
        let mode = Mode::from_code(mode.into()).ok_or(Malformed::new("the mode", mode))?;
        let kernel = mode.kernel(&signature.terms);
        let kernel = kernel.ok_or(Malformed::new("the operator", signature.terms.operator))?;
        let (len, at) = (request.len as usize, request.part_at as usize);
        let part = at..at + request.part_len as usize;
        let fits = match mode {
            Mode::Reduce => part == (0..len),
            Mode::Join => part.end <= len,
            Mode::Spread => part == (0..len) || part == (0..0),
        };
        let long = len > MAX_INLINE;
        if !fits || len > MAX_ROUND || (!tail.is_empty() && (long || tail.len() != part.len())) {
            return Err(Malformed::new("the length of a collective", len).into());
        }
        let region = |wanted: bool, location: Location, len| {
            wanted.then(|| self.locate(location.of(origin), len)).transpose()
        };
        let source = region(tail.len() < part.len(), source, part.len())?;
        // A daemon of release 0.1 takes only pieces.
        let is_written = long
            && self.place().is_some()
            && self.links.fabric.min_lent.is_some_and(|min| len >= min);
        let written_to = is_written.then(|| dest.of(origin));
        let dest = region(long || dest.segment != SegmentId::QUEUE, dest, len)?;
        let mut data =
            self.teams.common.spare_buffers.pop_if(|_| !tail.is_empty()).unwrap_or_default();
        tail.clone_into(&mut data);
        data.shrink_to(2 * tail.len());
        let caller = Caller { rank: origin, index, signature };
        let outcome = self.locate(outcome.of(origin), Outcome::room(len))?;
        Ok(Contribution {
            caller,
            mode,
            kernel,
            holder,
            len,
            part,
            data,
            source,
            dest,
            written_to,
            continues: request.flags & Enter::CONTINUES != 0,
            is_for_node: request.flags & Enter::FOR_NODE != 0,
            outcome,
        })
    }

    /// Changes a team, advances its rounds, and accounts for its memory. A team is made when it is
    /// first named, and removed when nothing refers to it.
    fn with_team(
        &mut self,
        id: TeamId,
        change: impl FnOnce(&mut Team) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Teams { all, paused, warm, team_bytes, common, .. } = &mut self.teams;
        let team = all.entry(id).and_modify(|team| *team_bytes -= team.bytes()).or_default();
        let (roster, links, ranks) = (&*self.roster, &mut self.links, &mut self.ranks);
        let mut context = TeamContext { roster, links, ranks, common };
        let wants_turn = change(team).and_then(|()| team.advance(&mut context));
        *team_bytes += team.bytes();
        if wants_turn? && !std::mem::replace(&mut team.paused, true) {
            paused.push_back(id);
        }
        check_none_has_left(id, team, &common.closing)?;
        let being_mapped = team.layout.is_none() && team.map.size() > 0;
        if team.is_unused() && !being_mapped {
            *team_bytes -= team.bytes();
            all.remove(&id);
        } else if !std::mem::replace(&mut team.is_warm, true) {
            warm.push_back(id);
            let coldest = (warm.len() > WARM_TEAMS).then(|| warm.pop_front()).flatten();
            coldest.and_then(|id| all.get_mut(&id)).into_iter().for_each(|team| team.shrink());
        }
        if self.team_bytes() > MAX_BYTES + self.teams.members * Enter::OVERHEAD {
            return Err(Fault::TooManyRounds { limit: MAX_BYTES });
        }
        Ok(())
    }
}

fn set_joined(team: &mut Team, index: u64, rank: Rank, has_joined: bool) -> Result<(), Fault> {
    if std::mem::replace(&mut team.member(index, rank)?.has_joined, has_joined) == has_joined {
        return Err(Malformed::new("the index in a team", index).into());
    }
    team.joined = if has_joined { team.joined + 1 } else { team.joined - 1 };
    Ok(())
}

/// Fails if a round waits for a rank that is finishing, and so will never enter it.
fn check_none_has_left(id: TeamId, team: &Team, closing: &Closing) -> Result<(), Fault> {
    if closing.ranks.is_empty() {
        return Ok(());
    }
    let left = member_left(id, || {
        let (caller, mut absent) = team.absent_members(closing.ended)?;
        let (&rank, &name) = absent.find_map(|rank| closing.ranks.get_key_value(&rank))?;
        Some([(caller.rank, caller.signature.name), (rank, name)])
    });
    left.map_or(Ok(()), |left| Err(Fault::MemberLeft(left)))
}
