//! Rounds of a team that lies on one node, in shared memory and without the daemon.
//!
//! Each member publishes its part, or the part's location. In a small team it then reads everybody
//! else's. In a large one the member that arrives last does so for all. Either way each has to be
//! scheduled only once in a round, which matters when ranks outnumber cores.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::{Zeroable, pod_read_unaligned};
use weft_proto::kernels::reduce::Kernel;
use weft_proto::shm::bell::Interest;
use weft_proto::shm::slots::{Contribution, Contributions, MAX_DATA, TeamSlots};
use weft_proto::wire::collective::{Caller, Mismatch, Mode, Signature, Terms, Text, member_left};
use weft_proto::wire::record::Location;
use weft_proto::wire::team::MAX_TEAMS;
use weft_proto::{Rank, SegmentId};

use super::call::CheckedCall;
use super::membership::Membership;
use super::round::{Round, copy, until};
use crate::{Error, Result, Window};

/// What a member publishes in place of a long part: its [`SOURCE`] and its [`DEST`]. A location in
/// the queue segment means that there is no such buffer.
pub(super) type Locations = [Location; 2];
pub(super) const SOURCE: usize = 0;
pub(super) const DEST: usize = 1;

/// Why a member will never be seen to arrive, if a wait for the others has found a reason.
pub(super) type Absence = Option<String>;

/// A member's call, and the slots in which it meets the team's other members on this node.
#[derive(Clone, Copy)]
pub(super) struct LocalCall<'a> {
    pub member: &'a Membership,
    pub slots: &'a TeamSlots,
    pub call: &'a CheckedCall<'a>,
}

impl<'a> LocalCall<'a> {
    /// Publishes this member's contribution.
    ///
    /// # Safety
    /// `data` must hold `len` bytes, at most [`MAX_DATA`]. The call must be current, and the team's
    /// last round must be over.
    #[inline(always)]
    pub unsafe fn enter(
        self,
        round: &Round,
        data: *const u8,
        len: usize,
    ) -> Result<LocalRound<'a>> {
        let Self { member, slots, call } = self;
        // SAFETY: the data fits, only the current call enters rounds, and `check` precedes all reads.
        let all = unsafe {
            slots.contribute(
                #[inline(always)]
                |own| {
                    call.describe(&mut own.name, &mut own.note);
                    copy(data, own.data.as_mut_ptr(), len);
                    (own.part_at, own.part_len) = (round.part_at as u32, round.part_len as u32);
                    own.terms = call.terms;
                },
            )
        };
        Ok(LocalRound { member, slots, call, all: all.ok_or_else(|| no_slot(member))?, kept: None })
    }

    /// Runs a round.
    ///
    /// # Safety
    /// The round must be valid, and the call current.
    #[inline]
    pub async unsafe fn run(self, round: Round) -> Result<()> {
        // SAFETY: a part is no longer than its result, so a short round's fits a contribution.
        unsafe {
            if round.len > MAX_DATA {
                return Box::pin(self.run_long(round)).await;
            }
            let entered = self.enter(&round, round.part, round.part_len)?;
            entered.wait(&round).await?;
            entered.deliver_short(&round);
        }
        Ok(())
    }

    /// # Safety
    /// The round must be valid, and the call current.
    async unsafe fn run_long(self, round: Round) -> Result<()> {
        let Round { mode, len, part, part_len, dest, .. } = round;
        let resources = &*self.member.resources;
        let (mut locations, mut staged) = (Locations::zeroed(), None);
        let mut data = (part, part_len);
        if part_len > MAX_DATA {
            // SAFETY: a valid round's part is readable.
            (locations[SOURCE], staged) = unsafe { resources.expose(part, part_len) }?;
            data = ((&raw const locations).cast(), size_of::<Locations>());
        }
        let mut result = dest;
        if mode == Mode::Reduce && !dest.is_null() {
            locations[DEST] = match resources.locate(dest, len) {
                Some(location) => location,
                None => {
                    let block = staged.take().map_or_else(|| resources.block(len), Ok)?;
                    result = block.as_ptr();
                    staged.insert(block).location
                }
            };
            data.0 = (&raw const locations).cast();
        }
        // SAFETY: `data` is a short part or the locations, and `result` is the destination or as long.
        unsafe {
            let entered = self.enter(&round, data.0, data.1)?;
            entered.wait(&Round::BARRIER).await?;
            let used_segments = match mode.kernel(&self.call.terms) {
                Some(kernel) if mode == Mode::Reduce => {
                    entered.reduce_slice(kernel, len).map(|()| true)
                }
                _ => entered.fetch_parts(&round),
            };
            // No member may have its buffers back while another still reads or writes them.
            if used_segments? {
                self.enter(&Round::BARRIER, part, 0)?.wait(&Round::BARRIER).await?;
            }
            copy(result, dest, len);
        }
        Ok(())
    }
}

/// Wakes those of the other members that sleep.
#[inline(always)]
pub(super) fn wake_others(member: &Membership, slots: &TeamSlots) -> Result<()> {
    for position in slots.others() {
        let neighbour = member.resources.context.attachment.neighbour(position)?;
        neighbour.control().bell.0.ring_unfenced(Interest::EVENT);
    }
    Ok(())
}

#[cold]
pub(super) fn no_slot(member: &Membership) -> Error {
    if let Some(cause) = member.resources.context.attachment.sync_slots.failure() {
        return Error::Refused(format!("cannot map a team's sync slots: {cause}"));
    }
    let what = "the number of teams that members still hold";
    Error::Limit { what, value: MAX_TEAMS + 1, limit: MAX_TEAMS }
}

/// A round that this member has entered. Its data may be read once [`Self::check`] has passed.
#[derive(Clone, Copy)]
pub(super) struct LocalRound<'a> {
    pub member: &'a Membership,
    pub slots: &'a TeamSlots,
    pub call: &'a CheckedCall<'a>,
    pub all: Contributions<'a>,
    /// A private copy of this member's data, if it has kept one.
    pub kept: Option<NonNull<u8>>,
}

impl<'a> LocalRound<'a> {
    /// Arrives, and returns the first member to wait for. If there is none, this one came last, and
    /// wakes the others. `short` is the round, or a barrier if its parts are not in the slots.
    #[inline(always)]
    pub fn first_poll(self, short: &Round) -> Result<Option<usize>> {
        if self.all.is_combined() {
            return Self::arrive_in_tree(self.member, self.slots, self.call, self.all, short);
        }
        let missing = self.all.first_missing(0);
        if missing.is_none() {
            wake_others(self.member, self.slots)?;
        }
        Ok(missing)
    }

    /// It takes the round in pieces, so that a small team's stays in registers.
    #[inline(never)]
    fn arrive_in_tree(
        member: &'a Membership,
        slots: &'a TeamSlots,
        call: &'a CheckedCall,
        all: Contributions<'a>,
        short: &Round,
    ) -> Result<Option<usize>> {
        let round = Self { member, slots, call, all, kept: None };
        let Some(agreed) = all.arrive(&call.terms) else { return Ok(Some(0)) };
        if agreed && short.len > 0 {
            let mut result = MaybeUninit::<[u8; MAX_DATA]>::uninit();
            // SAFETY: the members agree on a short round, and this one is the last.
            unsafe {
                round.combine_short(short, result.as_mut_ptr().cast());
                copy(result.as_ptr().cast(), all.result().data.as_mut_ptr(), short.len);
            }
        }
        round.release(agreed).map(|()| None)
    }

    /// Ends a combined round, in which this member has arrived last.
    pub fn release(self, agreed: bool) -> Result<()> {
        if self.all.release(agreed) { wake_others(self.member, self.slots) } else { Ok(()) }
    }

    /// The member that arrived last in a combined round, which is over.
    pub fn last_index(self) -> usize {
        self.all.released().expect("the round is over").last
    }

    /// Its contribution, which holds the result.
    pub fn last(self) -> &'a Contribution {
        self.all.get(self.last_index())
    }

    fn rank(self, index: usize) -> Rank {
        let context = &self.member.resources.context;
        context.roster().ranks_on(context.node())[self.all.position(index)]
    }

    /// Whether the round is over. In a small team, it moves `missing_index` to the next member that
    /// has not arrived.
    #[inline(always)]
    pub fn is_over(self, missing_index: &mut usize) -> bool {
        match self.all.is_combined() {
            true => self.all.released().is_some(),
            false => self.all.first_missing(*missing_index).map(|it| *missing_index = it).is_none(),
        }
    }

    /// As [`Self::is_over`], but the wait also ends if a member will never arrive.
    #[inline(always)]
    pub fn poll(self, missing_index: &mut usize) -> Option<Absence> {
        if self.is_over(missing_index) {
            return Some(None);
        } else if self.all.is_combined() {
            self.member.resources.context.attachment.sync_slots.is_any_closing().then_some(())?;
            *missing_index = self.all.first_missing(*missing_index)?;
        }
        let index = *missing_index;
        if self.member.resources.context.attachment.sync_slots.failure().is_some() {
            return Some(Some(no_slot(self.member).to_string()));
        }
        let left = member_left(self.member.id, || {
            let attachment = &self.member.resources.context.attachment;
            let closing = attachment.sync_slots.closing(self.all.position(index));
            // It may have entered this round just before the closing barrier.
            let leaver = closing.filter(|_| !self.all.has_arrived(index))?;
            let waiter = Text::new(self.call.name());
            Some([(attachment.rank, waiter), (self.rank(index), leaver)])
        });
        left.map(Some)
    }

    /// After the wait: whether all members are there, and agree on the call.
    #[inline(always)]
    pub fn check(self, absence: Absence) -> Result<()> {
        if let Some(left) = absence {
            return Err(self.member.resources.context.abort(1, &left));
        }
        self.member.count_round();
        if self.all.is_combined() && self.all.released().is_some_and(|it| it.agreed) {
            return Ok(());
        }
        // This member's own contribution is fresh in the store buffer, and slow to read back.
        let terms = |index| match index == self.all.own_index() {
            true => &self.call.terms,
            false => &self.all.get(index).terms,
        };
        Terms::first_conflict(self.all.size(), terms).map_or(Ok(()), |at| Err(self.mismatch(at)))
    }

    /// Arrives as [`Self::first_poll`] does, waits, and [checks](Self::check).
    pub async fn wait(self, short: &Round) -> Result<()> {
        self.check(match self.first_poll(short)? {
            Some(mut missing_index) => until(|| self.poll(&mut missing_index)).await,
            None => None,
        })
    }

    #[cold]
    fn mismatch(self, conflicting: usize) -> Error {
        let caller = |index| {
            let &Contribution { terms, name, note, .. } = self.all.get(index);
            let signature = Signature { terms, name, note };
            Caller { rank: self.member.rank(index), index: index as u32, signature }
        };
        Error::Mismatch(Mismatch([0, conflicting].map(caller)).to_string())
    }

    /// # Safety
    /// The round must be valid, and no longer than [`MAX_DATA`].
    #[inline(always)]
    pub unsafe fn deliver_short(self, round: &Round) {
        let Round { mode, len, dest, .. } = *round;
        if len == 0 || dest.is_null() {
            return;
        }
        // SAFETY: the destination holds `len` bytes, and so does the result or the holder's part.
        unsafe {
            match mode {
                Mode::Spread if round.part_len > 0 => copy(round.part, dest, len),
                _ if self.all.is_combined() => copy(self.last().data.as_ptr(), dest, len),
                _ => self.combine_short(round, dest),
            }
        }
    }

    /// The data that member `index` has given.
    #[inline(always)]
    pub fn data(self, index: usize) -> *const u8 {
        match self.kept {
            Some(kept) if index == self.all.own_index() => kept.as_ptr(),
            _ => self.all.get(index).data.as_ptr(),
        }
    }

    /// Combines the parts of a short round, in the order of the members.
    ///
    /// # Safety
    /// All members must have arrived and agree, and `out` must hold the round's length.
    #[inline]
    pub unsafe fn combine_short(self, &Round { mode, len, .. }: &Round, out: *mut u8) {
        let all = 0..if len > 0 { self.all.size() } else { 0 };
        // SAFETY: members that agree have contributed parts that lie inside the result.
        unsafe {
            match mode.kernel(&self.call.terms) {
                Some(kernel) if mode == Mode::Reduce => {
                    fold(kernel, out, all.map(|index| self.data(index)), len);
                }
                _ => all.for_each(|index| {
                    let &Contribution { part_at, part_len, .. } = self.all.get(index);
                    copy(self.data(index), out.add(part_at as usize), part_len as usize);
                }),
            }
        }
    }

    /// The address of `len` bytes of the source or destination of member `index`, if it has one, and
    /// the window that keeps them mapped.
    pub fn map(
        self,
        index: usize,
        side: usize,
        len: usize,
    ) -> Result<Option<(*mut u8, Arc<Window>)>> {
        let data = &self.all.get(index).data[..size_of::<Locations>()];
        let Location { segment, offset, .. } = pod_read_unaligned::<Locations>(data)[side];
        if segment == SegmentId::QUEUE {
            return Ok(None);
        }
        let window = self.member.resources.window(self.rank(index), segment)?;
        let start = window.at(offset as usize).mapped_bytes("a collective", len)?.as_ptr();
        Ok(Some((start, window)))
    }

    /// Copies every part to the destination, and returns whether any lay in a segment.
    ///
    /// # Safety
    /// The round must be valid.
    unsafe fn fetch_parts(self, round: &Round) -> Result<bool> {
        let (own, mut used_segments) = (self.member.index, false);
        for index in (own..self.all.size()).chain(0..own) {
            let Contribution { data, part_at, part_len, .. } = self.all.get(index);
            let (len, long) = (*part_len as usize, *part_len as usize > MAX_DATA);
            used_segments |= long;
            if !round.dest.is_null() {
                let mapped =
                    if long && index != own { self.map(index, SOURCE, len)? } else { None };
                let unmapped = if index == own { round.part } else { data.as_ptr() };
                let from = mapped.as_ref().map_or(unmapped, |(start, _)| start.cast_const());
                // SAFETY: members that agree have parts that lie inside the result.
                unsafe { copy(from, round.dest.add(*part_at as usize), len) };
            }
        }
        Ok(used_segments)
    }

    /// Reduces this member's slice of all sources, and writes it to all destinations. Each byte is
    /// thus read once and written once, and the members share the work evenly.
    pub fn reduce_slice(self, kernel: Kernel, len: usize) -> Result<()> {
        /// Small enough to stay in the first-level cache.
        const BLOCK: usize = 4096;
        #[repr(align(64))]
        struct Buffer(MaybeUninit<[u8; BLOCK]>);

        let (size, own) = (self.all.size(), self.all.own_index());
        let step = len.div_ceil(size).next_multiple_of(BLOCK);
        let slice = len.min(step * own)..len.min(step * (own + 1));
        if slice.is_empty() {
            return Ok(());
        }
        let all = |side| -> Result<Vec<_>> {
            (0..size).filter_map(|index| self.map(index, side, len).transpose()).collect()
        };
        let (sources, dests) = (all(SOURCE)?, all(DEST)?);
        let mut buffer = Buffer(MaybeUninit::uninit());
        let sum = buffer.0.as_mut_ptr().cast::<u8>();
        for at in slice.clone().step_by(BLOCK) {
            let len = BLOCK.min(slice.end - at);
            // SAFETY: `map` has checked every source and destination for the whole length.
            unsafe {
                fold(kernel, sum, sources.iter().map(|(start, _)| start.add(at).cast_const()), len);
                dests.iter().for_each(|(start, _)| copy(sum, start.add(at), len));
            }
        }
        Ok(())
    }
}

/// Combines `parts` from the left into `out`.
///
/// # Safety
/// All must hold `len` bytes, and `out` must be none of the parts.
#[inline]
unsafe fn fold(kernel: Kernel, out: *mut u8, parts: impl Iterator<Item = *const u8>, len: usize) {
    // SAFETY: every operand holds `len` bytes, and `out` is at most the left one.
    unsafe {
        let combined = parts.reduce(|left, right| {
            kernel.combine(out, left, right, len);
            out
        });
        combined.into_iter().for_each(|result| copy(result, out, len));
    }
}
