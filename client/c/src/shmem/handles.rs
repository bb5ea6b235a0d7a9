//! Tables of the objects that programs know by handle. A look-up takes no lock, and a handle that
//! was destroyed finds nothing.

use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use slab::Slab;

use crate::runtime::lock;

/// The most objects in a table. A handle is a slot plus a multiple of this, never the first.
const CAPACITY: usize = 1 << 16;

/// The handle's own value, and the object.
type Entry<T> = (usize, T);

pub struct Handles<T: 'static> {
    slots: &'static Slots<T>,
    taken: Mutex<Slab<()>>,
    made: AtomicUsize,
}

/// Kept apart from [`Handles`], so that it is all zero and takes no room in the library's file.
pub struct Slots<T>([AtomicPtr<Entry<T>>; CAPACITY]);

impl<T> Slots<T> {
    pub const fn new() -> Self {
        Self([const { AtomicPtr::new(std::ptr::null_mut()) }; CAPACITY])
    }
}

impl<T: Send + Sync> Handles<T> {
    pub const fn new(slots: &'static Slots<T>) -> Self {
        Self { slots, taken: Mutex::new(Slab::new()), made: AtomicUsize::new(1) }
    }

    /// The handle of `object`, unless the table is full.
    pub fn insert(&self, object: T) -> Option<usize> {
        let mut taken = lock(&self.taken);
        let slot = (taken.len() < CAPACITY).then(|| taken.insert(()))?;
        let handle = self.made.fetch_add(1, Ordering::Relaxed) * CAPACITY + slot;
        self.slots.0[slot].store(Box::into_raw(Box::new((handle, object))), Ordering::Release);
        Some(handle)
    }

    /// The object, which the specification forbids programs to destroy while they use it.
    #[inline]
    pub fn get(&self, handle: usize) -> Option<&T> {
        self.entry(handle % CAPACITY).filter(|entry| entry.0 == handle).map(|entry| &entry.1)
    }

    pub fn remove(&self, handle: usize) -> Option<T> {
        let mut taken = lock(&self.taken);
        self.get(handle)?;
        taken.remove(handle % CAPACITY);
        Some(self.take(handle % CAPACITY))
    }

    pub fn remove_if(&self, chosen: impl Fn(&T) -> bool) -> Vec<T> {
        let mut removed = Vec::new();
        lock(&self.taken).retain(|slot, ()| {
            let goes = self.entry(slot).is_some_and(|entry| chosen(&entry.1));
            removed.extend(goes.then(|| self.take(slot)));
            !goes
        });
        removed
    }

    #[inline]
    fn entry(&self, slot: usize) -> Option<&Entry<T>> {
        // SAFETY: a slot is null or holds a box.
        unsafe { self.slots.0[slot].load(Ordering::Acquire).as_ref() }
    }

    fn take(&self, slot: usize) -> T {
        let entry = self.slots.0[slot].swap(std::ptr::null_mut(), Ordering::AcqRel);
        // SAFETY: the caller holds the lock, and has seen the slot hold a box.
        unsafe { Box::from_raw(entry) }.1
    }
}
