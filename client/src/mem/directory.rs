//! From an address to a window, for the C interfaces, whose programs name memory by address.
//!
//! Every operation looks here, so reading takes no lock. An entry that is removed gives up its
//! value but stays allocated, since a reader of another address may be passing through it. It
//! serves the next range that starts at the same address.

use std::cell::UnsafeCell;
use std::collections::LinkedList;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use super::window::{Shortcut, Window};
use crate::mutex::lock;

/// The addresses that share a hint. A heap's chunks are aligned to this.
const HINT_SPAN: usize = 2 << 20;

/// Maps disjoint ranges of addresses to a `T` each. With `HINTS`, a look-up usually needs no search.
pub struct Directory<T, const HINTS: usize = 0> {
    /// The entry in which an address of each span was last found.
    hints: [Link<T>; HINTS],
    newest: Link<T>,
    /// Every entry that there has been, at a fixed address. Whoever changes the chain holds this lock.
    entries: Mutex<LinkedList<Entry<T>>>,
}

struct Entry<T> {
    start: usize,
    /// 0 once it is removed.
    len: AtomicUsize,
    older: Link<T>,
    value: UnsafeCell<T>,
}

/// Null, or one of the directory's entries.
struct Link<T>(AtomicPtr<Entry<T>>);

// SAFETY: a value is written only while its entry is removed, which rules out readers of it.
unsafe impl<T: Send + Sync, const HINTS: usize> Sync for Directory<T, HINTS> {}

impl<T> Link<T> {
    #[inline(always)]
    fn get(&self) -> Option<&Entry<T>> {
        // SAFETY: the directory keeps every entry for as long as it has links.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    fn set(&self, entry: Option<&Entry<T>>) {
        self.0.store(entry.map_or(null_mut(), |it| (&raw const *it).cast_mut()), Ordering::Release)
    }
}

impl<T> Entry<T> {
    #[inline(always)]
    fn locate(&self, address: usize) -> Option<(&T, usize)> {
        let offset = address.wrapping_sub(self.start);
        // SAFETY: a range is not removed while any thread uses an address in it.
        (offset < self.len.load(Ordering::Acquire)).then(|| (unsafe { &*self.value.get() }, offset))
    }
}

impl<T: Default, const HINTS: usize> Directory<T, HINTS> {
    /// It has no entries, and as a `static` takes no room in the file.
    pub const fn empty() -> Self {
        let hints = [const { Link(AtomicPtr::new(null_mut())) }; HINTS];
        Self {
            hints,
            newest: Link(AtomicPtr::new(null_mut())),
            entries: Mutex::new(LinkedList::new()),
        }
    }

    /// As [`Self::find`], but only if a hint leads there.
    #[inline(always)]
    pub fn hinted(&self, address: usize) -> Option<(&T, usize)> {
        self.hints[(address / HINT_SPAN).checked_rem(HINTS)?].get()?.locate(address)
    }

    /// The value of the range that holds `address`, and the offset in that range.
    #[inline(always)]
    pub fn find(&self, address: usize) -> Option<(&T, usize)> {
        let mut entry = self.newest.get()?;
        loop {
            if let Some(found) = entry.locate(address) {
                if let Some(hint) = (address / HINT_SPAN).checked_rem(HINTS) {
                    self.hints[hint].set(Some(entry));
                }
                return Some(found);
            }
            entry = entry.older.get()?;
        }
    }

    /// Enters `range`, which is not empty and overlaps no other.
    pub fn insert(&self, range: Range<usize>, value: T) {
        let mut entries = lock(&self.entries);
        let is_spare =
            |it: &&Entry<T>| it.start == range.start && it.len.load(Ordering::Relaxed) == 0;
        if let Some(entry) = entries.iter().find(is_spare) {
            // SAFETY: no reader gets to the value while the length is 0.
            unsafe { *entry.value.get() = value };
            entry.older.set(self.newest.get());
            entry.len.store(range.len(), Ordering::Release);
            return self.newest.set(Some(entry));
        }
        let (len, older) = (range.len().into(), Link(self.newest.0.load(Ordering::Relaxed).into()));
        entries.push_back(Entry { start: range.start, len, older, value: value.into() });
        self.newest.set(entries.back());
    }

    /// Removes the ranges that overlap `range`, and drops their values.
    ///
    /// # Safety
    /// No thread may be looking up an address in them, or hold a reference to their values.
    pub unsafe fn remove(&self, range: Range<usize>) {
        let (_entries, mut link) = (lock(&self.entries), &self.newest);
        while let Some(entry) = link.get() {
            if entry.start < range.end
                && range.start < entry.start + entry.len.load(Ordering::Relaxed)
            {
                entry.len.store(0, Ordering::Release);
                link.set(entry.older.get());
                // SAFETY: the caller rules out present readers, and later ones find the length 0.
                unsafe { *entry.value.get() = T::default() };
            } else {
                link = &entry.older;
            }
        }
    }
}

/// A window that is opened at its first use, since most pairs of ranks never need one.
#[derive(Default)]
#[repr(C)]
pub struct LazyWindow {
    /// Leads to the window once that is open. It comes first, for GASNet's header.
    pub shortcut: Shortcut,
    window: OnceLock<Box<Window>>,
}

impl LazyWindow {
    /// The window, if it is open.
    #[inline(always)]
    pub fn get(&self) -> Option<&Window> {
        self.window.get().map(|window| &**window)
    }

    /// The window, from `open` at the first call. The shortcut covers its bytes in `part`.
    #[inline]
    pub fn get_or_open(&self, part: Range<usize>, open: impl FnOnce() -> Window) -> &Window {
        self.window.get_or_init(|| {
            let window = Box::new(open());
            // SAFETY: this is the shortcut's one window, and the two are dropped together.
            unsafe { self.shortcut.open_part(&window, part) };
            window
        })
    }
}
