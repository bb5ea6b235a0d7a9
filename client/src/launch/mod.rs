//! How a process learns its place in a job from its launcher.
//!
//! A launcher carries one string, the ticket. `weft run` passes it in the environment. Under any
//! other, rank 0 asks its daemon for it and broadcasts it by the launcher's own means.

mod mpi;
mod pmi;
mod pmix;

use std::ffi::c_int;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::libc::{FIONREAD, STDERR_FILENO, ioctl};
use weft_proto::Rank;
use weft_proto::control::attach::{RANK_VARIABLE, SIZE_VARIABLE, TICKET_VARIABLE};
use weft_proto::control::ticket::Ticket;

use crate::attachment::connection::Connection;
use crate::attachment::{Attachment, Launch};
use crate::mutex::lock;
use crate::{Error, Result};

use mpi::Mpi;
use pmi::Pmi;
use pmix::Pmix;

/// The ticket's name in a launcher's store.
const KEY: &str = "weft.ticket";
/// What rank 0 broadcasts if it gets no ticket, so that nobody waits for one.
const NO_TICKET: &str = "none";
/// Above the length of any ticket.
const MAX_WORD: usize = 128;

/// A connection to a launcher that knows nothing of Weft.
trait Launcher: Send {
    /// This process's rank, and the number of ranks.
    fn place(&self) -> (Rank, usize);

    /// Gives every rank the word that rank 0 passes. The others pass none.
    fn broadcast(&mut self, word: Option<&str>) -> Result<String>;

    /// Takes leave, once the job has started. Without this, a launcher counts the exit as a failure.
    fn release(self: Box<Self>) -> Result<()>;

    /// Asks it to end every rank, with status 1.
    fn abort(&self);
}

/// Attaches to the job that this process was started in.
pub(crate) fn attach() -> Result<Attachment> {
    // PMIx opens sockets and pipes of its own.
    let _stdio = weft_proto::descriptors::StdioGuard::hold();
    if is_set(TICKET_VARIABLE) {
        let launch = Launch {
            ticket: variable(TICKET_VARIABLE)?,
            rank: Rank(variable(RANK_VARIABLE)?),
            size: variable(SIZE_VARIABLE)?,
        };
        return attach_to(Some(launch));
    }
    let Some(mut launcher) = find_launcher()? else { return attach_alone() };
    let launch = share_ticket(launcher.place(), |word| launcher.broadcast(word))?;
    match attach_to(launch) {
        Ok(attachment) => launcher.release().map(|()| attachment),
        Err(error) => {
            abort_at_exit(launcher);
            Err(error)
        }
    }
}

/// No daemon knows of a rank that could not attach, and Slurm and mpiexec let the other ranks run
/// on, which would wait for it until `attach-timeout`. The program first gets to report the error.
fn abort_at_exit(launcher: Box<dyn Launcher>) {
    static LAUNCHER: Mutex<Option<Box<dyn Launcher>>> = Mutex::new(None);
    extern "C" fn abort() {
        // A program that went on with MPI alone has taken its leave.
        if !Mpi::loaded().is_some_and(|mpi| mpi.has_finished())
            && let Some(launcher) = lock(&LAUNCHER).take()
        {
            await_reader_of_errors();
            launcher.abort();
        }
    }
    *lock(&LAUNCHER) = Some(launcher);
    at_exit(abort);
}

/// A launcher that aborts drops the output that is still in the pipe.
fn await_reader_of_errors() {
    let deadline = Instant::now() + Duration::from_secs(1);
    let mut unread: c_int = 0;
    // SAFETY: FIONREAD writes one int.
    while unsafe { ioctl(STDERR_FILENO, FIONREAD, &mut unread) } == 0
        && unread > 0
        && Instant::now() < deadline
    {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn find_launcher() -> Result<Option<Box<dyn Launcher>>> {
    // A PMI connection serves one library, so a running MPI has to speak for us.
    if let Some(world) = Mpi::loaded().and_then(Mpi::world) {
        return Ok(Some(Box::new(world)));
    }
    // mpiexec under srun inherits the variables of the outer launcher, but not its descriptor.
    if is_set(pmi::FD_VARIABLE) {
        return Ok(Some(Box::new(Pmi::open()?)));
    }
    if is_set(pmix::RANK_VARIABLE) {
        return Ok(Some(Box::new(Pmix::open()?)));
    }
    match variable::<u32>("SLURM_STEP_NUM_TASKS") {
        Ok(tasks @ 2..) => Err(Error::Launch(format!(
            "srun started {tasks} tasks with no way to meet; give it --mpi=pmix or --mpi=pmi2"
        ))),
        _ => Ok(None),
    }
}

fn attach_alone() -> Result<Attachment> {
    if !Connection::is_offered() {
        return Attachment::solo();
    }
    let connection = Connection::open()?;
    let launch = Launch { ticket: connection.new_ticket()?, rank: Rank(0), size: 1 };
    Attachment::new(connection, launch)
}

/// Attaches to a new job, whose ticket the program broadcasts as bytes.
pub(crate) fn attach_through(
    place: (Rank, usize),
    broadcast: impl FnOnce(&mut [u8]),
) -> Result<Attachment> {
    let launch = share_ticket(place, |word| Ok(as_bytes(word, broadcast).0))?;
    attach_to(launch).inspect_err(|_| {
        if let Some(world) = Mpi::loaded().and_then(Mpi::world) {
            abort_at_exit(Box::new(world));
        }
    })
}

/// The word that `exchange` leaves in a buffer of a fixed length, and its result.
fn as_bytes<T>(word: Option<&str>, exchange: impl FnOnce(&mut [u8]) -> T) -> (String, T) {
    let mut padded = format!("{:MAX_WORD$}", word.unwrap_or_default()).into_bytes();
    let result = exchange(&mut padded);
    (String::from_utf8_lossy(&padded).trim_end().into(), result)
}

/// Gets a ticket on rank 0 and passes it on; if that fails, it does on every rank. A job of one rank
/// needs none.
fn share_ticket(
    (rank, size): (Rank, usize),
    broadcast: impl FnOnce(Option<&str>) -> Result<String>,
) -> Result<Option<Launch>> {
    if size == 1 {
        return Ok(None);
    }
    let issued = (rank == Rank(0)).then(|| Connection::open()?.new_ticket());
    let word =
        issued.as_ref().map(|issued| issued.as_ref().map_or(NO_TICKET.into(), Ticket::to_string));
    let word = broadcast(word.as_deref())?;
    issued.transpose()?;
    let Ok(ticket) = word.parse() else {
        // The launcher may end rank 0 before it has said why, and the cause is often the same here.
        Connection::open()?;
        return Err(Error::Launch("rank 0 got no ticket from its daemon".into()));
    };
    Ok(Some(Launch { ticket, rank, size }))
}

fn attach_to(launch: Option<Launch>) -> Result<Attachment> {
    launch.map_or_else(attach_alone, |launch| Attachment::new(Connection::open()?, launch))
}

fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| !value.is_empty())
}

fn variable<T: FromStr<Err: Display>>(name: &str) -> Result<T> {
    let bad = |cause: &dyn Display| Error::Launch(format!("{name}: {cause}"));
    std::env::var(name).map_err(|cause| bad(&cause))?.trim().parse().map_err(|cause| bad(&cause))
}

/// Runs `farewell` when the process exits.
fn at_exit(farewell: extern "C" fn()) {
    // SAFETY: it takes any function. If it fails, the launcher reports an exit without leave.
    unsafe { nix::libc::atexit(farewell) };
}
