//! What a context has under way to each other node, so that a flush knows what to wait for.
//!
//! A flush waits only for what came before it, so threads that keep a context busy cannot starve it.

use std::collections::VecDeque;

use weft_proto::Node;

use crate::Tracker;
use crate::rma::pending::Unfinished;

#[derive(Default)]
pub(crate) struct Ledger {
    accounts: Vec<Account>,
    /// The nodes whose accounts are listed.
    active: Vec<Node>,
    /// Whether there has been a fence since everything was last settled.
    pub fenced: bool,
}

/// The operations of one context on one node.
#[derive(Default)]
pub(crate) struct Account {
    listed: bool,
    /// Whether something was written that no answer on its way will vouch for.
    pub unconfirmed: bool,
    /// The bytes of unanswered accumulates.
    pub accumulating: usize,
    /// The unanswered requests since the last flush.
    open: usize,
    /// For each waiting flush, the unanswered requests between it and the one before.
    flushes: VecDeque<(usize, Unfinished)>,
    flushes_done: u64,
}

impl Ledger {
    #[inline]
    pub fn account(&mut self, node: Node) -> &mut Account {
        if !self.accounts.get(node.index()).is_some_and(|account| account.listed) {
            self.list(node);
        }
        &mut self.accounts[node.index()]
    }

    fn list(&mut self, node: Node) {
        self.accounts.resize_with(self.accounts.len().max(node.index() + 1), Account::default);
        self.accounts[node.index()].listed = true;
        self.active.push(node);
    }

    /// The nodes on which something is unconfirmed or unanswered.
    pub fn unsettled(&mut self) -> &[Node] {
        self.active.retain(|node| {
            let account = &mut self.accounts[node.index()];
            account.listed = account.unconfirmed || account.awaits_answers();
            account.listed
        });
        self.fenced &= !self.active.is_empty();
        &self.active
    }

    pub fn is_accumulating(&self) -> bool {
        self.active.iter().any(|node| self.accounts[node.index()].accumulating > 0)
    }
}

impl Account {
    /// Counts a request, and returns the number to give [`Self::answered`].
    #[inline]
    pub fn asked(&mut self) -> u64 {
        self.open += 1;
        self.flushes_done + self.flushes.len() as u64
    }

    pub fn answered(&mut self, number: u64) {
        match self.flushes.get_mut((number - self.flushes_done) as usize) {
            Some((unanswered, _)) => *unanswered -= 1,
            None => self.open -= 1,
        }
        while let Some((_, flush)) = self.flushes.pop_front_if(|(unanswered, _)| *unanswered == 0) {
            self.flushes_done += 1;
            flush.finish();
        }
    }

    /// Keeps `tracker` unfinished until every request so far has been answered.
    pub fn watch(&mut self, tracker: &Tracker) {
        if self.awaits_answers() {
            self.flushes.push_back((std::mem::take(&mut self.open), tracker.begin()));
        }
    }

    fn awaits_answers(&self) -> bool {
        self.open > 0 || !self.flushes.is_empty()
    }
}
