//! The primitives under the rings and `bell`. The loom models supply their own in place of this module.

pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};
pub use std::thread::yield_now;
use std::time::Duration;

use nix::libc::{FUTEX_WAIT, FUTEX_WAKE, SYS_futex, syscall};
use nix::sys::time::TimeSpec;

/// A futex word that works between processes.
#[derive(Default)]
#[repr(transparent)]
pub struct Futex(pub AtomicU32);

impl Futex {
    /// Sleeps while the word holds `expected`. It may return early, so callers check again.
    pub fn wait(&self, expected: u32, limit: Duration) {
        let limit = TimeSpec::from(limit);
        // SAFETY: the word and the timespec outlive the call, and the kernel only reads them.
        unsafe { syscall(SYS_futex, self.0.as_ptr(), FUTEX_WAIT, expected, limit.as_ref()) };
    }

    pub fn wake_all(&self) {
        // SAFETY: the kernel uses the word's address only as a key.
        unsafe { syscall(SYS_futex, self.0.as_ptr(), FUTEX_WAKE, i32::MAX) };
    }
}
