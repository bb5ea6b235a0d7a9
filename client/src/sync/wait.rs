//! The one loop in which a client waits, and the progress that it makes meanwhile.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use weft_proto::shm::bell::Interest;
use weft_proto::shm::pacer::Pacer;
use weft_proto::shm::presence::Core;

use crate::attachment::Attachment;
use crate::{Context, Result};

/// Plain stores and RDMA writes wake nobody, and a neighbour's message can miss a thread that is
/// just falling asleep. So a wait for either sleeps in naps, which grow.
pub(crate) const FIRST_NAP: Duration = Duration::from_micros(50);
pub(crate) const LONGEST_NAP: Duration = Duration::from_millis(1);
/// A program that polls again within this time does nothing else.
const SPIN_GAP: Duration = Duration::from_micros(1);
const UNTIL_WOKEN: Duration = Duration::from_secs(3600);

/// Locks a mutex whose contents a panic cannot leave half changed.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Context {
    /// Completes the operations whose answers have come, and runs the handlers of the active
    /// messages that have. Returns whether there were any.
    #[inline]
    pub fn poll(&self) -> Result<bool> {
        self.check()?;
        Ok(self.attachment.take_answers()
            | self.attachment.tasks.advance()
            | self.take_messages()?)
    }

    /// As [`Self::poll`], for a program that polls in a loop of its own: if there was nothing to do
    /// and cores are scarce, it lets another process run.
    #[inline]
    pub fn relax(&self) -> Result<()> {
        thread_local!(static LAST_RETURN: Cell<Option<Instant>> = const { Cell::new(None) });
        let spare_cores = self.attachment.welcome.spare_cores;
        if !self.poll()? && !spare_cores && !Pacer::new(spare_cores).keep_polling() {
            // The pacer would have us block, which we may not. A caller that only spins must yield
            // all the same, or it is the neighbour that makes everybody else's yields slow.
            if LAST_RETURN.get().is_some_and(|last| last.elapsed() < SPIN_GAP) {
                std::thread::yield_now();
            }
            LAST_RETURN.set(Some(Instant::now()));
        }
        Ok(())
    }

    /// Waits until `done` holds, which may depend on handlers, other threads or any memory.
    /// Handlers run meanwhile, as in every call that waits for another rank.
    #[inline]
    pub fn wait_for(&self, mut done: impl FnMut() -> bool) -> Result<()> {
        self.wait_on(Interest::MEMORY, || done().then_some(()))
    }

    /// Has every long wait of this rank call `chore` about once a millisecond, which keeps another
    /// library's communication going. It must not call Weft. Only the first chore is kept.
    pub fn between_naps(&self, chore: impl Fn() + Send + Sync + 'static) {
        self.attachment.chore.get_or_init(|| Box::new(chore));
    }

    /// Waits until `outcome` has one. Whoever brings that about rings the bell with `interest`.
    #[inline]
    pub(crate) fn wait_on<T>(
        &self,
        interest: Interest,
        mut outcome: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        match outcome() {
            Some(value) => Ok(value),
            None => self.attachment.wait(interest, outcome, || self.progress()),
        }
    }

    /// All the work that a waiting thread does.
    #[inline]
    pub(crate) fn progress(&self) -> Result<bool> {
        let ended = self.attachment.take_answers() | self.attachment.tasks.advance();
        Ok(ended | (self.attachment.messages.has_handlers() && self.take_messages()?))
    }
}

impl Attachment {
    /// Waits for something that needs no other rank's help, and runs no handlers meanwhile.
    pub fn wait_quietly<T>(
        &self,
        interest: Interest,
        outcome: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        self.wait(interest, outcome, || Ok(self.take_answers()))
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
    fn wait<T>(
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
                let chore = self.chore.get();
                chore.filter(|_| nap > FIRST_NAP).inspect(|chore| self.call_back("a chore", chore));
                let naps = chore.is_some()
                    || interest.meets(Interest::MEMORY)
                    || self.messages.has_handlers();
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
