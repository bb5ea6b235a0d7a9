//! Rounds in which the members arrive through the [tree](crate::shm::tree), and wait for one word.
//!
//! In a team that spans nodes, the slots join only this node's members, and only for a call in which
//! all of them block. A member that cannot wait for the others *bypasses* the slots, and hands its part
//! to the daemon. The others then notice that, and do the same.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};

use super::{Contribution, Contributions, Slot, TeamSlots};
use crate::shm::tree;
use crate::wire::collective::Terms;

/// The word of a release holds the round's stamp, this bit, and the last member's index.
const AGREED: u64 = 1 << 23;
const STAMP_SHIFT: u32 = 24;

/// How a round has ended.
#[derive(Clone, Copy)]
pub struct Released {
    /// The member that arrived last, whose contribution it may have replaced by the result.
    pub last: usize,
    /// Whether all members have made the same call.
    pub agreed: bool,
}

/// What a member keeps about this node's part of a team that spans nodes.
#[derive(Default)]
pub(super) struct Part {
    call: AtomicU64,
    has_all: AtomicBool,
    bypasses_seen: AtomicU64,
    bypassed_before: AtomicU64,
}

/// A slot's counter in the tree. In member 0's slot it holds the release instead.
#[inline]
fn tree_word(slot: &Slot) -> &AtomicU64 {
    &slot[0].spare
}

/// One more than the last call in which a slot's member has bypassed the slots.
fn bypass_word(slot: &Slot) -> &AtomicU64 {
    &slot[1].spare
}

impl<'a> Contributions<'a> {
    /// Whether the round uses the tree. The first on a node does not, since it finds the slots.
    #[inline(always)]
    pub fn is_combined(self) -> bool {
        self.round >= self.team.first_combined
    }

    /// Arrives with `terms`. The last member learns whether all agree, and must [`Self::release`].
    #[inline]
    pub fn arrive(self, terms: &Terms) -> Option<bool> {
        let counter_of = |index| tree_word(self.slot(index));
        let agrees = |index| self.get(index).terms.agree(terms);
        tree::arrive((self.team.index, self.size()), self.round, counter_of, agrees)
    }

    /// This member's own contribution, into which it may write a result.
    ///
    /// # Safety
    /// It must not have arrived yet, or else be the last and not yet have released the others.
    #[inline]
    pub unsafe fn result(self) -> &'a mut Contribution {
        // SAFETY: no other member reads it before this one has arrived, nor then until the release.
        unsafe { &mut *self.half(self.team.index).contribution.get() }
    }

    /// Ends the round, and returns whether some rank of the node sleeps, and may need to be woken.
    #[inline]
    pub fn release(self, agreed: bool) -> bool {
        let word = self.round << STAMP_SHIFT | self.team.index as u64;
        tree_word(self.slot(0)).store(word | if agreed { AGREED } else { 0 }, Release);
        fence(SeqCst);
        self.team.slots.node().sleepers.0.load(Relaxed) > 0
    }

    /// How the round has ended, if it has. Every contribution may be read from then on.
    #[inline]
    pub fn released(self) -> Option<Released> {
        let word = tree_word(self.slot(0)).load(Acquire);
        let released = Released { last: (word % AGREED) as usize, agreed: word & AGREED != 0 };
        (word >> STAMP_SHIFT == self.round << STAMP_SHIFT >> STAMP_SHIFT).then_some(released)
    }
}

impl TeamSlots {
    /// Publishes that this member hands the call `sequence` to the daemon. Returns whether some rank
    /// of the node sleeps, or nothing if the member needs its slot and the rank has none left.
    pub fn bypass(&self, sequence: u64) -> Option<bool> {
        bypass_word(self.own_slot()?).store(sequence + 1, Release);
        let node = self.slots.node();
        node.news.0.bypasses.fetch_add(1, Release);
        fence(SeqCst);
        Some(node.sleepers.0.load(Relaxed) > 0)
    }

    /// Whether every member's slot is known, which it is once all have bypassed a call.
    pub fn find_all(&self) -> bool {
        self.part.has_all.load(Relaxed) || {
            let has_all = (0..self.members.len()).all(|index| self.find(index));
            self.part.has_all.store(has_all, Relaxed);
            has_all
        }
    }

    /// Whether a member has bypassed the call `sequence` or a later one. It may have gone on to that
    /// after a release, so the caller has to look for one afterwards.
    #[inline]
    pub fn is_bypassed(&self, sequence: u64) -> bool {
        let bypasses = self.slots.node().news.0.bypasses.load(Acquire);
        if bypasses != self.part.bypasses_seen.load(Relaxed) {
            let slots = self.members.iter().filter_map(|member| member.get());
            let latest = slots.map(|slot| bypass_word(slot).load(Acquire)).max();
            self.part.bypassed_before.store(latest.unwrap_or(0), Relaxed);
            self.part.bypasses_seen.store(bypasses, Relaxed);
        }
        sequence < self.part.bypassed_before.load(Relaxed)
    }

    /// Gives the rounds of the call `sequence` stamps that no abandoned round has had.
    #[inline]
    pub fn begin_call(&self, sequence: u64) {
        let earlier = self.part.call.load(Relaxed);
        self.part.call.store(sequence, Relaxed);
        // An even step keeps the halves alternating.
        self.rounds.store(self.rounds.load(Relaxed) + 2 * (sequence - earlier), Relaxed);
    }

    /// Takes back this member's entry into a round that will never end, since another has bypassed it.
    pub fn abandon_round(&self) {
        self.rounds.store(self.rounds.load(Relaxed) - 1, Relaxed);
    }
}
