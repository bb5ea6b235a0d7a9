//! Mutexes: queue locks, which are fair and need nothing of their owner but one word of its memory.
//!
//! The word names the last claim in the queue, or is 0. A claimant swaps its claim in, tells the one
//! before it, and sleeps until that one hands over.

use std::collections::HashMap;
use std::ffi::c_int;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use weft::{Op, Rank};

use super::mailbox::Channel;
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
    held: HashMap<Word, (Claim, ThreadId)>,
    claims: u32,
}

#[derive(Clone, Copy)]
struct Claim {
    rank: Rank,
    /// Even: the tag on which the claim is granted. On the next it hears of its successor.
    number: u32,
}

impl Claim {
    fn encode(self) -> u64 {
        u64::from(self.rank.0 + 1) << 32 | u64::from(self.number)
    }

    fn decode(word: u64) -> Option<Self> {
        Some(Self { rank: Rank(((word >> 32) as u32).checked_sub(1)?), number: word as u32 })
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

    fn swap(&self, call: &str, (owner, address): Word, op: Op, operands: [u64; 2]) -> u64 {
        self.fetch(call, (owner, with_exposed_provenance_mut(address)), op, operands)
    }

    fn lock(&self, call: &str, word: Word) {
        let (mut state, thread) = (lock(&self.mutexes.0), thread::current().id());
        if state.held.get(&word).is_some_and(|&(_, holder)| holder == thread) {
            fail(call, "this thread holds the mutex already");
        }
        state.claims = state.claims.wrapping_add(2);
        let claim = Claim { rank: self.context.rank(), number: state.claims };
        drop(state);
        if let Some(before) = Claim::decode(self.swap(call, word, Op::Store, [claim.encode(), 0])) {
            self.send(
                call,
                Channel::Mutexes,
                before.number + 1,
                before.rank,
                &claim.number.to_ne_bytes(),
            );
            self.receive(call, Channel::Mutexes, claim.number, Some(before.rank));
        }
        lock(&self.mutexes.0).held.insert(word, (claim, thread));
    }

    fn unlock(&self, call: &str, word: Word) {
        let held = lock(&self.mutexes.0).held.remove(&word);
        let (claim, _) = held.unwrap_or_else(|| fail(call, "this rank does not hold the mutex"));
        // The next holder sees what this one has written.
        self.fence_all(call);
        if self.swap(call, word, Op::CompareSwap, [0, claim.encode()]) != claim.encode() {
            let (successor, number) = self.receive(call, Channel::Mutexes, claim.number + 1, None);
            self.send(
                call,
                Channel::Mutexes,
                bytemuck::pod_read_unaligned(&number),
                successor,
                &[],
            );
        }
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
