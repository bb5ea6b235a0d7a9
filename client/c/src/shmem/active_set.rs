//! The deprecated collectives on active sets. Each set is a team, which its members make on first
//! use without communicating, so `pSync` and `pWrk` go unused.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use bytemuck::Pod;
use weft::team::{Op, Routine};
use weft::{Job, Team};

use super::collective::{self, Buffers};
use super::context::{self, ContextHandle};
use super::team::TeamName;
use super::{Call, setup};
use crate::runtime::{OrFail, fail, lock};

/// The parent of all sets. The program makes no teams from it, whose order could differ by PE.
static PARENT: OnceLock<Team> = OnceLock::new();
/// By start, logarithm of the stride, and size.
static SETS: Mutex<BTreeMap<[i32; 3], &'static Team>> = Mutex::new(BTreeMap::new());

pub fn init(job: &Job, call: Call) {
    PARENT.get_or_init(|| job.world().duplicate().or_fail(call));
}

/// `PE_start`, `logPE_stride` and `PE_size`.
pub struct ActiveSet(pub [i32; 3]);

impl TeamName for ActiveSet {
    #[inline]
    fn valid(self, call: Call) -> &'static Team {
        thread_local!(static LAST: Cell<Option<([i32; 3], &Team)>> = const { Cell::new(None) });
        let (Self(set), job) = (self, setup::job(call));
        match LAST.get() {
            Some((last, team)) if last == set => team,
            _ => {
                let team = find_or_make(job, set, call);
                LAST.set(Some((set, team)));
                team
            }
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

pub fn barrier(set: ActiveSet, call: Call) {
    context::quiet(ContextHandle::DEFAULT, call);
    collective::sync(set, call);
}

#[inline(never)]
pub unsafe fn broadcast<T>(
    set: ActiveSet,
    dest: *mut T,
    source: *const T,
    count: usize,
    root: i32,
    call: Call,
) {
    let (team, root) = (set.valid(call), root as usize);
    // Unlike a team's broadcast, this leaves the root's `dest` alone.
    let dest = if team.index() == root { std::ptr::null_mut() } else { dest };
    // SAFETY: `source` and `dest` hold the routine's blocks of `count` elements until it returns.
    unsafe { Buffers { dest, source, count }.exchange(team, Routine::Broadcast { root }, call) }
}

#[inline(never)]
pub unsafe fn reduce<T: Pod>(
    set: ActiveSet,
    dest: *mut T,
    source: *const T,
    count: i32,
    op: Op,
    call: Call,
) {
    let team = set.valid(call);
    let Ok(count) = count.try_into() else { fail(call, format_args!("nreduce is {count}")) };
    // SAFETY: the program passes `count` elements in each buffer.
    unsafe { Buffers { dest, source, count }.all_reduce(team, op, call) }
}
