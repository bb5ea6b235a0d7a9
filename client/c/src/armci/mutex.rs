//! Mutexes: each is a [`QueueLock`] whose tail is a word of its owner's memory.
//!
//! Neighbours in the queue exchange messages, so any number of a rank's threads may wait.

use std::collections::HashMap;
use std::ffi::c_int;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use weft::{Op, QueueLock, Rank};
use weft_proto::shm::note::{Note, Queued};

use super::group::{Group, Handle};
use super::messages::MUTEXES;
use super::{Armci, amount, armci, index};
use crate::checkers;
use crate::runtime::{self, OrFail, fail, lock};

/// A mutex.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Word {
    owner: Rank,
    address: usize,
    /// Its number among its owner's.
    mutex: c_int,
}

impl Word {
    /// Names it in the same way on every rank.
    fn name(self) -> u64 {
        (self.address / size_of::<u64>()) as u64 ^ u64::from(self.owner.0) << 44
    }
}

#[derive(Default)]
pub struct Mutexes {
    /// Those of `ARMCI_Create_mutexes`.
    world: Option<Set>,
    /// The number of the claim that holds each mutex, and its thread.
    held: HashMap<Word, (u32, ThreadId)>,
    claims: u32,
}

/// The mutexes that the members of a group have made together.
pub struct Set {
    group: Arc<Group>,
    /// Each member's address and number of words.
    tables: HashMap<Rank, (usize, usize)>,
}

struct Claim<'a> {
    armci: &'a Armci,
    call: &'a str,
    word: Word,
    /// Even. It is the tag of the message that grants the claim, and the next claim in the queue
    /// announces itself with the tag after it.
    number: u32,
}

impl Claim<'_> {
    fn update_tail(&self, op: Op, operands: [u64; 2]) -> u64 {
        let Word { owner, address, .. } = self.word;
        self.armci.fetch(self.call, (owner, with_exposed_provenance_mut(address)), op, operands)
    }
}

/// A claim has its rank plus 1 in the upper half, and its number in the lower.
impl QueueLock for Claim<'_> {
    type Claim = u64;

    fn claim(&self) -> u64 {
        u64::from(self.armci.context.rank().0 + 1) << 32 | u64::from(self.number)
    }

    fn swap_tail(&self, new: u64) -> u64 {
        self.update_tail(Op::Store, [new, 0])
    }

    fn compare_swap_tail(&self, expected: u64, new: u64) -> u64 {
        self.update_tail(Op::CompareSwap, [new, expected])
    }

    fn wait_behind(&self, predecessor: u64) {
        let Self { armci, call, number, .. } = *self;
        let (rank, tag) = (Rank((predecessor >> 32) as u32 - 1), predecessor as u32 + 1);
        armci.send(call, (MUTEXES, tag), rank, &number.to_ne_bytes());
        armci.receive_with_note(call, (MUTEXES, number), Some(rank), || {
            let Word { owner, mutex, .. } = self.word;
            let queued = Some(Queued { lock: self.word.name(), predecessor: rank });
            Note { text: format!("mutex {mutex} of rank {owner} in {call}"), queued }
        });
    }

    fn hand_over(&self) {
        let Self { armci, call, number, .. } = *self;
        let (successor, tag) = armci.receive(call, (MUTEXES, number + 1), None);
        armci.send(call, (MUTEXES, bytemuck::pod_read_unaligned(&tag)), successor, &[]);
    }
}

impl Armci {
    fn create_mutexes(&self, call: &'static str, group: Arc<Group>, count: c_int) -> Option<Set> {
        let count = amount(call, "the count", count);
        let addresses = self.allocate(call, &group, count * size_of::<u64>())?;
        let own = with_exposed_provenance_mut::<u64>(addresses[group.team.index()]);
        // SAFETY: the block has that many words, and nobody uses them before the gather.
        unsafe { own.write_bytes(0, count) };
        let tables = addresses.into_iter().zip(group.gather(call, count));
        Some(Set { tables: group.team.members().map(|it| it.rank).zip(tables).collect(), group })
    }

    fn destroy_mutexes(&self, call: &'static str, set: Option<Set>) {
        let Set { group, tables } = set.unwrap_or_else(|| fail(call, "there are no mutexes"));
        self.free(call, &group, with_exposed_provenance_mut(tables[&self.context.rank()].0));
        let is_gone = |Word { owner, address, .. }: &Word| {
            tables
                .get(owner)
                .is_some_and(|&(start, count)| (start..start + 8 * count).contains(address))
        };
        lock(&self.mutexes).held.retain(|word, _| !is_gone(word));
    }

    fn mutex(&self, call: &str, set: Option<&Set>, mutex: c_int, proc: c_int) -> Word {
        let owner = self.rank(call, proc);
        let (address, count) =
            set.and_then(|set| set.tables.get(&owner)).copied().unwrap_or_default();
        let address = address + index(call, "mutex", mutex, count) * size_of::<u64>();
        Word { owner, address, mutex }
    }

    fn world_mutex(&self, call: &str, mutex: c_int, proc: c_int) -> Word {
        self.mutex(call, lock(&self.mutexes).world.as_ref(), mutex, proc)
    }

    /// Returns whether it has the mutex, which it always does if it `waits`.
    fn lock(&self, call: &str, word: Word, waits: bool) -> bool {
        let (mut state, thread) = (lock(&self.mutexes), thread::current().id());
        if waits && state.held.get(&word).is_some_and(|&(_, holder)| holder == thread) {
            fail(call, "this thread holds the mutex already");
        }
        state.claims = state.claims.wrapping_add(2);
        let claim = Claim { armci: self, call, word, number: state.claims };
        drop(state);
        if waits {
            claim.acquire();
        } else if !claim.try_acquire() {
            // Its holder may need a message from this rank before it can let go.
            self.context.relax().or_fail(call);
            return false;
        }
        checkers::thread::acquired(word.name());
        lock(&self.mutexes).held.insert(word, (claim.number, thread));
        true
    }

    fn unlock(&self, call: &str, word: Word) {
        let held = lock(&self.mutexes).held.remove(&word);
        let (number, _) = held.unwrap_or_else(|| fail(call, "this rank does not hold the mutex"));
        // The next holder sees what this one has written.
        self.fence_all(call);
        checkers::thread::releasing(word.name());
        Claim { armci: self, call, word, number }.release(false);
    }
}

profiled! { "P";
    fn ARMCI_Create_mutexes(count: c_int) -> c_int {
        let armci = armci(CALL);
        if lock(&armci.mutexes).world.is_some() {
            fail(CALL, "the earlier mutexes have not been destroyed");
        }
        let set = armci.create_mutexes(CALL, armci.groups.world.clone(), count);
        set.map(|set| lock(&armci.mutexes).world = Some(set)).is_none().into()
    }
    fn ARMCI_Destroy_mutexes() -> c_int {
        if !runtime::is_over() {
            let set = lock(&armci(CALL).mutexes).world.take();
            armci(CALL).destroy_mutexes(CALL, set);
        }
        0
    }
    fn ARMCI_Lock(mutex: c_int, proc: c_int) { armci(CALL).lock(CALL, armci(CALL).world_mutex(CALL, mutex, proc), true); }
    fn ARMCI_Unlock(mutex: c_int, proc: c_int) { armci(CALL).unlock(CALL, armci(CALL).world_mutex(CALL, mutex, proc)) }
}

routines! {
    fn ARMCIX_Create_mutexes_hdl(count: c_int, group: Handle) -> Option<Box<Set>> {
        armci(CALL).create_mutexes(CALL, armci(CALL).groups.get(CALL, group), count).map(Box::new)
    }
    fn ARMCIX_Destroy_mutexes_hdl(set: Option<Box<Set>>) -> c_int {
        if !runtime::is_over() {
            armci(CALL).destroy_mutexes(CALL, set.map(|set| *set));
        }
        0
    }
    fn ARMCIX_Lock_hdl(set: Option<&Set>, mutex: c_int, proc: c_int) {
        armci(CALL).lock(CALL, armci(CALL).mutex(CALL, set, mutex, proc), true);
    }
    fn ARMCIX_Trylock_hdl(set: Option<&Set>, mutex: c_int, proc: c_int) -> c_int {
        (!armci(CALL).lock(CALL, armci(CALL).mutex(CALL, set, mutex, proc), false)).into()
    }
    fn ARMCIX_Unlock_hdl(set: Option<&Set>, mutex: c_int, proc: c_int) {
        armci(CALL).unlock(CALL, armci(CALL).mutex(CALL, set, mutex, proc))
    }
}
