//! The one loop in which a client waits. [`Pacer`] decides when it spins, yields and blocks.

use std::time::Duration;

use weft_proto::shm::bell::Interest;
use weft_proto::shm::pacer::Pacer;

use super::{Attachment, UpperLayers};
use crate::{Result, Tracker, profile};

/// The timeout of a sleep whose wake-up cannot be missed.
const UNTIL_WOKEN: Duration = Duration::from_secs(3600);

impl Attachment {
    /// Waits for something that needs no other rank's help, and runs no handlers meanwhile.
    pub fn wait_without_handlers<T>(
        &self,
        interest: Interest,
        outcome: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        self.wait(interest, outcome, || Ok(self.take_answers_for(&self.queues.first)))
    }

    /// Waits until the operations of `tracker` have been answered, and runs no handlers meanwhile.
    pub fn wait_for_answers(&self, tracker: &Tracker) -> Result<()> {
        self.wait_without_handlers(Interest::EVENT, || tracker.is_done().then_some(()))
    }

    /// The state of a new wait.
    #[inline]
    pub fn pacer(&self) -> Pacer {
        Pacer::new(self.welcome.spare_cores)
    }

    /// Watches for a store from another process before a wait begins, and returns whether it has come.
    #[inline(always)]
    pub fn comes_soon(&self, has_come: impl FnMut() -> bool) -> bool {
        self.welcome.spare_cores && !self.has_handlers() && Pacer::watch(has_come)
    }

    /// Spins or yields, and returns false if the caller should [`sleep`](Self::sleep) instead.
    #[inline(always)]
    pub fn keep_polling(&self, pacer: &mut Pacer) -> bool {
        match (!self.welcome.spare_cores).then(|| self.polling_engine()).flatten() {
            Some(engine) => pacer.keep_polling_beside(engine),
            None => pacer.keep_polling(),
        }
    }

    /// Blocks until an event of `interest` may have happened, unless `is_ready` holds once the
    /// thread has announced its sleep.
    pub fn sleep(&self, pacer: &mut Pacer, interest: Interest, is_ready: impl FnOnce() -> bool) {
        let hook = self.idle_hook.get();
        if let Some(hook) = hook.filter(|_| pacer.has_slept()) {
            self.call_back("the idle hook", hook);
        }
        // Plain stores and RDMA writes wake nobody, and a neighbour's message can miss a thread that
        // is just falling asleep. So a wait for either sleeps with a short timeout.
        let is_timed =
            hook.is_some() || interest.intersects(Interest::MEMORY) || self.has_handlers();
        let limit = if is_timed { pacer.next_timeout() } else { UNTIL_WOKEN };
        // An answer in another thread's queue may have rung the bell already.
        let is_ready = || (self.queues.has_added() && self.take_all_answers()) || is_ready();
        let bell = &self.queue.control().bell.0;
        self.sync_slots
            .count_sleeper(|| bell.sleep(interest.and(Interest::EVENT), limit, is_ready));
    }

    /// Makes `progress` until there is an `outcome`. The only error is the end of the job.
    pub fn wait<T>(
        &self,
        interest: Interest,
        mut outcome: impl FnMut() -> Option<T>,
        progress: impl Fn() -> Result<bool>,
    ) -> Result<T> {
        let (mut pacer, mut asleep, mut profiled) = (self.pacer(), None, None);
        let mut step = || match outcome() {
            Some(value) => Step::Over(Ok(value)),
            None => match self.check().and_then(|()| progress()) {
                Ok(true) => Step::Worked,
                Ok(false) => Step::Idle,
                Err(ended) => Step::Over(Err(ended)),
            },
        };
        loop {
            let mut last = step();
            if profile::is_on() && profiled.is_none() && !matches!(last, Step::Over(_)) {
                profiled = profile::Wait::begin();
            }
            if matches!(last, Step::Idle) && !self.keep_polling(&mut pacer) {
                asleep.get_or_insert_with(|| self.queue.control().sleepers.0.begin(interest));
                self.sleep(&mut pacer, interest, || {
                    last = step();
                    !matches!(last, Step::Idle)
                });
            }
            match last {
                Step::Over(result) => return result,
                Step::Worked => pacer = self.pacer(),
                Step::Idle => {}
            }
        }
    }
}

enum Step<T> {
    Over(Result<T>),
    Worked,
    Idle,
}
