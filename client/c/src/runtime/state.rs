//! The process's job, and who uses it.

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use weft::Job;

/// Null before the first `init`, after the process has left, and in a child of `fork`.
pub static JOB: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());
/// The calls of `init` that no `finalize` has matched.
pub static USERS: AtomicUsize = AtomicUsize::new(0);
/// Whether this process is a child of `fork`, whose parent has the job.
pub static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// The job, if the process is in one.
#[inline]
pub fn attached() -> Option<&'static Job> {
    // SAFETY: the pointer is null or to a leaked job.
    unsafe { JOB.load(Ordering::Acquire).as_ref() }
}
