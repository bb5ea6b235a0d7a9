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

mod accumulate;
mod atomic;
mod attachment;
mod connection;
mod context;
mod contiguous;
mod error;
pub mod heap;
mod job;
mod launch;
mod ledger;
mod message;
mod ops;
pub mod pages;
mod pending;
mod pointer;
mod port;
mod registration;
mod room;
mod segment;
mod shaped;
pub mod team;
mod wait;
mod window;

pub use bytemuck::Pod;
pub use num_complex::{Complex32, Complex64};
pub use weft_proto::accumulate::{Addend, Element, Scale};
pub use weft_proto::atomic::{Op, Operation, Word, WordType};
pub use weft_proto::shape::{Dim, Piece, Shape};
pub use weft_proto::ticket::Ticket;
pub use weft_proto::{Address, Node, Rank, Roster, SegmentId};

pub use context::Context;
pub use error::{Ending, Error, Result};
pub use job::Job;
pub use message::{Draft, Endpoint, Incoming, Message, Payload, Peer, Waiter};
pub use pending::{Completion, Fetching, Pending, Tracker};
pub use pointer::{GlobalPtr, Place, Remote};
pub use registration::Registration;
pub use segment::Segment;
pub use team::{Symmetric, Team};
pub use window::{Shortcut, Window};
