//! Receiving active messages, and running their handlers.

use std::cell::Cell;
use std::sync::atomic::Ordering;

use bytemuck::{try_cast_slice, try_pod_read_unaligned};
use weft_proto::shm::bell::Interest;
use weft_proto::wire::record::{self, Malformed, Record};

use super::channel::Receiver;
use super::outgoing::{Kind, LongPayload};
use super::{Message, Peer};
use crate::{Context, Error, GlobalPtr, Result};

/// The most messages taken from one ring in a poll, so that a flood does not hold up the poller.
const BATCH: usize = 256;

thread_local! {
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(super) fn in_handler() -> bool {
    IN_HANDLER.get()
}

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
    pub fn reply(&mut self, message: Message) -> Result<()> {
        if !self.is_request() || self.replied {
            return Err(self.excess_reply());
        }
        self.context.send(self.body.endpoint, self.source(), message, Kind::Reply)?;
        self.replied = true;
        Ok(())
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

/// Marks this thread as running a handler.
struct Running {
    nested: bool,
}

impl Drop for Running {
    #[inline]
    fn drop(&mut self) {
        IN_HANDLER.set(self.nested);
    }
}

impl Context {
    /// Runs `work` under the rules of a handler: its polls and tests leave active messages for later,
    /// and it may send no request.
    pub fn without_handlers<T>(&self, work: impl FnOnce() -> T) -> T {
        let nested = IN_HANDLER.replace(true);
        let result = work();
        IN_HANDLER.set(nested);
        result
    }

    /// Runs the handlers of messages that have come, and returns whether there were any.
    #[inline(always)]
    pub(crate) fn take_messages(&self) -> Result<bool> {
        let (attachment, mut any) = (&self.attachment, false);
        attachment.messages.neighbours.for_each_filled(|position, channel| {
            self.drain_channel(position, channel).map(|drained| any |= drained)
        })?;
        Ok(any | (!attachment.queue.view().inbox().is_drained() && self.drain_inbox()?))
    }

    /// Another thread may sleep for what a handler did, or for messages beyond the batch. It naps,
    /// as every thread of a rank with handlers does.
    #[inline]
    pub(super) fn announce_deliveries(&self) {
        let deliveries = &self.attachment.messages.deliveries;
        deliveries.store(deliveries.load(Ordering::Relaxed).wrapping_add(1), Ordering::Release);
        self.attachment.queue.control().bell.0.nudge(Interest::EVENT);
    }

    fn drain_channel(&self, position: usize, channel: &Receiver) -> Result<bool> {
        if in_handler() || !channel.receive(BATCH, |record| self.deliver(record))? {
            return Ok(false);
        }
        let sender = self.attachment.neighbour(position).map_err(|error| self.fatal(error))?;
        sender.control().bell.0.nudge(Interest::ROOM);
        self.announce_deliveries();
        Ok(true)
    }

    fn drain_inbox(&self) -> Result<bool> {
        let (queue, reader) = (self.attachment.queue.view(), &self.attachment.messages.inbox);
        let Some(Ok(mut reader)) = (!in_handler()).then(|| reader.try_lock()) else {
            return Ok(false);
        };
        let ring = queue.inbox();
        let mut taken = 0;
        while taken < BATCH {
            let Some(next) = reader.peek(ring).map_err(|cause| self.attachment.fail(&cause))?
            else {
                break;
            };
            // SAFETY: the writer keeps to the protocol, and the record is released only below.
            self.deliver_from_inbox(unsafe { next.in_place() })?;
            reader.skip(next);
            taken += 1;
        }
        reader.release(ring);
        drop(reader);
        // The claim fences, for the sake of the two looks after it too.
        if queue.control().inbox_doorbell.0.claim() {
            self.attachment.wake_daemon();
        }
        if taken > 0 {
            self.announce_deliveries();
        }
        // A message may have come while we kept out the thread that it woke.
        Ok(taken > 0 || !ring.is_drained())
    }

    /// Delivers a message that the daemon has brought, and keeps its sender's account.
    fn deliver_from_inbox(&self, record: Record) -> Result<()> {
        let (credits, mut incoming) = (&self.attachment.messages.credits, self.decode(record)?);
        let record::Message { source, flags, credit, .. } = incoming.body;
        if self.attachment.node_of(source).map_err(|error| self.fatal(error))? == self.node() {
            return self.run_handler(&mut incoming);
        }
        credits.refund(source, credit);
        if incoming.is_request() {
            credits.owe(source, record.header);
        }
        if flags & record::Message::CREDIT_ONLY == 0 {
            self.run_handler(&mut incoming)?;
        }
        if credits.is_overdue(source) { self.return_credit(source) } else { Ok(()) }
    }

    /// Delivers a message from this node.
    #[inline(always)]
    pub(super) fn deliver(&self, record: Record) -> Result<()> {
        self.run_handler(&mut self.decode(record)?)
    }

    #[inline(always)]
    fn decode<'a>(&'a self, record: Record<'a>) -> Result<Incoming<'a>> {
        Incoming::decode(self, record).ok_or_else(|| {
            self.attachment.fail(&Malformed::new("a message's length", record.header.len))
        })
    }

    /// Any error ends the job.
    #[inline(always)]
    fn run_handler(&self, incoming: &mut Incoming) -> Result<()> {
        let record::Message { endpoint, handler, .. } = incoming.body;
        let Some(run) = self.attachment.messages.endpoints.handler(endpoint, handler) else {
            return Err(self.unregistered(incoming));
        };
        let _running = Running { nested: IN_HANDLER.replace(true) };
        let result = self.attachment.call_back("a handler", || run(incoming));
        result.map_err(|error| self.fatal(error))
    }

    #[cold]
    fn unregistered(&self, incoming: &Incoming) -> Error {
        let record::Message { source, endpoint, handler, .. } = incoming.body;
        self.attachment.fail(&format_args!(
            "rank {source} sent a message to handler {handler} of endpoint {endpoint}, which is not \
             registered"
        ))
    }

    #[cold]
    fn fatal(&self, error: Error) -> Error {
        self.attachment.fail(&error)
    }
}
