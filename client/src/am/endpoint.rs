//! Endpoints: the public face of active messages.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::enter_handler;
use super::incoming::{Incoming, send};
use super::outgoing::{Kind, Message, Peer, Sent};
use crate::{Context, Error, Result};

/// One of a rank's addresses for active messages, with its own handlers.
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
/// use weft::{Message, Rank};
///
/// const DOUBLE: u16 = 0;
/// const ANSWER: u16 = 1;
/// static ANSWERED: AtomicU32 = AtomicU32::new(0);
///
/// # let job = weft::Job::join()?;
/// let endpoint = job.endpoint(0)?;
/// endpoint.register(DOUBLE, |request| {
///     request.reply(Message::new(ANSWER, &[2 * request.arguments()[0]]))
/// })?;
/// endpoint.register(ANSWER, |reply| Ok(ANSWERED.store(reply.arguments()[0], Relaxed)))?;
///
/// endpoint.request(Rank(0), Message::new(DOUBLE, &[21]))?;
/// job.wait_for(|| ANSWERED.load(Relaxed) == 42)?;
/// # job.finish()?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    context: &'a Context,
    index: u16,
}

impl Context {
    /// This rank's endpoint `index`. Endpoint 0 always exists.
    #[inline]
    pub fn endpoint(&self, index: u16) -> Result<Endpoint<'_>> {
        match self.attachment.messages.endpoints.load(Relaxed) {
            count if usize::from(index) < count => Ok(Endpoint { context: self, index }),
            count => Err(Error::Invalid(format!("there is no endpoint {index} among {count}"))),
        }
    }

    /// Makes this rank's next endpoint.
    pub fn new_endpoint(&self) -> Result<Endpoint<'_>> {
        let next = |count| (count < Endpoint::MAX).then_some(count + 1);
        let index = self.attachment.messages.endpoints.fetch_update(Relaxed, Relaxed, next);
        let full =
            |limit| Error::Limit { what: "the number of endpoints", value: limit + 1, limit };
        Ok(Endpoint { context: self, index: index.map_err(full)? as u16 })
    }

    /// Runs `work` under the rules of a handler: its polls and tests leave active messages for later,
    /// and it may send no request.
    pub fn without_handlers<T>(&self, work: impl FnOnce() -> T) -> T {
        let _in_handler = enter_handler();
        work()
    }
}

impl<'a> Endpoint<'a> {
    /// The most endpoints of one rank.
    pub const MAX: usize = 256;
    /// Handlers are numbered below this.
    pub const HANDLERS: usize = 512;

    /// The endpoint's index on its rank.
    pub fn index(self) -> u16 {
        self.index
    }

    /// Has `handler` run for the messages that name `number`. An endpoint with no handler of that
    /// number falls back to endpoint 0's.
    ///
    /// Handlers run on whichever threads wait or poll, perhaps on several at once. They may reply,
    /// but send no request and wait for no other rank. An error from one ends the job.
    pub fn register(
        self,
        number: u16,
        handler: impl Fn(&mut Incoming) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        Error::check_limit("a handler's number", number.into(), Self::HANDLERS - 1)?;
        let messages = &self.context.attachment.messages;
        let table = messages.tables[usize::from(self.index)]
            .get_or_init(|| (0..Self::HANDLERS).map(|_| OnceLock::new()).collect());
        table[usize::from(number)].set(Box::new(handler)).map_err(|_| {
            Error::Invalid(format!("endpoint {} already has a handler {number}", self.index))
        })?;
        messages.has_handlers.store(true, Relaxed);
        Ok(())
    }

    /// Whether this endpoint has a handler of its own for `number`.
    pub fn has_handler(self, number: u16) -> bool {
        self.context.attachment.messages.own_handler(self.index, number).is_some()
    }

    /// Sends a request, and waits if its target is behind. The payload is free again on return.
    #[inline(always)]
    #[track_caller]
    pub fn request(self, to: impl Into<Peer>, message: Message) -> Result<()> {
        send(self.context, self.index, to.into(), message, Kind::Request).map(drop)
    }

    /// As [`Self::request`], but returns false instead of waiting for the target. The payload of a
    /// long message may have been written even so.
    #[inline]
    #[track_caller]
    pub fn try_request(self, to: impl Into<Peer>, message: Message) -> Result<bool> {
        send(self.context, self.index, to.into(), message, Kind::RequestIfRoom)
            .map(|sent| sent != Sent::Refused)
    }

    /// Begins a medium request whose payload, of at most `len` bytes, the caller writes in place.
    pub fn prepare(self, to: impl Into<Peer>, len: usize) -> Result<Draft<'a>> {
        let to = to.into();
        self.context.attachment.node_of(to.rank)?;
        Error::check_limit("a medium payload's length", len, Message::MAX_MEDIUM)?;
        Ok(Draft { endpoint: self, to, payload: vec![0; len] })
    }
}

/// A request that has been prepared. Dropping it sends nothing.
#[must_use]
pub struct Draft<'a> {
    endpoint: Endpoint<'a>,
    to: Peer,
    payload: Vec<u8>,
}

impl Draft<'_> {
    /// The room for the payload.
    pub fn payload(&mut self) -> &mut [u8] {
        &mut self.payload
    }

    /// Sends the first `len` bytes of the payload to `handler`.
    #[track_caller]
    pub fn commit(self, handler: u16, arguments: &[u32], len: usize) -> Result<()> {
        Error::check_limit("the committed length", len, self.payload.len())?;
        self.endpoint
            .request(self.to, Message::new(handler, arguments).medium(&self.payload[..len]))
    }
}
