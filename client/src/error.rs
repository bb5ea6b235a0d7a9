//! What can go wrong, in words that name the cause.

use std::io::Write;
use std::path::PathBuf;
use std::{fmt, io};

use weft_proto::{Address, Rank, SegmentId};

/// The result of a call into Weft.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Except after [`Error::Ended`], it has changed nothing and the job goes on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// The job is over, and every later call fails in the same way.
    #[error("{0}")]
    Ended(Ending),
    /// The launcher's environment makes no sense.
    #[error("cannot join the job: {0}")]
    Launch(String),
    #[error(
        "no daemon answers at {}: {cause}; start one with `systemctl start weftd`, or put \
         `weft with-daemons` or, on one machine, `weft run` before the launcher's command, as in \
         `weft run mpiexec -n 4 PROGRAM`",
        socket.display()
    )]
    NoDaemon { socket: PathBuf, cause: io::Error },
    #[error("the daemon refused: {0}")]
    Refused(String),
    #[error("there is no rank {rank} in a job of {size}")]
    NoRank { rank: Rank, size: usize },
    #[error("rank {rank} has no segment {segment}")]
    NoSegment { rank: Rank, segment: SegmentId },
    #[error(
        "{what} of {len} bytes at offset {} leaves segment {} of rank {} ({size} bytes)",
        address.offset, address.segment, address.rank
    )]
    OutOfRange { what: &'static str, address: Address, len: usize, size: usize },
    #[error("an atomic operation at {address} is not aligned to {size} bytes")]
    Misaligned { address: Address, size: usize },
    #[error("{what} needs memory on this node, but {address} is on another")]
    NotOnThisNode { what: &'static str, address: Address },
    #[error("{what} is {value}, and the limit is {limit}")]
    Limit { what: &'static str, value: usize, limit: usize },
    /// An argument, or a call at this point, makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// The members of a team disagree on a collective, or one cannot take part. All get this error.
    #[error("{0}")]
    Mismatch(String),
    #[error("cannot {what}: {}", weft_proto::descriptors::explain(cause))]
    System { what: &'static str, cause: io::Error },
}

/// How a job ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ending {
    /// The exit status that every rank should take.
    pub status: i32,
    /// The cause; empty if a rank simply asked for that status.
    pub reason: String,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason.as_str() {
            "" => write!(f, "the job has ended with status {}", self.status),
            reason => write!(f, "the job has ended: {reason}"),
        }
    }
}

impl Error {
    /// For `map_err`: a system call failed while we tried to do `what`.
    pub(crate) fn system<E: Into<io::Error>>(what: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { what, cause: cause.into() }
    }

    #[inline]
    pub(crate) fn check_limit(what: &'static str, value: usize, limit: usize) -> Result<()> {
        if value <= limit { Ok(()) } else { Err(Self::Limit { what, value, limit }) }
    }
}

/// Writes a line to standard error in one piece.
pub fn say(message: impl fmt::Display) {
    // There is nowhere else to say that this failed.
    let _ = io::stderr().write_all(format!("weft: {message}\n").as_bytes());
}
