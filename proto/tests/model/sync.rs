//! Loom's primitives, in place of `src/shm/sync.rs`.

use std::time::Duration;

pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};
use loom::sync::{Condvar, Mutex};
pub use loom::thread::yield_now;

/// A futex as the kernel keeps it: the word is compared under the lock of its waiters.
#[derive(Default)]
pub struct Futex(pub AtomicU32, Mutex<()>, Condvar);

impl Futex {
    pub fn wait(&self, expected: u32, _limit: Duration) {
        let waiters = self.1.lock().unwrap();
        if self.0.load(Ordering::Relaxed) == expected {
            drop(self.2.wait(waiters));
        }
    }

    pub fn wake_all(&self) {
        let _waiters = self.1.lock().unwrap();
        self.2.notify_all();
    }
}
