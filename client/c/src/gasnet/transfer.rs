//! What puts, gets, their shaped forms and atomics share: the three ways to complete.

use weft::{Completion, Job, Place, Tracker};
use weft_proto::shm::order::write_completely;

use super::constants::{EC_LC, Flags, IMMEDIATE};
use super::event::Handle;
use super::implicit::{self, Part};
use crate::runtime::{OrFail, job};

/// `enum weft_gex_form`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Form {
    Blocking,
    Implicit,
    Explicit,
}

/// `lc_opt`: when the program learns that its buffer is free.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Release(*mut Handle);

impl Release {
    pub const NOW: Self = Self(std::ptr::without_provenance_mut(1));
    pub const DEFER: Self = Self(std::ptr::without_provenance_mut(2));
    pub const GROUP: Self = Self(std::ptr::without_provenance_mut(3));

    /// Whether the program has passed the address of an event.
    #[inline]
    pub fn wants_event(self) -> bool {
        self.0.addr() > Self::GROUP.0.addr()
    }

    /// Hands the program its event, if it wants one.
    #[inline]
    pub fn give(self, event: Handle) {
        if self.wants_event() {
            // SAFETY: only C makes other values than the constants, from the address of an event.
            unsafe { self.0.write(event) };
        }
    }
}

/// One call that moves `len` bytes to or from `place`.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub call: &'static str,
    pub form: Form,
    pub flags: Flags,
    pub place: Place<'static>,
    pub len: usize,
}

impl Transfer {
    /// Starts a write with `start`, whose buffer is free again as `release` says.
    #[inline(always)]
    pub fn write(
        self,
        release: Release,
        start: impl FnOnce(&Job, Completion) -> weft::Result<()>,
    ) -> Handle {
        let (Self { call, form, place, .. }, job) = (self, job(self.call));
        if job.is_on_node(place) {
            write_completely(|| start(job, Completion::Now)).or_fail(call);
            release.give(Handle::DONE);
            return Handle::DONE;
        }
        if self.flags & IMMEDIATE != 0 && !job.can_put(self.len) {
            return Handle::NO_OP;
        }
        let sources = match (release, form) {
            (Release::NOW | Release::DEFER, _) => None,
            (_, Form::Implicit) => Some(implicit::tracker(Part::Sources)),
            _ => Some(Tracker::new()),
        };
        let untracked =
            if release == Release::NOW { Completion::Now } else { Completion::Implicit };
        start(job, sources.as_ref().map_or(untracked, Completion::Tracked)).or_fail(call);
        if form == Form::Implicit {
            implicit::note_write();
            return Handle::DONE;
        }
        let all = Tracker::new();
        job.flush_to(place.rank(), &all).or_fail(call);
        if form == Form::Blocking {
            job.wait(&all).or_fail(call);
        }
        let is_released = sources.as_ref().is_none_or(Tracker::is_done);
        let root = Handle::of_transfer(all, sources);
        release.give(if is_released { Handle::DONE } else { root.leaf(EC_LC) });
        root
    }

    /// Starts a read with `start`.
    #[inline(always)]
    pub fn read(self, start: impl FnOnce(&Job, Completion) -> weft::Result<()>) -> Handle {
        let (call, job) = (self.call, job(self.call));
        let is_on_node = job.is_on_node(self.place);
        if !is_on_node && self.flags & IMMEDIATE != 0 && !job.can_get(self.len) {
            return Handle::NO_OP;
        }
        let tracker = match self.form {
            Form::Implicit if !is_on_node => Some(implicit::tracker(Part::Reads)),
            Form::Explicit if !is_on_node => Some(Tracker::new()),
            _ => None,
        };
        start(job, tracker.as_ref().map_or(Completion::Now, Completion::Tracked)).or_fail(call);
        let explicit = tracker.filter(|_| self.form == Form::Explicit);
        explicit.map_or(Handle::DONE, |all| Handle::of_transfer(all, None))
    }
}
