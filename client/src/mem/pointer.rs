//! Typed names for memory anywhere in a job.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use derive_where::derive_where;
use weft_proto::kernels::shape::Measure;
use weft_proto::shm::mapping::Shared;
use weft_proto::{Address, Rank};

use super::window::Window;
use crate::{Error, Result};

/// The address of a `T` anywhere in the job: a rank, a segment and an offset.
///
/// It is plain data, so it can be stored in segments and sent to other ranks, which
/// [`open`](crate::Context::open) it.
#[derive_where(Clone, Copy, PartialEq, Eq)]
#[derive(derive_more::Debug)]
#[debug("GlobalPtr({_0})")]
#[repr(transparent)]
pub struct GlobalPtr<T>(Address, PhantomData<fn() -> T>);

// SAFETY: it is a transparent `Address`, for which all zeros are valid.
unsafe impl<T> Zeroable for GlobalPtr<T> {}
// SAFETY: it is a transparent `Address`, which has no padding and no invalid values.
unsafe impl<T: 'static> Pod for GlobalPtr<T> {}

impl<T> GlobalPtr<T> {
    /// The pointer to `address`.
    pub fn new(address: Address) -> Self {
        Self(address, PhantomData)
    }

    /// The rank, segment and offset.
    pub fn address(self) -> Address {
        self.0
    }

    /// The rank whose memory it is.
    pub fn rank(self) -> Rank {
        self.0.rank
    }

    /// The pointer `count` elements further on.
    pub fn skip(self, count: usize) -> Self {
        let offset = advance::<T>(self.0.offset as usize, count) as u64;
        Self::new(Address { offset, ..self.0 })
    }
}

/// An opened [`GlobalPtr`]: the elements from there to the end of their segment.
#[derive(Clone)]
pub struct Remote<T> {
    pub(super) window: Window,
    pub(super) start: GlobalPtr<T>,
}

impl<T> Remote<T> {
    /// The place of element `index`. Operations check it.
    #[inline]
    pub fn at(&self, index: usize) -> Place<'_, T> {
        Place::new(&self.window, self.start.0.offset as usize).skip(index)
    }
}

impl Window {
    /// The place `offset` bytes into the segment. Operations check it.
    #[inline]
    pub fn at(&self, offset: usize) -> Place<'_> {
        Place::new(self, offset)
    }
}

/// Where an operation reads or writes `T`s: a position in an open segment.
#[derive_where(Clone, Copy)]
pub struct Place<'a, T = u8> {
    pub(crate) window: &'a Window,
    pub(crate) offset: usize,
    element: PhantomData<fn() -> T>,
}

impl<'a, T> Place<'a, T> {
    #[inline]
    pub(crate) fn new(window: &'a Window, offset: usize) -> Self {
        Self { window, offset, element: PhantomData }
    }

    /// The place `count` elements further on.
    #[inline]
    pub fn skip(self, count: usize) -> Self {
        Self::new(self.window, advance::<T>(self.offset, count))
    }

    /// The same position, for elements of another type.
    #[inline]
    pub fn cast<U>(self) -> Place<'a, U> {
        Place::new(self.window, self.offset)
    }

    /// The rank whose memory it is.
    #[inline]
    pub fn rank(self) -> Rank {
        self.window.rank
    }

    /// The pointer by which other ranks can reach it.
    #[inline]
    pub fn ptr(self) -> GlobalPtr<T> {
        GlobalPtr::new(self.address())
    }

    /// Where the place is in this process, if it is on this node.
    #[inline]
    pub fn as_ptr(self) -> Option<*mut T> {
        self.window.as_ptr().map(|start| start.wrapping_add(self.offset).cast())
    }

    #[inline]
    pub(crate) fn address(self) -> Address {
        Address { rank: self.window.rank, segment: self.window.segment, offset: self.offset as u64 }
    }

    /// Checks that `what` may touch `len` bytes from here, and returns them if they are on this node.
    #[inline]
    pub(crate) fn bytes(self, what: &'static str, len: usize) -> Result<Option<Shared<'a>>> {
        let size = self.window.size();
        if self.offset > size || len > size - self.offset {
            return Err(self.out_of_range(what, len));
        }
        Ok(self.window.bytes().map(|bytes| bytes.part(self.offset, len)))
    }

    /// As [`Self::bytes`], for what works only on this node.
    #[inline]
    pub(crate) fn mapped_bytes(self, what: &'static str, len: usize) -> Result<Shared<'a>> {
        self.bytes(what, len)?.ok_or_else(|| Error::NotOnThisNode { what, address: self.address() })
    }

    /// Checks that `what` may touch a shape based here.
    pub(crate) fn check_shape(self, what: &'static str, measure: &Measure) -> Result<()> {
        if measure.fits(self.offset, self.window.size()) {
            return Ok(());
        }
        Err(self.out_of_range(what, measure.reach.end.abs_diff(measure.reach.start)))
    }

    #[cold]
    fn out_of_range(self, what: &'static str, len: usize) -> Error {
        Error::OutOfRange { what, address: self.address(), len, size: self.window.size() }
    }
}

/// Saturates, so that an absurd index fails the range check.
#[inline]
fn advance<T>(offset: usize, count: usize) -> usize {
    offset.saturating_add(count.saturating_mul(size_of::<T>()))
}
