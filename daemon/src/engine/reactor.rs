//! An engine's one source of I/O events, on which it also sleeps.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

/// The kernel interface under a reactor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// Readiness, through epoll.
    Mio,
}

impl Driver {
    /// The best driver that the kernel allows.
    pub fn detect() -> Self {
        Self::Mio
    }
}

pub(super) struct Reactor {
    poll: Poll,
    events: Events,
}

/// The reactor as one job sees it.
pub struct Port<'a> {
    reactor: &'a mut Reactor,
    key: usize,
}

impl Reactor {
    pub fn new(_driver: Driver) -> io::Result<Self> {
        Ok(Self { poll: Poll::new()?, events: Events::with_capacity(256) })
    }

    pub fn port(&mut self, key: usize) -> Port<'_> {
        Port { reactor: self, key }
    }

    /// Waits for events for at most `limit`, and names the key of each.
    pub fn poll(&mut self, limit: Option<Duration>, woken: &mut Vec<usize>) -> io::Result<()> {
        match self.poll.poll(&mut self.events, limit) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        woken.extend(self.events.iter().map(|event| event.token().0));
        Ok(())
    }
}

impl Port<'_> {
    /// Wakes the job each time that `fd` gets something new to read, or is closed by its peer.
    pub fn watch(&mut self, fd: BorrowedFd) -> io::Result<()> {
        let registry = self.reactor.poll.registry();
        registry.register(&mut SourceFd(&fd.as_raw_fd()), Token(self.key), Interest::READABLE)
    }

    /// Undoes [`Self::watch`].
    pub fn unwatch(&mut self, fd: BorrowedFd) {
        // The only failure is that it was not watched.
        let _ = self.reactor.poll.registry().deregister(&mut SourceFd(&fd.as_raw_fd()));
    }
}
