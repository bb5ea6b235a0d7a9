//! The codes that calls return, and the messages that explain errors which are not fatal.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Out, give};
use crate::runtime::say;

pub const OK: c_int = 0;
pub const NOT_INIT: c_int = 10001;
pub const RESOURCE: c_int = 10002;
pub const BAD_ARG: c_int = 10003;
pub const NOT_READY: c_int = 10004;
pub const BARRIER_MISMATCH: c_int = 10005;

static VERBOSE: AtomicBool = AtomicBool::new(true);

/// Returns `code`, having said why unless the program has asked for silence.
pub fn refuse(code: c_int, call: &str, cause: impl Display) -> c_int {
    if VERBOSE.load(Relaxed) {
        say(format_args!("{call}: {cause}"));
    }
    code
}

/// Hands the program what a call has made, or else returns the code of its refusal.
pub fn give_or_refuse<T>(out: Out<T>, made: Result<T, c_int>) -> c_int {
    made.map(|made| give(out, made)).err().unwrap_or(OK)
}

fn describe(code: c_int) -> [&'static CStr; 2] {
    match code {
        OK => [c"GASNET_OK", c"success"],
        NOT_INIT => [c"GASNET_ERR_NOT_INIT", c"the call came at the wrong stage of initialization"],
        RESOURCE => [c"GASNET_ERR_RESOURCE", c"a resource is not available"],
        BAD_ARG => [c"GASNET_ERR_BAD_ARG", c"an argument is invalid"],
        NOT_READY => [c"GASNET_ERR_NOT_READY", c"the operation is not complete"],
        BARRIER_MISMATCH => [c"GASNET_ERR_BARRIER_MISMATCH", c"the ids of a barrier differ"],
        _ => [c"unknown", c"the code is not one of GASNet's"],
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_ErrorName(code: c_int) -> *const c_char {
    describe(code)[0].as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_ErrorDesc(code: c_int) -> *const c_char {
    describe(code)[1].as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_GetVerboseErrors() -> c_int {
    VERBOSE.load(Relaxed).into()
}

#[unsafe(no_mangle)]
extern "C" fn gex_System_SetVerboseErrors(enable: c_int) {
    VERBOSE.store(enable != 0, Relaxed);
}
