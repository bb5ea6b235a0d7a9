//! What `exit` and `fork` do to a rank.
//!
//! An ordinary exit meets the other ranks, after the program's own exit handlers. An exit in a signal
//! handler cannot, because the signal may have interrupted any call, so it ends the job before them.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::libc;

use super::ending::{self, OrFail, flush, is_over};
use super::signals;
use super::state::{IS_CHILD, JOB, USERS, attached};

/// What the program passed to `exit`.
static EXIT_STATUS: AtomicI32 = AtomicI32::new(0);

/// Calls `handler` with the status when the process exits, before the handlers registered so far.
pub fn on_exit(handler: extern "C" fn(c_int, *mut c_void)) {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: the handler is a plain function, and the library is never unloaded.
    unsafe { on_exit(handler, null_mut()) };
}

/// Called on the thread that has joined the job.
pub fn prepare() {
    thread_local!(static FIRST_AT_EXIT: FirstAtExit = const { FirstAtExit });
    // It is gone only if this thread is exiting already.
    let _ = FIRST_AT_EXIT.try_with(|_| ());
    on_exit(note_exit);
    // SAFETY: the handler only stores to atomics, which a child of `fork` may do.
    unsafe { libc::pthread_atfork(None, None, Some(disown_job)) };
}

/// `exit` destroys its thread's locals before it calls any handler, so a handler that is registered
/// then comes before all of the program's.
struct FirstAtExit;

impl Drop for FirstAtExit {
    fn drop(&mut self) {
        if signals::in_handler() {
            on_exit(note_exit);
        }
    }
}

/// Keeps the status, and ends the job at an exit in a signal handler that precedes finalizing.
extern "C" fn note_exit(status: c_int, _: *mut c_void) {
    EXIT_STATUS.store(status, Ordering::Relaxed);
    let is_in_use = !is_over() && USERS.load(Ordering::Relaxed) > 0;
    let Some(job) = attached().filter(|_| is_in_use && signals::in_handler()) else { return };
    let (mut room, rank) = ([0; 80], job.rank());
    let cause = format_args!("rank {rank} exited with status {status} in a signal handler");
    let reason = if status == 0 { "" } else { ending::format_into(&mut room, cause) };
    ending::exit_in_signal_handler(job, status, reason);
}

extern "C" fn disown_job() {
    IS_CHILD.store(true, Ordering::Relaxed);
    JOB.store(null_mut(), Ordering::Release);
}

/// A destructor runs after all of the program's exit handlers, which may still communicate.
#[used]
#[unsafe(link_section = ".fini_array")]
static LEAVE_AT_EXIT: extern "C" fn() = leave_at_exit;

extern "C" fn leave_at_exit() {
    let Some(job) = attached().filter(|_| !is_over()) else { return };
    // A rank that fails in mid-job waits for nobody. Its closed connection ends the job.
    let users = USERS.load(Ordering::Relaxed);
    if users == 0 || EXIT_STATUS.load(Ordering::Relaxed) == 0 {
        flush();
        // These meet the ranks that do finalize.
        (0..users).for_each(|_| job.conclude("exit").or_fail("exit"));
        job.finish().or_fail("exit");
    }
}
