//! The rings between the ranks of one node: one for each ordered pair, in the node's commons.
//!
//! A receiver's positions lie side by side, so that polling touches few pages, and a ring that is
//! never used takes no memory.

use std::os::fd::BorrowedFd;
use std::sync::Mutex;

use weft_proto::mapping::{self, Mapping};
use weft_proto::queue::{Reader, Ring, Writer};
use weft_proto::ring::Positions;

use crate::{Error, Result};

const CAPACITY: usize = 64 << 10;
const FOOTPRINT: usize = Ring::footprint(CAPACITY);

pub(super) struct Neighbours {
    commons: Mapping,
    /// This rank's position on the node.
    position: usize,
    writers: Box<[Mutex<Writer>]>,
    readers: Box<[Mutex<Reader>]>,
}

impl Neighbours {
    pub fn new(commons: BorrowedFd, count: usize, position: usize) -> Result<Self> {
        // Every rank grows it to the same length.
        let commons = mapping::grow(commons, count * count * (size_of::<Positions>() + FOOTPRINT))
            .and_then(|()| Mapping::new(commons))
            .map_err(Error::system("map the node's message rings"))?;
        Ok(Self {
            commons,
            position,
            writers: (0..count).map(|_| Writer::new(CAPACITY).into()).collect(),
            readers: (0..count).map(|_| Reader::new(CAPACITY).into()).collect(),
        })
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
        let index = to * count + from;
        let positions = commons.part(index * POSITIONS, POSITIONS).as_ptr();
        // SAFETY: the bytes are mapped and aligned, and any bits are valid atomics.
        let positions = unsafe { &*positions.cast::<Positions>() };
        Ring::new(positions, commons.part(count * count * POSITIONS + index * FOOTPRINT, FOOTPRINT))
    }
}
