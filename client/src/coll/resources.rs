//! What all teams of a rank share: scratch memory in segments, and windows on other members'.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use derive_more::Deref;
use rustc_hash::FxHashMap;
use weft_proto::flow::budget;
use weft_proto::shm::mapping::Shared;
use weft_proto::wire::record::Location;
use weft_proto::{Rank, SegmentId};

use super::round::copy;
use crate::attachment::stream::Kind;
use crate::mutex::lock;
use crate::{Context, Registration, Result, Window};

const SMALLEST_BLOCK: usize = 512;
const FIRST_SEGMENT: usize = 64 << 10;
/// A window keeps its segment's pages after the owner has freed it, so only a few are kept.
const WINDOWS_PER_RANK: usize = 8;

pub(super) struct Resources {
    /// The collectives' own context, so that they wait for none of the program's operations.
    pub context: Context,
    pub default_context: Arc<Context>,
    /// The bytes of rounds that the rank may still hand to its daemon.
    pub round_budget: AtomicUsize,
    scratch: Mutex<Scratch>,
    /// The most recently opened come first.
    windows: Mutex<FxHashMap<Rank, VecDeque<Arc<Window>>>>,
}

/// Blocks of powers of two, cut from segments that stay until the job ends.
#[derive(Default)]
struct Scratch {
    segments: Vec<Registration>,
    /// The bytes of the last segment that have been cut.
    used: usize,
    /// By the logarithm of their length: the position of the segment, and the offset.
    free: Vec<Vec<(usize, usize)>>,
}

/// Scratch memory that other members and the daemon can reach.
#[derive(Deref)]
pub(super) struct Block<'a> {
    resources: &'a Resources,
    position: usize,
    pub location: Location,
    #[deref]
    bytes: Shared<'a>,
}

impl Resources {
    pub fn new(default_context: Arc<Context>) -> Self {
        let context = Context::new(default_context.attachment.clone(), Kind::Shared);
        let (scratch, windows) = Default::default();
        // A daemon of release 0.1 takes no short part by its location.
        let round_budget = match context.attachment.queues.shards.is_current() {
            true => budget::rounds(context.roster().ranks_on(context.node()).len()),
            false => usize::MAX,
        };
        Self { context, default_context, round_budget: round_budget.into(), scratch, windows }
    }

    /// At least `len` bytes with any contents, aligned to 512.
    pub fn block(&self, len: usize) -> Result<Block<'_>> {
        let len = len.max(SMALLEST_BLOCK).next_power_of_two();
        let Scratch { segments, used, free } = &mut *lock(&self.scratch);
        free.resize_with(free.len().max(len.ilog2() as usize + 1), Vec::new);
        let (position, offset) = match free[len.ilog2() as usize].pop() {
            Some(block) => block,
            None => {
                let last = segments.last().map_or(0, |segment| segment.window().size());
                if *used + len > last {
                    segments.push(self.context.register_new(FIRST_SEGMENT.max(len).max(2 * last))?);
                    *used = 0;
                }
                *used += len;
                (segments.len() - 1, *used - len)
            }
        };
        let window = segments[position].window();
        let start = window.as_ptr().expect("an own segment is mapped").wrapping_add(offset);
        // SAFETY: the block lies inside a segment that lives as long as `self`.
        let bytes = unsafe { Shared::from_raw(start, len) };
        let location = Location::at(window.segment(), offset as u64);
        Ok(Block { resources: self, position, location, bytes })
    }

    /// The location of `len` bytes at `start`, if they lie in one of this rank's segments.
    pub fn locate(&self, start: *const u8, len: usize) -> Option<Location> {
        let (segment, offset, _) =
            self.context.attachment.own_segments().find(start.addr(), len)?;
        Some(Location::at(segment, offset as u64))
    }

    /// Makes `len` bytes at `start` reachable, through a copy if they are private.
    ///
    /// # Safety
    /// They must be readable.
    pub unsafe fn expose(
        &self,
        start: *const u8,
        len: usize,
    ) -> Result<(Location, Option<Block<'_>>)> {
        if let Some(location) = self.locate(start, len) {
            return Ok((location, None));
        }
        let block = self.block(len)?;
        // SAFETY: the block is at least that long.
        unsafe { copy(start, block.as_ptr(), len) };
        Ok((block.location, Some(block)))
    }

    pub fn window(&self, rank: Rank, segment: SegmentId) -> Result<Arc<Window>> {
        if rank == self.context.rank() {
            return self.context.window(rank, segment).map(Arc::new);
        }
        let mut windows = lock(&self.windows);
        let known = windows.entry(rank).or_default();
        if let Some(window) = known.iter().find(|window| window.segment() == segment) {
            return Ok(window.clone());
        }
        let window = Arc::new(self.context.window(rank, segment)?);
        known.retain(|window| window.segment().slot() != segment.slot());
        known.truncate(WINDOWS_PER_RANK - 1);
        known.push_front(window.clone());
        Ok(window)
    }

    /// Unmaps a segment that its owner is freeing.
    pub fn forget(&self, rank: Rank, segment: SegmentId) {
        if let Some(known) = lock(&self.windows).get_mut(&rank) {
            known.retain(|window| window.segment() != segment);
        }
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        let place = (self.position, self.location.offset as usize);
        lock(&self.resources.scratch).free[self.bytes.len().ilog2() as usize].push(place);
    }
}
