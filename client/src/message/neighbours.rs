//! The rings between the ranks of one node: one for each ordered pair, in the node's commons.
//!
//! A receiver's positions lie side by side, so that polling touches few pages, and a ring that is
//! never used takes no memory.

use std::sync::{Arc, Mutex};

use weft_proto::mapping::Mapping;
use weft_proto::queue::{Reader, Ring, Writer};
use weft_proto::ring::Positions;

const CAPACITY: usize = 64 << 10;
const FOOTPRINT: usize = Ring::footprint(CAPACITY);

/// The bytes that the rings of `count` ranks take at the end of the commons.
pub(crate) fn commons_len(count: usize) -> usize {
    count * count * (size_of::<Positions>() + FOOTPRINT)
}

pub(super) struct Neighbours {
    commons: Arc<Mapping>,
    /// This rank's position on the node.
    position: usize,
    writers: Box<[Mutex<Writer>]>,
    readers: Box<[Mutex<Reader>]>,
}

impl Neighbours {
    pub fn new(commons: Arc<Mapping>, count: usize, position: usize) -> Self {
        Self {
            commons,
            position,
            writers: (0..count).map(|_| Writer::new(CAPACITY).into()).collect(),
            readers: (0..count).map(|_| Reader::new(CAPACITY).into()).collect(),
        }
    }

    /// The way to the neighbour at `position`.
    #[inline]
    pub fn to(&self, position: usize) -> (&Mutex<Writer>, Ring<'_>) {
        (&self.writers[position], self.ring(self.position, position))
    }

    /// The ways from those neighbours that have sent something, with their positions.
    #[inline]
    pub fn filled(&self) -> impl Iterator<Item = (usize, &Mutex<Reader>, Ring<'_>)> {
        let ways = self.readers.iter().enumerate();
        ways.map(|(from, reader)| (from, reader, self.ring(from, self.position)))
            .filter(|(.., ring)| !ring.is_drained())
    }

    #[inline]
    fn ring(&self, from: usize, to: usize) -> Ring<'_> {
        const POSITIONS: usize = size_of::<Positions>();
        let (count, commons) = (self.readers.len(), self.commons.bytes());
        let commons = commons.part(commons.len() - commons_len(count), commons_len(count));
        let index = to * count + from;
        let positions = commons.part(index * POSITIONS, POSITIONS).as_ptr();
        // SAFETY: the bytes are mapped and aligned, and any bits are valid atomics.
        let positions = unsafe { &*positions.cast::<Positions>() };
        Ring::new(positions, commons.part(count * count * POSITIONS + index * FOOTPRINT, FOOTPRINT))
    }
}
