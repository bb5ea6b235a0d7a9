//! One-sided communication through the Weft daemon.
//!
//! A [`Job`] is a set of processes, its ranks. Each opens memory to the others as [`Segment`]s,
//! which they read, write and update without the owner's help.
//!
//! ```
//! use weft::{Job, Op};
//!
//! # fn main() -> weft::Result<()> {
//! let job = Job::join()?;
//! let counters = job.segment::<u64>(4)?;
//! // A global pointer is plain data: any rank that is told it can open it.
//! let remote = job.open(counters.ptr())?;
//! job.put(remote.at(0), &[10, 20, 30])?;
//! job.quiet()?;
//! assert_eq!(job.fetch(remote.at(1), Op::Add, 5)?, 20);
//! assert_eq!(counters.to_vec(), [10, 25, 30, 0]);
//! job.finish()
//! # }
//! ```
//!
//! Peers may write a segment at any time, so there is no reference into one: data is copied in and
//! out. Every type here may be used from any number of threads. When a rank dies, the calls of the
//! others return [`Error::Ended`].

// The layers, from the bottom up. Each imports only from those before it. The little that a lower
// one needs of an upper one goes through `attachment::UpperLayers`. An upper layer adds its methods
// to `Context` in as few files as it can: one, unless it has both a typed and a raw face.

// Errors, and how a job ended.
mod error;

// Locks between threads.
mod mutex;

// Weft's own threads.
mod threads;

// Seeing that a process is in a signal handler.
mod wrap_up;

// The program and the libraries in this process.
#[doc(hidden)]
pub mod loaded;

// Counting calls, bytes and time for a profile.
#[doc(hidden)]
pub mod profile;

// A rank's state in its job: the daemon's socket, the command queue and the wait loop.
mod attachment;

// Learning a rank's place from its launcher, and attaching there.
mod launch;

// Streams of operations: their order, completion and progress.
mod context;

// Segments, windows, global pointers and heaps.
mod mem;

// Puts, gets, atomics and accumulates.
mod rma;

// Active messages.
mod am;

// Teams and collectives.
mod coll;

// Waits and locks that are built on all of those.
mod sync;

// Joining a job and leaving it, which ties the layers together.
mod job;

/// Memory for segments whose place matters: aligned, or where the program already has it.
pub mod pages {
    pub use crate::mem::in_place::InPlaceRegistration;
    pub use crate::mem::mirror::{COMMON, Mirror};
    pub use crate::mem::pages::{Pages, page_size};

    #[deprecated = "renamed to `InPlaceRegistration`"]
    #[allow(missing_docs)]
    pub type Loan = InPlaceRegistration;
}

/// What `libweft.so` and `weft run` share with this crate in order to live with a C program.
#[doc(hidden)]
pub mod process {
    pub use crate::error::say;
    pub use crate::launch::is_reported;
    pub use crate::mutex::{abandon_locks, lock};
    pub use crate::threads::{running, spawn};
    pub mod wrap_up {
        pub use crate::wrap_up::*;
    }
}

/// Teams and their collectives.
pub mod team {
    pub use crate::coll::*;
}

pub use bytemuck::Pod;
pub use num_complex::{Complex32, Complex64};
pub use weft_proto::control::ticket::Ticket;
pub use weft_proto::kernels::accumulate::{Addend, Element, Scale};
pub use weft_proto::kernels::atomic::{Op, Operation, Word, WordType};
pub use weft_proto::kernels::shape::{Dim, Piece, Shape};
pub use weft_proto::{Address, Node, Rank, Roster, SegmentId};

pub use am::{Draft, Endpoint, Incoming, Message, Payload, Peer};
pub use attachment::tracker::Tracker;
pub use coll::{Symmetric, Team};
pub use context::Context;
pub use context::pending::{Fetching, Pending};
pub use context::progress::Completion;
pub use error::{Ending, Error, Result};
pub use job::Job;
#[doc(hidden)]
pub use mem::directory;
pub use mem::heap;
pub use mem::pointer::{GlobalPtr, Place, Remote};
pub use mem::registration::Registration;
pub use mem::segment::Segment;
pub use mem::window::{Shortcut, Window};
pub use sync::lock::QueueLock;
pub use sync::waiter::Waiter;
