//! An engine's one source of I/O events, on which it also sleeps.
//!
//! Sockets have the same interface on both drivers: a transport starts a send or a receive, the
//! engine's next poll carries it out, and the transport later pops its completion. So a turn makes
//! no system call, unless it lends pages. Each shard has a key, under which it registers descriptors and is woken.

mod epoll;
mod uring;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;
use std::{io, mem};

use derive_more::Display;
use nix::errno::Errno;
use nix::libc::{self, MSG_DONTWAIT, MSG_NOSIGNAL, iovec, msghdr};
use nix::sys::sendfile::sendfile;
use nix::sys::socket::{setsockopt, sockopt};
use slab::Slab;
use weft_proto::Node;
use weft_proto::shm::mapping::{Shared, copy_whole};

/// Joining this many bytes for one `send` costs less than the kernel takes to read a list of buffers.
const MAX_JOINED: usize = 1024;

/// The kernel interface under a reactor.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum Driver {
    /// Completions, through io_uring.
    #[display("io_uring")]
    IoUring,
    /// Readiness, through epoll.
    #[display("mio")]
    Mio,
}

impl Driver {
    /// The best driver that the kernel allows.
    pub fn detect() -> Self {
        match uring::Uring::new() {
            Ok(_) => Self::IoUring,
            Err(error) => {
                log::debug!("io_uring is not available: {error}");
                Self::Mio
            }
        }
    }
}

/// A direction on a socket. Each has at most one operation in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Receive,
    Send,
}

/// The end of a send or a receive.
pub(crate) struct Completion {
    pub peer: Node,
    pub direction: Direction,
    /// The bytes moved, which may be fewer than were offered.
    pub result: io::Result<usize>,
}

/// A socket that a reactor holds.
pub(crate) struct Socket(usize);

/// A range of a file.
pub(crate) struct Pages<'a> {
    pub file: BorrowedFd<'a>,
    pub offset: usize,
    pub len: usize,
}

/// The buffers of one send or receive, in order. What does not fit its limit is left out.
pub(crate) struct IoVecs {
    vectors: Vec<iovec>,
    room: usize,
}

impl IoVecs {
    pub fn new(limit: usize) -> Self {
        Self { vectors: Vec::new(), room: limit }
    }

    pub fn is_full(&self) -> bool {
        self.room == 0
    }

    pub fn push(&mut self, buffer: Shared) {
        self.push_raw(buffer.as_ptr(), buffer.len());
    }

    /// Adds bytes that are only to be sent.
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.push_raw(bytes.as_ptr().cast_mut(), bytes.len());
    }

    fn push_raw(&mut self, start: *mut u8, len: usize) {
        let len = len.min(self.room);
        if len > 0 {
            self.vectors.push(iovec { iov_base: start.cast(), iov_len: len });
            self.room -= len;
        }
    }

    pub fn as_slice(&self) -> &[iovec] {
        &self.vectors
    }
}

struct Operation {
    in_flight: bool,
    /// Whether the socket may have data or room, as far as the driver knows.
    ready: bool,
    buffers: IoVecs,
    /// Points into `buffers`.
    message: msghdr,
}

// SAFETY: no Rust code dereferences the pointers. They lead to the heap and to shared mappings,
// which the kernel may use on behalf of any thread.
unsafe impl Send for Operation {}

impl Default for Operation {
    fn default() -> Self {
        // SAFETY: `msghdr` holds only integers and raw pointers, for which zero is valid.
        let message = unsafe { mem::zeroed() };
        Self { in_flight: false, ready: true, buffers: IoVecs::new(0), message }
    }
}

/// A watched descriptor or a socket.
struct Source {
    fd: RawFd,
    /// The shard to wake.
    key: usize,
    socket: Option<(Node, TcpStream)>,
    /// By [`Direction`], and boxed since the kernel is given their addresses.
    operations: Box<[Operation; 2]>,
    hung_up: bool,
}

/// What the drivers share.
#[derive(Default)]
struct Sources {
    all: Slab<Source>,
    /// By key.
    completions: Vec<VecDeque<Completion>>,
    woken: Vec<usize>,
}

impl Sources {
    fn stream(&self, socket: &Socket) -> &TcpStream {
        &self.all[socket.0].socket.as_ref().expect("the source is a socket").1
    }

    /// Tries a started operation with a system call of its own, and returns whether it has ended.
    fn try_now(&mut self, index: usize, direction: Direction) -> bool {
        let Source { fd, operations, .. } = &mut self.all[index];
        let Operation { buffers, message, ready, .. } = &mut operations[direction as usize];
        let offered: usize = buffers.as_slice().iter().map(|buffer| buffer.iov_len).sum();
        // SAFETY: the operation is in flight, so its buffers are valid by the contract of
        // `Handle::start`. `message` points to their list, `joined` has room for all their bytes, and
        // the source owns the socket.
        let moved = Errno::result(unsafe {
            match (direction, buffers.as_slice()) {
                (Direction::Receive, [buffer]) => {
                    libc::recv(*fd, buffer.iov_base, buffer.iov_len, MSG_DONTWAIT)
                }
                (Direction::Receive, _) => libc::recvmsg(*fd, message, MSG_DONTWAIT),
                (Direction::Send, parts) if offered <= MAX_JOINED => {
                    let mut joined = MaybeUninit::<[u8; MAX_JOINED]>::uninit();
                    parts.iter().fold(joined.as_mut_ptr().cast::<u8>(), |end, part| {
                        copy_whole(part.iov_base.cast(), end, part.iov_len);
                        end.add(part.iov_len)
                    });
                    libc::send(*fd, joined.as_ptr().cast(), offered, MSG_DONTWAIT | MSG_NOSIGNAL)
                }
                (Direction::Send, _) => libc::sendmsg(*fd, message, MSG_DONTWAIT | MSG_NOSIGNAL),
            }
        });
        let result = match moved {
            Err(Errno::EAGAIN) => {
                *ready = false;
                return false;
            }
            Err(error) => Err(error.into()),
            Ok(moved) => {
                // A short read has emptied a stream (epoll(7)), which saves the call that says so.
                *ready = direction == Direction::Send || moved as usize == offered;
                Ok(moved as usize)
            }
        };
        self.complete(index, direction, result);
        true
    }

    fn complete(&mut self, index: usize, direction: Direction, result: io::Result<usize>) {
        let source = &mut self.all[index];
        source.operations[direction as usize].in_flight = false;
        if let Some((peer, _)) = source.socket {
            self.completions[source.key].push_back(Completion { peer, direction, result });
        }
        self.woken.push(source.key);
    }
}

/// A kernel interface. Sources are named by their index.
trait Backend: Send {
    fn add(&mut self, sources: &mut Sources, index: usize) -> io::Result<()>;

    /// Returns once the kernel has let go of the source's memory.
    fn remove(&mut self, sources: &mut Sources, index: usize);

    fn start(&mut self, sources: &mut Sources, index: usize, direction: Direction);

    fn poll(&mut self, sources: &mut Sources, limit: Option<Duration>) -> io::Result<()>;
}

pub(crate) struct Reactor {
    backend: Box<dyn Backend>,
    sources: Sources,
}

/// The reactor as one shard sees it, for one turn.
pub struct Handle<'a> {
    reactor: &'a mut Reactor,
    key: usize,
    /// The most bytes in one send or receive.
    limit: usize,
    bytes_moved: usize,
}

impl Reactor {
    pub fn new(driver: Driver) -> io::Result<Self> {
        let backend: Box<dyn Backend> = match driver {
            Driver::IoUring => Box::new(uring::Uring::new()?),
            Driver::Mio => Box::new(epoll::Epoll::new()?),
        };
        Ok(Self { backend, sources: Sources::default() })
    }

    pub fn handle(&mut self, key: usize) -> Handle<'_> {
        Handle { reactor: self, key, limit: usize::MAX, bytes_moved: 0 }
    }

    /// Carries out what has been started, and waits for events for at most `limit`.
    pub fn poll(&mut self, limit: Option<Duration>) -> io::Result<()> {
        self.backend.poll(&mut self.sources, limit)
    }

    /// The key of a shard that has had an event.
    pub fn pop_woken(&mut self) -> Option<usize> {
        self.sources.woken.pop()
    }

    /// Takes back all that the shard with this key has registered, and closes its sockets.
    pub fn clear(&mut self, key: usize) {
        let owned = self.sources.all.iter().filter(|(_, source)| source.key == key);
        for index in owned.map(|(index, _)| index).collect::<Vec<_>>() {
            self.remove(index);
        }
        if let Some(completions) = self.sources.completions.get_mut(key) {
            completions.clear();
        }
    }

    fn remove(&mut self, index: usize) -> Source {
        self.backend.remove(&mut self.sources, index);
        self.sources.all.remove(index)
    }
}

impl Handle<'_> {
    /// Bounds each send and receive that is started through this handle.
    pub(crate) fn with_limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// The bytes of the completions that have been popped through this handle.
    pub(crate) fn bytes_moved(&self) -> usize {
        self.bytes_moved
    }

    /// Wakes the shard each time that `fd` gets something new to read, or is closed by its peer.
    /// `fd` must stay open until the shard is stopped.
    pub fn watch(&mut self, fd: BorrowedFd) -> io::Result<()> {
        self.add(fd.as_raw_fd(), None).map(drop)
    }

    /// Takes over a non-blocking socket until the shard is stopped.
    pub(crate) fn adopt(&mut self, peer: Node, socket: TcpStream) -> io::Result<Socket> {
        let completions = &mut self.reactor.sources.completions;
        completions.resize_with(completions.len().max(self.key + 1), VecDeque::new);
        self.add(socket.as_raw_fd(), Some((peer, socket))).map(Socket)
    }

    /// Gives a socket back. What its operations have moved before they were cancelled is among the
    /// completions, with an error for those that moved nothing.
    pub(crate) fn release(&mut self, socket: Socket) -> TcpStream {
        self.reactor.remove(socket.0).socket.expect("the source is a socket").1
    }

    /// Starts to send or receive the buffers that `fill` names. The completion of the
    /// last operation in that direction must have been popped.
    ///
    /// # Safety
    /// The buffers must stay valid and untouched until their completion or the shard's stop.
    pub(crate) unsafe fn start(
        &mut self,
        socket: &Socket,
        direction: Direction,
        fill: impl FnOnce(&mut IoVecs),
    ) {
        let Reactor { backend, sources, .. } = self.reactor;
        let operation = &mut sources.all[socket.0].operations[direction as usize];
        assert!(!operation.in_flight);
        operation.buffers.vectors.clear();
        operation.buffers.room = self.limit;
        fill(&mut operation.buffers);
        operation.message.msg_iov = operation.buffers.vectors.as_mut_ptr();
        operation.message.msg_iovlen = operation.buffers.vectors.len() as _;
        operation.in_flight = true;
        backend.start(sources, socket.0, direction);
    }

    /// As a send that is started and ends at once, but the kernel reads the pages only when it needs
    /// them. Returns false if the socket has taken none, and then an ordinary send finds out why.
    pub(crate) fn send_pages(&mut self, socket: &Socket, pages: Pages) -> bool {
        let sources = &mut self.reactor.sources;
        let stream = sources.stream(socket);
        // `sendfile` has no flag for this, and io_uring needs a socket that blocks.
        let sent = stream.set_nonblocking(true).map(|()| {
            sendfile(stream, pages.file, Some(&mut (pages.offset as _)), pages.len.min(self.limit))
        });
        let result = match (sent, stream.set_nonblocking(false)) {
            (Err(error), _) | (_, Err(error)) => Err(error),
            (Ok(Ok(len @ 1..)), _) => Ok(len),
            _ => return false,
        };
        sources.complete(socket.0, Direction::Send, result);
        true
    }

    /// Sets `TCP_CORK`, under which a socket sends only full packets. Clearing it sends the rest.
    pub(crate) fn set_corked(&self, socket: &Socket, is_corked: bool) -> io::Result<()> {
        Ok(setsockopt(self.reactor.sources.stream(socket), sockopt::TcpCork, &is_corked)?)
    }

    /// The next of the shard's sends and receives that has ended.
    #[inline]
    pub(crate) fn pop_completion(&mut self) -> Option<Completion> {
        let completion = self.reactor.sources.completions.get_mut(self.key)?.pop_front()?;
        self.bytes_moved += completion.result.as_ref().unwrap_or(&0);
        Some(completion)
    }

    fn add(&mut self, fd: RawFd, socket: Option<(Node, TcpStream)>) -> io::Result<usize> {
        let Reactor { backend, sources, .. } = self.reactor;
        let source =
            Source { fd, key: self.key, socket, operations: Box::default(), hung_up: false };
        let index = sources.all.insert(source);
        backend.add(sources, index).inspect_err(|_| drop(sources.all.remove(index)))?;
        Ok(index)
    }
}
