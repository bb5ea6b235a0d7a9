//! Which rank the collectives waited for.
//!
//! The members leave a collective together, so the one that waited least came last. What the others
//! waited beyond that is put down to it, in each window of a team's collectives.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use weft_proto::profile::{TeamWaits, WINDOWS};

use super::files::Thread;
use super::units::seconds;

#[derive(Default)]
pub struct Lateness {
    /// Each team's members.
    teams: BTreeMap<u64, BTreeMap<u32, TeamWaits>>,
    pub untracked: u64,
}

impl Lateness {
    pub fn add(&mut self, rank: u32, threads: &[Thread]) {
        for thread in threads {
            self.untracked = self.untracked.saturating_add(thread.counters.untracked_collectives);
            for &waits in thread.teams().iter().filter(|waits| waits.shift < u64::BITS.into()) {
                let members = self.teams.entry(waits.team).or_default();
                let own = members.entry(rank).or_insert_with(TeamWaits::zeroed);
                let shift = own.shift.max(waits.shift);
                let (a, b) = (widened(*own, shift), widened(waits, shift));
                own.windows = std::array::from_fn(|at| a[at].saturating_add(b[at]));
                own.shift = shift;
            }
        }
    }

    /// For each of `size` ranks, the seconds that all others have waited for it.
    pub fn by_rank(&self, size: u32) -> Vec<f64> {
        let mut kept_waiting = vec![0.0; size as usize];
        for members in self.teams.values() {
            let shift = members.values().map(|waits| waits.shift).max().unwrap_or(0);
            let members: Vec<_> =
                members.iter().map(|(&rank, &waits)| (rank, widened(waits, shift))).collect();
            for window in 0..WINDOWS {
                let waits = || members.iter().map(|(rank, windows)| (windows[window], *rank));
                let Some((least, last)) = waits().min() else { continue };
                kept_waiting[last as usize] += waits().map(|it| seconds(it.0 - least)).sum::<f64>();
            }
        }
        kept_waiting
    }
}

fn widened(mut waits: TeamWaits, shift: u64) -> [u64; WINDOWS] {
    (waits.shift..shift).for_each(|_| waits.widen());
    waits.windows
}
