//! How a process learns its place in a job from its launcher.
//!
//! A launcher carries one string, the ticket. `weft run` passes it in the environment. Under any
//! other, rank 0 asks its daemon for it and broadcasts it by the launcher's own means.

mod environment;
mod exit;
mod mpi;
mod pmi;
mod pmix;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use weft_proto::Rank;
use weft_proto::control::attach::{
    RANK_VARIABLE, REPORTER_VARIABLE, SIZE_VARIABLE, TICKET_VARIABLE,
};
use weft_proto::control::ticket::Ticket;

use crate::attachment::connection::Connection;
use crate::attachment::{Attachment, Launch};
use crate::{Error, Result};

use environment::{is_set, variable};
pub(crate) use exit::{job_ended, job_finished};
use mpi::Mpi;
use pmi::Pmi;
use pmix::Pmix;

/// The ticket's name in a launcher's store.
const KEY: &str = "weft.ticket";
/// Stands for a space in what is broadcast, since a value of PMI-1 is one word.
const SPACE: char = '~';
/// Above the length of any ticket.
const MAX_TEXT: usize = 128;

static IS_REPORTED: AtomicBool = AtomicBool::new(false);

/// A connection to a launcher that knows nothing of Weft.
trait Launcher: Send {
    /// This process's rank, and the number of ranks.
    fn place(&self) -> (Rank, usize);

    /// Gives every rank the text that rank 0 passes. The others pass none.
    fn broadcast(&mut self, text: Option<&str>) -> Result<String>;

    /// Called once the job has started. It leaves the launcher usable for a later `MPI_Init`, and
    /// sees to it that the process's exit does not count as a failure.
    fn release(self: Box<Self>) -> Result<()>;

    /// Asks it to end every rank, with status 1.
    fn abort(&self);
}

/// Attaches to the job that this process was started in.
pub(crate) fn attach() -> Result<Attachment> {
    // PMIx opens sockets and pipes of its own.
    let _stdio = weft_proto::descriptors::StdioGuard::hold();
    if is_set(TICKET_VARIABLE) && !is_under_own_mpi()? {
        let launch = Launch {
            ticket: variable(TICKET_VARIABLE)?,
            rank: Rank(variable(RANK_VARIABLE)?),
            size: variable(SIZE_VARIABLE)?,
        };
        IS_REPORTED.store(is_set(REPORTER_VARIABLE), Relaxed);
        return attach_to(Some(launch));
    }
    let Some(mut launcher) = find_launcher()? else { return attach_alone() };
    let launch = share_ticket(launcher.place(), |text| launcher.broadcast(text))?;
    match attach_to(launch) {
        Ok(attachment) => launcher.release().map(|()| attachment),
        Err(error) => {
            exit::abort_later(launcher);
            Err(error)
        }
    }
}

/// Whether the launcher prints why this process's job has ended, so that its ranks need not.
pub fn is_reported() -> bool {
    IS_REPORTED.load(Relaxed)
}

/// Whether a script under `weft run` has started this process with an MPI launcher, whose job counts.
fn is_under_own_mpi() -> Result<bool> {
    match Mpi::world().map(|world| world.place().1) {
        Some(1) => environment::refuse_unrelated_mpi().map(|()| false),
        size => Ok(size.is_some() && variable::<u32>(SIZE_VARIABLE)? == 1),
    }
}

/// Launchers nest, as mpiexec does under srun, and the outer one's variables stay in the environment.
/// So each interface is taken only if it is alive, in the order in which they usually nest.
fn find_launcher() -> Result<Option<Box<dyn Launcher>>> {
    // A PMI connection serves one library at a time, so a running MPI has to speak for us.
    if let Some(world) = Mpi::world() {
        if world.place().1 == 1 {
            environment::refuse_lone_mpi()?;
        }
        return Ok(Some(Box::new(world)));
    }
    let has_pmix = is_set(pmix::RANK_VARIABLE);
    if let Some(pmi) = Pmi::open(has_pmix)? {
        return Ok(Some(Box::new(pmi)));
    }
    if has_pmix {
        return Ok(Some(Box::new(Pmix::open()?)));
    }
    environment::refuse_unknown_launcher().map(|()| None)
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
    if Mpi::world().is_some_and(|world| world.place().1 == 1) {
        environment::refuse_unrelated_mpi()?;
    }
    let launch = share_ticket(place, |text| Ok(as_bytes(text, broadcast).0))?;
    attach_to(launch).inspect_err(|_| {
        if let Some(world) = Mpi::world() {
            exit::abort_later(Box::new(world));
        }
    })
}

/// The text that `exchange` leaves in a buffer of a fixed length, and its result.
fn as_bytes<T>(text: Option<&str>, exchange: impl FnOnce(&mut [u8]) -> T) -> (String, T) {
    let mut padded = format!("{:MAX_TEXT$}", text.unwrap_or_default()).into_bytes();
    let result = exchange(&mut padded);
    (String::from_utf8_lossy(&padded).trim_end().into(), result)
}

/// Gets a ticket on rank 0 and passes it on. If rank 0 gets none, the call fails on every rank. A job
/// of one rank needs no ticket.
fn share_ticket(
    (rank, size): (Rank, usize),
    broadcast: impl FnOnce(Option<&str>) -> Result<String>,
) -> Result<Option<Launch>> {
    if size == 1 {
        return Ok(None);
    }
    let issued = (rank == Rank(0)).then(|| Connection::open()?.new_ticket());
    let text = issued.as_ref().map(|issued| issued.as_ref().map_or_else(excuse, Ticket::to_string));
    let text = broadcast(text.as_deref())?;
    issued.transpose()?;
    let Ok(ticket) = text.parse() else {
        // The launcher may end rank 0 before it has said why, so every rank reports the cause.
        let cause = text.replace(SPACE, " ");
        return Err(Error::Launch(format!("rank 0 got no ticket: {cause}")));
    };
    Ok(Some(Launch { ticket, rank, size }))
}

/// What rank 0 broadcasts if it gets no ticket, so that nobody waits for one.
fn excuse(error: &Error) -> String {
    let cause = match error {
        // Its own text is too long.
        Error::NoDaemon { .. } => {
            "no daemon answers on its node; use `systemctl start weftd`, `weft with-daemons` or `weft run mpiexec`"
                .into()
        }
        error => error.to_string(),
    };
    let plain =
        |letter: char| if letter.is_ascii_graphic() && letter != '=' { letter } else { SPACE };
    cause.chars().take(MAX_TEXT).map(plain).collect()
}

fn attach_to(launch: Option<Launch>) -> Result<Attachment> {
    launch.map_or_else(attach_alone, |launch| {
        Attachment::new(Connection::open_for(launch.rank, launch.size)?, launch)
    })
}
