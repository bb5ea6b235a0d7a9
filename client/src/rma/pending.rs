//! Ways to learn that an operation has finished.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use weft_proto::Rank;
use weft_proto::shm::bell::Interest;

use crate::sync::wait::lock;
use crate::{Context, Result};

/// Counts the unfinished operations that were started with it. Clones share the count, which any
/// wait or [`Context::poll`] brings down.
#[derive(Clone, Default)]
pub struct Tracker(Arc<Tracked>);

#[derive(Default)]
struct Tracked {
    unfinished: AtomicUsize,
    _held: Option<Arc<dyn Send + Sync>>,
}

impl Tracker {
    /// A tracker with nothing to wait for.
    pub fn new() -> Self {
        Self::default()
    }

    /// A tracker that keeps `held` alive until its operations have finished.
    pub(crate) fn holding(held: Arc<dyn Send + Sync>) -> Self {
        Self(Arc::new(Tracked { unfinished: AtomicUsize::new(0), _held: Some(held) }))
    }

    /// Whether all its operations have finished. This alone makes no progress.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.0.unfinished.load(Ordering::Acquire) == 0
    }

    /// Counts an operation until the result is finished.
    pub(crate) fn begin(&self) -> Unfinished {
        self.0.unfinished.fetch_add(1, Ordering::Relaxed);
        Unfinished(self.clone())
    }
}

/// One operation of a tracker.
pub(crate) struct Unfinished(Tracker);

impl Unfinished {
    pub fn finish(self) {
        self.0.0.unfinished.fetch_sub(1, Ordering::Release);
    }
}

/// When the caller's buffer is free again: the source of a put may be reused, or the destination of
/// a get is filled. That a put has *arrived* is learnt apart, from [`Context::quiet`] or
/// [`Context::flush`].
#[derive(Clone, Copy)]
pub enum Completion<'a> {
    /// When the call returns.
    Now,
    /// After the context's next quiet or flush.
    Implicit,
    /// When the tracker is done, or as for `Implicit`.
    Tracked(&'a Tracker),
}

impl Context {
    /// Waits until all of `tracker`'s operations have finished.
    #[inline]
    pub fn wait(&self, tracker: &Tracker) -> Result<()> {
        self.wait_on(Interest::EVENT, || tracker.is_done().then_some(()))
    }

    /// Makes some progress, and returns whether all of `tracker`'s operations have finished.
    pub fn test(&self, tracker: &Tracker) -> Result<bool> {
        if !tracker.is_done() {
            self.check()?;
            self.progress()?;
        }
        Ok(tracker.is_done())
    }

    /// Has `start` begin operations under the tracker that `completion` calls for.
    pub(crate) fn completing(
        &self,
        completion: Completion,
        start: impl FnOnce(Option<&Tracker>) -> Result<()>,
    ) -> Result<()> {
        match completion {
            Completion::Implicit => start(None),
            Completion::Tracked(tracker) => start(Some(tracker)),
            Completion::Now => {
                let tracker = Tracker::new();
                start(Some(&tracker))?;
                self.wait(&tracker)
            }
        }
    }
}

/// An operation that may not have taken effect yet.
///
/// Wait for it, test it, or drop it and leave it to the context's next [`quiet`](Context::quiet).
pub struct Pending<'a> {
    context: &'a Context,
    target: Rank,
    /// Made when somebody first asks, since asking costs a message.
    flush: Option<Tracker>,
}

impl<'a> Pending<'a> {
    #[inline]
    pub(crate) fn new(context: &'a Context, target: Rank) -> Self {
        Self { context, target, flush: None }
    }

    /// Whether the operation has taken effect.
    pub fn test(&mut self) -> Result<bool> {
        let context = self.context;
        context.test(self.flush()?)
    }

    /// Waits until the operation has taken effect.
    pub fn wait(mut self) -> Result<()> {
        let context = self.context;
        context.wait(self.flush()?)
    }

    fn flush(&mut self) -> Result<&Tracker> {
        if self.flush.is_none() {
            let tracker = Tracker::new();
            self.context.flush_to(self.target, &tracker)?;
            self.flush = Some(tracker);
        }
        Ok(self.flush.get_or_insert_default())
    }
}

/// Data on its way here. The operation owns the buffer, so this may be dropped at any time.
#[must_use]
pub struct Fetching<'a, T> {
    context: &'a Context,
    tracker: Tracker,
    buffer: Arc<Mutex<Vec<T>>>,
}

impl<'a, T: Pod + Send> Fetching<'a, T> {
    /// Has `start` begin to fill `count` elements, under the tracker that keeps them alive.
    pub(crate) fn start(
        context: &'a Context,
        count: usize,
        start: impl FnOnce(*mut u8, Completion) -> Result<()>,
    ) -> Result<Self> {
        let mut elements = bytemuck::zeroed_vec::<T>(count);
        let into = elements.as_mut_ptr().cast();
        let buffer = Arc::new(Mutex::new(elements));
        let tracker = Tracker::holding(buffer.clone());
        start(into, Completion::Tracked(&tracker))?;
        Ok(Self { context, tracker, buffer })
    }

    /// Whether the data has arrived.
    pub fn test(&self) -> Result<bool> {
        self.context.test(&self.tracker)
    }

    /// Waits for the data.
    pub fn wait(self) -> Result<Vec<T>> {
        self.context.wait(&self.tracker)?;
        Ok(std::mem::take(&mut lock(&self.buffer)))
    }
}
