//! Polling and waiting, and the progress that a thread makes meanwhile.

use weft_proto::shm::bell::Interest;
use weft_proto::shm::order::read_completely;
use weft_proto::shm::pacer::Pacer;

use crate::attachment::{Attachment, UpperLayers};
use crate::profile::measured;
use crate::{Context, Result, Tracker};

/// When the caller's buffer is free again: the source of a put may be reused, or the destination of
/// a get is filled. That a put has *arrived* is a separate event, awaited with [`Context::quiet`] or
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
    /// Completes the operations whose answers have come, and runs the handlers of the active
    /// messages that have. Returns whether there were any.
    #[inline]
    #[track_caller]
    pub fn poll(&self) -> Result<bool> {
        measured!("poll", self.poll_once())
    }

    #[inline]
    fn poll_once(&self) -> Result<bool> {
        self.check()?;
        Ok(self.stream.take_answers()
            | self.attachment.advance_collectives()
            | Attachment::run_handlers(self)?)
    }

    /// As [`Self::poll`], for a program that polls in a loop of its own: if there was nothing to do
    /// and cores are scarce, it lets another process run.
    #[inline]
    #[track_caller]
    pub fn relax(&self) -> Result<()> {
        measured!("relax", {
            if !self.poll_once()? && !self.attachment.welcome.spare_cores {
                Pacer::relax();
            }
            Ok(())
        })
    }

    /// Waits until `done` holds, which may depend on handlers, other threads or any memory.
    /// Handlers run meanwhile, as in every call that waits for another rank.
    #[inline]
    #[track_caller]
    pub fn wait_for(&self, mut done: impl FnMut() -> bool) -> Result<()> {
        measured!("wait_for", {
            self.wait_on(Interest::MEMORY, || read_completely(&mut done).then_some(()))
        })
    }

    /// Has every long wait of this rank call `idle_hook` about once a millisecond, which keeps another
    /// library's communication going. It must not call Weft. Only the first hook is kept.
    pub fn set_idle_hook(&self, idle_hook: impl Fn() + Send + Sync + 'static) {
        self.attachment.idle_hook.get_or_init(|| Box::new(idle_hook));
    }

    #[deprecated = "renamed to `set_idle_hook`"]
    #[allow(missing_docs)]
    pub fn between_naps(&self, idle_hook: impl Fn() + Send + Sync + 'static) {
        self.set_idle_hook(idle_hook);
    }

    /// Waits until `outcome` has one. Whoever brings that about rings the bell with `interest`.
    #[inline]
    pub(crate) fn wait_on<T>(
        &self,
        interest: Interest,
        mut outcome: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        match outcome() {
            Some(value) => Ok(value),
            None => self.attachment.wait(interest, outcome, || self.progress()),
        }
    }

    /// All the work that a waiting thread does.
    #[inline]
    pub(crate) fn progress(&self) -> Result<bool> {
        let ended = self.stream.take_answers() | self.attachment.advance_collectives();
        Ok(ended | (self.attachment.has_handlers() && Attachment::run_handlers(self)?))
    }

    /// Waits until all of `tracker`'s operations have finished.
    #[inline]
    #[track_caller]
    pub fn wait(&self, tracker: &Tracker) -> Result<()> {
        measured!("wait", self.wait_on(Interest::EVENT, || tracker.is_done().then_some(())))
    }

    /// Makes some progress, and returns whether all of `tracker`'s operations have finished.
    #[track_caller]
    pub fn test(&self, tracker: &Tracker) -> Result<bool> {
        measured!("test", {
            if !tracker.is_done() {
                self.check()?;
                self.progress()?;
            }
            Ok(tracker.is_done())
        })
    }
}
