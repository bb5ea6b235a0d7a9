//! Keeps the daemon alive when a rank punches a hole into a segment of hugetlb pages.
//!
//! No seal forbids that. If the pool is then empty, touching the hole raises SIGBUS. The handler puts
//! private memory in the segment's place, which harms only the job that made the hole.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use nix::libc::{self, c_int, c_void, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use weft_proto::shm::mapping::Shared;

/// The length of each guarded range, by its start. No thread touches a segment while it holds this.
fn ranges() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    static RANGES: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
    RANGES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Guards a range until it is dropped, which must be before the range is unmapped.
pub struct Guard(usize);

impl Guard {
    pub fn new(bytes: Shared) -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| handle_with(SigHandler::SigAction(on_bus_error)));
        ranges().insert(bytes.as_ptr().addr(), bytes.len());
        Self(bytes.as_ptr().addr())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        ranges().remove(&self.0);
    }
}

fn handle_with(handler: SigHandler) {
    let action = SigAction::new(handler, SaFlags::SA_SIGINFO, SigSet::empty());
    // SAFETY: the handler takes only a lock that the faulting thread cannot hold.
    unsafe { sigaction(Signal::SIGBUS, &action) }.expect("SIGBUS can be handled");
}

extern "C" fn on_bus_error(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid description of the signal.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr().addr()) };
    let replace = |(&start, &len): (&usize, &usize)| {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range is a segment, whose contents another process may change at any time anyway.
        address - start < len
            && unsafe { libc::mmap(start as _, len, access, flags, -1, 0) } != libc::MAP_FAILED
    };
    // A signal that a process has sent does not come again, and must leave the handler in place.
    if code > libc::SI_USER && !ranges().range(..=address).next_back().is_some_and(replace) {
        handle_with(SigHandler::SigDfl);
    }
}
