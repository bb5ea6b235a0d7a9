//! System calls in a process whose signals are the program's, such as a profiler's timer.

use std::io;

use nix::sys::signal::{SigSet, SigmaskHow};

/// Repeats a call that a signal has interrupted. The call must lose no work by that.
pub fn uninterrupted<T>(mut call: impl FnMut() -> nix::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(nix::Error::EINTR) => {}
            result => return Ok(result?),
        }
    }
}

/// Runs `work`, and delivers this thread's signals only afterwards.
pub fn deferred<T>(work: impl FnOnce() -> T) -> T {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).expect("the set is valid");
    let result = work();
    mask.thread_set_mask().expect("the set is valid");
    result
}
