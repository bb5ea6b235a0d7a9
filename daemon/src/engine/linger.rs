//! Keeping the core for a moment after a request has left.
//!
//! Where an engine shares its core with a rank, the two would yield to each other until the answer
//! comes, and it would wait for a switch half of the time. A rank that has been told nothing has no
//! use for the core, so the engine keeps it, for as long as that tends to end in work.

use std::time::{Duration, Instant};

/// A few context switches. Beside a longer wait, the one that could be saved is small.
const LONGEST: Duration = Duration::from_micros(25);
/// The most chances that are let pass after lingering in vain.
const LONGEST_ABSTENTION: u32 = 256;

#[derive(Default)]
pub(super) struct Linger {
    /// Since the engine last gave its core away: whether it has had work, and whether it must give
    /// the core away before it lingers again.
    worked: bool,
    owes_core: bool,
    since: Option<Instant>,
    chances_to_pass: u32,
    abstention: u32,
}

impl Linger {
    /// Notes a round with work, in which a rank may have been `told` something.
    pub fn worked(&mut self, told: bool) {
        let paid_off = self.since.take().is_some();
        if paid_off {
            self.abstention /= 2;
        }
        self.worked = true;
        self.owes_core |= told || paid_off;
    }

    /// After a round without work: whether to poll again at once, or else to give the core away.
    pub fn holds_on(&mut self, now: impl Fn() -> Instant) -> bool {
        match self.since {
            Some(since) if now() - since < LONGEST => return true,
            Some(_) => {
                self.abstention = LONGEST_ABSTENTION.min(2 * self.abstention + 1);
                self.chances_to_pass = self.abstention;
            }
            None if !self.worked || self.owes_core => {}
            None if self.chances_to_pass > 0 => self.chances_to_pass -= 1,
            None => {
                self.since = Some(now());
                return true;
            }
        }
        (self.worked, self.owes_core, self.since) = (false, false, None);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_core_away_after_news_and_between_two_lingerings() {
        let (mut linger, now) = (Linger::default(), Instant::now());
        linger.worked(true);
        assert!(!linger.holds_on(|| now));
        linger.worked(false);
        assert!(linger.holds_on(|| now) && linger.holds_on(|| now + LONGEST / 2));
        linger.worked(false);
        assert!(!linger.holds_on(|| now));
    }

    #[test]
    fn seldom_lingers_for_slow_answers() {
        let (mut linger, now) = (Linger::default(), Instant::now());
        let lingers = |_: &u32| {
            linger.worked(false);
            linger.holds_on(|| now) && !linger.holds_on(|| now + LONGEST)
        };
        assert!((10..50).contains(&(0..10_000).filter(lingers).count()));
    }
}
