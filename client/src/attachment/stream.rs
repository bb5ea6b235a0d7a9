//! What a context sends to other nodes: its lanes, and the order between them.
//!
//! Most commands take the context's own lane. Side lanes, one on each shard, take the stripes of
//! long transfers and the payloads of long messages.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use weft_proto::shm::bell::Interest;
use weft_proto::wire::record::{Body, Gather, Header, Read, ReplyTo};
use weft_proto::{Node, Rank, ShardId};

use super::Attachment;
use super::lane::{Earlier, Lane};
use super::outstanding::OnNode;
use super::queues::Queue;
use super::request::{Destination, Request, Reservation};
use super::submit::CommandSlot;
use super::tracker::Tracker;
use crate::Result;

/// The bytes of accumulates that a context may have unanswered on one node. It bounds what that
/// node's daemon has to keep while a rank holds a lock.
const ACCUMULATE_WINDOW: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Any thread may use it, so it gets no queue of its own.
    Shared,
    Plain,
    Ordered,
}

/// One context's commands. Dropping it waits until they have completed.
pub(crate) struct Stream {
    pub attachment: Arc<Attachment>,
    /// Whether every operation behaves as if a fence came before it.
    pub is_ordered: bool,
    is_shared: bool,
    own: OnceLock<Lane>,
    /// By shard.
    side: OnceLock<Box<[OnceLock<Lane>]>>,
    /// Whether it has had a fence with operations outstanding.
    has_fenced: AtomicBool,
    /// Whether a call that should not block has had to wait for its stripes.
    pub stripes_have_stalled: AtomicBool,
    stripes_sent: AtomicUsize,
}

impl Stream {
    pub fn new(attachment: Arc<Attachment>, kind: Kind) -> Self {
        Self {
            is_ordered: kind == Kind::Ordered,
            is_shared: kind == Kind::Shared,
            own: OnceLock::new(),
            side: OnceLock::new(),
            has_fenced: AtomicBool::new(false),
            stripes_have_stalled: AtomicBool::new(false),
            // Neighbours begin on different shards.
            stripes_sent: AtomicUsize::new(attachment.queues.home().index()),
            attachment,
        }
    }

    /// Its own lane, in the queue that suits the first thread to need it.
    #[inline(always)]
    pub fn own(&self) -> &Lane {
        self.own.get_or_init(|| Lane::new(self.attachment.context_queue(self.is_shared)))
    }

    fn side_lane(&self, shard: ShardId, queue: &Arc<Queue>) -> &Lane {
        let sharding = self.attachment.queues.shards.sharding;
        let lanes = self.side.get_or_init(|| sharding.iter().map(|_| OnceLock::new()).collect());
        lanes[shard.index()].get_or_init(|| Lane::new(queue))
    }

    /// The lane for the next stripe; none if the job has no shard or no queue for one.
    pub fn next_stripe_lane(&self) -> Option<&Lane> {
        let sharding = self.attachment.queues.shards.sharding;
        let turn = self.stripes_sent.fetch_add(1, Relaxed).checked_rem(sharding.stripes)?;
        let shard = ShardId((sharding.width + turn) as u32);
        Some(self.side_lane(shard, self.attachment.stripe_queue(shard)?))
    }

    /// The lane that a message to `rank` cannot overtake.
    pub fn message_lane(&self, rank: Rank) -> &Lane {
        match self.attachment.message_queue(rank) {
            (_, queue) if Arc::ptr_eq(queue, &self.own().queue) => self.own(),
            (shard, queue) => self.side_lane(shard, queue),
        }
    }

    fn side_lanes(&self) -> impl Iterator<Item = &Lane> {
        self.side.get().into_iter().flatten().filter_map(OnceLock::get)
    }

    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.own.get().into_iter().chain(self.side_lanes())
    }

    /// Whether it has never sent a command.
    #[inline(always)]
    pub fn is_unused(&self) -> bool {
        self.own.get().is_none()
    }

    /// False if nothing is outstanding.
    #[inline]
    pub fn is_busy(&self) -> bool {
        // A side lane is made only after the own one.
        self.own.get().is_some_and(|own| own.is_busy() || self.has_busy_side_lane())
    }

    #[inline]
    fn has_busy_side_lane(&self) -> bool {
        self.side.get().is_some() && self.side_lanes().any(Lane::is_busy)
    }

    /// Completes the requests whose answers have come, and returns whether there were any.
    #[inline]
    pub fn take_answers(&self) -> bool {
        let attachment = &self.attachment;
        attachment.take_answers_for(self.own.get().map_or(&attachment.queues.first, |it| &it.queue))
    }

    fn wait_for_answers(&self, tracker: &Tracker) -> Result<()> {
        let is_done = || tracker.is_done().then_some(());
        self.attachment.wait(Interest::EVENT, is_done, || Ok(self.take_answers()))
    }

    /// Sends a write that gets no answer to `rank` on `node`. `fill` writes its `len` bytes of tail.
    #[inline(always)]
    pub fn send_write<B: Body>(
        &self,
        lane: &Lane,
        (node, rank): (Node, Rank),
        body: impl FnOnce() -> B,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let mut slot = self.reserve(lane, node, Header::new::<B>(rank, len), None)?;
        lane.count_record(&mut slot, node);
        slot.send(&body(), fill);
        Ok(())
    }

    /// Sends a request with `tail`, whose answer brings at most `len` bytes to `destination`.
    #[inline(always)]
    pub fn send_request<B: Body>(
        &self,
        (node, rank): (Node, Rank),
        body: impl FnOnce(ReplyTo) -> B,
        tail: &[u8],
        (destination, len): (Destination, usize),
        tracker: Option<&Tracker>,
    ) -> Result<()> {
        let (lane, answer) = (self.own(), Reservation::Answer(len));
        let mut slot =
            self.reserve(lane, node, Header::new::<B>(rank, tail.len()), Some(answer))?;
        let request = Request::new(answer, destination, tracker);
        let reply = lane.count_request(&mut slot, node, request, 0);
        slot.send(&body(reply), |room| room[..tail.len()].copy_from_slice(tail));
        Ok(())
    }

    /// Reserves a slot on `lane` for a command to `node` that must not overtake what is ordered
    /// before it.
    #[inline(always)]
    pub fn reserve<'a>(
        &'a self,
        lane: &'a Lane,
        node: Node,
        header: Header,
        reservation: Option<Reservation>,
    ) -> Result<CommandSlot<'a>> {
        if self.is_ordered {
            self.await_turn(lane, node, header)?;
        }
        self.attachment.reserve_when(&lane.queue, header, reservation, |_| true)
    }

    fn await_turn(&self, lane: &Lane, node: Node, header: Header) -> Result<()> {
        let reads = matches!(header.kind, Gather::KIND | Read::KIND);
        if self.side.get().is_some() {
            self.follow(Some(lane), node, if reads { Earlier::Writes } else { Earlier::All })?;
        }
        let mut commands = lane.queue.commands.lock();
        let counts = lane.outstanding(&mut commands).on(node);
        if counts.accumulating == 0 {
            return Ok(());
        }
        let tracker = Tracker::new();
        counts.watch(&tracker);
        drop(commands);
        self.wait_for_answers(&tracker)
    }

    /// Reserves a slot for an accumulate, once those that await `node` leave room in their window.
    pub fn reserve_accumulate(&self, node: Node, header: Header) -> Result<CommandSlot<'_>> {
        let lane = self.own();
        if self.is_ordered && self.has_busy_side_lane() {
            self.follow(Some(lane), node, Earlier::All)?;
        }
        self.attachment.reserve_when(&lane.queue, header, Some(Reservation::Answer(0)), |it| {
            lane.outstanding(it).on(node).accumulating < ACCUMULATE_WINDOW
        })
    }

    /// Waits until the `earlier` operations on `node` have taken effect, but for those on the lane
    /// that the caller will use `next`.
    pub fn follow(&self, next: Option<&Lane>, node: Node, earlier: Earlier) -> Result<()> {
        let others = self.lanes().filter(|&it| next.is_none_or(|next| !std::ptr::eq(it, next)));
        self.settle(others, |it, counts| it == node && earlier.are_in(counts)).map(drop)
    }

    /// Waits for the commands of `lanes` to the `chosen` nodes, and returns whether there were any.
    fn settle<'a>(
        &self,
        lanes: impl Iterator<Item = &'a Lane>,
        chosen: impl Fn(Node, &OnNode) -> bool,
    ) -> Result<bool> {
        let (mut tracker, mut any) = (None, false);
        for lane in lanes.filter(|it| it.is_busy()) {
            any |= lane.flush_where(&self.attachment, tracker.get_or_insert_default(), &chosen)?;
        }
        tracker.map_or(Ok(()), |it| self.wait_for_answers(&it)).map(|()| any)
    }

    /// Whether a fence may lie between an outstanding write to `node` and the next operation.
    pub fn has_fenced_writes(&self, node: Node) -> bool {
        let lane = self.own();
        let mut commands = lane.queue.commands.lock();
        let outstanding = lane.outstanding(&mut commands);
        outstanding.fenced && Earlier::Writes.are_in(outstanding.on(node))
    }

    /// Waits for the writes that a fence or the context's order puts before a message to `rank`.
    #[inline]
    pub fn precede_message(&self, rank: Rank) -> Result<()> {
        if (self.is_ordered || self.has_fenced.load(Relaxed)) && self.is_busy() {
            let node = self.attachment.node_of(rank)?;
            if self.is_ordered || self.has_fenced_writes(node) {
                self.follow(Some(self.message_lane(rank)), node, Earlier::Writes)?;
            }
        }
        Ok(())
    }

    /// Waits for the stripes of puts to `node`, in a call that `blocks` anyway or not.
    pub fn follow_stripes(&self, node: Node, blocks: bool) -> Result<()> {
        let Some(side) = self.side.get() else { return Ok(()) };
        let sharding = self.attachment.queues.shards.sharding;
        let lanes = side[sharding.width..].iter().filter_map(OnceLock::get);
        let waited =
            self.settle(lanes, |it, counts| it == node && Earlier::Writes.are_in(counts))?;
        if waited && !(blocks && sharding.stripes > 1) {
            self.stripes_have_stalled.store(true, Relaxed);
        }
        Ok(())
    }

    /// Makes later commands follow the earlier ones. Returns false if that takes a quiet, since a
    /// link keeps the order of everything but an accumulate that meets a held lock.
    pub fn fence(&self) -> Result<bool> {
        let own = self.own();
        if !self.has_fenced.load(Relaxed) {
            self.has_fenced.store(true, Relaxed);
        }
        if self.settle(self.side_lanes(), |_, it| Earlier::Writes.are_in(it))? {
            self.stripes_have_stalled.store(true, Relaxed);
        }
        let mut commands = own.queue.commands.lock();
        let outstanding = own.outstanding(&mut commands);
        outstanding.fenced = true;
        Ok(!outstanding.is_accumulating())
    }

    /// Keeps `tracker` unfinished until every command so far has completed.
    pub fn flush(&self, tracker: &Tracker) -> Result<()> {
        self.attachment.check()?;
        self.lanes()
            .try_for_each(|lane| lane.flush_where(&self.attachment, tracker, |_, _| true).map(drop))
    }

    /// As [`Self::flush`], for the commands to `node`.
    pub fn flush_to(&self, node: Node, tracker: &Tracker) -> Result<()> {
        self.attachment.check()?;
        let mut busy = self.lanes().filter(|lane| lane.is_busy());
        busy.try_for_each(|lane| lane.flush_to(&self.attachment, node, tracker))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.attachment.is_inherited() {
            return;
        }
        // It fails only when the job has ended, and then no answer looks for a lane.
        let _ = self.settle(self.lanes(), |_, _| true);
        self.lanes().for_each(Lane::close);
        self.own.get().inspect(|lane| self.attachment.queues.release(&lane.queue));
    }
}
