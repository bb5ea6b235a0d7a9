//! Handles, waits and fences.
//!
//! A handle holds a number that is never used again, and a number that is not listed stands for
//! operations that are complete. So handles need no pool, and nobody has to wait for one.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{Ordering, fence};

use weft::{Completion, Rank, Tracker};

use super::{Armci, armci, group};
use crate::arguments::non_null;
use crate::runtime::{OrFail, lock};

/// `armci_hdl_t`. Its contents may be anything: at worst, it waits for too much.
#[repr(C, packed(4))]
pub struct Handle(u64);

#[derive(Clone, Copy)]
pub enum Mode {
    Blocking,
    /// With a null handle, only a wait for the target or for everything completes the call.
    Started(*mut Handle),
}

#[derive(Default)]
pub struct Handles {
    trackers: BTreeMap<u64, Tracker>,
    last_number: u64,
    /// When this many trackers are listed, the finished ones are dropped.
    sweep_at: usize,
}

impl Handles {
    /// Lists a tracker, under the number that it had if any, and returns its number.
    fn list(&mut self, number: Option<u64>, tracker: Tracker) -> u64 {
        if self.trackers.len() >= self.sweep_at {
            self.trackers.retain(|_, tracker| !tracker.is_done());
            self.sweep_at = 2 * self.trackers.len() + 16;
        }
        self.last_number += 1;
        let number = number.unwrap_or(self.last_number);
        self.trackers.insert(number, tracker);
        number
    }
}

impl Armci {
    fn tracker(&self, number: u64) -> Option<Tracker> {
        lock(&self.handles).trackers.get(&number).cloned()
    }

    /// Has `start` begin operations on another node, which complete as `mode` says.
    ///
    /// # Safety
    /// The mode's handle is null or valid.
    pub unsafe fn completing(&self, call: &str, mode: Mode, start: impl FnOnce(Completion)) {
        let Mode::Started(handle) = mode else {
            let tracker = Tracker::new();
            start(Completion::Tracked(&tracker));
            return self.context.wait(&tracker).or_fail(call);
        };
        // SAFETY: the handle is null, or an `armci_hdl_t` that only this call uses.
        let Some(handle) = (unsafe { handle.as_mut() }) else { return start(Completion::Implicit) };
        let earlier = self.tracker(handle.0);
        let (number, tracker) =
            (earlier.is_some().then_some(handle.0), earlier.unwrap_or_default());
        start(Completion::Tracked(&tracker));
        if !tracker.is_done() {
            handle.0 = lock(&self.handles).list(number, tracker);
        }
    }

    /// Waits until the operations on `ranks` have taken effect.
    fn fence(&self, call: &str, ranks: impl IntoIterator<Item = Rank>) {
        fence(Ordering::SeqCst);
        let mut tracker = None;
        for rank in ranks.into_iter().filter(|&rank| !self.is_on_node(rank)) {
            self.context.flush_to(rank, tracker.get_or_insert_default()).or_fail(call);
        }
        tracker
            .map_or_else(|| self.context.check(), |tracker| self.context.wait(&tracker))
            .or_fail(call)
    }

    pub fn fence_all(&self, call: &str) {
        self.context.quiet().or_fail(call)
    }

    fn wait(&self, call: &str, handle: Option<&Handle>) {
        let Some(handle) = handle else { return self.fence_all(call) };
        if let Some(tracker) = self.tracker(handle.0) {
            self.context.wait(&tracker).or_fail(call);
        }
    }

    /// Whether something is still under way. Programs spin on this, so it lets others run.
    fn is_pending(&self, call: &str, handle: &Handle) -> bool {
        self.tracker(handle.0).is_some_and(|tracker| {
            if !tracker.is_done() {
                self.context.relax().or_fail(call);
            }
            !tracker.is_done()
        })
    }
}

profiled! { "P";
    fn ARMCI_Wait(handle: Option<&Handle>) -> c_int { armci(CALL).wait(CALL, handle); 0 }
    fn ARMCI_Test(handle: *mut Handle) -> c_int {
        armci(CALL).is_pending(CALL, non_null(CALL, "the handle", handle).as_ref()).into()
    }
    fn ARMCI_WaitProc(proc: c_int) -> c_int {
        armci(CALL).fence(CALL, [armci(CALL).rank(CALL, proc)]);
        0
    }
    fn ARMCI_WaitAll() -> c_int { armci(CALL).fence_all(CALL); 0 }
    fn ARMCI_Fence(proc: c_int) { armci(CALL).fence(CALL, [armci(CALL).rank(CALL, proc)]) }
    fn ARMCI_GroupFence(group: group::Handle) {
        let group = armci(CALL).groups.get(CALL, group);
        armci(CALL).fence(CALL, group.team.members().map(|member| member.rank))
    }
    fn ARMCI_AllFence() { armci(CALL).fence_all(CALL) }
}

local_routines! {
    fn ARMCI_INIT_HANDLE(handle: *mut Handle) { handle.as_mut().into_iter().for_each(|handle| handle.0 = 0) }
    // Every handle takes any number of operations, and the daemon packs small ones by itself.
    fn ARMCI_SET_AGGREGATE_HANDLE | ARMCI_UNSET_AGGREGATE_HANDLE(_: *mut Handle) {}
}
