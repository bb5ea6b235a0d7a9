//! A rank's credits for active messages. Only requests need any, so a handler never waits.
//!
//! A request holds a *reservation*: room for one record in its own node's daemon, where first the
//! request and then its reply may have to wait. A reply that passes through a daemon brings the
//! reservation back. Otherwise the target settles it once the handler has run: a neighbour by a
//! count in its ring, and a rank on another node with its next message.
//!
//! A request to another node also spends from a window of bytes for its target, which is all that
//! release 0.1 knows. Those bytes return with any message, or by themselves once half are due.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::budget;
use super::pool::Pool;
use crate::shm::mailbox::Mailbox;
use crate::wire::record::{Header, MAX_LEN, Message};
use crate::{Node, Rank, Roster};

/// The sum of all windows for one target, unless the limits on a single window apply.
const ALL_WINDOWS: usize = 32 << 20;
const WINDOW_RANGE: (usize, usize) = (2 * MAX_LEN, 256 << 10);
/// The least that a request costs. It bounds the number of replies that can be on their way.
const LEAST_COST: usize = 256;
/// One reservation in [`Message::credit`]. The bits below it count bytes of the window.
const RESERVATION: u32 = 1 << 20;
/// Reading a neighbour's count is a cache miss, so a rank that has to borrow does so this seldom.
const LOANS_PER_COLLECTION: usize = 16;

/// The credits of one rank, which any number of its threads may use.
pub struct Credits {
    window: u32,
    ranks: usize,
    /// Made on first use, since many programs send no messages.
    accounts: OnceLock<Box<[Account]>>,
    /// Absent in a job with a library or a daemon of release 0.1.
    reservations: Option<Pool>,
    neighbours: Box<[Neighbour]>,
}

#[derive(Default)]
struct Account {
    spent: AtomicU32,
    owed: AtomicU32,
    /// The reservations that have been taken from the pool for the rank.
    taken: AtomicUsize,
}

struct Neighbour {
    rank: Rank,
    /// Reservations that were taken ahead, from the reserve. The lock of the ring guards it.
    in_hand: AtomicU32,
    /// How many of those that the neighbour has settled are back in the pool.
    collected: AtomicU64,
}

impl Credits {
    /// The credits of a rank on `node`. Its requests hold reservations if the job `reserves`.
    pub fn new(roster: &Roster, node: Node, reserves: bool) -> Self {
        let (ranks, local) = (roster.size(), roster.ranks_on(node));
        let window = (ALL_WINDOWS / ranks).clamp(WINDOW_RANGE.0, WINDOW_RANGE.1) as u32;
        let pool = || Pool::new(budget::reservations(local.len()), ranks);
        let neighbour = |&rank| Neighbour { rank, in_hand: 0.into(), collected: 0.into() };
        Self {
            window,
            ranks,
            accounts: OnceLock::new(),
            reservations: reserves.then(pool),
            neighbours: local.iter().map(neighbour).collect(),
        }
    }

    /// Whether the job's requests hold reservations, and travel between nodes as
    /// [`Request`](crate::wire::flow::Request)s.
    #[inline]
    pub fn reserves(&self) -> bool {
        self.reservations.is_some()
    }

    #[inline]
    fn account(&self, rank: Rank) -> &Account {
        let accounts = || (0..self.ranks).map(|_| Account::default()).collect();
        &self.accounts.get_or_init(accounts)[rank.index()]
    }

    /// The pool, unless a whole window of requests fits a target's reserve, and so needs no count.
    #[inline]
    fn remote_pool(&self) -> Option<&Pool> {
        self.reservations.as_ref().filter(|it| it.reserve() <= self.window as usize / LEAST_COST)
    }

    /// Pays for the request with `header` to another node, and returns the flags that it must carry.
    #[inline]
    pub fn try_spend(&self, header: Header, mailbox: &Mailbox) -> Option<u8> {
        let Account { spent, taken, .. } = self.account(header.rank);
        let within = |spent| Some(spent + cost(header)).filter(|&spent| spent <= self.window);
        spent.fetch_update(Relaxed, Relaxed, within).ok()?;
        let Some(pool) = self.remote_pool() else { return Some(0) };
        if !self.with_collection(pool, mailbox, || pool.try_take(taken, 1)) {
            spent.fetch_sub(cost(header), Relaxed);
            return None;
        }
        let is_scarce = taken.load(Relaxed) > pool.reserve() / 2;
        Some(Message::RESERVED | if is_scarce { Message::SETTLE_SOON } else { 0 })
    }

    /// Whether the window of its target has room for the request with `header`.
    pub fn window_admits(&self, header: Header) -> bool {
        self.account(header.rank).spent.load(Relaxed) + cost(header) <= self.window
    }

    /// Whether [`Self::try_spend`] would succeed.
    pub fn can_spend(&self, header: Header, mailbox: &Mailbox) -> bool {
        let taken = &self.account(header.rank).taken;
        let has_room = |pool| self.with_collection(pool, mailbox, || pool.has_room(taken));
        self.window_admits(header) && self.remote_pool().is_none_or(has_room)
    }

    /// Takes a reservation for a request to the neighbour at `position`. The caller holds the lock of
    /// the ring to it, and sends the request if this succeeds.
    #[inline(always)]
    pub fn try_reserve(&self, position: usize, mailbox: &Mailbox) -> bool {
        let in_hand = &self.neighbours[position].in_hand;
        let count = match in_hand.load(Relaxed) {
            0 => self.take_ahead(position, mailbox),
            count => count,
        };
        in_hand.store(count.saturating_sub(1), Relaxed);
        count > 0
    }

    /// Takes what is left of a neighbour's reserve, or else borrows one, and returns how many.
    #[inline(never)]
    fn take_ahead(&self, position: usize, mailbox: &Mailbox) -> u32 {
        let Some(pool) = &self.reservations else { return u32::MAX };
        let taken = &self.account(self.neighbours[position].rank).taken;
        if taken.load(Relaxed).saturating_sub(pool.reserve()).is_multiple_of(LOANS_PER_COLLECTION) {
            self.collect(pool, position, mailbox);
        }
        let count = pool.reserve().saturating_sub(taken.load(Relaxed)).max(1);
        let is_taken = self.with_collection(pool, mailbox, || pool.try_take(taken, count));
        if is_taken { count as u32 } else { 0 }
    }

    /// Whether [`Self::try_reserve`] would succeed.
    pub fn can_reserve(&self, position: usize, mailbox: &Mailbox) -> bool {
        let Neighbour { rank, in_hand, .. } = &self.neighbours[position];
        let attempt = |pool: &Pool| pool.has_room(&self.account(*rank).taken);
        let has_room = |pool| self.with_collection(pool, mailbox, || attempt(pool));
        in_hand.load(Relaxed) > 0 || self.reservations.as_ref().is_none_or(has_room)
    }

    /// Makes an `attempt`, and if that fails, another with all that the neighbours have settled.
    #[inline]
    fn with_collection(&self, pool: &Pool, mailbox: &Mailbox, attempt: impl Fn() -> bool) -> bool {
        attempt() || {
            (0..self.neighbours.len()).for_each(|position| self.collect(pool, position, mailbox));
            attempt()
        }
    }

    fn collect(&self, pool: &Pool, position: usize, mailbox: &Mailbox) {
        let Neighbour { rank, collected, .. } = &self.neighbours[position];
        let taken = &self.account(*rank).taken;
        if taken.load(Relaxed) == 0 {
            return;
        }
        let settled = mailbox.settled_by(position);
        if settled > collected.load(Relaxed) {
            let count = settled.saturating_sub(collected.fetch_max(settled, Relaxed));
            pool.give_back(taken, count as usize);
        }
    }

    /// Takes back the `credit` that a message from `rank` has brought through the daemon.
    #[inline]
    pub fn refund(&self, rank: Rank, credit: u32) {
        let (reservations, bytes) = (credit / RESERVATION, credit % RESERVATION);
        if bytes > 0 {
            self.account(rank).spent.fetch_sub(bytes, Relaxed);
        }
        if let (1.., Some(pool)) = (reservations, &self.reservations) {
            pool.give_back(&self.account(rank).taken, reservations as usize);
        }
    }

    /// Notes that this rank has consumed the request with `header`, whose bytes are now due to `rank`.
    #[inline]
    pub fn owe(&self, rank: Rank, header: Header) {
        self.account(rank).owed.fetch_add(cost(header), Relaxed);
    }

    /// Notes that a request of `rank` with a reservation has had no reply.
    #[inline]
    pub fn owe_reservation(&self, rank: Rank) {
        self.account(rank).owed.fetch_add(RESERVATION, Relaxed);
    }

    /// Whether `rank` may be waiting for the bytes that it is owed.
    #[inline]
    pub fn is_overdue(&self, rank: Rank) -> bool {
        self.account(rank).owed.load(Relaxed) % RESERVATION >= self.window / 2
    }

    /// Whether `rank` is owed a reservation.
    #[inline]
    pub fn owes_reservation(&self, rank: Rank) -> bool {
        self.account(rank).owed.load(Relaxed) >= RESERVATION
    }

    /// The credit for a message to `rank`, which may be a reply that `ends_reservation`.
    #[inline]
    pub fn take_owed(&self, rank: Rank, ends_reservation: bool) -> u32 {
        let owed = &self.account(rank).owed;
        let owed = if owed.load(Relaxed) == 0 { 0 } else { owed.swap(0, Relaxed) };
        owed + if ends_reservation { RESERVATION } else { 0 }
    }
}

#[inline]
fn cost(header: Header) -> u32 {
    header.stride().max(LEAST_COST) as u32
}
