//! Events: the handles of operations that are under way.
//!
//! A root owns its event, and frees it when a test or wait finds it complete. A leaf is the same
//! pointer with a tag, and owns nothing.

use std::cell::Cell;
use std::ffi::c_int;

use weft::Tracker;
use weft::team::Pending;

use super::constants::{EC_AM, EC_LC, Flags};
use super::items_mut;
use super::status::{NOT_READY, OK};
use crate::runtime::{OrFail, fail, job};

pub enum Operation {
    /// `all` covers the whole of it, and `sources` the use of its buffers, if that ends earlier.
    Transfer {
        all: Tracker,
        sources: Option<Tracker>,
    },
    Collective(Pending),
}

struct Event {
    operation: Operation,
    /// Once set, every leaf is complete too, without testing the operation again.
    is_over: Cell<bool>,
}

/// `gex_Event_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(*mut Event);

/// The tags of the leaves for a transfer's sources, and for any other part of it.
const SOURCES: usize = 2;
const REST: usize = 4;

/// A thread that tests this many events after it has started a transfer is not yet spinning. UPC++ tests
/// five after each put, and a yield would have the engine send each put alone.
const TESTS_AFTER_START: u32 = 8;

thread_local! {
    static TESTS_BEFORE_YIELD: Cell<u32> = const { Cell::new(0) };
}

impl Handle {
    /// `GEX_EVENT_INVALID`.
    pub const DONE: Self = Self(std::ptr::null_mut());
    /// `GEX_EVENT_NO_OP`.
    pub const NO_OP: Self = Self(std::ptr::without_provenance_mut(1));

    pub fn new(operation: Operation) -> Self {
        Self(Box::into_raw(Box::new(Event { operation, is_over: Cell::new(false) })))
    }

    /// The event of a transfer, unless that is over already.
    pub fn of_transfer(all: Tracker, sources: Option<Tracker>) -> Self {
        TESTS_BEFORE_YIELD.set(TESTS_AFTER_START);
        if all.is_done() { Self::DONE } else { Self::new(Operation::Transfer { all, sources }) }
    }

    /// The result of the forms that return no event: whether the call did nothing.
    #[inline]
    pub fn refusal(self) -> c_int {
        (self == Self::NO_OP).into()
    }

    pub fn leaf(self, category: u32) -> Self {
        let tag = if category & (EC_LC | EC_AM) != 0 { SOURCES } else { REST };
        let has_event = self != Self::DONE && self != Self::NO_OP;
        if has_event { Self(self.0.map_addr(|address| address | tag)) } else { self }
    }

    fn tag(self) -> usize {
        self.0.addr() & (SOURCES | REST)
    }

    /// # Safety
    /// The handle must not be [`Self::DONE`], and its root must not have been freed.
    unsafe fn event<'a>(self, call: &str) -> &'a Event {
        if self == Self::NO_OP {
            fail(call, "GEX_EVENT_NO_OP stands for an operation that was never started");
        }
        // SAFETY: the root is a live box, and the tag is all that sets this pointer apart from it.
        unsafe { &*self.0.map_addr(|address| address - self.tag()) }
    }

    /// The part of a transfer that this handle stands for.
    fn part<'a>(self, all: &'a Tracker, sources: &'a Option<Tracker>) -> &'a Tracker {
        sources.as_ref().filter(|_| self.tag() == SOURCES).unwrap_or(all)
    }

    /// # Safety
    /// As for [`Self::event`].
    unsafe fn is_complete(self, call: &str) -> bool {
        // SAFETY: the handle is not `DONE`, and the caller has not freed its root.
        let event = unsafe { self.event(call) };
        event.is_over.get()
            || match &event.operation {
                Operation::Transfer { all, sources } => self.part(all, sources).is_done(),
                Operation::Collective(pending) => pending.test(),
            }
    }

    /// Waits for a transfer. A collective is waited for as it is retired.
    ///
    /// # Safety
    /// As for [`Self::event`].
    unsafe fn wait(self, call: &str) {
        // SAFETY: the handle is not `DONE`, and the caller has not freed its root.
        if let Operation::Transfer { all, sources } = &unsafe { self.event(call) }.operation {
            job(call).wait(self.part(all, sources)).or_fail(call);
        }
    }

    /// Clears a complete handle, and frees its event if it is the root.
    ///
    /// # Safety
    /// As for [`Self::is_complete`].
    unsafe fn retire(&mut self, call: &str) {
        let handle = std::mem::replace(self, Self::DONE);
        if handle.tag() == 0
            // SAFETY: a root is a box, which the program no longer has.
            && let Operation::Collective(pending) = unsafe { Box::from_raw(handle.0) }.operation
        {
            pending.wait().or_fail(call);
        }
    }
}

/// Whether a wait for some handles, and one for all of them, would be over.
struct Over {
    some: bool,
    all: bool,
}

/// Retires the complete handles.
///
/// # Safety
/// The roots of the handles must not have been freed.
unsafe fn retire_complete(call: &str, handles: &mut [Handle]) -> Over {
    let is_root = |handle: &&mut Handle| **handle != Handle::DONE && handle.tag() == 0;
    let mut any = false;
    // SAFETY: a root is freed last, and only if its leaves were retired in the step before.
    unsafe {
        for root in handles.iter_mut().filter(is_root) {
            let is_over = root.is_complete(call);
            root.event(call).is_over.set(is_over);
        }
        for leaf in
            handles.iter_mut().filter(|handle| handle.tag() != 0 && handle.is_complete(call))
        {
            leaf.retire(call);
            any = true;
        }
        for root in handles.iter_mut().filter(is_root).filter(|root| root.event(call).is_over.get())
        {
            root.retire(call);
            any = true;
        }
    }
    let all = handles.iter().all(|&handle| handle == Handle::DONE);
    Over { some: any || all, all }
}

/// The result of a test, which makes some progress if it must, since programs spin on these.
/// The specification promises that a test runs no handler.
pub fn test(call: &str, mut is_complete: impl FnMut() -> bool) -> c_int {
    let job = job(call);
    job.without_handlers(|| {
        if is_complete() {
            return OK;
        }
        match TESTS_BEFORE_YIELD.replace(TESTS_BEFORE_YIELD.get().saturating_sub(1)) {
            0 => job.relax().or_fail(call),
            _ => job.poll().map(drop).or_fail(call),
        }
        if is_complete() { OK } else { NOT_READY }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_Event_TestSome(handles: *mut Handle, count: usize, _: Flags) -> c_int {
    const CALL: &str = "gex_Event_TestSome";
    measured!(CALL, {
        // SAFETY: `handles` has `count` entries, and the root of each is live until it is retired.
        test(CALL, || unsafe { retire_complete(CALL, items_mut(handles, count)).some })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_Event_TestAll(handles: *mut Handle, count: usize, _: Flags) -> c_int {
    const CALL: &str = "gex_Event_Test";
    measured!(CALL, {
        // SAFETY: `handles` has `count` entries, and the root of each is live until it is retired.
        test(CALL, || unsafe { retire_complete(CALL, items_mut(handles, count)).all })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_Event_WaitSome(handles: *mut Handle, count: usize, _: Flags) {
    const CALL: &str = "gex_Event_WaitSome";
    measured!(CALL, {
        // SAFETY: `handles` has `count` entries, and the root of each is live until it is retired.
        let is_over = || unsafe { retire_complete(CALL, items_mut(handles, count)).some };
        job(CALL).wait_for(is_over).or_fail(CALL);
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gex_Event_WaitAll(handles: *mut Handle, count: usize, _: Flags) {
    const CALL: &str = "gex_Event_Wait";
    measured!(CALL, {
        // SAFETY: `handles` has `count` entries whose roots are live, and leaves go before their roots.
        unsafe {
            let handles = items_mut(handles, count);
            for is_leaf in [true, false] {
                for handle in handles.iter_mut().filter(|handle| **handle != Handle::DONE) {
                    if (handle.tag() != 0) == is_leaf {
                        handle.wait(CALL);
                        handle.retire(CALL);
                    }
                }
            }
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn gex_Event_QueryLeaf(root: Handle, category: u32) -> Handle {
    root.leaf(category)
}
