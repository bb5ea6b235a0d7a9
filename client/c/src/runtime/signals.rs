//! Finding out whether the program is in a signal handler. Only a process that is ending asks, so
//! ordinary calls pay nothing for it.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weft::process::wrap_up;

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

/// Called on joining, since an ending process could not safely look this up.
pub fn note_blocked() {
    ALWAYS_BLOCKED.store(wrap_up::masks("self").map_or(0, |[blocked, _]| blocked), Relaxed);
}

pub fn main_thread_is_wrapping_up() -> bool {
    wrap_up::is_under_way("self", ALWAYS_BLOCKED.load(Relaxed))
}
