//! Keeps Weft's descriptors off the standard streams' numbers, and names the limit on their count.
//!
//! A new descriptor takes the lowest free number. If the program has closed its standard output,
//! that is 1, and its next `printf` would go into a segment or to the daemon.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, PoisonError};

use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::libc::{EMFILE, ETOOMANYREFS, O_PATH};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::Mode;

use crate::signals;

/// The lowest number that belongs to no standard stream.
const FIRST_FREE: RawFd = 3;

/// The placeholders on closed streams, and the number of guards that rely on them.
struct Reserved {
    placeholders: [Option<OwnedFd>; 3],
    guards: usize,
}

/// While one of these lives, no new descriptor of this process gets the number of a closed stream.
///
/// Moving a descriptor afterwards would not do: another thread could print into it first, and a
/// library such as PMIx does not show us its descriptors. Afterwards the streams are closed again,
/// since a program may count on its next `open` to take their place.
#[must_use]
pub struct StdioGuard(());

impl StdioGuard {
    /// Puts a [`placeholder`] on each closed stream.
    pub fn hold() -> Self {
        with_reserved(|Reserved { placeholders, guards }| {
            *guards += 1;
            while let Ok(fd) = placeholder()
                && let Some(slot) = placeholders.get_mut(fd.as_raw_fd() as usize)
            {
                // If there was one already, the program has closed it.
                std::mem::forget(slot.replace(fd));
            }
        });
        Self(())
    }
}

impl Drop for StdioGuard {
    fn drop(&mut self) {
        with_reserved(|Reserved { placeholders, guards }| {
            *guards -= 1;
            if *guards > 0 {
                return;
            }
            for fd in placeholders.iter_mut().filter_map(Option::take) {
                // Another thread may have put a stream of its own there with `dup2`.
                if !fcntl(&fd, FcntlArg::F_GETFL).is_ok_and(|flags| flags & O_PATH != 0) {
                    let _ = fd.into_raw_fd();
                }
            }
        });
    }
}

/// A signal handler that calls `exit` comes back here, and must not find the lock held.
fn with_reserved(work: impl FnOnce(&mut Reserved)) {
    static RESERVED: Mutex<Reserved> =
        Mutex::new(Reserved { placeholders: [None, None, None], guards: 0 });
    signals::deferred(|| work(&mut RESERVED.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// A descriptor that only takes up a number. Reads and writes fail as on a closed one.
pub fn placeholder() -> nix::Result<OwnedFd> {
    open("/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
}

/// Makes a descriptor with `make`, above the standard streams.
pub fn above_stdio(make: impl FnOnce() -> nix::Result<OwnedFd>) -> io::Result<OwnedFd> {
    let _stdio = StdioGuard::hold();
    let mut fd = make()?;
    move_above_stdio(&mut fd)?;
    Ok(fd)
}

/// Covers a stream that another thread closed after a [`StdioGuard`] had looked.
pub(crate) fn move_above_stdio(fd: &mut OwnedFd) -> io::Result<()> {
    if fd.as_raw_fd() < FIRST_FREE {
        let moved = fcntl(&*fd, FcntlArg::F_DUPFD_CLOEXEC(FIRST_FREE))?;
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        *fd = unsafe { OwnedFd::from_raw_fd(moved) };
    }
    Ok(())
}

/// The error's text, or this process's limit on open files if that is the cause.
pub fn explain(error: &io::Error) -> String {
    match (error.raw_os_error(), getrlimit(Resource::RLIMIT_NOFILE)) {
        (Some(EMFILE | ETOOMANYREFS), Ok((limit, _))) => {
            format!("the process has reached its limit of {limit} open files (ulimit -n)")
        }
        _ => error.to_string(),
    }
}
