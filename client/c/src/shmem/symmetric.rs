//! From a symmetric address and a PE to a place in that PE's segment.
//!
//! Symmetric memory is a few regions: the program's globals, and the heap's chunks.
//! The fast path takes no lock and has no loop: the address indexes a table of hints, and the PE
//! indexes that region's table of windows, each of which is opened on first use.

use std::fmt::Display;
use std::ops::Range;

use weft::directory::{Directory, LazyWindow};
use weft::{Place, Rank, SegmentId};
use weft_proto::shm::mapping::Shared;

use super::{Call, globals, setup};
use crate::checkers;
use crate::runtime::{OrFail, fail};

/// For each region, an entry for each PE. The hints are enough for 128 GiB of heap.
static REGIONS: Directory<Box<[Peer]>, { 1 << 16 }> = Directory::empty();
/// The heap's regions under a memory checker. The fast paths miss them, so every use is checked.
static CHECKED_REGIONS: Directory<Box<[Peer]>> = Directory::empty();

struct Peer {
    window: LazyWindow,
    segment: Option<SegmentId>,
}

/// Addresses that are symmetric until this is dropped.
pub struct Region(Range<usize>);

impl Region {
    /// Makes `range` stand for the segment of each PE, where that has one. If `is_checked`, a
    /// memory checker judges every access.
    pub fn new(
        range: Range<usize>,
        segments: impl Iterator<Item = Option<SegmentId>>,
        is_checked: bool,
    ) -> Self {
        let peers = segments.map(|segment| Peer { segment, window: LazyWindow::default() });
        match is_checked {
            true => CHECKED_REGIONS.insert(range.clone(), peers.collect()),
            false => REGIONS.insert(range.clone(), peers.collect()),
        }
        Self(range)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: no program may use memory while it frees it.
        unsafe {
            REGIONS.remove(self.0.clone());
            CHECKED_REGIONS.remove(self.0.clone());
        }
    }
}

/// What a symmetric address stands for on some PE.
pub enum Target {
    Segment(Place<'static>),
    /// A constant, read from this PE's own copy. The range holds the valid offsets from the address.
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

    /// The PE's entry and the offset, if the hint leads to them.
    #[inline(always)]
    fn hinted(self) -> Option<(&'static Peer, usize)> {
        let (peers, offset) = REGIONS.hinted(self.address.addr())?;
        Some((peers.get(self.pe as usize)?, offset))
    }

    /// The place, if its window is open and the hint leads to it.
    #[inline(always)]
    pub fn known(self) -> Option<Place<'static>> {
        let (peer, offset) = self.hinted()?;
        Some(peer.window.get()?.at(offset))
    }

    /// The `len` bytes here, if [`weft::Shortcut::plain`] grants them.
    #[inline(always)]
    pub fn plain(self, len: usize) -> Option<Shared<'static>> {
        let (peer, offset) = self.hinted()?;
        peer.window.shortcut.plain(offset, len)
    }

    /// The place, for an operation that may write.
    #[inline(always)]
    pub fn place(self, call: Call) -> Place<'static> {
        self.place_of(1, call)
    }

    /// The same, for one that writes `len` bytes.
    #[inline(always)]
    pub fn place_of(self, len: usize, call: Call) -> Place<'static> {
        self.known().unwrap_or_else(|| self.find_writable(len, call))
    }

    #[cold]
    fn find_writable(self, len: usize, call: Call) -> Place<'static> {
        match self.checked_target(len, true, call) {
            Target::Segment(place) => place,
            Target::Constant(_) => self.fail("it is a constant", call),
        }
    }

    #[cold]
    pub fn target(self, call: Call) -> Target {
        self.checked_target(1, false, call)
    }

    /// The target of an access to `len` bytes. Blocks are symmetric, so a memory checker can judge
    /// it by this PE's own.
    #[cold]
    pub fn checked_target(self, len: usize, is_write: bool, call: Call) -> Target {
        if CHECKED_REGIONS.find(self.address.addr()).is_some() {
            checkers::check_access(self.address, len, is_write);
        }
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
        let address = self.address.addr();
        let Some((peers, offset)) = REGIONS.find(address).or_else(|| CHECKED_REGIONS.find(address))
        else {
            let Range { start, end } =
                globals::constants_around(address).ok_or_else(not_symmetric)?;
            return Ok(Target::Constant(-((address - start) as isize)..(end - address) as isize));
        };
        let Peer { window, segment } = &peers[self.pe as usize];
        let segment = segment.ok_or("that PE does not share this program's globals")?;
        let open = || job.window(Rank(self.pe as u32), segment).or_fail(call);
        Ok(Target::Segment(window.get_or_open(0..usize::MAX, open).at(offset)))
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
    let globals = match globals::are_shared() {
        true => "nor a global or static variable of the executable",
        false => "and globals are not symmetric when threads run before libweft is used",
    };
    format!("it is not symmetric: it is not from shmem_malloc, {globals}")
}
