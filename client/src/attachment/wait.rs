//! The one loop in which a client waits.

use std::time::Duration;

use weft_proto::shm::bell::Interest;
use weft_proto::shm::pacer::Pacer;
use weft_proto::shm::presence::Core;

use super::{Attachment, UpperLayers};
use crate::{Result, Tracker};

/// Plain stores and RDMA writes wake nobody, and a neighbour's message can miss a thread that is
/// just falling asleep. So a wait for either sleeps in naps, which grow.
pub(crate) const FIRST_NAP: Duration = Duration::from_micros(50);
pub(crate) const LONGEST_NAP: Duration = Duration::from_millis(1);
const UNTIL_WOKEN: Duration = Duration::from_secs(3600);

impl Attachment {
    /// Waits for something that needs no other rank's help, and runs no handlers meanwhile.
    pub fn wait_without_handlers<T>(
        &self,
        interest: Interest,
        outcome: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        self.wait(interest, outcome, || Ok(self.take_answers()))
    }

    /// Waits until the operations of `tracker` have been answered, and runs no handlers meanwhile.
    pub fn wait_for_answers(&self, tracker: &Tracker) -> Result<()> {
        self.wait_without_handlers(Interest::EVENT, || tracker.is_done().then_some(()))
    }

    /// As [`Pacer::keep_polling`], but false too if the engine wants this core and did not get it.
    #[inline(always)]
    pub fn keep_polling(&self, pacer: &mut Pacer) -> bool {
        match self.welcome.spare_cores || self.queue.control().doorbell.0.is_armed() {
            true => pacer.keep_polling(),
            false => self.yield_to_engine(pacer),
        }
    }

    fn yield_to_engine(&self, pacer: &mut Pacer) -> bool {
        let turns = || self.queue.control().presence.turns_on(Core::current()?);
        let before = turns();
        pacer.keep_polling() && (before.is_none() || turns() != before)
    }

    /// The only error is the end of the job.
    pub fn wait<T>(
        &self,
        interest: Interest,
        mut outcome: impl FnMut() -> Option<T>,
        progress: impl Fn() -> Result<bool>,
    ) -> Result<T> {
        let mut pacer = Pacer::new(self.welcome.spare_cores);
        let mut nap = FIRST_NAP;
        let mut asleep = None;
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
            if matches!(last, Step::Idle) && !self.keep_polling(&mut pacer) {
                asleep.get_or_insert_with(|| self.queue.control().sleepers.0.begin(interest));
                let idle_hook = self.idle_hook.get();
                idle_hook
                    .filter(|_| nap > FIRST_NAP)
                    .inspect(|idle_hook| self.call_back("the idle hook", idle_hook));
                let naps =
                    idle_hook.is_some() || interest.meets(Interest::MEMORY) || self.has_handlers();
                let limit = if naps { nap } else { UNTIL_WOKEN };
                self.queue.control().bell.0.sleep(interest.and(Interest::EVENT), limit, || {
                    last = step();
                    !matches!(last, Step::Idle)
                });
                nap = LONGEST_NAP.min(nap * 2);
            }
            match last {
                Step::Over(result) => return result,
                Step::Worked => (pacer, nap) = (Pacer::new(self.welcome.spare_cores), FIRST_NAP),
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
