//! One team on this node: its map, its members' seats, and their entries, which run in order.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::atomic::{Ordering, fence};

use weft_proto::deque::PopFrontWhen;
use weft_proto::shm::bell::Interest;
use weft_proto::wire::collective::{Caller, MAX_INLINE, Mode, Outcome, RoutineKind, Text};
use weft_proto::wire::record::Malformed;
use weft_proto::wire::team::{Run, TeamId, TeamMap};
use weft_proto::{Node, Rank, Roster};

use super::early::Early;
use super::round::{Entry, Halt, Layout, Means, Round};
use super::schedule::Schedule;
use crate::shard::Fault;
use crate::shard::links::Links;
use crate::shard::resident::Residents;

/// The place of a member on this node.
pub struct Seat {
    pub index: u32,
    pub rank: Rank,
    pub taken: bool,
    /// Its rounds that have not begun.
    entries: VecDeque<Entry>,
    /// Whether its last round was disputed, and no round of another call has come since.
    disputed: bool,
}

/// A team. It exists from the first word of it, which may come from another node.
#[derive(Default)]
pub struct Team {
    pub map: TeamMap,
    /// Present once the map is whole.
    pub layout: Option<Layout>,
    /// In order of their indices.
    pub seats: Vec<Seat>,
    pub seats_taken: usize,
    /// How many seats have an entry.
    seats_ready: usize,
    pub round: Round,
    pub early: Early,
    /// Whether it is among the teams that get turns.
    pub paused: bool,
}

/// The closing barriers, before which a rank has ended all its other collectives.
#[derive(Default)]
pub struct Closing {
    /// This node's ranks that are in one, with the names of their calls.
    pub ranks: BTreeMap<Rank, Text<40>>,
    pub ended: u64,
}

/// The parts of a job that a team works with.
pub struct Surroundings<'a> {
    pub roster: &'a Roster,
    pub links: &'a mut Links,
    pub residents: &'a mut Residents,
    pub spare_buffers: &'a mut Vec<Vec<u8>>,
    pub budget: &'a mut usize,
    pub closing: &'a mut Closing,
    /// The bytes of entries that wait.
    pub entry_bytes: &'a mut usize,
}

impl Team {
    /// Works out the nodes and the seats, once the map is whole. False if no member is on `here`.
    pub fn lay_out(&mut self, id: TeamId, roster: &Roster, here: Node) -> bool {
        let (mut nodes, mut seen, mut previous) = (Vec::new(), HashSet::new(), None);
        for (index, member) in (0..).zip(self.map.iter()) {
            let (rank, node) = (member.rank, roster.node_of(member.rank));
            if node != previous && seen.insert(node) {
                nodes.extend(node.map(|node| (node, rank)));
            }
            if node == Some(here) {
                self.seats.push(Seat {
                    index,
                    rank,
                    taken: false,
                    entries: VecDeque::new(),
                    disputed: false,
                });
            }
            previous = node;
        }
        let position = nodes.iter().position(|&(node, _)| node == here);
        let schedule = position.map(|position| Schedule::new(position, nodes.len()));
        self.layout = schedule.map(|schedule| Layout { id, nodes, schedule });
        self.layout.is_some()
    }

    /// What the team takes to keep, apart from its entries.
    pub fn bytes(&self) -> usize {
        let nodes = self.layout.as_ref().map_or(0, |layout| size_of_val(&layout.nodes[..]));
        let map = self.map.runs().len() * (size_of::<Run>() + size_of::<u32>());
        size_of::<Self>() + map + nodes + size_of_val(&self.seats[..]) + self.early.bytes()
    }

    /// The seat at `index`, if it is that of `rank`.
    pub fn seat(&mut self, index: u64, rank: Rank) -> Result<&mut Seat, Malformed> {
        let found = self.seats.binary_search_by_key(&index, |seat| seat.index.into());
        let seat = found.ok().map(|at| &mut self.seats[at]).filter(|seat| seat.rank == rank);
        seat.ok_or(Malformed::new("the index in a team", index))
    }

    pub fn is_unused(&self) -> bool {
        self.seats_taken == 0
            && self.seats_ready == 0
            && !self.is_running()
            && self.early.is_empty()
    }

    pub fn is_running(&self) -> bool {
        !self.round.entries.is_empty()
    }

    pub fn enter(&mut self, entry: Entry) -> Result<(), Malformed> {
        let seat = self.seat(entry.claim.index.into(), entry.claim.rank)?;
        seat.entries.push_back(entry);
        self.seats_ready += usize::from(seat.entries.len() == 1);
        Ok(())
    }

    /// Runs rounds for as long as it can, and returns whether it wants another turn.
    pub fn advance(&mut self, around: &mut Surroundings) -> Result<bool, Fault> {
        let Self { layout: Some(layout), seats, seats_ready, round, early, .. } = self else {
            return Ok(false);
        };
        loop {
            if round.entries.is_empty() {
                if round.claims.len() > 1 {
                    seats.iter_mut().try_for_each(|seat| seat.void_rest_of_call(around))?;
                    *seats_ready = count_ready(seats);
                }
                if *seats_ready < seats.len() {
                    return Ok(false);
                } else if *around.budget == 0 {
                    return Ok(true);
                }
                round.entries.extend(seats.iter_mut().filter_map(|seat| seat.entries.pop_front()));
                *seats_ready = count_ready(seats);
                let Entry { mode, len, holder, .. } = round.entries[0];
                let node = around.roster.node_of(holder);
                let holder = (mode == Mode::Spread && len > MAX_INLINE)
                    .then(|| layout.nodes.iter().position(|&(it, _)| Some(it) == node));
                round.begin(layout, holder.flatten())?;
            }
            let mut means = Means {
                layout,
                links: around.links,
                early,
                budget: around.budget,
                closings: around.closing.ended,
            };
            match round.advance(&mut means)? {
                Halt::Over => conclude(round, seats, around)?,
                halt => return Ok(halt == Halt::Paused),
            }
        }
    }

    /// A member that waits for the next round, and the ranks here that are known to hold it up.
    pub fn latecomers(&self, closings: u64) -> Option<(Caller, impl Iterator<Item = Rank>)> {
        let here = self.seats.iter().find_map(|seat| seat.entries.front());
        let (claim, addressee) = match here {
            _ if self.is_running() => return None,
            Some(entry) => (entry.claim, None),
            None => self.early.caller(closings).map(|(claim, rank)| (claim, Some(rank)))?,
        };
        let late = self.seats.iter().filter(|seat| seat.entries.is_empty()).map(|seat| seat.rank);
        Some((claim, late.chain(addressee.filter(|_| self.seats.is_empty()))))
    }
}

impl Seat {
    /// Members who disagree may have split their calls into different numbers of rounds.
    fn void_rest_of_call(&mut self, around: &mut Surroundings) -> Result<(), Fault> {
        while let Some(entry) = self.entries.pop_front_when(|it| self.disputed && it.continues) {
            answer(entry, Outcome::Void, &[], around)?;
        }
        self.disputed &= self.entries.is_empty();
        Ok(())
    }
}

fn count_ready(seats: &[Seat]) -> usize {
    seats.iter().filter(|seat| !seat.entries.is_empty()).count()
}

fn conclude(round: &mut Round, seats: &mut [Seat], around: &mut Surroundings) -> Result<(), Fault> {
    let (outcome, data) = match round.claims.len() {
        1 => (Outcome::Agreed, &round.result[..]),
        _ => (Outcome::Mismatched, bytemuck::cast_slice(&round.claims)),
    };
    if round.claims[0].signature.terms.routine == RoutineKind::Finish as u8 {
        around.closing.ranks.clear();
        around.closing.ended += 1;
    }
    for (entry, seat) in round.entries.drain(..).zip(seats) {
        seat.disputed = outcome == Outcome::Mismatched;
        answer(entry, outcome, data, around)?;
    }
    round.number = round.number.wrapping_add(1);
    Ok(())
}

fn answer(
    entry: Entry,
    outcome: Outcome,
    data: &[u8],
    around: &mut Surroundings,
) -> Result<(), Fault> {
    const SPARE_BUFFERS: usize = 256;
    match &entry.dest {
        Some(dest) if outcome == Outcome::Agreed => dest.bytes().write(0, data),
        _ => entry.outcome.bytes().write(Outcome::DATA_AT, data),
    }
    fence(Ordering::Release);
    entry.outcome.bytes().write(0, &(outcome as u64).to_le_bytes());
    around.residents.notify(around.residents.position(entry.claim.rank)?, Interest::EVENT);
    *around.budget = around.budget.saturating_sub(entry.bytes() + data.len());
    *around.entry_bytes -= entry.bytes();
    if entry.data.capacity() > 0 && around.spare_buffers.len() < SPARE_BUFFERS {
        around.spare_buffers.push(entry.data);
    }
    Ok(())
}
