//! Shows a memory checker the blocks of Weft's heaps.
//!
//! All of a chunk is poisoned, but for the bytes that the program has asked for. Each block has a red
//! zone after those, and a freed block is not used again at once.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Mutex;

use derive_more::Deref;
use weft::Registration;
use weft::heap::{Chunk, HeapGuard};
use weft::process::lock;

use super::address::sanitizer;
use super::checks_memory;
use super::memcheck::Request;

const RED_ZONE: usize = 256;
/// The bytes of freed blocks that each heap holds back.
const QUARANTINE: usize = 16 << 20;

/// The start and length of what is exposed. These pointers also keep a block that the program never
/// frees out of valgrind's leak check: it ends with the job.
static BLOCKS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// What to allocate for a block of `size`.
#[inline]
pub fn padded(size: usize) -> usize {
    if checks_memory() && size > 0 { size.saturating_add(RED_ZONE) } else { size }
}

/// The inverse of [`padded`].
#[inline]
pub fn unpadded(size: usize) -> usize {
    if checks_memory() { size.saturating_sub(RED_ZONE) } else { size }
}

/// Lets the program use the first `size` bytes of `block`, and no more.
#[inline]
pub fn expose(block: *mut u8, size: usize) {
    if checks_memory() {
        conceal(block.addr());
        lock(&BLOCKS).insert(block.addr(), size);
        Request::Allocated.send(block.addr(), size);
        sanitizer().inspect(|it| (it.unpoison)(block.addr(), size));
    }
}

/// How much of `block` is exposed, under a checker.
pub fn exposed_len(block: *mut u8) -> Option<usize> {
    checks_memory().then(|| lock(&BLOCKS).get(&block.addr()).copied())?
}

fn conceal(start: usize) {
    if let Some(len) = lock(&BLOCKS).remove(&start) {
        Request::Freed.send(start, 0);
        sanitizer().inspect(|it| (it.poison)(start, len.next_multiple_of(8)));
    }
}

/// Has the checker report an access to `len` bytes at `start`, if they are not all exposed.
pub fn check_access(start: *const u8, len: usize, is_write: bool) {
    let (start, end) = (start.addr(), start.addr().saturating_add(len));
    let block_end = lock(&BLOCKS).range(..=start).next_back().map_or(0, |(start, len)| start + len);
    // The tools describe an access by its first byte, so they are shown what lies beyond the block.
    let first_bad = block_end.max(start);
    if first_bad < end {
        let len = (end - first_bad).min(RED_ZONE);
        Request::CheckAccessible.send(first_bad, len);
        if let Some(sanitizer) = sanitizer() {
            (if is_write { sanitizer.check_store } else { sanitizer.check_load })(first_bad, len);
        }
    }
}

/// A chunk that is poisoned for as long as it belongs to a heap.
#[derive(Deref)]
pub struct Guarded {
    /// First, since the addresses may be another mapping's once the registration is gone.
    _poison: Option<Poison>,
    #[deref]
    registration: Registration,
}

struct Poison(Range<usize>);

impl Guarded {
    pub fn new(registration: Registration) -> Self {
        let (start, len) = (registration.start().addr(), registration.window().size());
        let poison = checks_memory().then(|| {
            Request::MakeInaccessible.send(start, len);
            if let Some(sanitizer) = sanitizer() {
                (sanitizer.poison)(start, len);
                (sanitizer.add_roots)(start, len);
            }
            Poison(start..start + len)
        });
        Self { _poison: poison, registration }
    }
}

impl Chunk for Guarded {
    fn start(&self) -> *mut u8 {
        self.registration.start()
    }

    fn discard(self) {
        drop(self._poison);
        self.registration.discard();
    }
}

impl Drop for Poison {
    fn drop(&mut self) {
        let (start, len) = (self.0.start, self.0.len());
        let left: Vec<_> = lock(&BLOCKS).range(self.0.clone()).map(|(&start, _)| start).collect();
        left.into_iter().for_each(conceal);
        Request::MakeDefined.send(start, len);
        if let Some(sanitizer) = sanitizer() {
            (sanitizer.unpoison)(start, len);
            (sanitizer.remove_roots)(start, len);
        }
    }
}

/// The freed blocks that a heap holds back, oldest first. Equal calls free equal blocks.
pub struct Quarantine {
    /// 0 if it holds none back.
    capacity: usize,
    order: VecDeque<usize>,
    lens: BTreeMap<usize, usize>,
    bytes: usize,
}

impl Default for Quarantine {
    fn default() -> Self {
        Self::new(checks_memory())
    }
}

impl Quarantine {
    pub fn new(is_on: bool) -> Self {
        let (order, lens, bytes) = Default::default();
        Self { capacity: if is_on { QUARANTINE } else { 0 }, order, lens, bytes }
    }

    /// The bytes of `heap` that the program has not asked for, at most.
    pub fn overhead(&self) -> usize {
        // Red zones for 64 Ki blocks.
        2 * self.capacity
    }

    #[inline]
    pub fn holds(&self, block: *const u8) -> bool {
        self.bytes > 0 && self.lens.contains_key(&block.addr())
    }

    /// Frees `block` sooner or later, or returns false if it is not one.
    #[inline]
    pub fn free<C: Chunk + Send + 'static>(
        &mut self,
        heap: &mut HeapGuard<C>,
        block: *mut u8,
    ) -> bool {
        if checks_memory() {
            conceal(block.addr());
        }
        if self.capacity == 0 { heap.free(block) } else { self.hold(heap, block) }
    }

    #[cold]
    fn hold<C: Chunk + Send + 'static>(&mut self, heap: &mut HeapGuard<C>, block: *mut u8) -> bool {
        let Some(len) = heap.block_len(block).filter(|_| !self.holds(block)) else { return false };
        if len > self.capacity {
            return heap.free(block);
        }
        self.order.push_back(block.addr());
        self.lens.insert(block.addr(), len);
        self.bytes += len;
        while self.bytes > self.capacity
            && let Some(oldest) = self.order.pop_front()
        {
            self.bytes -= self.lens.remove(&oldest).unwrap_or(0);
            heap.free(std::ptr::without_provenance(oldest));
        }
        true
    }
}
