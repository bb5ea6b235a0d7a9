//! What a process still has to tell its launcher when it ends.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::libc::{FIONREAD, STDERR_FILENO, atexit, ioctl};

use super::Launcher;
use super::mpi::Mpi;
use crate::mutex::lock;

static DISCONNECT: Deferred = Deferred::new();
static ABORT: Deferred = Deferred::new();

/// A call that is made at most once, and never by a child of `fork`.
struct Deferred {
    process: AtomicU32,
    call: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Deferred {
    const fn new() -> Self {
        Self { process: AtomicU32::new(0), call: Mutex::new(None) }
    }

    fn set(&self, call: impl FnOnce() + Send + 'static) {
        extern "C" fn run_all() {
            ABORT.run();
            DISCONNECT.run();
        }
        *lock(&self.call) = Some(Box::new(call));
        self.process.store(std::process::id(), Ordering::Release);
        // SAFETY: the C library runs the handler before it unloads our code.
        unsafe { atexit(run_all) };
    }

    fn is_set(&self) -> bool {
        self.process.load(Ordering::Acquire) == std::process::id()
    }

    fn run(&self) {
        if self.is_set() {
            // Held throughout, so that no other thread goes on to end the process meanwhile.
            let mut call = lock(&self.call);
            call.take().into_iter().for_each(|call| call());
        }
    }
}

/// Has `disconnect` called when the process is about to end. Until then, MPI may need the connection.
pub(super) fn disconnect_later(disconnect: impl FnOnce() + Send + 'static) {
    DISCONNECT.set(disconnect);
}

/// The job has been ended, and its ranks may now skip their exit handlers. If they did not disconnect
/// first, mpiexec would kill the others, lose their output, and report a status of its own.
pub(crate) fn job_ended() {
    DISCONNECT.run();
}

/// The rank has left its job in good order, and may go on to `exec` or to start MPI.
pub(crate) fn job_finished() {
    if DISCONNECT.is_set() && Mpi::loaded().next().is_none() {
        DISCONNECT.run();
    }
}

/// Has the launcher end the job when this process exits, so that the program can report the error
/// first. No daemon knows of a rank that could not attach, and Slurm and mpiexec would let the other
/// ranks wait for it until `attach-timeout`.
pub(super) fn abort_later(launcher: Box<dyn Launcher>) {
    ABORT.set(move || {
        // A program that went on with MPI alone has disconnected.
        if !Mpi::loaded().any(|mpi| mpi.has_finished()) {
            await_reader_of_errors();
            launcher.abort();
        }
    });
}

/// A launcher that aborts drops the output that is still in the pipe.
fn await_reader_of_errors() {
    let deadline = Instant::now() + Duration::from_secs(1);
    while unread_errors() > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The bytes that wait in standard error, if that is a pipe.
fn unread_errors() -> c_int {
    let mut unread = 0;
    // SAFETY: FIONREAD writes one int, or fails and writes nothing.
    unsafe { ioctl(STDERR_FILENO, FIONREAD, &mut unread) };
    unread
}
