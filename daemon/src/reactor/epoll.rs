//! The driver on mio: tries an operation while its socket may be ready, else waits for an edge.

use std::io;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::{Backend, Direction, Sources};

pub(super) struct Epoll {
    poll: Poll,
    events: Events,
    started: Vec<(usize, Direction)>,
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        Ok(Self { poll: Poll::new()?, events: Events::with_capacity(256), started: Vec::new() })
    }
}

impl Backend for Epoll {
    fn add(&mut self, sources: &mut Sources, index: usize) -> io::Result<()> {
        let source = &sources.all[index];
        let interest = match source.socket {
            Some(_) => Interest::READABLE | Interest::WRITABLE,
            None => Interest::READABLE,
        };
        self.poll.registry().register(&mut SourceFd(&source.fd), Token(index), interest)
    }

    fn remove(&mut self, sources: &mut Sources, index: usize) {
        self.started.retain(|&(started, _)| started != index);
        if let Err(error) = self.poll.registry().deregister(&mut SourceFd(&sources.all[index].fd)) {
            log::error!("a descriptor was closed while it was watched: {error}");
        }
    }

    fn start(&mut self, _: &mut Sources, index: usize, direction: Direction) {
        self.started.push((index, direction));
    }

    fn poll(&mut self, sources: &mut Sources, limit: Option<Duration>) -> io::Result<()> {
        for (index, direction) in self.started.drain(..) {
            attempt(sources, index, direction);
        }
        let limit = if sources.woken.is_empty() { limit } else { Some(Duration::ZERO) };
        match self.poll.poll(&mut self.events, limit) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in &self.events {
            let index = event.token().0;
            let Some(source) = sources.all.get_mut(index) else { continue };
            if source.socket.is_none() {
                sources.woken.push(source.key);
                continue;
            }
            source.hung_up |= event.is_read_closed() || event.is_error();
            let edges =
                [(Direction::Receive, event.is_readable()), (Direction::Send, event.is_writable())];
            for (direction, edge) in edges {
                sources.all[index].operations[direction as usize].ready |= edge;
                attempt(sources, index, direction);
            }
        }
        Ok(())
    }
}

fn attempt(sources: &mut Sources, index: usize, direction: Direction) {
    let source = &sources.all[index];
    let operation = &source.operations[direction as usize];
    // After a hang-up no more edges come.
    if operation.in_flight && (operation.ready || source.hung_up) {
        sources.try_now(index, direction);
    }
}
