//! One round of one team on this node, once all of the node's members have entered it.
//!
//! A round first opens: the nodes compare their members' calls, and combine a short round's data.
//! A long round then folds the members' parts into one member's destination, moves that between the
//! nodes, and copies it to the other members. Nothing is written before all have entered and agree.
//! Data that a node has to combine travels in pieces. Where a fabric lends pages, a long range of the
//! final result is written straight to its place instead.

use std::ops::Range;

use bytemuck::{bytes_of, pod_read_unaligned};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use weft_proto::kernels::reduce::Kernel;
use weft_proto::shm::mapping::{Shared, copy_whole};
use weft_proto::wire::collective::{
    Arrived, Caller, Enter, MAX_INLINE, Mode, Partial, Piece, Place, Terms, Written,
};
use weft_proto::wire::record::{self, Body, Header, Malformed, Order, Record};
use weft_proto::wire::team::TeamId;
use weft_proto::{Address, Node, Rank};

use super::schedule::{Arrival, Schedule, Step};
use super::unexpected::Unexpected;
use crate::memory::Region;
use crate::shard::Fault;
use crate::shard::links::{Cause, Links, RemoteKey, Transfer, ZeroCopy};

/// A member's checked [`Enter`](weft_proto::wire::collective::Enter).
#[derive(Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Contribution {
    pub caller: Caller,
    pub mode: Mode,
    #[serde(skip, default = "Kernel::overlay")]
    pub kernel: Kernel,
    pub holder: Rank,
    pub len: usize,
    pub part: Range<usize>,
    /// The part, if it came in the record.
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
    /// Otherwise the part, unless it is empty.
    pub source: Option<Region>,
    /// A long round has one. Without it, a short round's result follows the outcome.
    pub dest: Option<Region>,
    /// The address of `dest`, if other nodes may write there.
    pub written_to: Option<Address>,
    pub continues: bool,
    pub is_for_node: bool,
    pub outcome: Region,
}

const _: () = assert!(size_of::<Contribution>() <= Enter::OVERHEAD);

impl Contribution {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.data.len()
    }

    fn long_dest(&self) -> &Region {
        self.dest.as_ref().expect("a long round has a destination")
    }
}

impl Serialize for Contribution {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Contribution {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let saved = Self::deserialize(deserializer)?;
        let kernel = saved.mode.kernel(&saved.caller.signature.terms);
        Ok(Self {
            kernel: kernel.ok_or_else(|| de::Error::custom("an unknown operator"))?,
            ..saved
        })
    }
}

/// A team's nodes, in the order of their first members.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    pub id: TeamId,
    /// Each node, with its first member.
    pub nodes: Vec<(Node, Rank)>,
    pub schedule: Schedule,
}

/// What a round works with.
pub struct RoundContext<'a> {
    pub layout: &'a Layout,
    pub links: &'a mut Links,
    pub unexpected: &'a mut Unexpected,
    /// The bytes that may still be moved in this turn.
    pub budget: &'a mut usize,
    pub closings: u64,
}

/// Where a round has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// It waits for a peer.
    Awaiting,
    /// It waits for room in an outbox, or for another turn.
    Paused,
    Done,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    #[default]
    Opening,
    Folding,
    Moving,
    Copying,
}

/// A round's state. A team keeps one, so that its buffers serve every round.
#[derive(Default, Serialize, Deserialize)]
pub struct Round {
    /// The number of earlier rounds.
    pub number: u32,
    /// The contribution of each of this node's members, or one for them all; empty between rounds.
    pub contributions: Vec<Contribution>,
    /// The first member's call, followed by one that conflicts with it if there is any.
    pub callers: Vec<Caller>,
    /// A short round's combination; empty while no part has been seen.
    #[serde(with = "serde_bytes")]
    pub result: Vec<u8>,
    /// The position of the node that has the part, in [`Mode::Spread`].
    holder: Option<usize>,
    /// The contribution whose memory a long round works in.
    work_index: usize,
    phase: Phase,
    step: usize,
    /// What is left of the current step.
    pending: Option<Step>,
    /// The contribution and the offset that folding or copying has reached.
    cursor: (usize, usize),
    /// Where the peers at these positions take written steps.
    peer_work: Vec<(usize, Address)>,
    /// The written steps that are not known to have arrived. Their source is still in use.
    writes: usize,
}

impl Round {
    /// Starts on `self.contributions`. `holder` is the position of the node of their holder.
    pub fn begin(&mut self, layout: &Layout, holder: Option<usize>) -> Result<(), Fault> {
        let first = &self.contributions[0];
        let terms = |index: usize| &self.contributions[index].caller.signature.terms;
        let conflict = Terms::first_conflict(self.contributions.len(), terms);
        self.callers.clear();
        self.callers.push(first.caller);
        self.callers.extend(conflict.map(|index| self.contributions[index].caller));
        self.result.clear();
        self.peer_work.clear();
        let mut fetched = Vec::new();
        for contribution in self.contributions.iter().filter(|_| self.callers.len() == 1) {
            let mut part = &contribution.data;
            if let Some(source) = contribution.source.as_ref().filter(|_| first.len <= MAX_INLINE) {
                fetched.resize(contribution.part.len().min(MAX_INLINE), 0);
                source.bytes().read(0, &mut fetched);
                part = &fetched;
            }
            if (contribution.mode, contribution.len) != (first.mode, first.len) {
                return Err(Malformed::new("the length of a collective", contribution.len).into());
            } else if contribution.mode == Mode::Reduce {
                absorb(&mut self.result, part, first.kernel, Arrival::Right);
            } else if !part.is_empty() {
                self.result.resize(contribution.len, 0);
                self.result[contribution.part.clone()].copy_from_slice(part);
            }
        }
        let holds = |it: &Contribution| it.mode == Mode::Spread && !it.part.is_empty();
        self.work_index = self.contributions.iter().position(holds).unwrap_or(0);
        (self.holder, self.phase, self.step) = (holder, Phase::Opening, 0);
        self.pending = layout.schedule.opening(0);
        Ok(())
    }

    /// Frees what it keeps for the next round.
    pub fn shrink(&mut self) {
        if self.contributions.is_empty() {
            (self.contributions, self.result, self.peer_work) = Default::default();
        }
    }

    /// The position of the node that the round waits for.
    pub fn awaited(&self) -> Option<usize> {
        self.pending.as_ref().filter(|step| !step.receive.is_empty()).map(|step| step.peer)
    }

    /// Whether the round can take a record for `place` now.
    pub fn expects(&self, place: Place) -> bool {
        let sent = |step: &Step| self.phase == Phase::Moving || step.send.is_empty();
        (place.round, usize::from(place.step)) == (self.number, self.step)
            && self.pending.as_ref().is_some_and(|step| sent(step) && !step.receive.is_empty())
    }

    /// Takes a record that it [expects](Self::expects), or the news that a write has arrived.
    pub fn accept(&mut self, record: Record) -> Result<(), Fault> {
        match (self.phase, record.header.kind) {
            (_, Arrived::KIND) if self.writes > 0 => {
                self.writes -= 1;
                Ok(())
            }
            (Phase::Moving, Written::KIND) => {
                let step = self.pending.as_mut().filter(|step| step.arrival == Arrival::Final);
                step.ok_or(record.unexpected())?.receive = 0..0;
                Ok(())
            }
            (Phase::Opening, Partial::KIND) => self.accept_partial(record.decode()?),
            (Phase::Moving, Piece::KIND) => self.accept_piece(record.decode::<Piece>()?.1),
            _ => Err(record.unexpected().into()),
        }
    }

    /// Goes as far as it can.
    pub fn advance(&mut self, context: &mut RoundContext) -> Result<Progress, Fault> {
        let schedule = context.layout.schedule;
        loop {
            let progress = match self.phase {
                Phase::Opening | Phase::Moving => self.exchange(context)?,
                Phase::Folding | Phase::Copying => self.sweep(context.budget),
            };
            if progress != Progress::Done {
                return Ok(progress);
            } else if self.phase == Phase::Copying && self.writes > 0 {
                return Ok(Progress::Awaiting);
            }
            let (len, opening) = (self.contributions[0].len, schedule.opening_steps());
            self.step += usize::from(matches!(self.phase, Phase::Opening | Phase::Moving));
            (self.pending, self.cursor) = (None, (0, 0));
            match self.phase {
                Phase::Opening if self.step < opening => self.pending = schedule.opening(self.step),
                Phase::Opening if len > MAX_INLINE && self.callers.len() == 1 => {
                    self.phase = Phase::Folding;
                }
                Phase::Folding | Phase::Moving if self.step < opening + schedule.long_steps() => {
                    self.phase = Phase::Moving;
                    self.pending = schedule.long(self.step - opening, len, self.holder);
                }
                Phase::Folding | Phase::Moving => self.phase = Phase::Copying,
                Phase::Opening | Phase::Copying => return Ok(Progress::Done),
            }
        }
    }

    fn exchange(&mut self, context: &mut RoundContext) -> Result<Progress, Fault> {
        let Some(Step { peer, mut send, arrival, .. }) = self.pending.clone() else {
            return Ok(Progress::Done);
        };
        let (node, rank) = context.layout.nodes[peer];
        let (team, disputed) = (context.layout.id, (self.callers.len() > 1).into());
        let at = Place { team, round: self.number, step: self.step as u16, disputed };
        if self.phase == Phase::Opening && !send.is_empty() {
            let work = self.contributions[self.work_index].written_to.as_ref();
            let tail =
                self.callers.get(1).map_or(work.map_or(&self.result[..], bytes_of), bytes_of);
            let header = Header::new::<Partial>(rank, tail.len());
            if !context.links.admits(node, header) {
                return Ok(Progress::Paused);
            }
            let partial = Partial { at, caller: self.callers[0], closings: context.closings };
            let room = context.links.extend(node, header, Cause::Command)?;
            record::encode(room, header, &partial).copy_from_slice(tail);
            *context.budget = context.budget.saturating_sub(header.stride());
            send = 0..0;
        }
        let is_long = context.links.fabric.min_lent.is_some_and(|min| send.len() >= min);
        let peer_work =
            self.peer_work.iter().find(|it| it.0 == peer && is_long && arrival == Arrival::Final);
        if let Some(&(_, work)) = peer_work {
            let header = Header::new::<Written>(rank, 0);
            if !context.links.admits(node, header) {
                return Ok(Progress::Paused);
            }
            let write = ZeroCopy {
                local: self.work().part(send.clone()),
                remote: Address { offset: work.offset.saturating_add(send.start as u64), ..work },
                remote_key: RemoteKey::default(),
                order: Order::Any,
                reply: None,
            };
            context.links.push(node, Transfer::Write(write), Cause::Command)?;
            let room = context.links.extend(node, header, Cause::Command)?;
            record::encode(room, header, &Written { at });
            *context.budget = context.budget.saturating_sub(header.stride());
            (send, self.writes) = (0..0, self.writes + 1);
        }
        while !send.is_empty() && *context.budget > 0 {
            let len = send.len().min(context.links.fabric.max_copy);
            let header = Header::new::<Piece>(rank, len);
            if !context.links.admits(node, header) {
                break;
            }
            let room = context.links.extend(node, header, Cause::Command)?;
            self.work().bytes().read(send.start, record::encode(room, header, &Piece { at }));
            send.start += len;
            *context.budget = context.budget.saturating_sub(len);
        }
        let sent = send.is_empty();
        if let Some(step) = &mut self.pending {
            step.send = send;
        }
        while self.expects(at) && context.unexpected.take(at, |record| self.accept(record))? {}
        Ok(match self.awaited() {
            _ if !sent => Progress::Paused,
            Some(_) => Progress::Awaiting,
            None => Progress::Done,
        })
    }

    fn accept_partial(
        &mut self,
        (Partial { at, caller, .. }, tail): (Partial, &[u8]),
    ) -> Result<(), Fault> {
        let Some(Step { peer, receive, arrival, .. }) = &mut self.pending else { return Ok(()) };
        *receive = 0..0;
        let (disputed, Contribution { len, kernel, .. }) =
            (self.callers.len() > 1, &self.contributions[0]);
        let bad_length = Malformed::new("the length of a collective", tail.len());
        // Of two mismatches the one from the left is kept, so that every node reports the same.
        if at.disputed != 0 {
            let conflicting = Some(tail).filter(|tail| tail.len() == size_of::<Caller>());
            let conflicting = pod_read_unaligned(conflicting.ok_or(bad_length)?);
            if !disputed || *arrival != Arrival::Right {
                self.callers = vec![caller, conflicting];
            }
        } else if !disputed {
            let agreed = caller.signature.terms.agree(&self.callers[0].signature.terms);
            self.callers.insert(usize::from(*arrival == Arrival::Right), caller);
            if agreed && *len > MAX_INLINE && tail.len() == size_of::<Address>() {
                self.callers.pop();
                self.peer_work.push((*peer, pod_read_unaligned(tail)));
            } else if agreed {
                if !tail.is_empty() && (tail.len() != *len || *len > MAX_INLINE) {
                    return Err(bad_length.into());
                }
                self.callers.pop();
                absorb(&mut self.result, tail, *kernel, *arrival);
            }
        }
        Ok(())
    }

    fn accept_piece(&mut self, data: &[u8]) -> Result<(), Fault> {
        let Some(Step { receive, arrival, .. }) = &mut self.pending else { return Ok(()) };
        if data.len() > receive.len() {
            return Err(Malformed::new("the length of a piece", data.len()).into());
        }
        let (at, arrival) = (receive.start, *arrival);
        receive.start += data.len();
        let kernel = self.contributions[0].kernel;
        combine(self.work().bytes().part(at, data.len()), data.as_ptr(), kernel, arrival);
        Ok(())
    }

    /// The memory that a long round works in. On the holder's node it is only read.
    fn work(&self) -> &Region {
        let owner = &self.contributions[self.work_index];
        let held = owner.source.as_ref().filter(|_| owner.mode == Mode::Spread);
        held.unwrap_or_else(|| owner.long_dest())
    }

    /// Folds the members' parts into the work, or copies the work out to them, a block at a time so
    /// that it stays in the cache.
    fn sweep(&mut self, budget: &mut usize) -> Progress {
        const BLOCK: usize = 32 << 10;
        while self.cursor.1 < self.contributions[0].len {
            if *budget == 0 {
                return Progress::Paused;
            }
            let (position, start) = self.cursor;
            let block = start..self.contributions[0].len.min(start + BLOCK);
            *budget = budget.saturating_sub(self.sweep_block(position, block.clone()));
            let last = position + 1 == self.contributions.len();
            self.cursor = if last { (0, block.end) } else { (position + 1, start) };
        }
        Progress::Done
    }

    /// Returns the bytes that it moved.
    fn sweep_block(&self, position: usize, block: Range<usize>) -> usize {
        let (work, contribution) = (self.work().bytes(), &self.contributions[position]);
        if self.phase == Phase::Copying {
            let [to, from] = [contribution.long_dest().bytes(), work]
                .map(|it| it.part(block.start, block.len()));
            return combine(to, from.as_ptr(), contribution.kernel, Arrival::Final);
        }
        if contribution.mode == Mode::Join && position == 0 {
            // SAFETY: `part` panics unless the range lies in `work`, which is mapped.
            unsafe { work.part(block.start, block.len()).as_ptr().write_bytes(0, block.len()) };
        }
        let common = block.start.max(contribution.part.start)..block.end.min(contribution.part.end);
        let Some(source) = contribution.source.as_ref().filter(|_| !common.is_empty()) else {
            return if contribution.mode == Mode::Join { block.len() } else { 0 };
        };
        let from = source.bytes().part(common.start - contribution.part.start, common.len());
        let adds = contribution.mode == Mode::Reduce && position > 0;
        let arrival = if adds { Arrival::Right } else { Arrival::Final };
        combine(work.part(common.start, common.len()), from.as_ptr(), contribution.kernel, arrival)
    }
}

/// Combines a short round's `data`, which is empty or whole, into `result`.
fn absorb(result: &mut Vec<u8>, data: &[u8], kernel: Kernel, arrival: Arrival) {
    if result.is_empty() {
        result.extend_from_slice(data);
    } else if result.len() == data.len() {
        combine(Shared::from(&mut result[..]), data.as_ptr(), kernel, arrival);
    }
}

/// Combines as many bytes at `data` as `into` has, and returns how many it had to move.
fn combine(into: Shared, data: *const u8, kernel: Kernel, arrival: Arrival) -> usize {
    let (out, len) = (into.as_ptr(), into.len());
    // SAFETY: `into` is valid for `len` bytes, and so is `data`, which each caller takes from a
    // slice or a checked range of the same length.
    unsafe {
        match arrival {
            Arrival::Left => kernel.combine(out, data, out, len),
            Arrival::Right => kernel.combine(out, out, data, len),
            Arrival::Final if data == out => return 0,
            Arrival::Final => copy_whole(data, out, len),
        }
    }
    len
}
