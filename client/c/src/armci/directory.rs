//! The directory, which finds the segment that holds an address of any rank.
//!
//! It lists the chunks of each rank's heap, of which there are few. A collective allocation enters
//! the members' chunks before it returns.

use std::ops::Range;
use std::sync::{Once, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytemuck::{Pod, Zeroable};
use weft::pages::{self, Mirror};
use weft::{Context, Place, Rank, SegmentId, Window};

use super::Armci;
use crate::runtime::{OrFail, fail, say};

/// A segment of some rank's heap, as that rank sees it.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Chunk {
    start: usize,
    len: usize,
    segment: u64,
}

struct Entry {
    chunk: Chunk,
    /// A chunk on another node is opened when it is first used.
    window: OnceLock<Window>,
    _mirror: Option<Mirror>,
}

pub struct Directory {
    /// For each rank, entries in the order of their addresses.
    ranks: Box<[RwLock<Vec<Entry>>]>,
    /// A rank may also name its own private memory as the remote side.
    private: Window,
}

/// The memory of one rank, for the time of a call.
pub struct Target<'a> {
    call: &'a str,
    armci: &'a Armci,
    rank: Rank,
    entries: RwLockReadGuard<'a, Vec<Entry>>,
}

impl Chunk {
    pub fn of(window: &Window) -> Self {
        Self {
            start: window.owner_address(),
            len: window.size(),
            segment: window.segment().0.into(),
        }
    }

    fn addresses(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    fn open(self, call: &str, context: &Context, rank: Rank) -> Window {
        context.window(rank, SegmentId(self.segment as u32)).or_fail(call)
    }
}

impl Directory {
    pub fn new(context: &Context) -> Self {
        // SAFETY: the program vouches for the addresses that it passes.
        let private = unsafe { context.private_window() };
        Self { ranks: context.ranks().map(|_| RwLock::default()).collect(), private }
    }

    fn entries(&self, rank: Rank) -> RwLockReadGuard<'_, Vec<Entry>> {
        self.ranks[rank.index()].read().unwrap_or_else(PoisonError::into_inner)
    }

    fn entries_mut(&self, rank: Rank) -> RwLockWriteGuard<'_, Vec<Entry>> {
        self.ranks[rank.index()].write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Drops the entry of a chunk that its owner gives up.
    pub fn forget(&self, rank: Rank, chunk: Chunk) {
        self.entries_mut(rank).retain(|entry| entry.chunk != chunk);
    }
}

impl Armci {
    /// Enters a chunk of `rank`, in place of any older ones at its addresses.
    pub fn learn(&self, call: &str, rank: Rank, chunk: Chunk) {
        let is_known = |entries: &[Entry]| entries.iter().any(|entry| entry.chunk == chunk);
        if is_known(&self.directory.entries(rank)) {
            return;
        }
        let mut entries = self.directory.entries_mut(rank);
        if is_known(&entries) {
            return;
        }
        let Range { start, end } = chunk.addresses();
        let first = entries.partition_point(|entry| entry.chunk.addresses().end <= start);
        let last = entries.partition_point(|entry| entry.chunk.start < end);
        entries.drain(first..last);
        let mut entry = Entry { chunk, window: OnceLock::new(), _mirror: None };
        if self.is_near(rank) && rank != self.context.rank() {
            let window = entry.window.get_or_init(|| chunk.open(call, &self.context, rank));
            entry._mirror = window.mirror().inspect_err(|cause| warn_once(rank, cause)).ok();
        }
        entries.insert(first, entry);
    }

    #[inline]
    pub fn target<'a>(&'a self, call: &'a str, rank: Rank) -> Target<'a> {
        Target { call, armci: self, rank, entries: self.directory.entries(rank) }
    }
}

fn warn_once(rank: Rank, cause: &weft::Error) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        say(format_args!("only ARMCI calls can reach rank {rank}'s arrays, not loads: {cause}"))
    });
}

impl Target<'_> {
    /// The window that holds `address`.
    #[inline]
    pub fn window(&self, address: *mut u8) -> &Window {
        let after = self.entries.partition_point(|entry| entry.chunk.start <= address.addr());
        match self.entries[..after].last() {
            Some(Entry { chunk, window, .. }) if chunk.addresses().contains(&address.addr()) => {
                window.get_or_init(|| chunk.open(self.call, &self.armci.context, self.rank))
            }
            _ => self.private_window(address),
        }
    }

    #[inline]
    pub fn place(&self, address: *mut u8) -> Place<'_> {
        let window = self.window(address);
        window.at(address.addr() - window.owner_address())
    }

    #[cold]
    fn private_window(&self, address: *mut u8) -> &Window {
        let (private, rank) = (&self.armci.directory.private, self.rank);
        let is_private =
            address.addr() >= private.owner_address() && !pages::COMMON.contains(&address.addr());
        if rank != self.armci.context.rank() || !is_private {
            fail(
                self.call,
                format_args!("ARMCI_Malloc gave no address {address:p} for rank {rank}"),
            );
        }
        private
    }
}
