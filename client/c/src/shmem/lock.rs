//! Distributed locks: a [`QueueLock`] in the two halves of the program's `long`.
//!
//! The first half, on one PE, is the tail. The second is each PE's own link to its successor.

use std::sync::OnceLock;

use weft::{Context, Op, Operation, QueueLock, Rank, WordType};
use weft_proto::shm::note::{Note, Queued};

use super::context::{self, ContextHandle};
use super::symmetric::Remote;
use super::{Call, atomic, setup, wait};
use crate::runtime::{OrFail, name_of};

const CTX: ContextHandle = ContextHandle::DEFAULT;
/// In a link: its PE holds the lock. The bits above are its successor's claim.
const HELD: u32 = 1;

struct Lock {
    tail: *mut u32,
    /// The PE that has the tail. The locks of an array spread over the job.
    home: i32,
    link: *mut u32,
    me: i32,
    call: Call,
}

impl Lock {
    fn at(word: *mut i64, call: Call) -> Self {
        let (job, me) = (setup::job(call), setup::my_pe(call));
        let offset = Remote::new(word, me).place(call).ptr().address().offset as usize;
        let home = (offset / size_of::<i64>() % job.size()) as i32;
        Self { tail: word.cast(), home, link: word.cast::<u32>().wrapping_add(1), me, call }
    }

    fn read_link(&self) -> u32 {
        // SAFETY: `at` has found the program's `long` in symmetric memory, and the link is part of it.
        unsafe { wait::load(self.link) }
    }

    /// Waits for `bits` in the link: from the predecessor, or without one from the successor.
    fn await_link(&self, bits: u32, predecessor: Option<Rank>) {
        let note = || {
            let (name, call) = (name_of(self.tail), self.call);
            // A heap's addresses differ between PEs, and the place of the tail does not.
            let tail = Remote::new(self.tail, self.home).place(call).ptr().address();
            let lock = u64::from(tail.segment.0) << 40 ^ tail.offset;
            let whom = if predecessor.is_some() { "" } else { "the next in line for " };
            let queued = predecessor.map(|predecessor| Queued { lock, predecessor });
            Note { text: format!("{whom}the lock {name} in {call}"), queued }
        };
        let is_set = || self.read_link() & bits != 0;
        setup::job(self.call).wait_with_note(is_set, note).or_fail(self.call);
    }

    /// Sets `bits` in the link of `pe`. The queue moves on only once they have arrived, so they take
    /// a context of their own, and no quiet of the program spends a round trip on them.
    fn tell(&self, pe: i32, bits: u32) {
        static CONTEXT: OnceLock<Context> = OnceLock::new();
        let context = CONTEXT.get_or_init(|| setup::job(self.call).new_context());
        let (link, or) =
            (Remote::new(self.link, pe), Operation { op: Op::Or, word: WordType::U32 });
        link.check(context.atomic_raw(link.place(self.call), or, bits.into()), self.call);
    }

    fn mark_held(&self) {
        atomic::or(self.link, HELD, self.me, CTX, self.call);
    }

    fn fail(&self, cause: &str) -> ! {
        Remote::new(self.tail, self.me).fail(cause, self.call)
    }
}

/// A claim is its PE's number plus 1.
impl QueueLock for Lock {
    type Claim = u32;

    fn claim(&self) -> u32 {
        self.me as u32 + 1
    }

    fn swap_tail(&self, new: u32) -> u32 {
        atomic::swap(self.tail, new, self.home, CTX, self.call)
    }

    fn compare_swap_tail(&self, expected: u32, new: u32) -> u32 {
        atomic::compare_swap(self.tail, expected, new, self.home, CTX, self.call)
    }

    fn wait_behind(&self, predecessor: u32) {
        if predecessor == self.claim() || predecessor > setup::n_pes(self.call) as u32 {
            self.fail("the lock did not start as 0, or two threads of this PE set it");
        }
        self.tell(predecessor as i32 - 1, self.claim() << 1);
        self.await_link(HELD, Some(Rank(predecessor - 1)));
    }

    fn hand_over(&self) {
        self.await_link(!HELD, None);
        let successor = atomic::swap(self.link, 0, self.me, CTX, self.call) >> 1;
        self.tell(successor as i32 - 1, HELD);
    }
}

pub fn set(word: *mut i64, call: Call) {
    let lock = Lock::at(word, call);
    if lock.read_link() & HELD != 0 {
        lock.fail("this PE holds the lock already");
    }
    if lock.acquire() {
        lock.mark_held();
    }
}

pub fn test(word: *mut i64, call: Call) -> i32 {
    let lock = Lock::at(word, call);
    let is_taken = lock.try_acquire();
    if is_taken {
        lock.mark_held()
    } else {
        setup::job(call).relax().or_fail(call)
    }
    (!is_taken).into()
}

pub fn clear(word: *mut i64, call: Call) {
    let lock = Lock::at(word, call);
    context::quiet(CTX, call);
    let link = atomic::fetch_and(lock.link, !HELD, lock.me, CTX, call);
    if link & HELD == 0 {
        lock.fail("this PE does not hold the lock");
    }
    lock.release(link != HELD);
}
