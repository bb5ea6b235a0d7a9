//! What ranks leave behind for `weft profile`: a folder for the job, with one file for each thread
//! that has called Weft. A thread counts straight into its mapped file, so a kill loses nothing.
//!
//! A file holds a [`Header`], the [`Counters`], a [`Traffic`] for each target, and the [`Event`]s of
//! the timeline. Times are nanoseconds, and moments count from the rank's start.

use std::fs::OpenOptions;
use std::io::{self, ErrorKind};
use std::path::Path;

use bytemuck::{Pod, Zeroable};

/// Names the page, and switches profiling on.
pub const PAGE_VARIABLE: &str = "WEFT_PROFILE";
/// Asks for a timeline too.
pub const TIMELINE_VARIABLE: &str = "WEFT_PROFILE_TIMELINE";
/// Set by a launcher that writes the page itself: the folder in which each job makes its own.
pub const FOLDER_VARIABLE: &str = "WEFT_PROFILE_FOLDER";
/// A file that lies in a job's folder while a process is about to write the page.
pub const WRITER_MARK: &str = "writer";

/// Opens every file. The last byte is the layout's version.
pub const MAGIC: [u8; 8] = *b"weftprf1";
/// The most call sites of a thread.
pub const SITES: usize = 1024;
/// The most teams whose waits a thread keeps apart.
pub const TEAMS: usize = 64;
/// The parts into which a team's sequence of collectives is cut.
pub const WINDOWS: usize = 128;
/// Size class `c` holds the transfers of up to 2^c bytes, and the last one all larger ones.
pub const SIZE_CLASSES: usize = 32;
/// The most events in a job's timeline. Perfetto opens that many in seconds.
pub const TIMELINE_EVENTS: usize = 250_000;
/// Larger jobs count traffic for groups of targets, so that the files grow no faster than the job.
const MAX_TARGETS: usize = 4096;

/// Says whose file this is. Only the file of a rank's thread 0 says how the rank ended.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Header {
    pub magic: [u8; 8],
    pub rank: u32,
    pub size: u32,
    pub thread: u32,
    /// The room for events.
    pub events: u32,
    /// The rank's start, since 1970.
    pub started: u64,
    /// When the rank left its job, or 0 if it has not.
    pub ended: u64,
    /// 1 if the job was ended before this rank had finished, with `status` and `reason`.
    pub is_cut_short: u32,
    pub status: i32,
    pub reason: [u8; 512],
    pub program: [u8; 256],
    pub host: [u8; 64],
}

/// A thread's counters.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Counters {
    /// The latest moment at which the thread read the clock.
    pub last_seen: u64,
    /// When the present wait began, or 0.
    pub waiting_since: u64,
    /// The index of the site that waits.
    pub waiting_site: u32,
    pub site_count: u32,
    pub team_count: u32,
    pub event_count: u32,
    /// The timeline has dropped the calls that took less than this.
    pub shortest_event: u64,
    /// The collectives of teams that found no room.
    pub untracked_collectives: u64,
    pub sizes: [Traffic; SIZE_CLASSES],
    pub sites: [Site; SITES],
    pub teams: [TeamWaits; TEAMS],
    /// The names that sites refer to.
    pub text: [u8; 32 << 10],
}

/// Where a name lies in [`Counters::text`].
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Name {
    pub start: u16,
    pub len: u16,
}

/// The calls of one routine from one place.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Site {
    pub routine: Name,
    /// A source file if there is a `line`, and else an ELF file. Empty if the place is unknown.
    pub file: Name,
    pub line: u64,
    /// The return address, as the ELF file counts.
    pub address: u64,
    pub calls: u64,
    /// The number of the next call to be timed.
    pub next_timed: u64,
    pub bytes: u64,
    /// The time in the calls apart from their waits, which is estimated if the calls are short.
    pub busy: u64,
    pub waited: u64,
}

/// Some puts, gets, atomic operations, accumulates and active messages.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[cfg_attr(feature = "admin", derive(serde::Serialize))]
#[repr(C)]
#[allow(missing_docs)]
pub struct Traffic {
    pub operations: u64,
    pub bytes: u64,
}

/// How long a member waited in a team's collectives. All members number those alike, so the one
/// that waited least in a window is the one that came last, and no clocks need to agree.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TeamWaits {
    /// The team's id.
    pub team: u64,
    /// One more than the number of the latest collective that has ended.
    pub collectives: u64,
    /// Each window holds 2^`shift` consecutive collectives.
    pub shift: u64,
    /// The wait in each window.
    pub windows: [u64; WINDOWS],
}

/// One call on the timeline.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Event {
    pub start: u64,
    pub duration: u64,
    pub bytes: u64,
    pub site: u32,
    /// The rank that the call last acted on, or `u32::MAX`.
    pub target: u32,
}

impl Header {
    /// The bytes of the file, and where its counters, targets and events start.
    pub fn layout(&self) -> (usize, [usize; 3]) {
        let size = self.size as usize;
        let targets = size_of::<Self>() + size_of::<Counters>();
        let events = targets + size.div_ceil(1 << target_shift(size)) * size_of::<Traffic>();
        (events + self.events as usize * size_of::<Event>(), [size_of::<Self>(), targets, events])
    }

    /// The file's name in the job's folder.
    pub fn file_name(&self) -> String {
        format!("{}.{}", self.rank, self.thread)
    }
}

impl Traffic {
    /// Counts `other` in. A scribbled file may hold any number, so the sums saturate.
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.operations = self.operations.saturating_add(other.operations);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl TeamWaits {
    /// Counts a wait in the collective with the number `sequence`.
    #[inline]
    pub fn add(&mut self, sequence: u64, waited: u64) {
        while sequence >> self.shift >= WINDOWS as u64 {
            self.widen();
        }
        self.windows[(sequence >> self.shift) as usize] += waited;
        self.collectives = self.collectives.max(sequence + 1);
    }

    /// Joins the windows in pairs.
    #[cold]
    pub fn widen(&mut self) {
        let narrow = std::mem::replace(&mut self.windows, [0; WINDOWS]);
        for (wide, pair) in self.windows.iter_mut().zip(narrow.chunks(2)) {
            *wide = pair[0].saturating_add(pair[1]);
        }
        self.shift += 1;
    }
}

/// In a job of `size` ranks, 2 to this power of consecutive targets share one [`Traffic`].
pub fn target_shift(size: usize) -> u32 {
    size.div_ceil(MAX_TARGETS).next_power_of_two().ilog2()
}

/// The size class of a transfer.
#[inline]
pub fn size_class(bytes: u64) -> usize {
    ((u64::BITS - bytes.saturating_sub(1).leading_zeros()) as usize).min(SIZE_CLASSES - 1)
}

/// As much of `text` as fits, followed by zeros.
pub fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| text.get(at).copied().unwrap_or(0))
}

/// Fails if `page` cannot be a profile. The suffix keeps a forgotten name from costing the user the
/// file that came next on the command line.
pub fn check_page(page: &Path) -> io::Result<()> {
    if page.extension().is_none_or(|suffix| suffix != "html") {
        return Err(io::Error::other("its name must end in .html"));
    }
    match OpenOptions::new().write(true).open(page) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => page.parent().map_or(Ok(()), |folder| folder.join(".").metadata().map(drop)),
    }
}
