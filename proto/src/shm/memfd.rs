//! Makes, sizes and checks the memfds that hold all shared memory.

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource::RLIMIT_FSIZE, getrlimit, setrlimit};
use nix::sys::stat::fstat;
use nix::sys::statfs::{HUGETLBFS_MAGIC, TMPFS_MAGIC, fstatfs};
use nix::unistd::ftruncate;

use crate::descriptors::above_stdio;
use crate::signals;

/// The most that one `fallocate` takes. Signals wait for it, a few milliseconds.
const ALLOCATION_STEP: usize = 8 << 20;

/// Makes an empty memfd that can grow but never shrink.
pub fn sealed_memfd(name: &CStr) -> io::Result<OwnedFd> {
    sealed_memfd_with(name, MFdFlags::empty())
}

pub(super) fn sealed_memfd_with(name: &CStr, flags: MFdFlags) -> io::Result<OwnedFd> {
    let flags = flags | MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let fd = above_stdio(|| memfd_create(name, flags))?;
    fcntl(&fd, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
    Ok(fd)
}

/// Grows a memfd to `len` bytes, without allocating them.
pub fn grow(fd: impl AsFd, len: usize) -> io::Result<()> {
    let signed = len.try_into().map_err(|_| io::ErrorKind::OutOfMemory)?;
    with_file_size(len, || Ok(ftruncate(fd, signed)?))
}

/// As [`grow`], for a sealed memfd that another process may have grown further.
pub(super) fn grow_to_at_least(fd: impl AsFd, len: usize) -> io::Result<()> {
    grow(&fd, len).or_else(|error| if sealed_len(&fd)? >= len { Ok(()) } else { Err(error) })
}

/// Runs `work`, which grows or writes a memfd of `len` bytes, unless that would raise SIGXFSZ.
///
/// Linux counts a memfd as a file. The user's limit is meant for disks, so a soft one is lifted
/// meanwhile.
pub fn with_file_size<T>(len: usize, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    static LIMIT: Mutex<()> = Mutex::new(());
    signals::deferred(|| {
        let _limit = LIMIT.lock().unwrap_or_else(PoisonError::into_inner);
        let (soft, hard) = getrlimit(RLIMIT_FSIZE)?;
        if len as u64 <= soft {
            return work();
        }
        if len as u64 > hard {
            let message = format!(
                "{len} bytes exceed the hard limit of {hard} bytes on a file's size (ulimit -f), \
                 which Linux applies to shared memory too"
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        setrlimit(RLIMIT_FSIZE, len as u64, hard)?;
        let result = work();
        setrlimit(RLIMIT_FSIZE, soft, hard)?;
        result
    })
}

/// Grows an empty memfd to `len` bytes and allocates them.
pub fn populate(fd: impl AsFd, len: usize) -> io::Result<()> {
    grow(&fd, len)?;
    allocate(fd, 0..len)
}

/// Allocates `bytes` of a memfd that is that long, at the expense of the caller's cgroup.
///
/// On Linux 6.1 a pending signal undoes a whole `fallocate`, so that under a timer a long one never
/// ends. Signals are therefore deferred. What cannot be, as a tracer's stop, shortens the step.
pub fn allocate(fd: impl AsFd, mut bytes: Range<usize>) -> io::Result<()> {
    let mut step = ALLOCATION_STEP;
    while !bytes.is_empty() {
        let (start, len) = (bytes.start as i64, step.min(bytes.len()));
        match signals::deferred(|| fallocate(&fd, FallocateFlags::empty(), start, len as i64)) {
            Err(nix::Error::EINTR) => step = (len / 2).max(4096),
            result => bytes.start += result.map(|()| len)?,
        }
    }
    Ok(())
}

/// The length of a descriptor that is fit to be a segment: a memfd that cannot shrink, of tmpfs or of
/// whole huge pages.
pub fn sealed_len(fd: impl AsFd) -> io::Result<usize> {
    let unfit = || io::Error::other("the descriptor is not a memfd sealed against shrinking");
    // Seals first: unlike fstatfs, that call cannot block on a hostile file system.
    let seals = SealFlag::from_bits_truncate(fcntl(&fd, FcntlArg::F_GET_SEALS).unwrap_or(0));
    if !seals.contains(SealFlag::F_SEAL_SHRINK) {
        return Err(unfit());
    }
    let (system, len) = (fstatfs(&fd)?, fstat(&fd)?.st_size as usize);
    let huge = super::mapping::huge_page_size();
    match system.filesystem_type() {
        TMPFS_MAGIC => Ok(len),
        HUGETLBFS_MAGIC if system.block_size() as usize == huge && len.is_multiple_of(huge) => {
            Ok(len)
        }
        _ => Err(unfit()),
    }
}

/// The bytes of a memfd that have pages.
pub fn allocated_len(fd: impl AsFd) -> io::Result<usize> {
    Ok(fstat(fd)?.st_blocks as usize * 512)
}
