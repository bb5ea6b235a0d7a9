//! The way from other threads to a transport, which looks at it in every turn.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Whoever adds an item then wakes the shard, which orders the flag.
pub struct Handover<T> {
    has_items: AtomicBool,
    items: Mutex<Vec<T>>,
}

impl<T> Handover<T> {
    pub fn new() -> Self {
        Self { has_items: AtomicBool::new(false), items: Mutex::default() }
    }

    pub fn push(&self, item: T) {
        let mut items = self.items();
        items.push(item);
        self.has_items.store(true, Relaxed);
    }

    #[inline]
    pub fn has_items(&self) -> bool {
        self.has_items.load(Relaxed)
    }

    pub fn take(&self) -> Vec<T> {
        let mut items = self.items();
        self.has_items.store(false, Relaxed);
        std::mem::take(&mut items)
    }

    pub fn items(&self) -> MutexGuard<'_, Vec<T>> {
        self.items.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
