//! Ending the job and the process: for an error, at the program's request, or on another rank's.
//!
//! One thread, the ender, ends the process. In a signal handler it takes no lock and allocates
//! nothing, since the call that the signal interrupted may hold any of Weft's locks or `malloc`'s.

use std::ffi::c_int;
use std::fmt::{Arguments, Display};
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use nix::libc;
use nix::unistd::{getpid, gettid};
use weft::{Ending, Error, Job, process};

use super::state::{IS_CHILD, attached};
use super::{caller, debugger, say, signals};
use crate::checkers;

/// How long an ending process waits for a stream that another thread holds, as one in `fgets` does.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
/// How long the exit handlers of a process that has ended its job may take.
const EXIT_LIMIT: Duration = Duration::from_secs(30);
/// How long a rank that exits in a signal handler waits before it ends the job. A signal for a whole
/// job reaches its ranks at slightly different times, and each should get to start its handler.
const SIGNAL_SKEW: Duration = Duration::from_millis(200);
/// How long a rank under a debugger has to reach the error for which another has ended the job.
const DEBUGGER_SKEW: Duration = Duration::from_secs(1);

/// 0, or the id of the thread that ends the process, and in the low half the status.
static ENDER: AtomicU64 = AtomicU64::new(0);
static BEFORE_END: OnceLock<fn()> = OnceLock::new();

unsafe extern "C" {
    fn fcloseall() -> c_int;
}

/// Whether there is no job left to leave: it has ended, or belongs to this process's parent. An
/// exit handler that finalizes or frees then has nothing to do.
pub fn is_over() -> bool {
    IS_CHILD.load(Ordering::Relaxed) || ENDER.load(Ordering::Acquire) != 0
}

/// Fails because `call` came too early or too late.
#[cold]
pub fn not_initialized(call: &str) -> ! {
    match IS_CHILD.load(Ordering::Relaxed) {
        true => fail(call, "a child of fork is not a rank of its parent's job"),
        false => fail(call, "the library is not initialized"),
    }
}

/// Ends the job because of `cause`, unless it has ended already, and exits. It names the caller.
#[cold]
#[inline(never)]
pub fn fail(call: &str, cause: impl Display) -> ! {
    fail_with_caller(call, &cause)
}

fn fail_with_caller(call: &str, cause: &dyn Display) -> ! {
    // Once the job has ended, every rank fails, and only a debugger shows the message. Looking up
    // the caller is slow, so it is skipped if nobody would read it.
    let has_ended = || is_over() || attached().is_some_and(|job| job.check().is_err());
    let is_heard = !signals::in_handler()
        && (IS_CHILD.load(Ordering::Relaxed) || !has_ended() || debugger::is_waiting());
    match is_heard.then(caller::describe).flatten() {
        Some(caller) => fail_with_status(1, call, &format_args!("{cause} (called from {caller})")),
        None => fail_with_status(1, call, cause),
    }
}

/// As [`fail`], with an exit status.
pub fn fail_with_status(status: i32, call: &str, cause: &dyn Display) -> ! {
    if !signals::in_handler() && debugger::is_waiting() {
        debugger::stop(|| say(format_args!("{call}: {cause}")));
    }
    let Some(job) = attached() else {
        say(format_args!("{call}: {cause}"));
        flush_and_exit(status)
    };
    let mut room = [0; 1000];
    let reason = format_into(&mut room, format_args!("rank {}: {call}: {cause}", job.rank()));
    if signals::in_handler() {
        flush_and_exit(abort_in_signal_handler(job, status, reason));
    }
    match job.abort(status, reason) {
        Error::Ended(ending) => end(&ending),
        _ => flush_and_exit(status),
    }
}

/// Ends the job with `status`. This process runs its exit handlers, and the others only flush.
pub fn exit_job(status: i32) -> ! {
    match attached() {
        Some(job) if signals::in_handler() => exit_in_signal_handler(job, status, ""),
        Some(job) => {
            become_ender(status);
            // Before the launcher hears of it, and starts to count the time that ranks take to go.
            flush();
            job.abort(status, "");
        }
        // An exit handler that finalizes must not wait for the initialization that has failed.
        None => become_ender(status),
    }
    // SAFETY: of the threads of a rank, only the ender gets here.
    unsafe { libc::exit(status) }
}

/// Ends the job from a signal handler, and returns so that the exit handlers can run.
pub fn exit_in_signal_handler(job: &Job, status: i32, reason: &str) {
    become_ender(status);
    thread::sleep(SIGNAL_SKEW);
    process::abandon_locks(end_at_once);
    if job.abort_in_signal_handler(status, reason).is_none() {
        report(reason);
    }
}

/// Ends the job from a signal handler, and returns the status with which it has ended.
fn abort_in_signal_handler(job: &Job, status: i32, reason: &str) -> i32 {
    let earlier = job.abort_in_signal_handler(status, reason);
    become_ender(earlier.unwrap_or(status));
    if earlier.is_none() {
        report(reason);
    }
    earlier.unwrap_or(status)
}

/// For a thread that needs a lock which may never be released. There is an ender already.
fn end_at_once() -> ! {
    become_ender(1);
    flush_and_exit(1)
}

/// Formats as much as fits into `room`, without allocating.
pub fn format_into<'a>(room: &'a mut [u8], text: Arguments) -> &'a str {
    let mut unused = &mut *room;
    // It fails only if the text is cut.
    let _ = unused.write_fmt(text);
    let unused = unused.len();
    room[..room.len() - unused].utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

/// The error boundary: a failure ends the job with a message that names `call`.
pub trait OrFail<T> {
    fn or_fail(self, call: &str) -> T;
}

impl<T, E: Display> OrFail<T> for Result<T, E> {
    #[inline(always)]
    fn or_fail(self, call: &str) -> T {
        self.unwrap_or_else(|cause| fail(call, cause))
    }
}

/// Has `hook` called when the job ends without this process having asked for it.
pub fn before_end(hook: fn()) {
    BEFORE_END.get_or_init(|| hook);
}

/// Says why the job has ended, unless the launcher does. A signal handler may call this.
fn report(reason: &str) {
    if !reason.is_empty() && !process::is_reported() {
        let mut room = [0; 1100];
        let line = format_into(&mut room, format_args!("weft: {reason}\n"));
        // There is nowhere else to say that this failed.
        let _ = nix::unistd::write(std::io::stderr(), line.as_bytes());
    }
}

/// Ends the process because its job has ended. A signal handler that is under way, and may be
/// writing a checkpoint, gets to finish first.
pub fn end(ending: &Ending) -> ! {
    let deadline = Instant::now() + process::wrap_up::LIMIT;
    while gettid() != getpid()
        && !is_over()
        && signals::main_thread_is_wrapping_up()
        && Instant::now() < deadline
    {
        thread::sleep(Duration::from_millis(10));
    }
    if ending.status != 0 && !signals::in_handler() && debugger::is_waiting() {
        thread::sleep(DEBUGGER_SKEW);
        debugger::stop(|| say(format_args!("the job has ended: {}", ending.reason)));
    }
    become_ender(ending.status);
    report(&ending.reason);
    if let Some(hook) = BEFORE_END.get() {
        hook();
    }
    flush_and_exit(ending.status)
}

/// Returns on the first thread to call it, and only once.
fn become_ender(status: i32) {
    let this_thread = gettid().as_raw() as u64;
    let claim = this_thread << 32 | u64::from(status.cast_unsigned());
    if let Err(first) = ENDER.compare_exchange(0, claim, Ordering::AcqRel, Ordering::Acquire) {
        if first >> 32 != this_thread {
            thread::sleep(EXIT_LIMIT);
        }
        flush_and_exit(first as i32);
    }
}

/// Flushes the C streams.
pub fn flush() {
    let (done, flushed) = mpsc::channel::<()>();
    let flusher = process::spawn("weft-flush", move || {
        // SAFETY: null asks for every stream.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        drop(done);
    });
    checkers::keep_thread_reachable();
    if let Ok(flusher) = flusher
        && flushed.recv_timeout(FLUSH_LIMIT) == Err(mpsc::RecvTimeoutError::Disconnected)
    {
        // A thread that is still there at the exit looks like a leak. It cannot have panicked.
        let _ = flusher.join();
    }
}

/// Skips the exit handlers, which would free what the program's other threads still use.
fn flush_and_exit(status: i32) -> ! {
    if signals::in_handler() {
        // SAFETY: it flushes the streams as `exit` does, with no allocation, and none is used again.
        unsafe { fcloseall() };
    } else {
        flush();
    }
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(status) }
}
