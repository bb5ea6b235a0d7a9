//! What a lane has under way to each other node, so that a flush knows what to wait for.
//!
//! A flush waits only for what came before it, so threads that keep a context busy cannot starve it.

use std::collections::VecDeque;

use weft_proto::Node;
use weft_proto::deque::PopFrontWhen;

use super::tracker::{InFlight, Tracker};

#[derive(Default)]
pub(crate) struct Outstanding {
    nodes: Vec<OnNode>,
    /// The nodes that may have something outstanding. Their counts are marked as listed.
    active: Vec<Node>,
    /// Whether there has been a fence since nothing was last outstanding.
    pub fenced: bool,
}

/// The operations of one lane on one node.
#[derive(Default)]
pub(crate) struct OnNode {
    listed: bool,
    /// Whether something was written that no answer on its way will confirm.
    pub unconfirmed: bool,
    /// Whether there may be records that the node's daemon has not run, as opposed to bulk transfers.
    pub has_records: bool,
    /// Whether there may be bulk writes that have not taken effect.
    pub has_bulk_writes: bool,
    /// The bytes of unanswered accumulates.
    pub accumulating: usize,
    /// The unanswered requests since the last flush.
    open: usize,
    /// For each waiting flush, the unanswered requests between it and the one before.
    flushes: VecDeque<(usize, InFlight)>,
    flushes_done: u64,
}

impl Outstanding {
    #[inline]
    pub fn on(&mut self, node: Node) -> &mut OnNode {
        if !self.nodes.get(node.index()).is_some_and(|counts| counts.listed) {
            self.list(node);
        }
        &mut self.nodes[node.index()]
    }

    fn list(&mut self, node: Node) {
        self.nodes.resize_with(self.nodes.len().max(node.index() + 1), OnNode::default);
        self.nodes[node.index()].listed = true;
        self.active.push(node);
    }

    /// The nodes on which something is unconfirmed or unanswered.
    pub fn busy_nodes(&mut self) -> impl Iterator<Item = (Node, &OnNode)> {
        self.active.retain(|node| {
            let counts = &mut self.nodes[node.index()];
            counts.listed = counts.unconfirmed || counts.awaits_answers();
            counts.listed
        });
        self.fenced &= !self.active.is_empty();
        self.active.iter().map(|&node| (node, &self.nodes[node.index()]))
    }

    /// Whether [`Self::busy_nodes`] has found none.
    pub fn is_idle(&self) -> bool {
        self.active.is_empty()
    }

    pub fn is_accumulating(&self) -> bool {
        self.active.iter().any(|node| self.nodes[node.index()].accumulating > 0)
    }
}

impl OnNode {
    /// Counts a request, and returns the number to give [`Self::answered`].
    #[inline]
    pub fn asked(&mut self) -> u64 {
        self.open += 1;
        self.flushes_done + self.flushes.len() as u64
    }

    #[inline]
    pub fn answered(&mut self, number: u64) {
        match self.flushes.get_mut((number - self.flushes_done) as usize) {
            Some((unanswered, _)) => *unanswered -= 1,
            None => self.open -= 1,
        }
        while let Some((_, flush)) = self.flushes.pop_front_when(|(unanswered, _)| *unanswered == 0)
        {
            self.flushes_done += 1;
            flush.finish();
        }
        if !self.unconfirmed && !self.awaits_answers() {
            (self.has_records, self.has_bulk_writes) = (false, false);
        }
    }

    /// Keeps `tracker` unfinished until every request so far has been answered.
    pub fn watch(&mut self, tracker: &Tracker) {
        if self.awaits_answers() {
            self.flushes.push_back((std::mem::take(&mut self.open), tracker.begin()));
        }
    }

    pub fn awaits_answers(&self) -> bool {
        self.open > 0 || !self.flushes.is_empty()
    }
}
