//! Contexts: streams of operations, with their ordering and completion.

pub(crate) mod pending;
pub(crate) mod progress;

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use weft_proto::{Node, Rank, Roster};

use crate::attachment::Attachment;
use crate::attachment::stream::{Kind, Stream};
use crate::profile::{self, measured};
use crate::{Error, Result, Tracker};

/// A stream of operations, which is fenced and quieted apart from all others.
///
/// Operations may take effect in any order, unless a [`fence`](Self::fence) lies between them. Fence
/// and quiet cover every thread that uses the context. Dropping a context quiets it.
pub struct Context {
    pub(crate) attachment: Arc<Attachment>,
    pub(crate) stream: Stream,
}

impl Context {
    pub(crate) fn new(attachment: Arc<Attachment>, kind: Kind) -> Self {
        Self { stream: Stream::new(attachment.clone(), kind), attachment }
    }

    /// Makes another context. Threads that each use contexts of their own share no command queue.
    pub fn new_context(&self) -> Self {
        Self::new(self.attachment.clone(), Kind::Plain)
    }

    /// Makes a context on which every operation takes effect after the earlier puts, atomics and
    /// accumulates on its target, as if a [`fence`](Self::fence) lay between them. Only accumulates
    /// may overtake each other.
    pub fn new_ordered_context(&self) -> Self {
        Self::new(self.attachment.clone(), Kind::Ordered)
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

    /// Whether the processor's fence is all that a [`fence`](Self::fence) or a [`quiet`](Self::quiet)
    /// needs: the context has never reached another node, the job runs, and no profile counts calls.
    #[doc(hidden)]
    #[inline(always)]
    pub fn stays_on_node(&self) -> bool {
        self.stream.is_unused() && !self.attachment.is_over() && !profile::is_on()
    }

    /// Makes the puts, atomics and accumulates so far take effect on their targets before any later
    /// operation on the same target does. On this node, only a [`quiet`](Self::quiet) also holds
    /// back a later get or load of other bytes.
    #[inline]
    #[track_caller]
    pub fn fence(&self) -> Result<()> {
        measured!("fence", {
            fence(Ordering::Release);
            if self.stream.is_busy() { self.fence_links() } else { self.check() }
        })
    }

    fn fence_links(&self) -> Result<()> {
        if self.stream.fence()? { self.check() } else { self.quiet() }
    }

    /// Waits until every operation so far has taken effect, and every get has arrived.
    #[inline]
    #[track_caller]
    pub fn quiet(&self) -> Result<()> {
        measured!("quiet", {
            fence(Ordering::SeqCst);
            if self.stream.is_busy() { self.quiet_links() } else { self.check() }
        })
    }

    fn quiet_links(&self) -> Result<()> {
        let tracker = Tracker::new();
        self.flush(&tracker)?;
        self.wait(&tracker)
    }

    /// Starts a [`quiet`](Self::quiet), which is over when `tracker` is done.
    pub fn flush(&self, tracker: &Tracker) -> Result<()> {
        fence(Ordering::SeqCst);
        self.stream.flush(tracker)
    }

    /// As [`flush`](Self::flush), for the operations on `rank` and its node alone.
    pub fn flush_to(&self, rank: Rank, tracker: &Tracker) -> Result<()> {
        match self.attachment.node_of(rank)? {
            node if node == self.node() => {
                fence(Ordering::SeqCst);
                self.check()
            }
            node => self.stream.flush_to(node, tracker),
        }
    }
}
