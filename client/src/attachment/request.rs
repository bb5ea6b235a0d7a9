//! What a rank keeps of a command that awaits its answer.

use weft_proto::Node;
use weft_proto::kernels::shape::{self, Dim, Piece, Shape};
use weft_proto::wire::record::{Done, Header};

use super::tracker::{InFlight, Tracker};

/// What a request holds until it is answered, besides its command's room.
#[derive(Clone, Copy)]
pub(crate) enum Reservation {
    /// Room for an answer with this much data.
    Answer(usize),
    /// One of the limited number of bulk transfers.
    Bulk,
    /// That, and a chunk of the staging area.
    StagedBulk,
}

/// Where the data of an answer, or of its chunk, goes.
pub(crate) enum Destination {
    None,
    /// At most `len` bytes.
    Bytes {
        to: *mut u8,
        len: usize,
    },
    Shaped {
        base: *mut u8,
        /// Boxed, since every request is copied twice and most are short gets.
        part: Box<OwnedPart>,
    },
}

// SAFETY: whoever starts a request keeps its destination writable, by any thread, until the answer.
unsafe impl Send for Destination {}

pub(crate) struct Request {
    pub reservation: Reservation,
    pub destination: Destination,
    pub chunk: Option<u32>,
    pub entry: Option<Entry>,
    /// The caller's tracker, and that of the segment which a bulk transfer uses.
    pub trackers: [Option<InFlight>; 2],
}

/// Where a request is counted among the outstanding ones.
pub(crate) struct Entry {
    pub lane: usize,
    pub node: Node,
    pub number: u64,
    pub accumulated: usize,
}

impl Request {
    pub fn new(
        reservation: Reservation,
        destination: Destination,
        tracker: Option<&Tracker>,
    ) -> Self {
        let trackers = [tracker.map(Tracker::begin), None];
        Self { reservation, destination, chunk: None, entry: None, trackers }
    }
}

impl Reservation {
    pub fn answer_room(self) -> usize {
        let data = if let Self::Answer(data) = self { data } else { 0 };
        Header::LEN + size_of::<Done>() + data.next_multiple_of(8)
    }

    pub fn bulks(self) -> usize {
        usize::from(!matches!(self, Self::Answer(_)))
    }
}

/// The bytes of a shape that one answer fills: `len` of them, after the first `skip`.
pub(crate) enum OwnedPart {
    Strided { block: usize, dims: Box<[Dim]>, skip: usize, len: usize },
    Pieces { pieces: Box<[Piece]>, len: usize },
}

impl OwnedPart {
    pub fn new(shape: Shape, skip: usize, len: usize) -> Self {
        match shape {
            Shape::Strided { block, dims } => Self::Strided { block, dims: dims.into(), skip, len },
            Shape::Pieces(pieces) => Self::Pieces { pieces: pieces.into(), len },
        }
    }

    /// # Safety
    /// The part's bytes around `base` must be writable.
    pub unsafe fn unpack(&self, data: &[u8], base: *mut u8) {
        let (mut walk, len) = match *self {
            Self::Strided { block, ref dims, skip, len } => {
                (Shape::Strided { block, dims }.walk(skip), len)
            }
            Self::Pieces { ref pieces, len } => (Shape::Pieces(pieces).walk(0), len),
        };
        // SAFETY: the walk has `len` bytes left, and the caller keeps them writable.
        unsafe { shape::unpack(&data[..len.min(data.len())], base, &mut walk) }
    }
}
