//! `gasnet_exit`, and `exit`, which means the same.
//!
//! Either ends the whole job. Ranks usually all call it at about the same time, so the first waits
//! a little for the others, and they leave in good order. Those that do not come get `SIGQUIT`,
//! as does a rank that a signal asks to terminate. A signal handler cannot wait for the others, and
//! leaves it to the runtime to end the job.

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
const CLEAN_UP_SECONDS: u32 = 30;
const DEFAULT_TIMEOUT_SECONDS: f64 = 2.0;

/// The team for the barrier of exiting ranks, and that barrier's timeout.
static EXIT_BARRIER: OnceLock<(Team, Duration)> = OnceLock::new();
static EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_EXITER: Cell<bool> = const { Cell::new(false) };
}

pub fn prepare(team: Team) {
    let seconds = tools::fraction("GASNET_EXITTIMEOUT", DEFAULT_TIMEOUT_SECONDS);
    let timeout = Duration::try_from_secs_f64(seconds).or_fail("GASNET_EXITTIMEOUT");
    EXIT_BARRIER.get_or_init(|| (team, timeout));
    runtime::before_end(offer_sigquit);
    runtime::on_exit(exit_handler);
    catch_unhandled(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP], terminate);
    if tools::switch("GASNET_BACKTRACE", false) {
        let signals = [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV];
        catch_unhandled(&signals, crash);
    }
}

fn catch_unhandled(signals: &[c_int], handler: extern "C" fn(c_int)) {
    for &signal in signals.iter().filter(|&&signal| handler_of(signal) == libc::SIG_DFL) {
        // SAFETY: the handler is a plain function, and the library is never unloaded.
        unsafe { libc::signal(signal, handler as libc::sighandler_t) };
    }
}

/// Whether the process has begun to exit, so that its handlers may find their data gone.
#[inline]
pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

/// Returns only if the process may go on to exit by itself.
fn leave(status: c_int) {
    let Some((team, timeout)) = EXIT_BARRIER.get() else { return };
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
    let have_met = measured!(below_entry CALL, {
        let (barrier, start) = (team.start_sync(), Instant::now());
        job.wait_for(|| barrier.test() || start.elapsed() > *timeout).or_fail(CALL);
        barrier.test()
    });
    if status != 0 || !have_met {
        runtime::exit_job(status);
    }
}

extern "C" fn exit_handler(status: c_int, _: *mut c_void) {
    if !runtime::is_over() && !runtime::in_signal_handler() {
        leave(status);
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_exit(status: c_int) -> ! {
    if runtime::in_signal_handler() {
        EXITING.store(true, Ordering::Relaxed);
        runtime::exit_job(status);
    }
    leave(status);
    // SAFETY: the call has no preconditions.
    unsafe { libc::exit(status) }
}

fn handler_of(signal: c_int) -> libc::sighandler_t {
    // SAFETY: zeros are a valid `sigaction`, and a null new action only reads the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction
    }
}

/// Lets a program that has a handler for `SIGQUIT` clean up before it ends, once.
fn offer_sigquit() {
    static OFFERED: AtomicBool = AtomicBool::new(false);
    if handler_of(libc::SIGQUIT) != libc::SIG_DFL
        && !is_exiting()
        && !OFFERED.swap(true, Ordering::Relaxed)
    {
        // The handler may need a lock that the code it has interrupted holds.
        nix::unistd::alarm::set(CLEAN_UP_SECONDS);
        // The process ends next, whether or not the signal could be raised.
        let _ =
            SigSet::from(Signal::SIGQUIT).thread_unblock().and_then(|()| raise(Signal::SIGQUIT));
    }
}

extern "C" fn terminate(signal: c_int) {
    if runtime::attached().is_some() {
        offer_sigquit();
    }
    die_of(signal);
}

extern "C" fn crash(signal: c_int) {
    // A backtrace allocates, so it can wait for ever on a lock that the crashed code holds.
    nix::unistd::alarm::set(CLEAN_UP_SECONDS);
    // SAFETY: standard error is open, and there is no function of the program's to call.
    unsafe { tools::weft_gex_backtrace(libc::STDERR_FILENO, None) };
    die_of(signal);
}

fn die_of(signal: c_int) {
    // SAFETY: both calls are safe in a signal handler. The signal arrives when that returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
