//! What a rank's sleeping threads wait for, published for administrators.
//!
//! A wait that ends while it still polls never comes here, so this costs the fast path nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::shm::bell::Interest;
use crate::shm::note::Published;
use crate::wire::collective::coarse_millis;

const CAUSES: [(Interest, &str); 3] = [
    (Interest::ROOM, "room in its queue"),
    (Interest::MEMORY, Sleepers::ON_MEMORY),
    (Interest::ALL, "an operation or a message"),
];

/// Part of a queue's control block. Each word is 0, or when a wait began and below that its cause.
#[repr(C)]
pub struct Sleepers([AtomicU64; 8]);

impl Sleepers {
    /// The cause of a wait on memory, which may be for a lock.
    pub const ON_MEMORY: &str = "a change in memory";

    /// Publishes a wait for `interest`, unless too many threads have.
    #[cold]
    pub fn begin(&self, interest: Interest) -> Option<Published<'_>> {
        let cause = CAUSES.iter().take_while(|(cause, _)| !cause.intersects(interest)).count();
        let word = coarse_millis() << 8 | cause as u64;
        let slot = self.0.iter().find(|it| it.compare_exchange(0, word, Relaxed, Relaxed).is_ok());
        slot.map(Published)
    }

    /// What the longest wait is for, and how long it has lasted.
    pub fn longest(&self) -> Option<(&'static str, Duration)> {
        let word = self.0.iter().map(|slot| slot.load(Relaxed)).filter(|&word| word != 0).min()?;
        let cause = CAUSES.get(word as usize & 0xff).map_or("something", |&(_, name)| name);
        Some((cause, Duration::from_millis(coarse_millis().saturating_sub(word >> 8))))
    }
}
