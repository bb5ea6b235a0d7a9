//! A job's teams and collectives, as an administrator sees them from this node.

use weft_proto::wire::collective::Waiting;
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
    /// This node's members that wait in a collective of this team.
    pub waiting: Vec<(Rank, Waiting)>,
    /// This node's members that have not entered a collective which others have.
    pub absent: Vec<Rank>,
    /// The node that this one waits to hear from, once all of its own members have entered.
    pub awaited: Option<Node>,
}

impl Shard {
    /// The teams that have members on this node.
    pub fn team_statuses(&self) -> Vec<TeamStatus> {
        let waits: Vec<Option<Waiting>> =
            self.ranks.all.iter().map(|it| it.queue.view().control().activity.0.read()).collect();
        let wait_of = |rank, id| {
            waits[self.roster.position_on(self.node, rank)?].filter(|wait| wait.team == id)
        };
        let statuses = self.teams.all.iter().filter_map(|(&id, team)| {
            let nodes = &team.layout.as_ref()?.nodes;
            let ranks = || team.members.iter().map(|member| member.rank);
            let waiting: Vec<_> =
                ranks().filter_map(|rank| Some((rank, wait_of(rank, id)?))).collect();
            // Members that meet in shared memory have entered nothing here.
            let is_elsewhere = |&rank: &Rank| wait_of(rank, id).is_none();
            let absent = match team.absent_members(self.teams.common.closing.ended) {
                Some((_, absent)) => absent.filter(is_elsewhere).collect(),
                None if !team.is_running() && !waiting.is_empty() => {
                    ranks().filter(is_elsewhere).collect()
                }
                None => Vec::new(),
            };
            let awaited = team.round.awaited().map(|position| nodes[position].0);
            Some(TeamStatus { id, map: team.map.clone(), waiting, absent, awaited })
        });
        statuses.collect()
    }
}
