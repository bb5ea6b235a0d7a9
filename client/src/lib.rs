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

mod am;
mod attachment;
mod coll;
mod connection;
mod error;
mod job;
mod launch;
mod mem;
mod rma;
mod sync;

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

pub use am::{Draft, Endpoint, Incoming, Message, Payload, Peer, Waiter};
pub use coll::{Symmetric, Team};
pub use error::{Ending, Error, Result};
pub use job::Job;
pub use mem::pointer::{GlobalPtr, Place, Remote};
pub use mem::registration::Registration;
pub use mem::segment::Segment;
pub use mem::window::{Shortcut, Window};
pub use mem::{heap, pages};
pub use rma::context::Context;
pub use rma::pending::{Completion, Fetching, Pending, Tracker};
