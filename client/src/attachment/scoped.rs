//! Tracking operations whose buffers belong to the caller's stack frame.

use std::ops::Deref;

use super::Attachment;
use crate::Tracker;

impl Attachment {
    /// A tracker that must be made after its operations' buffers, and so is dropped before them.
    ///
    /// If an early return, a panic or a cancelled task drops it too soon, it ends the job. That discards
    /// all later answers, which another thread would otherwise copy into freed memory.
    #[inline]
    pub fn scoped_tracker(&self) -> impl Deref<Target = Tracker> {
        scopeguard::guard(Tracker::new(), |tracker| {
            if !tracker.is_done() {
                self.fail(&"a call was cut short while its buffers were still in use");
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_the_job_only_if_an_operation_outlives_it() {
        let attachment = Attachment::solo().unwrap();
        attachment.scoped_tracker().begin().finish();
        attachment.check().unwrap();
        let _in_flight = attachment.scoped_tracker().begin();
        assert!(attachment.check().unwrap_err().to_string().contains("still in use"));
    }
}
