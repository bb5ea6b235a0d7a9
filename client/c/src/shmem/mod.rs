//! OpenSHMEM. The table in `build/shmem` says which function here runs which routine.
//!
//! Every `unsafe fn` in these modules has the same contract: its pointers are what the
//! specification asks of the routine's caller.

mod active_set;
mod atomic;
mod collective;
mod context;
mod globals;
mod handles;
mod lock;
mod memory;
mod mpmd;
mod rma;
mod settings;
mod setup;
mod symmetric;
mod team;
mod wait;

use crate::runtime::fail;

/// The name of the routine that the program called. A thin pointer leaves a register free.
type Call = &'static &'static str;

/// Fails if the program passed null for the parameter `name`.
#[inline(always)]
fn require<T>(pointer: *const T, name: &str, call: Call) {
    if pointer.is_null() {
        is_null(name, call);
    }
}

#[cold]
fn is_null(name: &str, call: Call) -> ! {
    fail(call, format_args!("{name} is NULL"))
}

/// Stores `value` in the output parameter `name`.
unsafe fn give<T>(into: *mut T, value: T, name: &str, call: Call) {
    require(into, name, call);
    // SAFETY: the program passed a place for a `T`.
    unsafe { into.write(value) }
}

#[allow(unused_unsafe, non_snake_case, clippy::undocumented_unsafe_blocks)]
mod entry_points {
    use std::ffi::c_char;

    use weft::{Complex32, Complex64};

    use super::collective::{LongDouble, Operator};
    use super::context::ContextHandle;
    use super::team::{TeamConfig, TeamHandle};
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/shmem.rs"));
}
