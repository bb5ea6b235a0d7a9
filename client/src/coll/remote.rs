//! Rounds of a team that spans nodes, which the daemons run.
//!
//! A round on segment memory needs nothing more from its member, so it ends while the rank computes.
//! Rounds beyond the rank's budget wait here. A team's first never does, since other ranks may need
//! it in order to get to the rounds that hold the budget. It leaves its part in the rank's memory.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Zeroable, bytes_of_mut};
use weft_proto::wire::collective::{Enter, MAX_INLINE, Mismatch, Mode, Outcome};
use weft_proto::wire::record::{Header, Location};

use super::call::CheckedCall;
use super::membership::Membership;
use super::resources::Block;
use super::round::{Round, copy, until};
use crate::{Error, Result};

/// The most rounds that the daemon holds for one member.
const MAX_IN_FLIGHT: usize = 1024;
/// How many rounds of a call may have copies in scratch memory. Two keep the daemon busy.
const MAX_STAGED: usize = 2;

/// A round that the daemon has.
struct InFlight<'a> {
    member: &'a Membership,
    outcome: Block<'a>,
    /// What it has taken of the rank's budget.
    charge: usize,
    /// The bounce buffers for a private source and for a private destination.
    staged: [Option<Block<'a>>; 2],
    /// The copy that is left to do: from, to and length.
    delivery: Option<(*const u8, *mut u8, usize)>,
}

impl InFlight<'_> {
    fn outcome(&self) -> &AtomicU64 {
        // SAFETY: blocks are aligned, and the daemon stores this word whole.
        unsafe { AtomicU64::from_ptr(self.outcome.as_ptr().cast()) }
    }

    fn is_over(&self) -> bool {
        self.outcome().load(Ordering::Acquire) != Outcome::Pending as u64
    }

    fn is_staged(&self) -> bool {
        self.staged.iter().any(Option::is_some)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.member.resources.round_budget.fetch_add(self.charge, Ordering::Relaxed);
        self.member.rounds_in_flight.fetch_sub(1, Ordering::Release);
    }
}

/// The rounds of one call that the daemon has, oldest first.
#[derive(Default)]
pub(super) struct RemoteRounds<'a> {
    rounds: VecDeque<InFlight<'a>>,
    /// Those of the next [`Enter`].
    flags: u16,
}

impl<'a> RemoteRounds<'a> {
    /// For one round that stands for all of the team's members on this node.
    pub fn for_node() -> Self {
        Self { rounds: VecDeque::new(), flags: Enter::FOR_NODE }
    }

    /// Hands a round to the daemon.
    ///
    /// # Safety
    /// The round must stay valid until [`Self::wait`] has returned, or `self` is dropped.
    pub async unsafe fn submit(
        &mut self,
        member: &'a Membership,
        call: &CheckedCall<'_>,
        round: Round,
    ) -> Result<()> {
        while self.rounds.len() >= MAX_IN_FLIGHT
            || (self.rounds.len() >= MAX_STAGED && self.rounds.iter().any(InFlight::is_staged))
        {
            self.wait_for_oldest().await?;
        }
        let (resources, Round { mode, len, part, part_len, dest, .. }) =
            (&*member.resources, round);
        let (outcome, long) = (resources.block(Outcome::room(len))?, len > MAX_INLINE);
        let cost = Enter::OVERHEAD + if long { 0 } else { part_len };
        let admit = || match member.rounds_in_flight.load(Ordering::Relaxed) {
            MAX_IN_FLIGHT.. => None,
            earlier => {
                let (budget, order) = (&resources.round_budget, Ordering::Relaxed);
                let taken = budget.fetch_update(order, order, |left| left.checked_sub(cost));
                if taken.is_ok() { Some(cost) } else { (earlier == 0).then_some(0) }
            }
        };
        let charge = loop {
            match admit() {
                Some(charge) => break charge,
                None if self.rounds.is_empty() => break until(admit).await,
                None => self.wait_for_oldest().await?,
            }
        };
        member.rounds_in_flight.fetch_add(1, Ordering::Relaxed);
        let result = outcome.as_ptr().wrapping_add(Outcome::DATA_AT).cast_const();
        let mut sent = InFlight { member, outcome, charge, staged: [None, None], delivery: None };
        sent.outcome().store(Outcome::Pending as u64, Ordering::Relaxed);

        let (mut source_at, mut dest_at) = (Location::zeroed(), Location::zeroed());
        let tail = if long || charge == 0 { 0 } else { part_len };
        if tail < part_len {
            // SAFETY: a valid round's part is readable.
            (source_at, sent.staged[0]) = unsafe { resources.expose(part, part_len) }?;
        }
        // The daemon clears the destination of a join before it reads the parts.
        let in_place =
            mode == Mode::Join && part_len > 0 && part == dest.wrapping_add(round.part_at);
        let is_direct = len > 0 && !(long && in_place);
        if mode == Mode::Spread && part_len > 0 {
            sent.delivery = Some((part, dest, len));
            dest_at = if long { source_at } else { dest_at };
        } else if let Some(location) = is_direct.then(|| resources.locate(dest, len)).flatten() {
            dest_at = location;
        } else if long {
            let block = sent.staged[1].insert(resources.block(len)?);
            (dest_at, sent.delivery) =
                (block.location, Some((block.as_ptr().cast_const(), dest, len)));
        } else {
            sent.delivery = Some((result, dest, len));
        }

        let enter = Enter {
            team: member.id,
            index: member.index as u32,
            mode: mode as u16,
            flags: std::mem::replace(&mut self.flags, Enter::CONTINUES),
            holder: member.rank(round.root),
            len: len as u32,
            part_at: round.part_at as u32,
            part_len: part_len as u32,
            source: source_at,
            dest: dest_at,
            signature: call.signature(),
            outcome: sent.outcome.location,
        };
        let attachment = &resources.context.attachment;
        let header = Header::new::<Enter>(attachment.rank, tail);
        // SAFETY: the tail is empty or as long as the part.
        let fill = |tail: &mut [u8]| unsafe { copy(part, tail.as_mut_ptr(), tail.len()) };
        attachment.reserve(header)?.send(&enter, fill);
        self.rounds.push_back(sent);
        Ok(())
    }

    /// Waits until every round so far is over, and its result delivered.
    #[inline]
    pub async fn wait(&mut self) -> Result<()> {
        while !self.rounds.is_empty() {
            self.wait_for_oldest().await?;
        }
        Ok(())
    }

    async fn wait_for_oldest(&mut self) -> Result<()> {
        let Some(oldest) = self.rounds.pop_front() else { return Ok(()) };
        until(|| oldest.is_over().then_some(())).await;
        oldest.member.count_round();
        if oldest.outcome().load(Ordering::Relaxed) != Outcome::Agreed as u64 {
            // The daemon voids the later rounds, and until then may write their outcomes.
            until(|| self.rounds.iter().all(InFlight::is_over).then_some(())).await;
            self.rounds.clear();
            let mut mismatch = Mismatch::zeroed();
            oldest.outcome.read(Outcome::DATA_AT, bytes_of_mut(&mut mismatch));
            return Err(Error::Mismatch(mismatch.to_string()));
        }
        if let Some((from, to, len)) = oldest.delivery.filter(|(_, to, _)| !to.is_null()) {
            // SAFETY: the round is still valid, and `from` is its part or one of its own blocks.
            unsafe { copy(from, to, len) };
        }
        Ok(())
    }
}
