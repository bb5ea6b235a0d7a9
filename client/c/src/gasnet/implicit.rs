//! A thread's operations that have no event, and its access regions, which give them one.

use std::cell::RefCell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use weft::Tracker;

use super::constants::{EC_AM, EC_GET, EC_LC, EC_PUT, EC_RMW, Flags};
use super::event::{self, Handle};
use super::status::OK;
use crate::runtime::{OrFail, fail, job};

/// What is under way to other nodes. A tracker exists only until it has been seen to be done.
#[derive(Default)]
struct Batch {
    /// By [`Part`].
    trackers: [Option<Tracker>; 3],
    /// Whether there have been writes since the last flush began.
    needs_flush: bool,
}

#[derive(Clone, Copy)]
pub enum Part {
    Reads,
    /// The use of the buffers of puts and long messages.
    Sources,
    /// The flushes that show that writes have arrived.
    Writes,
}

struct Thread {
    own: Batch,
    region: Option<Batch>,
}

/// Whether any thread has added to a batch. Until then, a wait need not even find its thread's.
static IS_USED: AtomicBool = AtomicBool::new(false);

thread_local! {
    // With no destructor, it is still there for a program's exit handlers.
    static THREAD: ManuallyDrop<RefCell<Thread>> = const {
        let own = Batch { trackers: [None, None, None], needs_flush: false };
        ManuallyDrop::new(RefCell::new(Thread { own, region: None }))
    };
}

#[inline]
fn with_thread<T>(work: impl FnOnce(&mut Thread) -> T) -> T {
    THREAD.with(|thread| work(&mut thread.borrow_mut()))
}

impl Thread {
    #[inline]
    fn batch(&mut self) -> &mut Batch {
        if !IS_USED.load(Relaxed) {
            IS_USED.store(true, Relaxed);
        }
        self.region.as_mut().unwrap_or(&mut self.own)
    }
}

/// The tracker under which this thread's next operation puts its `part`.
#[inline]
pub fn tracker(part: Part) -> Tracker {
    with_thread(|thread| thread.batch().trackers[part as usize].get_or_insert_default().clone())
}

/// Notes a write to another node.
#[inline]
pub fn note_write() {
    with_thread(|thread| thread.batch().needs_flush = true);
}

/// Takes out the trackers that cover `categories`, with a flush begun if one is needed.
#[inline]
fn take(call: &str, categories: u32) -> [Option<Tracker>; 3] {
    let wanted =
        [EC_GET | EC_RMW, EC_LC | EC_AM, EC_PUT | EC_RMW].map(|mask| mask & categories != 0);
    let (mut trackers, needs_flush) = with_thread(|Thread { own, .. }| {
        let trackers: [_; 3] =
            std::array::from_fn(|part| own.trackers[part].take_if(|_| wanted[part]));
        (trackers, wanted[Part::Writes as usize] && std::mem::take(&mut own.needs_flush))
    });
    if needs_flush {
        job(call).flush(trackers[Part::Writes as usize].get_or_insert_default()).or_fail(call);
    }
    trackers
}

#[unsafe(no_mangle)]
extern "C" fn gex_NBI_Test(categories: u32, _: Flags) -> c_int {
    if IS_USED.load(Relaxed) { measured!("gex_NBI_Test", test(categories)) } else { OK }
}

#[inline(never)]
fn test(categories: u32) -> c_int {
    const CALL: &str = "gex_NBI_Test";
    let trackers = take(CALL, categories);
    if trackers.iter().all(Option::is_none) {
        return OK;
    }
    let status = event::test(CALL, || trackers.iter().flatten().all(Tracker::is_done));
    if status != OK {
        with_thread(|thread| {
            for (slot, tracker) in thread.own.trackers.iter_mut().zip(trackers) {
                *slot = tracker.or(slot.take());
            }
        });
    }
    status
}

#[unsafe(no_mangle)]
extern "C" fn gex_NBI_Wait(categories: u32, _: Flags) {
    if IS_USED.load(Relaxed) {
        measured!("gex_NBI_Wait", wait(categories));
    }
}

#[inline(never)]
fn wait(categories: u32) {
    const CALL: &str = "gex_NBI_Wait";
    for tracker in take(CALL, categories).iter().flatten() {
        job(CALL).wait(tracker).or_fail(CALL);
    }
}

#[unsafe(no_mangle)]
extern "C" fn gex_NBI_BeginAccessRegion(_: Flags) {
    if with_thread(|thread| thread.region.replace(Batch::default())).is_some() {
        fail("gex_NBI_BeginAccessRegion", "this thread is in an access region already");
    }
}

#[unsafe(no_mangle)]
extern "C" fn gex_NBI_EndAccessRegion(_: Flags) -> Handle {
    const CALL: &str = "gex_NBI_EndAccessRegion";
    measured!(CALL, {
        let Some(Batch { trackers: [reads, sources, _], needs_flush }) =
            with_thread(|thread| thread.region.take())
        else {
            fail(CALL, "this thread is in no access region");
        };
        if reads.is_none() && sources.is_none() && !needs_flush {
            return Handle::DONE;
        }
        let all = Tracker::new();
        job(CALL).flush(&all).or_fail(CALL);
        Handle::of_transfer(all, Some(sources.unwrap_or_default()))
    })
}
