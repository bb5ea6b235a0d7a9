//! A heap over a few growing chunks of memory.
//!
//! A segment for each allocation would exhaust a process's mappings, so C interfaces allocate from
//! a [`Heap`]. A block never straddles two chunks. The heap's choices depend on the calls alone,
//! never on addresses: ranks that make the same calls get the same offsets in the same chunks.

mod arena;
mod returning;
#[cfg(test)]
mod tests;

use std::alloc::Layout;

use arena::{Arena, GRANULE};
pub use returning::{HeapGuard, ReturningHeap};

/// The least length and alignment of a chunk.
const UNIT: usize = 2 << 20;
/// In a frugal heap a block of this length has a chunk to itself, of which rounding wastes under 5%.
const LARGE: usize = 48 << 20;
/// A frugal heap grows this far and 5% ahead of its blocks, and keeps this much in empty chunks.
const SPARE: usize = 30 << 20;

/// Memory that a [`Heap`] divides. The heap never touches it.
pub trait Chunk {
    /// The first byte.
    fn start(&self) -> *mut u8;

    /// Gives the memory back to the machine. Its contents are lost, wherever it is still mapped.
    fn discard(self)
    where
        Self: Sized,
    {
    }
}

/// Allocates blocks from chunks of type `C`, and asks for another chunk when they are full.
#[derive(Debug)]
pub struct Heap<C> {
    parts: Vec<Part<C>>,
    used: usize,
    is_frugal: bool,
    /// How many blocks have been freed.
    frees: u64,
}

#[derive(Debug)]
struct Part<C> {
    chunk: C,
    layout: Layout,
    arena: Arena,
    /// Whether it is for one large block.
    is_exclusive: bool,
    /// The heap's count of frees before the last one here.
    last_free: u64,
}

impl<C> Part<C> {
    /// Whether a frugal heap puts a block of `len` here. No small block may keep a large chunk.
    fn suits(&self, len: usize) -> bool {
        if self.is_exclusive { len > self.layout.size() / 2 } else { len < LARGE }
    }
}

impl<C> Default for Heap<C> {
    fn default() -> Self {
        Self::new()
    }
}

impl<C> Heap<C> {
    /// A heap with no chunks, which grows by half of its size at a time.
    pub const fn new() -> Self {
        Self { parts: Vec::new(), used: 0, is_frugal: false, frees: 0 }
    }

    /// A heap with no chunks, which grows at most 5% and 64 MiB beyond its blocks.
    pub const fn frugal() -> Self {
        Self { parts: Vec::new(), used: 0, is_frugal: true, frees: 0 }
    }

    /// Whether it was made by [`Self::frugal`].
    pub fn is_frugal(&self) -> bool {
        self.is_frugal
    }

    /// The bytes in blocks, each rounded up to a cache line.
    pub fn used(&self) -> usize {
        self.used
    }

    /// The chunks, oldest first.
    pub fn chunks(&self) -> impl Iterator<Item = &C> {
        self.parts.iter().map(|part| &part.chunk)
    }

    /// Gives up the chunks that hold no block.
    pub fn take_empty_chunks(&mut self) -> Vec<C> {
        self.parts.extract_if(.., |part| part.arena.is_empty()).map(|part| part.chunk).collect()
    }

    /// A predicate for the empty chunks beyond the [`SPARE`] bytes that a frugal heap keeps. It must
    /// be called on every part, in order.
    fn surplus(&self) -> impl FnMut(&Part<C>) -> bool + use<C> {
        let mut room = if self.is_frugal { SPARE } else { usize::MAX };
        move |part| {
            let is_kept = part.layout.size() <= room;
            room -= if part.arena.is_empty() && is_kept { part.layout.size() } else { 0 };
            part.arena.is_empty() && !is_kept
        }
    }

    fn has_surplus(&self) -> bool {
        self.parts.iter().any(self.surplus())
    }

    /// Gives up the surplus chunks that were empty before this count of `frees`.
    fn take_surplus(&mut self, frees: u64) -> Vec<C> {
        let mut is_surplus = self.surplus();
        let taken = self.parts.extract_if(.., |part| is_surplus(part) && part.last_free < frees);
        taken.map(|part| part.chunk).collect()
    }

    /// The length of the next chunk, which is for a block of `len`.
    fn growth(&self, len: usize) -> usize {
        let held: usize = self.parts.iter().map(|part| part.layout.size()).sum();
        if !self.is_frugal {
            return (held / 2).max(len).next_multiple_of(UNIT);
        } else if len >= LARGE {
            return len.next_multiple_of(UNIT);
        }
        let spare = (self.used / 20 + SPARE).saturating_sub(held - self.used);
        // Holes may have used up the allowance. Even then, small blocks must not take a chunk each.
        let least = if len <= held / 4096 { held / 128 } else { 0 };
        let blocks = ((held / 2).min(len + spare).max(least) / len).max(UNIT.div_ceil(len));
        (blocks * len).next_multiple_of(if spare >= 2 * UNIT { UNIT } else { 64 << 10 })
    }
}

impl<C: Chunk> Heap<C> {
    /// A block from the chunks that the heap has. A block of 0 bytes has an address of its own.
    pub fn allocate(&mut self, layout: Layout) -> Option<*mut u8> {
        let (len, align) = (block_len(layout.size())?, layout.align());
        let mut suitable = (self.parts.iter_mut())
            .filter(|part| part.layout.align() >= align && (!self.is_frugal || part.suits(len)));
        let block = suitable.find_map(|part| {
            Some(part.chunk.start().wrapping_add(part.arena.allocate(len, align)?))
        })?;
        self.used += len;
        Some(block)
    }

    /// As [`Self::allocate`], but if there is no room, asks `grow` for a chunk with a given layout.
    ///
    /// While `grow` has nothing, the requests halve, down to the least that holds the block.
    pub fn allocate_or_grow(
        &mut self,
        layout: Layout,
        mut grow: impl FnMut(Layout) -> Option<C>,
    ) -> Option<*mut u8> {
        if let Some(block) = self.allocate(layout) {
            return Some(block);
        }
        let block = block_len(layout.size())?;
        let (least, mut len) = (block.next_multiple_of(UNIT), self.growth(block));
        loop {
            let wanted = Layout::from_size_align(len, layout.align().max(UNIT)).ok()?;
            if let Some(chunk) = grow(wanted) {
                let (arena, is_exclusive) = (Arena::new(len, self.is_frugal), block >= LARGE);
                self.parts.push(Part { chunk, layout: wanted, arena, is_exclusive, last_free: 0 });
                return self.allocate(layout);
            }
            if len <= least {
                return None;
            }
            len = (len / 2).next_multiple_of(UNIT).max(least);
        }
    }

    /// The usable length of `block`, if it is one.
    pub fn block_len(&self, block: *const u8) -> Option<usize> {
        let (index, offset) = self.find(block)?;
        self.parts[index].arena.block_len(offset)
    }

    /// Frees `block`, or returns false if it is not one.
    pub fn free(&mut self, block: *const u8) -> bool {
        let Some((index, offset)) = self.find(block) else { return false };
        let Some(len) = self.parts[index].arena.free(offset) else { return false };
        self.parts[index].last_free = self.frees;
        (self.used, self.frees) = (self.used - len, self.frees + 1);
        true
    }

    /// Makes `block` hold `size` bytes, or returns false if it would have to move. In a frugal heap
    /// a large block moves when it shrinks to half.
    pub fn resize(&mut self, block: *const u8, size: usize) -> bool {
        let (Some((index, offset)), Some(len)) = (self.find(block), block_len(size)) else {
            return false;
        };
        if self.is_frugal && !self.parts[index].suits(len) {
            return false;
        }
        let old_len = self.parts[index].arena.resize(offset, len);
        old_len.map(|old_len| self.used = self.used - old_len + len).is_some()
    }

    /// The chunk that holds `address`, and the offset in it.
    pub fn locate(&self, address: *const u8) -> Option<(&C, usize)> {
        self.find(address).map(|(index, offset)| (&self.parts[index].chunk, offset))
    }

    fn find(&self, address: *const u8) -> Option<(usize, usize)> {
        self.parts.iter().enumerate().find_map(|(index, part)| {
            let offset = address.addr().wrapping_sub(part.chunk.start().addr());
            (offset < part.layout.size()).then_some((index, offset))
        })
    }
}

fn block_len(size: usize) -> Option<usize> {
    size.max(1).checked_next_multiple_of(GRANULE)
}
