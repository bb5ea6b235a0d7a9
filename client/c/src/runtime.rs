//! What all C interfaces of a process share: one attachment, and one way to fail and to end.
//!
//! The process joins its job at the first [`init`] and leaves it when it exits, so an interface can
//! be finalized and initialized again. Nothing unwinds into C: an error or a panic ends the job.

use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use nix::libc;
use weft::{Ending, Error, Job};
use weft_proto::control::attach::REPORTER_VARIABLE;

/// How long an ending process waits for a stream that another thread holds, as one in `fgets` does.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);
/// How long the exit handlers of a process that has ended its job may take.
const EXIT_LIMIT: Duration = Duration::from_secs(30);

/// Null before the first `init`, after the process has left, and in a child of `fork`.
static JOB: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());
/// The calls of `init` that no `finalize` has matched.
static USERS: AtomicUsize = AtomicUsize::new(0);
/// Whether `init` has found the job already there.
static IS_SHARED: AtomicBool = AtomicBool::new(false);
static IS_CHILD: AtomicBool = AtomicBool::new(false);
/// What the program passed to `exit`.
static EXIT_STATUS: AtomicI32 = AtomicI32::new(0);
/// The thread that ends the process, and the status.
static ENDER: OnceLock<(ThreadId, i32)> = OnceLock::new();

static BEFORE_END: OnceLock<fn()> = OnceLock::new();

/// Locks a mutex. None is ever poisoned, since a panic ends the process.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Joins the launcher's job, unless the process has joined one, and counts a user.
pub fn init(call: &str) -> &'static Job {
    init_with(call, Job::join)
}

/// As [`init`], for an interface that has its own way to join.
pub fn init_with(call: &str, join: impl FnOnce() -> weft::Result<Job>) -> &'static Job {
    static JOINING: Mutex<()> = Mutex::new(());
    let _joining = lock(&JOINING);
    IS_SHARED.store(attached().is_some(), Ordering::Relaxed);
    if attached().is_none() && !IS_CHILD.load(Ordering::Relaxed) {
        std::panic::set_hook(Box::new(|panic| fail("internal error", panic)));
        let job = Box::leak(Box::new(join().unwrap_or_else(|cause| {
            say(format_args!("{call}: {cause}"));
            flush();
            // An exit handler has the launcher end the other ranks.
            exit_job(1)
        })));
        JOB.store(job, Ordering::Release);
        job.on_end(|ending| end(ending));
        // SAFETY: the handlers are plain functions, and the library is never unloaded.
        unsafe {
            on_exit(note_exit_status, std::ptr::null_mut());
            libc::pthread_atfork(None, None, Some(disown_job));
        }
    }
    USERS.fetch_add(1, Ordering::Relaxed);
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
        job(call).finish().or_fail(call);
        // SAFETY: the job came from a box, and nobody else has it.
        drop(unsafe { Box::from_raw(JOB.swap(std::ptr::null_mut(), Ordering::AcqRel)) });
    }
}

/// The job, if the process is in one.
#[inline]
pub fn attached() -> Option<&'static Job> {
    // SAFETY: the pointer is null or to a leaked job.
    unsafe { JOB.load(Ordering::Acquire).as_ref() }
}

/// The job, which `call` needs.
#[inline]
pub fn job(call: &str) -> &'static Job {
    attached().unwrap_or_else(|| not_initialized(call))
}

/// Whether there is no job to take leave of: it has ended, or belongs to this process's parent. An
/// exit handler that finalizes or frees then has nothing to do.
pub fn is_over() -> bool {
    IS_CHILD.load(Ordering::Relaxed) || ENDER.get().is_some()
}

/// Fails because `call` came too early or too late.
#[cold]
pub fn not_initialized(call: &str) -> ! {
    match IS_CHILD.load(Ordering::Relaxed) {
        true => fail(call, "a child of fork is not a rank of its parent's job"),
        false => fail(call, "the library is not initialized"),
    }
}

/// Ends the job because of `cause`, unless it has ended already, and exits.
#[cold]
#[inline(never)]
pub fn fail(call: &str, cause: impl Display) -> ! {
    fail_with(call, &cause)
}

fn fail_with(call: &str, cause: &dyn Display) -> ! {
    if let Some(job) = attached()
        && let Error::Ended(ending) = job.abort(1, &format!("rank {}: {call}: {cause}", job.rank()))
    {
        end(&ending);
    }
    say(format_args!("{call}: {cause}"));
    flush_and_exit(1)
}

/// Ends the job with `status`. This process runs its exit handlers, and the others only flush.
pub fn exit_job(status: i32) -> ! {
    if let Some(job) = attached() {
        become_ender(status);
        // Before the launcher hears of it, and starts to count the time that ranks take to go.
        flush();
        job.abort(status, "");
    }
    // SAFETY: only one thread gets here.
    unsafe { libc::exit(status) }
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

/// Writes a line to standard error in one piece.
pub fn say(message: impl Display) {
    // There is nowhere else to say that this failed.
    let _ = std::io::stderr().write_all(format!("weft: {message}\n").as_bytes());
}

/// Has `hook` called when the job ends without this process having asked for it.
pub fn before_end(hook: fn()) {
    BEFORE_END.get_or_init(|| hook);
}

fn end(ending: &Ending) -> ! {
    become_ender(ending.status);
    if !ending.reason.is_empty() && std::env::var_os(REPORTER_VARIABLE).is_none() {
        say(&ending.reason);
    }
    if let Some(hook) = BEFORE_END.get() {
        hook();
    }
    flush_and_exit(ending.status)
}

/// Returns on the first thread to call it, and only once.
fn become_ender(status: i32) {
    let this_thread = thread::current().id();
    if ENDER.set((this_thread, status)).is_err() {
        let &(ender, status) = ENDER.wait();
        if ender != this_thread {
            thread::sleep(EXIT_LIMIT);
        }
        flush_and_exit(status);
    }
}

/// Flushes the C streams.
pub fn flush() {
    let (done, flushed) = mpsc::channel::<()>();
    let flusher = thread::Builder::new().spawn(move || {
        // SAFETY: null asks for every stream.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        drop(done);
    });
    if flusher.is_ok() {
        // Either outcome means that we go on.
        let _ = flushed.recv_timeout(FLUSH_LIMIT);
    }
}

/// Skips the exit handlers, which would free what the program's other threads still use.
fn flush_and_exit(status: i32) -> ! {
    flush();
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(status) }
}

unsafe extern "C" {
    pub fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

extern "C" fn note_exit_status(status: c_int, _: *mut c_void) {
    EXIT_STATUS.store(status, Ordering::Relaxed);
}

extern "C" fn disown_job() {
    IS_CHILD.store(true, Ordering::Relaxed);
    JOB.store(std::ptr::null_mut(), Ordering::Release);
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
