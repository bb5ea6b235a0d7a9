//! Mellor-Crummey and Scott's queue lock: first come, first served, and no waiter polls remote memory.
//!
//! One word, the tail, names the last claim in the queue. Ranks of different releases can wait for
//! the same lock, so each C interface keeps its own format of a claim and its own way to reach the
//! neighbours in the queue.

/// One claim on a queue lock. An implementation supplies the communication.
#[doc(hidden)]
pub trait QueueLock {
    /// The tail's type. Its default value means that the lock is free.
    type Claim: Copy + Default + PartialEq;

    /// The name of this claim, which no other in the queue has.
    fn claim(&self) -> Self::Claim;

    /// Atomically stores `new` in the tail, and returns its earlier value.
    fn swap_tail(&self, new: Self::Claim) -> Self::Claim;

    /// As [`Self::swap_tail`], but only if the tail holds `expected`.
    fn compare_swap_tail(&self, expected: Self::Claim, new: Self::Claim) -> Self::Claim;

    /// Tells `predecessor` that this claim is next, and waits until it hands the lock over.
    fn wait_behind(&self, predecessor: Self::Claim);

    /// Waits until the next claim has made itself known, and hands the lock over to it.
    fn hand_over(&self);

    /// Takes the lock. Returns whether it was free, as opposed to being handed over.
    #[inline]
    fn acquire(&self) -> bool {
        let predecessor = self.swap_tail(self.claim());
        let was_free = predecessor == Self::Claim::default();
        if !was_free {
            self.wait_behind(predecessor);
        }
        was_free
    }

    /// Takes the lock if it is free, and returns whether it was.
    #[inline]
    fn try_acquire(&self) -> bool {
        let free = Self::Claim::default();
        self.compare_swap_tail(free, self.claim()) == free
    }

    /// Gives the lock up, once the holder's writes have completed. Knowing that it `has_successor`
    /// saves a round trip to the tail.
    #[inline]
    fn release(&self, has_successor: bool) {
        let claim = self.claim();
        if has_successor || self.compare_swap_tail(claim, Self::Claim::default()) != claim {
            self.hand_over();
        }
    }
}
