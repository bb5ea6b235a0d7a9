//! A map for the look-ups that every call makes, which a hash table alone would make twice as slow.

use rustc_hash::FxHashMap;

const SLOTS: usize = 256;

/// Two addresses, of which the first is never 0.
type Key = (usize, usize);

/// Keeps each key that it was last asked for in a slot that needs no search.
pub(super) struct CachedMap {
    slots: [(Key, usize); SLOTS],
    all: FxHashMap<Key, usize>,
}

impl CachedMap {
    pub fn new() -> Self {
        Self { slots: [((0, 0), 0); SLOTS], all: FxHashMap::default() }
    }

    #[inline(always)]
    fn slot((first, second): Key) -> usize {
        // Fibonacci hashing.
        (first ^ second).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOTS.ilog2())
    }

    #[inline(always)]
    pub fn get(&mut self, key: Key) -> Option<usize> {
        match self.slots[Self::slot(key)] {
            (cached, value) if cached == key => Some(value),
            _ => self.search(key),
        }
    }

    #[cold]
    fn search(&mut self, key: Key) -> Option<usize> {
        self.all.get(&key).copied().inspect(|&value| self.slots[Self::slot(key)] = (key, value))
    }

    pub fn insert(&mut self, key: Key, value: usize) {
        self.all.insert(key, value);
        self.slots[Self::slot(key)] = (key, value);
    }
}
