//! From a symmetric address and a PE to a place in that PE's segment.
//!
//! Symmetric memory is a few regions: the program's globals and constants, and the heap's chunks.
//! The fast path takes no lock and has no loop: the address indexes a table of hints, and the PE
//! indexes that region's table of windows, each of which is opened on first use.

use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};

use weft::{Place, Rank, SegmentId, Shortcut, Window};
use weft_proto::shm::mapping::Shared;

use super::{Call, setup};
use crate::runtime::{OrFail, fail, lock};

/// The addresses that share a hint: the heap's chunks are aligned to this.
const HINT_SPAN: usize = 2 << 20;
const HINT_COUNT: usize = 1 << 16;

/// The region in which an address of each span was last found.
static HINTS: [AtomicPtr<Header>; HINT_COUNT] =
    [const { AtomicPtr::new(std::ptr::null_mut()) }; HINT_COUNT];
static REGIONS: RwLock<Vec<&'static Header>> = RwLock::new(Vec::new());
/// Keeps a leak checker from blaming the program for them.
static WITHDRAWN: Mutex<Vec<&'static Header>> = Mutex::new(Vec::new());

/// What is left of a region once it is withdrawn, since hints may still point to it.
struct Header {
    start: usize,
    /// 0 once withdrawn.
    len: AtomicUsize,
    /// One for each PE, owned by the [`Region`]. Empty for constants, which PEs need not ask for.
    peers: *const [Peer],
}

// SAFETY: `peers` is shared like a reference, and its elements are `Sync`.
unsafe impl Sync for Header {}

struct Peer {
    segment: Option<SegmentId>,
    window: OnceLock<Box<Window>>,
    shortcut: Shortcut,
}

/// Addresses that are symmetric until this is dropped.
pub struct Region {
    header: &'static Header,
    _peers: Vec<Peer>,
}

impl Region {
    /// Makes `range` stand for the segment of each PE, where that has one.
    pub fn new(range: Range<usize>, segments: impl Iterator<Item = Option<SegmentId>>) -> Self {
        let peer =
            |segment| Peer { segment, window: OnceLock::new(), shortcut: Shortcut::closed() };
        let peers: Vec<_> = segments.map(peer).collect();
        let header =
            Header { start: range.start, len: range.len().into(), peers: &raw const *peers };
        let header = &*Box::leak(Box::new(header));
        REGIONS.write().unwrap_or_else(PoisonError::into_inner).push(header);
        Self { header, _peers: peers }
    }

    /// Read-only memory of the program, which is the same on every PE.
    pub fn of_constants(range: Range<usize>) -> Self {
        Self::new(range, std::iter::empty())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.header.len.store(0, Ordering::Release);
        let mut regions = REGIONS.write().unwrap_or_else(PoisonError::into_inner);
        regions.retain(|&header| !std::ptr::eq(header, self.header));
        lock(&WITHDRAWN).push(self.header);
    }
}

impl Header {
    /// The offset of `address` and the PEs' segments, if it lies in the region.
    #[inline(always)]
    fn locate(&self, address: usize) -> Option<(usize, &'static [Peer])> {
        let offset = address.wrapping_sub(self.start);
        // SAFETY: the region lives, and no program may use memory while it frees it.
        (offset < self.len.load(Ordering::Acquire)).then(|| (offset, unsafe { &*self.peers }))
    }
}

/// What a symmetric address stands for on some PE.
pub enum Target {
    Segment(Place<'static>),
    /// This PE's own copy will do, for so many bytes before and from the address.
    Constant(Range<isize>),
}

/// A symmetric address on a PE of the world team.
#[derive(Clone, Copy)]
pub struct Remote {
    pub address: *const u8,
    pub pe: i32,
}

impl Remote {
    #[inline(always)]
    pub fn new<T>(address: *const T, pe: i32) -> Self {
        Self { address: address.cast(), pe }
    }

    #[inline(always)]
    fn hint(self) -> &'static AtomicPtr<Header> {
        &HINTS[self.address.addr() / HINT_SPAN % HINT_COUNT]
    }

    /// The PE's entry and the offset, if the hint leads to them.
    #[inline(always)]
    fn hinted(self) -> Option<(&'static Peer, usize)> {
        // SAFETY: a hint is null or points to a header, and those are never freed.
        let header = unsafe { self.hint().load(Ordering::Acquire).as_ref() }?;
        let (offset, peers) = header.locate(self.address.addr())?;
        Some((peers.get(self.pe as usize)?, offset))
    }

    /// The place, if the way to it is known already.
    #[inline(always)]
    pub fn known(self) -> Option<Place<'static>> {
        let (peer, offset) = self.hinted()?;
        Some(peer.window.get()?.at(offset))
    }

    /// The `len` bytes here, if [`Shortcut::plain`] grants them.
    #[inline(always)]
    pub fn plain(self, len: usize) -> Option<Shared<'static>> {
        let (peer, offset) = self.hinted()?;
        peer.shortcut.plain(offset, len)
    }

    /// The place, for an operation that may write.
    #[inline(always)]
    pub fn place(self, call: Call) -> Place<'static> {
        self.known().unwrap_or_else(|| self.find_writable(call))
    }

    #[cold]
    fn find_writable(self, call: Call) -> Place<'static> {
        match self.target(call) {
            Target::Segment(place) => place,
            Target::Constant(_) => self.fail("it is a constant", call),
        }
    }

    #[cold]
    pub fn target(self, call: Call) -> Target {
        self.find(call).unwrap_or_else(|cause| self.fail(cause, call))
    }

    /// The target, or why there is none.
    pub fn find(self, call: Call) -> Result<Target, String> {
        if let Some(place) = self.known() {
            return Ok(Target::Segment(place));
        }
        let job = setup::job(call);
        if self.pe as usize >= job.size() {
            return Err(format!("the job's PEs are 0 to {}", job.size() - 1));
        }
        let regions = REGIONS.read().unwrap_or_else(PoisonError::into_inner);
        let locate =
            |&header: &&'static Header| Some((header, header.locate(self.address.addr())?));
        let (header, (offset, peers)) =
            regions.iter().find_map(locate).ok_or_else(not_symmetric)?;
        drop(regions);
        let Some(peer) = peers.get(self.pe as usize) else {
            let len = header.len.load(Ordering::Relaxed);
            return Ok(Target::Constant(-(offset as isize)..(len - offset) as isize));
        };
        let segment = peer.segment.ok_or("that PE does not share this program's globals")?;
        self.hint().store(std::ptr::from_ref(header).cast_mut(), Ordering::Release);
        let open = || Box::new(job.window(Rank(self.pe as u32), segment).or_fail(call));
        let window = peer.window.get_or_init(open);
        // SAFETY: the two live and die together.
        unsafe { peer.shortcut.open(window) };
        Ok(Target::Segment(window.at(offset)))
    }

    /// Ends the job if an operation on this address has failed.
    #[inline(always)]
    pub fn check(self, outcome: weft::Result<()>, call: Call) {
        if let Err(error) = outcome {
            self.fail(error, call);
        }
    }

    #[cold]
    #[inline(never)]
    pub fn fail(self, cause: impl Display, call: Call) -> ! {
        fail(call, format_args!("cannot use address {:p} on PE {}: {cause}", self.address, self.pe))
    }
}

fn not_symmetric() -> String {
    let globals = match super::globals::are_shared() {
        true => "nor a global or static variable of the executable",
        false => "and globals are not symmetric when threads run before libweft is used",
    };
    format!("it is not symmetric: it is not from shmem_malloc, {globals}")
}
