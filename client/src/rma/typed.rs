//! The safe, typed operations on memory. Each checks its buffers and calls the raw form.

use arrayvec::ArrayVec;
use bytemuck::{Pod, bytes_of_mut};
use weft_proto::kernels::accumulate::Addend;
use weft_proto::kernels::atomic::{Op, Operation, Word};
use weft_proto::kernels::shape::Shape;
use weft_proto::shm::bell::Interest;
use weft_proto::shm::order::read_completely;

use super::shapes::measure;
use crate::profile::measured;
use crate::{Completion, Context, Error, Fetching, Pending, Place, Result, Tracker};

impl Context {
    /// Writes `data` to `to`. The slice is free again on return.
    ///
    /// ```
    /// # let job = weft::Job::join()?;
    /// # let there = job.segment::<u32>(8)?;
    /// job.put(there.at(0), &[1, 2])?.wait()?; // blocking
    /// let mut handle = job.put(there.at(2), &[3, 4])?; // with a handle
    /// while !handle.test()? {}
    /// job.put(there.at(4), &[5, 6])?; // implicit
    /// job.quiet()?;
    /// # assert_eq!(there.to_vec(), [1, 2, 3, 4, 5, 6, 0, 0]);
    /// # job.finish()?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn put<T: Pod>(&self, to: Place<T>, data: &[T]) -> Result<Pending<'_>> {
        // SAFETY: the slice outlives the call.
        unsafe {
            self.put_raw(to.cast(), data.as_ptr().cast(), size_of_val(data), Completion::Now)?
        };
        Ok(Pending::new(self, to.rank()))
    }

    /// Fills `into` from `from`.
    #[inline]
    #[track_caller]
    pub fn get<T: Pod>(&self, from: Place<T>, into: &mut [T]) -> Result<()> {
        // SAFETY: the slice is ours until the call returns, and any bytes are a `T`.
        unsafe {
            self.get_raw(from.cast(), into.as_mut_ptr().cast(), size_of_val(into), Completion::Now)
        }
    }

    /// The element at `from`.
    #[inline]
    #[track_caller]
    pub fn load<T: Pod>(&self, from: Place<T>) -> Result<T> {
        let mut value = [T::zeroed()];
        self.get(from, &mut value).map(|()| value[0])
    }

    /// Starts to get `count` elements from `from`.
    #[track_caller]
    pub fn start_get<T: Pod + Send>(
        &self,
        from: Place<T>,
        count: usize,
    ) -> Result<Fetching<'_, T>> {
        measured!("start_get", {
            let len = count.saturating_mul(size_of::<T>());
            from.bytes("get", len)?;
            // SAFETY: the tracker keeps the buffer alive, and any bytes are a `T`.
            Fetching::start(self, count, |into, completion| unsafe {
                self.get_raw(from.cast(), into, len, completion)
            })
        })
    }

    /// Starts to copy `count` elements between segments, of which at least one is on this node.
    /// Large data moves with no copy in between if that one is this rank's.
    #[track_caller]
    pub fn copy<T: Pod>(&self, from: Place<T>, to: Place<T>, count: usize) -> Result<Pending<'_>> {
        let len = count.saturating_mul(size_of::<T>());
        if let Some(source) = from.bytes("copy", len)? {
            // SAFETY: the source is copied before the call returns, or the daemon holds its pages.
            unsafe { self.put_raw(to.cast(), source.as_ptr(), len, Completion::Implicit)? };
            return Ok(Pending::new(self, to.rank()));
        }
        let into = to.mapped_bytes("copy", len)?.as_ptr();
        let tracker =
            to.window.mapped.as_ref().map(|mapped| Tracker::holding(mapped.pages.clone()));
        let completion = tracker.as_ref().map_or(Completion::Now, Completion::Tracked);
        // SAFETY: the tracker keeps the destination mapped.
        unsafe { self.get_raw(from.cast(), into, len, completion)? };
        Ok(Pending::new(self, from.rank()))
    }

    /// Writes `data` to `to`, and then runs `op` with `value` on `signal`, a word of the same rank.
    /// Whoever sees the signal sees the data.
    ///
    /// ```
    /// # let job = weft::Job::join()?;
    /// let (inbox, arrivals) = (job.segment::<u8>(5)?, job.segment::<u64>(1)?);
    /// job.put_with_signal(inbox.at(0), b"hello", arrivals.at(0), weft::Op::Add, 1)?;
    /// job.wait_until(arrivals.at(0), |count| count == 1)?;
    /// assert_eq!(inbox.to_vec(), b"hello");
    /// # job.finish()?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    #[track_caller]
    pub fn put_with_signal<T: Pod, W: Word>(
        &self,
        to: Place<T>,
        data: &[T],
        signal: Place<W>,
        op: Op,
        value: W,
    ) -> Result<Pending<'_>> {
        measured!("put_with_signal", {
            if signal.rank() != to.rank() {
                let (data, signal) = (to.rank(), signal.rank());
                return Err(Error::Invalid(format!(
                    "a put to rank {data} has its signal on rank {signal}"
                )));
            }
            signal.cast().check_word(size_of::<W>())?;
            self.put(to, data)?;
            self.precede_signal(to.cast(), true)?;
            self.atomic(signal, op, value)
        })
    }

    /// Waits until the element at `at`, on this node, satisfies `wanted`, and returns it.
    #[track_caller]
    pub fn wait_until<T: Pod>(&self, at: Place<T>, mut wanted: impl FnMut(T) -> bool) -> Result<T> {
        measured!("wait_until", {
            let bytes = at.mapped_bytes("a wait", size_of::<T>())?;
            self.wait_on(Interest::MEMORY, || {
                let mut value = T::zeroed();
                read_completely(|| bytes.read(0, bytes_of_mut(&mut value)));
                wanted(value).then_some(value)
            })
        })
    }

    /// Writes the bytes of `data` that `data_shape` lists over those of `to_shape` around `to`.
    ///
    /// ```
    /// use weft::{Dim, Shape};
    /// # let job = weft::Job::join()?;
    /// let matrix = job.segment::<u32>(9)?;
    /// let column = Shape::Strided { block: 4, dims: &[Dim { count: 3, stride: 12 }] };
    /// job.put_shaped(matrix.at(1), column, &[1, 2, 3], Shape::contiguous(12))?.wait()?;
    /// assert_eq!(matrix.to_vec(), [0, 1, 0, 0, 2, 0, 0, 3, 0]);
    /// # job.finish()?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    #[track_caller]
    pub fn put_shaped<T: Pod>(
        &self,
        to: Place<T>,
        to_shape: Shape,
        data: &[T],
        data_shape: Shape,
    ) -> Result<Pending<'_>> {
        check_slice("put", data, data_shape)?;
        let from = data.as_ptr().cast();
        // SAFETY: the shape lies inside the slice, which outlives the call.
        unsafe { self.put_shaped_raw(to.cast(), to_shape, from, data_shape, Completion::Now)? };
        Ok(Pending::new(self, to.rank()))
    }

    /// Fills the bytes of `into` that `into_shape` lists from those of `from_shape` around `from`.
    #[track_caller]
    pub fn get_shaped<T: Pod>(
        &self,
        from: Place<T>,
        from_shape: Shape,
        into: &mut [T],
        into_shape: Shape,
    ) -> Result<()> {
        check_slice("get", into, into_shape)?;
        let into = into.as_mut_ptr().cast();
        // SAFETY: the shape lies inside the slice, which is ours until the call returns.
        unsafe { self.get_shaped_raw(from.cast(), from_shape, into, into_shape, Completion::Now) }
    }

    /// Adds `scale` times `data` to the elements at `to`, atomically for each element against every
    /// other accumulate.
    #[track_caller]
    pub fn accumulate<T: Addend>(&self, to: Place<T>, scale: T, data: &[T]) -> Result<Pending<'_>> {
        let shape = Shape::contiguous(size_of_val(data));
        self.accumulate_shaped(to, shape, scale, data, shape)
    }

    /// As [`Self::accumulate`], with the shapes of [`Self::put_shaped`].
    #[track_caller]
    pub fn accumulate_shaped<T: Addend>(
        &self,
        to: Place<T>,
        to_shape: Shape,
        scale: T,
        data: &[T],
        data_shape: Shape,
    ) -> Result<Pending<'_>> {
        check_slice("accumulate", data, data_shape)?;
        let from = data.as_ptr().cast();
        // SAFETY: the shape lies inside the slice.
        unsafe { self.accumulate_raw(to.cast(), to_shape, scale.into(), from, data_shape)? };
        Ok(Pending::new(self, to.rank()))
    }

    /// Runs `op` with `operand` on the word at `at`.
    #[inline]
    #[track_caller]
    pub fn atomic<W: Word>(&self, at: Place<W>, op: Op, operand: W) -> Result<Pending<'_>> {
        self.atomic_raw(at.cast(), operation::<W>(op)?, operand.to_word())?;
        Ok(Pending::new(self, at.rank()))
    }

    /// Runs `op` with `operand` on the word at `at`, and returns its earlier value.
    #[inline]
    #[track_caller]
    pub fn fetch<W: Word>(&self, at: Place<W>, op: Op, operand: W) -> Result<W> {
        self.fetch_now(at, operation::<W>(op)?, [operand.to_word(), 0])
    }

    /// As [`Self::fetch`], without waiting for the one value.
    #[track_caller]
    pub fn start_fetch<W: Word + Send>(
        &self,
        at: Place<W>,
        op: Op,
        operand: W,
    ) -> Result<Fetching<'_, W>> {
        measured!("start_fetch", {
            let operation = operation::<W>(op)?;
            // SAFETY: the tracker keeps the buffer alive.
            Fetching::start(self, 1, |into, completion| unsafe {
                self.fetch_raw(at.cast(), operation, [operand.to_word(), 0], into, completion)
            })
        })
    }

    /// Stores `new` if the word at `at` has the bits of `expected`, and returns its earlier value.
    #[inline]
    #[track_caller]
    pub fn compare_swap<W: Word>(&self, at: Place<W>, expected: W, new: W) -> Result<W> {
        let operation = Operation { op: Op::CompareSwap, word: W::TYPE };
        self.fetch_now(at, operation, [new.to_word(), expected.to_word()])
    }

    #[inline(always)]
    #[track_caller]
    fn fetch_now<W: Word>(
        &self,
        at: Place<W>,
        operation: Operation,
        values: [u64; 2],
    ) -> Result<W> {
        let mut earlier = W::zeroed();
        let into = (&raw mut earlier).cast();
        // SAFETY: the value outlives the call.
        unsafe { self.fetch_raw(at.cast(), operation, values, into, Completion::Now)? };
        Ok(earlier)
    }
}

#[inline]
fn operation<W: Word>(op: Op) -> Result<Operation> {
    match op {
        Op::CompareSwap => {
            Err(Error::Invalid("Op::CompareSwap needs two values: use compare_swap".into()))
        }
        op => Ok(Operation { op, word: W::TYPE }),
    }
}

fn check_slice<T>(what: &'static str, slice: &[T], shape: Shape) -> Result<()> {
    let (size, len) = (measure(what, shape, &mut ArrayVec::new())?.1, size_of_val(slice));
    if size.fits(0, len) {
        return Ok(());
    }
    let reach = size.reach;
    Err(Error::Invalid(format!(
        "the local shape of {what} reaches bytes {reach:?} of a slice of {len}"
    )))
}
