//! Making teams, and giving them up.
//!
//! A team's id follows from its parent's, its members, and how often the parent has made such a team.
//! So members need not talk, and non-members take no part.

use std::collections::HashSet;
use std::sync::Arc;

use weft_proto::shm::bell::Interest;
use weft_proto::wire::collective::{JoinTeam, LeaveTeam, RoutineKind, Text};
use weft_proto::wire::record::{Header, MAX_DATA};
use weft_proto::wire::team::{MAX_MEMBERS, Run, TeamId, TeamMap};

use super::call::Request;
use super::hub::Hub;
use super::near::Table;
use super::{Call, Member, Seat, Team};
use crate::mutex::lock;
use crate::{Context, Error, Result};

/// The teams that every job has.
pub(crate) struct Roots {
    pub world: Team,
    pub node: Team,
}

impl Roots {
    pub fn new(default_context: Arc<Context>) -> Result<Self> {
        let hub = Arc::new(Hub::new(default_context));
        let context = &hub.context;
        let team = |id, map: TeamMap| {
            let index = map.index_of(context.rank().into()).expect("a rank is in both");
            Team::enrol(&hub, id, Arc::new(map), index)
        };
        let neighbours = context.roster().ranks_on(context.node()).iter().map(|&rank| rank.into());
        Ok(Self {
            world: team(TeamId::WORLD, context.ranks().map(Member::from).collect())?,
            node: team(TeamId::WORLD.derive(context.node().0.into()), neighbours.collect())?,
        })
    }

    /// A closing barrier. Members who wait for this rank on another team get an error.
    pub fn conclude(&self, name: &'static str) -> Result<()> {
        let Hub { default_context: context, desks, .. } = &*self.world.0.hub;
        let attachment = &context.attachment;
        context.wait_on(Interest::EVENT, || attachment.tasks.are_over().then_some(()))?;
        desks.bid_farewell(Text::new(name));
        for position in 0..self.node.size() {
            attachment.neighbour(position)?.control().bell.0.ring(Interest::EVENT);
        }
        let mut request =
            Request { purpose: Some(RoutineKind::Finish), ..Call::barrier(name).into() };
        // SAFETY: a barrier touches no memory.
        match unsafe { self.world.run_request(&mut request) } {
            // The farewell cannot be taken back.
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
        let (map, hub) = (Arc::new(self.checked_map(members)?), &self.0.hub);
        let own = (0..members.len()).filter(|&index| members[index].rank == hub.context.rank());
        let mut id = None;
        own.map(|index| {
            Self::enrol(hub, *id.get_or_insert_with(|| self.next_id(&map)), map.clone(), index)
        })
        .collect()
    }

    /// Another team of the same members, whose collectives are independent of this one's.
    pub fn duplicate(&self) -> Result<Self> {
        Self::enrol(&self.0.hub, self.next_id(&self.0.map), self.0.map.clone(), self.index())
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
    pub fn split(&self, colour: Option<u64>, key: i64) -> Result<Option<Self>> {
        let wish = [colour.is_some().into(), colour.unwrap_or(0), key as u64];
        let wishes = self.tell_all("split", RoutineKind::Split, wish)?;
        let fellows = self.members().zip(wishes).filter(|(_, other)| other[..2] == wish[..2]);
        let mut fellows: Vec<_> = fellows.filter(|_| colour.is_some()).collect();
        fellows.sort_by_key(|&(_, [.., key])| key as i64);
        self.child(fellows.into_iter().map(|(member, _)| member).collect())
    }

    fn checked_map(&self, members: &[Member]) -> Result<TeamMap> {
        Error::check_limit("the number of a team's members", members.len(), MAX_MEMBERS)?;
        let mut seen = HashSet::with_capacity(members.len());
        for member @ Member { rank, endpoint } in members {
            self.0.hub.context.attachment.node_of(*rank)?;
            if !seen.insert(member) {
                let text = format!("endpoint {endpoint} of rank {rank} is in a team's list twice");
                return Err(Error::Invalid(text));
            }
        }
        Ok(members.iter().copied().collect())
    }

    fn child(&self, map: TeamMap) -> Result<Option<Self>> {
        let index = self.member(self.index()).and_then(|own| map.index_of(own));
        index
            .map(|index| Self::enrol(&self.0.hub, self.next_id(&map), Arc::new(map), index))
            .transpose()
    }

    fn next_id(&self, map: &TeamMap) -> TeamId {
        let family = self.0.id.derive_from_map(map);
        family.derive(
            *lock(&self.0.children).entry(family).and_modify(|made| *made += 1).or_default(),
        )
    }

    fn enrol(hub: &Arc<Hub>, id: TeamId, map: Arc<TeamMap>, index: usize) -> Result<Self> {
        let context = &hub.context;
        context.check()?;
        if context.attachment.daemon.is_some() {
            tell_daemon(context, id, &map, index)?;
        }
        let positions = map.iter().map(|it| context.roster().position_on(context.node(), it.rank));
        let table = positions.collect::<Option<_>>().map(Table::new);
        let (tickets, turn, steps, flights, children) = Default::default();
        let hub = hub.clone();
        Ok(Self(Arc::new(Seat {
            hub,
            id,
            map,
            index,
            table,
            tickets,
            turn,
            steps,
            flights,
            children,
        })))
    }
}

fn tell_daemon(context: &Context, team: TeamId, map: &TeamMap, index: usize) -> Result<()> {
    const RUNS_PER_RECORD: usize = MAX_DATA / size_of::<Run>();
    let (attachment, runs) = (&context.attachment, map.runs().len() as u32);
    for (first_run, some) in (0..).step_by(RUNS_PER_RECORD).zip(map.runs().chunks(RUNS_PER_RECORD))
    {
        let mut refusal = Text::<256>::new("");
        let enrol = |reply| JoinTeam { team, index: index as u64, first_run, runs, reply };
        let answer = bytemuck::bytes_of_mut(&mut refusal);
        attachment.round_trip(context.rank(), enrol, bytemuck::cast_slice(some), answer)?;
        if !refusal.is_empty() {
            return Err(Error::Refused(refusal.to_string()));
        }
    }
    Ok(())
}

impl Drop for Seat {
    fn drop(&mut self) {
        let Hub { context, desks, .. } = &*self.hub;
        self.table.iter_mut().for_each(|table| table.leave(desks, self.index));
        let header = Header::new::<LeaveTeam>(context.rank(), 0);
        // It is admitted unless the job has ended, which has freed the seat.
        if let Some(Ok(slot)) =
            context.attachment.daemon.as_ref().map(|_| context.attachment.reserve(header, None))
        {
            slot.send(&LeaveTeam { team: self.id, index: self.index as u64 }, |_| {});
        }
    }
}
