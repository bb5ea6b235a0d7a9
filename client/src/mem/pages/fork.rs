//! Gives a child of `fork` private copies of all [`Pages`].
//!
//! Memory that was private before is copied just before the fork, since the program counts on a
//! child not seeing its parent's later writes. New pages, which may be vast, are copied on write.
//! The handlers do not allocate, as an allocator's own handler may hold its locks.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::{Mutex, MutexGuard, Once};

use nix::libc;
use nix::sys::mman::MapFlags;

use super::{Pages, READ_WRITE, Reserved, Span, transfer};
use crate::mutex::lock;

struct Entry {
    span: Span,
    /// Open for as long as the entry exists.
    memfd: RawFd,
    was_private: bool,
    snapshot: Option<Reserved>,
}

type Held = MutexGuard<'static, Vec<Entry>>;

static ENTRIES: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

thread_local! {
    /// The lock, from before a fork until after it. A destructor would make the first use allocate.
    static HELD: Cell<Option<ManuallyDrop<Held>>> = const { Cell::new(None) };
}

pub fn protect(pages: Pages) -> Pages {
    static HANDLERS: Once = Once::new();
    // Handlers that are registered later prepare earlier, so the snapshot has what they write.
    HANDLERS.call_once(|| {
        // SAFETY: the handlers are plain functions, and safe to run in a child.
        unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    });
    let (memfd, was_private) = (pages.memfd.as_raw_fd(), pages.reserved.is_none());
    lock(&ENTRIES).push(Entry { span: pages.span, memfd, was_private, snapshot: None });
    pages
}

/// Stops protecting `pages`. Memory that was private becomes so again, or a later child would share it.
pub fn forget(pages: &Pages) {
    let is_ours = |entry: &mut Entry| entry.memfd == pages.memfd.as_raw_fd();
    let entry = lock(&ENTRIES).extract_if(.., is_ours).next();
    if let Some(entry) = entry.filter(|entry| entry.was_private) {
        // SAFETY: whoever made the pages vouches for the span, which keeps its contents. If this
        // fails it stays shared, which only a child would notice.
        unsafe { Entry { snapshot: entry.take_snapshot().ok(), ..entry }.make_private() };
    }
}

extern "C" fn prepare() {
    let mut entries = lock(&ENTRIES);
    for entry in entries.iter_mut().filter(|entry| entry.was_private) {
        entry.snapshot = entry.take_snapshot().ok();
    }
    HELD.set(Some(ManuallyDrop::new(entries)));
}

fn held() -> Option<Held> {
    HELD.take().map(ManuallyDrop::into_inner)
}

extern "C" fn in_parent() {
    let Some(mut entries) = held() else { return };
    entries.iter_mut().for_each(|entry| entry.snapshot = None);
}

extern "C" fn in_child() {
    let Some(mut entries) = held() else { return };
    for entry in entries.drain(..) {
        // SAFETY: the span is mapped, and gets pages with the same contents.
        if !unsafe { entry.make_private() } {
            // Going on would write to the parent's memory.
            std::process::abort();
        }
    }
}

impl Entry {
    fn take_snapshot(&self) -> nix::Result<Reserved> {
        let snapshot = Reserved::new(self.span.len, READ_WRITE)?;
        let copy = |offset, run: Span| {
            let into = Span { start: snapshot.0.start + offset, ..run };
            transfer(libc::SYS_pread64, self.memfd, offset, into)
        };
        // SAFETY: the span is mapped while the entry exists.
        unsafe { self.span.for_each_used_run(copy)? };
        Ok(snapshot)
    }

    /// # Safety
    /// No other thread may be using the span.
    unsafe fn make_private(self) -> bool {
        // SAFETY: the span and the descriptor are valid while the entry exists, and a snapshot that
        // has been moved is not unmapped.
        unsafe {
            let Some(snapshot) = self.snapshot.map(ManuallyDrop::new) else {
                let memfd = BorrowedFd::borrow_raw(self.memfd);
                return self.span.map(memfd, MapFlags::MAP_PRIVATE).is_ok();
            };
            let (from, to, len) = (snapshot.0.as_ptr(), self.span.as_ptr(), self.span.len);
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            libc::mremap(from.cast(), len, len, flags, to) != libc::MAP_FAILED
        }
    }
}
