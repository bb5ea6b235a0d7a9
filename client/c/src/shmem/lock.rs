//! Distributed locks: first come, first served, and a waiter polls only its own memory.
//!
//! This is Mellor-Crummey and Scott's queue, in the two halves of the program's `long`. The first
//! half is used on one PE, and names the last in line. The second is each PE's own link.

use super::context::{self, ContextHandle};
use super::symmetric::Remote;
use super::{Call, atomic, setup, wait};
use crate::runtime::OrFail;

const CTX: ContextHandle = ContextHandle::DEFAULT;
/// In a link: the PE before has released the lock. The bits above name the PE behind.
const GRANTED: u32 = 1;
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

    fn await_link(&self, wanted: impl Fn(u32) -> bool, call: Call) {
        // SAFETY: the link is in symmetric memory.
        setup::job(call).wait_for(|| wanted(unsafe { wait::load(self.link) })).or_fail(call);
    }
}

pub fn set(word: *mut i64, call: Call) {
    let lock = Lock::at(word, call);
    let before = atomic::swap(lock.last, name_of(lock.me), lock.home, CTX, call);
    if before == name_of(lock.me) {
        Remote::new(word, lock.me).fail("this PE holds the lock already", call);
    }
    if before != NOBODY {
        atomic::or(lock.link, name_of(lock.me) << 1, pe_of(before), CTX, call);
        lock.await_link(|link| link & GRANTED != 0, call);
    }
}

pub fn test(word: *mut i64, call: Call) -> i32 {
    let lock = Lock::at(word, call);
    let holder = atomic::compare_swap(lock.last, NOBODY, name_of(lock.me), lock.home, CTX, call);
    if holder != NOBODY {
        setup::job(call).relax().or_fail(call);
    }
    (holder != NOBODY).into()
}

pub fn clear(word: *mut i64, call: Call) {
    let lock = Lock::at(word, call);
    context::quiet(CTX, call);
    if atomic::fetch(lock.link, lock.me, CTX, call) >> 1 == NOBODY {
        match atomic::compare_swap(lock.last, name_of(lock.me), NOBODY, lock.home, CTX, call) {
            NOBODY => Remote::new(word, lock.me).fail("the lock is not set", call),
            last if last == name_of(lock.me) => {}
            _ => lock.await_link(|link| link >> 1 != NOBODY, call),
        }
    }
    let behind = atomic::swap(lock.link, 0, lock.me, CTX, call) >> 1;
    if behind != NOBODY {
        atomic::or(lock.link, GRANTED, pe_of(behind), CTX, call);
    }
}
