//! Asking whether an operation could start at once, for callers that would rather not wait.
//!
//! The answer is for the first command of an operation, and another thread may take the room.

use weft_proto::wire::record::{Gather, Header, MAX_DATA, Put, Write};

use crate::rma::port::Hold;
use crate::{Context, Place};

impl Context {
    /// Whether `place` is on this node, so that operations on it are over when they return.
    #[inline]
    pub fn is_near(&self, place: Place) -> bool {
        place.window.mapped.is_some()
    }

    /// Whether a put of `len` bytes, or an atomic operation, to another node finds room.
    pub fn can_put(&self, len: usize) -> bool {
        match len {
            ..=MAX_DATA => self.has_room(Header::new::<Put>(self.rank(), len), None),
            _ => self.has_room(Header::new::<Write>(self.rank(), 0), Some(Hold::StagedBulk)),
        }
    }

    /// Whether a get of `len` bytes, or a fetch, from another node finds room.
    pub fn can_get(&self, len: usize) -> bool {
        let hold = if len <= MAX_DATA { Hold::Answer(len) } else { Hold::StagedBulk };
        self.has_room(Header::new::<Gather>(self.rank(), 0), Some(hold))
    }

    pub(crate) fn has_room(&self, header: Header, hold: Option<Hold>) -> bool {
        let fits = || self.attachment.try_admit(header, hold).is_some();
        fits() || (self.attachment.take_answers() && fits())
    }
}
