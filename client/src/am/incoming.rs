//! Receiving active messages, and running their handlers.

use std::sync::atomic::Ordering;

use bytemuck::{try_cast_slice, try_pod_read_unaligned};
use weft_proto::Rank;
use weft_proto::shm::bell::Interest;
use weft_proto::wire::record::{self, Malformed, Record};

use super::outgoing::{self, Kind, LongPayload, Message, Peer, Sent};
use super::{enter_handler, in_handler};
use crate::profile;
use crate::{Context, Error, GlobalPtr, Result};

/// The most messages taken from one ring in a poll, so that a flood does not hold up the poller.
const BATCH: usize = 256;

/// A message whose handler is running.
pub struct Incoming<'a> {
    context: &'a Context,
    body: record::Message,
    arguments: &'a [u32],
    payload: Payload<'a>,
    replied: bool,
}

/// What came with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    /// The message is short.
    None,
    /// Bytes that last until the handler returns, aligned to 8.
    Medium(&'a [u8]),
    /// Bytes that have been written to one of this rank's segments.
    Long {
        /// Where they are.
        at: GlobalPtr<u8>,
        /// How many.
        len: usize,
    },
}

impl<'a> Incoming<'a> {
    /// The context on which the handler runs.
    #[inline]
    pub fn context(&self) -> &'a Context {
        self.context
    }

    /// The sender.
    #[inline]
    pub fn source(&self) -> Peer {
        Peer { rank: self.body.source, endpoint: self.body.source_endpoint }
    }

    /// The index of the endpoint that it was sent to.
    #[inline]
    pub fn endpoint(&self) -> u16 {
        self.body.endpoint
    }

    /// The number of the handler.
    #[inline]
    pub fn handler(&self) -> u16 {
        self.body.handler
    }

    /// Whether it is a request, as opposed to a reply.
    #[inline]
    pub fn is_request(&self) -> bool {
        self.body.flags & record::Message::REPLY == 0
    }

    /// The arguments.
    #[inline]
    pub fn arguments(&self) -> &'a [u32] {
        self.arguments
    }

    /// The payload.
    #[inline]
    pub fn payload(&self) -> Payload<'a> {
        self.payload
    }

    /// Sends the one reply that a request may have.
    #[inline(always)]
    #[track_caller]
    pub fn reply(&mut self, message: Message) -> Result<()> {
        if !self.is_request() || self.replied {
            return Err(self.excess_reply());
        }
        let kind = if self.is_reserved() { Kind::ReservedReply } else { Kind::Reply };
        let sent = send(self.context, self.body.endpoint, self.source(), message, kind)?;
        if sent == Sent::ThroughDaemon {
            self.body.flags &= !record::Message::RESERVED;
        }
        self.replied = true;
        Ok(())
    }

    /// Whether it holds a reservation that no reply has taken along.
    #[inline(always)]
    fn is_reserved(&self) -> bool {
        self.body.flags & record::Message::RESERVED != 0
    }

    #[cold]
    fn excess_reply(&self) -> Error {
        let what = if self.replied { "a second reply" } else { "a reply to a reply" };
        Error::Invalid(format!("handler {} sent {what}", self.body.handler))
    }

    #[inline(always)]
    fn decode(context: &'a Context, record: Record<'a>) -> Option<Self> {
        let (body, tail) = record.decode::<record::Message>().ok()?;
        let len = usize::from(body.arguments) * size_of::<u32>();
        let (arguments, rest) = tail.split_at_checked(len.next_multiple_of(8))?;
        let payload = if body.flags & record::Message::MEDIUM != 0 {
            Payload::Medium(rest)
        } else if body.flags & record::Message::LONG != 0 {
            let LongPayload { address, len } = try_pod_read_unaligned(rest).ok()?;
            Payload::Long { at: GlobalPtr::new(address), len: len as usize }
        } else {
            Payload::None
        };
        let arguments = try_cast_slice(&arguments[..len]).ok()?;
        Some(Self { context, body, arguments, payload, replied: false })
    }
}

/// Sends a message. One to this rank itself runs its handler at once.
#[inline(always)]
#[track_caller]
pub(super) fn send(
    context: &Context,
    from: u16,
    to: Peer,
    message: Message,
    kind: Kind,
) -> Result<Sent> {
    if profile::is_on() {
        return send_profiled(context, from, to, message, kind);
    }
    outgoing::send(context, from, to, message, kind, loop_back)
}

#[cold]
#[inline(never)]
#[track_caller]
fn send_profiled(
    context: &Context,
    from: u16,
    to: Peer,
    message: Message,
    kind: Kind,
) -> Result<Sent> {
    let routine = if kind.is_request() { ("request", false) } else { ("reply", true) };
    profile::rust_call(routine, std::panic::Location::caller(), || {
        let sent = outgoing::send(context, from, to, message, kind, loop_back)?;
        if let Some(len) = message.carried_len().filter(|_| sent != Sent::Refused) {
            profile::transfer(to.rank, len);
        }
        Ok(sent)
    })
}

fn loop_back(context: &Context, record: Record) -> Result<()> {
    deliver(context, record).map(|_| announce_deliveries(context))
}

/// Runs the handlers of messages that have come, and returns whether there were any.
#[inline(always)]
pub(crate) fn take_messages(context: &Context) -> Result<bool> {
    let (attachment, mut any) = (&context.attachment, false);
    attachment
        .messages
        .mailbox
        .for_each_due(|position| drain_ring(context, position).map(|drained| any |= drained))?;
    Ok(any | (!attachment.queue.view().inbox().is_drained() && drain_inbox(context)?))
}

/// Wakes threads that wait for what a handler did, or for messages beyond the batch. This needs no
/// fence, since the threads of a rank with handlers sleep only for a short time.
#[inline]
fn announce_deliveries(context: &Context) {
    let deliveries = &context.attachment.messages.deliveries;
    deliveries.store(deliveries.load(Ordering::Relaxed).wrapping_add(1), Ordering::Release);
    context.attachment.queue.control().bell.0.ring_unfenced(Interest::EVENT);
}

fn drain_ring(context: &Context, position: usize) -> Result<bool> {
    let mailbox = &context.attachment.messages.mailbox;
    if in_handler() || !mailbox.receive(position, BATCH, |record| deliver(context, record))? {
        return Ok(false);
    }
    let sender = context.attachment.neighbour(position).map_err(|error| fatal(context, error))?;
    sender.control().bell.0.ring_unfenced(Interest::ROOM);
    announce_deliveries(context);
    Ok(true)
}

fn drain_inbox(context: &Context) -> Result<bool> {
    let (queue, reader) = (context.attachment.queue.view(), &context.attachment.messages.inbox);
    let Some(Ok(mut reader)) = (!in_handler()).then(|| reader.try_lock()) else {
        return Ok(false);
    };
    let ring = queue.inbox();
    let (mut taken, mut waiting) = (0, None);
    while taken < BATCH {
        let Some(next) = reader.peek(ring).map_err(|cause| context.attachment.fail(&cause))? else {
            break;
        };
        // SAFETY: the writer keeps to the protocol, and the record is released only below.
        if let Some(source) = deliver_from_inbox(context, unsafe { next.in_place() })? {
            // One message settles a whole run of requests from the same rank.
            settle(context, waiting.replace(source).filter(|&earlier| earlier != source))?;
        }
        reader.skip(next);
        taken += 1;
    }
    settle(context, waiting)?;
    reader.release(ring);
    drop(reader);
    // `claim` has a fence, which also orders the check for sleepers and that of the ring below.
    if queue.control().inbox_doorbell.0.claim() {
        context.attachment.wake_daemon();
    }
    if taken > 0 {
        announce_deliveries(context);
    }
    // A message may have come while this thread held the reader, so the thread that it woke could
    // not take it.
    Ok(taken > 0 || !ring.is_drained())
}

/// Delivers a message that the daemon has brought, and updates its sender's credit. Returns the
/// sender if it may be waiting for its reservation.
fn deliver_from_inbox(context: &Context, record: Record) -> Result<Option<Rank>> {
    let (credits, mut incoming) = (&context.attachment.messages.credits, decode(context, record)?);
    let record::Message { source, flags, credit, .. } = incoming.body;
    let node = context.attachment.node_of(source).map_err(|error| fatal(context, error))?;
    credits.refund(source, credit);
    if node == context.node() {
        return run_handler(context, &mut incoming).map(|()| None);
    }
    if incoming.is_request() {
        credits.owe(source, record.header);
    }
    if flags & record::Message::CREDIT_ONLY == 0 {
        run_handler(context, &mut incoming)?;
    }
    if incoming.is_reserved() {
        credits.owe_reservation(source);
    }
    if credits.is_overdue(source) {
        outgoing::return_credit(context, source)?;
    }
    Ok((flags & record::Message::SETTLE_SOON != 0).then_some(source))
}

/// Returns the reservations of `rank` that no other message has taken along.
fn settle(context: &Context, rank: Option<Rank>) -> Result<()> {
    let owed = rank.filter(|&rank| context.attachment.messages.credits.owes_reservation(rank));
    owed.map_or(Ok(()), |rank| outgoing::return_credit(context, rank))
}

/// Delivers a message from this node, and returns whether that has settled a reservation.
#[inline(always)]
fn deliver(context: &Context, record: Record) -> Result<bool> {
    let mut incoming = decode(context, record)?;
    run_handler(context, &mut incoming).map(|()| incoming.is_reserved())
}

#[inline(always)]
fn decode<'a>(context: &'a Context, record: Record<'a>) -> Result<Incoming<'a>> {
    Incoming::decode(context, record).ok_or_else(|| {
        context.attachment.fail(&Malformed::new("a message's length", record.header.len))
    })
}

/// Any error ends the job.
#[inline(always)]
fn run_handler(context: &Context, incoming: &mut Incoming) -> Result<()> {
    let record::Message { endpoint, handler, .. } = incoming.body;
    let Some(run) = context.attachment.messages.handler(endpoint, handler) else {
        return Err(unregistered(context, incoming));
    };
    let _in_handler = enter_handler();
    let result = context.attachment.call_back("a handler", || run(incoming));
    result.map_err(|error| fatal(context, error))
}

#[cold]
fn unregistered(context: &Context, incoming: &Incoming) -> Error {
    let record::Message { source, endpoint, handler, .. } = incoming.body;
    context.attachment.fail(&format_args!(
        "rank {source} sent a message to handler {handler} of endpoint {endpoint}, which is not \
         registered"
    ))
}

#[cold]
fn fatal(context: &Context, error: Error) -> Error {
    context.attachment.fail(&error)
}
