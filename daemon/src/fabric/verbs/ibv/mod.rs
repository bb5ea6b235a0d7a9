//! A safe face on the classic calls of libibverbs. No other module uses `rdma_sys`.
//!
//! Each object keeps its parents alive and destroys itself when dropped. A NIC touches only
//! registered memory, and only shared mappings are registered, so no work request can reach a Rust
//! value.

mod changes;
mod device;
mod netlink;
mod pair;
mod queues;

use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

pub use changes::PortChanges;
pub use device::{
    Context, FatalEvent, Gid, Harm, Limits, PortState, ProtectionDomain, device_names,
    is_subnet_management_interface,
};
pub use pair::{Chain, Direction, Path, QueuePair, Sge};
use queues::Buffers;
pub use queues::{Completion, Failure, Outcome, Queues, Received};

/// An object of the library, with the call that destroys it.
struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs is thread-safe, and the fields that we read never change.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: every call on a shared object takes the library's own locks.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes the result of a call that was to do `what`, and that sets `errno` if it fails.
    ///
    /// # Safety
    /// `object` is null or new, `destroy` is its destructor, and its parents outlive the result.
    unsafe fn new(
        what: &str,
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        let object = NonNull::new(object).ok_or_else(|| refusal(what, Errno::last()))?;
        Ok(Self { object, destroy })
    }

    fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new`'s caller vouched for the pair, and children have been dropped.
        let status = unsafe { (self.destroy)(self.as_ptr()) };
        if let Err(error) = check(std::any::type_name::<T>(), status) {
            log::warn!("a verbs object was not destroyed: {error}");
        }
    }
}

/// Takes the result of a call that returns 0 or an error number.
#[inline]
fn check(what: &str, status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        // Some providers follow the other convention.
        -1 => Err(refusal(what, Errno::last())),
        _ => Err(refusal(what, Errno::from_raw(status.abs()))),
    }
}

/// The limit on pinned memory and how to lift it, if there is one.
pub fn memlock_advice() -> Option<String> {
    Some(format!(
        "weftd's memlock limit is {} KiB; set LimitMEMLOCK=infinity in its unit, or run \
         `ulimit -l unlimited` before it starts",
        memlock_limit()? >> 10
    ))
}

fn memlock_limit() -> Option<u64> {
    let (soft, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    (soft != RLIM_INFINITY).then_some(soft)
}

#[cold]
fn refusal(what: &str, errno: Errno) -> io::Error {
    // The kernel's answer to a limit of 0 is EPERM.
    let pinning = errno == Errno::ENOMEM || (errno == Errno::EPERM && memlock_limit() == Some(0));
    let cause = memlock_advice().filter(|_| pinning).unwrap_or_else(|| errno.desc().into());
    io::Error::new(io::Error::from(errno).kind(), format!("cannot {what}: {cause}"))
}

fn set_nonblocking(fd: BorrowedFd) -> io::Result<()> {
    Ok(fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)?)
}
