//! The collective that a rank waits in, published for administrators.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::Text;
use crate::wire::team::TeamId;

/// Part of a queue's control block. Of several waiting threads it shows the last; it is only a hint.
#[repr(C)]
pub struct Activity {
    /// Milliseconds on the monotonic clock, or 0 outside collectives.
    since: AtomicU64,
    team: AtomicU64,
    name: [AtomicU64; 5],
}

/// A wait in a collective.
#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    /// The team.
    pub team: TeamId,
    /// The function that the program called.
    pub name: Text<40>,
    /// How long it has lasted.
    pub time: Duration,
}

/// The coarse clock takes a few nanoseconds to read.
pub(crate) fn now() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_MONOTONIC_COARSE);
    time.map_or(1, |time| (time.tv_sec() * 1000 + time.tv_nsec() / 1_000_000 + 1) as u64)
}

impl Activity {
    /// Says that the rank has begun to wait.
    #[inline]
    pub fn begin(&self, team: TeamId, name: Text<40>) {
        self.team.store(team.0, Ordering::Relaxed);
        for (cell, word) in self.name.iter().zip(bytemuck::cast::<_, [u64; 5]>(name)) {
            cell.store(word, Ordering::Relaxed);
        }
        self.since.store(now(), Ordering::Release);
    }

    /// Says that the wait is over.
    #[inline]
    pub fn end(&self) {
        self.since.store(0, Ordering::Relaxed);
    }

    /// The wait that the rank is in.
    pub fn read(&self) -> Option<Waiting> {
        let since = self.since.load(Ordering::Acquire);
        (since != 0).then(|| Waiting {
            team: TeamId(self.team.load(Ordering::Relaxed)),
            name: bytemuck::cast(self.name.each_ref().map(|cell| cell.load(Ordering::Relaxed))),
            time: Duration::from_millis(now().saturating_sub(since)),
        })
    }
}
