//! The symmetric heap, and the queries about symmetric addresses.
//!
//! Every PE makes the same calls on its own heap, so blocks get the same offsets everywhere. A PE
//! may return empty chunks at any time, so each call first agrees on which have gone.

use std::alloc::Layout;
use std::fmt::Display;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use weft::heap::{Chunk, HeapGuard, ReturningHeap};
use weft::{Job, SegmentId};

use super::context::{self, ContextHandle};
use super::symmetric::{Region, Remote, Target};
use super::team::TeamHandle;
use super::{Call, collective, settings, setup};
use crate::checkers::{self, Guarded, Quarantine};
use crate::runtime::{self, OrFail, fail, lock};

/// Allowed beyond `SHMEM_SYMMETRIC_SIZE`, so that rounding up blocks does not count against it.
const SLACK: usize = 1 << 20;

/// Present from initialization until finalization.
static STATE: Mutex<Option<(ReturningHeap<SymmetricChunk>, Counts)>> = Mutex::new(None);

struct Counts {
    limit: usize,
    chunks_made: usize,
    /// On in every PE if any runs under a memory checker.
    freed: Quarantine,
}

/// The heap, during one call.
struct State<'a> {
    heap: HeapGuard<'a, SymmetricChunk>,
    counts: &'a mut Counts,
    job: &'static Job,
    call: Call,
}

fn with_state<T>(call: Call, work: impl FnOnce(State) -> T) -> T {
    let (job, mut state) = (setup::job(call), lock(&STATE));
    let Some((heap, counts)) = &mut *state else { runtime::not_initialized(call) };
    work(State { heap: heap.lock(), counts, job, call })
}

struct SymmetricChunk {
    /// The same on every PE.
    number: usize,
    _region: Region,
    own: Guarded,
}

impl Chunk for SymmetricChunk {
    fn start(&self) -> *mut u8 {
        self.own.start()
    }

    fn discard(self) {
        drop(self._region);
        self.own.discard();
    }
}

impl SymmetricChunk {
    /// Collective: every PE gets a chunk, or none does. The first PE that has failed gets the cause.
    fn new(
        job: &Job,
        layout: Layout,
        number: usize,
        call: Call,
    ) -> Result<Self, Option<weft::Error>> {
        let own = job.register_aligned(layout);
        let (pe, len) = (job.rank(), layout.size());
        match &own {
            Ok(_) => {
                settings::debug(format_args!("PE {pe}: {call}: adding {len} bytes to the heap"))
            }
            Err(error) => settings::debug(format_args!("PE {pe}: {call}: {error}")),
        }
        let none = SegmentId::QUEUE;
        let own_segment = own.as_ref().map_or(none, |own| own.window().segment());
        let segments = job.world().all_gather_value(own_segment).or_fail(call);
        if let Some(first) = segments.iter().position(|&segment| segment == none) {
            let cause = own.map(Chunk::discard).err().filter(|_| first == pe.index());
            collective::sync_all(call);
            return Err(cause);
        }
        let own = Guarded::new(own?);
        let (start, is_checked) = (own.start().addr(), checkers::checks_memory());
        let region = Region::new(start..start + len, segments.into_iter().map(Some), is_checked);
        Ok(Self { number, _region: region, own })
    }
}

impl State<'_> {
    /// Every PE calls this when an allocation gives NULL, and one has the cause. Only a job's first
    /// failure is reported, since some programs try ever smaller sizes.
    fn report_failure(&self, size: usize, cause: Option<impl Display>) {
        static REPORTED: AtomicBool = AtomicBool::new(false);
        if let (false, Some(cause)) = (REPORTED.swap(true, Ordering::Relaxed), cause) {
            let (pe, call) = (self.job.rank(), self.call);
            runtime::say(format_args!("PE {pe}: {call}: no room for {size} bytes: {cause}"));
        }
    }

    fn allows(&self, more: usize) -> bool {
        let allowed = self.heap.used().saturating_add(more)
            <= self.counts.limit.saturating_add(self.counts.freed.overhead());
        if !allowed {
            let call = self.call;
            settings::debug(format_args!("{call}: {more} more bytes pass SHMEM_SYMMETRIC_SIZE"));
            let cause = format!(
                "SHMEM_SYMMETRIC_SIZE limits the heap to {} bytes",
                self.counts.limit - SLACK
            );
            self.report_failure(more, (self.job.rank().0 == 0).then_some(cause));
        }
        allowed
    }

    fn allocate(&mut self, size: usize, alignment: usize) -> Option<*mut u8> {
        let layout = Layout::from_size_align(size, alignment).ok()?;
        self.heap.allocate(layout).or_else(|| self.grow(layout))
    }

    #[cold]
    fn grow(&mut self, layout: Layout) -> Option<*mut u8> {
        self.heap.note_growth();
        // Release 0.1 gives up the empty chunks first. A frugal heap does so only if there is no room.
        if !self.heap.is_frugal() {
            self.discard_empty_chunks();
        }
        loop {
            self.counts.chunks_made += 1;
            let (number, mut cause) = (self.counts.chunks_made, None);
            let grow = |layout| {
                SymmetricChunk::new(self.job, layout, number, self.call)
                    .map_err(|it| cause = it)
                    .ok()
            };
            if let Some(block) = self.heap.allocate_or_grow(layout, grow) {
                return Some(block);
            } else if !self.discard_empty_chunks() {
                self.report_failure(layout.size(), cause);
                return None;
            }
        }
    }

    /// Returns whether there were any, once every PE has given up its own.
    fn discard_empty_chunks(&mut self) -> bool {
        let empty = self.heap.take_empty_chunks();
        if empty.is_empty() {
            return false;
        }
        empty.into_iter().for_each(Chunk::discard);
        collective::sync_all(self.call);
        true
    }

    /// A barrier that gives the greatest of two values, and agrees on the chunks that have been
    /// returned. A round's cache line has room for no more than these three words.
    fn agree(&mut self, [first, second]: [usize; 2]) -> [usize; 2] {
        let returned = self.heap.returned_before() as usize;
        let [first, second, returned] = self.barrier_with_max([first, second, returned]);
        self.heap.return_before(returned as u64);
        [first, second]
    }

    /// A barrier that gives the greatest size and alignment, unless some PE's is no power of two.
    fn agree_on_layout(&mut self, size: usize, alignment: usize) -> Option<[usize; 2]> {
        let is_bad = !alignment.is_power_of_two();
        if self.heap.is_frugal() {
            let agreed = self.agree([size, if is_bad { usize::MAX } else { alignment }]);
            return Some(agreed).filter(|[_, alignment]| alignment.is_power_of_two());
        }
        let [alignment, size, is_bad] = self.barrier_with_max([alignment, size, is_bad.into()]);
        (is_bad == 0).then_some([size, alignment])
    }

    /// A barrier that checks that every PE names the same block. Returns the block's length and the
    /// greatest `size`.
    fn agree_on_block(&mut self, block: *mut u8, size: usize) -> (usize, usize) {
        let len = self.heap.block_len(block).filter(|_| !self.counts.freed.holds(block));
        let Some((len, (chunk, offset))) = len.zip(self.heap.locate(block)) else {
            fail(
                self.call,
                format_args!("{block:p} is not an allocated block of the symmetric heap"),
            );
        };
        let number = chunk.number;
        let (is_same, size) = if self.heap.is_frugal() {
            // No chunk with several blocks comes near 1 TiB.
            let place = number << 40 | offset;
            let [greatest, size] = self.agree([place, size]);
            (greatest == place, size)
        } else {
            let [greatest @ .., size] = self.barrier_with_max([number, offset, size]);
            (greatest == [number, offset], size)
        };
        if !is_same {
            fail(self.call, format_args!("another PE passed a different block than {block:p}"));
        }
        (len, size)
    }

    /// A barrier that gives the greatest of each value.
    fn barrier_with_max(&self, values: [usize; 3]) -> [usize; 3] {
        context::quiet(ContextHandle::DEFAULT, self.call);
        collective::greatest(self.job.world(), values, self.call)
    }
}

/// Starts an empty heap, whose blocks may take `size` bytes.
pub fn init(job: &Job, size: usize, call: Call) {
    let heap = job.new_symmetric_heap();
    // A job with release 0.1 has no quarantine, since that release would not join this collective.
    let is_checked = heap.is_frugal()
        && collective::greatest(job.world(), [checkers::checks_memory().into()], call) != [0];
    let freed = Quarantine::new(is_checked);
    let counts = Counts { limit: size.saturating_add(SLACK), chunks_made: 0, freed };
    *lock(&STATE) = Some((ReturningHeap::new(heap), counts));
}

pub fn release_all() {
    *lock(&STATE) = None;
}

pub fn malloc(size: usize, call: Call) -> *mut u8 {
    align(1, size, call)
}

pub fn align(alignment: usize, size: usize, call: Call) -> *mut u8 {
    with_state(call, |mut state| {
        if size == 0 {
            return None;
        }
        // PEs that ask for different sizes all get the greatest, which keeps the heap symmetric.
        // So all get the red zone that one of them wants.
        let [size, alignment] = state.agree_on_layout(checkers::padded(size), alignment)?;
        let block = state.allows(size).then(|| state.allocate(size, alignment));
        block?.inspect(|&block| checkers::expose(block, checkers::unpadded(size)))
    })
    .unwrap_or_default()
}

pub fn calloc(count: usize, size: usize, call: Call) -> *mut u8 {
    let block = malloc(count.saturating_mul(size), call);
    if !block.is_null() {
        // SAFETY: the block is that long, and no PE uses it before the barrier.
        unsafe { block.write_bytes(0, count * size) };
        collective::sync_all(call);
    }
    block
}

pub fn realloc(block: *mut u8, size: usize, call: Call) -> *mut u8 {
    if block.is_null() {
        return malloc(size, call);
    }
    if size == 0 {
        free(block, call);
        return null_mut();
    }
    with_state(call, |mut state| {
        let (old_len, size) = state.agree_on_block(block, checkers::padded(size));
        if size > old_len && !state.allows(size - old_len) {
            return null_mut();
        }
        let exposed = |block| (checkers::expose(block, checkers::unpadded(size)), block).1;
        if state.heap.resize(block, size) {
            return exposed(block);
        }
        let Some(moved) = state.allocate(size, 1) else {
            return if size <= old_len { exposed(block) } else { null_mut() };
        };
        let kept = checkers::exposed_len(block).unwrap_or(old_len).min(checkers::unpadded(size));
        // SAFETY: both blocks are that long, and no PE uses either before the barrier.
        unsafe { exposed(moved).copy_from_nonoverlapping(block, kept) };
        state.counts.freed.free(&mut state.heap, block);
        collective::sync_all(call);
        moved
    })
}

pub fn free(block: *mut u8, call: Call) {
    if !block.is_null() && !runtime::is_over() {
        with_state(call, |mut state| {
            state.agree_on_block(block, 0);
            state.counts.freed.free(&mut state.heap, block);
        })
    }
}

pub fn addr_accessible(address: *const u8, pe: i32, call: Call) -> i32 {
    (Remote::new(address, pe).find(call).is_ok() && !super::mpmd::lacks(pe, address)).into()
}

pub fn ptr(address: *const u8, pe: i32, call: Call) -> *mut u8 {
    match Remote::new(address, pe).find(call) {
        _ if super::mpmd::lacks(pe, address) => null_mut(),
        Ok(Target::Segment(place)) => place.as_ptr().unwrap_or_default(),
        Ok(Target::Constant(_)) => address.cast_mut(),
        Err(_) => null_mut(),
    }
}

pub fn team_ptr(team: TeamHandle, address: *const u8, pe: i32, call: Call) -> *mut u8 {
    let rank = team.get(call).and_then(|team| team.rank(pe as usize));
    rank.map_or(null_mut(), |rank| ptr(address, rank.0 as i32, call))
}

/// The caches are coherent, so there is nothing to manage.
pub fn cache(_: Call) {}
