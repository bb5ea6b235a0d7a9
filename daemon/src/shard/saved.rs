//! Making a shard again from what a daemon has saved of it.

use std::io;
use std::sync::Arc;

use weft_proto::Roster;

use super::{Capabilities, Place, Shard};
use crate::memory::Mapper;
use crate::state::{Encoded, providing};

impl Shard {
    /// The shard that was `saved` between two turns. The arguments are those that it was made with.
    pub fn restore(
        saved: &Encoded,
        roster: Arc<Roster>,
        fabric: Capabilities,
        place: Option<Place>,
        mapper: Mapper,
    ) -> io::Result<Self> {
        let mut shard: Self = providing(roster, || {
            providing(fabric, || providing(place, || providing(mapper, || saved.decode())))
        })?;
        shard.teams.recount();
        Ok(shard)
    }
}
