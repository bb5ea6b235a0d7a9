//! Active messages: requests that run a handler on their target, and replies to them.
//!
//! To a neighbour they go through a ring in shared memory, and to another node through the daemons.
//! A request waits for room, and runs this rank's handlers meanwhile. A reply never waits for
//! another rank, so handlers cannot deadlock.

// Each imports only from those before it in this order:
// handlers, outgoing, incoming, endpoint.
mod endpoint;
mod handlers;
mod incoming;
mod outgoing;

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;

use weft_proto::flow::Credits;
use weft_proto::shm::mailbox::Mailbox;
use weft_proto::shm::queue::{self, Reader};

pub use endpoint::{Draft, Endpoint};
pub(crate) use incoming::take_messages;
pub use incoming::{Incoming, Payload};
pub use outgoing::{Message, Peer};

use handlers::Handlers;

/// A rank's state for active messages.
pub(crate) struct Messages {
    handlers: Handlers<incoming::Handler>,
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
            handlers: Handlers::new(),
            mailbox,
            credits,
            inbox: Mutex::new(Reader::new(queue::INBOX)),
            deliveries: AtomicU32::new(0),
            requests: AtomicU32::new(0),
        }
    }

    #[inline]
    pub fn has_handlers(&self) -> bool {
        self.handlers.any()
    }
}
