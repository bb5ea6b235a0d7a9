//! The waiting policy of ranks and engines: when to spin, to yield and to block.
//!
//! A waiter spins only with a core to spare, yields while yields come back quickly, and blocks once
//! they do not. A slow yield means that something computes on this core. Yielding to it costs a
//! whole time slice, whereas a blocked thread preempts it when woken.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::presence::{Core, Presence};

/// Looks at a word before a wait for it begins. With a `pause` each they last about a microsecond, in
/// which a neighbour's store usually comes. Entering and leaving the wait would add a quarter to that.
const WATCHES: u32 = 32;
/// Polls before the first yield. With a `pause` each they last a few microseconds, about one round
/// trip over RDMA, so the usual wait makes no system call.
const SPINS: u32 = 200;
/// How long a waiter yields before it blocks. It spans many round trips over TCP, and beside a
/// longer wait the tens of microseconds that a wake-up takes are small.
const YIELD_PERIOD: Duration = Duration::from_micros(500);
/// Longer than a neighbour's burst of communication, and shorter than a time slice.
const SLOW_YIELD: Duration = Duration::from_millis(1);
/// A [`YieldBan`] lasts at most this many times the cost of a slow yield. So a thread loses about 3%
/// of its time to finding out whether the neighbour still computes.
const MAX_BACKOFF_FACTOR: u32 = 32;
/// That factor times a time slice of 4 ms, so that one stopped process does not ban yields for long.
const LONGEST_BACKOFF: Duration = Duration::from_millis(128);
/// Linux's default timer slack, below which a sleep is no shorter. Each later timeout doubles.
const FIRST_TIMEOUT: Duration = Duration::from_micros(50);
/// Bounds how late a waiter sees a store that wakes nobody, for a thousand wake-ups a second.
const LONGEST_TIMEOUT: Duration = Duration::from_millis(1);
/// A program that polls again within this time has done no work of its own in between.
const BUSY_POLL_GAP: Duration = Duration::from_micros(1);
/// A few context switches. Beside a longer wait, the one switch that an [`AnswerSpin`] saves is small.
const ANSWER_SPIN: Duration = Duration::from_micros(25);
/// An engine whose spins keep timing out spins only once in this many waits, which then
/// costs 0.1 µs for each.
const MAX_SKIPPED_SPINS: u32 = 256;

thread_local! {
    static YIELD_BAN: Cell<YieldBan> = const { Cell::new(YieldBan::NONE) };
    static LAST_BUSY_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// The time for which a thread blocks instead of yielding, after slow yields in close succession.
#[derive(Clone, Copy)]
struct YieldBan {
    until: Option<Instant>,
    factor: u32,
}

impl YieldBan {
    const NONE: Self = Self { until: None, factor: 0 };

    fn holds(self, now: impl FnOnce() -> Instant) -> bool {
        self.until.is_some_and(|until| now() < until)
    }

    /// Blocking costs more than a quick yield, so the ban grows only while the slow ones keep coming.
    /// A lone one is more likely a passing task than a neighbour that computes, and starts no ban.
    fn after_slow_yield(self, start: Instant, cost: Duration) -> Self {
        if self.until.is_none_or(|until| start - until >= 2 * cost) {
            return Self { until: Some(start + cost), factor: self.factor / 2 };
        }
        let factor = (2 * self.factor).clamp(1, MAX_BACKOFF_FACTOR);
        Self { until: Some(start + cost + LONGEST_BACKOFF.min(cost * factor)), factor }
    }
}

/// The state of one wait. Make a new one whenever there is progress.
#[derive(Debug, Default)]
pub struct Pacer {
    spins_left: u32,
    doublings: u32,
    yielding_since: Option<Instant>,
}

impl Pacer {
    /// Starts a wait. `spare_core` says that no other process of the job needs this core.
    #[inline]
    pub fn new(spare_core: bool) -> Self {
        Self { spins_left: if spare_core { SPINS } else { 0 }, ..Self::default() }
    }

    /// Spins briefly on `has_come` alone, with a core to spare, and returns whether it holds.
    #[inline(always)]
    pub fn watch(mut has_come: impl FnMut() -> bool) -> bool {
        for _ in 0..WATCHES {
            if has_come() {
                return true;
            }
            std::hint::spin_loop();
        }
        false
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

    /// As [`Self::keep_polling`], but false too if `engine` polls on this core and did not get it.
    pub fn keep_polling_beside(&mut self, engine: &Presence) -> bool {
        let turns = || engine.turns_on(Core::current()?);
        let before = turns();
        self.keep_polling() && (before.is_none() || turns() != before)
    }

    /// How long to block for an event that may wake nobody, such as a plain store or an RDMA write.
    pub fn next_timeout(&mut self) -> Duration {
        let timeout = LONGEST_TIMEOUT.min(FIRST_TIMEOUT * (1 << self.doublings));
        self.doublings += u32::from(timeout < LONGEST_TIMEOUT);
        timeout
    }

    /// Whether this wait has blocked before.
    pub fn has_slept(&self) -> bool {
        self.doublings > 0
    }

    /// The pause of a program that polls in its own loop, has no core to spare and may not block.
    pub fn relax() {
        if !Self::default().try_yield() {
            // A caller that only polls must yield even while yields are slow, or it would be the
            // neighbour that makes them slow for everybody else.
            if LAST_BUSY_POLL.get().is_some_and(|last| last.elapsed() < BUSY_POLL_GAP) {
                std::thread::yield_now();
            }
            LAST_BUSY_POLL.set(Some(Instant::now()));
        }
    }

    fn try_yield(&mut self) -> bool {
        let before = Instant::now();
        let since = *self.yielding_since.get_or_insert(before);
        let ban = YIELD_BAN.get();
        if before - since > YIELD_PERIOD || ban.holds(|| before) {
            return false;
        }
        std::thread::yield_now();
        let cost = before.elapsed();
        if cost > SLOW_YIELD {
            YIELD_BAN.set(ban.after_slow_yield(before, cost));
        }
        true
    }
}

/// An engine's addition to the policy: after it has sent a request, it spins briefly for the answer.
///
/// Where an engine shares its core with a rank, the two would yield to each other until the answer
/// comes, and half of the time the answer would wait for a context switch. A rank with no answer
/// has no use for the core, so the engine keeps it, for as long as that tends to end in work.
#[derive(Default)]
pub struct AnswerSpin {
    /// Whether the engine has had work since it last gave its core away.
    worked: bool,
    /// Whether it must give the core away before it spins again.
    must_yield: bool,
    since: Option<Instant>,
    /// How many waits go without a spin after one that timed out, and how many of them are left.
    backoff: u32,
    skips_left: u32,
}

impl AnswerSpin {
    /// Notes a round with work, which may have `notified` a rank.
    #[inline]
    pub fn worked(&mut self, notified: bool) {
        let paid_off = self.since.take().is_some();
        if paid_off {
            self.backoff /= 2;
        }
        self.worked = true;
        self.must_yield |= notified || paid_off;
    }

    /// For an engine that cannot wait for a round without work: whether it must give the core away.
    /// If so, the caller does that now.
    #[inline]
    pub fn take_must_yield(&mut self) -> bool {
        self.worked &= !self.must_yield;
        std::mem::take(&mut self.must_yield)
    }

    /// After a round without work: whether to poll again at once, or else to ask the [`Pacer`].
    #[inline]
    pub fn keep_polling(&mut self) -> bool {
        !YIELD_BAN.get().holds(Instant::now) && self.keeps_core(Instant::now)
    }

    fn keeps_core(&mut self, now: impl Fn() -> Instant) -> bool {
        match self.since {
            Some(since) if now() - since < ANSWER_SPIN => return true,
            Some(_) => {
                self.backoff = MAX_SKIPPED_SPINS.min(2 * self.backoff + 1);
                self.skips_left = self.backoff;
            }
            None if !self.worked || self.must_yield => {}
            None if self.skips_left > 0 => self.skips_left -= 1,
            None => {
                self.since = Some(now());
                return true;
            }
        }
        (self.worked, self.must_yield, self.since) = (false, false, None);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeouts_double_up_to_their_limit() {
        let mut pacer = Pacer::new(false);
        let timeouts: Vec<_> = (0..100).map(|_| pacer.next_timeout().as_micros()).collect();
        assert_eq!(timeouts[..5], [50, 100, 200, 400, 800]);
        assert_eq!(timeouts[5..], [1000; 95]);
    }

    #[test]
    fn bans_yields_for_longer_while_a_neighbour_computes() {
        let (mut ban, mut now, cost) = (YieldBan::NONE, Instant::now(), 2 * SLOW_YIELD);
        let mut banned_after = |gap| {
            ban = ban.after_slow_yield(now + gap, cost);
            let start = std::mem::replace(&mut now, ban.until.unwrap()) + gap + cost;
            (now - start).as_micros() / cost.as_micros()
        };
        assert_eq!([Duration::ZERO; 8].map(&mut banned_after), [0, 1, 2, 4, 8, 16, 32, 32]);
        // Its next phase of computing is soon recognised, unless many passing tasks came between.
        assert_eq!([10 * cost, Duration::ZERO].map(&mut banned_after), [0, 32]);
        assert_eq!([10 * cost; 6].map(&mut banned_after), [0; 6]);
        assert_eq!(banned_after(Duration::ZERO), 1);
    }

    #[test]
    fn gives_the_core_away_after_a_notification_and_between_two_spins() {
        let (mut spin, now) = (AnswerSpin::default(), Instant::now());
        spin.worked(true);
        assert!(!spin.keeps_core(|| now));
        spin.worked(false);
        assert!(spin.keeps_core(|| now) && spin.keeps_core(|| now + ANSWER_SPIN / 2));
        spin.worked(false);
        assert!(!spin.keeps_core(|| now));
    }

    #[test]
    fn yields_once_for_one_notification() {
        let (mut spin, now) = (AnswerSpin::default(), Instant::now());
        spin.worked(true);
        assert!(spin.take_must_yield() && !spin.take_must_yield());
        assert!(!spin.keeps_core(|| now));
        spin.worked(false);
        assert!(!spin.take_must_yield() && spin.keeps_core(|| now));
    }

    #[test]
    fn seldom_spins_for_slow_answers() {
        let (mut spin, now) = (AnswerSpin::default(), Instant::now());
        let spins = |_: &u32| {
            spin.worked(false);
            spin.keeps_core(|| now) && !spin.keeps_core(|| now + ANSWER_SPIN)
        };
        assert!((10..50).contains(&(0..10_000).filter(spins).count()));
    }
}
