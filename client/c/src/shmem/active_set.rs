//! The deprecated collectives on active sets. Each set is a team, which its members make on first
//! use without communicating, so `pSync` and `pWrk` go unused.
#![expect(clippy::too_many_arguments, reason = "the specification's signatures")]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use bytemuck::Pod;
use weft::team::{Op, Routine};
use weft::{Job, Team};

use super::collective::{self, Buffers};
use super::context::{self, ContextHandle};
use super::{Call, setup};
use crate::runtime::{OrFail, fail, lock};

/// The parent of all sets. The program makes no teams from it, whose order could differ by PE.
static PARENT: OnceLock<Team> = OnceLock::new();
/// By start, logarithm of the stride, and size.
static SETS: Mutex<BTreeMap<[i32; 3], &'static Team>> = Mutex::new(BTreeMap::new());

pub fn init(job: &Job, call: Call) {
    PARENT.get_or_init(|| job.world().duplicate().or_fail(call));
}

#[inline]
fn team(set: [i32; 3], call: Call) -> &'static Team {
    thread_local!(static LAST: Cell<Option<([i32; 3], &'static Team)>> = const { Cell::new(None) });
    let job = setup::job(call);
    match LAST.get() {
        Some((last, team)) if last == set => team,
        _ => {
            let team = find_or_make(job, set, call);
            LAST.set(Some((set, team)));
            team
        }
    }
}

fn find_or_make(job: &Job, set: [i32; 3], call: Call) -> &'static Team {
    let [start, log_stride, size] = set;
    lock(&SETS).entry(set).or_insert_with(|| {
        let refuse = |why: &dyn std::fmt::Display| -> ! {
            let set = format!("PE_start {start}, logPE_stride {log_stride} and PE_size {size}");
            fail(call, format_args!("the active set of {set} {why}"))
        };
        let stride =
            (0..32).contains(&log_stride).then(|| 1 << log_stride).or((size == 1).then_some(1));
        let ends = |stride| [0, size as isize - 1].map(|index| start as isize + index * stride);
        let in_job = |pe: &isize| (0..job.size() as isize).contains(pe);
        let Some(stride) = stride.filter(|&stride| size > 0 && ends(stride).iter().all(in_job))
        else {
            refuse(&format_args!("does not lie in a job of {} PEs", job.size()));
        };
        match PARENT.wait().strided(start as usize, stride, size as usize).or_fail(call) {
            Some(team) => Box::leak(Box::new(team)),
            None => refuse(&"does not hold this PE"),
        }
    })
}

pub fn sync(start: i32, log_stride: i32, size: i32, _sync: *mut i64, call: Call) {
    collective::sync_team(team([start, log_stride, size], call), call);
}

pub fn barrier(start: i32, log_stride: i32, size: i32, work: *mut i64, call: Call) {
    context::quiet(ContextHandle::DEFAULT, call);
    sync(start, log_stride, size, work, call);
}

#[inline(never)]
pub unsafe fn broadcast<T>(
    dest: *mut T,
    source: *const T,
    count: usize,
    root: i32,
    start: i32,
    log_stride: i32,
    size: i32,
    _sync: *mut i64,
    call: Call,
) {
    let (team, root) = (team([start, log_stride, size], call), root as usize);
    // Unlike a team's broadcast, this leaves the root's `dest` alone.
    let dest = if team.index() == root { std::ptr::null_mut() } else { dest };
    // SAFETY: `source` and `dest` hold the routine's blocks of `count` elements until it returns.
    unsafe { Buffers { dest, source, count }.exchange(team, Routine::Broadcast { root }, call) }
}

macro_rules! exchanges {
    ($($name:ident($($stride:ident),*): $routine:expr;)*) => {$(
        #[inline(never)]
        pub unsafe fn $name<T>(
            dest: *mut T,
            source: *const T,
            $($stride: isize,)*
            count: usize,
            start: i32,
            log_stride: i32,
            size: i32,
            _sync: *mut i64,
            call: Call,
        ) {
            let team = team([start, log_stride, size], call);
            // SAFETY: `source` and `dest` hold the routine's blocks of `count` elements until it returns.
            unsafe { Buffers { dest, source, count }.exchange(team, $routine, call) }
        }
    )*};
}
exchanges! {
    collect(): Routine::AllGatherUneven;
    fcollect(): Routine::AllGather;
    alltoall(): Routine::AllToAll;
    alltoalls(dest_stride, source_stride): Routine::AllToAllStrided { source_stride, dest_stride };
}

#[inline(never)]
pub unsafe fn reduce<T: Pod>(
    dest: *mut T,
    source: *const T,
    count: i32,
    start: i32,
    log_stride: i32,
    size: i32,
    _work: *mut T,
    _sync: *mut i64,
    op: Op,
    call: Call,
) {
    let team = team([start, log_stride, size], call);
    let Ok(count) = count.try_into() else { fail(call, format_args!("nreduce is {count}")) };
    // SAFETY: the program passes `count` elements in each buffer.
    unsafe { Buffers { dest, source, count }.all_reduce(team, op, call) }
}
