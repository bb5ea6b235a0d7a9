//! Keeps the library's own memory out of valgrind's leak check.
//!
//! A hash table points only into the middle of its allocation, which valgrind reports as possibly
//! lost. So under memcheck every allocation is in a list that points to its start.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::Mutex;

use weft::process::lock;

use super::memcheck;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;
static NEWEST: Mutex<Newest> = Mutex::new(Newest(null_mut()));

struct Allocator;

/// The allocator under memcheck.
struct Listed;

/// What starts each allocation under memcheck.
struct Links {
    older: *mut Links,
    newer: *mut Links,
}

struct Newest(*mut Links);

// SAFETY: the links are used only under the lock.
unsafe impl Send for Newest {}

/// Rust's handle of a thread does not come from this allocator, and a main thread never frees it.
pub fn keep_thread_reachable() {
    if memcheck::is_running() {
        Box::leak(Box::new(std::thread::current()));
    }
}

// SAFETY: each block lies behind its links in an allocation of the system, with its own alignment.
unsafe impl GlobalAlloc for Listed {
    #[cold]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Ok((whole, offset)) = Layout::new::<Links>().extend(layout) else { return null_mut() };
        // SAFETY: the new memory starts with room for links, and those in the list are alive.
        unsafe {
            let links = System.alloc_zeroed(whole).cast::<Links>();
            if links.is_null() {
                return null_mut();
            }
            let mut newest = lock(&NEWEST);
            links.write(Links { older: newest.0, newer: null_mut() });
            if let Some(older) = std::mem::replace(&mut newest.0, links).as_mut() {
                older.newer = links;
            }
            links.cast::<u8>().add(offset)
        }
    }

    #[cold]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Ok((whole, offset)) = Layout::new::<Links>().extend(layout) else { return };
        // SAFETY: the links are that far before the block, and those in the list are alive.
        unsafe {
            let (links, mut newest) = (block.sub(offset).cast::<Links>(), lock(&NEWEST));
            let Links { older, newer } = links.read();
            *newer.as_mut().map_or(&mut newest.0, |newer| &mut newer.older) = older;
            if let Some(older) = older.as_mut() {
                older.newer = newer;
            }
            System.dealloc(links.cast(), whole);
        }
    }
}

/// Passes a call on to the allocator that this process uses.
macro_rules! forward {
    ($method:ident $arguments:tt) => {
        // SAFETY: the caller's promises are passed on.
        unsafe { if memcheck::is_running() { Listed.$method $arguments } else { System.$method $arguments } }
    };
}

// SAFETY: a process is under memcheck always or never, so each block is freed as it was allocated.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        forward!(alloc(layout))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        forward!(alloc_zeroed(layout))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        forward!(dealloc(block, layout))
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        forward!(realloc(block, layout, size))
    }
}
