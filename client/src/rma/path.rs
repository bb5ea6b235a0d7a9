//! Whether a put or get to another node travels in a record, as a bulk transfer, or in stripes.
//!
//! What no record holds is a bulk transfer. On a fabric with RDMA so are transfers from the length
//! that it declares, which saves the daemons' copies, and a lone get, which saves a turn of the
//! target's daemon. These stay records where a bulk transfer would stall the link until earlier
//! records have run.
//!
//! Stripes take all engines and rails, and links on which no record waits behind them. The price is
//! a round trip wherever another operation has to follow them, or they another operation.

use std::sync::atomic::Ordering::Relaxed;

use weft_proto::wire::record::{MAX_BULK, MAX_DATA, Order};
use weft_proto::{Node, SegmentId};

use crate::attachment::lane::Earlier;
use crate::attachment::request::Reservation;
use crate::attachment::stream::Stream;
use crate::{Result, Tracker};

/// At 200 Gb/s this takes 5 µs, which is longer than the round trip that stripes can cost.
const MIN_STRIPE: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Put,
    Get,
}

/// One call's put or get with another node.
#[derive(Clone, Copy)]
pub(super) struct Transfer<'a> {
    pub stream: &'a Stream,
    pub direction: Direction,
    pub tracker: Option<&'a Tracker>,
    /// Whether the call waits for that tracker.
    pub blocks: bool,
}

/// A place in one of this rank's segments, with the tracker of that segment's transfers.
pub(super) type Local = (SegmentId, usize, Tracker);

pub(super) enum Path {
    Record,
    /// From or to a segment, or else through the staging area.
    Bulk(Option<Local>),
}

/// Whether `len` bytes are worth a bulk transfer. A put that `blocks` would then wait a round trip
/// for its source, which a record frees at once.
#[inline]
pub(super) fn is_long(stream: &Stream, direction: Direction, len: usize, blocks: bool) -> bool {
    let least = || stream.attachment.welcome.min_zero_copy;
    len > MAX_DATA
        || (!(blocks && direction == Direction::Put)
            && least().is_some_and(|least| len >= least.max(1) as usize))
}

/// The path between `node` and the `len` bytes at `local`.
#[inline]
pub(super) fn choose(transfer: Transfer, node: Node, local: *mut u8, len: usize) -> Path {
    let Transfer { stream, direction, blocks, .. } = transfer;
    let own = || stream.attachment.own_segments().find(local.addr(), len);
    if len > MAX_DATA {
        return Path::Bulk(own());
    }
    let is_long = is_long(stream, direction, len, blocks);
    let may_read =
        direction == Direction::Get && len > 0 && stream.attachment.welcome.min_zero_copy.is_some();
    if !(is_long || may_read) || !is_worthwhile(stream, node, is_long, blocks) {
        return Path::Record;
    }
    // A short get is staged even into a segment, so that this CPU stores a word whole.
    match is_long.then(own).flatten() {
        Some(own) => Path::Bulk(Some(own)),
        None if may_read && stream.attachment.queues.staging.has_room() => Path::Bulk(None),
        None => Path::Record,
    }
}

/// Whether what a record could hold would do better as a bulk transfer now. Other threads may change
/// that, but both are correct.
fn is_worthwhile(stream: &Stream, node: Node, is_long: bool, blocks: bool) -> bool {
    let lane = stream.own();
    let mut commands = lane.queue.commands.lock();
    let follows_records = lane.order(&mut commands, node, stream.is_ordered) == Order::AfterRecords;
    let is_alone = !lane.outstanding(&mut commands).on(node).awaits_answers();
    let can_transfer = commands.can_reserve(Reservation::Bulk);
    // Only a long get is worth the wait for an earlier transfer to end, as a long put is.
    !follows_records && (is_long || (can_transfer && (blocks || is_alone)))
}

/// Whether a shape moves block by block, if its blocks have `len` bytes and begin at `first`.
pub(super) fn moves_blocks(transfer: Transfer, len: usize, first: impl Fn() -> *mut u8) -> bool {
    let Transfer { stream, direction, blocks, .. } = transfer;
    let in_segment = || stream.attachment.own_segments().find(first().addr(), 1).is_some();
    len > MAX_DATA || (is_long(stream, direction, len, blocks) && in_segment())
}

/// The length of the stripes of a transfer of `len` bytes, if it has any. It returns once they
/// may start.
pub(super) fn begin_stripes(transfer: Transfer, node: Node, len: usize) -> Result<Option<usize>> {
    let Transfer { stream, direction, blocks, .. } = transfer;
    let shards = stream.attachment.queues.shards.sharding.stripes;
    if len < 2 * MIN_STRIPE || shards == 0 {
        return Ok(None);
    }
    // Once a fence or a signal has waited for a context's stripes, more are likely to.
    let would_stall = direction == Direction::Put && stream.stripes_have_stalled.load(Relaxed);
    let is_fenced = stream.has_fenced_writes(node);
    // A single stripe is no faster, so it is not worth any wait.
    let is_worthwhile = match shards {
        1 => !(would_stall || is_fenced || stream.is_ordered),
        _ => blocks || !would_stall,
    };
    if !is_worthwhile {
        return Ok(None);
    }
    if is_fenced || stream.is_ordered {
        let after_all = stream.is_ordered && direction == Direction::Put;
        stream.follow(None, node, if after_all { Earlier::All } else { Earlier::Writes })?;
    }
    let count = shards.min(len / MIN_STRIPE);
    Ok(Some(len.div_ceil(count).next_multiple_of(4096).min(MAX_BULK)))
}
