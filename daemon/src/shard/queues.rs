//! The command queues that a shard serves, and which of them it polls.
//!
//! A queue that stays empty while the shard works is armed and no longer polled. Its rank then
//! marks it in the shard's ready set, so a turn costs nothing for an idle rank. A released library
//! knows no such set, so in a job that has one every queue is polled.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use serde::{Deserialize, Deserializer, Serialize, de};
use weft_proto::shm::bell::Doorbell;
use weft_proto::shm::mapping::Shared;
use weft_proto::shm::presence::Core;
use weft_proto::shm::queue::{Queue, Reader, Ring, Rings, Writer};
use weft_proto::shm::ready::ReadySet;
use weft_proto::shm::shards::{SLOTS, ShardTable, Sharding, TOKEN_BITS};
use weft_proto::wire::record::{Describe, Done, Header, Location, Malformed, ReplyTo};
use weft_proto::{Node, Rank, SegmentId, ShardId};

use super::flow::Flow;
use super::{Fault, Shard};
use crate::memory::Memory;

/// A queue is no longer polled once it has stayed empty for between one and two times this many
/// turns with work. Turns without work do not count, so a rank that waits for an answer is kept.
const SWEEP_TURNS: u32 = 64;
/// The token under which a shard asks for a segment's key on a queue's behalf.
const KEY_TOKEN: u64 = (1 << TOKEN_BITS) - 1;

/// A shard's place among those of its job.
#[derive(Clone)]
pub struct Place {
    /// Which one it is.
    pub shard: ShardId,
    /// How many there are.
    pub sharding: Sharding,
    /// What they share with the ranks.
    pub table: Arc<ShardTable>,
    /// The bytes of records that wait in all of them.
    pub held: Arc<AtomicUsize>,
}

/// Whether the shard has asked for the remote key that a queue's next command needs.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum KeyRequest {
    None,
    Sent,
    Answered,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CommandQueue {
    pub rank: Rank,
    /// The rank's position on this node.
    pub position: usize,
    /// The bytes of commands that have been run, but whose room in the ring is not yet free again.
    pub unreleased: usize,
    /// Whether it has had a command since the last sweep.
    #[serde(skip)]
    pub was_used: bool,
    pub key_request: KeyRequest,
    is_polled: bool,
    commands: Reader,
    answers: Writer,
    rings: MappedRings,
}

/// The rings of a queue, which are handed out only for as long as their memory is borrowed.
#[derive(Serialize)]
#[serde(transparent)]
struct MappedRings {
    #[serde(skip)]
    shared: Rings<'static>,
    #[serde(with = "crate::memory::saved")]
    memory: Arc<Memory>,
}

impl MappedRings {
    /// Those of an added queue, or of a queue segment, which is longer than any.
    fn new(memory: Arc<Memory>) -> Option<Self> {
        let bytes = memory.bytes();
        // SAFETY: the pages stay where they are until `memory` is dropped, together with the rings.
        let bytes = unsafe { Shared::from_raw(bytes.as_ptr(), bytes.len()) };
        let shared = Rings::added(bytes).or_else(|| Queue::new(bytes).map(Queue::rings))?;
        Some(Self { shared, memory })
    }
}

impl<'de> Deserialize<'de> for MappedRings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let rings = Self::new(crate::memory::saved::deserialize(deserializer)?);
        rings.ok_or_else(|| de::Error::custom("a queue is too short"))
    }
}

impl CommandQueue {
    #[inline]
    pub fn commands(&mut self) -> (&mut Reader, Ring<'_>) {
        (&mut self.commands, self.rings.shared.commands)
    }

    /// Arms it, and returns whether it need not be polled: it has no command, and no room to free.
    fn retire(&mut self) -> bool {
        self.rings.shared.doorbell.arm();
        let is_empty = self.unreleased == 0
            && matches!(self.commands.peek(self.rings.shared.commands), Ok(None));
        self.is_polled = !is_empty;
        is_empty
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Queues {
    ranks: usize,
    /// By their bits in the ready set.
    all: Vec<Option<CommandQueue>>,
    /// The indices of those that a turn looks at.
    pub polled: Vec<usize>,
    /// None if the job has a part of release 0.1.
    #[serde(skip, default = "crate::state::provided")]
    pub place: Option<Place>,
    /// Whether the shard has had work since its last turn began.
    #[serde(skip)]
    pub had_work: bool,
    #[serde(skip)]
    turns_with_work: u32,
    /// Whether the engine may sleep after this turn.
    pub is_armed: bool,
}

impl Queues {
    pub fn new(ranks: usize) -> Self {
        Self { ranks, ..Self::default() }
    }

    /// Serves the queue in `memory`, which the rank at `position` has in `slot`.
    pub fn add(
        &mut self,
        (rank, position): (Rank, usize),
        slot: usize,
        memory: Arc<Memory>,
    ) -> Result<(), Fault> {
        let rings = MappedRings::new(memory).ok_or(Fault::ShortQueue(rank))?;
        let index = slot * self.ranks + position;
        self.all.resize_with(self.all.len().max(index + 1), || None);
        self.all[index] = Some(CommandQueue {
            rank,
            position,
            unreleased: 0,
            was_used: false,
            key_request: KeyRequest::None,
            is_polled: true,
            commands: Reader::new(rings.shared.commands.capacity()),
            answers: Writer::new(rings.shared.answers.capacity()),
            rings,
        });
        self.polled.push(index);
        Ok(())
    }

    /// One of the polled queues.
    #[inline]
    pub fn get(&mut self, index: usize) -> &mut CommandQueue {
        self.all[index].as_mut().expect("a polled queue exists")
    }

    /// Begins a turn: polls the queues that have become ready, and now and then drops idle ones.
    #[inline]
    pub fn update_polled(&mut self) {
        let Self { all, polled, place: Some(place), .. } = self else { return };
        if take(&mut self.had_work) {
            self.turns_with_work = self.turns_with_work.wrapping_add(1);
            if self.turns_with_work.is_multiple_of(SWEEP_TURNS) {
                let is_busy = |it: &mut CommandQueue| take(&mut it.was_used) || !it.retire();
                polled.retain(|&index| all[index].as_mut().is_some_and(is_busy));
            }
        }
        place.ready().drain(all.len(), |index| {
            if let Some(Some(queue @ CommandQueue { is_polled: false, .. })) = all.get_mut(index) {
                // Its command may have been taken long ago, and then only the next one wakes us.
                if self.is_armed {
                    queue.rings.shared.doorbell.arm();
                }
                queue.is_polled = true;
                polled.push(index);
            }
        });
    }

    /// Writes the answer with `token` into the queue of the rank at `position` that awaits it.
    #[inline]
    pub fn answer(&mut self, position: usize, token: u64, data: &[u8]) -> Result<(), Fault> {
        let slot = if self.place.is_some() { (token >> TOKEN_BITS) as usize % SLOTS } else { 0 };
        let Some(Some(queue)) = self.all.get_mut(slot * self.ranks + position) else {
            return Err(Malformed::new("the token", token).into());
        };
        if queue.key_request == KeyRequest::Sent && token & KEY_TOKEN == KEY_TOKEN {
            queue.key_request = KeyRequest::Answered;
            return Ok(());
        }
        let header = Header::new::<Done>(queue.rank, data.len());
        match queue.answers.copy_in(
            queue.rings.shared.answers,
            header,
            &[&token.to_le_bytes(), data],
        ) {
            true => Ok(()),
            false => Err(Fault::TooManyAnswers(queue.rank)),
        }
    }

    /// That of the ready set, and those of the polled queues.
    pub fn doorbells(&self) -> impl Iterator<Item = &Doorbell> {
        let ready = self.place.iter().map(|place| &place.ready().header.doorbell.0);
        let polled = self.polled.iter().filter_map(|&index| self.all[index].as_ref());
        ready.chain(polled.map(|queue| queue.rings.shared.doorbell))
    }
}

impl Place {
    #[inline]
    fn ready(&self) -> ReadySet<'_> {
        self.table.ready(self.shard)
    }
}

impl Shard {
    /// Makes a new shard one of several. Only the first serves the ranks' first queues.
    pub fn take_place(&mut self, place: Place) {
        self.flow = Some(Flow::new(&self.roster, self.node, place.sharding.width));
        let queues = &mut self.ranks.queues;
        if place.shard != ShardId::FIRST {
            *queues = Queues::new(queues.ranks);
        }
        queues.place = Some(place);
        self.links.queues_per_rank = SLOTS;
    }

    /// Its place among the job's shards; none if the job has a part of release 0.1.
    #[inline]
    pub(super) fn place(&self) -> Option<&Place> {
        self.ranks.queues.place.as_ref()
    }

    /// Serves one more queue of `rank`. The caller has checked that its `slot` is free.
    pub fn add_queue(&mut self, rank: Rank, slot: usize, memory: Arc<Memory>) -> Result<(), Fault> {
        let owner = (rank, self.ranks.position(rank)?);
        self.ranks.queues.add(owner, slot, memory)
    }

    /// Shows the ranks that their engine is giving them a turn on `core`.
    #[inline]
    pub fn publish_turn(&self, core: Core) {
        match self.place() {
            Some(place) => place.table.presence(place.shard).count_turn(core),
            None => self.ranks.all.iter().for_each(|local| {
                local.queue.view().control().presence.count_turn(core);
            }),
        }
    }

    /// Asks for the key of a segment that the next command of the queue at `index` needs, since its
    /// rank may have opened the segment through another shard. Returns false if that is no use.
    #[cold]
    pub(super) fn ask_for_key(
        &mut self,
        index: usize,
        (node, owner): (Node, Rank),
        segment: SegmentId,
    ) -> Result<bool, Fault> {
        let queues = &mut self.ranks.queues;
        let token = ((index / queues.ranks) << TOKEN_BITS) as u32 | KEY_TOKEN as u32;
        if queues.place.is_none() || queues.get(index).key_request == KeyRequest::Answered {
            return Ok(false);
        }
        let queue = queues.get(index);
        queue.key_request = KeyRequest::Sent;
        let reply = ReplyTo { rank: queue.rank, token };
        self.links.send(node, owner, Describe { segment: Location::at(segment, 0), reply }, 0)?;
        Ok(true)
    }
}
