//! What a context sends to other nodes: how it is counted, kept in order and flushed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use weft_proto::wire::record::{Body, Header, Order, Ping, ReplyTo};
use weft_proto::{Node, Rank};

use super::Attachment;
use super::commands::CommandQueue;
use super::outstanding::{OnNode, Outstanding};
use super::request::{Destination, Entry, Request, Reservation};
use super::submit::CommandSlot;
use super::tracker::Tracker;
use crate::Result;

/// One context's commands. Dropping it waits until they have completed.
pub(crate) struct Stream {
    pub attachment: Arc<Attachment>,
    /// Its index among the command queue's streams.
    key: usize,
    /// False if nothing is outstanding, which spares a quiet the command queue's lock.
    pub is_busy: AtomicBool,
    /// Whether every operation behaves as if a fence came before it.
    pub is_ordered: bool,
}

/// What a short transfer to one node would meet now. Other threads may change it, so it only chooses
/// between a record and a bulk transfer, both of which are correct.
pub(crate) struct Prospect {
    /// Whether a bulk transfer would have to wait until the target has run earlier records.
    pub follows_records: bool,
    /// Whether no other request of the context awaits an answer.
    pub is_alone: bool,
    /// Whether a transfer through the staging area would find room.
    pub can_stage: bool,
}

impl Stream {
    pub fn new(attachment: Arc<Attachment>, is_ordered: bool) -> Self {
        let key = attachment.commands.lock().streams.insert(Outstanding::default());
        Self { attachment, key, is_busy: AtomicBool::new(false), is_ordered }
    }

    /// Sends a write that gets no answer to `rank` on `node`. `fill` writes its `len` bytes of tail.
    #[inline(always)]
    pub fn send_write<B: Body>(
        &self,
        (node, rank): (Node, Rank),
        body: impl FnOnce() -> B,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let mut slot = self.reserve(node, Header::new::<B>(rank, len), None)?;
        let counts = self.counts(&mut slot, node);
        (counts.unconfirmed, counts.has_records) = (true, true);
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
        let answer = Reservation::Answer(len);
        let mut slot = self.reserve(node, Header::new::<B>(rank, tail.len()), Some(answer))?;
        let request = Request::new(answer, destination, tracker);
        let reply = self.count_request(&mut slot, node, request, 0);
        slot.send(&body(reply), |room| room[..tail.len()].copy_from_slice(tail));
        Ok(())
    }

    /// Reserves a slot for a command to `node` that must not overtake what is ordered before it.
    #[inline(always)]
    pub fn reserve(
        &self,
        node: Node,
        header: Header,
        reservation: Option<Reservation>,
    ) -> Result<CommandSlot<'_>> {
        if self.is_ordered {
            self.await_accumulates(node)?;
        }
        self.attachment.reserve(header, reservation)
    }

    fn await_accumulates(&self, node: Node) -> Result<()> {
        let mut commands = self.attachment.commands.lock();
        let counts = commands.streams[self.key].on(node);
        if counts.accumulating == 0 {
            return Ok(());
        }
        let tracker = Tracker::new();
        counts.watch(&tracker);
        drop(commands);
        self.attachment.wait_for_answers(&tracker)
    }

    /// Reserves a slot for an accumulate, once fewer than `window` bytes of them await `node`.
    pub fn reserve_accumulate(
        &self,
        node: Node,
        header: Header,
        window: usize,
    ) -> Result<CommandSlot<'_>> {
        self.attachment.reserve_when(header, Some(Reservation::Answer(0)), |commands| {
            commands.streams[self.key].on(node).accumulating < window
        })
    }

    /// What a bulk transfer to `node` has to follow.
    pub fn order(&self, commands: &mut CommandQueue, node: Node) -> Order {
        let outstanding = &mut commands.streams[self.key];
        match (self.is_ordered || outstanding.fenced, outstanding.on(node).has_records) {
            (false, _) => Order::Any,
            (true, false) => Order::AfterTransfers,
            (true, true) => Order::AfterRecords,
        }
    }

    pub fn prospect(&self, node: Node) -> Prospect {
        let mut commands = self.attachment.commands.lock();
        Prospect {
            follows_records: self.order(&mut commands, node) == Order::AfterRecords,
            is_alone: !commands.streams[self.key].on(node).awaits_answers(),
            can_stage: commands.can_reserve(Reservation::StagedBulk),
        }
    }

    #[inline]
    fn counts<'a>(&self, slot: &'a mut CommandSlot, node: Node) -> &'a mut OnNode {
        self.is_busy.store(true, Ordering::Relaxed);
        slot.streams[self.key].on(node)
    }

    /// Counts a bulk write, whose arrival nothing will report.
    #[inline]
    pub fn count_write(&self, slot: &mut CommandSlot, node: Node) {
        self.counts(slot, node).unconfirmed = true;
    }

    /// Counts a request, of which `accumulated` bytes are an accumulate.
    #[inline]
    pub fn count_request(
        &self,
        slot: &mut CommandSlot,
        node: Node,
        request: Request,
        accumulated: usize,
    ) -> ReplyTo {
        let counts = self.counts(slot, node);
        counts.accumulating += accumulated;
        counts.has_records |= matches!(request.reservation, Reservation::Answer(_));
        count_request(slot, self.key, node, request, accumulated)
    }

    /// Makes later commands follow the earlier ones. Returns false if that takes a quiet, since a
    /// link keeps the order of everything but an accumulate that meets a held lock.
    pub fn fence(&self) -> bool {
        let outstanding = &mut self.attachment.commands.lock().streams[self.key];
        outstanding.fenced = true;
        !outstanding.is_accumulating()
    }

    /// Keeps `tracker` unfinished until every command so far has completed.
    pub fn flush(&self, tracker: &Tracker) -> Result<()> {
        let mut commands = self.attachment.commands.lock();
        let nodes = commands.streams[self.key].busy_nodes().to_vec();
        self.is_busy.store(!nodes.is_empty(), Ordering::Release);
        drop(commands);
        self.attachment.check()?;
        nodes.into_iter().try_for_each(|node| self.flush_to(node, tracker))
    }

    /// As [`Self::flush`], for the commands to `node`.
    pub fn flush_to(&self, node: Node, tracker: &Tracker) -> Result<()> {
        self.attachment.flush(self.key, node, tracker)
    }
}

#[inline]
fn count_request(
    slot: &mut CommandSlot,
    stream: usize,
    node: Node,
    request: Request,
    accumulated: usize,
) -> ReplyTo {
    let counts = slot.streams[stream].on(node);
    // An answer from the target's daemon confirms all earlier writes. That of a bulk transfer may
    // come from this node's daemon instead.
    counts.unconfirmed &= !matches!(request.reservation, Reservation::Answer(_));
    let entry = Some(Entry { stream, node, number: counts.asked(), accumulated });
    slot.expect(Request { entry, ..request })
}

impl Attachment {
    fn flush(&self, stream: usize, node: Node, tracker: &Tracker) -> Result<()> {
        let header = Header::new::<Ping>(self.roster.ranks_on(node)[0], 0);
        let mut slot = self.reserve(header, Some(Reservation::Answer(0)))?;
        // Only a flush of all streams can find one that has been dropped, and so has completed.
        let Some(counts) = slot.streams.get_mut(stream).map(|it| it.on(node)) else {
            return Ok(());
        };
        if counts.unconfirmed {
            let ping = Request::new(Reservation::Answer(0), Destination::None, None);
            let reply = count_request(&mut slot, stream, node, ping, 0);
            slot.streams[stream].on(node).watch(tracker);
            slot.send(&Ping { reply }, |_| {});
        } else {
            counts.watch(tracker);
        }
        Ok(())
    }

    pub fn quiet_all_contexts(&self) -> Result<()> {
        self.quiet_streams(|_| true)
    }

    fn quiet_streams(&self, chosen: impl Fn(usize) -> bool) -> Result<()> {
        let (mut busy, tracker) = (Vec::new(), Tracker::new());
        for (key, it) in self.commands.lock().streams.iter_mut().filter(|(key, _)| chosen(*key)) {
            busy.extend(it.busy_nodes().iter().map(|&node| (key, node)));
        }
        busy.into_iter().try_for_each(|(stream, node)| self.flush(stream, node, &tracker))?;
        self.wait_for_answers(&tracker)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.attachment.is_inherited() {
            return;
        }
        if *self.is_busy.get_mut() {
            // It fails only when the job has ended, and then no answer looks for the stream.
            let _ = self.attachment.quiet_streams(|key| key == self.key);
        }
        self.attachment.commands.lock().streams.remove(self.key);
    }
}
