//! Counting calls, bytes and time for the job's profile, when `WEFT_PROFILE` asks for one.
//!
//! A routine opens a span for its call site. The layers below add their transfers and waits to the
//! thread's innermost span. With profiling off each of these is one test of [`is_on`], and the
//! fastest paths have not even that: profiling leaves their shortcuts closed.

mod cache;
mod caller;
mod own;
mod recorder;
mod session;
mod writer;

use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use weft_proto::Rank;

use caller::Frame;
use own::Own;
use recorder::{Recorder, SiteIndex};
pub(crate) use session::Session;

static IS_ON: AtomicBool = AtomicBool::new(false);
static SERVES_C: AtomicBool = AtomicBool::new(false);

/// Whether this process is being profiled.
#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Says that this crate's caller is `libweft.so`, which opens the spans of its own routines.
pub fn serve_c() {
    SERVES_C.store(true, Relaxed);
}

/// Evaluates the body of a routine of this crate, whose function is `#[track_caller]`. The body is
/// compiled twice so that it pays only for one branch when profiling is off. After `=>` come the
/// arguments of a [`transfer`].
macro_rules! measured {
    ($routine:expr $(=> ($target:expr, $len:expr))?, $body:expr) => {
        if $crate::profile::is_on() {
            let caller = std::panic::Location::caller();
            $crate::profile::rust_call(($routine, false), caller, move || {
                $($crate::profile::transfer($target, $len);)?
                $body
            })
        } else {
            $body
        }
    };
}
pub(crate) use measured;

/// Runs `body` as a call of `routine`. Within another call it is only a step of that, unless it
/// `nests`, as a handler's reply does.
#[cold]
#[inline(never)]
pub(crate) fn rust_call<T>(
    (routine, nests): (&'static str, bool),
    caller: &'static Location,
    body: impl FnOnce() -> T,
) -> T {
    let _span = if SERVES_C.load(Relaxed) { None } else { Span::of_rust(routine, nests, caller) };
    body()
}

/// Runs `body` as a call of the C function `routine`, in whose stack frame `local` lies. That
/// holds the number of Weft's functions between this one and the program.
#[cold]
#[inline(never)]
pub fn c_call<T, F: FnOnce() -> T>(routine: &'static str, local: &usize, body: F) -> T {
    let function = (c_call::<T, F> as *const ()).addr();
    let _span = Span::of_c(routine, Frame { function, local });
    body()
}

/// A call that is under way on this thread, and the site of the call around it.
struct Span(&'static Own, SiteIndex);

impl Span {
    #[inline(never)]
    fn of_rust(routine: &'static str, nests: bool, caller: &'static Location) -> Option<Self> {
        let own = Own::get()?;
        Some(Self(own, own.with(|recorder| recorder.open_rust(routine, nests, caller))??))
    }

    #[inline(never)]
    fn of_c(routine: &'static str, frame: Frame) -> Option<Self> {
        let own = Own::get()?;
        Some(Self(own, own.with(|recorder| recorder.open_c(routine, frame))??))
    }
}

impl Drop for Span {
    #[inline(never)]
    fn drop(&mut self) {
        self.0.with(|recorder| recorder.close(self.1));
    }
}

#[inline(always)]
fn with_recorder<T>(work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    Own::get()?.with(work)
}

/// Counts an operation that moves `len` bytes to or from `target`.
#[inline(always)]
pub(crate) fn transfer(target: Rank, len: usize) {
    #[cold]
    #[inline(never)]
    fn count(target: Rank, len: usize) {
        with_recorder(|recorder| recorder.transfer(target, len as u64));
    }
    if is_on() {
        count(target, len);
    }
}

/// This thread waits until this is dropped. Waits are never sampled, since a single one may be most
/// of a run.
pub(crate) struct Wait(&'static Own);

impl Wait {
    /// None if profiling is off, or the thread is in no call, or waits already.
    #[inline(always)]
    pub fn begin() -> Option<Self> {
        #[cold]
        #[inline(never)]
        fn begin() -> Option<Wait> {
            let own = Own::get()?;
            own.with(Recorder::begin_wait)?.then(|| Wait(own))
        }
        is_on().then(begin)?
    }
}

impl Drop for Wait {
    #[inline(never)]
    fn drop(&mut self) {
        self.0.with(Recorder::end_wait);
    }
}

/// A member's part in a collective, which is over when this is dropped.
pub(crate) struct Collective {
    team: u64,
    sequence: u64,
    blocks: bool,
    /// The thread's waits so far if the call blocks, and else the time.
    before: u64,
}

impl Collective {
    /// A program may poll for a collective that does not block, so all of its time counts as a wait.
    pub fn begin((team, sequence): (u64, u64), bytes: usize, blocks: bool) -> Option<Self> {
        with_recorder(|recorder| {
            recorder.add_bytes(bytes as u64);
            Self { team, sequence, blocks, before: recorder.reading(blocks) }
        })
    }
}

impl Drop for Collective {
    fn drop(&mut self) {
        with_recorder(|recorder| {
            let waited = recorder.reading(self.blocks).saturating_sub(self.before);
            recorder.end_collective(self.team, self.sequence, waited)
        });
    }
}
