//! Strided, indexed and vector transfers.
//!
//! To another node, the remote shape travels as a descriptor, with as much data as a record holds.
//! Only blocks that are large on both sides move one by one, with no copy.

use arrayvec::ArrayVec;
use weft_proto::kernels::shape::{self, Dim, MAX_DIMS, Measure, Piece, Shape, Walk};
use weft_proto::wire::record::{Header, MAX_DATA, Patch, Scatter, ShapeBase};

use crate::attachment::request::{Destination, OwnedPart};
use crate::rma::contiguous::Direction;
use crate::{Completion, Context, Error, Place, Result, Tracker};

/// Room for the simplified dimensions of both sides.
pub(crate) type Storage = [ArrayVec<Dim, MAX_DIMS>; 2];

/// The two shapes of a transfer: simplified, equally long, and the remote one inside its segment.
pub(crate) struct Pairing<'a> {
    pub remote: Shape<'a>,
    pub local: Shape<'a>,
    pub len: usize,
}

impl<'a> Pairing<'a> {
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
fn mean_run(shape: Shape, len: usize) -> usize {
    match shape {
        Shape::Strided { block, .. } => block,
        Shape::Pieces(pieces) => len / pieces.len().max(1),
    }
}

/// Cuts a shape into parts that each stand alone, so that nobody walks a long list twice.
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
    fn to_owned_part(self) -> OwnedPart {
        OwnedPart::new(self.shape, self.skip, self.len)
    }

    /// The part as a record names it, and the entries that open the record's tail.
    pub fn encode(self, base: Place) -> (Patch, &'a [u8]) {
        let (block, entries) = self.shape.encode();
        let count = entries.len() / size_of::<Piece>();
        (
            Patch {
                base: ShapeBase::new(base.address(), count as u32),
                block,
                skip: self.skip as u64,
            },
            entries,
        )
    }
}

impl Context {
    /// Copies the bytes of `from_shape` around `from` over those of `to_shape` around `to`.
    ///
    /// # Safety
    /// As for [`Self::put_raw`], for every byte of `from_shape`. The shapes may go on return.
    pub unsafe fn put_shaped_raw(
        &self,
        to: Place,
        to_shape: Shape,
        from: *const u8,
        from_shape: Shape,
        completion: Completion,
    ) -> Result<()> {
        let mut storage = Storage::default();
        let pairing = Pairing::new("put", (to, to_shape), from_shape, &mut storage)?;
        let Some(mapped) = &to.window.mapped else {
            // SAFETY: the contract is the same.
            return self.completing(completion, |tracker| unsafe {
                self.transfer_shaped(Direction::Put, to, from.cast_mut(), pairing, tracker)
            });
        };
        let (Pairing { remote, local, len }, base) =
            (pairing, mapped.start.wrapping_add(to.offset));
        // SAFETY: the pairing has checked one side, and the caller vouches for the other.
        unsafe { shape::copy(from, &mut local.walk(0), base, &mut remote.walk(0), len) };
        mapped.written();
        self.check()
    }

    /// Copies the bytes of `from_shape` around `from` over those of `into_shape` around `into`.
    ///
    /// # Safety
    /// As for [`Self::get_raw`], for every byte of `into_shape`. The shapes may go on return.
    pub unsafe fn get_shaped_raw(
        &self,
        from: Place,
        from_shape: Shape,
        into: *mut u8,
        into_shape: Shape,
        completion: Completion,
    ) -> Result<()> {
        let mut storage = Storage::default();
        let pairing = Pairing::new("get", (from, from_shape), into_shape, &mut storage)?;
        let Some(start) = from.window.as_ptr() else {
            // SAFETY: the contract is the same.
            return self.completing(completion, |tracker| unsafe {
                self.transfer_shaped(Direction::Get, from, into, pairing, tracker)
            });
        };
        let (Pairing { remote, local, len }, base) = (pairing, start.wrapping_add(from.offset));
        // SAFETY: the pairing has checked one side, and the caller vouches for the other.
        unsafe { shape::copy(base, &mut remote.walk(0), into, &mut local.walk(0), len) };
        self.check()
    }

    /// # Safety
    /// The local shape around `base` must be valid until the requests made have been answered.
    unsafe fn transfer_shaped(
        &self,
        direction: Direction,
        place: Place,
        base: *mut u8,
        Pairing { remote, local, len }: Pairing,
        tracker: Option<&Tracker>,
    ) -> Result<()> {
        self.check()?;
        if mean_run(remote, len).min(mean_run(local, len)) > MAX_DATA {
            let (mut remote, mut local, mut left) = (remote.walk(0), local.walk(0), len);
            while left > 0 {
                let (there, here) = (remote.peek(left), local.peek(left));
                let run = there.block.min(here.block);
                let place = place.window.at(place.offset.wrapping_add_signed(there.offset));
                // SAFETY: the run is part of both shapes.
                unsafe {
                    self.transfer(
                        direction,
                        place,
                        base.wrapping_offset(here.offset),
                        run,
                        tracker,
                    )?
                };
                remote.advance(run);
                local.advance(run);
                left -= run;
            }
            return Ok(());
        }
        let (mut records, mut local) = (Cutter::new(remote, len), Cutter::new(local, len));
        while let Some(part) = records.next_record() {
            let ((patch, entries), node) = (part.encode(place), place.window.node);
            if direction == Direction::Get {
                let destination =
                    Destination::Shaped { base, part: local.take(part.len, 0).to_owned_part() };
                self.gather(place, patch, entries, part.len, destination, tracker)?;
            } else {
                let header = Header::new::<Scatter>(place.rank(), entries.len() + part.len);
                let mut slot = self.reserve(node, header, None)?;
                self.count_write(&mut slot, node);
                // SAFETY: both shapes have as many bytes left, and the caller vouches for these.
                slot.send(&Scatter { to: patch }, |tail| unsafe {
                    pack(entries, base, &mut local.walk, tail)
                });
            }
        }
        Ok(())
    }
}

/// Fills a record's tail with `entries` and then with the next bytes of `source`, around `from`.
///
/// # Safety
/// As for [`shape::pack`].
pub(crate) unsafe fn pack(entries: &[u8], from: *const u8, source: &mut Walk, tail: &mut [u8]) {
    let (head, data) = tail.split_at_mut(entries.len());
    head.copy_from_slice(entries);
    // SAFETY: the contract is the same.
    unsafe { shape::pack(from, source, data) }
}
