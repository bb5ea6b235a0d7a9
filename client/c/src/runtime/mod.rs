//! What all C interfaces of a process share: one attachment, and one way to fail and to end.
//!
//! The process joins its job at the first [`init`] and leaves it when it exits, so an interface can
//! be finalized and initialized again. Nothing unwinds into C: an error or a panic ends the job.

mod caller;
mod debugger;
mod ending;
mod exit;
mod last_thread;
mod signals;
mod state;
mod symbols;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

pub use weft::process::{lock, say};
use weft::{Context, Job, Rank};

pub use ending::{
    OrFail, before_end, exit_job, fail, fail_with_status, flush, is_over, not_initialized,
};
pub use exit::on_exit;
pub use signals::in_handler as in_signal_handler;
pub use state::attached;
use state::{IS_CHILD, JOB, USERS};
pub use symbols::name_of;

/// Whether the process was in its job already at the latest `init`.
static IS_SHARED: AtomicBool = AtomicBool::new(false);

/// Joins the launcher's job, unless the process has joined one, and counts a user.
pub fn init(call: &str) -> &'static Job {
    init_with(call, Job::join)
}

/// As [`init`], for an interface that has its own way to join.
pub fn init_with(call: &str, join: impl FnOnce() -> weft::Result<Job>) -> &'static Job {
    static JOINING: Mutex<()> = Mutex::new(());
    let _joining = lock(&JOINING);
    IS_SHARED.store(attached().is_some(), Ordering::Relaxed);
    USERS.fetch_add(1, Ordering::Relaxed);
    if attached().is_none() && !IS_CHILD.load(Ordering::Relaxed) {
        std::panic::set_hook(Box::new(|panic| fail("internal error", panic)));
        signals::note_blocked();
        weft::profile::serve_c();
        let job = Box::leak(Box::new(join().unwrap_or_else(|cause| {
            say(format_args!("{call}: {cause}"));
            flush();
            // An exit handler has the launcher end the other ranks.
            exit_job(1)
        })));
        exit::prepare();
        JOB.store(job, Ordering::Release);
        job.on_end(|ending| ending::end(ending));
        last_thread::prepare();
    }
    job(call)
}

/// Counts a user out. The interface has completed its operations and met the other ranks.
pub fn finalize(call: &str) {
    let counted =
        USERS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |users| users.checked_sub(1));
    if counted.is_err() {
        not_initialized(call);
    }
}

/// Leaves the job before the exit, so that the next [`init`] joins another, unless a second
/// interface has seen it. The caller has joined it, has finalized, and keeps no reference to it.
pub fn leave_unless_shared(call: &str) {
    if !IS_SHARED.load(Ordering::Relaxed) {
        // Counted as a user meanwhile, or an exit in a signal handler would try to finish as well.
        USERS.fetch_add(1, Ordering::Relaxed);
        job(call).finish().or_fail(call);
        // SAFETY: the job came from a box, and nobody else has it.
        drop(unsafe { Box::from_raw(JOB.swap(std::ptr::null_mut(), Ordering::AcqRel)) });
        finalize(call);
    }
}

/// The job, which `call` needs.
#[inline]
pub fn job(call: &str) -> &'static Job {
    attached().unwrap_or_else(|| not_initialized(call))
}

/// Whether `rank` is a rank of this node.
#[inline]
pub fn is_on_node(context: &Context, rank: Rank) -> bool {
    context.roster().node_of(rank) == Some(context.node())
}

/// Whether a call that finalizes has nothing to do. In a signal handler it could not meet the other
/// ranks, so it leaves everything to the exit that follows.
pub fn skips_finalize() -> bool {
    is_over() || signals::in_handler()
}
