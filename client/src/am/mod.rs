//! Active messages: requests that run a handler on their target, and replies to them.
//!
//! To a neighbour they go through a ring in shared memory, and to another node through the daemons.
//! A request waits for room, and runs this rank's handlers meanwhile. A reply never waits for
//! another rank, so handlers cannot deadlock.

// Each imports only from those before it in this order:
// outgoing, incoming, endpoint.
mod endpoint;
mod incoming;
mod outgoing;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use weft_proto::flow::Credits;
use weft_proto::shm::mailbox::Mailbox;
use weft_proto::shm::queue::{self, Reader};

pub use endpoint::{Draft, Endpoint};
pub(crate) use incoming::take_messages;
pub use incoming::{Incoming, Payload};
pub use outgoing::{Message, Peer};

type Handler = Box<dyn Fn(&mut Incoming) -> crate::Result<()> + Send + Sync>;
/// An endpoint's handlers, by number.
type Table = Box<[OnceLock<Handler>]>;

/// A rank's state for active messages.
pub(crate) struct Messages {
    /// By endpoint.
    tables: Box<[OnceLock<Table>]>,
    endpoints: AtomicUsize,
    has_handlers: AtomicBool,
    mailbox: Mailbox,
    credits: Credits,
    inbox: Mutex<Reader>,
    /// Changes whenever handlers have run.
    pub deliveries: AtomicU32,
    /// Roughly how many requests have been sent.
    requests: AtomicU32,
}

impl Messages {
    pub fn new(credits: Credits, mailbox: Mailbox) -> Self {
        Self {
            tables: (0..Endpoint::MAX).map(|_| OnceLock::new()).collect(),
            endpoints: AtomicUsize::new(1),
            has_handlers: AtomicBool::new(false),
            mailbox,
            credits,
            inbox: Mutex::new(Reader::new(queue::INBOX)),
            deliveries: AtomicU32::new(0),
            requests: AtomicU32::new(0),
        }
    }

    #[inline]
    pub fn has_handlers(&self) -> bool {
        self.has_handlers.load(Relaxed)
    }

    /// The endpoint's own handler of that number, or else endpoint 0's.
    #[inline]
    fn handler(&self, endpoint: u16, number: u16) -> Option<&Handler> {
        let exists = || usize::from(endpoint) < self.endpoints.load(Relaxed);
        self.own_handler(endpoint, number)
            .or_else(|| self.own_handler(0, number).filter(|_| exists()))
    }

    #[inline]
    fn own_handler(&self, endpoint: u16, number: u16) -> Option<&Handler> {
        self.tables.get(usize::from(endpoint))?.get()?.get(usize::from(number))?.get()
    }
}

thread_local!(static IN_HANDLER: Cell<bool> = const { Cell::new(false) });

#[inline]
fn in_handler() -> bool {
    IN_HANDLER.get()
}

/// Marks this thread as running a handler, until the result is dropped.
#[inline]
fn enter_handler() -> impl Drop {
    scopeguard::guard(IN_HANDLER.replace(true), |nested| IN_HANDLER.set(nested))
}
