//! Making teams.
//!
//! A team's id follows from its parent's, its members, and how often the parent has made such a team.
//! So members need not communicate, and non-members take no part.

use std::collections::HashSet;
use std::sync::Arc;

use weft_proto::shm::bell::Interest;
use weft_proto::wire::collective::{RoutineKind, Text};
use weft_proto::wire::team::{MAX_MEMBERS, Member, TeamId, TeamMap};

use super::call::Request;
use super::membership::Membership;
use super::progress;
use super::resources::Resources;
use super::team::Team;
use crate::mutex::lock;
use crate::{Context, Error, Result};

/// The teams that every job has.
pub(crate) struct PredefinedTeams {
    pub world: Team,
    pub node: Team,
}

impl PredefinedTeams {
    pub fn new(default_context: Arc<Context>) -> Result<Self> {
        let resources = Arc::new(Resources::new(default_context));
        let context = &resources.context;
        let team = |id, map: TeamMap| {
            let index = map.index_of(context.rank().into()).expect("a rank is in both");
            Membership::new(&resources, id, Arc::new(map), index).map(Team)
        };
        let neighbours = context.roster().ranks_on(context.node()).iter().map(|&rank| rank.into());
        Ok(Self {
            world: team(TeamId::WORLD, context.ranks().map(Member::from).collect())?,
            node: team(TeamId::WORLD.derive(context.node().0.into()), neighbours.collect())?,
        })
    }

    /// A closing barrier. Members who wait for this rank on another team get an error.
    pub fn conclude(&self, name: &'static str) -> Result<()> {
        let context = &self.world.0.resources.default_context;
        let attachment = &context.attachment;
        context.wait_on(Interest::EVENT, || attachment.tasks.are_over().then_some(()))?;
        attachment.sync_slots.enter_closing(Text::new(name));
        for position in 0..self.node.size() {
            attachment.neighbour(position)?.control().bell.0.ring(Interest::EVENT);
        }
        match progress::run(&self.world.0, &mut Request::barrier(name).step_of(RoutineKind::Finish))
        {
            // The neighbours have been told that this rank is closing, so it cannot go on.
            Err(Error::Mismatch(text)) => Err(context.abort(1, &text)),
            result => result,
        }
    }
}

impl Team {
    /// The team of `size` members of this one, from index `start` on and `stride` apart.
    ///
    /// Like every way to make a team but [`Self::split`], this takes no communication, and a rank that
    /// is no member gets none and need not call. Each call makes a new team.
    pub fn strided(&self, start: usize, stride: isize, size: usize) -> Result<Option<Self>> {
        let index =
            |step: usize| start.checked_add_signed(stride.checked_mul(step.try_into().ok()?)?);
        let inside = |step| index(step).is_some_and(|index| index < self.size());
        if size == 0 || !inside(0) || !inside(size - 1) || (stride == 0 && size > 1) {
            return Err(Error::Invalid(format!(
                "a team of {} does not have {size} members from index {} with stride {stride}",
                self.size(),
                start as isize
            )));
        }
        self.child((0..size).filter_map(|step| self.member(index(step)?)).collect())
    }

    /// The team of the members at `indices`, in that order.
    pub fn subset(&self, indices: &[usize]) -> Result<Option<Self>> {
        let member = |&index: &usize| {
            let missing =
                || format!("there is no index {} in a team of {}", index as isize, self.size());
            self.member(index).ok_or_else(|| Error::Invalid(missing()))
        };
        self.child(self.checked_map(&indices.iter().map(member).collect::<Result<Vec<_>>>()?)?)
    }

    /// The team of `members`, whose ranks all call this on the same parent. It gives a handle for each
    /// of this rank's endpoints among them, in their order.
    pub fn with_members(&self, members: &[Member]) -> Result<Vec<Self>> {
        let (map, resources) = (Arc::new(self.checked_map(members)?), &self.0.resources);
        let own =
            (0..members.len()).filter(|&index| members[index].rank == resources.context.rank());
        let mut id = None;
        own.map(|index| {
            let id = *id.get_or_insert_with(|| self.next_id(&map));
            Membership::new(resources, id, map.clone(), index).map(Self)
        })
        .collect()
    }

    /// Another team of the same members, whose collectives are independent of this one's.
    pub fn duplicate(&self) -> Result<Self> {
        let Membership { resources, map, index, .. } = &*self.0;
        Membership::new(resources, self.next_id(map), map.clone(), *index).map(Self)
    }

    /// This member's row and column when the members fill rows of `width`. The last row may be short.
    pub fn grid(&self, width: usize) -> Result<(Self, Self)> {
        if width == 0 {
            return Err(Error::Invalid("a grid needs a width of at least 1".into()));
        }
        let (size, width) = (self.size(), width.min(self.size()));
        let x = self.index() % width;
        let first = self.index() - x;
        let row = self.strided(first, 1, width.min(size - first))?;
        let column = self.strided(x, width as isize, (size - x).div_ceil(width))?;
        Ok(row.zip(column).expect("a member is in its row and its column"))
    }

    /// The team of the members that pass the same `colour`, ordered by `key` and then by their index
    /// here. Every member calls this.
    #[track_caller]
    pub fn split(&self, colour: Option<u64>, key: i64) -> Result<Option<Self>> {
        let choice = [colour.is_some().into(), colour.unwrap_or(0), key as u64];
        let choices = self.all_gather_one("split", RoutineKind::Split, choice)?;
        let same_colour =
            self.members().zip(choices).filter(|(_, other)| other[..2] == choice[..2]);
        let mut same_colour: Vec<_> = same_colour.filter(|_| colour.is_some()).collect();
        same_colour.sort_by_key(|&(_, [.., key])| key as i64);
        self.child(same_colour.into_iter().map(|(member, _)| member).collect())
    }

    fn checked_map(&self, members: &[Member]) -> Result<TeamMap> {
        Error::check_limit("the number of a team's members", members.len(), MAX_MEMBERS)?;
        let mut seen = HashSet::with_capacity(members.len());
        for member @ Member { rank, endpoint } in members {
            self.0.resources.context.attachment.node_of(*rank)?;
            if !seen.insert(member) {
                let text = format!("endpoint {endpoint} of rank {rank} is in a team's list twice");
                return Err(Error::Invalid(text));
            }
        }
        Ok(members.iter().copied().collect())
    }

    fn child(&self, map: TeamMap) -> Result<Option<Self>> {
        let index = self.member(self.index()).and_then(|own| map.index_of(own));
        let join =
            |index| Membership::new(&self.0.resources, self.next_id(&map), map.into(), index);
        Ok(index.map(join).transpose()?.map(Self))
    }

    fn next_id(&self, map: &TeamMap) -> TeamId {
        let family = self.0.id.derive_from_map(map);
        family.derive(
            *lock(&self.0.children).entry(family).and_modify(|made| *made += 1).or_default(),
        )
    }
}
