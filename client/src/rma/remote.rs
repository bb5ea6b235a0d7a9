//! Turning checked operations on another node's memory into commands.
//!
//! Small data travels inside records. Large data moves straight between segments, or through the
//! staging area if this side is private memory; [`path`](super::path) chooses. A shape travels as a
//! descriptor, with as much data as a record holds, unless its blocks are large on both sides.

use weft_proto::kernels::accumulate::Scale;
use weft_proto::kernels::atomic::Operation;
use weft_proto::kernels::shape::{self, Walk};
use weft_proto::shm::mapping::copy_whole;
use weft_proto::shm::queue::STAGING_AT;
use weft_proto::wire::record::{
    Accumulate, Atomic, AtomicWord, Bulk, BulkOrigin, BulkTarget, Fetch, Gather, Header, MAX_BULK,
    MAX_DATA, Order, Patch, Put, Read, Scatter, ShapeBase, Write,
};
use weft_proto::{Node, Rank, SegmentId};

use super::path::{self, Direction, Local, Path, Transfer};
use super::shapes::{Cutter, Pairing, mean_run};
use crate::attachment::lane::Lane;
use crate::attachment::request::{Destination, Request, Reservation};
use crate::attachment::staging::CHUNK;
use crate::attachment::stream::Stream;
use crate::{Completion, Context, Place, Result, Tracker};

#[inline(always)]
fn owner(place: Place) -> (Node, Rank) {
    (place.window.node, place.rank())
}

/// Has `start` begin a transfer under the tracker that `completion` calls for.
pub(super) fn completing(
    context: &Context,
    direction: Direction,
    completion: Completion,
    start: impl FnOnce(Transfer) -> Result<()>,
) -> Result<()> {
    let implicit = Transfer { stream: &context.stream, direction, tracker: None, blocks: false };
    match completion {
        Completion::Implicit => start(implicit),
        Completion::Tracked(tracker) => start(Transfer { tracker: Some(tracker), ..implicit }),
        Completion::Now => {
            let tracker = context.attachment.scoped_tracker();
            start(Transfer { tracker: Some(&tracker), blocks: true, ..implicit })?;
            context.wait(&tracker)
        }
    }
}

/// Moves `len` bytes between `local` and `place`.
///
/// # Safety
/// `local` must be valid for that many bytes until the requests that this makes have been answered.
pub(super) unsafe fn contiguous(
    transfer: Transfer,
    place: Place,
    local: *mut u8,
    len: usize,
) -> Result<()> {
    let Transfer { stream, direction, tracker, .. } = transfer;
    if let Path::Bulk(own) = path::choose(transfer, place.window.node, local, len) {
        let stripe = path::begin_stripes(transfer, place.window.node, len)?;
        // SAFETY: the caller keeps `local` valid until the answers.
        return unsafe { bulk(transfer, (stream.own(), stripe), place, (local, len), own) };
    }
    match direction {
        // SAFETY: `local` has `len` bytes.
        Direction::Put => unsafe { put_inline(stream, place, local, len) },
        Direction::Get if len == 0 => stream.attachment.check(),
        Direction::Get => {
            let from =
                Patch { base: ShapeBase::new(place.address(), 0), block: len as u64, skip: 0 };
            let gather = |reply| Gather { from, len: len as u64, reply };
            let answer = (Destination::Bytes { to: local, len }, len);
            stream.send_request(owner(place), gather, &[], answer, tracker)
        }
    }
}

/// # Safety
/// `from` must be readable for `len` bytes.
#[inline(never)]
pub(super) unsafe fn put_inline(
    stream: &Stream,
    to: Place,
    from: *const u8,
    len: usize,
) -> Result<()> {
    match len {
        0 => stream.attachment.check(),
        // SAFETY: the source has `len` bytes. A word is by far the most usual, and gets its own code.
        8 => unsafe { put_record(stream, stream.own(), to, from, 8) },
        // SAFETY: the source has `len` bytes.
        _ => unsafe { put_record(stream, stream.own(), to, from, len) },
    }
}

/// # Safety
/// `from` must be readable for `len` bytes.
#[inline(always)]
unsafe fn put_record(
    stream: &Stream,
    lane: &Lane,
    to: Place,
    from: *const u8,
    len: usize,
) -> Result<()> {
    // SAFETY: the tail and the source both have `len` bytes.
    let fill = |tail: &mut [u8]| unsafe { copy_whole(from, tail.as_mut_ptr(), len) };
    stream.send_write(lane, owner(to), || Put { to: to.address().into() }, len, fill)
}

/// Puts the payload of a long message where that message cannot overtake it.
///
/// # Safety
/// `from` must be readable for `len` bytes until `completion`.
pub(super) unsafe fn put_payload(
    context: &Context,
    to: Place,
    (from, len): (*const u8, usize),
    completion: Completion,
) -> Result<()> {
    let (stream, (node, rank)) = (&context.stream, owner(to));
    stream.precede_message(rank)?;
    let lane = stream.message_lane(rank);
    if len <= MAX_DATA {
        // SAFETY: the source has `len` bytes.
        return unsafe { put_record(stream, lane, to, from, len) };
    }
    completing(context, Direction::Put, completion, |transfer| {
        // The message has to wait for stripes, which only a call that blocks can afford.
        let may_stripe = transfer.blocks && stream.attachment.queues.shards.sharding.stripes > 1;
        let stripe = if may_stripe { path::begin_stripes(transfer, node, len)? } else { None };
        let own = stream.attachment.own_segments().find(from.addr(), len);
        // SAFETY: `from` is readable until the completion, which comes no earlier than the answers.
        unsafe { bulk(transfer, (lane, stripe), to, (from.cast_mut(), len), own) }?;
        stripe.map_or(Ok(()), |_| stream.follow_stripes(node, transfer.blocks))
    })
}

/// Moves the bytes on `lane`, or else in stripes of the given length.
///
/// # Safety
/// `local` must be valid for `len` bytes until the requests that this makes have been answered.
unsafe fn bulk(
    Transfer { stream, direction, tracker, .. }: Transfer,
    (lane, stripe): (&Lane, Option<usize>),
    place: Place,
    (local, len): (*mut u8, usize),
    own: Option<Local>,
) -> Result<()> {
    let (node, rank) = owner(place);
    let header = match direction {
        Direction::Put => Header::new::<Write>(rank, 0),
        Direction::Get => Header::new::<Read>(rank, 0),
    };
    let (step, reservation) = match own {
        Some(_) => (stripe.unwrap_or(MAX_BULK), Reservation::Bulk),
        None => (CHUNK, Reservation::StagedBulk),
    };
    for done in (0..len).step_by(step) {
        let (local, len) = (local.wrapping_add(done), step.min(len - done));
        // Stripes have waited for all that they must follow.
        let stripe_lane = stripe.and_then(|_| stream.next_stripe_lane());
        let (lane, mut slot) = match stripe_lane {
            Some(lane) => {
                let queue = &lane.queue;
                (lane, stream.attachment.reserve_when(queue, header, Some(reservation), |_| true)?)
            }
            None => (lane, stream.reserve(lane, node, header, Some(reservation))?),
        };
        let mut request = Request::new(reservation, Destination::None, None);
        let (segment, offset) = if let Some((segment, offset, transfers)) = &own {
            request.trackers = [tracker.map(Tracker::begin), Some(transfers.begin())];
            (*segment, offset + done)
        } else {
            let chunk = slot.chunk.expect("reserved with a chunk");
            if direction == Direction::Get {
                request = Request::new(reservation, Destination::Bytes { to: local, len }, tracker);
            } else {
                let staging = stream.attachment.queue.view().staging().part(chunk, len);
                // SAFETY: the chunk is this request's alone, and the source has `len` bytes.
                unsafe { copy_whole(local, staging.as_ptr(), len) };
            }
            request.chunk = Some(chunk as u32);
            (SegmentId::QUEUE, STAGING_AT + chunk)
        };
        let order = match stripe_lane {
            Some(_) => Order::Any,
            None => lane.order(&mut slot, node, stream.is_ordered),
        };
        let bulk = Bulk {
            target: BulkTarget::new(place.skip(done).address(), order as u32),
            origin: BulkOrigin { segment, len: len as u32, offset: offset as u64 },
            reply: lane.count_request(&mut slot, node, request, 0),
        };
        match direction {
            Direction::Put => {
                lane.count_write(&mut slot, node);
                slot.send(&Write { bulk }, |_| {});
            }
            Direction::Get => slot.send(&Read { bulk }, |_| {}),
        }
    }
    Ok(())
}

/// Moves the bytes of the local shape around `base` to or from the remote one around `place`.
///
/// # Safety
/// The local shape must be valid until the requests that this makes have been answered.
pub(super) unsafe fn shaped(
    transfer @ Transfer { stream, direction, tracker, .. }: Transfer,
    place: Place,
    base: *mut u8,
    Pairing { remote, local, len }: Pairing,
) -> Result<()> {
    stream.attachment.check()?;
    let mean = mean_run(remote, len).min(mean_run(local, len));
    let first = || base.wrapping_offset(local.walk(0).peek(len).offset);
    if path::moves_blocks(transfer, mean, first) {
        let (mut remote, mut local, mut left) = (remote.walk(0), local.walk(0), len);
        while left > 0 {
            let (there, here) = (remote.peek(left), local.peek(left));
            let (run, start) = (there.block.min(here.block), base.wrapping_offset(here.offset));
            let place = place.window.at(place.offset.wrapping_add_signed(there.offset));
            // SAFETY: the run is part of the local shape, which is valid until the answers.
            unsafe { contiguous(transfer, place, start, run)? };
            remote.advance(run);
            local.advance(run);
            left -= run;
        }
        return Ok(());
    }
    let mut records = Cutter::new(remote, len);
    let (mut source, mut destinations) = (local.walk(0), Cutter::new(local, len));
    while let Some(part) = records.next_record() {
        let ((patch, entries), len) = (part.encode(place), part.len);
        if direction == Direction::Get {
            let gather = |reply| Gather { from: patch, len: len as u64, reply };
            let destination =
                Destination::Shaped { base, part: Box::new(destinations.next_destination(len)) };
            stream.send_request(owner(place), gather, entries, (destination, len), tracker)?;
        } else {
            // SAFETY: the source has as many readable bytes left as the remote shape.
            let fill = |tail: &mut [u8]| unsafe { pack(entries, base, &mut source, tail) };
            let scatter = || Scatter { to: patch };
            stream.send_write(stream.own(), owner(place), scatter, entries.len() + len, fill)?;
        }
    }
    Ok(())
}

pub(super) fn atomic(stream: &Stream, at: Place, operation: Operation, operand: u64) -> Result<()> {
    let atomic = || Atomic { word: AtomicWord::new(at.address(), operation.code()), operand };
    stream.send_write(stream.own(), owner(at), atomic, 0, |_| {})
}

pub(super) fn fetch(
    context: &Context,
    at: Place,
    operation: Operation,
    [operand, expected]: [u64; 2],
    into: *mut u8,
    completion: Completion,
) -> Result<()> {
    completing(context, Direction::Get, completion, |Transfer { stream, tracker, .. }| {
        let word = AtomicWord::new(at.address(), operation.code());
        let fetch = |reply| Fetch { word, operand, expected, reply };
        let destination = Destination::Bytes { to: into, len: operation.word.size() };
        stream.send_request(owner(at), fetch, &[], (destination, size_of::<u64>()), tracker)
    })
}

/// # Safety
/// The local shape around `from` must be readable.
pub(super) unsafe fn accumulate(
    stream: &Stream,
    to: Place,
    scale: Scale,
    from: *const u8,
    Pairing { remote, local, len }: Pairing,
) -> Result<()> {
    let (mut records, mut source, (node, rank)) =
        (Cutter::new(remote, len), local.walk(0), owner(to));
    while let Some(part) = records.next_record() {
        let (to, entries) = part.encode(to);
        let header = Header::new::<Accumulate>(rank, entries.len() + part.len);
        let mut slot = stream.reserve_accumulate(node, header)?;
        let request = Request::new(Reservation::Answer(0), Destination::None, None);
        let reply = stream.own().count_request(&mut slot, node, request, header.stride());
        let body = Accumulate { to, element: scale.element as u64, scale: scale.bytes, reply };
        // SAFETY: the source has as many readable bytes left as the remote shape.
        slot.send(&body, |tail| unsafe { pack(entries, from, &mut source, tail) });
    }
    Ok(())
}

/// Fills a record's tail with `entries` and then with the next bytes of `source`, around `from`.
///
/// # Safety
/// `source` must have enough readable bytes left.
unsafe fn pack(entries: &[u8], from: *const u8, source: &mut Walk, tail: &mut [u8]) {
    let (head, data) = tail.split_at_mut(entries.len());
    head.copy_from_slice(entries);
    // SAFETY: the walk has `data.len()` readable bytes left around `from`.
    unsafe { shape::pack(from, source, data) }
}
