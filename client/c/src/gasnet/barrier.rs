//! The split-phase barrier. Its ids are compared by a reduction to the greatest and the least.

use std::ffi::c_int;

use weft::team::{Call, Datatype, Op, Pending, Routine};

use super::member::Member;
use super::status::{BARRIER_MISMATCH, OK};
use super::{Out, event, give, valid};
use crate::runtime::{OrFail, fail, job, lock};

const ANONYMOUS: c_int = 1;
const MISMATCH: c_int = 2;
const UNNAMED: c_int = 4;

/// An id and its negation, such that the greatest of each says whether all ids are equal.
type Vote = [i64; 2];
const NO_ID: Vote = [i64::MIN; 2];
const VETO: Vote = [i64::MAX; 2];

/// A team member's barrier.
#[derive(Default)]
pub struct NamedBarrier {
    notified: Option<Pending<Vec<Vote>>>,
    /// The id that the last barrier agreed on.
    result: Option<c_int>,
}

fn vote(id: c_int, flags: c_int) -> Vote {
    match flags {
        _ if flags & MISMATCH != 0 => VETO,
        _ if flags & (ANONYMOUS | UNNAMED) != 0 => NO_ID,
        _ => [id.into(), -i64::from(id)],
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_coll_barrier_notify(member: Option<&Member>, id: c_int, flags: c_int) {
    let name = "gasnet_barrier_notify";
    measured!(name, {
        let member = valid(name, member);
        if lock(&member.barrier).notified.is_some() {
            fail(name, "the last barrier has not been waited for");
        }
        let mut votes = vec![vote(id, flags)];
        let (routine, datatype) = (Routine::AllReduce { op: Op::Max }, Datatype::of::<i64>());
        let dest = votes.as_mut_ptr().cast::<u8>();
        let call = match flags & UNNAMED {
            0 => Call { name, routine, datatype, source: dest, dest, count: 2 },
            _ => Call::barrier(name),
        };
        // SAFETY: the collective owns the vote, so it outlasts even a member that is destroyed early.
        let pending = unsafe { member.team(name).start_raw_holding(call, votes) };
        lock(&member.barrier).notified = Some(pending);
    })
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_coll_barrier_wait(member: Option<&Member>, id: c_int, flags: c_int) -> c_int {
    const CALL: &str = "gasnet_barrier_wait";
    measured!(CALL, {
        let member = valid(CALL, member);
        let notified = lock(&member.barrier).notified.take();
        let notified = notified.ok_or("there has been no gasnet_barrier_notify").or_fail(CALL);
        let votes = notified.wait().or_fail(CALL)[0];
        let ([greatest, negated_least], own) = (votes, vote(id, flags));
        let agreed = c_int::try_from(greatest).ok().filter(|_| greatest == -negated_least);
        lock(&member.barrier).result = agreed;
        let matches = match votes {
            NO_ID => own != VETO,
            votes => agreed.is_some() && (own == NO_ID || own == votes),
        };
        if matches { OK } else { BARRIER_MISMATCH }
    })
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_coll_barrier_try(member: Option<&Member>, id: c_int, flags: c_int) -> c_int {
    const CALL: &str = "gasnet_barrier_try";
    measured!(CALL, {
        let barrier = &valid(CALL, member).barrier;
        job(CALL).poll().or_fail(CALL);
        match event::test(CALL, || lock(barrier).notified.as_ref().is_none_or(Pending::test)) {
            OK => gasnet_coll_barrier_wait(member, id, flags),
            not_ready => not_ready,
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn gasnet_coll_barrier_result(member: Option<&Member>, id: Out<c_int>) -> c_int {
    let result = lock(&valid("gasnet_barrier_result", member).barrier).result;
    result.map(|result| give(id, result)).is_none().into()
}
