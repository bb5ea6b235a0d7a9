//! Starting and ending, with or without the MPI shim.

use std::ffi::{OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering;
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use weft::{Job, Rank};

use super::directory::Directory;
use super::domain::Domains;
use super::group::{Groups, Handle};
use super::{Armci, STATE, armci, messages, state};
use crate::arguments::Text;
use crate::runtime::{self, fail, lock};

/// A communicator, as `MPI_Comm_c2f` gives it.
pub type Comm = c_int;

/// The functions of `mpi/armci.c`. Sites keep compiled shims, so this never changes.
#[repr(C)]
pub struct Mpi {
    place: unsafe extern "C" fn(Comm, rank: &mut c_int, size: &mut c_int),
    broadcast: unsafe extern "C" fn(Comm, *mut u8, bytes: c_int),
    pub duplicate: unsafe extern "C" fn(Comm) -> Comm,
    pub create: unsafe extern "C" fn(Comm, size: c_int, members: *const c_int) -> Comm,
    pub free: unsafe extern "C" fn(Comm),
    pub describe: unsafe extern "C" fn(Handle, Option<&Comm>),
    progress: extern "C" fn(),
}

struct Starts {
    /// The calls of `ARMCI_Init` that no `ARMCI_Finalize` has matched.
    count: usize,
    /// Whether the job was made for a communicator. Such a job ends with ARMCI, since the next
    /// start may name another communicator.
    own_job: bool,
}

static STARTS: Mutex<Starts> = Mutex::new(Starts { count: 0, own_job: false });

fn start(call: &'static str, shim: Option<(&'static Mpi, Comm)>) -> c_int {
    let mut starts = lock(&STARTS);
    if starts.count == 0 {
        let job = runtime::init_with(call, || {
            starts.own_job = shim.is_some();
            shim.map_or_else(Job::join, |(mpi, comm)| mpi.join(comm))
        });
        shim.inspect(|(mpi, comm)| mpi.adopt(call, *comm, job));
        messages::open(job);
        let armci = Box::leak(Box::new(Armci {
            context: job.new_ordered_context(),
            directory: Directory::new(job),
            domains: Domains::new(job),
            groups: Groups::new(call, job, shim),
            handles: Default::default(),
            memory: Default::default(),
            mutexes: Default::default(),
            notices: Default::default(),
            objects: Default::default(),
        }));
        // No message may come before its handler.
        armci.barrier(call, &armci.groups.world);
        STATE.store(armci, Ordering::Release);
    } else if let Some((mpi, comm)) = shim {
        mpi.adopt(call, comm, runtime::job(call));
    }
    starts.count += 1;
    0
}

fn finish(call: &'static str) -> c_int {
    if runtime::skips_finalize() {
        return 0;
    }
    let mut starts = lock(&STARTS);
    if starts.count == 1 {
        let armci = armci(call);
        armci.barrier(call, &armci.groups.world);
        // SAFETY: the state came from a box, and no other call may overlap this one.
        drop(unsafe { Box::from_raw(STATE.swap(std::ptr::null_mut(), Ordering::AcqRel)) });
        messages::clear();
        runtime::finalize(call);
        if std::mem::take(&mut starts.own_job) {
            runtime::leave_unless_shared(call);
        }
    }
    starts.count = starts.count.saturating_sub(1);
    0
}

impl Mpi {
    fn place(&self, comm: Comm) -> (Rank, usize) {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: the shim has passed this communicator.
        unsafe { (self.place)(comm, &mut rank, &mut size) };
        (Rank(rank.cast_unsigned()), size as usize)
    }

    fn join(&self, comm: Comm) -> weft::Result<Job> {
        let (rank, size) = self.place(comm);
        Job::join_through(rank, size, |bytes| {
            // SAFETY: the shim has passed this communicator, and the length is the slice's.
            unsafe { (self.broadcast)(comm, bytes.as_mut_ptr(), bytes.len() as c_int) }
        })
    }

    /// Checks that the job has the communicator's ranks, and keeps MPI going while Weft waits.
    fn adopt(&'static self, call: &str, comm: Comm, job: &Job) {
        let ((rank, size), ranks) = (self.place(comm), job.size());
        if (rank, size) != (job.rank(), ranks) {
            let place = format_args!("this process is rank {rank} of {size} in the communicator");
            fail(call, format_args!("{place}, but is already in a job of {ranks}"));
        }
        job.set_idle_hook(|| (self.progress)());
    }
}

/// Ends the job with `code`, or with 1 if that would read as success.
fn abort(call: &str, message: &[u8], code: c_int) -> ! {
    // Programs call this from signal handlers, where making a string could deadlock.
    let message = OsStr::from_bytes(message).display();
    let status = (code & 0xff).max(1);
    runtime::fail_with_status(status, call, &format_args!("{message} (code {code})"))
}

profiled! { "P";
    fn ARMCI_Init() -> c_int { start(CALL, None) }
    fn ARMCI_Init_args(_: *mut c_int, _: *mut c_void) -> c_int { start(CALL, None) }
    fn ARMCI_Init_thread(_: c_int) -> c_int { start(CALL, None) }
    fn ARMCI_Initialized() -> c_int { state().is_some().into() }
    fn ARMCI_Finalize() -> c_int { finish(CALL) }
}

local_routines! {
    fn weft_armci_start_v1(mpi: &'static Mpi, comm: Comm) -> c_int {
        start("ARMCI_Init", Some((mpi, comm)))
    }
    fn armci_msg_init(_: *mut c_int, _: *mut c_void) { start(CALL, None); }
    fn armci_msg_finalize() { measured!(CALL, finish(CALL)); }
    fn armci_msg_me() -> c_int { armci(CALL).context.rank().0.cast_signed() }
    fn armci_msg_nproc() -> c_int { armci(CALL).context.size() as c_int }

    // The daemon frees whatever a rank leaves behind.
    fn ARMCI_Cleanup() {}
    fn ARMCI_Error | armci_die(message: Text, code: c_int) {
        abort(CALL, message.get().unwrap_or(c"error").to_bytes().trim_ascii(), code)
    }
    fn armci_die2(message: Text, code: c_int, other: c_int) {
        abort(CALL, format!("{}, {other}", message.lossy().trim()).as_bytes(), code)
    }
    fn armci_msg_abort(code: c_int) { abort(CALL, b"the program has given up", code) }

    fn armci_timer() -> f64 {
        static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
        FIRST.elapsed().as_secs_f64()
    }
}
