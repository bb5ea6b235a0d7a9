//! Shapes of scattered memory, and the walks that pack, unpack and copy them.
//!
//! A shape lists bytes in a fixed order, as offsets from a base. A transfer pairs the n-th byte of
//! one shape with the n-th of another, so the two sides need only be equally long.

use std::ops::Range;

use arrayvec::ArrayVec;
use bytemuck::{Pod, Zeroable, cast_slice, try_cast_slice};

use crate::shm::mapping::copy_whole;
use crate::wire::record::{Malformed, Patch};

/// The most dimensions of a shape, not counting those of one element.
pub const MAX_DIMS: usize = 32;

/// One dimension of a strided shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Dim {
    /// How often the dimensions before this one repeat.
    pub count: usize,
    /// The bytes from one repetition to the next.
    pub stride: isize,
}

/// A run of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    /// Bytes from the base.
    pub offset: isize,
    /// The number of bytes.
    pub len: usize,
}

/// Which bytes around a base take part in a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape<'a> {
    /// Equal blocks at regular distances.
    Strided {
        /// The bytes in a block.
        block: usize,
        /// The dimensions, the fastest first.
        dims: &'a [Dim],
    },
    /// Any runs at all: the shape of indexed and vector transfers.
    Pieces(&'a [Piece]),
}

/// The size of a shape. Only a measured shape may be walked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Measure {
    /// The bytes that it lists.
    pub len: usize,
    /// The smallest range of offsets that holds them all.
    pub reach: Range<isize>,
}

/// Equal blocks along the fastest dimension: the unit of a walk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Row {
    /// The first block's offset.
    pub offset: isize,
    /// The bytes in a block.
    pub block: usize,
    /// The number of blocks.
    pub count: usize,
    /// The bytes from one block to the next.
    pub stride: isize,
}

impl<'a> Shape<'a> {
    /// `len` bytes in a row.
    #[inline]
    pub const fn contiguous(len: usize) -> Self {
        Self::Strided { block: len, dims: &[] }
    }

    /// The same bytes in the fewest dimensions, kept in `storage`; or nothing if that is more than
    /// [`MAX_DIMS`] or a size overflows.
    #[inline(always)]
    pub fn simplify(self, storage: &'a mut ArrayVec<Dim, MAX_DIMS>) -> Option<Self> {
        let Self::Strided { mut block, dims } = self else { return Some(self) };
        if block == 0 || dims.iter().any(|dim| dim.count == 0) {
            return Some(Self::contiguous(0));
        }
        for &dim in dims.iter().filter(|dim| dim.count > 1) {
            match storage.last_mut() {
                None if Ok(dim.stride) == block.try_into() => {
                    block = block.checked_mul(dim.count)?
                }
                Some(last) if Some(dim.stride) == last.span(last.count) => {
                    last.count = last.count.checked_mul(dim.count)?;
                }
                _ => storage.try_push(dim).ok()?,
            }
        }
        Some(Self::Strided { block, dims: storage })
    }

    /// The shape's size, or nothing if it overflows or has more than [`MAX_DIMS`] dimensions.
    #[inline(always)]
    pub fn measure(self) -> Option<Measure> {
        let (mut len, mut low, mut high);
        match self {
            Self::Strided { block, dims } => {
                (len, low, high) = (block, 0isize, isize::try_from(block).ok()?);
                for dim in dims {
                    len = len.checked_mul(dim.count)?;
                    let span = dim.span(dim.count.saturating_sub(1))?;
                    (low, high) = (low.checked_add(span.min(0))?, high.checked_add(span.max(0))?);
                }
                (dims.len() <= MAX_DIMS).then_some(())?;
            }
            Self::Pieces(pieces) => {
                (len, low, high) = (0usize, isize::MAX, isize::MIN);
                for piece in pieces.iter().filter(|piece| piece.len > 0) {
                    len = len.checked_add(piece.len)?;
                    low = low.min(piece.offset);
                    high = high.max(piece.offset.checked_add_unsigned(piece.len)?);
                }
            }
        }
        Some(Measure { len, reach: if len == 0 { 0..0 } else { low..high } })
    }

    /// The `block` of a [`Patch`] for this shape, and the entries that open the record's tail.
    #[inline]
    pub fn encode(self) -> (u64, &'a [u8]) {
        match self {
            Self::Strided { block, dims } => (block as u64, cast_slice(dims)),
            Self::Pieces(pieces) => (0, cast_slice(pieces)),
        }
    }

    /// Splits a record's tail into the shape of `patch` and what follows it.
    #[inline]
    pub fn decode(patch: &Patch, tail: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        let bad = || Malformed::new("the number of entries in a shape", patch.base.entries);
        let len = patch.base.entries as usize * size_of::<Dim>();
        let (entries, rest) = tail.split_at_checked(len).ok_or_else(bad)?;
        let shape = match patch.block as usize {
            0 => try_cast_slice(entries).map(Self::Pieces),
            block => try_cast_slice(entries).map(|dims| Self::Strided { block, dims }),
        };
        Ok((shape.map_err(|_| bad())?, rest))
    }

    /// Starts a walk `skip` bytes into the shape, which has been measured and is at least that long.
    #[inline(always)]
    pub fn walk(self, skip: usize) -> Walk<'a> {
        let mut walk = Walk { shape: self, row: Row::default(), within: 0, next_row: 0 };
        match self {
            Self::Strided { block, dims } if skip > 0 => {
                let row_len = block * dims.first().map_or(1, |dim| dim.count);
                walk.next_row = skip / row_len;
                walk.skip(skip % row_len);
            }
            _ => walk.skip(skip),
        }
        walk
    }

    /// Row number `index`, of a shape that has so many.
    #[inline(always)]
    fn row(self, mut index: usize) -> Row {
        match self {
            Self::Pieces(pieces) => {
                let Piece { offset, len } = pieces[index];
                Row { offset, block: len, count: (len > 0).into(), stride: 0 }
            }
            Self::Strided { block, dims: [] } => Row { offset: 0, block, count: 1, stride: 0 },
            Self::Strided { block, dims: [first, outer @ ..] } => {
                let mut offset = 0;
                for dim in outer {
                    offset += (index % dim.count) as isize * dim.stride;
                    index /= dim.count;
                }
                Row { offset, block, count: first.count, stride: first.stride }
            }
        }
    }
}

impl Dim {
    fn span(self, steps: usize) -> Option<isize> {
        self.stride.checked_mul(steps.try_into().ok()?)
    }
}

/// A position in a measured shape. It must not be taken past the shape's end.
#[derive(Clone, Debug)]
pub struct Walk<'a> {
    shape: Shape<'a>,
    /// What is left of the current row.
    row: Row,
    /// The bytes already taken from the row's first block.
    within: usize,
    next_row: usize,
}

impl Walk<'_> {
    /// What comes next, as a row of at least 1 and at most `limit` bytes, without moving on.
    #[inline(always)]
    pub fn peek(&mut self, limit: usize) -> Row {
        while self.row.count == 0 {
            self.row = self.shape.row(self.next_row);
            self.next_row += 1;
        }
        let Row { offset, block, count, .. } = self.row;
        if self.within > 0 || limit < block {
            let (offset, block) = (offset + self.within as isize, limit.min(block - self.within));
            return Row { offset, block, count: 1, stride: 0 };
        }
        Row { count: if block * count <= limit { count } else { limit / block }, ..self.row }
    }

    /// Moves on by `len` bytes, at most those of the last [`Self::peek`].
    #[inline]
    pub fn advance(&mut self, len: usize) {
        let (row, taken) = (&mut self.row, self.within + len);
        let blocks = match taken {
            _ if taken == row.block * row.count => row.count,
            _ if taken == row.block => 1,
            _ => taken / row.block,
        };
        self.within = taken - blocks * row.block;
        row.count -= blocks;
        row.offset = row.offset.wrapping_add(row.stride.wrapping_mul(blocks as isize));
    }

    /// Moves on by `len` bytes.
    #[inline]
    pub fn skip(&mut self, mut len: usize) {
        while len > 0 {
            let row = self.peek(len);
            self.advance(row.block * row.count);
            len -= row.block * row.count;
        }
    }

    /// Moves this walk and `other` on together by at least 1 and at most `limit` bytes, and returns
    /// what each passed, as rows with the same block and count.
    #[inline(always)]
    pub fn pair(&mut self, other: &mut Walk, limit: usize) -> (Row, Row) {
        let (ours, theirs) = (self.peek(limit), other.peek(limit));
        let block = ours.block.min(theirs.block);
        let cut = |row: Row| match row.block == block {
            true => row,
            false => Row { block, count: row.block / block, stride: block as isize, ..row },
        };
        let (ours, theirs) = (cut(ours), cut(theirs));
        let count = ours.count.min(theirs.count);
        self.advance(block * count);
        other.advance(block * count);
        (Row { count, ..ours }, Row { count, ..theirs })
    }
}

/// Copies the next `len` bytes of `source`, around `from`, over those of `target`, around `to`.
///
/// # Safety
/// Both walks must have `len` bytes left, and those bytes must be valid.
pub unsafe fn copy(from: *const u8, source: &mut Walk, to: *mut u8, target: &mut Walk, len: usize) {
    let mut left = len;
    while left > 0 {
        let (read, written) = source.pair(target, left);
        left -= read.block * read.count;
        let copy_row = |block| {
            let (mut from, mut to) =
                (from.wrapping_offset(read.offset), to.wrapping_offset(written.offset));
            for _ in 0..read.count {
                // SAFETY: the block lies in the `len` valid bytes that both walks have left.
                unsafe { copy_whole(from, to, block) };
                (from, to) =
                    (from.wrapping_offset(read.stride), to.wrapping_offset(written.stride));
            }
        };
        // A constant size turns the copy of an element into one move.
        match read.block {
            4 => copy_row(4),
            8 => copy_row(8),
            16 => copy_row(16),
            block => copy_row(block),
        }
    }
}

/// Fills `into` with the next bytes of `source`, around `from`.
///
/// # Safety
/// As for [`copy`].
#[inline]
pub unsafe fn pack(from: *const u8, source: &mut Walk, into: &mut [u8]) {
    let target = &mut Shape::contiguous(into.len()).walk(0);
    // SAFETY: `source` has `into.len()` readable bytes left, and the target is just the slice.
    unsafe { copy(from, source, into.as_mut_ptr(), target, into.len()) }
}

/// Spreads `data` over the next bytes of `target`, around `to`.
///
/// # Safety
/// As for [`copy`].
#[inline]
pub unsafe fn unpack(data: &[u8], to: *mut u8, target: &mut Walk) {
    let source = &mut Shape::contiguous(data.len()).walk(0);
    // SAFETY: `target` has `data.len()` writable bytes left, and the source is just the slice.
    unsafe { copy(data.as_ptr(), source, to, target, data.len()) }
}

impl Measure {
    /// Whether the shape, based at `offset`, lies inside a segment of `len` bytes.
    #[inline]
    pub fn fits(&self, offset: usize, len: usize) -> bool {
        offset.checked_add_signed(self.reach.start).is_some()
            && offset.checked_add_signed(self.reach.end).is_some_and(|end| end <= len)
    }
}
