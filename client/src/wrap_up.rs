//! Telling from outside whether a process's main thread is wrapping up in a signal handler, where it
//! may be writing a checkpoint. A signal is blocked while its handler runs, and `/proc` shows that.

use std::ffi::c_int;
use std::fmt::Display;
use std::time::Duration;

use nix::libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU};

/// How long such a handler may go on after its job has ended.
pub const LIMIT: Duration = Duration::from_secs(30);

/// The signals with which batch systems, users and timers ask a program to wrap up.
const STOP_SIGNALS: [c_int; 9] =
    [SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU];

/// Whether `process` seems to be in a handler of one of the signals that ask it to wrap up, other
/// than those that are `always_blocked`.
pub fn is_under_way(process: impl Display, always_blocked: u64) -> bool {
    let stops = STOP_SIGNALS.iter().fold(0, |mask, signal| mask | 1 << (signal - 1));
    masks(process).is_some_and(|[blocked, caught]| blocked & caught & stops & !always_blocked != 0)
}

/// The signals that the main thread of `process` blocks, and those that have handlers.
pub fn masks(process: impl Display) -> Option<[u64; 2]> {
    let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
    let mask = |name| u64::from_str_radix(status_field(&status, name)?, 16).ok();
    Some([mask("SigBlk:")?, mask("SigCgt:")?])
}

/// The value of the line of `/proc/PID/status` that starts with `name`.
pub fn status_field<'a>(status: &'a [u8], name: &str) -> Option<&'a str> {
    let value =
        status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes()));
    Some(str::from_utf8(value?).ok()?.trim())
}
