//! Distributed locks: first come, first served, and a waiter polls only its own memory.
//!
//! This is Mellor-Crummey and Scott's queue, in the two halves of the program's `long`. The first
//! half is used on one PE, and names the last in line. The second is each PE's own link.

use super::context::{self, ContextHandle};
use super::symmetric::Remote;
use super::{Call, atomic, setup, wait};
use crate::runtime::OrFail;

const CTX: ContextHandle = ContextHandle::DEFAULT;
/// In a link: its PE holds the lock. The bits above name the PE behind.
const HELD: u32 = 1;
const NOBODY: u32 = 0;

struct Lock {
    last: *mut u32,
    /// The PE that has `last`. The locks of an array spread over the job.
    home: i32,
    link: *mut u32,
    me: i32,
}

fn name_of(pe: i32) -> u32 {
    pe as u32 + 1
}

fn pe_of(name: u32) -> i32 {
    name as i32 - 1
}

impl Lock {
    fn at(word: *mut i64, call: Call) -> Self {
        let (job, me) = (setup::job(call), setup::my_pe(call));
        let offset = Remote::new(word, me).place(call).ptr().address().offset as usize;
        let home = (offset / size_of::<i64>() % job.size()) as i32;
        Self { last: word.cast(), home, link: word.cast::<u32>().wrapping_add(1), me }
    }

    fn read_link(&self) -> u32 {
        // SAFETY: the link is in symmetric memory.
        unsafe { wait::load(self.link) }
    }

    fn await_link(&self, bits: u32, call: Call) {
        setup::job(call).wait_for(|| self.read_link() & bits != 0).or_fail(call);
    }

    fn grant_to(&self, pe: i32, call: Call) {
        atomic::or(self.link, HELD, pe, CTX, call);
    }
}

pub fn set(word: *mut i64, call: Call) {
    let lock = Lock::at(word, call);
    if lock.read_link() & HELD != 0 {
        Remote::new(word, lock.me).fail("this PE holds the lock already", call);
    }
    match atomic::swap(lock.last, name_of(lock.me), lock.home, CTX, call) {
        NOBODY => lock.grant_to(lock.me, call),
        before if before == name_of(lock.me) || before > setup::n_pes(call) as u32 => {
            let cause = "the lock did not start as 0, or two threads of this PE set it";
            Remote::new(word, lock.me).fail(cause, call)
        }
        before => {
            atomic::or(lock.link, name_of(lock.me) << 1, pe_of(before), CTX, call);
            lock.await_link(HELD, call);
        }
    }
}

pub fn test(word: *mut i64, call: Call) -> i32 {
    let lock = Lock::at(word, call);
    let holder = atomic::compare_swap(lock.last, NOBODY, name_of(lock.me), lock.home, CTX, call);
    match holder {
        NOBODY => lock.grant_to(lock.me, call),
        _ => setup::job(call).relax().or_fail(call),
    }
    (holder != NOBODY).into()
}

pub fn clear(word: *mut i64, call: Call) {
    let (lock, name) = (Lock::at(word, call), name_of(setup::my_pe(call)));
    context::quiet(CTX, call);
    let link = atomic::fetch_and(lock.link, !HELD, lock.me, CTX, call);
    if link & HELD == 0 {
        Remote::new(word, lock.me).fail("this PE does not hold the lock", call);
    }
    if link == HELD && atomic::compare_swap(lock.last, name, NOBODY, lock.home, CTX, call) == name {
        return;
    }
    lock.await_link(!HELD, call);
    let behind = atomic::swap(lock.link, 0, lock.me, CTX, call) >> 1;
    lock.grant_to(pe_of(behind), call);
}
