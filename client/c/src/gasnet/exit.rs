//! `gasnet_exit`, and `exit`, which means the same.
//!
//! Either ends the whole job. Ranks usually all call it at about the same time, so the first waits
//! a little for the others, and they leave in good order. Those that do not come get `SIGQUIT`.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{SigSet, Signal, raise};
use weft::Team;

use super::tools;
use crate::runtime::{self, OrFail};

const CALL: &str = "gasnet_exit";
const DEFAULT_PATIENCE_SECONDS: f64 = 2.0;

/// The team on which exiting ranks meet, and how long they wait there.
static MEETING: OnceLock<(Team, Duration)> = OnceLock::new();
static EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_EXITER: Cell<bool> = const { Cell::new(false) };
}

pub fn prepare(team: Team) {
    let seconds = tools::fraction("GASNET_EXITTIMEOUT", DEFAULT_PATIENCE_SECONDS);
    let patience = Duration::try_from_secs_f64(seconds).or_fail("GASNET_EXITTIMEOUT");
    MEETING.get_or_init(|| (team, patience));
    runtime::before_end(offer_sigquit);
    // SAFETY: the handler is a plain function, and the library is never unloaded.
    unsafe { runtime::on_exit(exit_handler, std::ptr::null_mut()) };
}

/// Whether the process has begun to exit, so that its handlers may find their data gone.
#[inline]
pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

/// Returns only if the process may go on to exit by itself.
fn leave(status: c_int) {
    let Some((team, patience)) = MEETING.get() else { return };
    let Some(job) = runtime::attached().filter(|_| !IS_EXITER.replace(true)) else { return };
    if runtime::is_over() {
        runtime::exit_job(status);
    }
    if EXITING.swap(true, Ordering::Relaxed) {
        loop {
            std::thread::park();
        }
    }
    runtime::flush();
    let (meeting, start) = (team.start_sync(), Instant::now());
    job.wait_for(|| meeting.test() || start.elapsed() > *patience).or_fail(CALL);
    if status != 0 || !meeting.test() {
        runtime::exit_job(status);
    }
}

extern "C" fn exit_handler(status: c_int, _: *mut c_void) {
    if !runtime::is_over() {
        leave(status);
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_exit(status: c_int) -> ! {
    leave(status);
    // SAFETY: the call has no preconditions.
    unsafe { libc::exit(status) }
}

/// Lets a program that has a handler for `SIGQUIT` clean up, when the job ends around it.
fn offer_sigquit() {
    // SAFETY: zeros are a valid `sigaction`, and a null new action only reads the present one.
    let handler = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGQUIT, std::ptr::null(), &mut action);
        action.sa_sigaction
    };
    if handler != libc::SIG_DFL && !is_exiting() {
        // The process ends next, whether or not the signal could be raised.
        let _ =
            SigSet::from(Signal::SIGQUIT).thread_unblock().and_then(|()| raise(Signal::SIGQUIT));
    }
}
