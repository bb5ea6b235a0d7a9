//! Finds the segment that holds an address of any rank.
//!
//! It lists the chunks of each rank's heap, of which there are few. A collective allocation enters
//! the members' chunks before it returns.

use std::ops::Range;
use std::sync::{Mutex, Once};

use bytemuck::{Pod, Zeroable};
use weft::directory::{self, LazyWindow};
use weft::{Context, Place, Rank, SegmentId, Window, pages};
use weft_proto::shm::mapping::Shared;

use super::Armci;
use crate::runtime::{OrFail, fail, lock, say};

/// A segment of some rank's heap, as that rank sees it.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Chunk {
    start: usize,
    len: usize,
    segment: u64,
}

#[derive(Default)]
struct Entry {
    window: LazyWindow,
    chunk: Chunk,
}

pub struct Directory {
    ranks: Box<[directory::Directory<Entry>]>,
    /// Makes looking for a chunk and changing its entry one step.
    changing: Mutex<()>,
    /// A rank may also name its own private memory as the remote side.
    private: Window,
}

impl Chunk {
    pub fn of(window: &Window) -> Self {
        Self {
            start: window.owner_address(),
            len: window.size(),
            segment: window.segment().0.into(),
        }
    }

    pub fn addresses(self) -> Range<usize> {
        self.start..self.start + self.len
    }
}

impl Entry {
    #[inline]
    fn window(&self, call: &str, context: &Context, rank: Rank) -> &Window {
        let segment = SegmentId(self.chunk.segment as u32);
        let open = || context.mirrored_window(rank, segment).or_fail(call);
        self.window.get_or_open(0..usize::MAX, open)
    }
}

impl Directory {
    pub fn new(context: &Context) -> Self {
        let ranks = context.ranks().map(|_| directory::Directory::empty()).collect();
        // SAFETY: the window is used only for addresses that the program passes as its own memory,
        // and ARMCI requires those to be valid for the transfer.
        Self { ranks, changing: Mutex::default(), private: unsafe { context.private_window() } }
    }

    /// The entry of `rank` that holds `address`, and the offset in it.
    #[inline(always)]
    fn find(&self, rank: Rank, address: usize) -> Option<(&Entry, usize)> {
        self.ranks.get(rank.index())?.find(address)
    }

    /// The `len` bytes at `address` of `rank`, if [`weft::Shortcut::plain`] grants them.
    #[inline(always)]
    pub fn plain(&self, rank: Rank, address: *mut u8, len: usize) -> Option<Shared<'_>> {
        let (entry, offset) = self.find(rank, address.addr())?;
        entry.window.shortcut.plain(offset, len)
    }

    fn has(&self, rank: Rank, chunk: Chunk) -> bool {
        self.find(rank, chunk.start).is_some_and(|(entry, _)| entry.chunk == chunk)
    }

    /// Drops the entry of a chunk that its owner gives up.
    pub fn forget(&self, rank: Rank, chunk: Chunk) {
        let _changing = lock(&self.changing);
        if self.has(rank, chunk) {
            // SAFETY: the chunk holds no array, so no operation names an address in it.
            unsafe { self.ranks[rank.index()].remove(chunk.addresses()) }
        }
    }
}

impl Armci {
    /// Enters a chunk of `rank`, in place of any older ones at its addresses.
    pub fn add_chunk(&self, call: &str, rank: Rank, chunk: Chunk) {
        let (_changing, chunks) =
            (lock(&self.directory.changing), &self.directory.ranks[rank.index()]);
        if self.directory.has(rank, chunk) {
            return;
        }
        // SAFETY: the owner has reused these addresses, so the older chunks hold no array.
        unsafe { chunks.remove(chunk.addresses()) };
        let entry = Entry { chunk, ..Entry::default() };
        if self.is_on_node(rank)
            && entry.window(call, &self.context, rank).as_ptr().map(<*mut u8>::addr)
                != Some(chunk.start)
        {
            warn_once(rank, chunk);
        }
        chunks.insert(chunk.addresses(), entry);
    }

    /// The window that holds `address` of `rank`.
    #[inline]
    pub fn window(&self, call: &str, rank: Rank, address: *mut u8) -> &Window {
        match self.directory.find(rank, address.addr()) {
            Some((entry, _)) => entry.window(call, &self.context, rank),
            None => self.unknown_window(call, rank, address),
        }
    }

    #[inline]
    pub fn place(&self, call: &str, rank: Rank, address: *mut u8) -> Place<'_> {
        let window = self.window(call, rank, address);
        window.at(address.addr() - window.owner_address())
    }

    #[cold]
    fn unknown_window(&self, call: &str, rank: Rank, address: *mut u8) -> &Window {
        let private = &self.directory.private;
        let is_private =
            address.addr() >= private.owner_address() && !pages::COMMON.contains(&address.addr());
        if rank == self.context.rank() && is_private {
            return private;
        }
        if self.find_objects(call, rank, address.addr()).is_none() {
            fail(call, format_args!("ARMCI_Malloc gave no address {address:p} for rank {rank}"));
        }
        self.window(call, rank, address)
    }
}

fn warn_once(rank: Rank, chunk: Chunk) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        say(format_args!(
            "only ARMCI calls can reach rank {rank}'s arrays, not loads: their address, {:#x}, is \
             in use in this process",
            chunk.start
        ))
    });
}
