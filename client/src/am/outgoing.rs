//! Sending active messages.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, cast_slice_mut};
use weft_proto::shm::bell::Interest;
use weft_proto::wire::flow::Request;
use weft_proto::wire::record::{self, Body, Header, MAX_ARGUMENTS, Record};
use weft_proto::{Address, Rank};

use super::{Messages, in_handler};
use crate::attachment::{Attachment, UpperLayers};
use crate::{Completion, Context, Error, GlobalPtr, Place, Result};

/// A rank that only sends must still take its replies, or they pile up in the daemon. Polling after each
/// request would cost a cache miss for each reply.
const REQUESTS_PER_POLL: u32 = 32;

/// An endpoint of some rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    /// The rank.
    pub rank: Rank,
    /// The index of its endpoint.
    pub endpoint: u16,
}

impl From<Rank> for Peer {
    /// The rank's endpoint 0.
    #[inline]
    fn from(rank: Rank) -> Self {
        Self { rank, endpoint: 0 }
    }
}

/// An active message to be sent: short, unless it is given a payload.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    handler: u16,
    arguments: &'a [u32],
    data: Data<'a>,
}

#[derive(Clone, Copy)]
enum Data<'a> {
    None,
    Medium(&'a [u8]),
    Long(Place<'a>, &'a [u8]),
    /// A long payload that any context may have put.
    Put(LongPayload),
    /// A long payload that the message cannot overtake.
    Sent(LongPayload),
}

/// The end of a long message's tail.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LongPayload {
    pub address: Address,
    pub len: u64,
}

impl<'a> Message<'a> {
    /// The most arguments.
    pub const MAX_ARGUMENTS: usize = MAX_ARGUMENTS;
    /// The most bytes in a medium payload.
    pub const MAX_MEDIUM: usize = record::MAX_DATA;

    /// A message that runs `handler` with `arguments`.
    #[inline]
    pub fn new(handler: u16, arguments: &'a [u32]) -> Self {
        Self { handler, arguments, data: Data::None }
    }

    /// Adds a payload that the handler may read while it runs.
    #[inline]
    pub fn medium(self, payload: &'a [u8]) -> Self {
        Self { data: Data::Medium(payload), ..self }
    }

    /// Adds a payload of any length, which is written to the target's `to` before the handler runs.
    #[inline]
    pub fn long<T: Pod>(self, to: Place<'a, T>, payload: &'a [T]) -> Self {
        Self { data: Data::Long(to.cast(), cast_slice(payload)), ..self }
    }

    /// As [`Self::long`], for `len` bytes whose put this rank has started already. The handler
    /// is given `at` unchecked.
    #[inline]
    pub fn long_after_put(self, at: GlobalPtr<u8>, len: usize) -> Self {
        Self { data: Data::Put(LongPayload { address: at.address(), len: len as u64 }), ..self }
    }

    /// As [`Self::long_after_put`], after [`Context::put_payload_raw`]. It saves a round trip.
    #[doc(hidden)]
    #[inline]
    pub fn long_after_payload(self, at: GlobalPtr<u8>, len: usize) -> Self {
        Self { data: Data::Sent(LongPayload { address: at.address(), len: len as u64 }), ..self }
    }

    /// The bytes of the arguments and the payload; none for a long message, which counts as its put.
    pub(super) fn carried_len(&self) -> Option<usize> {
        match self.data {
            Data::None => Some(size_of_val(self.arguments)),
            Data::Medium(payload) => Some(size_of_val(self.arguments) + payload.len()),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Request,
    RequestIfRoom,
    Reply,
    /// A reply to a request that holds a reservation.
    ReservedReply,
}

impl Kind {
    #[inline(always)]
    pub fn is_request(self) -> bool {
        matches!(self, Self::Request | Self::RequestIfRoom)
    }
}

/// What became of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sent {
    /// There was no room, and its kind does not wait for any.
    Refused,
    Directly,
    ThroughDaemon,
}

type Loopback = fn(&Context, Record) -> Result<()>;

/// A checked message as a record.
#[derive(Clone, Copy)]
struct Encoded<'a> {
    header: Header,
    body: record::Message,
    arguments: &'a [u8],
    payload: &'a [u8],
}

impl<'a> Encoded<'a> {
    #[inline(always)]
    fn new(
        [from, to]: [Peer; 2],
        (handler, arguments): (u16, &'a [u32]),
        flags: u8,
        payload: &'a [u8],
    ) -> Self {
        let body = record::Message {
            source: from.rank,
            source_endpoint: from.endpoint,
            endpoint: to.endpoint,
            handler,
            arguments: arguments.len() as u8,
            flags,
            credit: 0,
        };
        let tail = size_of_val(arguments).next_multiple_of(8) + payload.len();
        let header = Header::new::<record::Message>(to.rank, tail);
        Self { header, body, arguments: cast_slice(arguments), payload }
    }

    #[inline(always)]
    fn fill(&self, tail: &mut [u8]) {
        let (arguments, payload) = tail.split_at_mut(tail.len() - self.payload.len());
        // Most messages lack one or the other, and a call of `memcpy` shows in their cost.
        for (room, bytes) in [(arguments, self.arguments), (payload, self.payload)] {
            if !bytes.is_empty() {
                room[..bytes.len()].copy_from_slice(bytes);
            }
        }
    }
}

impl Context {
    /// Whether a request to `rank`, with any arguments and a medium payload of `len` bytes, would
    /// leave without waiting. Another thread may take the room, and only polling renews it.
    pub fn can_request(&self, rank: Rank, len: usize) -> bool {
        let tail = size_of::<[u32; MAX_ARGUMENTS]>()
            + len.clamp(size_of::<LongPayload>(), Message::MAX_MEDIUM);
        let (attachment, header) = (&self.attachment, Header::new::<record::Message>(rank, tail));
        match self.roster().position_on(self.node(), rank) {
            Some(position) => has_room_on_node(self, position, header),
            None => {
                rank.index() < self.size()
                    && attachment.messages.credits.can_spend(header, &attachment.messages.mailbox)
                    && attachment.has_room(attachment.message_queue(rank).1, header, None)
            }
        }
    }
}

fn has_room_on_node(context: &Context, position: usize, header: Header) -> bool {
    let Messages { mailbox, credits, .. } = &context.attachment.messages;
    header.rank == context.rank()
        || (mailbox.has_room(position, header) && credits.can_reserve(position, mailbox))
}

/// A message to this rank itself goes to `loopback`.
#[inline(always)]
pub(super) fn send(
    context: &Context,
    from: u16,
    to: Peer,
    message: Message,
    kind: Kind,
    loopback: Loopback,
) -> Result<Sent> {
    let Message { handler, arguments, data } = message;
    context.check()?;
    context.attachment.node_of(to.rank)?;
    Error::check_limit("the number of arguments", arguments.len(), MAX_ARGUMENTS)?;
    if kind.is_request() {
        if in_handler() {
            return Err(Error::Invalid("a handler may reply, but not send a request".into()));
        }
        let requests = &context.attachment.messages.requests;
        requests.store(requests.load(Relaxed).wrapping_add(1), Relaxed);
        if requests.load(Relaxed).is_multiple_of(REQUESTS_PER_POLL) {
            context.poll()?;
        }
    }
    let long;
    let (flags, payload) = match data {
        Data::None => (0, &[][..]),
        Data::Medium(payload) => {
            Error::check_limit("a medium payload's length", payload.len(), Message::MAX_MEDIUM)?;
            (record::Message::MEDIUM, payload)
        }
        Data::Long(place, data) => {
            long = put_long(context, to.rank, place, data)?;
            (record::Message::LONG, bytes_of(&long))
        }
        Data::Put(ref long) => {
            context.attachment.precede_message(to.rank)?;
            (record::Message::LONG, bytes_of(long))
        }
        Data::Sent(ref long) => (record::Message::LONG, bytes_of(long)),
    };
    let flags = flags | if kind.is_request() { 0 } else { record::Message::REPLY };
    let (source, message) = (Peer { rank: context.rank(), endpoint: from }, (handler, arguments));
    // Encoded twice, so that the fast path keeps it in registers. Read back from the stack, it
    // would wait for the last message to leave the core.
    let position = context.roster().position_on(context.node(), to.rank);
    if let Some(position) = position.filter(|_| to.rank != context.rank())
        && try_ring(context, position, Encoded::new([source, to], message, flags, payload), kind)?
    {
        return Ok(Sent::Directly);
    }
    let encoded = Encoded::new([source, to], message, flags, payload);
    match position {
        Some(_) if to.rank == context.rank() => {
            send_to_self(context, encoded, loopback).map(|()| Sent::Directly)
        }
        Some(position) => on_full_ring(context, position, encoded, kind),
        None => {
            context.stream.precede_message(to.rank)?;
            send_remote(context, encoded, kind)
        }
    }
}

fn put_long(context: &Context, target: Rank, to: Place, data: &[u8]) -> Result<LongPayload> {
    if to.rank() != target {
        let owner = to.rank();
        let text = format!("a long message to rank {target} has its payload go to rank {owner}");
        return Err(Error::Invalid(text));
    }
    to.bytes("a long payload", data.len())?;
    // SAFETY: the slice is readable, and free again on return.
    unsafe { context.put_payload_raw(to, data.as_ptr(), data.len(), Completion::Now) }?;
    Ok(LongPayload { address: to.address(), len: data.len() as u64 })
}

fn send_to_self(context: &Context, message: Encoded, loopback: Loopback) -> Result<()> {
    let (mut small, mut large, words) = ([0u64; 16], Vec::new(), message.header.stride() / 8);
    if words > small.len() {
        large.resize(words, 0);
    }
    let bytes = cast_slice_mut(if large.is_empty() { &mut small } else { &mut large[..] });
    message.fill(record::encode(bytes, message.header, &message.body));
    let contents = &bytes[Header::LEN..message.header.len.into()];
    loopback(context, Record { header: message.header, contents })
}

#[inline(always)]
fn try_ring(context: &Context, position: usize, message: Encoded, kind: Kind) -> Result<bool> {
    let target = context.attachment.neighbour(position)?;
    let Messages { mailbox, credits, deliveries, .. } = &context.attachment.messages;
    let mut body = message.body;
    if kind.is_request() && credits.reserves() {
        body.flags |= record::Message::RESERVED;
    }
    let is_sent = mailbox.send(
        position,
        (message.header, &body),
        deliveries.load(Relaxed),
        #[inline(always)]
        || !kind.is_request() || credits.try_reserve(position, mailbox),
        #[inline(always)]
        |tail| message.fill(tail),
    );
    // A rank with handlers sleeps only for a short time, so this needs no fence.
    target.control().bell.0.ring_unfenced(Interest::EVENT);
    Ok(is_sent)
}

#[cold]
fn on_full_ring(context: &Context, position: usize, message: Encoded, kind: Kind) -> Result<Sent> {
    match kind {
        Kind::RequestIfRoom => Ok(Sent::Refused),
        Kind::Request => {
            let attempt = || {
                let has_room = has_room_on_node(context, position, message.header);
                let is_sent = has_room.then(|| try_ring(context, position, message, kind));
                is_sent.filter(|is_sent| !matches!(is_sent, Ok(false)))
            };
            await_credit(context, FROM_NEIGHBOURS, attempt)?.map(|_| Sent::Directly)
        }
        Kind::Reply | Kind::ReservedReply => submit(context, message, kind),
    }
}

/// A neighbour that makes room wakes this thread without a fence and may miss it, so sleeps are timed.
const FROM_NEIGHBOURS: Interest = Interest::ROOM.and(Interest::MEMORY);

/// Credit comes in messages, which a rank with no handlers must take too.
fn await_credit<T>(
    context: &Context,
    interest: Interest,
    mut attempt: impl FnMut() -> Option<T>,
) -> Result<T> {
    context.wait_on(interest, || match Attachment::run_handlers(context) {
        Ok(_) => attempt().map(Ok),
        Err(ended) => Some(Err(ended)),
    })?
}

fn send_remote(context: &Context, mut message: Encoded, kind: Kind) -> Result<Sent> {
    let (Messages { mailbox, credits, .. }, header) =
        (&context.attachment.messages, message.header);
    if kind.is_request() {
        message.body.flags |= loop {
            match credits.try_spend(header, mailbox) {
                Some(flags) => break flags,
                None if kind == Kind::RequestIfRoom => return Ok(Sent::Refused),
                None if credits.window_admits(header) => {
                    let can_spend = || credits.can_spend(header, mailbox).then_some(());
                    await_credit(context, FROM_NEIGHBOURS, can_spend)?;
                }
                None => {
                    let has_window = || credits.window_admits(header).then_some(());
                    await_credit(context, Interest::EVENT, has_window)?;
                }
            }
        };
        if credits.reserves() {
            message.header.kind = Request::KIND;
        }
    }
    submit(context, message, kind)
}

/// Hands a message to the daemon, with the credit that its target is owed.
#[inline(always)]
fn submit(context: &Context, message: Encoded, kind: Kind) -> Result<Sent> {
    let (credits, header) = (&context.attachment.messages.credits, message.header);
    let (_, queue) = context.attachment.message_queue(header.rank);
    let slot = context.attachment.reserve_when(queue, header, None, |_| true)?;
    let credit = credits.take_owed(header.rank, kind == Kind::ReservedReply);
    slot.send(&record::Message { credit, ..message.body }, |tail| message.fill(tail));
    Ok(Sent::ThroughDaemon)
}

pub(super) fn return_credit(context: &Context, to: Rank) -> Result<()> {
    let flags = record::Message::CREDIT_ONLY | record::Message::REPLY;
    let ends = [context.rank(), to].map(Peer::from);
    submit(context, Encoded::new(ends, (0, &[]), flags, &[]), Kind::Reply).map(drop)
}
