//! Mutexes: each is a [`QueueLock`] whose tail is a word of its owner's memory.
//!
//! Neighbours in the queue exchange messages, so any number of a rank's threads may wait.

use std::collections::HashMap;
use std::ffi::c_int;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use weft::{Op, QueueLock, Rank};

use super::messages::Channel;
use super::{Armci, amount, armci, index};
use crate::runtime::{self, fail, lock};

/// A mutex: its owner, and the address of its word.
type Word = (Rank, usize);

#[derive(Default)]
pub struct Mutexes(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each rank's address and number of words. Empty while there are no mutexes.
    tables: Vec<(usize, usize)>,
    /// The number of the claim that holds each mutex, and its thread.
    held: HashMap<Word, (u32, ThreadId)>,
    claims: u32,
}

struct Claim<'a> {
    armci: &'a Armci,
    call: &'a str,
    word: Word,
    /// The even tag of the message that grants the claim. Its successor sends with the next tag.
    number: u32,
}

impl Claim<'_> {
    fn update_tail(&self, op: Op, operands: [u64; 2]) -> u64 {
        let (owner, address) = self.word;
        self.armci.fetch(self.call, (owner, with_exposed_provenance_mut(address)), op, operands)
    }
}

/// A claim is its rank plus 1, above its number.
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
        armci.send(call, Channel::Mutexes, tag, rank, &number.to_ne_bytes());
        armci.receive(call, Channel::Mutexes, number, Some(rank));
    }

    fn hand_over(&self) {
        let Self { armci, call, number, .. } = *self;
        let (successor, tag) = armci.receive(call, Channel::Mutexes, number + 1, None);
        armci.send(call, Channel::Mutexes, bytemuck::pod_read_unaligned(&tag), successor, &[]);
    }
}

impl Armci {
    fn create_mutexes(&self, call: &'static str, count: usize) -> Option<()> {
        if !lock(&self.mutexes.0).tables.is_empty() {
            fail(call, "the earlier mutexes have not been destroyed");
        }
        let world = self.groups.world();
        let addresses = self.allocate(call, world, count * size_of::<u64>())?;
        let own = with_exposed_provenance_mut::<u64>(addresses[world.team.index()]);
        // SAFETY: the block has that many words, and nobody uses them before the gather.
        unsafe { own.write_bytes(0, count) };
        let tables = addresses.into_iter().zip(world.gather(call, count)).collect();
        lock(&self.mutexes.0).tables = tables;
        Some(())
    }

    fn destroy_mutexes(&self, call: &'static str) {
        let own = lock(&self.mutexes.0).tables.get(self.context.rank().index()).copied();
        let (address, _) = own.unwrap_or_else(|| fail(call, "there are no mutexes"));
        self.free(call, self.groups.world(), with_exposed_provenance_mut(address));
        let mut state = lock(&self.mutexes.0);
        state.tables.clear();
        state.held.clear();
    }

    fn mutex(&self, call: &str, mutex: c_int, proc: c_int) -> Word {
        let owner = self.rank(call, proc);
        let (address, count) =
            lock(&self.mutexes.0).tables.get(owner.index()).copied().unwrap_or_default();
        (owner, address + index(call, "mutex", mutex, count) * size_of::<u64>())
    }

    fn lock(&self, call: &str, word: Word) {
        let (mut state, thread) = (lock(&self.mutexes.0), thread::current().id());
        if state.held.get(&word).is_some_and(|&(_, holder)| holder == thread) {
            fail(call, "this thread holds the mutex already");
        }
        state.claims = state.claims.wrapping_add(2);
        let number = state.claims;
        drop(state);
        Claim { armci: self, call, word, number }.acquire();
        lock(&self.mutexes.0).held.insert(word, (number, thread));
    }

    fn unlock(&self, call: &str, word: Word) {
        let held = lock(&self.mutexes.0).held.remove(&word);
        let (number, _) = held.unwrap_or_else(|| fail(call, "this rank does not hold the mutex"));
        // The next holder sees what this one has written.
        self.fence_all(call);
        Claim { armci: self, call, word, number }.release(false);
    }
}

profiled! { "P";
    fn ARMCI_Create_mutexes(count: c_int) -> c_int {
        armci(CALL).create_mutexes(CALL, amount(CALL, "the count", count)).is_none().into()
    }
    fn ARMCI_Destroy_mutexes() -> c_int {
        if !runtime::is_over() {
            armci(CALL).destroy_mutexes(CALL);
        }
        0
    }
    fn ARMCI_Lock(mutex: c_int, proc: c_int) { armci(CALL).lock(CALL, armci(CALL).mutex(CALL, mutex, proc)) }
    fn ARMCI_Unlock(mutex: c_int, proc: c_int) { armci(CALL).unlock(CALL, armci(CALL).mutex(CALL, mutex, proc)) }
}
