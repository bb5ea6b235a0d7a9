//! All that the control thread waits for: descriptors, deadlines and messages from other threads.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Poll, Token, Waker};
use serde::{Deserialize, Serialize};

use super::Message;
use crate::lifecycle::{ClientId, JobId, LinkId, PeerId};

/// A descriptor that has news.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Source {
    Mailbox,
    Signals,
    ClientListener,
    PeerListener,
    /// Until the admin thread starts.
    AdminListener,
    Client(ClientId),
    /// The process behind a client.
    Process(ClientId),
    Peer(PeerId),
}

impl Source {
    fn token(self) -> Token {
        let (kind, id) = match self {
            Self::Mailbox => (0, 0),
            Self::Signals => (0, 1),
            Self::ClientListener => (0, 2),
            Self::PeerListener => (0, 3),
            Self::AdminListener => (0, 4),
            Self::Client(ClientId(id)) => (1, id),
            Self::Process(ClientId(id)) => (2, id),
            Self::Peer(PeerId(id)) => (3, id),
        };
        Token((id << 2 | kind) as usize)
    }

    fn from_token(Token(token): Token) -> Self {
        match (token % 4, token as u64 >> 2) {
            (0, 0) => Self::Mailbox,
            (0, 1) => Self::Signals,
            (0, 2) => Self::ClientListener,
            (0, 3) => Self::PeerListener,
            (0, _) => Self::AdminListener,
            (1, id) => Self::Client(ClientId(id)),
            (2, id) => Self::Process(ClientId(id)),
            (_, id) => Self::Peer(PeerId(id)),
        }
    }
}

/// The owner of a deadline. Each has at most one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Timer {
    /// Comes back to a source that was left with work undone.
    Resume(Source),
    Job(JobId),
    Link(JobId, LinkId),
    Peer(PeerId),
    /// Looks whether a connection has stalled.
    Stall(PeerId),
    Drain,
    Watchdog,
}

/// Any thread's way to the control thread.
#[derive(Clone)]
pub struct Mailbox {
    messages: Sender<Message>,
    waker: Arc<Waker>,
}

impl Mailbox {
    pub fn post(&self, message: Message) {
        if self.messages.send(message).is_err() || self.waker.wake().is_err() {
            log::debug!("the control thread has ended");
        }
    }
}

pub struct Events {
    poll: Poll,
    ready: mio::Events,
    messages: Receiver<Message>,
    pub mailbox: Mailbox,
    deadlines: HashMap<Timer, Instant>,
    by_time: BTreeSet<(Instant, Timer)>,
}

impl Events {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), Source::Mailbox.token())?);
        let (sender, messages) = mpsc::channel();
        Ok(Self {
            poll,
            ready: mio::Events::with_capacity(256),
            messages,
            mailbox: Mailbox { messages: sender, waker },
            deadlines: HashMap::new(),
            by_time: BTreeSet::new(),
        })
    }

    /// Reports each change of `fd` as `source`, until it is closed.
    pub fn watch(&self, fd: impl AsFd, source: Source) -> io::Result<()> {
        let fd = fd.as_fd().as_raw_fd();
        let interest = match source {
            Source::Peer(_) => Interest::READABLE | Interest::WRITABLE,
            _ => Interest::READABLE,
        };
        self.poll.registry().register(&mut SourceFd(&fd), source.token(), interest)
    }

    pub fn unwatch(&self, fd: impl AsFd) -> io::Result<()> {
        self.poll.registry().deregister(&mut SourceFd(&fd.as_fd().as_raw_fd()))
    }

    pub fn set(&mut self, timer: Timer, after: Duration) {
        self.set_at(timer, Instant::now() + after);
    }

    pub fn set_at(&mut self, timer: Timer, at: Instant) {
        self.cancel(timer);
        self.deadlines.insert(timer, at);
        self.by_time.insert((at, timer));
    }

    pub fn timers(&self) -> impl Iterator<Item = (Timer, Instant)> {
        self.by_time.iter().map(|&(at, timer)| (timer, at))
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(at) = self.deadlines.remove(&timer) {
            self.by_time.remove(&(at, timer));
        }
    }

    /// Comes back to `source` once the others have had their turn.
    pub fn resume(&mut self, source: Source) {
        self.set(Timer::Resume(source), Duration::ZERO);
    }

    /// Sleeps until a source has news or a deadline passes.
    pub fn wait(&mut self) -> io::Result<Vec<Source>> {
        let limit = self.by_time.first().map(|(at, _)| at.duration_since(Instant::now()));
        match self.poll.poll(&mut self.ready, limit) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(Vec::new()),
            result => result?,
        }
        Ok(self.ready.iter().map(|event| Source::from_token(event.token())).collect())
    }

    /// Takes a timer whose deadline lies before `now`.
    pub fn pop_expired(&mut self, now: Instant) -> Option<Timer> {
        let &(_, timer) = self.by_time.first().filter(|(at, _)| *at < now)?;
        self.cancel(timer);
        Some(timer)
    }

    pub fn pop_message(&self) -> Option<Message> {
        self.messages.try_recv().ok()
    }
}
