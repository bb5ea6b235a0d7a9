//! The fences around puts and gets on one node, which are plain copies.
//!
//! x86 keeps stores in order, and loads too, so there these only hold the compiler back. The C
//! library's large copies use streaming stores, but end with a store fence of their own. Arm needs
//! a barrier for each. On neither does a write hold back a later read of other bytes: that takes
//! the full fence of a quiet.

use super::sync::{Ordering, fence};

/// Runs `write`. If `is_ordered`, whoever sees it also sees this thread's earlier writes.
#[inline(always)]
pub fn write_in_order<T>(is_ordered: bool, write: impl FnOnce() -> T) -> T {
    // Where the fence is free, the test is not.
    if cfg!(target_arch = "x86_64") || is_ordered {
        fence(Ordering::Release);
    }
    write()
}

/// Runs `write` as a completed put: whoever sees a later write of this thread sees it too.
#[inline(always)]
pub fn write_completely<T>(write: impl FnOnce() -> T) -> T {
    let result = write();
    fence(Ordering::Release);
    result
}

/// Runs `read` as a completed get: if it sees a flag, later reads see what was ordered before that.
#[inline(always)]
pub fn read_completely<T>(read: impl FnOnce() -> T) -> T {
    let result = read();
    fence(Ordering::Acquire);
    result
}
