//! Rounds of a team that spans nodes, which the daemons run.
//!
//! A round on segment memory needs nothing more from its member, so it ends while the rank computes.

use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Zeroable, bytes_of_mut};
use weft_proto::wire::collective::{Enter, MAX_INLINE, Mismatch, Mode, Outcome};
use weft_proto::wire::record::{Header, Location};

use super::hub::Block;
use super::round::{Round, Run, until};
use super::{Seat, copy};
use crate::{Error, Result};

/// The most rounds that the daemon holds for one member.
const MAX_FLIGHTS: usize = 1024;
/// How many rounds of a call may have copies in scratch memory. Two keep the daemon busy.
const MAX_STAGED: usize = 2;

/// A round that the daemon has.
pub(super) struct Flight<'a> {
    seat: &'a Seat,
    outcome: Block<'a>,
    /// What stands in for a private source, and for a private destination.
    staged: [Option<Block<'a>>; 2],
    /// The copy that is left to do: from, to and length.
    delivery: Option<(*const u8, *mut u8, usize)>,
}

impl Flight<'_> {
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

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.seat.flights.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Run<'_> {
    /// Hands a round to the daemon.
    ///
    /// # Safety
    /// As for [`Self::enter`].
    pub(super) async unsafe fn submit(&mut self, round: Round) -> Result<()> {
        let seat = self.seat;
        while self.flights.len() >= MAX_FLIGHTS
            || (self.flights.len() >= MAX_STAGED && self.flights.iter().any(Flight::is_staged))
        {
            self.land_oldest().await?;
        }
        until(|| (seat.flights.load(Ordering::Relaxed) < MAX_FLIGHTS).then_some(())).await;
        // SAFETY: the contract is the same.
        unsafe { self.send(round) }
    }

    /// # Safety
    /// As for [`Self::enter`].
    unsafe fn send(&mut self, round: Round) -> Result<()> {
        let (seat, Round { mode, len, part, part_len, dest, .. }) = (self.seat, round);
        let (hub, long) = (&*seat.hub, len > MAX_INLINE);
        let outcome = hub.block(Outcome::room(len))?;
        seat.flights.fetch_add(1, Ordering::Relaxed);
        let result = outcome.as_ptr().wrapping_add(Outcome::DATA_AT).cast_const();
        let mut flight = Flight { seat, outcome, staged: [None, None], delivery: None };
        flight.outcome().store(Outcome::Pending as u64, Ordering::Relaxed);

        let (mut source_spot, mut dest_spot) = (Location::zeroed(), Location::zeroed());
        if long && part_len > 0 {
            // SAFETY: the caller vouches for the part.
            (source_spot, flight.staged[0]) = unsafe { hub.expose(part, part_len) }?;
        }
        // The daemon clears the destination of a join before it reads the parts.
        let in_place =
            mode == Mode::Join && part_len > 0 && part == dest.wrapping_add(round.part_at);
        if mode == Mode::Spread && part_len > 0 {
            (dest_spot, flight.delivery) = (source_spot, Some((part, dest, len)));
        } else if let Some(location) =
            hub.locate(dest, len).filter(|_| len > 0 && !(long && in_place))
        {
            dest_spot = location;
        } else if long {
            let block = flight.staged[1].insert(hub.block(len)?);
            (dest_spot, flight.delivery) =
                (block.location, Some((block.as_ptr().cast_const(), dest, len)));
        } else {
            flight.delivery = Some((result, dest, len));
        }

        let enter = Enter {
            team: seat.id,
            index: seat.index as u32,
            mode: mode as u16,
            continues: self.continues.into(),
            holder: seat.rank(round.holder),
            len: len as u32,
            part_at: round.part_at as u32,
            part_len: part_len as u32,
            source: source_spot,
            dest: dest_spot,
            signature: self.statement.signature(),
            outcome: flight.outcome.location,
        };
        let header = Header::new::<Enter>(hub.context.rank(), if long { 0 } else { part_len });
        // SAFETY: the tail is empty or as long as the part.
        let fill = |tail: &mut [u8]| unsafe { copy(part, tail.as_mut_ptr(), tail.len()) };
        hub.context.attachment.reserve(header, None)?.send(&enter, fill);
        self.flights.push_back(flight);
        Ok(())
    }

    /// Waits for the oldest round, and delivers its result.
    pub(super) async fn land_oldest(&mut self) -> Result<()> {
        let Some(flight) = self.flights.pop_front() else { return Ok(()) };
        until(|| flight.is_over().then_some(())).await;
        self.seat.count_step();
        if flight.outcome().load(Ordering::Relaxed) != Outcome::Agreed as u64 {
            // The daemon voids the later rounds, and until then may write their outcomes.
            until(|| self.flights.iter().all(Flight::is_over).then_some(())).await;
            self.flights.clear();
            let mut dispute = Mismatch::zeroed();
            flight.outcome.bytes.read(Outcome::DATA_AT, bytes_of_mut(&mut dispute));
            return Err(Error::Mismatch(dispute.to_string()));
        }
        if let Some((from, to, len)) = flight.delivery.filter(|(_, to, _)| !to.is_null()) {
            // SAFETY: whoever entered the round vouched for its memory until now.
            unsafe { copy(from, to, len) };
        }
        Ok(())
    }
}
