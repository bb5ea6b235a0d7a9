//! A wait whose condition the caller checks itself, as a C macro has to.

use std::sync::atomic::Ordering::Acquire;

use weft_proto::shm::bell::Interest;
use weft_proto::shm::pacer::Pacer;

use crate::profile::{self, measured};
use crate::{Context, Result};

/// The state of one such wait, between the calls of [`Context::pause`].
pub struct Waiter {
    pacer: Pacer,
    /// The rank's count of deliveries, from before the caller last checked its condition.
    deliveries: Option<u32>,
}

impl Context {
    /// Begins a wait.
    #[inline]
    pub fn waiter(&self) -> Waiter {
        Waiter { pacer: self.attachment.pacer(), deliveries: None }
    }

    /// One turn of [`Self::wait_for`]: polls, and pauses if there was nothing to do.
    #[inline]
    #[track_caller]
    pub fn pause(&self, waiter: &mut Waiter) -> Result<()> {
        measured!("pause", {
            let _wait = profile::Wait::begin();
            let deliveries = || Some(self.attachment.messages.deliveries.load(Acquire));
            if self.poll()? {
                *waiter = self.waiter();
            } else if !self.attachment.keep_polling(&mut waiter.pacer) {
                let seen = waiter.deliveries;
                // Another thread may have run the handler that the caller waits for.
                let is_ready = || deliveries() != seen || self.poll().unwrap_or(true);
                self.attachment.sleep(&mut waiter.pacer, Interest::MEMORY, is_ready);
            }
            waiter.deliveries = deliveries();
            Ok(())
        })
    }
}
