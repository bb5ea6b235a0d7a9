//! A map for the look-ups that every call makes, which a hash table alone would make twice as slow.

use rustc_hash::FxHashMap;

const SLOTS: usize = 128;

/// Two addresses, of which the first is never 0.
type Key = (usize, usize);

/// Keeps each key that it was last asked for in a slot that needs no search.
pub(super) struct CachedMap<V> {
    slots: Box<[Slot<V>; SLOTS]>,
    all: FxHashMap<Key, V>,
}

/// One cache line, since the program's computing evicts it between calls.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Slot<V>(Key, V);

impl<V: Copy + Default> CachedMap<V> {
    pub fn new() -> Self {
        Self { slots: Box::new([Slot::default(); SLOTS]), all: FxHashMap::default() }
    }

    #[inline(always)]
    fn slot((first, second): Key) -> usize {
        // Fibonacci hashing.
        (first ^ second).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOTS.ilog2())
    }

    #[inline(always)]
    pub fn get(&mut self, key: Key) -> Option<&V> {
        let slot = &mut self.slots[Self::slot(key)];
        if slot.0 != key {
            *slot = Self::search(&self.all, key)?;
        }
        Some(&slot.1)
    }

    #[cold]
    fn search(all: &FxHashMap<Key, V>, key: Key) -> Option<Slot<V>> {
        Some(Slot(key, *all.get(&key)?))
    }

    pub fn insert(&mut self, key: Key, value: V) {
        self.all.insert(key, value);
        self.slots[Self::slot(key)] = Slot(key, value);
    }
}
