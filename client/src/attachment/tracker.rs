//! Counting operations until they complete.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Attachment;

/// Counts the unfinished operations that were started with it. Clones share the count, which any
/// wait or [`poll`](crate::Context::poll) brings down.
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
    pub(crate) fn begin(&self) -> InFlight {
        self.0.unfinished.fetch_add(1, Ordering::Relaxed);
        InFlight(self.clone())
    }
}

/// One operation of a tracker.
pub(crate) struct InFlight(Tracker);

impl InFlight {
    pub fn finish(self) {
        self.0.0.unfinished.fetch_sub(1, Ordering::Release);
    }
}

impl Attachment {
    /// A tracker that must be made after its operations' buffers, and so is dropped before them.
    ///
    /// If an early return, a panic or a cancelled task drops it too soon, it ends the job. That discards
    /// all later answers, which another thread would otherwise copy into freed memory.
    #[inline]
    pub fn scoped_tracker(&self) -> impl Deref<Target = Tracker> {
        scopeguard::guard(Tracker::new(), |tracker| {
            if !tracker.is_done() {
                self.fail(&"a call was cut short while its buffers were still in use");
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_the_job_only_if_an_operation_outlives_it() {
        let attachment = Attachment::solo().unwrap();
        attachment.scoped_tracker().begin().finish();
        attachment.check().unwrap();
        let _in_flight = attachment.scoped_tracker().begin();
        assert!(attachment.check().unwrap_err().to_string().contains("still in use"));
    }
}
