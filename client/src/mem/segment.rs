//! Typed segments.

use std::marker::PhantomData;

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};

use super::pointer::{GlobalPtr, Place};
use super::registration::Registration;
use crate::Result;

/// An array of this rank that every rank may read and write. It starts as zeros.
///
/// Threads and ranks may read and write the same elements at once. A lone aligned element of 2, 4
/// or 8 bytes is then never torn; in anything else, each byte has a value that was written to it.
///
/// Dropping it withdraws it, so first make sure that no rank will use it again, as with a barrier.
///
/// ```
/// # let job = weft::Job::join()?;
/// let cells = job.segment::<f64>(3)?;
/// cells.write(1, &[0.5, 1.5])?;
/// assert_eq!(cells.load(2)?, 1.5);
/// assert!(cells.store(3, 0.0).is_err());
/// # job.finish()?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct Segment<T> {
    pub(super) registration: Registration,
    pub(super) count: usize,
    pub(super) element: PhantomData<fn() -> T>,
}

impl<T: Pod> Segment<T> {
    /// The pieces in which one element moves. Those of a small one are single instructions.
    const PART: usize = match size_of::<T>() {
        size @ 129.. => size,
        size if size % 8 == 0 => 16,
        _ => 8,
    };

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The place of element `index`. Operations check it.
    #[inline]
    pub fn at(&self, index: usize) -> Place<'_, T> {
        self.registration.window().at(0).cast().skip(index)
    }

    /// The pointer by which other ranks can reach the first element.
    pub fn ptr(&self) -> GlobalPtr<T> {
        self.at(0).ptr()
    }

    /// Fills `into` with the elements from `start` on.
    #[inline]
    pub fn read(&self, start: usize, into: &mut [T]) -> Result<()> {
        self.at(start).mapped_bytes("read", size_of_val(into))?.read(0, cast_slice_mut(into));
        Ok(())
    }

    /// Copies `data` over the elements from `start` on.
    #[inline]
    pub fn write(&self, start: usize, data: &[T]) -> Result<()> {
        self.at(start).mapped_bytes("write", size_of_val(data))?.write(0, cast_slice(data));
        Ok(())
    }

    /// Element `index`.
    #[inline]
    pub fn load(&self, index: usize) -> Result<T> {
        let (bytes, mut value) =
            (self.at(index).mapped_bytes("read", size_of::<T>())?, T::zeroed());
        for (at, part) in bytes_of_mut(&mut value).chunks_mut(Self::PART).enumerate() {
            bytes.read(at * Self::PART, part);
        }
        Ok(value)
    }

    /// Sets element `index`.
    #[inline]
    pub fn store(&self, index: usize, value: T) -> Result<()> {
        let bytes = self.at(index).mapped_bytes("write", size_of::<T>())?;
        for (at, part) in bytes_of(&value).chunks(Self::PART).enumerate() {
            bytes.write(at * Self::PART, part);
        }
        Ok(())
    }

    /// A copy of all elements.
    pub fn to_vec(&self) -> Vec<T> {
        let mut all = bytemuck::zeroed_vec(self.count);
        self.read(0, &mut all).expect("a segment holds its own elements");
        all
    }
}
