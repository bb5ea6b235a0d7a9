//! A heap that gives its empty chunks back to the machine.
//!
//! It does so at once, until the program has asked for memory again right afterwards. From then on a
//! chunk stays for a while, so that a loop of allocating and freeing costs no system calls.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use super::{Chunk, Heap};
use crate::mutex::lock;

/// While the program allocates and frees in a loop, an empty chunk stays for one to two times this.
const PATIENCE: Duration = Duration::from_secs(1);

/// A [`Heap`] under a lock, whose surplus is returned, if need be by a short-lived thread.
pub struct ReturningHeap<C>(Arc<Mutex<State<C>>>);

struct State<C> {
    heap: Heap<C>,
    returned_before: u64,
    last_return: Option<Instant>,
    is_in_loop: bool,
    has_timer: bool,
}

/// The locked heap. No chunk is returned behind its holder's back.
pub struct HeapGuard<'a, C> {
    state: MutexGuard<'a, State<C>>,
    shared: &'a Arc<Mutex<State<C>>>,
}

impl<C> ReturningHeap<C> {
    /// Only a [frugal](Heap::frugal) heap has a surplus.
    pub fn new(heap: Heap<C>) -> Self {
        let (returned_before, last_return, is_in_loop, has_timer) = Default::default();
        Self(Arc::new(State { heap, returned_before, last_return, is_in_loop, has_timer }.into()))
    }

    /// Locks it.
    pub fn lock(&self) -> HeapGuard<'_, C> {
        HeapGuard { state: lock(&self.0), shared: &self.0 }
    }
}

impl<C> Default for ReturningHeap<C> {
    fn default() -> Self {
        Self::new(Heap::frugal())
    }
}

impl<C: Chunk> State<C> {
    fn return_before(&mut self, frees: u64) {
        self.returned_before = self.returned_before.max(frees);
        for chunk in self.heap.take_surplus(frees) {
            chunk.discard();
            self.last_return = Some(Instant::now());
        }
    }
}

impl<C: Chunk + Send + 'static> HeapGuard<'_, C> {
    /// As [`Heap::free`], and sees to the return of a chunk that this leaves empty.
    pub fn free(&mut self, block: *const u8) -> bool {
        let (state, shared) = (&mut *self.state, self.shared);
        let is_freed = state.heap.free(block);
        if !state.has_timer && state.heap.has_surplus() {
            let frees = state.heap.frees;
            let start = || {
                let shared = Arc::downgrade(shared);
                crate::threads::spawn("weft-heap", move || run_timer(&shared, frees))
            };
            state.has_timer = state.is_in_loop && start().is_ok();
            if !state.has_timer {
                state.return_before(frees);
            }
        }
        is_freed
    }

    /// Notes that the heap is about to grow.
    pub fn note_growth(&mut self) {
        self.state.is_in_loop |= self.state.last_return.is_some_and(|at| at.elapsed() < PATIENCE);
    }

    /// The surplus that was empty before this count of frees has gone. Ranks whose heaps must stay
    /// alike pass the greatest of their counts to [`Self::return_before`], before each change.
    pub fn returned_before(&self) -> u64 {
        self.state.returned_before
    }

    /// Returns the surplus that was empty before this count of `frees`.
    #[inline]
    pub fn return_before(&mut self, frees: u64) {
        if frees > self.state.returned_before {
            self.state.return_before(frees);
        }
    }
}

fn run_timer<C: Chunk>(shared: &Weak<Mutex<State<C>>>, mut frees: u64) {
    loop {
        std::thread::sleep(PATIENCE);
        let Some(shared) = shared.upgrade() else { return };
        let state = &mut *lock(&shared);
        state.return_before(frees);
        (frees, state.has_timer) = (state.heap.frees, state.heap.has_surplus());
        if !state.has_timer {
            return;
        }
    }
}

impl<C> Deref for HeapGuard<'_, C> {
    type Target = Heap<C>;

    fn deref(&self) -> &Heap<C> {
        &self.state.heap
    }
}

impl<C> DerefMut for HeapGuard<'_, C> {
    fn deref_mut(&mut self) -> &mut Heap<C> {
        &mut self.state.heap
    }
}
