//! Initialization, finalization and queries.

use std::ffi::c_char;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use weft::Job;

use super::{
    Call, active_set, collective, context, globals, memory, mpmd, require, settings, team,
};
use crate::arguments::Pointer;
use crate::runtime::{self, OrFail, fail, lock};

const THREAD_MULTIPLE: i32 = 3;

/// The initializations that no finalization has matched. It changes under `CHANGING`.
static DEPTH: AtomicUsize = AtomicUsize::new(0);
static CHANGING: Mutex<()> = Mutex::new(());

#[inline(always)]
pub fn is_initialized() -> bool {
    DEPTH.load(Ordering::Acquire) > 0
}

/// The job, for a routine that needs the library to be initialized.
#[inline]
pub fn job(call: Call) -> &'static Job {
    if is_initialized() { runtime::job(call) } else { runtime::not_initialized(call) }
}

pub fn init(call: Call) {
    let _changing = lock(&CHANGING);
    // Before the runtime starts a thread.
    globals::share_if_alone();
    let job = runtime::init(call);
    if !is_initialized() {
        let size = settings::symmetric_size().or_fail(call);
        if job.rank().index() == 0 {
            settings::announce();
        }
        active_set::init(job, call);
        globals::publish(job, call);
        let [size] = collective::greatest(job.world(), [size], call);
        memory::init(job, size, call);
    }
    DEPTH.fetch_add(1, Ordering::Release);
}

pub fn init_thread(requested: i32, provided: Pointer<i32>, call: Call) -> i32 {
    init(call);
    if !(0..=THREAD_MULTIPLE).contains(&requested) {
        fail(call, format_args!("{requested} is not one of the SHMEM_THREAD_ levels"));
    }
    query_thread(provided, call);
    0
}

/// The runtime completes a program's operations and runs a barrier when it exits.
pub fn start_pes(_npes: i32, call: Call) {
    if !is_initialized() {
        init(call);
    }
}

pub fn finalize(call: Call) {
    if runtime::skips_finalize() {
        return;
    }
    let _changing = lock(&CHANGING);
    // Open MPI ignores a finalization too many, and programs count on that.
    if !is_initialized() {
        return;
    }
    let is_last = DEPTH.load(Ordering::Relaxed) == 1;
    if is_last {
        context::destroy_if(|_| true);
        job(call).conclude(call).or_fail(call);
    } else {
        collective::barrier_all(call);
    }
    DEPTH.fetch_sub(1, Ordering::Release);
    if is_last {
        team::destroy_all();
        memory::release_all();
        globals::withdraw();
    }
    runtime::finalize(call);
}

pub fn global_exit(status: i32, _: Call) -> ! {
    runtime::exit_job(status)
}

pub fn query_initialized(initialized: Pointer<i32>, call: Call) {
    initialized.write(call, "initialized", is_initialized().into())
}

pub fn query_thread(provided: Pointer<i32>, call: Call) {
    provided.write(call, "provided", THREAD_MULTIPLE)
}

/// This and [`n_pes`] still answer after finalization, where programs like to print them.
pub fn my_pe(call: Call) -> i32 {
    runtime::job(call).rank().0 as i32
}

pub fn n_pes(call: Call) -> i32 {
    runtime::job(call).size() as i32
}

pub fn pe_accessible(pe: i32, call: Call) -> i32 {
    ((0..n_pes(call)).contains(&pe) && !mpmd::runs_another(pe)).into()
}

pub fn version(major: Pointer<i32>, minor: Pointer<i32>, call: Call) {
    major.write(call, "major", 1);
    minor.write(call, "minor", 6);
}

pub unsafe fn name(name: *mut c_char, call: Call) {
    require(name, "name", call);
    // SAFETY: the buffer holds `SHMEM_MAX_NAME_LEN` bytes, which is more than these five.
    unsafe { name.cast::<[u8; 5]>().write(*b"Weft\0") }
}
