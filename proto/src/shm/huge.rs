//! Huge pages for shared memory: transparent ones by `MADV_COLLAPSE`, and a site's reserved ones.
//!
//! A collapse needs no privilege, and works even where `shmem_enabled` is `never`.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::memfd::MFdFlags;
use nix::sys::statfs::{HUGETLBFS_MAGIC, fstatfs};

use super::mapping::{Shared, huge_page_size, page_size};
use super::memfd;

/// Since Linux 5.14 and 6.1. Older C libraries lack the names.
const MADV_POPULATE_WRITE: libc::c_int = 23;
const MADV_COLLAPSE: libc::c_int = 25;

fn advise(bytes: Shared, advice: libc::c_int) -> nix::Result<()> {
    // SAFETY: the bytes are mapped, and neither advice changes their contents.
    Errno::result(unsafe { libc::madvise(bytes.as_ptr().cast(), bytes.len(), advice) }).map(drop)
}

/// Zeroes and maps the pages of `bytes` now, in the calling thread and under its memory policy.
pub fn fault_in(bytes: Shared) -> nix::Result<()> {
    advise(bytes, MADV_POPULATE_WRITE)
}

/// Turns `bytes` of a mapped memfd, which start on a huge page, into huge pages as far as they go.
pub fn collapse(bytes: Shared) -> nix::Result<()> {
    let (huge, page) = (huge_page_size(), page_size());
    let whole = bytes.part(0, bytes.len() / huge * huge);
    // The kernel collapses only a range that has a page, and onto that page's NUMA node. An
    // interleaving policy goes by the page's offset, so that offset rotates.
    for start in (0..whole.len()).step_by(huge) {
        let turn = (whole.as_ptr().addr() + start) / huge % (huge / page);
        fault_in(whole.part(start + turn * page, page))?;
    }
    advise(whole, MADV_COLLAPSE)
}

/// A sealed memfd of `len` bytes, a whole number of huge pages, from the site's hugetlb pool.
pub fn reserved_memfd(name: &CStr, len: usize) -> io::Result<OwnedFd> {
    let size = MFdFlags::from_bits_retain(huge_page_size().ilog2() << libc::MFD_HUGE_SHIFT);
    let fd = memfd::sealed_memfd_with(name, MFdFlags::MFD_HUGETLB | size)?;
    memfd::populate(&fd, len).map(|()| fd)
}

/// How many bytes the site's hugetlb pool can still give.
pub fn reserved_bytes() -> usize {
    let _stdio = crate::descriptors::StdioGuard::hold();
    let pool = format!("/sys/kernel/mm/hugepages/hugepages-{}kB", huge_page_size() >> 10);
    let [free, promised] = ["free", "resv"].map(|name| {
        let text = std::fs::read_to_string(format!("{pool}/{name}_hugepages")).unwrap_or_default();
        text.trim().parse::<usize>().unwrap_or(0)
    });
    free.saturating_sub(promised) * huge_page_size()
}

/// Whether a memfd is from a hugetlb pool.
pub fn is_reserved(memfd: impl AsFd) -> bool {
    fstatfs(memfd).is_ok_and(|it| it.filesystem_type() == HUGETLBFS_MAGIC)
}
