//! Locking a standard mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex whose contents a panic cannot leave half changed.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
