//! Working with AddressSanitizer, ThreadSanitizer and valgrind's memcheck.
//!
//! The library is not built for any of them. It looks for each when it is loaded, and without them
//! only allocations and ARMCI's mutexes test a flag.

mod address;
mod allocator;
mod heap;
mod memcheck;
pub mod thread;

use std::ffi::CStr;
use std::sync::LazyLock;

use nix::libc;

pub use allocator::keep_thread_reachable;
pub use heap::{Guarded, Quarantine, check_access, expose, exposed_len, padded, unpadded};

/// Whether a tool checks this process's accesses to memory.
#[inline]
pub fn checks_memory() -> bool {
    static CHECKS: LazyLock<bool> =
        LazyLock::new(|| address::sanitizer().is_some() || memcheck::is_running());
    *CHECKS
}

/// A function of a sanitizer's runtime, if the process has that.
///
/// # Safety
/// `F` is a pointer to a function of its type.
unsafe fn find<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the name is a C string. The second call clears the error, which the program might
    // take for one of its own.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if address.is_null() {
            libc::dlerror();
            return None;
        }
        Some(std::mem::transmute_copy(&address))
    }
}
