//! Endpoints, and their tables of handlers.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::outgoing::Kind;
use super::{Incoming, Message, Peer};
use crate::{Context, Error, Result};

type Handler = Box<dyn Fn(&mut Incoming) -> Result<()> + Send + Sync>;
type Table = Box<[OnceLock<Handler>]>;

pub(super) struct Endpoints {
    tables: Box<[OnceLock<Table>]>,
    count: AtomicUsize,
    has_handlers: AtomicBool,
}

impl Endpoints {
    pub fn new() -> Self {
        let tables = (0..Endpoint::MAX).map(|_| OnceLock::new()).collect();
        Self { tables, count: AtomicUsize::new(1), has_handlers: AtomicBool::new(false) }
    }

    #[inline]
    pub fn has_handlers(&self) -> bool {
        self.has_handlers.load(Ordering::Relaxed)
    }

    #[inline]
    fn check(&self, endpoint: u16) -> Result<()> {
        match self.count.load(Ordering::Relaxed) {
            count if usize::from(endpoint) < count => Ok(()),
            count => Err(Error::Invalid(format!("there is no endpoint {endpoint} among {count}"))),
        }
    }

    #[inline]
    pub fn handler(&self, endpoint: u16, handler: u16) -> Option<&Handler> {
        let exists = || usize::from(endpoint) < self.count.load(Ordering::Relaxed);
        self.own_handler(endpoint, handler)
            .or_else(|| self.own_handler(0, handler).filter(|_| exists()))
    }

    #[inline]
    fn own_handler(&self, endpoint: u16, handler: u16) -> Option<&Handler> {
        self.tables.get(usize::from(endpoint))?.get()?.get(usize::from(handler))?.get()
    }
}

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
        self.attachment.messages.endpoints.check(index)?;
        Ok(Endpoint { context: self, index })
    }

    /// Makes this rank's next endpoint.
    pub fn new_endpoint(&self) -> Result<Endpoint<'_>> {
        let next = |count| Some(count + 1).filter(|&count| count <= Endpoint::MAX);
        let count = &self.attachment.messages.endpoints.count;
        match count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next) {
            Ok(index) => Ok(Endpoint { context: self, index: index as u16 }),
            Err(limit) => {
                Err(Error::Limit { what: "the number of endpoints", value: limit + 1, limit })
            }
        }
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
        let endpoints = &self.context.attachment.messages.endpoints;
        let table = endpoints.tables[usize::from(self.index)]
            .get_or_init(|| (0..Self::HANDLERS).map(|_| OnceLock::new()).collect());
        table[usize::from(number)].set(Box::new(handler)).map_err(|_| {
            Error::Invalid(format!("endpoint {} already has a handler {number}", self.index))
        })?;
        endpoints.has_handlers.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Whether this endpoint has a handler of its own for `number`.
    pub fn has_handler(self, number: u16) -> bool {
        self.context.attachment.messages.endpoints.own_handler(self.index, number).is_some()
    }

    /// Sends a request, and waits if its target is behind. The payload is free again on return.
    #[inline(always)]
    pub fn request(self, to: impl Into<Peer>, message: Message) -> Result<()> {
        self.context.send(self.index, to.into(), message, Kind::Request).map(drop)
    }

    /// As [`Self::request`], but returns false instead of waiting for the target. The payload of a
    /// long message may have been written even so.
    #[inline]
    pub fn try_request(self, to: impl Into<Peer>, message: Message) -> Result<bool> {
        self.context.send(self.index, to.into(), message, Kind::RequestIfRoom)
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
    pub fn commit(self, handler: u16, arguments: &[u32], len: usize) -> Result<()> {
        Error::check_limit("the committed length", len, self.payload.len())?;
        self.endpoint
            .request(self.to, Message::new(handler, arguments).medium(&self.payload[..len]))
    }
}
