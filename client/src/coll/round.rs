//! Rounds, of which every collective is made.
//!
//! The collectives are `async` only so that the same code serves the blocking and the non-blocking form.
//! No waker is used: Weft's waits poll them.

use std::future::poll_fn;
use std::task::Poll;

use weft_proto::shm::mapping::copy_whole;
use weft_proto::wire::collective::{MAX_ROUND, Mode};

/// One member's share in combining the members' parts into a result of `len` bytes.
///
/// A round is *valid* while its part is readable and its destination writable. The two must not
/// overlap, unless the part lies at its own place in the result.
#[derive(Clone, Copy)]
pub(super) struct Round {
    pub mode: Mode,
    /// The index of the member that has the part, in [`Mode::Spread`].
    pub root: usize,
    pub len: usize,
    pub part: *const u8,
    /// Where the part belongs in the result.
    pub part_at: usize,
    pub part_len: usize,
    /// Null if this member does not want the result.
    pub dest: *mut u8,
}

impl Round {
    pub const BARRIER: Self = Self {
        mode: Mode::Join,
        root: 0,
        len: 0,
        part: std::ptr::null(),
        part_at: 0,
        part_len: 0,
        dest: std::ptr::null_mut(),
    };

    /// The round for the bytes of the result from `start` on, or as many as one round takes.
    #[inline]
    pub fn piece(self, start: usize) -> Self {
        let end = self.len.min(start + MAX_ROUND);
        let [from, to] =
            [self.part_at, self.part_at + self.part_len].map(|at| at.clamp(start, end));
        Self {
            len: end - start,
            part: self.part.wrapping_add(from.saturating_sub(self.part_at)),
            part_at: if from < to { from - start } else { 0 },
            part_len: to - from,
            dest: if self.dest.is_null() { self.dest } else { self.dest.wrapping_add(start) },
            ..self
        }
    }
}

/// Waits until `outcome` has one. Whoever brings that about rings the rank's bell.
#[inline]
pub(super) fn until<T>(mut outcome: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    poll_fn(move |_| outcome().map_or(Poll::Pending, Poll::Ready))
}

/// Copies `len` bytes, unless they are in place already.
///
/// # Safety
/// Both ranges must be valid. With `len` 0 the pointers may be anything.
#[inline]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    if from != to {
        // SAFETY: `from` is readable and `to` writable for `len` bytes.
        unsafe { copy_whole(from, to, len) }
    }
}
