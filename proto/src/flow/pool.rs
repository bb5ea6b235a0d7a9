//! Room that a rank shares out among its targets, so that one which stops cannot take it all.
//!
//! Half of the room is split evenly, as each target's reserve. A target borrows from the rest only
//! while it has borrowed less than is still free. This is the dynamic threshold of a switch's buffer.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A pool of any unit, which any number of threads may use. The caller keeps an account of what
/// each target has.
pub(super) struct Pool {
    reserve: usize,
    free: AtomicUsize,
}

impl Pool {
    /// A pool of `size` for `targets` ranks.
    pub fn new(size: usize, targets: usize) -> Self {
        let reserve = size / 2 / targets;
        Self { reserve, free: AtomicUsize::new(size - reserve * targets) }
    }

    /// What each target can have, whatever the others do.
    #[inline]
    pub fn reserve(&self) -> usize {
        self.reserve
    }

    /// What a target that has `taken` must borrow for `amount` more.
    #[inline]
    fn loan(&self, taken: usize, amount: usize) -> usize {
        (taken + amount).saturating_sub(self.reserve).min(amount)
    }

    /// What is left of `free` after a `loan` to a target that has `taken`, if it may have that.
    #[inline]
    fn lend(&self, free: usize, taken: usize, loan: usize) -> Option<usize> {
        free.checked_sub(loan).filter(|_| taken.saturating_sub(self.reserve) < free)
    }

    /// Whether [`Self::try_take`] would add one to `account`.
    pub fn has_room(&self, account: &AtomicUsize) -> bool {
        let taken = account.load(Relaxed);
        taken < self.reserve || self.lend(self.free.load(Relaxed), taken, 1).is_some()
    }

    /// Adds `amount` to `account`, if its target may have that.
    #[inline]
    pub fn try_take(&self, account: &AtomicUsize, amount: usize) -> bool {
        loop {
            let taken = account.load(Relaxed);
            let loan = self.loan(taken, amount);
            let lend = |free| self.lend(free, taken, loan);
            if loan > 0 && self.free.fetch_update(Relaxed, Relaxed, lend).is_err() {
                return false;
            }
            if account.compare_exchange(taken, taken + amount, Relaxed, Relaxed).is_ok() {
                return true;
            }
            self.free.fetch_add(loan, Relaxed);
        }
    }

    /// Takes back `amount` from `account`.
    #[inline]
    pub fn give_back(&self, account: &AtomicUsize, amount: usize) {
        let taken = account.fetch_sub(amount, Relaxed);
        let repaid = self.loan(taken.saturating_sub(amount), amount);
        if repaid > 0 {
            self.free.fetch_add(repaid, Relaxed);
        }
    }
}
