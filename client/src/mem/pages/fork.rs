//! Gives a child of `fork` private copies of all [`Pages`].
//!
//! Memory that was private before is copied just before the fork, since the program counts on a
//! child not seeing its parent's later writes. New pages, which may be vast, are copied on write.
//! The handlers do not allocate, as an allocator's own handler may hold its locks.

use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::process::abort;
use std::sync::{Mutex, MutexGuard, Once};

use nix::errno::Errno;
use nix::libc;
use nix::sys::mman::MapFlags;

use super::span::{Reserved, Span, below_this_frame, outside, page_size};
use super::vma::Vma;
use super::{Pages, untouched};
use crate::mutex::lock;

/// More than the stack between the caller of `fork` and a handler.
const FORK_FRAME: usize = 8 << 10;

struct Entry {
    span: Span,
    /// Open for as long as the entry exists.
    memfd: RawFd,
    /// Where the span lies in the memfd.
    offset: usize,
    /// What the program had mapped there, if the memory was its own.
    replaced: Option<Vec<Vma>>,
}

/// What it takes to make one entry's pages private.
struct Unsharing {
    span: Span,
    memfd: RawFd,
    offset: usize,
    snapshot: Option<Reserved>,
    stack_page: Option<StackPage>,
}

/// A page of the forking thread's stack, which is private until the fork is over.
struct StackPage {
    /// Its contents when it became so.
    before: Reserved,
    /// The page that the other ranks still use.
    shared: Reserved,
}

/// A fork under way.
struct Fork {
    entries: MutexGuard<'static, Vec<Entry>>,
    /// An [`Unsharing`] for each entry, and their number. They need a mapping of their own: the
    /// heap, and in a static link this library's variables, can lie in pages that the child shares
    /// with its running parent until it has been through them all.
    work: Option<(Reserved, usize)>,
}

static ENTRIES: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

thread_local! {
    /// From before a fork until after it. A destructor would make the first use allocate.
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

/// Has `map` put `memfd` at `span`, in the place of the `replaced` areas, while no thread can fork.
pub fn protect(
    span: Span,
    (memfd, offset): (RawFd, usize),
    replaced: Option<&[Vma]>,
    map: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    static HANDLERS: Once = Once::new();
    // Handlers that are registered later prepare earlier, so the snapshot has what they write.
    HANDLERS.call_once(|| {
        // SAFETY: the handlers are plain functions, and safe to run in a child.
        unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    });
    below_this_frame(|| {
        let mut entries = lock(&ENTRIES);
        map().map(|()| {
            entries.push(Entry { span, memfd, offset, replaced: replaced.map(Vec::from) })
        })
    })
}

/// Stops protecting `pages`.
pub fn forget(pages: &Pages) {
    unshare(&pages.span.addresses(), |entry| entry.memfd == pages.memfd.as_raw_fd());
}

/// Gives the program back these `addresses`, which lie in pages that have replaced its own.
pub fn release(addresses: &Range<usize>) {
    unshare(addresses, |entry| entry.span.within(addresses).is_some());
}

/// Memory that was private becomes so again, or a later child would share it.
fn unshare(addresses: &Range<usize>, is_chosen: impl Fn(&Entry) -> bool) {
    below_this_frame(|| {
        let mut entries = lock(&ENTRIES);
        for entry in entries.extract_if(.., |it| is_chosen(it)).collect::<Vec<_>>() {
            let rest = outside(entry.span.addresses(), addresses);
            entries.extend(rest.filter_map(|side| entry.within(&side)));
            if let Some(part) = entry.within(addresses).filter(|part| part.replaced.is_some()) {
                // SAFETY: the program keeps the span mapped until now, and it keeps its contents. If
                // this fails it stays shared, which only a child would notice.
                let _ = unsafe { part.start_unsharing().finish() };
                part.restore_attributes(false);
            }
        }
    })
}

extern "C" fn prepare() {
    let entries = lock(&ENTRIES);
    let frame = std::hint::black_box(&raw const entries).addr();
    let plan = || {
        let list = Reserved::writable((entries.len() + 1) * size_of::<Unsharing>()).ok()?;
        for (index, entry) in entries.iter().enumerate() {
            let (mut work, start) = (entry.start_unsharing(), entry.span.start);
            let reach = start.saturating_sub(FORK_FRAME)..start + page_size();
            if entry.replaced.is_some() && reach.contains(&frame) {
                work.stack_page = work.detach_first_page();
            }
            // SAFETY: the list is aligned to a page, and has room for every entry.
            unsafe { list.0.as_ptr().cast::<Unsharing>().add(index).write(work) };
        }
        Some((list, entries.len()))
    };
    let work = below_this_frame(plan);
    FORK.set(Some(ManuallyDrop::new(Fork { entries, work })));
}

impl Fork {
    /// Gives `each` all that `prepare` has planned. Returns false if that found no memory.
    fn consume(&mut self, mut each: impl FnMut(Unsharing)) -> bool {
        let Some((list, count)) = self.work.take() else { return false };
        let first = list.0.as_ptr().cast::<Unsharing>();
        // SAFETY: `prepare` has written that many, and each is read once.
        below_this_frame(|| (0..count).for_each(|index| each(unsafe { first.add(index).read() })));
        true
    }
}

extern "C" fn in_parent() {
    let Some(mut fork) = FORK.take().map(ManuallyDrop::into_inner) else { return };
    let mut has_remapped = false;
    fork.consume(|work| has_remapped |= work.reattach_first_page());
    fork.entries.iter().filter(|_| has_remapped).for_each(|entry| entry.restore_attributes(false));
}

extern "C" fn in_child() {
    let Some(mut fork) = FORK.take().map(ManuallyDrop::into_inner) else { return };
    // Going on after a failure would write to the parent's memory.
    // SAFETY: a child has one thread.
    if !fork.consume(|work| unsafe { work.finish() }.unwrap_or_else(|_| abort())) {
        abort();
    }
    fork.entries.iter().for_each(|entry| entry.restore_attributes(true));
    // Freeing is no safer here than allocating.
    std::mem::forget(std::mem::take(&mut *fork.entries));
}

impl Entry {
    fn within(&self, addresses: &Range<usize>) -> Option<Self> {
        let span = self.span.within(addresses)?;
        let cut = |areas: &Vec<Vma>| areas.iter().filter_map(|it| it.within(addresses)).collect();
        let (offset, replaced) =
            (self.offset + span.start - self.span.start, self.replaced.as_ref().map(cut));
        Some(Self { span, memfd: self.memfd, offset, replaced })
    }

    fn start_unsharing(&self) -> Unsharing {
        let Self { span, memfd, offset, .. } = *self;
        let work = Unsharing { span, memfd, offset, snapshot: None, stack_page: None };
        let snapshot = self.replaced.as_ref().and_then(|_| work.copy_of(self.span).ok());
        Unsharing { snapshot, ..work }
    }

    fn restore_attributes(&self, in_child: bool) {
        self.replaced.iter().flatten().for_each(|area| area.restore_attributes(in_child));
    }
}

impl Unsharing {
    /// A private copy of `span`, with which the entry's span starts.
    fn copy_of(&self, span: Span) -> nix::Result<Reserved> {
        let snapshot = Reserved::writable(span.len)?;
        let (fd, to) = (self.memfd, snapshot.0.start);
        let mut has_data = untouched::in_memfd(self.memfd());
        // SAFETY: the span is mapped while the entry exists, and the snapshot is as long.
        unsafe {
            span.copy_used_pages(
                |at| has_data(self.offset + at),
                |at, len| libc::syscall(libc::SYS_pread64, fd, to + at, len, self.offset + at),
            )?
        };
        Ok(snapshot)
    }

    fn memfd(&self) -> BorrowedFd<'_> {
        // SAFETY: the pages keep it open until they have removed the entry.
        unsafe { BorrowedFd::borrow_raw(self.memfd) }
    }

    fn first_page(&self) -> Span {
        Span { len: page_size(), ..self.span }
    }

    /// Makes the first page private during a fork. An array on the stack shares that page with the
    /// frame of `fork` itself, which parent and child would otherwise both run on.
    fn detach_first_page(&self) -> Option<StackPage> {
        let page = self.first_page();
        let (before, shared) = (self.copy_of(page).ok()?, Reserved::writable(page.len).ok()?);
        let private = Reserved::writable(page.len).ok()?;
        // SAFETY: the reservations are ours, and this thread's frames keep their contents.
        unsafe {
            shared.0.map((self.memfd(), self.offset), MapFlags::MAP_SHARED).ok()?;
            std::ptr::copy_nonoverlapping(before.0.as_ptr(), private.0.as_ptr(), page.len);
            private.move_over(page, 0).ok()?;
        }
        Some(StackPage { before, shared })
    }

    /// Shares the first page again, if it was detached. Only the bytes that changed here are written
    /// back, since other ranks may have written the rest.
    fn reattach_first_page(mut self) -> bool {
        let Some(StackPage { before, shared }) = self.stack_page.take() else { return false };
        let page = self.first_page();
        // SAFETY: all three spans are a mapped page, and the shared one gets this thread's frames.
        unsafe {
            for at in 0..page.len {
                let byte = page.as_ptr().add(at).read_volatile();
                if byte != before.0.as_ptr().add(at).read() {
                    shared.0.as_ptr().add(at).write_volatile(byte);
                }
            }
            if shared.move_over(page, 0).is_err() {
                // Going on would hide other ranks' writes from the program.
                abort();
            }
        }
        true
    }

    /// # Safety
    /// No other thread may be using the span.
    unsafe fn finish(mut self) -> nix::Result<()> {
        let kept = self.stack_page.as_ref().map_or(0, |_| page_size());
        // SAFETY: the span is the entry's, and gets the contents that it had.
        unsafe {
            match self.snapshot.take() {
                Some(snapshot) => snapshot.move_over(self.span, kept),
                None if kept == 0 => {
                    self.span.map((self.memfd(), self.offset), MapFlags::MAP_PRIVATE)
                }
                None => Err(Errno::ENOMEM),
            }
        }
    }
}
