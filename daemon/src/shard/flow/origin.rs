//! The sending end: a shard's credit for each remote rank, and the records that wait for more.
//!
//! Those wait outside their queue, so that a target which has stopped holds up nothing else. A shard
//! asks for exactly the records that wait, and so never keeps more than its standing credit unspent.

use serde::{Deserialize, Serialize};
use weft_proto::flow::budget;
use weft_proto::wire::flow::{AskCredit, GrantCredit};
use weft_proto::wire::record::{Header, Malformed, Record};
use weft_proto::{Node, Rank, Roster};

use super::Class;
use crate::shard::Fault;
use crate::shard::backlog::Backlog;
use crate::shard::links::{Cause, Links};

#[derive(Serialize, Deserialize)]
struct Account {
    credit: usize,
    standing: usize,
    batch: usize,
    /// The credit that has been asked for and not yet granted.
    asked: usize,
    is_due: bool,
    waiting: Backlog,
}

/// Names an account.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Key {
    node: Node,
    position: usize,
    rank: Rank,
    class: Class,
}

#[derive(Serialize, Deserialize)]
pub struct Origin {
    width: usize,
    /// By node, by the rank's position there and by class. A node's are made on first use.
    accounts: Vec<Vec<[Account; 2]>>,
    /// The accounts that may have records to send, or credit to ask for.
    due: Vec<Key>,
    waiting_bytes: [usize; 2],
}

impl Origin {
    pub(super) fn new(roster: &Roster, width: usize) -> Self {
        let accounts = (0..roster.nodes()).map(|_| Vec::new()).collect();
        Self { width, accounts, due: Vec::new(), waiting_bytes: [0; 2] }
    }

    #[inline]
    pub(super) fn waiting_bytes(&self) -> usize {
        self.waiting_bytes.iter().sum()
    }

    /// The account for records of `class` to `rank`, which must be on `node`.
    #[inline]
    pub fn open(
        &mut self,
        roster: &Roster,
        (node, rank): (Node, Rank),
        class: Class,
    ) -> Option<Key> {
        if self.accounts[node.index()].is_empty() {
            self.open_node(roster, node);
        }
        Some(Key { node, position: roster.position_on(node, rank)?, rank, class })
    }

    #[cold]
    fn open_node(&mut self, roster: &Roster, node: Node) {
        let account = |class: Class| {
            let reserve = class.reserve(roster, node, self.width);
            let (standing, batch) = (reserve.standing(roster.nodes()), reserve.batch());
            let waiting = Backlog::default();
            Account { credit: standing, standing, batch, asked: 0, is_due: false, waiting }
        };
        self.accounts[node.index()] =
            roster.ranks_on(node).iter().map(|_| Class::ALL.map(account)).collect();
    }

    #[inline]
    fn account(&mut self, key: Key) -> &mut Account {
        &mut self.accounts[key.node.index()][key.position][key.class as usize]
    }

    /// The bytes that may be sent now.
    #[inline]
    pub fn credit(&mut self, key: Key) -> usize {
        let account = self.account(key);
        if account.waiting.is_empty() { account.credit } else { 0 }
    }

    /// Pays for `bytes` of records that have been sent.
    #[inline]
    pub fn spend(&mut self, key: Key, bytes: usize) {
        let account = self.account(key);
        account.credit -= bytes;
        if account.asked == 0 && account.credit < account.standing / 2 {
            self.make_due(key);
        }
    }

    /// Whether a record that has no credit may leave its queue. A request has reserved its room.
    pub fn has_room(&mut self, key: Key, header: Header) -> bool {
        let all = self.waiting_bytes[key.class as usize] + header.stride();
        let (limit, account) = (budget::outgoing_accumulates(self.width), self.account(key));
        key.class == Class::Requests
            || (all <= limit && account.waiting.bytes() < budget::LARGEST_BATCH)
    }

    /// Keeps a record until there is credit for it.
    pub fn keep(&mut self, key: Key, record: Record) {
        self.waiting_bytes[key.class as usize] += record.header.stride();
        self.account(key).waiting.push(record);
        self.make_due(key);
    }

    pub fn granted(
        &mut self,
        roster: &Roster,
        target: (Node, Rank),
        GrantCredit { kind, bytes }: GrantCredit,
    ) -> Result<(), Fault> {
        let key = self.open(roster, target, Class::decode(kind)?);
        let key = key.filter(|&key| bytes > 0 && self.account(key).asked == bytes as usize);
        let key = key.ok_or(Malformed::new("the credit", bytes))?;
        let account = self.account(key);
        account.credit += std::mem::take(&mut account.asked);
        self.make_due(key);
        Ok(())
    }

    fn make_due(&mut self, key: Key) {
        if !std::mem::replace(&mut self.account(key).is_due, true) {
            self.due.push(key);
        }
    }

    /// Sends the records that have credit and asks for more. Returns whether it sent anything.
    #[inline]
    pub fn advance(&mut self, links: &mut Links) -> Result<bool, Fault> {
        let (mut worked, mut at) = (false, 0);
        while let Some(&key) = self.due.get(at) {
            let account = &mut self.accounts[key.node.index()][key.position][key.class as usize];
            let sent = account.send_waiting(key.node, links)?;
            self.waiting_bytes[key.class as usize] -= sent;
            worked |= sent > 0;
            if account.next_with_credit().is_some() {
                at += 1;
                continue;
            }
            worked |= account.ask(key, links)?;
            account.is_due = false;
            self.due.swap_remove(at);
        }
        Ok(worked)
    }
}

impl Account {
    fn next_with_credit(&self) -> Option<Record<'_>> {
        self.waiting.front().filter(|next| next.header.stride() <= self.credit)
    }

    /// Returns the bytes that the outbox took.
    fn send_waiting(&mut self, node: Node, links: &mut Links) -> Result<usize, Fault> {
        let before = self.credit;
        while let Some(next) = self.next_with_credit().filter(|it| links.admits(node, it.header)) {
            let stride = next.header.stride();
            links.frame(node, next.header, Cause::Command)?.push(next);
            self.credit -= stride;
            self.waiting.pop();
        }
        Ok(before - self.credit)
    }

    /// Asks for a batch of the waiting records and for its standing credit, if it needs either.
    fn ask(&mut self, key: Key, links: &mut Links) -> Result<bool, Fault> {
        if self.asked > 0 || (self.waiting.is_empty() && self.credit >= self.standing / 2) {
            return Ok(false);
        }
        let ends = self.waiting.iter().scan(0, |end, record: Record| {
            *end += record.header.stride();
            Some(*end)
        });
        let batch = ends.take_while(|&end| end <= self.batch).last().unwrap_or(0);
        self.asked = batch + self.standing - self.credit;
        let ask = AskCredit { kind: key.class.code(), bytes: self.asked as u32 };
        links.send(key.node, key.rank, ask, 0).map(|_| true)
    }
}
