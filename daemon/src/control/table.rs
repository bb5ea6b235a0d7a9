//! A slab whose keys are never used twice, so that a late event cannot reach a successor.

use slab::Slab;

const INDEX_BITS: u32 = 24;

/// The name of an entry. Later entries have greater keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub u64);

impl Key {
    /// Counts the table's entries from 1.
    pub fn serial(self) -> u64 {
        self.0 >> INDEX_BITS
    }

    fn index(self) -> usize {
        (self.0 % (1 << INDEX_BITS)) as usize
    }
}

pub struct Table<T> {
    entries: Slab<(Key, T)>,
    serial: u64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: Slab::new(), serial: 0 }
    }
}

impl<T> Table<T> {
    /// The key that the next entry will get.
    pub fn next_key(&self) -> Key {
        Key((self.serial + 1) << INDEX_BITS | self.entries.vacant_key() as u64)
    }

    pub fn insert(&mut self, value: T) -> Key {
        let key = self.next_key();
        self.serial += 1;
        self.entries.insert((key, value));
        key
    }

    pub fn get(&self, key: Key) -> Option<&T> {
        self.entries.get(key.index()).filter(|entry| entry.0 == key).map(|entry| &entry.1)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.entries.get_mut(key.index()).filter(|entry| entry.0 == key).map(|entry| &mut entry.1)
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        Some(self.entries.remove(key.index()).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        self.entries.iter().map(|(_, (key, value))| (*key, value))
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }
}
