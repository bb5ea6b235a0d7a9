//! Finds the pages that have never been touched, without touching them. Neither way allocates.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

use nix::unistd::{Whence, lseek};
use weft_proto::descriptors::StdioGuard;

use super::span::{Span, page_size};
use super::vma::Vma;

/// The bits of an entry of `pagemap` for a page that is present or swapped out.
const HAS_CONTENTS: u64 = 3 << 62;
const ENTRIES: usize = 256;

/// Says whether the private page at an offset in `span`, which has these `areas`, may be other than zero.
pub fn in_private_memory(span: Span, areas: &[Vma]) -> impl FnMut(usize) -> bool {
    let pagemap = {
        let _stdio = StdioGuard::hold();
        File::open("/proc/thread-self/pagemap").ok()
    };
    let (mut entries, mut first, page) = ([0u64; ENTRIES], usize::MAX, page_size());
    let mut has_contents = move |address: usize| {
        let index = address / page;
        if !(first..first.saturating_add(ENTRIES)).contains(&index) {
            let bytes = bytemuck::cast_slice_mut(&mut entries);
            pagemap.as_ref()?.read_exact_at(bytes, 8 * index as u64).ok()?;
            first = index;
        }
        Some(entries[index - first] & HAS_CONTENTS != 0)
    };
    // A sandbox or an emulator may give a file that knows nothing even of this frame.
    let is_sound = has_contents(std::hint::black_box(&raw const page).addr()) == Some(true);
    move |offset| {
        let address = span.start + offset;
        let is_anonymous = areas.iter().any(|area| area.is_anonymous_at(address));
        !(is_sound && is_anonymous) || has_contents(address).unwrap_or(true)
    }
}

/// Says the same of a memfd, for offsets that do not decrease. Reading a hole would allocate it.
pub fn in_memfd(memfd: BorrowedFd) -> impl FnMut(usize) -> bool {
    let mut data = 0..0;
    move |offset| {
        if offset >= data.end {
            let seek =
                |from: usize, whence| lseek(memfd, from as i64, whence).map(|it| it as usize);
            data = match seek(offset, Whence::SeekData) {
                Ok(start) => start..seek(start, Whence::SeekHole).unwrap_or(usize::MAX),
                Err(nix::Error::ENXIO) => usize::MAX..usize::MAX,
                Err(_) => 0..usize::MAX,
            };
        }
        offset >= data.start
    }
}
