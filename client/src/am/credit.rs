//! Flow control for requests to other nodes: a window of bytes for each target rank.
//!
//! The target's daemon takes every message at once, so these windows are what bounds its memory
//! while a rank does not poll. Credit returns with any message, or in a message of its own once
//! half of the window is due.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use weft_proto::Rank;
use weft_proto::wire::record::{Header, MAX_LEN};

/// The sum of all windows for one target, unless the limits on a single window apply.
const ALL_WINDOWS: usize = 32 << 20;
const WINDOW_RANGE: (usize, usize) = (2 * MAX_LEN, 256 << 10);
/// The least that a request costs. It bounds the number of replies that can be on their way.
const LEAST_COST: usize = 256;

pub(super) struct Credits {
    window: u32,
    ranks: usize,
    /// Made on first use, since many programs send no messages.
    accounts: OnceLock<Box<[Account]>>,
}

#[derive(Default)]
struct Account {
    spent: AtomicU32,
    owed: AtomicU32,
}

impl Credits {
    pub fn new(ranks: usize) -> Self {
        let window = (ALL_WINDOWS / ranks).clamp(WINDOW_RANGE.0, WINDOW_RANGE.1) as u32;
        Self { window, ranks, accounts: OnceLock::new() }
    }

    #[inline]
    fn account(&self, rank: Rank) -> &Account {
        let accounts = || (0..self.ranks).map(|_| Account::default()).collect();
        &self.accounts.get_or_init(accounts)[rank.index()]
    }

    /// Pays for the request with `header`, if its target's window has room.
    #[inline]
    pub fn try_spend(&self, header: Header) -> bool {
        let within = |spent| Some(spent + cost(header)).filter(|&spent| spent <= self.window);
        self.account(header.rank).spent.fetch_update(Relaxed, Relaxed, within).is_ok()
    }

    /// Whether [`Self::try_spend`] would succeed.
    pub fn can_spend(&self, header: Header) -> bool {
        self.account(header.rank).spent.load(Relaxed) + cost(header) <= self.window
    }

    /// Takes back credit that `rank` has returned.
    #[inline]
    pub fn refund(&self, rank: Rank, credit: u32) {
        if credit > 0 {
            self.account(rank).spent.fetch_sub(credit, Relaxed);
        }
    }

    /// Notes that this rank has consumed the request with `header`, whose credit is now due to `rank`.
    #[inline]
    pub fn owe(&self, rank: Rank, header: Header) {
        self.account(rank).owed.fetch_add(cost(header), Relaxed);
    }

    /// Whether `rank` may be waiting for the credit that it is owed.
    #[inline]
    pub fn is_overdue(&self, rank: Rank) -> bool {
        self.account(rank).owed.load(Relaxed) >= self.window / 2
    }

    /// The credit to send to `rank`.
    #[inline]
    pub fn take_owed(&self, rank: Rank) -> u32 {
        let owed = &self.account(rank).owed;
        if owed.load(Relaxed) == 0 { 0 } else { owed.swap(0, Relaxed) }
    }
}

#[inline]
fn cost(header: Header) -> u32 {
    header.stride().max(LEAST_COST) as u32
}
