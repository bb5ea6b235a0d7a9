//! Handles on operations that may not have completed.

use std::sync::{Arc, Mutex};

use bytemuck::Pod;
use weft_proto::Rank;

use crate::mutex::lock;
use crate::{Completion, Context, Result, Tracker};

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
    #[track_caller]
    pub fn test(&mut self) -> Result<bool> {
        let context = self.context;
        context.test(self.flush()?)
    }

    /// Waits until the operation has taken effect.
    #[track_caller]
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
    #[track_caller]
    pub fn test(&self) -> Result<bool> {
        self.context.test(&self.tracker)
    }

    /// Waits for the data.
    #[track_caller]
    pub fn wait(self) -> Result<Vec<T>> {
        self.context.wait(&self.tracker)?;
        Ok(std::mem::take(&mut lock(&self.buffer)))
    }
}
