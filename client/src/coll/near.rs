//! Rounds of a team that lies on one node, in shared memory and without the daemon.
//!
//! Each member posts its part, or the part's address, and reads everybody's post. That takes one
//! turn on a core for each member, which is the least there can be when ranks outnumber cores.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering, fence};

use bytemuck::Zeroable;
use weft_proto::kernels::reduce::Kernel;
use weft_proto::shm::bell::Interest;
use weft_proto::wire::collective::{Caller, MemberLeft, Mismatch, Mode, Signature, Text};
use weft_proto::wire::record::Location;
use weft_proto::wire::team::TeamId;
use weft_proto::{Rank, SegmentId};

use super::call::Statement;
use super::desks::{Desk, Desks, Heading, MAX_POSTED, Post};
use super::round::{Round, until};
use super::{Seat, copy};
use crate::{Error, Result, Window};

/// A member's view of its team's desks. Only the holder of the team's turn changes it.
pub(super) struct Table {
    neighbours: Box<[Neighbour]>,
    /// The rounds that this member has posted.
    rounds: AtomicU64,
}

struct Neighbour {
    position: usize,
    /// Null until it has been found.
    desk: AtomicPtr<Desk>,
}

/// What is posted in place of a long part. The queue's segment stands for none.
type Spots = [Location; 2];

/// Everybody's posts for a round that this member has entered and not left.
#[derive(Clone, Copy)]
pub(super) struct Posts<'a> {
    table: &'a Table,
    seat: &'a Seat,
    stamp: u64,
}

impl Table {
    /// The table of members at these positions on the node.
    pub fn new(positions: Vec<usize>) -> Self {
        let neighbour = |position| Neighbour { position, desk: AtomicPtr::default() };
        Self { neighbours: positions.into_iter().map(neighbour).collect(), rounds: 0.into() }
    }

    /// Runs a round.
    ///
    /// # Safety
    /// As for [`Run::enter`](super::round::Run::enter).
    #[inline]
    pub async unsafe fn meet(
        &self,
        seat: &Seat,
        statement: &Statement<'_>,
        round: Round,
    ) -> Result<()> {
        if round.len > MAX_POSTED {
            // SAFETY: the contract is the same.
            return Box::pin(unsafe { self.meet_long(seat, statement, round) }).await;
        }
        // SAFETY: the part is no longer than the result, and the caller vouches for both.
        unsafe {
            let posts = self.post(seat, statement, &round, round.part, round.part_len)?;
            posts.all_in(statement).await?;
            posts.deliver_short(statement, &round);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::meet`].
    async unsafe fn meet_long(
        &self,
        seat: &Seat,
        statement: &Statement<'_>,
        round: Round,
    ) -> Result<()> {
        let (hub, Round { mode, len, part, part_len, dest, .. }) = (&*seat.hub, round);
        let (mut spots, mut staged) = (Spots::zeroed(), None);
        let mut posted = (part, part_len);
        if part_len > MAX_POSTED {
            // SAFETY: the caller vouches for the part.
            (spots[0], staged) = unsafe { hub.expose(part, part_len) }?;
            posted = ((&raw const spots).cast(), size_of::<Spots>());
        }
        let mut result = dest;
        if mode == Mode::Reduce && !dest.is_null() {
            spots[1] = match hub.locate(dest, len) {
                Some(location) => location,
                None => {
                    let block = staged.take().map_or_else(|| hub.block(len), Ok)?;
                    result = block.as_ptr();
                    staged.insert(block).location
                }
            };
            posted.0 = (&raw const spots).cast();
        }
        // SAFETY: what is posted fits, and the caller vouches for the round's memory.
        unsafe {
            let posts = self.post(seat, statement, &round, posted.0, posted.1)?;
            posts.all_in(statement).await?;
            let visited = match mode.kernel(&statement.terms) {
                Some(kernel) if mode == Mode::Reduce => {
                    posts.reduce_slice(kernel, len).map(|()| true)
                }
                _ => posts.fetch_parts(&round),
            };
            // Members have been in each other's memory, so nobody leaves before all are out of it.
            if visited? {
                let posts = self.post(seat, statement, &Round::BARRIER, part, 0)?;
                posts.all_in(statement).await?;
            }
            copy(result, dest, len);
        }
        Ok(())
    }

    /// # Safety
    /// `data` must hold `len` bytes, at most [`MAX_POSTED`].
    #[inline(always)]
    pub unsafe fn post<'a>(
        &'a self,
        seat: &'a Seat,
        statement: &Statement,
        round: &Round,
        data: *const u8,
        len: usize,
    ) -> Result<Posts<'a>> {
        let stamp = self.rounds.load(Ordering::Relaxed) + 1;
        if stamp == 1 {
            let desk = seat.hub.desks.take(key(seat.id, seat.index), self.neighbours.len())?;
            self.neighbours[seat.index]
                .desk
                .store(std::ptr::from_ref(desk).cast_mut(), Ordering::Relaxed);
        }
        self.rounds.store(stamp, Ordering::Relaxed);
        let posts = Posts { table: self, seat, stamp };
        let (post, terms) = (posts.of(seat.index), statement.terms);
        let heading =
            Heading { terms, part_at: round.part_at as u32, part_len: round.part_len as u32 };
        // SAFETY: nobody reads this post between the end of the round before last and its stamp.
        unsafe {
            let (name, note) = &mut *post.texts.get();
            statement.describe(name, note);
            copy(data, post.data.get().cast(), len);
            post.heading.get().write(heading);
        }
        post.stamp.store(stamp, Ordering::Release);
        // After the fence, at least the last member to post sees all posts. It wakes the rest.
        fence(Ordering::SeqCst);
        Ok(posts)
    }

    /// Leaves every desk, after the last round.
    pub fn leave(&mut self, desks: &Desks, own_index: usize) {
        for (index, Neighbour { position, desk }) in self.neighbours.iter_mut().enumerate() {
            // SAFETY: a desk lies in the commons, which outlive the table.
            if let Some(desk) = unsafe { desk.get_mut().as_ref() } {
                desks.leave(*position, desk, index == own_index);
            }
        }
    }
}

fn key(team: TeamId, index: usize) -> u64 {
    team.derive(index as u64).0
}

impl<'a> Posts<'a> {
    #[inline]
    fn size(self) -> usize {
        self.table.neighbours.len()
    }

    /// The post of a member whose desk has been found.
    #[inline(always)]
    fn of(self, index: usize) -> &'a Post {
        // SAFETY: a desk lies in the commons, which outlive the seat.
        let desk = unsafe { self.table.neighbours[index].desk.load(Ordering::Relaxed).as_ref() };
        &desk.expect("the member has arrived")[self.stamp as usize % 2]
    }

    #[inline(always)]
    fn has_arrived(self, index: usize) -> bool {
        let known = !self.table.neighbours[index].desk.load(Ordering::Relaxed).is_null();
        (known || self.find_desk(index))
            && self.of(index).stamp.load(Ordering::Acquire) == self.stamp
    }

    #[cold]
    fn find_desk(self, index: usize) -> bool {
        let Neighbour { position, desk } = &self.table.neighbours[index];
        let found = self.seat.hub.desks.find(*position, key(self.seat.id, index));
        found
            .inspect(|&found| desk.store(std::ptr::from_ref(found).cast_mut(), Ordering::Relaxed))
            .is_some()
    }

    /// The first member from `index` on that has not arrived.
    #[inline(always)]
    fn missing(self, index: usize) -> Option<usize> {
        (index..self.size()).find(|&index| index != self.seat.index && !self.has_arrived(index))
    }

    /// The first look after posting: the first member to wait for, if there is one.
    #[inline(always)]
    pub fn first_look(self) -> Result<Option<usize>> {
        let missing = self.missing(0);
        if missing.is_none() {
            self.wake_all()?;
        }
        Ok(missing)
    }

    /// A later look, which moves `late` on. It is true once all have arrived or one never will.
    #[inline(always)]
    pub fn look(self, late: &mut Option<usize>) -> bool {
        *late = late.and_then(|index| self.missing(index));
        late.is_none_or(|index| self.deserter(index).is_some())
    }

    /// Whether the round can go ahead, after the last look.
    #[inline(always)]
    pub fn verdict(self, late: Option<usize>, statement: &Statement) -> Result<()> {
        if let Some(index) = late {
            return Err(self.desertion(index, statement));
        }
        self.seat.count_step();
        // This member's own heading is fresh in the store buffer, and slow to read back.
        let agrees =
            |index| index == self.seat.index || self.heading(index).terms.agree(&statement.terms);
        match statement.terms.flawed == 0 && (0..self.size()).all(agrees) {
            true => Ok(()),
            false => Err(self.dispute()),
        }
    }

    /// Waits for every member, and checks that all agree.
    async fn all_in(self, statement: &Statement<'_>) -> Result<()> {
        let mut late = self.first_look()?;
        until(|| self.look(&mut late).then_some(())).await;
        self.verdict(late, statement)
    }

    #[inline]
    fn wake_all(self) -> Result<()> {
        let attachment = &self.seat.hub.context.attachment;
        for (index, neighbour) in self.table.neighbours.iter().enumerate() {
            if index != self.seat.index {
                attachment.neighbour(neighbour.position)?.control().bell.0.nudge(Interest::EVENT);
            }
        }
        Ok(())
    }

    /// The call in which member `late` is finishing without having arrived. The world is where ranks
    /// finish, so there they meet in a dispute instead.
    #[inline]
    fn deserter(self, late: usize) -> Option<Text<40>> {
        let position =
            (self.seat.id != TeamId::WORLD).then(|| self.table.neighbours[late].position)?;
        self.seat.hub.desks.farewell(position).filter(|_| !self.has_arrived(late))
    }

    #[cold]
    fn desertion(self, late: usize, statement: &Statement) -> Error {
        let Seat { hub, id: team, .. } = self.seat;
        let waiter = (hub.context.rank(), Text::new(statement.request.call.name));
        let deserter = (self.seat.rank(late), self.deserter(late).unwrap_or(Text::new("finish")));
        hub.context.abort(1, &MemberLeft { team: *team, waiter, leaver: deserter }.to_string())
    }

    /// The heading of a member that has arrived.
    #[inline]
    fn heading(self, index: usize) -> &'a Heading {
        // SAFETY: its owner does not write it again before this member has entered the next round.
        unsafe { &*self.of(index).heading.get() }
    }

    #[inline]
    fn data(self, index: usize) -> *const u8 {
        self.of(index).data.get().cast()
    }

    #[cold]
    fn dispute(self) -> Error {
        let differs = |&index: &usize| !self.heading(index).terms.agree(&self.heading(0).terms);
        let rival = (0..self.size()).find(differs).unwrap_or(0);
        let claim = |index| {
            // SAFETY: as for the heading.
            let (name, note) = unsafe { self.of(index).texts.get().read() };
            let signature = Signature { terms: self.heading(index).terms, name, note };
            Caller { rank: self.seat.rank(index), index: index as u32, signature }
        };
        Error::Mismatch(Mismatch([0, rival].map(claim)).to_string())
    }

    /// # Safety
    /// The round's destination must be valid, and its parts must lie in the posts.
    #[inline]
    pub unsafe fn deliver_short(self, statement: &Statement, round: &Round) {
        let Round { mode, len, dest, .. } = *round;
        if len == 0 || dest.is_null() {
            return;
        }
        // SAFETY: members that agree have posted parts that lie inside the result.
        unsafe {
            match mode.kernel(&statement.terms) {
                Some(kernel) if mode == Mode::Reduce => {
                    fold(kernel, dest, (0..self.size()).map(|index| self.data(index)), len);
                }
                _ if mode == Mode::Spread && round.part_len > 0 => copy(round.part, dest, len),
                _ => (0..self.size()).for_each(|index| {
                    let &Heading { part_at, part_len, .. } = self.heading(index);
                    copy(self.data(index), dest.add(part_at as usize), part_len as usize);
                }),
            }
        }
    }

    /// The address of `len` bytes at a location that member `index` has posted, and what keeps it valid.
    fn visit(
        self,
        index: usize,
        which: usize,
        len: usize,
    ) -> Result<Option<(*mut u8, Arc<Window>)>> {
        // SAFETY: the post is whole, and any bits are spots.
        let location = unsafe { self.data(index).cast::<Spots>().read_unaligned() }[which];
        if location.segment == SegmentId::QUEUE {
            return Ok(None);
        }
        let rank: Rank = self.seat.rank(index);
        let window = self.seat.hub.window(rank, location.segment)?;
        let start = window.at(location.offset as usize).mapped_bytes("a collective", len)?.as_ptr();
        Ok(Some((start, window)))
    }

    /// Copies every part to the destination, and returns whether any lay outside the posts.
    ///
    /// # Safety
    /// The round's memory must be valid.
    unsafe fn fetch_parts(self, round: &Round) -> Result<bool> {
        let mut visited = false;
        for index in (self.seat.index..self.size()).chain(0..self.seat.index) {
            let &Heading { part_at, part_len, .. } = self.heading(index);
            let (len, long) = (part_len as usize, part_len as usize > MAX_POSTED);
            visited |= long;
            if !round.dest.is_null() {
                let own = index == self.seat.index;
                let visit = if long && !own { self.visit(index, 0, len)? } else { None };
                let near = if own { round.part } else { self.data(index) };
                let from = visit.as_ref().map_or(near, |(start, _)| start.cast_const());
                // SAFETY: members that agree have parts that lie inside the result.
                unsafe { copy(from, round.dest.add(part_at as usize), len) };
            }
        }
        Ok(visited)
    }

    /// Reduces this member's slice of all sources, and writes it to all destinations. Each byte is
    /// thus read once and written once, and the members share the work evenly.
    fn reduce_slice(self, kernel: Kernel, len: usize) -> Result<()> {
        /// Small enough to stay in the first-level cache.
        const BLOCK: usize = 4096;
        #[repr(align(64))]
        struct Buffer(MaybeUninit<[u8; BLOCK]>);

        let step = len.div_ceil(self.size()).next_multiple_of(BLOCK);
        let slice = len.min(step * self.seat.index)..len.min(step * (self.seat.index + 1));
        if slice.is_empty() {
            return Ok(());
        }
        let all = |which| -> Result<Vec<_>> {
            (0..self.size()).filter_map(|index| self.visit(index, which, len).transpose()).collect()
        };
        let (sources, dests) = (all(0)?, all(1)?);
        let mut buffer = Buffer(MaybeUninit::uninit());
        let sum = buffer.0.as_mut_ptr().cast::<u8>();
        for at in slice.clone().step_by(BLOCK) {
            let len = BLOCK.min(slice.end - at);
            // SAFETY: `visit` has checked every source and destination for the whole length.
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
    // SAFETY: the contract is the same.
    unsafe {
        let combined = parts.reduce(|left, right| {
            kernel.combine(out, left, right, len);
            out
        });
        combined.into_iter().for_each(|result| copy(result, out, len));
    }
}
