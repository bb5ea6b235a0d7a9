//! The encoding of the state that a daemon hands to its successor.
//!
//! It is MessagePack with named fields, derived from the types that hold the state. So those names are
//! a format that earlier and later releases read: docs/upgrades.md says how it may change.
//! Descriptors stay open, and appear as their numbers. What a value only refers to is not saved: whoever
//! decodes it [provides](providing) that.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

thread_local! {
    /// The descriptors in the value that is being encoded.
    static MENTIONED: RefCell<BTreeSet<RawFd>> = RefCell::default();
    static PROVIDED: RefCell<Vec<Box<dyn Any>>> = RefCell::default();
}

/// An encoded value, which may be a part of another.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Encoded {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    /// The descriptors that it mentions, unless it has itself been decoded.
    #[serde(skip)]
    pub descriptors: BTreeSet<RawFd>,
}

impl Encoded {
    /// Encodes `value`, whose descriptors must stay open until it has been decoded.
    pub fn new(value: &impl Serialize) -> io::Result<Self> {
        let bytes = rmp_serde::to_vec_named(value);
        Ok(Self { descriptors: MENTIONED.take(), bytes: bytes.map_err(io::Error::other)? })
    }

    /// Encodes a descriptor, which decodes as a [`Descriptor`].
    pub(crate) fn descriptor(fd: &OwnedFd) -> io::Result<Self> {
        Ok(Self { descriptors: [fd.as_raw_fd()].into(), ..Self::new(&fd.as_raw_fd())? })
    }

    /// The encoding.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Makes the value again. [`Descriptors`] must be provided, and all else that it refers to.
    pub fn decode<T: DeserializeOwned>(&self) -> io::Result<T> {
        rmp_serde::from_slice(&self.bytes).map_err(io::Error::other)
    }
}

impl From<Vec<u8>> for Encoded {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, descriptors: BTreeSet::new() }
    }
}

impl Serialize for Encoded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        MENTIONED.with_borrow_mut(|all| all.extend(&self.descriptors));
        serializer.serialize_bytes(&self.bytes)
    }
}

/// Calls `decode`, during which [`provided`] gives out copies of `value`.
pub fn providing<T>(value: impl Any + Clone, decode: impl FnOnce() -> T) -> T {
    PROVIDED.with_borrow_mut(|all| all.push(Box::new(value)));
    let decoded = decode();
    drop(PROVIDED.with_borrow_mut(Vec::pop));
    decoded
}

/// The value of a field that is not saved.
pub(crate) fn provided<T: Any + Clone>() -> T {
    let found =
        PROVIDED.with_borrow(|all| all.iter().rev().find_map(|it| it.downcast_ref().cloned()));
    found.unwrap_or_else(|| panic!("the decoder provides no {}", std::any::type_name::<T>()))
}

/// The descriptors that have come with a state, by their numbers in it.
#[derive(Clone)]
pub struct Descriptors(pub Rc<HashMap<RawFd, Arc<OwnedFd>>>);

/// Saves a value that owns one descriptor.
pub(crate) mod fd {
    use super::*;

    pub fn serialize<S: Serializer>(fd: &impl AsRawFd, serializer: S) -> Result<S::Ok, S::Error> {
        MENTIONED.with_borrow_mut(|all| all.insert(fd.as_raw_fd()));
        fd.as_raw_fd().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: From<OwnedFd>>(
        from: D,
    ) -> Result<T, D::Error> {
        shared_fd::deserialize(from)?.try_clone().map(T::from).map_err(D::Error::custom)
    }
}

/// Saves a descriptor that several values share.
pub(crate) mod shared_fd {
    pub use super::fd::serialize;
    use super::*;

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<OwnedFd>, D::Error> {
        let number = RawFd::deserialize(from)?;
        let found = provided::<Descriptors>().0.get(&number).cloned();
        found.ok_or_else(|| D::Error::custom(format!("descriptor {number} is missing")))
    }
}

/// A descriptor that can be saved inside a collection.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Descriptor(#[serde(with = "fd")] pub OwnedFd);

/// A moment that is saved as its distance from now, so that no deadline runs while no daemon does.
#[derive(Clone, Copy)]
pub(crate) struct Moment(pub Instant);

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let now = Instant::now();
        (self.0.duration_since(now), now.duration_since(self.0)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (ahead, ago) = <(Duration, Duration)>::deserialize(deserializer)?;
        let at = Instant::now().checked_add(ahead).and_then(|at| at.checked_sub(ago));
        at.map(Self).ok_or_else(|| D::Error::custom("a time is out of range"))
    }
}
