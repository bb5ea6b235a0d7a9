//! Contexts: streams of operations, with their ordering and completion.

pub(crate) mod pending;
pub(crate) mod progress;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use weft_proto::wire::record::{Header, Ping, ReplyTo};
use weft_proto::{Node, Rank, Roster};

use crate::attachment::Attachment;
use crate::attachment::outstanding::{OnNode, Outstanding};
use crate::attachment::request::{Destination, Entry, Request, Reservation};
use crate::attachment::submit::CommandSlot;
use crate::{Error, Result, Tracker};

/// A stream of operations, which is fenced and quieted apart from all others.
///
/// Operations may take effect in any order, unless a [`fence`](Self::fence) lies between them. Fence
/// and quiet cover every thread that uses the context. Dropping a context quiets it.
pub struct Context {
    pub(crate) attachment: Arc<Attachment>,
    /// Its index among the command queue's contexts.
    key: usize,
    /// False if it is known to be settled, which spares a quiet the command queue's lock.
    unsettled: AtomicBool,
    ordered: bool,
}

impl Context {
    pub(crate) fn new(attachment: Arc<Attachment>, ordered: bool) -> Self {
        let key = attachment.commands.lock().contexts.insert(Outstanding::default());
        Self { attachment, key, unsettled: AtomicBool::new(false), ordered }
    }

    /// Makes another context.
    pub fn new_context(&self) -> Self {
        Self::new(self.attachment.clone(), false)
    }

    /// Makes a context on which every operation takes effect after the earlier puts, atomics and
    /// accumulates on its target, with no fence. Only accumulates may overtake each other.
    pub fn new_ordered_context(&self) -> Self {
        Self::new(self.attachment.clone(), true)
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.attachment.rank
    }

    /// The number of ranks in the job.
    #[inline]
    pub fn size(&self) -> usize {
        self.attachment.roster.size()
    }

    /// Every rank of the job, in order.
    pub fn ranks(&self) -> impl DoubleEndedIterator<Item = Rank> + ExactSizeIterator + use<> {
        (0..self.size() as u32).map(Rank)
    }

    /// This process's node.
    #[inline]
    pub fn node(&self) -> Node {
        self.attachment.node
    }

    /// Which node each rank lives on.
    #[inline]
    pub fn roster(&self) -> &Roster {
        &self.attachment.roster
    }

    /// The fabric between the job's nodes, `verbs` or `tcp`; none if it has one node.
    pub fn fabric(&self) -> Option<&str> {
        Some(self.attachment.welcome.fabric.as_str()).filter(|name| !name.is_empty())
    }

    /// Fails if the job has ended.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.attachment.check()
    }

    /// Ends the job for every rank, with an exit `status` and a `reason`, which may be empty.
    /// Returns the error that calls give from now on.
    pub fn abort(&self, status: i32, reason: &str) -> Error {
        self.attachment.abort(status, reason)
    }

    /// Makes the puts, atomics and accumulates so far take effect on their targets before any later
    /// operation on the same target does.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        fence(Ordering::Release);
        if self.unsettled.load(Ordering::Relaxed) { self.fence_links() } else { self.check() }
    }

    fn fence_links(&self) -> Result<()> {
        let mut slot = self.attachment.commands.lock();
        let context = &mut slot.contexts[self.key];
        context.fenced = true;
        let accumulating = context.is_accumulating();
        drop(slot);
        // A link keeps the order of everything but an accumulate that meets a held lock.
        if accumulating { self.quiet() } else { self.check() }
    }

    /// Waits until every operation so far has taken effect, and every get has arrived.
    #[inline]
    pub fn quiet(&self) -> Result<()> {
        fence(Ordering::SeqCst);
        if self.unsettled.load(Ordering::Acquire) { self.quiet_links() } else { self.check() }
    }

    fn quiet_links(&self) -> Result<()> {
        let tracker = Tracker::new();
        self.flush(&tracker)?;
        self.wait(&tracker)
    }

    /// Starts a [`quiet`](Self::quiet), which is over when `tracker` is done.
    pub fn flush(&self, tracker: &Tracker) -> Result<()> {
        fence(Ordering::SeqCst);
        let mut slot = self.attachment.commands.lock();
        let nodes = slot.contexts[self.key].unsettled().to_vec();
        self.unsettled.store(!nodes.is_empty(), Ordering::Release);
        drop(slot);
        self.check()?;
        nodes.into_iter().try_for_each(|node| self.attachment.flush(self.key, node, tracker))
    }

    /// As [`flush`](Self::flush), for the operations on `rank` and its node alone.
    pub fn flush_to(&self, rank: Rank, tracker: &Tracker) -> Result<()> {
        match self.attachment.node_of(rank)? {
            node if node == self.node() => {
                fence(Ordering::SeqCst);
                self.check()
            }
            node => self.attachment.flush(self.key, node, tracker),
        }
    }

    /// Reserves a slot for a command for `node` that must not overtake what this context has ordered before it.
    #[inline(always)]
    pub(crate) fn reserve(
        &self,
        node: Node,
        header: Header,
        reservation: Option<Reservation>,
    ) -> Result<CommandSlot<'_>> {
        if self.ordered {
            self.await_accumulates(node)?;
        }
        self.attachment.reserve(header, reservation)
    }

    fn await_accumulates(&self, node: Node) -> Result<()> {
        let mut slot = self.attachment.commands.lock();
        let counts = slot.contexts[self.key].on(node);
        if counts.accumulating == 0 {
            return Ok(());
        }
        let tracker = Tracker::new();
        counts.watch(&tracker);
        drop(slot);
        self.attachment.wait_for_answers(&tracker)
    }

    /// Reserves a slot for an accumulate for `node` once fewer than `window` bytes of them are unanswered.
    pub(crate) fn reserve_accumulate(
        &self,
        node: Node,
        header: Header,
        window: usize,
    ) -> Result<CommandSlot<'_>> {
        self.attachment.reserve_when(header, Some(Reservation::Answer(0)), |slot| {
            slot.contexts[self.key].on(node).accumulating < window
        })
    }

    /// Whether a write or read has to wait until the target has run the records before it.
    pub(crate) fn must_follow(&self, slot: &CommandSlot) -> bool {
        self.ordered || slot.contexts[self.key].fenced
    }

    #[inline]
    fn on<'a>(&self, slot: &'a mut CommandSlot, node: Node) -> &'a mut OnNode {
        self.unsettled.store(true, Ordering::Relaxed);
        slot.contexts[self.key].on(node)
    }

    /// Counts a write whose arrival nothing will report.
    #[inline]
    pub(crate) fn count_write(&self, slot: &mut CommandSlot, node: Node) {
        self.on(slot, node).unconfirmed = true;
    }

    /// Counts a request, of which `accumulated` bytes are an accumulate.
    #[inline]
    pub(crate) fn count_request(
        &self,
        slot: &mut CommandSlot,
        node: Node,
        request: Request,
        accumulated: usize,
    ) -> ReplyTo {
        self.on(slot, node).accumulating += accumulated;
        count_request(slot, self.key, node, request, accumulated)
    }
}

#[inline]
fn count_request(
    slot: &mut CommandSlot,
    context: usize,
    node: Node,
    request: Request,
    accumulated: usize,
) -> ReplyTo {
    let counts = slot.contexts[context].on(node);
    // An answer from the target's daemon vouches for all earlier writes. A bulk's may not be one.
    counts.unconfirmed &= !matches!(request.reservation, Reservation::Answer(_));
    let entry = Some(Entry { context, node, number: counts.asked(), accumulated });
    slot.expect(Request { entry, ..request })
}

impl Attachment {
    fn flush(&self, context: usize, node: Node, tracker: &Tracker) -> Result<()> {
        let (header, reservation) =
            (Header::new::<Ping>(self.roster.ranks_on(node)[0], 0), Reservation::Answer(0));
        let mut slot = self.reserve(header, Some(reservation))?;
        // Only a flush of all contexts can meet one that has been dropped, and so quieted.
        let Some(counts) = slot.contexts.get_mut(context).map(|context| context.on(node)) else {
            return Ok(());
        };
        if counts.unconfirmed {
            let ping = Request::new(reservation, Destination::None, None);
            let reply = count_request(&mut slot, context, node, ping, 0);
            slot.contexts[context].on(node).watch(tracker);
            slot.send(&Ping { reply }, |_| {});
        } else {
            counts.watch(tracker);
        }
        Ok(())
    }

    pub fn quiet_all_contexts(&self) -> Result<()> {
        self.quiet_chosen(|_| true)
    }

    fn quiet_chosen(&self, chosen: impl Fn(usize) -> bool) -> Result<()> {
        let mut unsettled = Vec::new();
        for (key, context) in
            self.commands.lock().contexts.iter_mut().filter(|(key, _)| chosen(*key))
        {
            unsettled.extend(context.unsettled().iter().map(|&node| (key, node)));
        }
        let tracker = Tracker::new();
        unsettled
            .into_iter()
            .try_for_each(|(context, node)| self.flush(context, node, &tracker))?;
        self.wait_for_answers(&tracker)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if *self.unsettled.get_mut() {
            // It fails only when the job has ended, and then no answer looks for the ledger.
            let _ = self.attachment.quiet_chosen(|context| context == self.key);
        }
        self.attachment.commands.lock().contexts.remove(self.key);
    }
}
