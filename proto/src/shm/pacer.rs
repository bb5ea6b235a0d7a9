//! The waiting policy of clients and daemon alike.
//!
//! Spin only with a core to spare, yield while yields come back quickly, and block once they do
//! not. Slow yields mean that something computes on this core: yielding to it costs a whole time
//! slice, whereas a blocked thread preempts it when woken.

use std::cell::Cell;
use std::time::{Duration, Instant};

const SPINS: u32 = 200;
/// How long a waiter keeps polling before it blocks.
const PATIENCE: Duration = Duration::from_micros(500);
/// Longer than a neighbour's burst of communication, and shorter than a time slice.
const SLOW_YIELD: Duration = Duration::from_millis(1);
/// After two slow yields in close succession a thread blocks for this many times the cost of one,
/// which bounds the share of time lost to finding out whether the neighbour still computes.
const PENALTY_FACTOR: u32 = 32;
const LONGEST_PENALTY: Duration = Duration::from_millis(128);

thread_local! {
    static NO_YIELDS_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// The state of one wait. Make a new one whenever there is progress.
#[derive(Debug)]
pub struct Pacer {
    spins_left: u32,
    yielding_since: Option<Instant>,
}

impl Pacer {
    /// Starts a wait. `spare_core` says that no other process of the job needs this core.
    #[inline]
    pub fn new(spare_core: bool) -> Self {
        Self { spins_left: if spare_core { SPINS } else { 0 }, yielding_since: None }
    }

    /// Pauses briefly and returns true if the caller should poll again, or false if it should block.
    #[inline]
    pub fn keep_polling(&mut self) -> bool {
        if self.spins_left == 0 {
            return self.try_yield();
        }
        self.spins_left -= 1;
        std::hint::spin_loop();
        true
    }

    /// Whether this thread has lately found that something computes on its core.
    pub fn is_crowded_out() -> bool {
        NO_YIELDS_UNTIL.get().is_some_and(|until| Instant::now() < until)
    }

    fn try_yield(&mut self) -> bool {
        let before = Instant::now();
        let since = *self.yielding_since.get_or_insert(before);
        let until = NO_YIELDS_UNTIL.get();
        if before - since > PATIENCE || until.is_some_and(|until| before < until) {
            return false;
        }
        std::thread::yield_now();
        let cost = before.elapsed();
        if cost > SLOW_YIELD {
            // A lone slow yield is more likely a passing task than a neighbour that computes.
            let factor = match until {
                Some(until) if before - until < 2 * cost => PENALTY_FACTOR,
                _ => 0,
            };
            NO_YIELDS_UNTIL.set(Some(before + cost + LONGEST_PENALTY.min(cost * factor)));
        }
        true
    }
}
