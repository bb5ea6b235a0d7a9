//! Receiving active messages, and running their handlers.

use std::cell::Cell;
use std::sync::atomic::Ordering;

use bytemuck::{try_cast_slice, try_pod_read_unaligned};
use weft_proto::bell::Interest;
use weft_proto::record::{self, Malformed, Record};

use super::channel::Receiver;
use super::outgoing::{Kind, LongPayload};
use super::{Message, Peer};
use crate::{Context, Error, GlobalPtr, Result};

/// The most messages taken from one ring in a poll, so that a flood does not hold up the poller.
const BATCH: usize = 64;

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
    pub fn context(&self) -> &'a Context {
        self.context
    }

    /// The sender.
    pub fn source(&self) -> Peer {
        Peer { rank: self.body.source, endpoint: self.body.source_endpoint }
    }

    /// The index of the endpoint that it was sent to.
    pub fn endpoint(&self) -> u16 {
        self.body.endpoint
    }

    /// The number of the handler.
    pub fn handler(&self) -> u16 {
        self.body.handler
    }

    /// Whether it is a request, as opposed to a reply.
    pub fn is_request(&self) -> bool {
        self.body.flags & record::Message::REPLY == 0
    }

    /// The arguments.
    pub fn arguments(&self) -> &'a [u32] {
        self.arguments
    }

    /// The payload.
    pub fn payload(&self) -> Payload<'a> {
        self.payload
    }

    /// Sends the one reply that a request may have.
    pub fn reply(&mut self, message: Message) -> Result<()> {
        if !self.is_request() || self.replied {
            let what = if self.replied { "a second reply" } else { "a reply to a reply" };
            return Err(Error::Invalid(format!("handler {} sent {what}", self.body.handler)));
        }
        self.context.send(self.body.endpoint, self.source(), message, Kind::Reply)?;
        self.replied = true;
        Ok(())
    }

    #[inline]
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
    /// Runs the handlers of messages that have come, and returns whether there were any.
    #[inline]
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
            self.deliver(unsafe { next.in_place() })?;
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

    /// Runs a message's handler. Any error ends the job.
    pub(super) fn deliver(&self, record: Record) -> Result<()> {
        let messages = &self.attachment.messages;
        let malformed =
            || self.attachment.fail(&Malformed::new("a message's length", record.header.len));
        let mut incoming = Incoming::decode(self, record).ok_or_else(malformed)?;
        let record::Message { source, endpoint, handler, flags, credit, .. } = incoming.body;
        let is_far =
            self.attachment.node_of(source).map_err(|error| self.fatal(error))? != self.node();
        if is_far {
            messages.credits.refund(source, credit);
            if incoming.is_request() {
                messages.credits.owe(source, record.header);
            }
        }
        if flags & record::Message::CREDIT_ONLY == 0 {
            let run = messages.endpoints.handler(endpoint, handler).ok_or_else(|| {
                self.attachment.fail(&format_args!(
                    "rank {source} sent a message to handler {handler} of endpoint {endpoint}, \
                     which is not registered"
                ))
            })?;
            let _running = Running { nested: IN_HANDLER.replace(true) };
            let result = self.attachment.call_back("a handler", || run(&mut incoming));
            result.map_err(|error| self.fatal(error))?;
        }
        if is_far && messages.credits.is_overdue(source) {
            self.return_credit(source)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn fatal(&self, error: Error) -> Error {
        self.attachment.fail(&error)
    }
}
