//! OpenSHMEM. The table in `build/shmem` says which function here runs which routine.
//!
//! An `unsafe fn` in these modules requires what the specification does: each local buffer holds
//! the elements that the routine names, and stays valid until the routine is complete.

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

#[allow(unused_unsafe, non_snake_case, clippy::undocumented_unsafe_blocks)]
mod entry_points {
    use std::ffi::c_char;

    use weft::team::Op;
    use weft::{Complex32, Complex64};

    use super::active_set::ActiveSet;
    use super::collective::LongDouble;
    use super::context::ContextHandle;
    use super::team::{TeamConfig, TeamHandle};
    use super::*;
    use crate::arguments::Pointer;

    include!(concat!(env!("OUT_DIR"), "/shmem.rs"));
}
