//! The threads that Weft starts inside a program's process.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Starts a thread that never runs the program's signal handlers.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // A thread inherits its mask, so no signal can reach it even before its first instruction.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = Builder::new().name(name.into()).spawn(|| {
        RUNNING.fetch_add(1, SeqCst);
        work();
        RUNNING.fetch_sub(1, SeqCst);
    });
    mask.thread_set_mask()?;
    spawned
}

/// How many of those threads are at work.
pub fn running() -> usize {
    RUNNING.load(SeqCst)
}
