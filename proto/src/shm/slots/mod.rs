//! Sync slots, through which the members of a team on one node run its collectives.
//!
//! Each member takes a slot from its own rank's table, and files it under a key that the others can
//! derive. So nobody takes a lock that another process could hold. A slot is used again once every
//! member has released it.

mod combined;
mod extents;

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use combined::Released;
pub(super) use extents::{ALIGNMENT, Extents};

use super::mapping::Mapping;
use super::ring::Padded;
use super::tree;
use crate::wire::collective::{Terms, Text};
use crate::wire::team::{MAX_TEAMS, TeamId};

/// The most data in a contribution: what is left of half a page.
pub const MAX_DATA: usize = 1880;

/// What a member gives to one round. The first 24 bytes of data share the round number's cache line.
#[repr(C)]
pub struct Contribution {
    /// What all members must agree on.
    pub terms: Terms,
    /// Where the member's part belongs in the result.
    pub part_at: u32,
    /// The length of that part.
    pub part_len: u32,
    /// The part, or if it is too long, the locations of the member's source and destination.
    pub data: [u8; MAX_DATA],
    /// The signature's name, which is read only after a mismatch.
    pub name: Text<40>,
    /// The signature's note, which is read only after a mismatch.
    pub note: Text<64>,
}

#[repr(C, align(128))]
struct Half {
    /// The number of the round, from 1. It is written after the contribution.
    round: AtomicU64,
    contribution: UnsafeCell<Contribution>,
    /// For [combined] rounds. Release 0.1 has padding here.
    spare: AtomicU64,
}

/// Rounds alternate between the halves. Two are enough: a member ends a round only when all have
/// entered it, and by then all have finished reading the round before.
type Slot = [Half; 2];
const _: () = assert!(size_of::<Slot>() == 4096);

/// What the others know of one rank's slots. In the layout of release 0.1 all those come before it.
#[repr(C, align(4096))]
struct Table {
    closing: Padded<Closing>,
    /// How many slots have ever been used.
    used: Padded<AtomicU32>,
    keys: [AtomicU64; MAX_TEAMS],
    /// For each slot, the members that have not released it.
    readers: [AtomicU32; MAX_TEAMS],
    /// Only the first table's are used. Release 0.1 has padding here.
    node: NodeWords,
}

/// What the node's ranks count together, so that none has to look at every other.
#[repr(C)]
struct NodeWords {
    /// How many of the node's threads sleep in a wait.
    sleepers: Padded<AtomicU32>,
    news: Padded<News>,
    claimed_bytes: Padded<AtomicU64>,
}

#[repr(C)]
struct News {
    /// The most closing barriers that any rank has entered.
    closings: AtomicU64,
    /// How many calls any member of any team has bypassed.
    bypasses: AtomicU64,
}

/// The closing barriers of a rank. While it is in one, it enters no other collective.
#[repr(C)]
struct Closing {
    entered: AtomicU64,
    /// The function in which it entered the last one.
    name: [AtomicU64; 5],
}

/// The bytes that the tables of `ranks` ranks take, with their slots unless those lie in extents.
#[inline]
pub(super) fn len(ranks: usize, has_extents: bool) -> usize {
    ranks * (size_of::<Table>() + if has_extents { 0 } else { MAX_TEAMS * size_of::<Slot>() })
}

/// One rank's view of all tables on its node.
pub struct SyncSlots {
    mapping: Arc<Mapping>,
    /// None in the layout of release 0.1.
    extents: Option<Extents>,
    position: usize,
    /// Own slots that this rank has released, and that other members may still read.
    released: Mutex<VecDeque<usize>>,
}

impl SyncSlots {
    pub(super) fn new(mapping: Arc<Mapping>, extents: Option<Extents>, position: usize) -> Self {
        Self { mapping, extents, position, released: Mutex::default() }
    }

    #[inline]
    fn table(&self, position: usize) -> &Table {
        let end = len(position + 1, self.extents.is_some());
        let bytes = self.mapping.bytes().part(end - size_of::<Table>(), size_of::<Table>());
        // SAFETY: the bytes are mapped and aligned to a page, any bits are a table, and every field
        // may change under a shared reference.
        unsafe { &*bytes.as_ptr().cast() }
    }

    fn slot(&self, position: usize, at: usize) -> Option<&Slot> {
        let bytes = match &self.extents {
            _ if at >= MAX_TEAMS => return None,
            Some(extents) => extents.slot(position, at)?,
            None => {
                let offset = len(position, false) + at * size_of::<Slot>();
                self.mapping.bytes().part(offset, size_of::<Slot>())
            }
        };
        // SAFETY: the bytes stay mapped with `self`, they are aligned, and any bits are a slot.
        Some(unsafe { &*bytes.as_ptr().cast() })
    }

    /// Why a slot could not be mapped. A round that needs it never ends.
    #[inline]
    pub fn failure(&self) -> Option<&std::io::Error> {
        self.extents.as_ref()?.failure.get()
    }

    /// The bytes that the node's ranks have found room for, and not yet allocated.
    pub fn claimed_bytes(&self) -> &AtomicU64 {
        &self.node().claimed_bytes.0
    }

    #[inline]
    fn node(&self) -> &NodeWords {
        &self.table(0).node
    }

    /// Counts the calling thread among the node's sleepers during `sleep`, which must begin with a fence.
    pub fn count_sleeper(&self, sleep: impl FnOnce()) {
        self.node().sleepers.0.fetch_add(1, Relaxed);
        sleep();
        self.node().sleepers.0.fetch_sub(1, Relaxed);
    }

    fn released(&self) -> MutexGuard<'_, VecDeque<usize>> {
        self.released.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a blank slot for a team of `members`, if one is left, and files it under `key`.
    fn take(&self, key: u64, members: usize) -> Option<(usize, &Slot)> {
        let (table, mut released) = (self.table(self.position), self.released());
        let used = table.used.0.load(Relaxed) as usize;
        // Looking at only a few keeps this quick when other members keep their teams for long.
        let tries = if used < MAX_TEAMS { released.len().min(4) } else { released.len() };
        let reusable = (0..tries).find_map(|_| {
            released.rotate_left(1);
            let unread = table.readers[*released.back()?].load(Acquire) == 0;
            if unread { released.pop_back() } else { None }
        });
        let at = reusable.unwrap_or(used);
        let slot = self.slot(self.position, at)?;
        let words = slot.iter().flat_map(|half| [&half.round, &half.spare]);
        words.for_each(|word| word.store(0, Relaxed));
        table.readers[at].store(members as u32, Relaxed);
        table.keys[at].store(key, Release);
        table.used.0.store(used.max(at + 1) as u32, Release);
        Some((at, slot))
    }

    /// The slot that the rank at `position` has filed under `key`.
    fn find(&self, position: usize, key: u64) -> Option<(usize, &Slot)> {
        let table = self.table(position);
        let keys = &table.keys[..table.used.0.load(Acquire) as usize];
        let at = keys.iter().rposition(|filed| filed.load(Acquire) == key)?;
        Some((at, self.slot(position, at)?))
    }

    /// Publishes that this rank enters a closing barrier, in the function `name`.
    pub fn enter_closing(&self, name: Text<40>) {
        let closing = &self.table(self.position).closing.0;
        for (cell, word) in closing.name.iter().zip(bytemuck::cast::<_, [u64; 5]>(name)) {
            cell.store(word, Relaxed);
        }
        let entered = closing.entered.fetch_add(1, Release) + 1;
        self.node().news.0.closings.fetch_max(entered, Release);
    }

    /// Whether [`Self::closing`] holds for some rank. Release 0.1 does not show here.
    #[inline]
    pub fn is_any_closing(&self) -> bool {
        let own = self.table(self.position).closing.0.entered.load(Relaxed);
        self.node().news.0.closings.load(Acquire) > own
    }

    /// If the rank at `position` is in a closing barrier that this rank has yet to enter: the
    /// function that it called.
    #[inline]
    pub fn closing(&self, position: usize) -> Option<Text<40>> {
        let Closing { entered, name } = &self.table(position).closing.0;
        let name = || bytemuck::cast(name.each_ref().map(|cell| cell.load(Relaxed)));
        let own = self.table(self.position).closing.0.entered.load(Relaxed);
        (entered.load(Acquire) > own).then(name)
    }
}

/// One member's view of its team's slots. Dropping it releases them.
pub struct TeamSlots {
    slots: Arc<SyncSlots>,
    team: TeamId,
    index: usize,
    members: Box<[MemberSlot]>,
    /// The stamp of the last round that this member has entered.
    rounds: AtomicU64,
    /// The stamp from which rounds use the tree.
    first_combined: u64,
    part: combined::Part,
}

/// What a team's slots are used for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// All rounds of a team on one node, in a job with a library or a daemon of release 0.1.
    Flat,
    /// All rounds of a team on one node.
    Whole,
    /// This node's part of a team that spans nodes. It has at least [`tree::MIN_MEMBERS`].
    Part,
}

struct MemberSlot {
    position: usize,
    /// Null until it has been found.
    slot: AtomicPtr<Slot>,
    /// Its place in the table.
    at: AtomicUsize,
}

impl MemberSlot {
    fn set(&self, (at, slot): (usize, &Slot)) {
        self.at.store(at, Relaxed);
        self.slot.store(std::ptr::from_ref(slot).cast_mut(), Relaxed);
    }

    #[inline(always)]
    fn get(&self) -> Option<&Slot> {
        // SAFETY: a slot lies in the mapping, which the `TeamSlots` that owns `self` keeps.
        unsafe { self.slot.load(Relaxed).as_ref() }
    }
}

impl TeamSlots {
    /// The view of member `index` of `team`, whose members are at `positions` on the node.
    pub fn new(
        slots: Arc<SyncSlots>,
        (team, usage): (TeamId, Use),
        index: usize,
        positions: Vec<usize>,
    ) -> Self {
        let first_combined = match usage {
            Use::Part => 1,
            Use::Whole if positions.len() >= tree::MIN_MEMBERS => 2,
            Use::Whole | Use::Flat => u64::MAX,
        };
        let member = |position| MemberSlot { position, slot: AtomicPtr::default(), at: 0.into() };
        let members = positions.into_iter().map(member).collect();
        let (rounds, part) = Default::default();
        Self { slots, team, index, members, rounds, first_combined, part }
    }

    /// The positions on the node of the other members.
    pub fn others(&self) -> impl Iterator<Item = usize> {
        let others = self.members.iter().enumerate().filter(|&(index, _)| index != self.index);
        others.map(|(_, member)| member.position)
    }

    /// This member's slot, unless it has none yet and the rank has none left.
    #[inline(always)]
    fn own_slot(&self) -> Option<&Slot> {
        let own = &self.members[self.index];
        if own.get().is_none() {
            own.set(self.slots.take(self.key(self.index), self.members.len())?);
        }
        own.get()
    }

    /// Whether member `index` has a slot.
    #[inline(always)]
    fn find(&self, index: usize) -> bool {
        self.members[index].get().is_some() || self.search(index)
    }

    #[cold]
    fn search(&self, index: usize) -> bool {
        let found = self.slots.find(self.members[index].position, self.key(index));
        found.inspect(|&slot| self.members[index].set(slot)).is_some()
    }

    fn key(&self, index: usize) -> u64 {
        self.team.derive(index as u64).0
    }

    /// Enters the next round, with the contribution that `fill` writes. It fails if the team needs
    /// its first slot and the rank has none left.
    ///
    /// # Safety
    /// All members must have arrived in the last round, and nothing that it gave may be used again.
    /// The caller may [get](Contributions::get) a contribution only after seeing its member arrive.
    #[inline(always)]
    pub unsafe fn contribute(
        &self,
        fill: impl FnOnce(&mut Contribution),
    ) -> Option<Contributions<'_>> {
        let round = self.rounds.load(Relaxed) + 1;
        let own = &self.own_slot()?[round as usize % 2];
        self.rounds.store(round, Relaxed);
        // SAFETY: this half was last read two rounds ago, and every member has entered a round since.
        fill(unsafe { &mut *own.contribution.get() });
        own.round.store(round, Release);
        // After the fence, at least the last member to arrive sees all the others, and can wake them.
        fence(SeqCst);
        Some(Contributions { team: self, round })
    }
}

impl Drop for TeamSlots {
    fn drop(&mut self) {
        // A part of a team may have had no reason to look for the others' slots.
        if self.members[self.index].get().is_some() {
            self.find_all();
        }
        for (index, member) in self.members.iter().enumerate() {
            let Some(_) = member.get() else { continue };
            let (table, at) = (self.slots.table(member.position), member.at.load(Relaxed));
            table.readers[at].fetch_sub(1, Release);
            if index == self.index {
                self.slots.released().push_back(at);
            }
        }
    }
}

/// All members' contributions to the round that this member is in.
#[derive(Clone, Copy)]
pub struct Contributions<'a> {
    team: &'a TeamSlots,
    round: u64,
}

impl<'a> Contributions<'a> {
    /// The number of members.
    #[inline]
    pub fn size(self) -> usize {
        self.team.members.len()
    }

    /// The position on the node of member `index`.
    #[inline]
    pub fn position(self, index: usize) -> usize {
        self.team.members[index].position
    }

    /// This member's index among those that have slots.
    #[inline]
    pub fn own_index(self) -> usize {
        self.team.index
    }

    #[inline(always)]
    fn slot(self, index: usize) -> &'a Slot {
        self.team.members[index].get().expect("the member has a slot")
    }

    #[inline(always)]
    fn half(self, index: usize) -> &'a Half {
        &self.slot(index)[self.round as usize % 2]
    }

    /// Whether member `index` has entered the round.
    #[inline(always)]
    pub fn has_arrived(self, index: usize) -> bool {
        self.team.find(index) && self.half(index).round.load(Acquire) == self.round
    }

    /// The first member from `index` on that has not arrived.
    #[inline(always)]
    pub fn first_missing(self, index: usize) -> Option<usize> {
        (index..self.size()).find(|&index| index != self.team.index && !self.has_arrived(index))
    }

    /// The contribution of a member that has arrived.
    #[inline(always)]
    pub fn get(self, index: usize) -> &'a Contribution {
        // SAFETY: its owner writes this half again only after this member has entered the next round.
        unsafe { &*self.half(index).contribution.get() }
    }
}
