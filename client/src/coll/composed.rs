//! Blocking calls of a team that spans nodes and has many members on this one.
//!
//! Those members combine their parts in shared memory, in the order in which an engine would, and one
//! of them enters the daemon's round for all. That needs each of them to stay in the call, so it is
//! given up as soon as one turns out not to block. Nothing has been written by then.

use bytemuck::{Zeroable, bytes_of};
use weft_proto::shm::slots::{Contribution, MAX_DATA, TeamSlots};
use weft_proto::wire::collective::{Mode, RoutineKind};

use super::local::{self, DEST, LocalCall, LocalRound, Locations, SOURCE};
use super::membership::Membership;
use super::remote::RemoteRounds;
use super::resources::Block;
use super::round::{Round, copy, until};
use crate::{Error, Result};

/// A team takes its slots in this call, so that one which is hardly used takes no page of memory.
const FIRST_CALL: u64 = 8;

/// Tells the node's other members that this one hands the call `sequence` to the daemon itself.
#[inline]
pub(super) fn bypass(member: &Membership, sequence: u64) -> Result<()> {
    let Some(slots) = member.node_slots.as_ref().filter(|_| sequence >= FIRST_CALL) else {
        return Ok(());
    };
    match slots.bypass(sequence).ok_or_else(|| local::no_slot(member))? {
        true => local::wake_others(member, slots),
        false => Ok(()),
    }
}

/// Runs the blocking call `sequence`, whose one result is `whole`. Returns false if it has to be
/// [bypassed](bypass) instead.
///
/// # Safety
/// `whole` must be valid, and the call current.
pub(super) async unsafe fn run(local: LocalCall<'_>, sequence: u64, whole: Round) -> Result<bool> {
    let LocalCall { member, slots, call } = local;
    // The daemon has to know which ranks are finishing.
    let is_plain = call.terms.routine != RoutineKind::Finish as u8 && call.get().is_some();
    let is_ready = sequence > FIRST_CALL && !member.has_rounds_in_flight() && slots.find_all();
    if !is_plain || !is_ready || slots.is_bypassed(sequence) {
        return Ok(false);
    }
    slots.begin_call(sequence);
    // SAFETY: each piece lies inside the whole.
    unsafe {
        if whole.len <= MAX_DATA {
            return run_short(local, sequence, whole).await;
        }
        let mut start = 0;
        while start < whole.len && run_long(local, sequence, whole.piece(start)).await? {
            start += whole.piece(start).len;
        }
        Ok(start > 0)
    }
}

/// # Safety
/// The round must be valid and no longer than [`MAX_DATA`], and the call current.
async unsafe fn run_short(local: LocalCall<'_>, sequence: u64, round: Round) -> Result<bool> {
    // SAFETY: the part fits a contribution. Only the last member writes the result, before the
    // release, and `work` holds any short one.
    unsafe {
        let entered = local.enter(&round, round.part, round.part_len)?;
        match entered.all.arrive(&local.call.terms) {
            Some(true) => {
                let mut work = [0; MAX_DATA];
                entered.combine_short(&round, work.as_mut_ptr());
                let outcome = enter_daemon(entered, round, work.as_mut_ptr()).await;
                write_outcome(entered.all.result(), outcome.map(|()| &work[..round.len]))?;
                entered.release(true)?;
            }
            None if wait(entered, sequence).await? => {}
            _ => return Ok(abandon(local.slots)),
        }
        let result = read_outcome(entered.last())?;
        copy(result.as_ptr(), round.dest, if round.dest.is_null() { 0 } else { round.len });
    }
    Ok(true)
}

/// The member that arrives last lends a block to work in, and enters the daemon's round.
///
/// # Safety
/// The round must be valid, and the call current.
async unsafe fn run_long(local: LocalCall<'_>, sequence: u64, round: Round) -> Result<bool> {
    let (resources, len) = (&*local.member.resources, round.len);
    let (mut locations, mut _staged, mut lent) = (Locations::zeroed(), None, None::<Block>);
    // SAFETY: a valid round's part is readable and its destination writable. `work` is `len`
    // bytes, which stay lent until the last round here, and between rounds no two members write
    // the same of them.
    unsafe {
        if round.mode == Mode::Reduce {
            (locations[SOURCE], _staged) = resources.expose(round.part, len)?;
        }
        let entered = local.enter(&round, (&raw const locations).cast(), size_of::<Locations>())?;
        match entered.all.arrive(&local.call.terms) {
            Some(true) => {
                let block = lent.insert(resources.block(len)?);
                block.as_ptr().write_bytes(0, if round.mode == Mode::Join { len } else { 0 });
                locations[DEST] = block.location;
                let published = &mut entered.all.result().data[..size_of::<Locations>()];
                published.copy_from_slice(bytes_of(&locations));
                entered.release(true)?;
            }
            None if wait(entered, sequence).await? => {}
            _ => return Ok(abandon(local.slots)),
        }
        let leader = entered.last_index();
        let (work, _window) = entered.map(leader, DEST, len)?.expect("the leader has a block");
        match round.mode.kernel(&local.call.terms).filter(|_| round.mode == Mode::Reduce) {
            Some(kernel) => entered.reduce_slice(kernel, len)?,
            None => copy(round.part, work.add(round.part_at), round.part_len),
        }
        let folded = local.enter(&round, work, 0)?;
        folded.wait(&Round::BARRIER).await?;

        let mut outcome = Ok(&[][..]);
        if lent.is_some() {
            outcome = enter_daemon(folded, round, work).await.and(outcome);
        }
        let returned = local.enter(&Round::BARRIER, work, 0)?;
        write_outcome(returned.all.result(), outcome)?;
        returned.wait(&Round::BARRIER).await?;
        read_outcome(returned.all.get(leader))?;
        copy(work, round.dest, if round.dest.is_null() { 0 } else { len });
        local.enter(&Round::BARRIER, work, 0)?.wait(&Round::BARRIER).await?;
    }
    Ok(true)
}

/// Waits for the release, and returns false if a member has bypassed the call instead.
async fn wait(entered: LocalRound<'_>, sequence: u64) -> Result<bool> {
    let mut missing = 0;
    let absence = until(|| {
        let is_bypassed = entered.slots.is_bypassed(sequence);
        entered.poll(&mut missing).map(Some).or(is_bypassed.then_some(None))
    });
    absence.await.map_or(Ok(false), |absence| entered.check(absence).map(|()| true))
}

fn abandon(slots: &TeamSlots) -> bool {
    slots.abandon_round();
    false
}

/// Runs the round between the nodes on `work`, which holds the parts of all members in `entered`.
///
/// # Safety
/// `work` must hold the round's length.
async unsafe fn enter_daemon(entered: LocalRound<'_>, round: Round, work: *mut u8) -> Result<()> {
    let has_part = round.mode != Mode::Spread
        || (0..entered.all.size()).any(|index| entered.all.get(index).part_len > 0);
    let part_len = if has_part { round.len } else { 0 };
    let round = Round { part: work, part_at: 0, part_len, dest: work, ..round };
    let mut remote = RemoteRounds::for_node();
    // SAFETY: the part lies at its own place in the result, until the wait has returned.
    unsafe { remote.submit(entered.member, entered.call, round) }.await?;
    remote.wait().await
}

/// Publishes a result, or the text of a mismatch with another node. `part_len` is the text's length.
fn write_outcome(to: &mut Contribution, outcome: Result<&[u8]>) -> Result<()> {
    let (text, result) = match outcome {
        Ok(result) => (String::new(), result),
        Err(Error::Mismatch(text)) => (text, &[][..]),
        Err(error) => return Err(error),
    };
    let text = &text.as_bytes()[..text.len().min(MAX_DATA)];
    [result, text].into_iter().for_each(|bytes| to.data[..bytes.len()].copy_from_slice(bytes));
    to.part_len = text.len() as u32;
    Ok(())
}

fn read_outcome(from: &Contribution) -> Result<&[u8]> {
    match from.part_len as usize {
        0 => Ok(&from.data),
        len => Err(Error::Mismatch(String::from_utf8_lossy(&from.data[..len]).into())),
    }
}
