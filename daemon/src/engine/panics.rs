//! What a panic ends: one job if it comes in a turn of its shard, and else the daemon.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use crate::shard::Fault;

thread_local! {
    static CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Has a panic outside a job's work end the process, whose other threads would wait for ever.
pub fn abort_on_other_panics() {
    panic::set_hook(Box::new(|panic| {
        // The usual hook writes to standard error itself, which can block.
        log::error!("{panic}\n{}", std::backtrace::Backtrace::capture());
        if !CONTAINED.get() {
            log::logger().flush();
            std::process::abort();
        }
    }));
}

/// Turns a panic into the end of one job. Its state is used no further, except to tell its ranks.
#[inline]
pub(super) fn contain<T>(work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    CONTAINED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CONTAINED.set(false);
    outcome.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(Fault::Panic(text.or(panic.downcast_ref().copied()).unwrap_or("a panic").into()))
    })
}
