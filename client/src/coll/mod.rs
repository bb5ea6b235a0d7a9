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

mod call;
mod desks;
mod far;
mod hub;
mod making;
mod near;
mod progress;
mod round;
mod routines;
mod symmetric;
mod typed;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use weft_proto::Rank;
use weft_proto::wire::team::{TeamId, TeamMap};

pub use call::{Call, Datatype, Op, Routine, UserOp};
pub use progress::Pending;
pub use symmetric::Symmetric;
pub use typed::Buffer;
pub use weft_proto::kernels::reduce::Number;
pub use weft_proto::wire::team::Member;

pub(crate) use desks::commons_len;
pub(crate) use making::Roots;
pub(crate) use progress::Tasks;

/// One member's handle on an ordered set of members, which are known by their indices.
///
/// Clones are the same handle. Dropping the last one destroys it, and other members take no part.
#[derive(Clone)]
pub struct Team(Arc<Seat>);

/// A member's place in a team.
struct Seat {
    hub: Arc<hub::Hub>,
    id: TeamId,
    map: Arc<TeamMap>,
    index: usize,
    /// Present if the team lies on one node.
    table: Option<near::Table>,
    /// The calls that have been made.
    tickets: AtomicU64,
    /// The ticket of the call that may enter rounds.
    turn: AtomicU64,
    /// The rounds that have ended.
    steps: AtomicU64,
    /// The rounds that the daemon has.
    flights: AtomicUsize,
    /// How often each list of members has been made into a team from this one.
    children: Mutex<HashMap<TeamId, u64>>,
}

impl Seat {
    #[inline]
    fn size(&self) -> usize {
        self.map.size()
    }

    #[inline]
    fn rank(&self, index: usize) -> Rank {
        self.map.get(index).expect("the index has been checked").rank
    }
}

impl Team {
    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// This member's index.
    #[inline]
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// A number that is the same on every member, and differs between a job's teams. The world's is 0.
    pub fn id(&self) -> u64 {
        self.0.id.0
    }

    /// The member at `index`.
    #[inline]
    pub fn member(&self, index: usize) -> Option<Member> {
        self.0.map.get(index)
    }

    /// The rank of the member at `index`.
    #[inline]
    pub fn rank(&self, index: usize) -> Option<Rank> {
        self.member(index).map(|member| member.rank)
    }

    /// The members in order.
    pub fn members(&self) -> impl Iterator<Item = Member> + '_ {
        self.0.map.iter()
    }

    /// The index of `member`.
    pub fn index_of(&self, member: impl Into<Member>) -> Option<usize> {
        self.0.map.index_of(member.into())
    }

    /// The index in `other` of the member at `index`.
    pub fn translate(&self, index: usize, other: &Self) -> Option<usize> {
        other.index_of(self.member(index)?)
    }

    /// Waits for every member. It does not complete earlier operations, as [`Self::barrier`] does.
    #[inline]
    pub fn sync(&self) -> crate::Result<()> {
        // SAFETY: a barrier touches no memory.
        unsafe { self.run_raw(Call::barrier("sync")) }
    }

    /// Starts a [`sync`](Self::sync): the first half of a split-phase barrier.
    pub fn start_sync(&self) -> Pending {
        // SAFETY: a barrier touches no memory.
        unsafe { self.start_raw(Call::barrier("start_sync")) }
    }

    /// Completes the operations of the job's default context, and waits for every member to do so.
    #[inline]
    pub fn barrier(&self) -> crate::Result<()> {
        self.0.hub.default_context.quiet()?;
        // SAFETY: a barrier touches no memory.
        unsafe { self.run_raw(Call::barrier("barrier")) }
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "member {} of team {} (ranks {})", self.0.index, self.0.id, self.0.map)
    }
}

/// Copies `len` bytes, unless they are in place already.
///
/// # Safety
/// As for [`copy_whole`](weft_proto::shm::mapping::copy_whole).
#[inline]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    if from != to {
        // SAFETY: the contract is the same.
        unsafe { weft_proto::shm::mapping::copy_whole(from, to, len) }
    }
}
