//! Working with AddressSanitizer, ThreadSanitizer and valgrind's memcheck.
//!
//! The library is not built for any of them. It looks for each at run time, and without them
//! only allocations and ARMCI's mutexes test a flag.

mod address;
mod allocator;
mod heap;
mod memcheck;
pub mod thread;

use std::sync::LazyLock;

pub use allocator::keep_thread_reachable;
pub use heap::{Guarded, Quarantine, check_access, expose, exposed_len, padded, unpadded};

/// Whether a tool checks this process's accesses to memory.
#[inline]
pub fn checks_memory() -> bool {
    static CHECKS: LazyLock<bool> =
        LazyLock::new(|| address::sanitizer().is_some() || memcheck::is_running());
    *CHECKS
}
