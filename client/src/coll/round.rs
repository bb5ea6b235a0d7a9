//! Rounds, of which every collective is made, and a member's run through them.
//!
//! The collectives are `async` only so that one text serves the blocking and the non-blocking form.
//! Nothing wakes them: Weft's waits poll them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::Ordering;
use std::task::Poll;

use weft_proto::wire::collective::{MAX_ROUND, Mode};

use super::Seat;
use super::call::Statement;
use super::far::Flight;
use crate::Result;

/// One member's share in combining the members' parts into a result of `len` bytes.
#[derive(Clone, Copy)]
pub(super) struct Round {
    pub mode: Mode,
    /// The index of the member that has the part, in [`Mode::Spread`].
    pub holder: usize,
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
        holder: 0,
        len: 0,
        part: std::ptr::null(),
        part_at: 0,
        part_len: 0,
        dest: std::ptr::null_mut(),
    };

    /// The round for the bytes of the result from `start` on, or as many as one round takes.
    #[inline]
    fn piece(self, start: usize) -> Self {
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

/// A member's way through one call, during which it has its team's turn.
pub(super) struct Run<'a> {
    pub seat: &'a Seat,
    pub statement: Statement<'a>,
    /// The rounds that the daemon has, oldest first.
    pub flights: VecDeque<Flight<'a>>,
    /// Whether the call has had a round.
    pub continues: bool,
}

impl Run<'_> {
    /// Enters the rounds for a result of any length. [`Self::settle`] waits for them.
    ///
    /// # Safety
    /// The round's memory must be valid until the run has settled or the job has ended. The part and
    /// the destination must be apart, unless the part lies at its own place in the result.
    #[inline]
    pub async unsafe fn enter(&mut self, whole: Round) -> Result<()> {
        let mut start = 0;
        loop {
            let round = whole.piece(start);
            // SAFETY: the piece lies inside the whole.
            unsafe {
                match &self.seat.table {
                    Some(table) => table.meet(self.seat, &self.statement, round).await?,
                    None => self.submit(round).await?,
                }
            }
            self.continues = true;
            start += round.len;
            if start == whole.len {
                return Ok(());
            }
        }
    }

    /// Waits until every round so far is over.
    #[inline]
    pub async fn settle(&mut self) -> Result<()> {
        while !self.flights.is_empty() {
            self.land_oldest().await?;
        }
        Ok(())
    }

    /// [Enters](Self::enter) and settles.
    ///
    /// # Safety
    /// As for [`Self::enter`].
    pub async unsafe fn complete(&mut self, whole: Round) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.enter(whole) }.await?;
        self.settle().await
    }
}

impl Seat {
    /// Counts a step, so that a blocking call does not take a long collective for a long wait.
    #[inline]
    pub(super) fn count_step(&self) {
        self.steps.store(self.steps.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

/// Waits until `outcome` has one. Whoever brings that about rings the rank's bell.
#[inline]
pub(super) fn until<T>(mut outcome: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    poll_fn(move |_| outcome().map_or(Poll::Pending, Poll::Ready))
}
