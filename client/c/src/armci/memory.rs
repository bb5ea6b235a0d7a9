//! Allocation. Each rank has one heap for all groups' arrays, and one for its local buffers.

use std::alloc::Layout;
use std::ffi::{c_char, c_int, c_long, c_ulong};
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Mutex, Once};

use bytemuck::{Pod, Zeroable};
use weft::heap::{self, Chunk as _, Heap, HeapGuard, ReturningHeap};

use super::directory::Chunk;
use super::group::{Group, Handle};
use super::{Armci, amount, armci, array, state};
use crate::checkers::{self, Guarded, Quarantine};
use crate::runtime::{self, OrFail, fail, lock, say};

/// For ThreadSanitizer, a lock between a block's freeing and its next use by another thread.
const REUSE: u64 = u64::MAX;

#[derive(Default)]
pub struct Memory {
    arrays: ReturningHeap<ArrayChunk>,
    /// The chunks of arrays that have been returned, of which the other ranks have not been told.
    returned: Arc<Mutex<Vec<Chunk>>>,
    buffers: ReturningHeap<Guarded>,
    freed_arrays: Mutex<Quarantine>,
    freed_buffers: Mutex<Quarantine>,
}

struct ArrayChunk {
    registration: Guarded,
    returned: Arc<Mutex<Vec<Chunk>>>,
}

impl heap::Chunk for ArrayChunk {
    fn start(&self) -> *mut u8 {
        self.registration.start()
    }

    fn discard(self) {
        lock(&self.returned).push(Chunk::of(self.registration.window()));
        self.registration.discard();
    }
}

/// A member's part of an array.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Part {
    bytes: usize,
    /// 0 if it has no bytes, or no room for them.
    address: usize,
    chunk: Chunk,
}

impl Part {
    fn new(heap: &Heap<ArrayChunk>, bytes: usize, block: Option<*mut u8>) -> Self {
        let found = block.and_then(|block| Some((block, heap.locate(block)?.0)));
        found.map_or(Self { bytes, ..Self::zeroed() }, |(block, chunk)| Self {
            bytes,
            address: block.expose_provenance(),
            chunk: Chunk::of(chunk.registration.window()),
        })
    }

    fn has_failed(&self) -> bool {
        self.bytes > 0 && self.address == 0
    }
}

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(checkers::padded(bytes), 64).ok().filter(|_| bytes > 0)
}

/// Allocates from a heap that may `grow`, and says why the first time that fails.
fn allocate_or_grow<C: heap::Chunk + Send + 'static>(
    call: &str,
    heap: &mut HeapGuard<C>,
    bytes: usize,
    grow: impl Fn(Layout) -> weft::Result<C>,
) -> Option<*mut u8> {
    let mut cause = "no address space is that large".to_string();
    let mut grow = |layout| grow(layout).map_err(|error| cause = error.to_string()).ok();
    heap.note_growth();
    let block = layout(bytes).and_then(|layout| {
        heap.allocate_or_grow(layout, &mut grow).or_else(|| {
            let empty = Some(heap.take_empty_chunks()).filter(|all| !all.is_empty())?;
            empty.into_iter().for_each(C::discard);
            heap.allocate_or_grow(layout, &mut grow)
        })
    });
    if block.is_none() {
        let job = runtime::job(call);
        job.check().or_fail(call);
        static REPORT: Once = Once::new();
        REPORT.call_once(|| {
            say(format_args!("rank {}: {call}: no room for {bytes} bytes: {cause}", job.rank()))
        });
    }
    block
}

impl Armci {
    /// Each member's address of a new array, or nothing on any member.
    pub fn allocate(&self, call: &'static str, group: &Group, bytes: usize) -> Option<Vec<usize>> {
        let mut heap = self.memory.arrays.lock();
        let block = layout(bytes).and_then(|layout| heap.allocate(layout));
        let mut own = Part::new(&heap, bytes, block);
        drop(heap);
        let mut parts = group.gather(call, own);
        if parts.iter().any(Part::has_failed) {
            self.forget_returned_chunks(call, group);
            if own.has_failed() {
                let mut heap = self.memory.arrays.lock();
                let grow = |layout| {
                    let registration = Guarded::new(self.context.register_common(layout)?);
                    Ok(ArrayChunk { registration, returned: self.memory.returned.clone() })
                };
                let block = allocate_or_grow(call, &mut heap, bytes, grow);
                own = Part::new(&heap, bytes, block);
            }
            parts = group.gather(call, own);
        }
        if parts.iter().any(Part::has_failed) {
            self.memory.arrays.lock().free(with_exposed_provenance_mut(own.address));
            self.memory.arrays.lock().take_empty_chunks().into_iter().for_each(ArrayChunk::discard);
            self.forget_returned_chunks(call, group);
            return None;
        }
        checkers::thread::acquired(REUSE);
        if own.address != 0 {
            checkers::expose(with_exposed_provenance_mut(own.address), bytes);
        }
        for (member, part) in group.team.members().zip(&parts).filter(|(_, part)| part.bytes > 0) {
            self.add_chunk(call, member.rank, part.chunk);
        }
        Some(parts.iter().map(|part| part.address).collect())
    }

    /// Has the members unmap the chunks that any of them has given back to the system.
    fn forget_returned_chunks(&self, call: &'static str, group: &Group) {
        let rank = self.context.rank().0.into();
        let released: Vec<_> =
            lock(&self.memory.returned).drain(..).map(|chunk| Released { rank, chunk }).collect();
        for Released { rank, chunk } in group.team.all_gather_uneven(&released).or_fail(call) {
            self.directory.forget(weft::Rank(rank as u32), chunk);
        }
        self.barrier(call, group);
    }

    /// Frees this member's part of an array, once no member uses it.
    pub fn free(&self, call: &'static str, group: &Group, block: *mut u8) {
        self.barrier(call, group);
        if !block.is_null() && !free_block(&self.memory.arrays, &self.memory.freed_arrays, block) {
            fail(call, format_args!("{block:p} is not this rank's address of an array"));
        }
    }

    fn allocate_buffer(&self, call: &str, bytes: usize) -> Option<*mut u8> {
        let mut heap = self.memory.buffers.lock();
        let grow = |layout| self.context.register_aligned(layout).map(Guarded::new);
        let block = layout(bytes).and_then(|layout| heap.allocate(layout));
        let block = block.or_else(|| allocate_or_grow(call, &mut heap, bytes, grow));
        checkers::thread::acquired(REUSE);
        block.inspect(|&block| checkers::expose(block, bytes))
    }

    fn free_buffer(&self, block: *mut u8) -> bool {
        free_block(&self.memory.buffers, &self.memory.freed_buffers, block)
    }
}

/// Returns false if `block` is not one of the heap's.
fn free_block<C: heap::Chunk + Send + 'static>(
    heap: &ReturningHeap<C>,
    freed: &Mutex<Quarantine>,
    block: *mut u8,
) -> bool {
    checkers::thread::releasing(REUSE);
    let mut heap = heap.lock();
    if checkers::checks_memory() { lock(freed).free(&mut heap, block) } else { heap.free(block) }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Released {
    rank: u64,
    chunk: Chunk,
}

impl Drop for Memory {
    /// Programs treat local buffers like `malloc`'s, so those that are left stay mapped.
    fn drop(&mut self) {
        let mut buffers = self.buffers.lock();
        drop(buffers.take_empty_chunks());
        buffers.chunks().for_each(|chunk| std::mem::forget(chunk.window().clone()));
    }
}

/// # Safety
/// `bases` has an entry for each member.
unsafe fn malloc(
    call: &'static str,
    bases: *mut usize,
    bytes: c_long,
    group: Option<Handle>,
) -> c_int {
    let armci = armci(call);
    let group = armci.groups.or_world(call, group);
    // SAFETY: the array has an entry for each member.
    let bases = unsafe { array(call, "the array of addresses", bases, group.team.size()).as_mut() };
    let addresses = armci.allocate(call, &group, amount(call, "the size", bytes));
    bases.fill(0);
    let Some(addresses) = addresses else { return 1 };
    bases.copy_from_slice(&addresses);
    0
}

fn free(call: &'static str, block: *mut u8, group: Option<Handle>) -> c_int {
    if !runtime::is_over() {
        armci(call).free(call, &armci(call).groups.or_world(call, group), block);
    }
    0
}

profiled! { "P";
    fn ARMCI_Malloc(bases: *mut usize, bytes: c_long) -> c_int { malloc(CALL, bases, bytes, None) }
    fn ARMCI_Malloc_memdev(bases: *mut usize, bytes: c_long, _: *const c_char) -> c_int {
        malloc(CALL, bases, bytes, None)
    }
    fn ARMCI_Malloc_group(bases: *mut usize, bytes: c_long, group: Handle) -> c_int {
        malloc(CALL, bases, bytes, Some(group))
    }
    fn ARMCI_Malloc_group_memdev(
        bases: *mut usize, bytes: c_long, group: Handle, _: *const c_char
    ) -> c_int {
        malloc(CALL, bases, bytes, Some(group))
    }
    fn ARMCI_Free | ARMCI_Free_memdev(block: *mut u8) -> c_int { free(CALL, block, None) }
    fn ARMCI_Free_group(block: *mut u8, group: Handle) -> c_int { free(CALL, block, Some(group)) }

    fn ARMCI_Malloc_local(bytes: c_long) -> *mut u8 {
        let bytes = amount(CALL, "the size", bytes).max(1);
        armci(CALL).allocate_buffer(CALL, bytes).unwrap_or(null_mut())
    }
    fn ARMCI_Free_local(block: *mut u8) -> c_int {
        if !block.is_null() && state().is_some_and(|armci| !armci.free_buffer(block)) {
            fail(CALL, format_args!("{block:p} is not a buffer from ARMCI_Malloc_local"));
        }
        0
    }

    fn ARMCI_Access_begin | ARMCI_Access_end(_: *mut u8) { fence(Ordering::SeqCst) }
}

routines! {
    // Global Arrays takes its memory from `ARMCI_Malloc` when these hold.
    fn ARMCI_Uses_shm() -> c_int { 1 }
    fn ARMCI_Uses_shm_grp(_: Handle) -> c_int { 1 }
    // It is a hint for implementations whose heap cannot grow.
    fn ARMCI_Set_shm_limit(_: c_ulong) {}
    fn ARMCI_Copy(from: *mut u8, to: *mut u8, bytes: c_int) {
        let len = amount(CALL, "the size", bytes);
        let from = array(CALL, "the source", from, len).cast::<u8>();
        from.copy_to(array(CALL, "the destination", to, len).cast(), len)
    }
}
