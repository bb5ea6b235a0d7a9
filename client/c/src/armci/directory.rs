//! The directory, which finds the segment that holds an address of any rank.
//!
//! It lists the chunks of each rank's heap, of which there are few. A collective allocation enters
//! the members' chunks before it returns. Every operation reads it, so reading takes no lock: each
//! rank's entries form a chain, and one that is unlinked stays allocated, for readers on their way.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock};

use bytemuck::{Pod, Zeroable};
use weft::pages::{self, Mirror};
use weft::{Context, Place, Rank, SegmentId, Shortcut, Window};
use weft_proto::shm::mapping::Shared;

use super::Armci;
use crate::runtime::{OrFail, fail, lock, say};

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
    older: Link,
    /// Only a thread that has found its address in `chunk` may look at this.
    access: UnsafeCell<Access>,
}

// SAFETY: `access` is replaced only once the chunk holds no array, so that no thread looks at it.
unsafe impl Sync for Entry {}

#[derive(Default)]
struct Access {
    /// A chunk on another node is opened when it is first used.
    window: OnceLock<Window>,
    shortcut: Shortcut,
    _mirror: Option<Mirror>,
}

/// Null, or an entry of the directory's store.
#[derive(Default)]
struct Link(AtomicPtr<Entry>);

pub struct Directory {
    /// For each rank, its newest entry.
    ranks: Box<[Link]>,
    /// Every entry that there has been. Whoever changes a link holds this lock.
    store: Mutex<Vec<Arc<Entry>>>,
    /// A rank may also name its own private memory as the remote side.
    private: Window,
}

/// The memory of one rank.
pub struct Target<'a> {
    call: &'a str,
    armci: &'a Armci,
    rank: Rank,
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

impl Link {
    #[inline]
    fn follow(&self) -> Option<&Entry> {
        // SAFETY: the store keeps every entry for as long as there are links.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    fn point_at(&self, entry: Option<&Entry>) {
        let entry = entry.map_or(std::ptr::null(), std::ptr::from_ref);
        self.0.store(entry.cast_mut(), Ordering::Release)
    }

    #[inline]
    fn chain(&self) -> impl Iterator<Item = &Entry> {
        std::iter::successors(self.follow(), |entry| entry.older.follow())
    }

    /// Unlinks and closes the chunks that their owner has given up. The caller holds the store's lock.
    fn prune(&self, is_gone: impl Fn(Chunk) -> bool) {
        let mut link = self;
        while let Some(entry) = link.follow() {
            if is_gone(entry.chunk) {
                link.point_at(entry.older.follow());
                // SAFETY: the chunk holds no array, so no operation names an address in it.
                unsafe { *entry.access.get() = Access::default() };
            } else {
                link = &entry.older;
            }
        }
    }
}

impl Directory {
    pub fn new(context: &Context) -> Self {
        let ranks = context.ranks().map(|_| Link::default()).collect();
        // SAFETY: the program vouches for the addresses that it passes.
        Self { ranks, store: Mutex::default(), private: unsafe { context.private_window() } }
    }

    /// The chunk of `rank` that holds `address`.
    #[inline(always)]
    fn find(&self, rank: Rank, address: *mut u8) -> Option<(Chunk, &Access)> {
        let mut entries = self.ranks.get(rank.index())?.chain();
        let entry = entries.find(|entry| entry.chunk.addresses().contains(&address.addr()))?;
        // SAFETY: the program vouches that its array is still there, so the chunk stays.
        Some((entry.chunk, unsafe { &*entry.access.get() }))
    }

    /// The `len` bytes at `address` of `rank`, if [`Shortcut::plain`] grants them.
    #[inline(always)]
    pub fn plain(&self, rank: Rank, address: *mut u8, len: usize) -> Option<Shared<'_>> {
        let (chunk, access) = self.find(rank, address)?;
        access.shortcut.plain(address.addr() - chunk.start, len)
    }

    /// Drops the entry of a chunk that its owner gives up.
    pub fn forget(&self, rank: Rank, chunk: Chunk) {
        let _store = lock(&self.store);
        self.ranks[rank.index()].prune(|known| known == chunk);
    }
}

impl Armci {
    /// Enters a chunk of `rank`, in place of any older ones at its addresses.
    pub fn learn(&self, call: &str, rank: Rank, chunk: Chunk) {
        let (mut store, newest) =
            (lock(&self.directory.store), &self.directory.ranks[rank.index()]);
        if newest.chain().any(|entry| entry.chunk == chunk) {
            return;
        }
        let Range { start, end } = chunk.addresses();
        newest.prune(|known| known.start < end && start < known.addresses().end);
        let mut access = Access::default();
        if self.is_on_node(rank) {
            let window = access.window.get_or_init(|| chunk.open(call, &self.context, rank));
            // SAFETY: the two live and die together.
            unsafe { access.shortcut.open(window) };
            if rank != self.context.rank() {
                access._mirror = window.mirror().inspect_err(|cause| warn_once(rank, cause)).ok();
            }
        }
        let entry = Arc::new(Entry { chunk, older: Link::default(), access: access.into() });
        entry.older.point_at(newest.follow());
        newest.point_at(Some(&entry));
        store.push(entry);
    }

    #[inline]
    pub fn target<'a>(&'a self, call: &'a str, rank: Rank) -> Target<'a> {
        Target { call, armci: self, rank }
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
        match self.armci.directory.find(self.rank, address) {
            Some((chunk, Access { window, .. })) => {
                window.get_or_init(|| chunk.open(self.call, &self.armci.context, self.rank))
            }
            None => self.private_window(address),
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
