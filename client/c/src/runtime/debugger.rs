//! Stopping in a debugger, if there is one.

use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SigHandler, SigSet, Signal, raise, signal};
use weft::process::wrap_up::status_field;
use weft_proto::descriptors::StdioGuard;

static HAS_STOPPED: AtomicBool = AtomicBool::new(false);

/// Whether a debugger is attached, in which the process has not yet stopped.
pub fn is_waiting() -> bool {
    let tracer = || {
        let _stdio = StdioGuard::hold();
        let status = std::fs::read("/proc/self/status").ok()?;
        let pid = status_field(&status, "TracerPid:").filter(|&pid| pid != "0")?;
        Some(std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default())
    };
    // strace and ltrace are tracers too.
    !HAS_STOPPED.load(Ordering::Relaxed) && tracer().is_some_and(|name| !name.ends_with("trace\n"))
}

/// Stops the calling thread, unless another has stopped. It returns when the user goes on.
pub fn stop(announce: impl FnOnce()) {
    if HAS_STOPPED.swap(true, Ordering::Relaxed) {
        return;
    }
    announce();
    // A tracer sees even a signal that is ignored, and can then pass it on without harm.
    // SAFETY: no handler is installed, and the process is about to end.
    let ignored = unsafe { signal(Signal::SIGTRAP, SigHandler::SigIgn) };
    let unblocked = ignored.and_then(|_| SigSet::from(Signal::SIGTRAP).thread_unblock());
    // If it cannot stop, it ends as it would without a debugger.
    let _ = unblocked.and_then(|()| raise(Signal::SIGTRAP));
}
