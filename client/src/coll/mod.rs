//! Teams of ranks, and their collectives.
//!
//! ```
//! use weft::team::Op;
//!
//! # let job = weft::Job::join()?;
//! let world = job.world();
//! let (row, _column) = world.grid(4)?;
//! let mut heat = [0.5, 1.5];
//! row.all_reduce_in_place(&mut heat, Op::Sum)?;
//! assert_eq!(heat[0], 0.5 * row.size() as f64);
//!
//! let barrier = world.start_sync();
//! // The rank computes here.
//! barrier.wait()?;
//! # job.finish()?;
//! # Ok::<(), weft::Error>(())
//! ```
//!
//! Members make the calls of one team in the same order. Different teams are independent, so threads
//! may use them at once. Every collective waits for all members, and needs no barrier around it. When
//! members disagree on a call, or one passes a bad argument, all get the same [`Error::Mismatch`],
//! no buffer has changed, and the team goes on.
//!
//! [`Error::Mismatch`]: crate::Error::Mismatch

// Each imports only from those before it in this order: call, round,
// resources, membership, local, remote, composed, routines, progress, team, typed, create, symmetric.
mod call;
mod composed;
mod create;
mod local;
mod membership;
mod progress;
mod remote;
mod resources;
mod round;
mod routines;
mod symmetric;
mod team;
mod typed;

pub use call::{Call, Datatype, Op, Routine, UserOp};
pub use progress::Pending;
pub use symmetric::Symmetric;
pub use team::Team;
pub use typed::Buffer;
pub use weft_proto::kernels::reduce::Number;
pub use weft_proto::wire::team::Member;

pub(crate) use create::PredefinedTeams;
pub(crate) use progress::Tasks;
