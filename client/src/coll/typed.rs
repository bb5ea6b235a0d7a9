//! The safe collectives: on buffers, and on single values.

use std::sync::Arc;

use bytemuck::{Pod, zeroed_vec};
use weft_proto::wire::collective::RoutineKind;

use super::call::{Op, Request, Routine};
use super::progress::{self, Pending};
use super::team::Team;
use crate::{Result, Segment};

/// The memory of a collective: a slice, an array, a `Vec`, a [`Segment`] or a [`Symmetric`](super::Symmetric).
///
/// Large data in segments is not copied on its way.
pub trait Buffer<T>: sealed::Elements<T> {}

impl<T, B: sealed::Elements<T> + ?Sized> Buffer<T> for B {}

pub(super) mod sealed {
    pub trait Elements<T> {
        fn elements(&self) -> *const [T];
        fn elements_mut(&mut self) -> *mut [T];
    }
}

macro_rules! private_buffers {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<T, $($generics)*> sealed::Elements<T> for $type {
            fn elements(&self) -> *const [T] {
                &self[..]
            }

            fn elements_mut(&mut self) -> *mut [T] {
                &mut self[..]
            }
        }
    )*};
}
private_buffers!([] [T], [const N: usize] [T; N], [] Vec<T>);

impl<T: Pod> sealed::Elements<T> for Segment<T> {
    fn elements(&self) -> *const [T] {
        let start = self.at(0).as_ptr().expect("an own segment is mapped");
        std::ptr::slice_from_raw_parts(start, self.len())
    }

    fn elements_mut(&mut self) -> *mut [T] {
        self.elements().cast_mut()
    }
}

/// Declares collectives from one buffer to another.
macro_rules! on_buffers {
    ($($(#[$doc:meta])* $name:ident($($member:ident)? $(; $op:ident)?) => $routine:expr,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<T: Pod>(
            &self,
            $($member: usize,)?
            source: &(impl Buffer<T> + ?Sized),
            dest: &mut (impl Buffer<T> + ?Sized),
            $($op: Op,)?
        ) -> Result<()> {
            self.run_named(stringify!($name), $routine, source, dest)
        }
    )*};
}

impl Team {
    on_buffers! {
        /// Combines the members' sources, element by element, in the destination of `root`.
        reduce(root; op) => Routine::Reduce { root, op },
        /// Combines the members' sources in every destination. All get the same bits.
        all_reduce(; op) => Routine::AllReduce { op },
        /// Gives each member the combination of the sources up to its own.
        scan(; op) => Routine::Scan { op },
        /// Gives each member the combination of the sources before its own.
        exclusive_scan(; op) => Routine::ExclusiveScan { op },
        /// Lays the members' sources side by side in the destination of `root`.
        gather(root) => Routine::Gather { root },
        /// Lays the members' sources side by side in every destination.
        all_gather() => Routine::AllGather,
        /// Deals the source of `root` out to the members.
        scatter(root) => Routine::Scatter { root },
        /// Deals every member's source out to the members.
        all_to_all() => Routine::AllToAll,
        /// Sends the source to member `to`, which no other member names.
        permute(to) => Routine::Permute { to },
    }

    /// Copies the data of `root` over every other member's.
    #[track_caller]
    pub fn broadcast<T: Pod>(
        &self,
        root: usize,
        data: &mut (impl Buffer<T> + ?Sized),
    ) -> Result<()> {
        self.run_in_place("broadcast", Routine::Broadcast { root }, data)
    }

    /// As [`Self::all_reduce`], with one buffer.
    #[track_caller]
    pub fn all_reduce_in_place<T: Pod>(
        &self,
        data: &mut (impl Buffer<T> + ?Sized),
        op: Op,
    ) -> Result<()> {
        self.run_in_place("all_reduce_in_place", Routine::AllReduce { op }, data)
    }

    /// The members' sources, which may differ in length, side by side.
    #[track_caller]
    pub fn all_gather_uneven<T: Pod>(&self, source: &(impl Buffer<T> + ?Sized)) -> Result<Vec<T>> {
        const NAME: &str = "all_gather_uneven";
        let counts =
            self.all_gather_one(NAME, RoutineKind::AllGatherUneven, source.elements().len())?;
        let mut all = zeroed_vec(counts.iter().sum());
        self.run_named(NAME, Routine::AllGatherUneven, source, &mut all).map(|()| all)
    }

    /// Runs any routine. A buffer holds exactly the blocks that the routine gives this member, and
    /// one that it does not use may be empty.
    #[track_caller]
    pub fn run<T: Pod>(
        &self,
        routine: Routine,
        source: &(impl Buffer<T> + ?Sized),
        dest: &mut (impl Buffer<T> + ?Sized),
    ) -> Result<()> {
        self.run_named("run", routine, source, dest)
    }

    /// Starts what [`Self::run`] does. The buffers come back when it is over.
    #[track_caller]
    pub fn start<T: Pod, S, D>(&self, routine: Routine, source: S, dest: D) -> Pending<(S, D)>
    where
        S: Buffer<T> + Send + Sync + 'static,
        D: Buffer<T> + Send + Sync + 'static,
    {
        let mut buffers = Arc::new((source, dest));
        let (source, dest) = Arc::get_mut(&mut buffers).expect("it is new");
        let (source, dest) = (source.elements(), dest.elements_mut());
        // SAFETY: the task keeps the buffers, and nothing else reaches them until it is over.
        let request = unsafe { Request::on_buffers("start", routine, self.place(), source, dest) };
        progress::start(&self.0, request, buffers)
    }

    #[track_caller]
    fn run_named<T: Pod>(
        &self,
        name: &'static str,
        routine: Routine,
        source: &(impl Buffer<T> + ?Sized),
        dest: &mut (impl Buffer<T> + ?Sized),
    ) -> Result<()> {
        let (source, dest) = (source.elements(), dest.elements_mut());
        // SAFETY: the buffers are borrowed for longer than the request lives.
        let mut request = unsafe { Request::on_buffers(name, routine, self.place(), source, dest) };
        progress::run(&self.0, &mut request)
    }

    #[track_caller]
    fn run_in_place<T: Pod>(
        &self,
        name: &'static str,
        routine: Routine,
        data: &mut (impl Buffer<T> + ?Sized),
    ) -> Result<()> {
        let data = data.elements_mut();
        // SAFETY: the buffer is borrowed for longer than the request lives.
        let mut request = unsafe { Request::on_buffers(name, routine, self.place(), data, data) };
        progress::run(&self.0, &mut request)
    }

    /// Every member's `value`, as a step of the function `name`.
    #[track_caller]
    pub(super) fn all_gather_one<T: Pod>(
        &self,
        name: &'static str,
        purpose: RoutineKind,
        value: T,
    ) -> Result<Vec<T>> {
        let (value, mut all) = ([value], zeroed_vec(self.size()));
        // SAFETY: both buffers outlive the request.
        let request = unsafe {
            Request::on_buffers(name, Routine::AllGather, self.place(), &value[..], &mut all[..])
        };
        progress::run(&self.0, &mut request.step_of(purpose))?;
        Ok(all)
    }

    fn place(&self) -> (usize, usize) {
        (self.index(), self.size())
    }
}

/// The value collectives: one value in, and one out.
impl Team {
    /// The value of `root`.
    #[track_caller]
    pub fn broadcast_value<T: Pod>(&self, root: usize, value: T) -> Result<T> {
        self.on_value("broadcast_value", Routine::Broadcast { root }, &[value])
    }

    /// Every member's value.
    #[track_caller]
    pub fn all_gather_value<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        self.all_gather_one("all_gather_value", RoutineKind::AllGather, value)
    }

    /// Every member's value, on `root`.
    #[track_caller]
    pub fn gather_value<T: Pod>(&self, root: usize, value: T) -> Result<Option<Vec<T>>> {
        let mut all = zeroed_vec(if self.index() == root { self.size() } else { 0 });
        self.run_named("gather_value", Routine::Gather { root }, &[value], &mut all)?;
        Ok((self.index() == root).then_some(all))
    }

    /// This member's element of the `values` of `root`. The other members' are not read.
    #[track_caller]
    pub fn scatter_value<T: Pod>(&self, root: usize, values: &[T]) -> Result<T> {
        self.on_value("scatter_value", Routine::Scatter { root }, values)
    }

    /// Sends `value` to member `to`, which no other member names, and gives the one sent here.
    #[track_caller]
    pub fn permute_value<T: Pod>(&self, to: usize, value: T) -> Result<T> {
        self.on_value("permute_value", Routine::Permute { to }, &[value])
    }

    /// The combination of all values, on `root`.
    #[track_caller]
    pub fn reduce_value<T: Pod>(&self, root: usize, value: T, op: Op) -> Result<Option<T>> {
        let result = self.on_value("reduce_value", Routine::Reduce { root, op }, &[value])?;
        Ok((self.index() == root).then_some(result))
    }

    /// The combination of all values.
    #[track_caller]
    pub fn all_reduce_value<T: Pod>(&self, value: T, op: Op) -> Result<T> {
        self.on_value("all_reduce_value", Routine::AllReduce { op }, &[value])
    }

    /// The combination of the values up to this member's own.
    #[track_caller]
    pub fn scan_value<T: Pod>(&self, value: T, op: Op) -> Result<T> {
        self.on_value("scan_value", Routine::Scan { op }, &[value])
    }

    #[track_caller]
    fn on_value<T: Pod>(&self, name: &'static str, routine: Routine, source: &[T]) -> Result<T> {
        let mut result = [T::zeroed()];
        self.run_named(name, routine, source, &mut result).map(|()| result[0])
    }
}
