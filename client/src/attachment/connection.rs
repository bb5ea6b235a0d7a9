//! The socket to the daemon, for all that is not on the fast path.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::errno::Errno;
use nix::libc::{EMFILE, POLLRDHUP};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, Shutdown, send, shutdown};
use prost::Message;
use weft_proto::Rank;
use weft_proto::control::attach::{self, Abort, Answer, Ask, NewTicket, Request};
use weft_proto::control::ticket::Ticket;
use weft_proto::descriptors::{above_stdio, placeholder};

use crate::mutex::lock;
use crate::{Ending, Error, Result};

/// The most bytes in the reason for ending a job.
pub(crate) const LONGEST_REASON: usize = 1000;

pub(crate) struct Connection {
    socket: OwnedFd,
    /// Held from a request to its response.
    turn: Mutex<()>,
    /// Keeps one descriptor free for [`Self::with_spare_descriptor`].
    spare: Mutex<Option<OwnedFd>>,
    /// Room for the reason of the one abort, since a signal handler must not allocate.
    reason: Mutex<Option<String>>,
}

/// A response that is no failure, with its descriptors.
pub(crate) type Granted = (Option<Answer>, Vec<OwnedFd>);

impl Connection {
    /// Whether the user or the system has provided a daemon.
    pub fn is_offered() -> bool {
        attach::socket_from_environment().is_some() || Path::new(attach::DEFAULT_SOCKET).exists()
    }

    pub fn open() -> Result<Self> {
        Self::open_for(Rank(0), 1)
    }

    /// Connects to the daemon of `rank` in a job of `size`.
    pub fn open_for(rank: Rank, size: usize) -> Result<Self> {
        let several = std::env::var(attach::SOCKETS_VARIABLE).unwrap_or_default();
        let own = several.lines().nth(rank.index() * several.lines().count() / size.max(1));
        let path = own.map(PathBuf::from).or_else(attach::socket_from_environment);
        let path = path.unwrap_or_else(|| PathBuf::from(attach::DEFAULT_SOCKET));
        match attach::connect(&path) {
            Ok(socket) => Ok(Self {
                socket,
                turn: Mutex::new(()),
                reason: Mutex::new(Some(String::with_capacity(LONGEST_REASON))),
                spare: above_stdio(placeholder).ok().into(),
            }),
            Err(cause) if cause.raw_os_error() == Some(EMFILE) => {
                Err(Error::System { what: "connect to the daemon", cause })
            }
            Err(cause) => Err(Error::NoDaemon { socket: path, cause }),
        }
    }

    pub fn ask(&self, ask: Ask, descriptors: &[BorrowedFd]) -> Result<Granted> {
        let _turn = lock(&self.turn);
        let response = match attach::send(&self.socket, &request(ask), descriptors) {
            Ok(()) => attach::receive(&self.socket),
            Err(cause) => attach::refusal_behind(&self.socket, cause),
        };
        let (response, descriptors) = match response {
            Ok(received) => received,
            Err(_) if self.is_closed(PollTimeout::ZERO) => return Err(Error::Ended(daemon_lost())),
            Err(cause) => return Err(Error::System { what: "talk to the daemon", cause }),
        };
        match response.answer {
            Some(Answer::Refused(reason)) => Err(Error::Refused(reason)),
            Some(Answer::Ended(Abort { status, reason, .. })) => {
                Err(Error::Ended(Ending { status, reason }))
            }
            answer => Ok((answer, descriptors)),
        }
    }

    /// Runs `work`, which briefly needs one descriptor, even if the program has used up the rest.
    /// A neighbour's segment is mapped at its first use, by a put that has no way to fail.
    pub fn with_spare_descriptor<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        match work() {
            Err(Error::System { cause, .. }) if cause.raw_os_error() == Some(EMFILE) => {
                let mut spare = lock(&self.spare);
                *spare = None;
                let result = work();
                *spare = above_stdio(placeholder).ok();
                result
            }
            result => result,
        }
    }

    pub fn new_ticket(&self) -> Result<Ticket> {
        match self.ask(Ask::NewTicket(NewTicket::default()), &[])? {
            (Some(Answer::Ticket(ticket)), _) => ticket.parse().map_err(|_| unexpected()),
            _ => Err(unexpected()),
        }
    }

    /// Asks the daemon to end the job, unless that has been asked. A signal handler may call this.
    pub fn abort(&self, status: i32, reason: &str) {
        let Some(room) = self.reason.try_lock().ok().and_then(|mut it| it.take()) else { return };
        let mut abort = Abort { status, reason: room, ..Abort::default() };
        abort.reason.push_str(reason);
        let (request, mut packet) = (request(Ask::Abort(abort)), [0; LONGEST_REASON + 64]);
        let mut unused = &mut packet[..];
        request.encode_length_delimited(&mut unused).expect("the reason has been shortened");
        let unused = unused.len();
        let packet = &packet[..packet.len() - unused];
        // Any other error means that the daemon is gone, and so is the job.
        while send(self.socket.as_raw_fd(), packet, MsgFlags::MSG_NOSIGNAL) == Err(Errno::EINTR) {}
        // Freeing the reason could wait for the allocator's lock too.
        std::mem::forget(request);
    }

    pub fn close(&self) {
        // It can only fail if it is closed already.
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }

    pub fn wait_until_closed(&self) {
        while !self.is_closed(PollTimeout::NONE) {}
    }

    fn is_closed(&self, timeout: PollTimeout) -> bool {
        // nix has no name for this event.
        let hang_up = PollFlags::from_bits_retain(POLLRDHUP);
        poll(&mut [PollFd::new(self.socket.as_fd(), hang_up)], timeout) == Ok(1)
    }
}

fn request(ask: Ask) -> Request {
    Request { version: weft_proto::VERSION, ask: Some(ask) }
}

pub(crate) fn daemon_lost() -> Ending {
    Ending { status: 1, reason: "this node's daemon has stopped or died".into() }
}

pub(crate) fn unexpected() -> Error {
    Error::Invalid("the daemon's answer does not fit the request".into())
}
