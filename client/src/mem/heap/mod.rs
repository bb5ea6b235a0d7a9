//! A heap over a few geometrically growing chunks of memory.
//!
//! A segment for each allocation would exhaust a process's mappings, so C interfaces allocate from
//! a [`Heap`]. A block never straddles two chunks. The heap's choices depend on the calls alone,
//! never on addresses: ranks that make the same calls get the same offsets in the same chunks.

mod arena;
#[cfg(test)]
mod tests;

use std::alloc::Layout;

use arena::{Arena, GRANULE};

/// The least length and alignment of a chunk.
const UNIT: usize = 2 << 20;

/// Memory that a [`Heap`] divides. The heap never touches it.
pub trait Chunk {
    /// The first byte.
    fn start(&self) -> *mut u8;
}

/// Allocates blocks from chunks of type `C`, and asks for another chunk when they are full.
#[derive(Debug)]
pub struct Heap<C> {
    parts: Vec<Part<C>>,
    used: usize,
}

#[derive(Debug)]
struct Part<C> {
    chunk: C,
    layout: Layout,
    arena: Arena,
}

impl<C> Default for Heap<C> {
    fn default() -> Self {
        Self::new()
    }
}

impl<C> Heap<C> {
    /// A heap with no chunks.
    pub const fn new() -> Self {
        Self { parts: Vec::new(), used: 0 }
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
}

impl<C: Chunk> Heap<C> {
    /// A block from the chunks that the heap has. A block of 0 bytes has an address of its own.
    pub fn allocate(&mut self, layout: Layout) -> Option<*mut u8> {
        let (len, align) = (block_len(layout.size())?, layout.align());
        let mut suitable = self.parts.iter_mut().filter(|part| part.layout.align() >= align);
        let block = suitable.find_map(|part| {
            Some(part.chunk.start().wrapping_add(part.arena.allocate(len, align)?))
        })?;
        self.used += len;
        Some(block)
    }

    /// As [`Self::allocate`], but if there is no room, asks `grow` for a chunk with a given layout.
    ///
    /// The first request is for half of what the heap has. While `grow` has nothing, the requests
    /// halve, down to the least that holds the block.
    pub fn allocate_or_grow(
        &mut self,
        layout: Layout,
        mut grow: impl FnMut(Layout) -> Option<C>,
    ) -> Option<*mut u8> {
        if let Some(block) = self.allocate(layout) {
            return Some(block);
        }
        let least = layout.size().max(1).next_multiple_of(UNIT);
        let mut len: usize = self.parts.iter().map(|part| part.layout.size()).sum();
        loop {
            len = (len / 2).next_multiple_of(UNIT).max(least);
            let wanted = Layout::from_size_align(len, layout.align().max(UNIT)).ok()?;
            if let Some(chunk) = grow(wanted) {
                self.parts.push(Part { chunk, layout: wanted, arena: Arena::new(len) });
                return self.allocate(layout);
            }
            if len == least {
                return None;
            }
        }
    }

    /// The usable length of `block`, if it is one.
    pub fn block_len(&self, block: *const u8) -> Option<usize> {
        let (index, offset) = self.find(block)?;
        self.parts[index].arena.block_len(offset)
    }

    /// Frees `block`, or returns false if it is not one.
    pub fn free(&mut self, block: *const u8) -> bool {
        let freed = self.find(block).and_then(|(index, at)| self.parts[index].arena.free(at));
        freed.map(|len| self.used -= len).is_some()
    }

    /// Makes `block` hold `size` bytes, or returns false if it would have to move.
    pub fn resize(&mut self, block: *const u8, size: usize) -> bool {
        let (Some((index, offset)), Some(len)) = (self.find(block), block_len(size)) else {
            return false;
        };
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
