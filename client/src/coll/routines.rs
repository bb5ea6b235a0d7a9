//! Each collective in terms of rounds.
//!
//! Broadcasts, all-gathers and built-in reductions are rounds themselves. The rest is an all-gather
//! while the data is small. When it is large, members publish addresses and get just what they need.

use bytemuck::{Pod, Zeroable};
use weft_proto::shm::slots::MAX_DATA;
use weft_proto::wire::collective::{MAX_INLINE, MAX_ROUND, Mode};
use weft_proto::wire::record::Location;

use super::call::{Call, CheckedCall, Op, Routine};
use super::local::{LocalCall, LocalRound};
use super::membership::Membership;
use super::remote::RemoteRounds;
use super::round::{Round, copy, until};
use crate::{Completion, Error, Result};

/// The most that an exchange copies into scratch memory at once, unless the team is very large.
const MAX_STAGED: usize = 4 << 20;
/// The least of each block that an exchange moves at once.
const MIN_SLICE: usize = 4 << 10;

/// Where a member's blocks lie.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Blocks {
    first: Location,
    stride: u64,
}

/// An exchange in which each member takes one block from each of some members.
#[derive(Clone)]
pub(super) struct Exchange {
    source: *const u8,
    dest: *mut u8,
    block: usize,
    /// The blocks in a source: one that is for whoever takes it, or one for each member.
    blocks: usize,
    /// The only member that has a source, if not all have.
    root: Option<usize>,
    /// The members from whom this one takes.
    from: std::ops::Range<usize>,
}

impl Exchange {
    fn all_to_all(source: *const u8, dest: *mut u8, block: usize, size: usize) -> Self {
        Self { source, dest, block, blocks: size, root: None, from: 0..size }
    }

    /// That of a gather, a scatter or an all-to-all.
    #[inline]
    pub fn of(member: &Membership, call: &Call) -> Option<Self> {
        let block = call.count * call.datatype.size();
        let all = Self::all_to_all(call.source, call.dest, block, member.size());
        Some(match call.routine {
            Routine::Gather { root } => {
                Self { blocks: 1, from: if root == member.index { all.from } else { 0..0 }, ..all }
            }
            Routine::Scatter { root } => Self { root: Some(root), from: root..root + 1, ..all },
            Routine::AllToAll | Routine::AllToAllStrided { source_stride: 1, dest_stride: 1 } => {
                all
            }
            _ => return None,
        })
    }

    /// What the member puts into its sync slot, if the blocks fit one. Release 0.1 uses other rounds.
    #[inline]
    pub fn short_source(&self, member: &Membership) -> Option<(*const u8, usize)> {
        let (len, queues) = (self.blocks * self.block, &member.resources.context.attachment.queues);
        let has_source = self.root.is_none_or(|root| root == member.index);
        (len <= MAX_DATA && queues.shards.is_current())
            .then_some((self.source, if has_source { len } else { 0 }))
    }

    /// Takes the member's blocks from the slots.
    ///
    /// # Safety
    /// The destination must be valid, and all members must agree and have given their short sources.
    #[inline]
    pub unsafe fn deliver_short(&self, entered: LocalRound) {
        let own_at = entered.all.own_index() % self.blocks * self.block;
        for (place, peer) in self.from.clone().enumerate() {
            // SAFETY: each source has a block for this member, and the destination one for each.
            unsafe {
                let own = entered.data(peer).add(own_at);
                copy(own, self.dest.wrapping_add(place * self.block), self.block);
            }
        }
    }
}

/// The call's valid round, if it needs only one. A call with bad arguments enters a barrier, through
/// which the other members learn of the error.
#[inline(always)]
pub(super) fn only_round(member: &Membership, call: &CheckedCall) -> Option<Round> {
    match call.get() {
        Some(call) => as_round(member, call),
        None => Some(Round::BARRIER),
    }
}

#[inline(always)]
fn as_round(member: &Membership, call: &Call) -> Option<Round> {
    let Call { ref routine, datatype, source, dest, count, .. } = *call;
    let (index, block) = (member.index, count.wrapping_mul(datatype.size()));
    let whole = Round { len: block, part: source, part_len: block, dest, ..Round::BARRIER };
    let round = match routine {
        Routine::Barrier => return Some(Round::BARRIER),
        Routine::Broadcast { root } => broadcast(member, *root, source, dest, block),
        Routine::AllReduce { op: Op::User(_) } | Routine::Reduce { op: Op::User(_), .. } => {
            return None;
        }
        Routine::Reduce { root, .. } if *root != index => {
            Round { mode: Mode::Reduce, dest: std::ptr::null_mut(), ..whole }
        }
        Routine::AllReduce { .. } | Routine::Reduce { .. } => Round { mode: Mode::Reduce, ..whole },
        Routine::AllGather => all_gather(member, source, dest, block),
        _ => return None,
    };
    let in_place = round.part == round.dest.wrapping_add(round.part_at);
    (in_place || !overlap(round.part, round.part_len, round.dest, round.len)).then_some(round)
}

#[inline]
fn broadcast(
    member: &Membership,
    root: usize,
    part: *const u8,
    dest: *mut u8,
    len: usize,
) -> Round {
    let part_len = if root == member.index { len } else { 0 };
    Round { mode: Mode::Spread, root, len, part, part_at: 0, part_len, dest }
}

#[inline]
fn all_gather(member: &Membership, part: *const u8, dest: *mut u8, block: usize) -> Round {
    let (len, part_at) = (block * member.size(), block * member.index);
    Round { mode: Mode::Join, root: 0, len, part, part_at, part_len: block, dest }
}

/// A member's progress through the rounds of its current call.
pub(super) struct Execution<'a> {
    member: &'a Membership,
    call: CheckedCall<'a>,
    pub remote: RemoteRounds<'a>,
}

impl<'a> Execution<'a> {
    #[inline]
    pub fn new(member: &'a Membership, call: CheckedCall<'a>) -> Self {
        Self { member, call, remote: RemoteRounds::default() }
    }

    /// Enters every round of the call. [`RemoteRounds::wait`] waits for the last ones.
    #[inline]
    pub async fn enter_all(&mut self) -> Result<()> {
        match only_round(self.member, &self.call) {
            // SAFETY: the round lies in the request's memory, which is valid for longer than `self`.
            Some(round) => unsafe { self.enter(round) }.await,
            None => Box::pin(self.run_in_steps()).await,
        }
    }

    /// The call in shared memory, if the team lies on one node.
    #[inline]
    fn local(&self) -> Option<LocalCall<'_>> {
        let Self { member, call, .. } = self;
        Some(LocalCall { member, slots: member.slots.as_ref()?, call })
    }

    /// Enters the rounds for a result of any length.
    ///
    /// # Safety
    /// `whole` must stay valid until [`RemoteRounds::wait`] has returned, or until a step has failed.
    #[inline]
    async unsafe fn enter(&mut self, whole: Round) -> Result<()> {
        let mut start = 0;
        loop {
            let round = whole.piece(start);
            // SAFETY: the piece lies inside the whole, and only the current call has an execution.
            unsafe {
                match self.local() {
                    Some(local) => local.run(round).await?,
                    None => self.remote.submit(self.member, &self.call, round).await?,
                }
            }
            start += round.len;
            if start == whole.len {
                return Ok(());
            }
        }
    }

    /// Enters the rounds for a result, and waits for them.
    ///
    /// # Safety
    /// `whole` must be valid.
    async unsafe fn complete(&mut self, whole: Round) -> Result<()> {
        // SAFETY: this returns only after the wait, or after a failure.
        unsafe { self.enter(whole) }.await?;
        self.remote.wait().await
    }

    /// Gives the `value` of `root`, or of every member.
    async fn publish<T: Pod>(&mut self, root: Option<usize>, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; if root.is_some() { 1 } else { self.member.size() }];
        let (part, dest) = ((&raw const value).cast(), all.as_mut_ptr().cast());
        let round = self.publishing(root, part, dest, size_of::<T>());
        // SAFETY: both buffers outlive the round.
        unsafe { self.complete(round) }.await.map(|()| all)
    }

    /// Runs a call that is more than one round.
    async fn run_in_steps(&mut self) -> Result<()> {
        let mut call = self.call.get().expect("a flawed call is one round").clone();
        let (index, size) = (self.member.index, self.member.size());
        let block = call.count * call.datatype.size();
        let (reads, writes) = call.routine.blocks(index, size);
        let mut copied = Vec::new();
        // SAFETY: the request's memory is valid, and `copied` outlives every use.
        unsafe {
            match call.routine {
                Routine::AllGatherUneven => return self.all_gather_uneven(&call).await,
                Routine::AllToAllStrided { source_stride, dest_stride }
                    if (source_stride, dest_stride) != (1, 1) =>
                {
                    return self.all_to_all_strided(&call, source_stride, dest_stride).await;
                }
                _ if overlap(call.source, reads * block, call.dest, writes * block) => {
                    copied.resize(reads * block, 0);
                    copy(call.source, copied.as_mut_ptr(), copied.len());
                    call.source = copied.as_ptr();
                }
                _ => {}
            }
            if let Some(round) = as_round(self.member, &call) {
                return self.complete(round).await;
            }
            let exchange = match call.routine {
                Routine::Permute { to } => {
                    let sender = self.sender(call.name, to).await?;
                    let all = Exchange::all_to_all(call.source, call.dest, block, size);
                    Exchange { blocks: 1, from: sender..sender + 1, ..all }
                }
                Routine::Reduce { ref op, .. }
                | Routine::AllReduce { ref op }
                | Routine::Scan { ref op }
                | Routine::ExclusiveScan { ref op } => {
                    return self.fold(&call, op, writes > 0).await;
                }
                _ => Exchange::of(self.member, &call).expect("all other routines are rounds"),
            };
            self.exchange(exchange).await
        }
    }

    /// The member that sends to this one in a permutation.
    async fn sender(&mut self, name: &str, to: usize) -> Result<usize> {
        let mut senders = vec![None; self.member.size()];
        for (sender, to) in self.publish(None, to).await?.into_iter().enumerate() {
            if let Some(earlier) = senders[to].replace(sender) {
                let [earlier, sender] = [earlier, sender].map(|index| self.member.rank(index));
                let text =
                    format!("ranks {earlier} and {sender} both called {name} with target {to}");
                return Err(Error::Mismatch(text));
            }
        }
        Ok(senders[self.member.index].expect("distinct targets leave none out"))
    }

    /// # Safety
    /// The call's source must hold its `count` elements, and its destination its capacity.
    async unsafe fn all_gather_uneven(&mut self, call: &Call) -> Result<()> {
        let Call { name, datatype, source, dest, count, .. } = *call;
        let capacity = self.call.capacity();
        let members = self.publish(None, [count, capacity]).await?;
        let before = |index| members[..index].iter().map(|[count, _]| count).sum::<usize>();
        let total = before(members.len());
        if let Some(index) = members.iter().position(|&[_, capacity]| capacity < total) {
            let (rank, capacity) = (self.member.rank(index), members[index][1]);
            return Err(Error::Mismatch(format!(
                "rank {rank} called {name} with room for {capacity} of {total} elements"
            )));
        }
        let [len, part_at, part_len] =
            [total, before(self.member.index), count].map(|count| count * datatype.size());
        let mut copied = vec![0; if overlap(source, part_len, dest, len) { part_len } else { 0 }];
        // SAFETY: `source` has `part_len` bytes, `dest` has room for `len` as checked above, and
        // `copied` outlives the round.
        unsafe {
            copy(source, copied.as_mut_ptr(), copied.len());
            let part = if copied.is_empty() { source } else { copied.as_ptr() };
            self.complete(Round { len, part, part_at, part_len, dest, ..Round::BARRIER }).await
        }
    }

    /// # Safety
    /// Both of the call's buffers must hold a block for each member, at their strides.
    async unsafe fn all_to_all_strided(
        &mut self,
        call: &Call,
        from: isize,
        to: isize,
    ) -> Result<()> {
        let (size, element) = (self.member.size(), call.datatype.size());
        let (block, count) = (call.count * element, call.count * size);
        let [mut sent, mut received] = [0, 1].map(|_| vec![0u8; block * size]);
        let (source, dest) = (sent.as_mut_ptr(), received.as_mut_ptr());
        let offset = |at: usize, stride: isize| (at * element) as isize * stride;
        // SAFETY: the call's buffers have `count` elements at their strides, and the packed ones hold
        // as many without gaps.
        unsafe {
            for at in 0..count {
                let strided = call.source.wrapping_offset(offset(at, from));
                copy(strided, source.add(at * element), element);
            }
            self.exchange(Exchange::all_to_all(source, dest, block, size)).await?;
            for at in 0..count {
                copy(dest.add(at * element), call.dest.wrapping_offset(offset(at, to)), element);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The exchange's buffers must be valid and apart.
    async unsafe fn exchange(&mut self, exchange: Exchange) -> Result<()> {
        let Exchange { source, dest, block, blocks, root, ref from } = exchange;
        let (sources, source_len) =
            (if root.is_some() { 1 } else { self.member.size() }, blocks * block);
        if let Some((local, (data, len))) = self.local().zip(exchange.short_source(self.member)) {
            // SAFETY: the source fits a contribution, and the wait checks that the members agree.
            unsafe {
                let entered = local.enter(&Round::BARRIER, data, len)?;
                entered.wait(&Round::BARRIER).await?;
                exchange.deliver_short(entered);
            }
            return Ok(());
        }
        if source_len > size_of::<Blocks>() && sources.saturating_mul(source_len) > MAX_INLINE {
            let slice = (MAX_STAGED / blocks).max(MIN_SLICE);
            for at in (0..block).step_by(slice) {
                // SAFETY: the slice lies inside every block.
                unsafe { self.get_slices(&exchange, at, slice.min(block - at)) }.await?;
            }
            return Ok(());
        }
        let mut all = vec![0u8; sources * source_len];
        // SAFETY: `all` holds every source's blocks, `source` has `source_len` bytes if this member
        // is a source, and `dest` has a block for each member of `from`.
        unsafe {
            self.complete(self.publishing(root, source, all.as_mut_ptr(), source_len)).await?;
            for (place, peer) in from.clone().enumerate() {
                let at = peer % sources * source_len + self.member.index % blocks * block;
                copy(all.as_ptr().add(at), dest.wrapping_add(place * block), block);
            }
        }
        Ok(())
    }

    /// The round that gives everybody the `len` bytes of `root`, or of every member.
    fn publishing(&self, root: Option<usize>, part: *const u8, dest: *mut u8, len: usize) -> Round {
        match root {
            Some(root) => broadcast(self.member, root, part, dest, len),
            None => all_gather(self.member, part, dest, len),
        }
    }

    /// Exchanges `len` bytes from `at` of every block.
    ///
    /// # Safety
    /// The exchange's buffers must be valid and apart, and the slice inside a block.
    async unsafe fn get_slices(
        &mut self,
        exchange: &Exchange,
        at: usize,
        len: usize,
    ) -> Result<()> {
        let &Exchange { source, dest, block, blocks, root, ref from } = exchange;
        let (member, resources) = (self.member, &*self.member.resources);
        let (mut own, mut _staged) = (Blocks::zeroed(), None);
        if root.is_none_or(|root| root == member.index) {
            own = match resources.locate(source.wrapping_add(at), blocks * block - at) {
                Some(first) => Blocks { first, stride: block as u64 },
                None => {
                    let staged = _staged.insert(resources.block(blocks * len)?);
                    for place in 0..blocks {
                        let (from, to) = (place * block + at, place * len);
                        // SAFETY: the slice lies inside its block, and has its place in `staged`.
                        unsafe { copy(source.add(from), staged.as_ptr().add(to), len) };
                    }
                    Blocks { first: staged.location, stride: len as u64 }
                }
            };
        }
        let published = self.publish(root, own).await?;

        let tracker = resources.context.attachment.scoped_tracker();
        // Each starts with a different member, so that they do not all queue at the first. Its own
        // block comes last, and is copied while the others travel.
        let mut places = (1..=from.len()).map(|step| (step + member.index) % from.len());
        let started = places.try_for_each(|place| {
            let peer = from.start + place;
            let Blocks { first, stride } = published[peer % published.len()];
            let window = resources.window(member.rank(peer), first.segment)?;
            let slice = window.at(first.offset as usize + member.index % blocks * stride as usize);
            let (into, completion) =
                (dest.wrapping_add(place * block + at), Completion::Tracked(&tracker));
            // SAFETY: the destination has a block for each member, and outlives the scoped tracker.
            unsafe { resources.context.get_raw(slice, into, len, completion) }
        });
        // The tracker would end the job too, but could not name the cause.
        started.map_err(|error| member.escalate(self.call.name(), error))?;
        until(|| tracker.is_done().then_some(())).await;
        // SAFETY: a barrier touches no memory.
        unsafe { self.complete(Round::BARRIER) }.await
    }

    /// A scan, or a reduction with the user's operator. Large data is distributed in slices, so that
    /// each member combines one slice of all blocks.
    ///
    /// # Safety
    /// The call's source must hold `count` elements, and its destination too if a result is `wanted`.
    async unsafe fn fold(&mut self, call: &Call, op: &Op, wanted: bool) -> Result<()> {
        const MAX_GATHERED: usize = 32 << 10;
        let Call { datatype, source, dest, count, .. } = *call;
        let (index, size, element) = (self.member.index, self.member.size(), datatype.size());
        let resources = &*self.member.resources;
        // A member's result is the combination of this many blocks.
        let terms = match call.routine {
            Routine::Scan { .. } => index + 1,
            Routine::ExclusiveScan { .. } => index,
            _ => size,
        };
        let exclusive = terms == index;
        let scans = matches!(call.routine, Routine::Scan { .. } | Routine::ExclusiveScan { .. });
        let wanted = wanted && terms > 0;
        // SAFETY: every scratch block holds what is put into it, `source` has `count` elements, and
        // so has `dest` wherever it is written.
        unsafe {
            let scan = |blocks: *mut u8, block: usize, terms: usize, count: usize| {
                for at in (1..terms).filter(|_| count > 0) {
                    let (left, right) = (blocks.add((at - 1) * block), blocks.add(at * block));
                    let apply = || op.apply(datatype, left, right, count);
                    resources.context.attachment.call_back("a user operator", apply);
                }
            };
            if count <= 1 || count * element * size <= MAX_GATHERED {
                let (block, all) = (count * element, resources.block(count * element * size)?);
                self.complete(all_gather(self.member, source, all.as_ptr(), block)).await?;
                if wanted {
                    scan(all.as_ptr(), block, terms, count);
                    copy(all.as_ptr().add((terms - 1) * block), dest, block);
                }
            } else {
                let slice = (MAX_ROUND / element).clamp(1, count).div_ceil(size);
                let block = slice * element;
                let (outer, inner) =
                    (resources.block(block * size)?, resources.block(block * (size + 1))?);
                // One spare block in front shifts an exclusive scan's results by a member.
                let (outer, slices) = (outer.as_ptr(), inner.as_ptr().add(block));
                let all_to_all =
                    |source: *mut u8, dest| Exchange::all_to_all(source, dest, block, size);
                for at in (0..count).step_by(slice * size) {
                    let now = (count - at).min(slice * size);
                    copy(source.add(at * element), outer, now * element);
                    self.exchange(all_to_all(outer, slices)).await?;
                    scan(slices, block, size, now.saturating_sub(index * slice).min(slice));
                    if scans {
                        let results = if exclusive { inner.as_ptr() } else { slices };
                        self.exchange(all_to_all(results, outer)).await?;
                    } else {
                        let total = slices.add((size - 1) * block);
                        self.complete(all_gather(self.member, total, outer, block)).await?;
                    }
                    if wanted {
                        copy(outer, dest.add(at * element), now * element);
                    }
                }
            }
            if let Some(kernel) = op.kernel(datatype).filter(|_| terms == 0) {
                let identity = &mut [0; 16][..element];
                kernel.write_identity(identity);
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
