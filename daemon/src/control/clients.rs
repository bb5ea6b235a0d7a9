//! Connections from applications and launchers.
//!
//! A client that does not read its answers loses its connection. Nothing here waits for one.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::libc;
use nix::sys::socket::{self, Shutdown, SockFlag, getsockopt, setsockopt, sockopt};
use weft_proto::control::admin::event::Kind;
use weft_proto::control::attach::{self, Abort, Answer, Ask, Request, Response};
use weft_proto::shm::mapping::sealed_len;
use weft_proto::{Rank, VERSION};

use super::events::Source;
use super::quota::Charge;
use super::registry::failure;
use super::table::Key;
use super::{BATCH, Control, MAX_REASON};
use crate::settings::Resource;
use crate::text::printable;

/// Room for a few answers, which bounds the descriptors that a client can leave in flight.
const SEND_BUFFER: usize = 4096;

pub struct Client {
    socket: OwnedFd,
    pub uid: u32,
    /// 0 if the process lies outside the daemon's PID namespace.
    pub pid: i32,
    pub role: Role,
    process: Option<OwnedFd>,
    _charge: Charge,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Idle,
    Launcher(Key),
    Rank(Key, Rank),
}

/// A request that was carried out or is under way, or the reason for refusing it.
pub type Handled = Result<(), String>;

impl Control {
    /// Takes one connection from the listener.
    pub(super) fn accept_client(&mut self) -> io::Result<()> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket::accept4(&self.client_listener, flags)?;
        let credentials = getsockopt(&socket, sockopt::PeerCredentials)?;
        let (uid, pid) = (credentials.uid(), credentials.pid());
        setsockopt(&socket, sockopt::SndBuf, &SEND_BUFFER)?;
        let charge = match self.ledger.charge(uid, Resource::Connections, 1) {
            Ok(charge) => charge,
            Err(reason) => {
                self.record_refusal(uid, pid, &reason);
                self.hang_up(uid, socket, Some(Answer::Refused(reason)));
                return Ok(());
            }
        };
        let client = Client { socket, uid, pid, role: Role::Idle, process: None, _charge: charge };
        self.events.watch(&client.socket, Source::Client(self.clients.next_key()))?;
        self.clients.insert(client);
        Ok(())
    }

    /// Gives a client its part in a job, which from now on ends with the client's process, even if
    /// a child of that process still holds the socket.
    pub(super) fn enlist(&mut self, key: Key, role: Role) {
        let Some(client) = self.clients.get_mut(key) else { return };
        client.role = role;
        // SAFETY: the call takes two integers.
        let pidfd = unsafe { libc::syscall(libc::SYS_pidfd_open, client.pid, 0) };
        if pidfd >= 0 {
            // SAFETY: the kernel has just made this descriptor for us.
            let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd as i32) };
            client.process = self.events.watch(&pidfd, Source::Process(key)).ok().map(|()| pidfd);
        } else if nix::Error::last() == nix::Error::ESRCH {
            self.events.mailbox.post(move |control| control.process_ended(key));
        }
    }

    pub(super) fn process_ended(&mut self, key: Key) {
        // Its last words may be a Leave or an Abort.
        self.read_client(key);
        self.lose_client(key, "ended");
    }

    pub(super) fn read_client(&mut self, key: Key) {
        for _ in 0..BATCH {
            let Some(client) = self.clients.get(key) else { return };
            let uid = client.uid;
            let mut descriptors = Vec::new();
            let received = attach::receive_into::<Request>(&client.socket, &mut descriptors);
            let handled = received.map(|request| self.handle(key, request, &mut descriptors));
            let within_quota = self.dispose(uid, descriptors);
            match handled {
                Ok(Ok(())) => {}
                Ok(Err(reason)) => self.refuse(key, reason),
                Err(error) => {
                    return match error.kind() {
                        io::ErrorKind::WouldBlock => (),
                        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
                            self.lose_client(key, "ended")
                        }
                        _ => self.lose_client(key, &format!("sent a bad request ({error})")),
                    };
                }
            }
            if !within_quota {
                return self.lose_client(key, "passed too many descriptors that are not memfds");
            }
        }
        self.events.resume(Source::Client(key));
    }

    fn handle(&mut self, key: Key, request: Request, descriptors: &mut Vec<OwnedFd>) -> Handled {
        let Some(&Client { role, .. }) = self.clients.get(key) else { return Ok(()) };
        if !(1..=VERSION).contains(&request.version) {
            return Err(format!(
                "the client speaks protocol version {} and this daemon version {VERSION}: \
                 upgrade weftd",
                request.version
            ));
        }
        match (request.ask.ok_or("this daemon does not know the request: upgrade weftd")?, role) {
            (Ask::NewTicket(ask), Role::Idle) => self.new_ticket(key, ask),
            (Ask::Attach(ask), Role::Idle) => self.attach(key, ask, descriptors),
            (Ask::NewTicket(_) | Ask::Attach(_), _) => {
                Err("this connection already belongs to a job".into())
            }
            (Ask::Abort(abort), Role::Launcher(job) | Role::Rank(job, _)) => {
                self.fail(job, Abort { reason: printable(&abort.reason, MAX_REASON), ..abort });
                Ok(())
            }
            (Ask::Abort(_), Role::Idle) => Ok(()),
            (ask, Role::Rank(job, rank)) => self.serve_rank(job, rank, ask, descriptors),
            _ => Err("this connection has not attached to a job".into()),
        }
    }

    pub(super) fn refuse(&mut self, key: Key, reason: String) {
        if let Some(&Client { pid, uid, .. }) = self.clients.get(key) {
            self.record_refusal(uid, pid, &reason);
        }
        self.answer(key, Some(Answer::Refused(reason)), &[]);
    }

    fn record_refusal(&mut self, uid: u32, pid: i32, reason: &str) {
        if self.refusals.admit() {
            let message = format!("refused process {pid} of user {uid}: {reason}");
            self.record(Kind::Refused, None, Some(uid), message);
        }
    }

    pub(super) fn answer(&self, key: Key, answer: Option<Answer>, descriptors: &[BorrowedFd]) {
        let Some(client) = self.clients.get(key) else { return };
        if let Err(error) = attach::send(&client.socket, &Response { answer }, descriptors) {
            log::debug!("cannot answer process {}: {error}", client.pid);
            // The reader will see the end of the connection.
            let _ = socket::shutdown(client.socket.as_raw_fd(), Shutdown::Both);
        }
    }

    fn lose_client(&mut self, key: Key, how: &str) {
        let Some(Client { socket, uid, pid, role, .. }) = self.clients.remove(key) else { return };
        let process = format!("process {pid} on {}", self.host);
        let lost = match role {
            Role::Idle => None,
            Role::Launcher(job) => Some((job, failure(format!("the launcher ({process}) {how}")))),
            Role::Rank(job, rank) => {
                let reason = format!("rank {rank} ({process}) {how} without leaving the job");
                Some((job, Abort { lost_rank: Some(rank.0), ..failure(reason) }))
            }
        };
        let last = match &lost {
            Some((_, verdict)) => Answer::Ended(verdict.clone()),
            None => Answer::Refused(format!("the client {how}")),
        };
        self.hang_up(uid, socket, Some(last));
        if let Some((job, verdict)) = lost {
            self.fail(job, verdict);
        }
    }

    /// Closes a connection after its `last` answer.
    pub(super) fn dismiss(&mut self, key: Key, last: Option<Answer>) {
        if let Some(client) = self.clients.remove(key) {
            self.hang_up(client.uid, client.socket, last);
        }
    }

    fn hang_up(&mut self, uid: u32, socket: OwnedFd, last: Option<Answer>) {
        // The client may be gone already.
        let _ = attach::send(&socket, &Response { answer: last }, &[]);
        let _ = socket::shutdown(socket.as_raw_fd(), Shutdown::Both);
        // Closing over unread requests would reset the connection, and hide the last answer.
        self.dispose(uid, attach::discard_unread(&socket));
    }

    /// Closes descriptors that a client passed. Returns false if the user has overdone that.
    fn dispose(&mut self, uid: u32, descriptors: Vec<OwnedFd>) -> bool {
        if descriptors.iter().all(|fd| sealed_len(fd).is_ok()) {
            if !descriptors.is_empty() {
                self.worker.discard(descriptors);
            }
            return true;
        }
        // Closing a strange descriptor can block for as long as its owner likes, so that gets a
        // thread of its own, at the expense of the owner's connections.
        let count = descriptors.len() as u64;
        let within_quota = self.ledger.charge(uid, Resource::Connections, count).is_ok();
        let held = (descriptors, self.ledger.overdraw(uid, Resource::Connections, count));
        std::thread::Builder::new().spawn(move || drop(held)).is_ok() && within_quota
    }
}
