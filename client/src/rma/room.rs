//! Asking whether an operation could start at once, for callers that would rather not wait.
//!
//! The answer is for the first command of an operation, and another thread may take the room.

use weft_proto::wire::record::{Gather, Header, MAX_DATA, Put, Write};

use crate::attachment::request::Reservation;
use crate::{Context, Place};

impl Context {
    /// Whether `place` is on this node, so that operations on it are over when they return.
    #[inline]
    pub fn is_on_node(&self, place: Place) -> bool {
        place.window.mapped.is_some()
    }

    /// The earlier name of [`Self::is_on_node`].
    #[deprecated = "use `is_on_node`"]
    pub fn is_near(&self, place: Place) -> bool {
        self.is_on_node(place)
    }

    /// Whether a put of `len` bytes, or an atomic operation, to another node finds room.
    pub fn can_put(&self, len: usize) -> bool {
        match len {
            ..=MAX_DATA => self.has_room(Header::new::<Put>(self.rank(), len), None),
            _ => self.has_room(Header::new::<Write>(self.rank(), 0), Some(Reservation::StagedBulk)),
        }
    }

    /// Whether a get of `len` bytes, or a fetch, from another node finds room.
    pub fn can_get(&self, len: usize) -> bool {
        let reservation =
            if len <= MAX_DATA { Reservation::Answer(len) } else { Reservation::StagedBulk };
        self.has_room(Header::new::<Gather>(self.rank(), 0), Some(reservation))
    }

    pub(crate) fn has_room(&self, header: Header, reservation: Option<Reservation>) -> bool {
        let fits = || self.attachment.try_reserve(header, reservation).is_some();
        fits() || (self.attachment.take_answers() && fits())
    }
}
