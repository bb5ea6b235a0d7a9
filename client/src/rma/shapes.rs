//! The shapes of strided, indexed and vector transfers: checking them, and cutting them into records.

use arrayvec::ArrayVec;
use weft_proto::kernels::shape::{Dim, MAX_DIMS, Measure, Piece, Shape, Walk};
use weft_proto::wire::record::{MAX_DATA, Patch, ShapeBase};

use crate::attachment::request::OwnedPart;
use crate::{Error, Place, Result};

/// Room for the simplified dimensions of both sides.
pub(crate) type Storage = [ArrayVec<Dim, MAX_DIMS>; 2];

/// The two shapes of a transfer: simplified, equally long, and the remote one inside its segment.
#[derive(Clone, Copy)]
pub(crate) struct Pairing<'a> {
    pub remote: Shape<'a>,
    pub local: Shape<'a>,
    pub len: usize,
}

impl<'a> Pairing<'a> {
    /// Inlined, since a caller that reads the result back from memory stalls.
    #[inline(always)]
    pub fn new(
        what: &'static str,
        (place, remote): (Place, Shape<'a>),
        local: Shape<'a>,
        [remote_dims, local_dims]: &'a mut Storage,
    ) -> Result<Self> {
        let (remote, remote_size) = measure(what, remote, remote_dims)?;
        let (local, Measure { len, .. }) = measure(what, local, local_dims)?;
        if remote_size.len != len {
            let remote = remote_size.len;
            return Err(Error::Invalid(format!(
                "{what} pairs {len} local bytes with {remote} remote ones"
            )));
        }
        place.check_shape(what, &remote_size)?;
        Ok(Self { remote, local, len })
    }
}

#[inline(always)]
pub(crate) fn measure<'a>(
    what: &'static str,
    shape: Shape<'a>,
    storage: &'a mut ArrayVec<Dim, MAX_DIMS>,
) -> Result<(Shape<'a>, Measure)> {
    let measured = shape.simplify(storage).and_then(|shape| Some((shape, shape.measure()?)));
    measured.ok_or_else(|| {
        Error::Invalid(format!("the shape of {what} overflows or has over {MAX_DIMS} dimensions"))
    })
}

/// The mean bytes in a run of a shape of `len` bytes.
pub(crate) fn mean_run(shape: Shape, len: usize) -> usize {
    match shape {
        Shape::Strided { block, .. } => block,
        Shape::Pieces(pieces) => len / pieces.len().max(1),
    }
}

/// Cuts a shape into self-contained parts, so that nobody walks a long list twice.
pub(crate) struct Cutter<'a> {
    shape: Shape<'a>,
    walk: Walk<'a>,
    done: usize,
    len: usize,
    pieces: Vec<Piece>,
}

/// `len` bytes of `shape`, after the first `skip`.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    shape: Shape<'a>,
    skip: usize,
    pub len: usize,
}

impl<'a> Cutter<'a> {
    pub fn new(shape: Shape<'a>, len: usize) -> Self {
        Self { shape, walk: shape.walk(0), done: 0, len, pieces: Vec::new() }
    }

    /// The next part that fits a record together with its data. No element is split.
    pub fn next_record(&mut self) -> Option<Part<'_>> {
        (self.done < self.len).then(|| self.take(MAX_DATA, size_of::<Piece>()))
    }

    /// The next `len` bytes, for an answer to fill.
    pub fn next_destination(&mut self, len: usize) -> OwnedPart {
        let Part { shape, skip, len } = self.take(len, 0);
        OwnedPart::new(shape, skip, len)
    }

    /// The next part of at most `room` bytes, of which each piece takes `overhead`.
    fn take(&mut self, mut room: usize, overhead: usize) -> Part<'_> {
        let skip = self.done;
        if let Shape::Strided { .. } = self.shape {
            self.done += room.min(self.len - skip);
            return Part { shape: self.shape, skip, len: self.done - skip };
        }
        self.pieces.clear();
        while room > overhead && self.done < self.len {
            let row = self.walk.peek((room - overhead).min(self.len - self.done));
            self.walk.advance(row.block);
            self.pieces.push(Piece { offset: row.offset, len: row.block });
            self.done += row.block;
            // Every piece holds whole elements, so what is left is a multiple of their size too.
            room -= overhead + row.block;
        }
        Part { shape: Shape::Pieces(&self.pieces), skip: 0, len: self.done - skip }
    }
}

impl<'a> Part<'a> {
    /// The part as a record names it, and the entries that open the record's tail.
    pub fn encode(self, base: Place) -> (Patch, &'a [u8]) {
        let (block, entries) = self.shape.encode();
        let count = entries.len() / size_of::<Piece>();
        let base = ShapeBase::new(base.address(), count as u32);
        (Patch { base, block, skip: self.skip as u64 }, entries)
    }
}
