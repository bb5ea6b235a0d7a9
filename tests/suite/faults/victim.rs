//! A job of two ranks that gets into the situation that its argument names. Rank 1 is the one that
//! comes to harm; rank 0 waits for it, and reports the error that it gets.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicPtr, Ordering};

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, mprotect};
use nix::sys::signal::{self, SigHandler, Signal};
use nix::unistd::{Uid, setuid};
use weft::{Job, Op, Place};
use weft_tests::{Result, bail, ensure};

/// Printed by each rank once it is in its situation.
pub const READY: &str = "in place";
/// Printed by rank 0 once all that does not need the stopped rank has finished.
pub const UNHINDERED: &str = "unhindered";

const WORDS: usize = 1 << 15;
const PAGE: usize = 4096;

pub fn main() -> Result<()> {
    let situation = std::env::args().nth(3).unwrap_or_default();
    if situation == "stranger" {
        setuid(Uid::from_raw(65534))?;
    }
    let job = Job::join()?;
    let segment = job.segment::<i64>(WORDS)?;
    let pointers = job.world().all_gather_value(segment.ptr())?;
    let other = job.open(pointers[1 - job.rank().index()])?;
    job.barrier()?;
    match (situation.as_str(), job.rank().index()) {
        ("put", _) => {
            println!("{READY}");
            loop {
                job.copy(segment.at(0), other.at(WORDS / 2), WORDS / 2)?.wait()?;
            }
        }
        ("collective", _) => {
            println!("{READY}");
            loop {
                job.world().all_reduce_value(1, weft::team::Op::Sum)?;
            }
        }
        ("brief", _) => {
            job.copy(segment.at(0), other.at(WORDS / 2), WORDS / 2)?.wait()?;
            ensure!(job.fetch(other.at(0), Op::Add, 1)? == 0);
        }
        ("teams", _) => {
            let mut teams = Vec::new();
            loop {
                teams.push(
                    job.world().duplicate().map_err(|error| job.abort(1, &error.to_string()))?,
                );
            }
        }
        ("exit", 1) => std::process::exit(0),
        ("exit" | "wait", _) => {
            println!("{READY}");
            job.wait_until(segment.at(0), |word| word != 0)?;
        }
        ("lock", 1) => {
            stop_inside_an_accumulate(&job, segment.at(0))?;
            job.barrier()?;
            ensure!(segment.load(0)? == 5, "the parked accumulate was lost or repeated");
        }
        ("lock", _) => work_around_a_held_lock(&job, other.at(0))?,
        _ => bail!("no situation {situation:?}"),
    }
    Ok(job.finish()?)
}

fn work_around_a_held_lock(job: &Job, locked: Place<i64>) -> Result<()> {
    // The test writes a line once rank 1 has stopped.
    std::io::stdin().read_line(&mut String::new())?;
    std::thread::scope(|scope| {
        let blocked = scope.spawn(|| job.new_context().accumulate(locked, 1, &[5])?.wait());
        let free = locked.skip(WORDS / 2);
        for round in 0..100 {
            job.put(free, &[round; 1024])?.wait()?;
            ensure!(job.fetch(free, Op::Add, 1)? == round && job.load(free)? == round + 1);
        }
        ensure!(!blocked.is_finished(), "an accumulate has ignored the lock");
        println!("{UNHINDERED}");
        blocked.join().expect("it does not panic")?;
        Ok(job.barrier()?)
    })
}

/// Adds zeros from a page that faults, so that this process stops itself while it holds the lock.
fn stop_inside_an_accumulate(job: &Job, to: Place<i64>) -> Result<()> {
    static TRAP: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());
    extern "C" fn stop_then_open(_: c_int) {
        let _ = signal::raise(Signal::SIGSTOP);
        if let Some(page) = NonNull::new(TRAP.load(Ordering::Relaxed)) {
            // SAFETY: the page is the one that was mapped for this.
            let _ = unsafe { mprotect(page, PAGE, ProtFlags::PROT_READ) };
        }
    }
    // SAFETY: the handler makes only system calls, and lets the first read of the page succeed.
    let zeros = unsafe {
        let page =
            mmap_anonymous(None, PAGE.try_into()?, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE)?;
        TRAP.store(page.as_ptr(), Ordering::Relaxed);
        signal::signal(Signal::SIGSEGV, SigHandler::Handler(stop_then_open))?;
        std::slice::from_raw_parts(page.as_ptr().cast::<i64>(), PAGE / 8)
    };
    Ok(job.accumulate(to, 1, zeros)?.wait()?)
}
