//! The threads that Weft starts inside a program's process.

use std::arch::asm;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{Builder, JoinHandle};

static RUNNING: AtomicUsize = AtomicUsize::new(0);
/// The [`thread_vector`] of each thread at work, for as many as there usually are.
static VECTORS: [AtomicUsize; 8] = [const { AtomicUsize::new(0) }; 8];

/// Starts a thread that never runs the program's signal handlers.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let counted = || {
        RUNNING.fetch_add(1, SeqCst);
        let keeps =
            |slot: &&AtomicUsize| slot.compare_exchange(0, thread_vector(), SeqCst, SeqCst).is_ok();
        let slot = VECTORS.iter().find(keeps);
        work();
        slot.inspect(|slot| slot.store(0, SeqCst));
        RUNNING.fetch_sub(1, SeqCst);
    };
    // A thread inherits its mask, so no signal can reach it even before its first instruction.
    weft_proto::signals::deferred(|| Builder::new().name(name.into()).spawn(counted))
}

/// Where glibc has allocated this thread's table of thread-local storage. glibc points only to its
/// second entry, so valgrind reports it as possibly lost if the thread still runs at the exit.
fn thread_vector() -> usize {
    let second: usize;
    // SAFETY: it reads the word of the thread's control block in which the ABI has that pointer.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:[8]", out(reg) second, options(nostack, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {0}, tpidr_el0", "ldr {0}, [{0}]", out(reg) second, options(nostack, readonly));
    }
    second.wrapping_sub(2 * size_of::<usize>())
}

/// How many of those threads are at work.
pub fn running() -> usize {
    RUNNING.load(SeqCst)
}
