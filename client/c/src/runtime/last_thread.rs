//! Exiting when the program's last thread has ended, as it may after `pthread_exit` in `main`.
//!
//! The C library would do that itself, but it counts Weft's threads too. They cannot be the last
//! while the thread that joined the job lives, so only its end starts the search for the others.

use std::ffi::c_void;
use std::sync::LazyLock;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::SigSet;
use weft::process;
use weft::process::wrap_up::status_field;

use super::state::attached;

/// The time between two counts of the threads starts short, and doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Called on the thread that has joined the job.
pub fn prepare() {
    // Unlike a thread-local's, a key's destructor also runs when `main` calls `pthread_exit`.
    static KEY: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
        let mut key = 0;
        // SAFETY: the destructor is a plain function, and the library is never unloaded.
        (unsafe { libc::pthread_key_create(&mut key, Some(start_search)) } == 0).then_some(key)
    });
    if let Some(key) = *KEY {
        // SAFETY: the key exists, and the destructor ignores the value, which must not be null.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
}

extern "C" fn start_search(_: *mut c_void) {
    let (Some(_), Ok(mask)) = (attached(), SigSet::thread_get_mask()) else { return };
    // If no thread can be started, there is no other way to find out.
    let _ = process::spawn("weft-exit", move || {
        let mut pause = Duration::from_millis(1);
        while attached().is_some() {
            if only_ours_are_left() == Some(true) {
                // The exit handlers, and the wait for the other ranks, take the program's signals.
                let _ = mask.thread_set_mask();
                // SAFETY: no thread of the program is left to exit at the same time.
                unsafe { libc::exit(0) }
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    });
}

fn only_ours_are_left() -> Option<bool> {
    let before = process::running();
    let status = std::fs::read("/proc/self/status").ok()?;
    let ours = before.min(process::running());
    // A main thread that has ended is still counted, as a zombie.
    let threads: usize = status_field(&status, "Threads:")?.parse().ok()?;
    Some(status_field(&status, "State:")?.starts_with('Z') && threads <= ours + 1)
}
