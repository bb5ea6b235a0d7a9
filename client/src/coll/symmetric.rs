//! Arrays that every member of a team has.

use bytemuck::{Pod, Zeroable};
use derive_more::Deref;
use weft_proto::Address;
use weft_proto::wire::collective::RoutineKind;

use super::call::{Datatype, Request};
use super::progress;
use super::team::Team;
use super::typed::sealed;
use crate::{Error, GlobalPtr, Result, Segment};

/// An array of the same length on every member of a team. It dereferences to this member's.
///
/// ```
/// # let job = weft::Job::join()?;
/// let world = job.world();
/// let inbox = world.allocate::<u64>(1)?;
/// let next = job.open(inbox.on((world.index() + 1) % world.size()))?;
/// job.put(next.at(0), &[42])?;
/// world.barrier()?;
/// assert_eq!(inbox.load(0)?, 42);
/// inbox.free()?;
/// # job.finish()?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Deref)]
pub struct Symmetric<T> {
    #[deref]
    own: Segment<T>,
    all: Vec<GlobalPtr<T>>,
    team: Team,
}

impl Team {
    /// Makes an array of `len` zeros on every member. It fails on all or on none.
    #[track_caller]
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Symmetric<T>> {
        // This checks the length and the type, before anybody spends memory.
        let request = Request::agreement("allocate", Datatype::of::<T>(), len);
        progress::run(&self.0, &mut request.step_of(RoutineKind::Allocate))?;

        let (own, failed) = (self.0.resources.context.segment(len), GlobalPtr::zeroed());
        let start = own.as_ref().map_or(failed, Segment::ptr);
        let all = self.all_gather_one("allocate", RoutineKind::Allocate, start)?;
        let own = own?;
        match all.iter().position(|&start| start == failed) {
            Some(index) => Err(Error::Mismatch(format!(
                "rank {} could not allocate {len} elements of {} bytes",
                self.0.rank(index),
                size_of::<T>()
            ))),
            None => Ok(Symmetric { own, all, team: self.clone() }),
        }
    }
}

impl<T: Pod> Symmetric<T> {
    /// The start of the array of member `index`. Panics if the team has no such member.
    pub fn on(&self, index: usize) -> GlobalPtr<T> {
        self.all[index]
    }

    /// Frees the array after a [barrier](Team::barrier). Merely dropping it waits for nobody.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        self.team.barrier()
    }
}

impl<T: Pod> sealed::Elements<T> for Symmetric<T> {
    fn elements(&self) -> *const [T] {
        (**self).elements()
    }

    fn elements_mut(&mut self) -> *mut [T] {
        self.elements().cast_mut()
    }
}

impl<T> Drop for Symmetric<T> {
    fn drop(&mut self) {
        for Address { rank, segment, .. } in self.all.iter().map(|start| start.address()) {
            self.team.0.resources.forget(rank, segment);
        }
    }
}
