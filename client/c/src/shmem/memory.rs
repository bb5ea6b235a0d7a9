//! The symmetric heap, and the queries about symmetric addresses.
//!
//! Every PE makes the same calls on its own [`Heap`], so blocks get the same offsets everywhere.

use std::alloc::Layout;
use std::fmt::Display;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use weft::heap::{Chunk, Heap};
use weft::{Job, Registration, SegmentId};

use super::symmetric::{Region, Remote, Target};
use super::team::TeamHandle;
use super::{Call, collective, settings, setup};
use crate::runtime::{self, OrFail, fail, lock};

/// Allowed beyond `SHMEM_SYMMETRIC_SIZE`, so that rounding up blocks does not count against it.
const SLACK: usize = 1 << 20;

static STATE: Mutex<State> = Mutex::new(State { heap: Heap::new(), limit: 0, chunks_made: 0 });

struct State {
    heap: Heap<SymmetricChunk>,
    limit: usize,
    chunks_made: usize,
}

struct SymmetricChunk {
    /// The same on every PE.
    number: usize,
    _region: Region,
    own: Registration,
}

impl Chunk for SymmetricChunk {
    fn start(&self) -> *mut u8 {
        self.own.start()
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
            let cause = own.err().filter(|_| first == pe.index());
            collective::sync_all(call);
            return Err(cause);
        }
        let own = own?;
        let start = own.start().addr();
        let region = Region::new(start..start + len, segments.into_iter().map(Some));
        Ok(Self { number, _region: region, own })
    }
}

/// Every PE calls this when an allocation gives NULL, and one has the cause. Only a job's first
/// failure is reported, since some programs try ever smaller sizes.
fn report_failure(job: &Job, size: usize, cause: Option<impl Display>, call: Call) {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    if let (false, Some(cause)) = (REPORTED.swap(true, Ordering::Relaxed), cause) {
        runtime::say(format_args!("PE {}: {call}: no room for {size} bytes: {cause}", job.rank()));
    }
}

impl State {
    fn allows(&self, job: &Job, more: usize, call: Call) -> bool {
        let allowed = self.heap.used().saturating_add(more) <= self.limit;
        if !allowed {
            settings::debug(format_args!("{call}: {more} more bytes pass SHMEM_SYMMETRIC_SIZE"));
            let cause =
                format!("SHMEM_SYMMETRIC_SIZE limits the heap to {} bytes", self.limit - SLACK);
            report_failure(job, more, (job.rank().0 == 0).then_some(cause), call);
        }
        allowed
    }

    fn allocate(
        &mut self,
        job: &Job,
        size: usize,
        alignment: usize,
        call: Call,
    ) -> Option<*mut u8> {
        let layout = Layout::from_size_align(size, alignment).ok()?;
        self.heap.allocate(layout).or_else(|| {
            // The empty chunks are too small. Their memory returns once every neighbour has unmapped it.
            if !self.heap.take_empty_chunks().is_empty() {
                collective::sync_all(call);
            }
            self.chunks_made += 1;
            let mut cause = None;
            let grow = |layout| {
                SymmetricChunk::new(job, layout, self.chunks_made, call)
                    .map_err(|it| cause = it)
                    .ok()
            };
            let block = self.heap.allocate_or_grow(layout, grow);
            if block.is_none() {
                report_failure(job, size, cause, call);
            }
            block
        })
    }

    /// A barrier that checks that every PE names the same block. Returns the block's length and the
    /// greatest `size`.
    fn agree_on_block(&self, job: &Job, block: *mut u8, size: usize, call: Call) -> (usize, usize) {
        let Some((len, (chunk, offset))) = self.heap.block_len(block).zip(self.heap.locate(block))
        else {
            fail(call, format_args!("{block:p} is not an allocated block of the symmetric heap"));
        };
        let place = [chunk.number, offset];
        let [number, greatest_offset, size] =
            barrier_with_max(job, [chunk.number, offset, size], call);
        if place != [number, greatest_offset] {
            fail(call, format_args!("another PE passed a different block than {block:p}"));
        }
        (len, size)
    }
}

/// A barrier that gives the greatest of each value.
fn barrier_with_max<const N: usize>(job: &Job, values: [usize; N], call: Call) -> [usize; N] {
    job.quiet().or_fail(call);
    collective::greatest(job.world(), values, call)
}

pub fn set_limit(size: usize) {
    lock(&STATE).limit = size.saturating_add(SLACK);
}

pub fn release_all() {
    lock(&STATE).heap = Heap::new();
}

pub fn malloc(size: usize, call: Call) -> *mut u8 {
    align(1, size, call)
}

/// All of the heap serves atomics and signals equally well.
pub fn malloc_with_hints(size: usize, _hints: i64, call: Call) -> *mut u8 {
    malloc(size, call)
}

pub fn align(alignment: usize, size: usize, call: Call) -> *mut u8 {
    let job = setup::job(call);
    if size == 0 {
        return null_mut();
    }
    // PEs that ask for different sizes all get the greatest, which keeps the heap symmetric.
    let bad_alignment = !alignment.is_power_of_two();
    let [alignment, size, bad_alignment] =
        barrier_with_max(job, [alignment, size, bad_alignment.into()], call);
    let mut state = lock(&STATE);
    if bad_alignment != 0 || !state.allows(job, size, call) {
        return null_mut();
    }
    state.allocate(job, size, alignment, call).unwrap_or_default()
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
    let (job, mut state) = (setup::job(call), lock(&STATE));
    let (old_len, size) = state.agree_on_block(job, block, size, call);
    if size > old_len && !state.allows(job, size - old_len, call) {
        return null_mut();
    }
    if state.heap.resize(block, size) {
        return block;
    }
    let Some(moved) = state.allocate(job, size, 1, call) else { return null_mut() };
    // SAFETY: a block moves only to grow, and no PE uses either before the barrier.
    unsafe { moved.copy_from_nonoverlapping(block, old_len) };
    state.heap.free(block);
    collective::sync_all(call);
    moved
}

pub fn free(block: *mut u8, call: Call) {
    if !block.is_null() && !runtime::is_over() {
        let (job, mut state) = (setup::job(call), lock(&STATE));
        state.agree_on_block(job, block, 0, call);
        state.heap.free(block);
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

pub fn cache_line(_: *mut u8, _: Call) {}
