//! A context's commands in one queue: how they are counted and flushed.
//!
//! One link carries a lane to each node, so a lane keeps its order. Nothing orders two lanes but
//! a wait for the answer of the target's daemon.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use weft_proto::wire::record::{Header, Order, Ping, ReplyTo};
use weft_proto::{Node, Rank};

use super::Attachment;
use super::commands::CommandQueue;
use super::outstanding::{OnNode, Outstanding};
use super::queues::Queue;
use super::request::{Destination, Entry, Request, Reservation};
use super::submit::CommandSlot;
use super::tracker::Tracker;
use crate::Result;

pub(crate) struct Lane {
    pub queue: Arc<Queue>,
    /// Its index among the queue's lanes.
    key: usize,
    /// False if nothing is outstanding, which spares a quiet the queue's lock.
    is_busy: AtomicBool,
}

/// Which of a lane's operations something has to follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Earlier {
    Writes,
    All,
}

impl Lane {
    pub fn new(queue: &Arc<Queue>) -> Self {
        let key = queue.commands.lock().lanes.insert(Outstanding::default());
        Self { queue: queue.clone(), key, is_busy: AtomicBool::new(false) }
    }

    /// Forgets a lane that has nothing outstanding.
    pub fn close(&self) {
        self.queue.commands.lock().lanes.remove(self.key);
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.is_busy.load(Ordering::Acquire)
    }

    /// What it has under way, given its locked queue.
    #[inline]
    pub fn outstanding<'a>(&self, commands: &'a mut CommandQueue) -> &'a mut Outstanding {
        &mut commands.lanes[self.key]
    }

    #[inline]
    fn counts<'a>(&self, slot: &'a mut CommandSlot, node: Node) -> &'a mut OnNode {
        self.is_busy.store(true, Ordering::Relaxed);
        self.outstanding(slot).on(node)
    }

    /// Counts a write in a record, which gets no answer.
    #[inline(always)]
    pub fn count_record(&self, slot: &mut CommandSlot, node: Node) {
        let counts = self.counts(slot, node);
        (counts.unconfirmed, counts.has_records) = (true, true);
    }

    /// Counts a bulk write, whose arrival nothing will report.
    #[inline]
    pub fn count_write(&self, slot: &mut CommandSlot, node: Node) {
        let counts = self.counts(slot, node);
        (counts.unconfirmed, counts.has_bulk_writes) = (true, true);
    }

    /// Counts a request, of which `accumulated` bytes are an accumulate.
    #[inline(always)]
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

    /// What a bulk transfer to `node` has to follow, if the lane `is_ordered` or has had a fence.
    pub fn order(&self, commands: &mut CommandQueue, node: Node, is_ordered: bool) -> Order {
        let outstanding = self.outstanding(commands);
        match (is_ordered || outstanding.fenced, outstanding.on(node).has_records) {
            (false, _) => Order::Any,
            (true, false) => Order::AfterTransfers,
            (true, true) => Order::AfterRecords,
        }
    }

    /// Keeps `tracker` unfinished until every command to `node` so far has completed.
    pub fn flush_to(&self, attachment: &Attachment, node: Node, tracker: &Tracker) -> Result<()> {
        attachment.flush(&self.queue, self.key, node, tracker)
    }

    /// As [`Self::flush_to`], for the nodes that are `chosen`. Returns whether there were any.
    pub fn flush_where(
        &self,
        attachment: &Attachment,
        tracker: &Tracker,
        chosen: impl Fn(Node, &OnNode) -> bool,
    ) -> Result<bool> {
        if !self.is_busy() {
            return Ok(false);
        }
        let mut commands = self.queue.commands.lock();
        let outstanding = self.outstanding(&mut commands);
        let nodes: Vec<_> = outstanding
            .busy_nodes()
            .filter(|&(node, it)| chosen(node, it))
            .map(|it| it.0)
            .collect();
        self.is_busy.store(!outstanding.is_idle(), Ordering::Release);
        drop(commands);
        nodes.iter().try_for_each(|&node| self.flush_to(attachment, node, tracker))?;
        Ok(!nodes.is_empty())
    }
}

impl Earlier {
    /// Whether a lane with these `counts` has such operations.
    pub fn are_in(self, counts: &OnNode) -> bool {
        self == Self::All || counts.has_records || counts.has_bulk_writes
    }
}

#[inline(always)]
fn count_request(
    slot: &mut CommandSlot,
    lane: usize,
    node: Node,
    request: Request,
    accumulated: usize,
) -> ReplyTo {
    let counts = slot.lanes[lane].on(node);
    // An answer from the target's daemon confirms all earlier writes. That of a bulk transfer may
    // come from this node's daemon instead.
    counts.unconfirmed &= !matches!(request.reservation, Reservation::Answer(_));
    let entry = Some(Entry { lane, node, number: counts.asked(), accumulated });
    slot.expect(Request { entry, ..request })
}

impl Attachment {
    fn flush(&self, queue: &Queue, lane: usize, node: Node, tracker: &Tracker) -> Result<()> {
        let header = Header::new::<Ping>(self.roster.ranks_on(node)[0], 0);
        let mut slot = self.reserve_when(queue, header, Some(Reservation::Answer(0)), |_| true)?;
        // Only a flush of all lanes can find one that has been closed, and so has completed.
        let Some(counts) = slot.lanes.get_mut(lane).map(|it| it.on(node)) else {
            return Ok(());
        };
        if counts.unconfirmed {
            let ping = Request::new(Reservation::Answer(0), Destination::None, None);
            let reply = count_request(&mut slot, lane, node, ping, 0);
            slot.lanes[lane].on(node).watch(tracker);
            slot.send(&Ping { reply }, |_| {});
        } else {
            counts.watch(tracker);
        }
        Ok(())
    }

    pub fn quiet_all_contexts(&self) -> Result<()> {
        self.quiet_where(|_, _, _| true)
    }

    /// Waits until a message to `rank` cannot overtake a write of any context.
    pub fn precede_message(&self, rank: Rank) -> Result<()> {
        if !self.queues.has_added() {
            return Ok(());
        }
        let (target, carrier) = (self.node_of(rank)?, self.message_queue(rank).1);
        self.quiet_where(|queue, node, counts| {
            node == target && !Arc::ptr_eq(queue, carrier) && Earlier::Writes.are_in(counts)
        })
    }

    fn quiet_where(&self, chosen: impl Fn(&Arc<Queue>, Node, &OnNode) -> bool) -> Result<()> {
        let (mut busy, tracker) = (Vec::new(), Tracker::new());
        for queue in self.queues.iter() {
            for (key, lane) in &mut queue.commands.lock().lanes {
                let nodes = lane.busy_nodes().filter(|&(node, it)| chosen(queue, node, it));
                busy.extend(nodes.map(|(node, _)| (queue, key, node)));
            }
        }
        busy.into_iter()
            .try_for_each(|(queue, lane, node)| self.flush(queue, lane, node, &tracker))?;
        self.wait_for_answers(&tracker)
    }
}
