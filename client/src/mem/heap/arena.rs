//! Best-fit allocation of offsets. The metadata is kept apart from the memory, which peers can write.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Every block starts and ends on a cache line, so that no two share one.
pub const GRANULE: usize = 64;

/// How many of the smallest holes a quick arena tries, before it takes one that fits at any alignment.
const TRIES: usize = 8;

/// The blocks and holes of one range of offsets. Equal calls give equal offsets.
#[derive(Debug, Default)]
pub struct Arena {
    /// Start to end.
    blocks: BTreeMap<usize, usize>,
    /// Start to end. No two holes touch.
    holes: BTreeMap<usize, usize>,
    /// Length and start of each hole.
    holes_by_len: BTreeSet<(usize, usize)>,
    /// Whether it takes shortcuts, which lead to other offsets than those of release 0.1.
    is_quick: bool,
    /// The block that was freed last. It stays among the blocks, in case one like it is wanted next.
    freed: Option<Range<usize>>,
}

impl Arena {
    /// An arena of `len` bytes. All lengths here are positive multiples of [`GRANULE`].
    pub fn new(len: usize, is_quick: bool) -> Self {
        let mut arena = Self { is_quick, ..Self::default() };
        arena.add_hole(0..len);
        arena
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.len() == usize::from(self.freed.is_some())
    }

    /// The offset of a new block.
    pub fn allocate(&mut self, len: usize, align: usize) -> Option<usize> {
        if let Some(block) =
            self.freed.take_if(|it| it.len() == len && it.start.is_multiple_of(align))
        {
            return Some(block.start);
        }
        self.settle();
        let holes = |least| self.holes_by_len.range((least, 0)..);
        let tried = holes(len).take(if self.is_quick { TRIES } else { usize::MAX });
        let mut holes = tried.chain(holes(len.saturating_add(align - GRANULE.min(align))));
        let &(_, hole) =
            holes.find(|&&(room, at)| at.next_multiple_of(align) - at <= room - len)?;
        let start = hole.next_multiple_of(align);
        self.carve(hole, start..start + len);
        self.blocks.insert(start, start + len);
        Some(start)
    }

    /// The length of the block at `start`.
    pub fn block_len(&self, start: usize) -> Option<usize> {
        let is_freed = self.freed.as_ref().is_some_and(|it| it.start == start);
        self.blocks.get(&start).filter(|_| !is_freed).map(|end| end - start)
    }

    /// Frees the block at `start` and returns its length.
    pub fn free(&mut self, start: usize) -> Option<usize> {
        let len = self.block_len(start)?;
        self.settle();
        self.freed = Some(start..start + len);
        if !self.is_quick {
            self.settle();
        }
        Some(len)
    }

    /// Turns the block that was freed last into a hole.
    fn settle(&mut self) {
        if let Some(block) = self.freed.take() {
            self.blocks.remove(&block.start);
            self.release(block);
        }
    }

    /// Changes the length of the block at `start` if it need not move, and returns its old length.
    pub fn resize(&mut self, start: usize, len: usize) -> Option<usize> {
        self.settle();
        let (end, new_end) = (*self.blocks.get(&start)?, start.checked_add(len)?);
        if new_end > end {
            self.holes.get(&end).filter(|&&hole_end| hole_end >= new_end)?;
            self.carve(end, end..new_end);
        } else if new_end < end {
            self.release(new_end..end);
        }
        self.blocks.insert(start, new_end);
        Some(end - start)
    }

    /// Takes `part` out of the hole that starts at `hole`.
    fn carve(&mut self, hole: usize, part: Range<usize>) {
        let end = self.remove_hole(hole).expect("the caller found the hole");
        self.add_hole(hole..part.start);
        self.add_hole(part.end..end);
    }

    fn release(&mut self, Range { mut start, end }: Range<usize>) {
        if let Some((&before, &its_end)) = self.holes.range(..start).next_back()
            && its_end == start
        {
            self.remove_hole(before);
            start = before;
        }
        let end = self.remove_hole(end).unwrap_or(end);
        self.add_hole(start..end);
    }

    fn add_hole(&mut self, hole: Range<usize>) {
        if !hole.is_empty() {
            self.holes.insert(hole.start, hole.end);
            self.holes_by_len.insert((hole.len(), hole.start));
        }
    }

    fn remove_hole(&mut self, start: usize) -> Option<usize> {
        let end = self.holes.remove(&start)?;
        self.holes_by_len.remove(&(end - start, start));
        Some(end)
    }
}
