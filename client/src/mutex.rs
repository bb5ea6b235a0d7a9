//! Locks between the threads of a process.
//!
//! A signal handler that exits never returns to the call that it interrupted, so the locks which
//! that call holds stay held. From then on, whoever finds a lock taken escapes instead of waiting.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};

use spin::RelaxStrategy;

static ESCAPE: OnceLock<fn() -> !> = OnceLock::new();

/// Unlike the standard mutex it is unlocked by a plain store, which saves a locked instruction.
pub(crate) type SpinMutex<T> = spin::mutex::SpinMutex<T, YieldOrEscape>;
pub(crate) type SpinGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, YieldOrEscape>;

pub(crate) struct YieldOrEscape;

impl RelaxStrategy for YieldOrEscape {
    #[cold]
    fn relax() {
        escape_if_abandoned();
        std::thread::yield_now();
    }
}

/// Locks a mutex whose contents a panic cannot leave half changed.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    match mutex.try_lock() {
        Ok(guard) => guard,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => {
            escape_if_abandoned();
            mutex.lock().unwrap_or_else(PoisonError::into_inner)
        }
    }
}

/// Declares that a lock which is held may never be released. A thread that needs one calls `escape`.
pub fn abandon_locks(escape: fn() -> !) {
    // Only the first counts, and all end the process.
    let _ = ESCAPE.set(escape);
}

#[cold]
fn escape_if_abandoned() {
    if let Some(escape) = ESCAPE.get() {
        escape();
    }
}
