//! Each collective in terms of rounds.
//!
//! Broadcasts, all-gathers and built-in reductions are rounds themselves. The rest is an all-gather
//! while the data is small. When it is large, members publish addresses and get just what they need.

use bytemuck::{Pod, Zeroable};
use weft_proto::wire::collective::{MAX_INLINE, MAX_ROUND, Mode};
use weft_proto::wire::record::Location;

use super::call::{Call, Op, Request, Routine};
use super::round::{Round, Run, until};
use super::{Seat, copy};
use crate::{Completion, Error, Result};

/// The most that an exchange copies into scratch memory at once, unless the team is very large.
const MAX_STAGED: usize = 4 << 20;
/// The least of each block that an exchange moves at once.
const MIN_SLICE: usize = 4 << 10;

/// Where a member's blocks lie.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    first: Location,
    stride: u64,
}

/// An exchange in which each member takes one block from each of some members.
#[derive(Clone)]
struct Exchange {
    source: *const u8,
    dest: *mut u8,
    block: usize,
    /// The blocks in a source: one that is for whoever takes it, or one for each member.
    blocks: usize,
    /// The only member that has a source, if not all have.
    giver: Option<usize>,
    /// The members from whom this one takes.
    from: std::ops::Range<usize>,
}

impl Seat {
    /// The round that is all of a call, if there is one.
    #[inline(always)]
    pub(super) fn only_round(&self, request: &Request) -> Option<Round> {
        let Call { ref routine, datatype, source, dest, count, .. } = request.call;
        let (index, block) = (self.index, count.wrapping_mul(datatype.size()));
        let whole = Round { len: block, part: source, part_len: block, dest, ..Round::BARRIER };
        let round = match routine {
            _ if request.flaw.is_some() => return Some(Round::BARRIER),
            Routine::Barrier => return Some(Round::BARRIER),
            Routine::Broadcast { root } => self.spreading(*root, source, dest, block),
            Routine::AllReduce { op: Op::User(_) } | Routine::Reduce { op: Op::User(_), .. } => {
                return None;
            }
            Routine::Reduce { root, .. } if *root != index => {
                Round { mode: Mode::Reduce, dest: std::ptr::null_mut(), ..whole }
            }
            Routine::AllReduce { .. } | Routine::Reduce { .. } => {
                Round { mode: Mode::Reduce, ..whole }
            }
            Routine::AllGather => self.joining(source, dest, block),
            _ => return None,
        };
        let in_place = round.part == round.dest.wrapping_add(round.part_at);
        (in_place || !overlap(round.part, round.part_len, round.dest, round.len)).then_some(round)
    }

    #[inline]
    fn spreading(&self, holder: usize, part: *const u8, dest: *mut u8, len: usize) -> Round {
        let part_len = if holder == self.index { len } else { 0 };
        Round { mode: Mode::Spread, holder, len, part, part_at: 0, part_len, dest }
    }

    #[inline]
    fn joining(&self, part: *const u8, dest: *mut u8, block: usize) -> Round {
        let (len, part_at) = (block * self.size(), block * self.index);
        Round { mode: Mode::Join, holder: 0, len, part, part_at, part_len: block, dest }
    }
}

impl Run<'_> {
    /// Enters every round of a call. [`Self::settle`] waits for the last ones.
    ///
    /// # Safety
    /// The call's memory must be valid until the run has settled or the job has ended.
    #[inline]
    pub(super) async unsafe fn perform(&mut self) -> Result<()> {
        let request = self.statement.request;
        // SAFETY: the contract is the same.
        unsafe {
            match self.seat.only_round(request) {
                Some(round) => self.enter(round).await,
                None => Box::pin(self.perform_in_steps(request)).await,
            }
        }
    }

    /// Gives every member's `value`.
    async fn tell_all<T: Pod>(&mut self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.seat.size()];
        let round =
            self.seat.joining((&raw const value).cast(), all.as_mut_ptr().cast(), size_of::<T>());
        // SAFETY: both buffers outlive the round.
        unsafe { self.complete(round) }.await.map(|()| all)
    }

    /// # Safety
    /// As for [`Self::perform`], and the call must have no flaw.
    async unsafe fn perform_in_steps(&mut self, request: &Request) -> Result<()> {
        let (index, size, mut call) = (self.seat.index, self.seat.size(), request.call.clone());
        let block = call.count * call.datatype.size();
        let (reads, writes) = call.routine.blocks(index, size);
        let mut apart = Vec::new();
        // SAFETY: the caller vouches for the call's memory, and `apart` outlives every use.
        unsafe {
            match call.routine {
                Routine::AllGatherUneven => return self.all_gather_uneven(request).await,
                Routine::AllToAllStrided { source_stride, dest_stride }
                    if (source_stride, dest_stride) != (1, 1) =>
                {
                    return self.all_to_all_strided(&call, source_stride, dest_stride).await;
                }
                _ if overlap(call.source, reads * block, call.dest, writes * block) => {
                    apart.resize(reads * block, 0);
                    copy(call.source, apart.as_mut_ptr(), apart.len());
                    call.source = apart.as_ptr();
                }
                _ => {}
            }
            if let Some(round) = self.seat.only_round(&call.clone().into()) {
                return self.complete(round).await;
            }
            let (source, dest) = (call.source, call.dest);
            let all = Exchange { source, dest, block, blocks: size, giver: None, from: 0..size };
            let exchange = match call.routine {
                Routine::Gather { .. } => Exchange { blocks: 1, from: 0..writes, ..all },
                Routine::Scatter { root } => {
                    Exchange { giver: Some(root), from: root..root + 1, ..all }
                }
                Routine::Permute { to } => {
                    let sender = self.sender(call.name, to).await?;
                    Exchange { blocks: 1, from: sender..sender + 1, ..all }
                }
                Routine::Reduce { ref op, .. }
                | Routine::AllReduce { ref op }
                | Routine::Scan { ref op }
                | Routine::ExclusiveScan { ref op } => {
                    return self.fold(&call, op, writes > 0).await;
                }
                _ => all,
            };
            self.exchange(exchange).await
        }
    }

    /// The member that sends to this one in a permutation.
    async fn sender(&mut self, name: &str, to: usize) -> Result<usize> {
        let mut senders = vec![None; self.seat.size()];
        for (sender, to) in self.tell_all(to).await?.into_iter().enumerate() {
            if let Some(rival) = senders[to].replace(sender) {
                let [rival, sender] = [rival, sender].map(|index| self.seat.rank(index));
                let text =
                    format!("ranks {rival} and {sender} both called {name} with target {to}");
                return Err(Error::Mismatch(text));
            }
        }
        Ok(senders[self.seat.index].expect("distinct targets leave none out"))
    }

    /// # Safety
    /// As for [`Self::perform_in_steps`].
    async unsafe fn all_gather_uneven(&mut self, request: &Request) -> Result<()> {
        let Call { name, datatype, source, dest, count, .. } = request.call;
        let capacity = if dest.is_null() { 0 } else { request.capacity };
        let members = self.tell_all([count, capacity]).await?;
        let before = |index| members[..index].iter().map(|[count, _]| count).sum::<usize>();
        let total = before(members.len());
        if let Some(index) = members.iter().position(|&[_, capacity]| capacity < total) {
            let (rank, capacity) = (self.seat.rank(index), members[index][1]);
            return Err(Error::Mismatch(format!(
                "rank {rank} called {name} with room for {capacity} of {total} elements"
            )));
        }
        let [len, part_at, part_len] =
            [total, before(self.seat.index), count].map(|count| count * datatype.size());
        let mut apart = vec![0; if overlap(source, part_len, dest, len) { part_len } else { 0 }];
        // SAFETY: the caller vouches for both buffers, and `apart` outlives the round.
        unsafe {
            copy(source, apart.as_mut_ptr(), apart.len());
            let part = if apart.is_empty() { source } else { apart.as_ptr() };
            self.complete(Round { len, part, part_at, part_len, dest, ..Round::BARRIER }).await
        }
    }

    /// # Safety
    /// As for [`Self::perform_in_steps`].
    async unsafe fn all_to_all_strided(
        &mut self,
        call: &Call,
        from: isize,
        to: isize,
    ) -> Result<()> {
        let (size, element) = (self.seat.size(), call.datatype.size());
        let (block, count) = (call.count * element, call.count * size);
        let [mut sent, mut received] = [0, 1].map(|_| vec![0u8; block * size]);
        let (source, dest) = (sent.as_mut_ptr(), received.as_mut_ptr());
        let offset = |at: usize, stride: isize| (at * element) as isize * stride;
        // SAFETY: the caller vouches for every strided element, and the packed buffers hold them all.
        unsafe {
            for at in 0..count {
                copy(
                    call.source.wrapping_offset(offset(at, from)),
                    source.add(at * element),
                    element,
                );
            }
            self.exchange(Exchange {
                source,
                dest,
                block,
                blocks: size,
                giver: None,
                from: 0..size,
            })
            .await?;
            for at in 0..count {
                copy(dest.add(at * element), call.dest.wrapping_offset(offset(at, to)), element);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The exchange's buffers must be valid and apart.
    async unsafe fn exchange(&mut self, exchange: Exchange) -> Result<()> {
        let Exchange { source, dest, block, blocks, giver, ref from } = exchange;
        let (givers, offered) =
            (if giver.is_some() { 1 } else { self.seat.size() }, blocks * block);
        if offered > size_of::<Offer>() && givers.saturating_mul(offered) > MAX_INLINE {
            let slice = (MAX_STAGED / blocks).max(MIN_SLICE);
            for at in (0..block).step_by(slice) {
                // SAFETY: the slice lies inside every block.
                unsafe { self.get_slices(&exchange, at, slice.min(block - at)) }.await?;
            }
            return Ok(());
        }
        let mut all = vec![0u8; givers * offered];
        // SAFETY: `all` holds every giver's blocks, and the caller vouches for the rest.
        unsafe {
            self.complete(self.offering(giver, source, all.as_mut_ptr(), offered)).await?;
            for (place, member) in from.clone().enumerate() {
                let at = member % givers * offered + self.seat.index % blocks * block;
                copy(all.as_ptr().add(at), dest.wrapping_add(place * block), block);
            }
        }
        Ok(())
    }

    /// The round that tells everybody the `len` bytes of `giver`, or of every member.
    fn offering(&self, giver: Option<usize>, part: *const u8, dest: *mut u8, len: usize) -> Round {
        match giver {
            Some(giver) => self.seat.spreading(giver, part, dest, len),
            None => self.seat.joining(part, dest, len),
        }
    }

    /// Exchanges `len` bytes from `at` of every block.
    ///
    /// # Safety
    /// As for [`Self::exchange`].
    async unsafe fn get_slices(
        &mut self,
        exchange: &Exchange,
        at: usize,
        len: usize,
    ) -> Result<()> {
        let &Exchange { source, dest, block, blocks, giver, ref from } = exchange;
        let (seat, hub) = (self.seat, &*self.seat.hub);
        let (mut offer, mut _staged) = (Offer::zeroed(), None);
        if giver.is_none_or(|giver| giver == seat.index) {
            offer = match hub.locate(source.wrapping_add(at), blocks * block - at) {
                Some(first) => Offer { first, stride: block as u64 },
                None => {
                    let staged = _staged.insert(hub.block(blocks * len)?);
                    for place in 0..blocks {
                        // SAFETY: the slice lies inside its block, and has its place in `staged`.
                        unsafe {
                            copy(
                                source.add(place * block + at),
                                staged.as_ptr().add(place * len),
                                len,
                            )
                        };
                    }
                    Offer { first: staged.location, stride: len as u64 }
                }
            };
        }
        let mut offers = vec![offer; if giver.is_some() { 1 } else { seat.size() }];
        let (part, all) = ((&raw const offer).cast(), offers.as_mut_ptr().cast());
        // SAFETY: both buffers outlive the round.
        unsafe { self.complete(self.offering(giver, part, all, size_of::<Offer>())) }.await?;

        let tracker = hub.context.attachment.scoped_tracker();
        // Each starts with a different member, so that they do not all queue at the first.
        let mut places = (0..from.len()).map(|step| (step + seat.index) % from.len());
        let started = places.try_for_each(|place| {
            let member = from.start + place;
            let Offer { first, stride } = offers[member % offers.len()];
            let window = hub.window(seat.rank(member), first.segment)?;
            let slice = window.at(first.offset as usize + seat.index % blocks * stride as usize);
            // SAFETY: the destination has a block for each member, and stays until the gets are over.
            unsafe {
                hub.context.get_raw(
                    slice,
                    dest.add(place * block + at),
                    len,
                    Completion::Tracked(&tracker),
                )
            }
        });
        // The tracker would end the job too, but could not name the cause.
        started.map_err(|error| seat.share(error, self.statement))?;
        until(|| tracker.is_done().then_some(())).await;
        // SAFETY: a barrier touches no memory.
        unsafe { self.complete(Round::BARRIER) }.await
    }

    /// A scan, or a reduction with the user's operator. Large data is dealt out in slices, so that
    /// each member combines one slice of all blocks.
    ///
    /// # Safety
    /// As for [`Self::perform_in_steps`].
    async unsafe fn fold(&mut self, call: &Call, op: &Op, wanted: bool) -> Result<()> {
        const MAX_GATHERED: usize = 32 << 10;
        let Call { datatype, source, dest, count, .. } = *call;
        let (index, size, element) = (self.seat.index, self.seat.size(), datatype.size());
        let hub = &*self.seat.hub;
        // A member's result is the combination of this many blocks.
        let terms = match call.routine {
            Routine::Scan { .. } => index + 1,
            Routine::ExclusiveScan { .. } => index,
            _ => size,
        };
        let exclusive = terms == index;
        let scans = matches!(call.routine, Routine::Scan { .. } | Routine::ExclusiveScan { .. });
        let wanted = wanted && terms > 0;
        // SAFETY: every scratch block holds what is put into it, and the caller vouches for the rest.
        unsafe {
            let scan = |blocks: *mut u8, block: usize, terms: usize, count: usize| {
                for at in (1..terms).filter(|_| count > 0) {
                    let (left, right) = (blocks.add((at - 1) * block), blocks.add(at * block));
                    let apply = || op.apply(datatype, left, right, count);
                    hub.context.attachment.call_back("a user operator", apply);
                }
            };
            if count <= 1 || count * element * size <= MAX_GATHERED {
                let (block, all) = (count * element, hub.block(count * element * size)?);
                self.complete(self.seat.joining(source, all.as_ptr(), block)).await?;
                if wanted {
                    scan(all.as_ptr(), block, terms, count);
                    copy(all.as_ptr().add((terms - 1) * block), dest, block);
                }
            } else {
                let slice = (MAX_ROUND / element).clamp(1, count).div_ceil(size);
                let block = slice * element;
                let (outer, inner) = (hub.block(block * size)?, hub.block(block * (size + 1))?);
                // One spare block in front shifts an exclusive scan's results by a member.
                let (outer, slices) = (outer.as_ptr(), inner.as_ptr().add(block));
                let deal = |source: *mut u8, dest| Exchange {
                    source,
                    dest,
                    block,
                    blocks: size,
                    giver: None,
                    from: 0..size,
                };
                for at in (0..count).step_by(slice * size) {
                    let now = (count - at).min(slice * size);
                    copy(source.add(at * element), outer, now * element);
                    self.exchange(deal(outer, slices)).await?;
                    scan(slices, block, size, now.saturating_sub(index * slice).min(slice));
                    if scans {
                        self.exchange(deal(if exclusive { inner.as_ptr() } else { slices }, outer))
                            .await?;
                    } else {
                        self.complete(self.seat.joining(
                            slices.add((size - 1) * block),
                            outer,
                            block,
                        ))
                        .await?;
                    }
                    if wanted {
                        copy(outer, dest.add(at * element), now * element);
                    }
                }
            }
            if let Some(kernel) = op.kernel(datatype).filter(|_| terms == 0) {
                let identity = &mut [0; 16][..element];
                kernel.fill_with_identity(identity);
                (0..count).for_each(|at| copy(identity.as_ptr(), dest.add(at * element), element));
            }
        }
        Ok(())
    }
}

#[inline]
fn overlap(source: *const u8, source_len: usize, dest: *mut u8, dest_len: usize) -> bool {
    let (source, dest) = (source.addr(), dest.addr());
    dest != 0 && source.max(dest) < source.wrapping_add(source_len).min(dest.wrapping_add(dest_len))
}
