//! Finding out whether the program is in a signal handler. Only a process that is ending asks, so
//! ordinary calls pay nothing for it.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU};

/// The signals with which batch systems, users and timers ask a program to wrap up.
const STOP_SIGNALS: [c_int; 9] =
    [SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU];

/// The signals that the main thread blocked when the process joined, outside any handler.
static ALWAYS_BLOCKED: AtomicU64 = AtomicU64::new(0);

// The unwinder, which the standard library links.
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(frame: *mut c_void, found: &mut c_int) -> c_int,
        found: &mut c_int,
    ) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: &mut c_int) -> usize;
}

/// Whether a signal has interrupted one of the functions on this thread's stack.
pub fn in_handler() -> bool {
    extern "C" fn visit(frame: *mut c_void, found: &mut c_int) -> c_int {
        // SAFETY: the unwinder passes a frame that is valid during this call.
        unsafe { _Unwind_GetIPInfo(frame, found) };
        // Anything but 0 ends the walk.
        *found
    }
    let mut found = 0;
    // SAFETY: the walk only reads the stack, and passes `found` on to `visit`.
    unsafe { _Unwind_Backtrace(visit, &mut found) };
    found != 0
}

pub fn note_blocked() {
    ALWAYS_BLOCKED.store(main_thread_masks().map_or(0, |[blocked, _]| blocked), Relaxed);
}

/// Whether the main thread seems to be in a handler of one of the [`STOP_SIGNALS`], as another
/// thread can tell: a signal is blocked while its handler runs.
pub fn main_thread_is_wrapping_up() -> bool {
    let stops = STOP_SIGNALS.iter().fold(0, |mask, signal| mask | 1 << (signal - 1));
    main_thread_masks().is_some_and(|[blocked, caught]| {
        blocked & caught & stops & !ALWAYS_BLOCKED.load(Relaxed) != 0
    })
}

/// The signals that the main thread blocks, and those that have handlers.
fn main_thread_masks() -> Option<[u64; 2]> {
    let status = std::fs::read("/proc/self/status").ok()?;
    let mask = |name| u64::from_str_radix(status_field(&status, name)?, 16).ok();
    Some([mask("SigBlk:")?, mask("SigCgt:")?])
}

/// The value of the line of `/proc/self/status` that starts with `name`.
pub fn status_field<'a>(status: &'a [u8], name: &str) -> Option<&'a str> {
    let value =
        status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes()));
    Some(str::from_utf8(value?).ok()?.trim())
}
