//! A handle on a team: its members, its barriers, and its collectives on raw memory.

use std::sync::Arc;

use weft_proto::Rank;
use weft_proto::wire::team::Member;

use super::call::{Call, Request};
use super::membership::Membership;
use super::progress::{self, Pending};
use crate::Result;
use crate::profile::measured;

/// One member's handle on an ordered set of members, which are known by their indices.
///
/// Clones are the same handle. Dropping the last one destroys it, and other members take no part.
#[derive(Clone, derive_more::Debug)]
#[debug("member {} of team {} (ranks {})", _0.index, _0.id, _0.map)]
pub struct Team(pub(super) Arc<Membership>);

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
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.sync_as("sync")
    }

    /// As [`Self::sync`], for a library whose function `name` is to appear in errors.
    #[inline]
    #[track_caller]
    pub fn sync_as(&self, name: &'static str) -> Result<()> {
        progress::run(&self.0, &mut Request::barrier(name))
    }

    /// Starts a [`sync`](Self::sync): the first half of a split-phase barrier.
    #[track_caller]
    pub fn start_sync(&self) -> Pending {
        progress::start(&self.0, Request::barrier("start_sync"), Arc::new(()))
    }

    /// Completes the operations of the job's default context, and waits for every member to do so.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        measured!("barrier", {
            self.0.resources.default_context.quiet()?;
            self.sync_as("barrier")
        })
    }

    /// Runs a collective on raw memory.
    ///
    /// # Safety
    /// The source and the destination must hold the blocks that the routine gives this member.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn run_raw(&self, call: Call) -> Result<()> {
        // SAFETY: the buffers hold the routine's blocks, and the request ends before this returns.
        progress::run(&self.0, &mut unsafe { Request::new(call) })
    }

    /// Starts a collective on raw memory.
    ///
    /// # Safety
    /// As for [`Self::run_raw`], and both must stay valid and unused until the collective is over.
    #[track_caller]
    pub unsafe fn start_raw(&self, call: Call) -> Pending {
        // SAFETY: both buffers hold the routine's blocks, and nothing else uses them, until the
        // collective is over.
        unsafe { self.start_raw_holding(call, ()) }
    }

    /// As [`Self::start_raw`], but the collective keeps `buffers` until it is over, even if the result
    /// is dropped.
    ///
    /// # Safety
    /// As for [`Self::start_raw`]. Moving `buffers` must not move the memory that `call` names.
    #[track_caller]
    pub unsafe fn start_raw_holding<B: Send + Sync + 'static>(
        &self,
        call: Call,
        buffers: B,
    ) -> Pending<B> {
        // SAFETY: the buffers hold the routine's blocks, and outlast the task that owns the request.
        progress::start(&self.0, unsafe { Request::new(call) }, Arc::new(buffers))
    }
}
