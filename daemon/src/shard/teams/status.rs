//! A job's teams and collectives, as an administrator sees them from this node.

use weft_proto::wire::team::{TeamId, TeamMap};
use weft_proto::{Node, Rank};

use crate::shard::Shard;

/// A team with members on this node.
#[derive(Clone, Debug)]
pub struct TeamStatus {
    /// Its name.
    pub id: TeamId,
    /// Its members.
    pub map: TeamMap,
    /// Whether one of this node's members waits in a collective of this team.
    pub has_waiters: bool,
    /// This node's members that have not entered a collective which others have.
    pub absent: Vec<Rank>,
    /// The node that this one waits to hear from, once all of its own members have entered.
    pub awaited: Option<Node>,
}

impl Shard {
    /// The teams that have members on this node.
    pub fn team_statuses(&self) -> Vec<TeamStatus> {
        let waits: Vec<_> =
            self.ranks.all.iter().map(|it| it.queue.view().control().activity.0.read()).collect();
        let waits_in = |rank| Some(waits[self.roster.position_on(self.node, rank)?]?.team);
        let statuses = self.teams.all.iter().filter_map(|(&id, team)| {
            let nodes = &team.layout.as_ref()?.nodes;
            let ranks = || team.members.iter().map(|member| member.rank);
            let has_waiters = ranks().any(|rank| waits_in(rank) == Some(id));
            // Members that meet in shared memory have entered nothing here.
            let is_elsewhere = |&rank: &Rank| waits_in(rank) != Some(id);
            let absent = match team.absent_members(self.teams.common.closing.ended) {
                Some((_, absent)) => absent.filter(is_elsewhere).collect(),
                None if !team.is_running() && has_waiters => ranks().filter(is_elsewhere).collect(),
                None => Vec::new(),
            };
            let awaited = team.round.awaited().map(|position| nodes[position].0);
            Some(TeamStatus { id, map: team.map.clone(), has_waiters, absent, awaited })
        });
        statuses.collect()
    }
}
