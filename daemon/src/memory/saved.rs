//! Saves a segment as its memfd. The successor maps and registers each memfd of a job once.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::Memory;
use crate::state;

/// What a segment is mapped from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// Its pages.
    #[serde(with = "state::shared_fd")]
    pub memfd: Arc<OwnedFd>,
    /// How much of them it has. Its owner may have added more since.
    pub len: usize,
    /// Whether a NIC has to reach it.
    pub is_registered: bool,
}

/// Makes the memory of a job's segments. It must be provided to decode any.
#[derive(Clone)]
pub struct Mapper(Rc<dyn Fn(Origin) -> io::Result<Arc<Memory>>>);

impl Mapper {
    /// One that calls `map` once for each memfd.
    pub fn new(map: impl Fn(Origin) -> io::Result<Arc<Memory>> + 'static) -> Self {
        let mapped = RefCell::new(HashMap::<RawFd, Arc<Memory>>::new());
        Self(Rc::new(move |origin| match mapped.borrow_mut().entry(origin.memfd.as_raw_fd()) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(place) => Ok(place.insert(map(origin)?).clone()),
        }))
    }

    pub(crate) fn get(&self, origin: Origin) -> io::Result<Arc<Memory>> {
        self.0(origin)
    }
}

pub(crate) fn serialize<S: Serializer>(memory: &Arc<Memory>, to: S) -> Result<S::Ok, S::Error> {
    let origin = memory.origin.as_ref();
    origin.ok_or_else(|| ser::Error::custom("a segment has no memfd"))?.serialize(to)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<Memory>, D::Error> {
    state::provided::<Mapper>().get(Origin::deserialize(from)?).map_err(de::Error::custom)
}
