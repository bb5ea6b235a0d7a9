//! Contexts: streams of operations, with their ordering and completion.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use weft_proto::shm::bell::Interest;
use weft_proto::wire::record::{Header, Ping, ReplyTo};
use weft_proto::{Node, Rank, Roster};

use crate::attachment::Attachment;
use crate::rma::ledger::{Account, Ledger};
use crate::rma::port::{Admitted, Entry, Hold, Landing, Request};
use crate::{Error, Result, Tracker};

/// A stream of operations, which is fenced and quieted apart from all others.
///
/// Operations may take effect in any order, unless a [`fence`](Self::fence) lies between them. Fence
/// and quiet cover every thread that uses the context. Dropping a context quiets it.
pub struct Context {
    pub(crate) attachment: Arc<Attachment>,
    ledger: usize,
    /// False if the ledger is known to be settled, which spares a quiet the port's lock.
    unsettled: AtomicBool,
    ordered: bool,
}

impl Context {
    pub(crate) fn new(attachment: Arc<Attachment>, ordered: bool) -> Self {
        let ledger = attachment.port.lock().ledgers.insert(Ledger::default());
        Self { attachment, ledger, unsettled: AtomicBool::new(false), ordered }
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
        let mut port = self.attachment.port.lock();
        let ledger = &mut port.ledgers[self.ledger];
        ledger.fenced = true;
        let accumulating = ledger.is_accumulating();
        drop(port);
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
        let mut port = self.attachment.port.lock();
        let nodes = port.ledgers[self.ledger].unsettled().to_vec();
        self.unsettled.store(!nodes.is_empty(), Ordering::Release);
        drop(port);
        self.check()?;
        nodes.into_iter().try_for_each(|node| self.attachment.flush(self.ledger, node, tracker))
    }

    /// As [`flush`](Self::flush), for the operations on `rank` and its node alone.
    pub fn flush_to(&self, rank: Rank, tracker: &Tracker) -> Result<()> {
        match self.attachment.node_of(rank)? {
            node if node == self.node() => {
                fence(Ordering::SeqCst);
                self.check()
            }
            node => self.attachment.flush(self.ledger, node, tracker),
        }
    }

    /// Admits a command for `node` that must not overtake what this context has ordered before it.
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        node: Node,
        header: Header,
        hold: Option<Hold>,
    ) -> Result<Admitted<'_>> {
        if self.ordered {
            self.await_accumulates(node)?;
        }
        self.attachment.admit(header, hold)
    }

    fn await_accumulates(&self, node: Node) -> Result<()> {
        let mut port = self.attachment.port.lock();
        let account = port.ledgers[self.ledger].account(node);
        if account.accumulating == 0 {
            return Ok(());
        }
        let tracker = Tracker::new();
        account.watch(&tracker);
        drop(port);
        self.attachment.wait_quietly(Interest::EVENT, || tracker.is_done().then_some(()))
    }

    /// Admits an accumulate for `node` once fewer than `window` bytes of them are unanswered.
    pub(crate) fn admit_accumulate(
        &self,
        node: Node,
        header: Header,
        window: usize,
    ) -> Result<Admitted<'_>> {
        self.attachment.admit_when(header, Some(Hold::Answer(0)), |port| {
            port.ledgers[self.ledger].account(node).accumulating < window
        })
    }

    /// Whether a write or read has to wait until the target has run the records before it.
    pub(crate) fn must_follow(&self, port: &Admitted) -> bool {
        self.ordered || port.ledgers[self.ledger].fenced
    }

    #[inline]
    fn account<'a>(&self, port: &'a mut Admitted, node: Node) -> &'a mut Account {
        self.unsettled.store(true, Ordering::Relaxed);
        port.ledgers[self.ledger].account(node)
    }

    /// Enters a write whose arrival nothing will report.
    #[inline]
    pub(crate) fn enter_write(&self, port: &mut Admitted, node: Node) {
        self.account(port, node).unconfirmed = true;
    }

    /// Enters a request, of which `accumulated` bytes are an accumulate.
    #[inline]
    pub(crate) fn enter_request(
        &self,
        port: &mut Admitted,
        node: Node,
        request: Request,
        accumulated: usize,
    ) -> ReplyTo {
        self.account(port, node).accumulating += accumulated;
        enter_request(port, self.ledger, node, request, accumulated)
    }
}

#[inline]
fn enter_request(
    port: &mut Admitted,
    ledger: usize,
    node: Node,
    request: Request,
    accumulated: usize,
) -> ReplyTo {
    let account = port.ledgers[ledger].account(node);
    // An answer from the target's daemon vouches for all earlier writes. A bulk's may not be one.
    account.unconfirmed &= !matches!(request.hold, Hold::Answer(_));
    let entry = Some(Entry { ledger, node, number: account.asked(), accumulated });
    port.expect(Request { entry, ..request })
}

impl Attachment {
    fn flush(&self, ledger: usize, node: Node, tracker: &Tracker) -> Result<()> {
        let (header, hold) =
            (Header::new::<Ping>(self.roster.ranks_on(node)[0], 0), Hold::Answer(0));
        let mut port = self.admit(header, Some(hold))?;
        // Only a flush of all contexts can meet one that has been dropped, and so quieted.
        let Some(account) = port.ledgers.get_mut(ledger).map(|ledger| ledger.account(node)) else {
            return Ok(());
        };
        if account.unconfirmed {
            let ping = Request::new(hold, Landing::Nowhere, None);
            let reply = enter_request(&mut port, ledger, node, ping, 0);
            port.ledgers[ledger].account(node).watch(tracker);
            port.send(&Ping { reply }, |_| {});
        } else {
            account.watch(tracker);
        }
        Ok(())
    }

    pub fn quiet_all_contexts(&self) -> Result<()> {
        self.quiet_ledgers(|_| true)
    }

    fn quiet_ledgers(&self, chosen: impl Fn(usize) -> bool) -> Result<()> {
        let mut unsettled = Vec::new();
        for (key, ledger) in self.port.lock().ledgers.iter_mut().filter(|(key, _)| chosen(*key)) {
            unsettled.extend(ledger.unsettled().iter().map(|&node| (key, node)));
        }
        let tracker = Tracker::new();
        unsettled.into_iter().try_for_each(|(ledger, node)| self.flush(ledger, node, &tracker))?;
        self.wait_quietly(Interest::EVENT, || tracker.is_done().then_some(()))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if *self.unsettled.get_mut() {
            // It fails only when the job has ended, and then no answer looks for the ledger.
            let _ = self.attachment.quiet_ledgers(|ledger| ledger == self.ledger);
        }
        self.attachment.port.lock().ledgers.remove(self.ledger);
    }
}
