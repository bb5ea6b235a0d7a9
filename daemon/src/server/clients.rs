//! Connections from applications and launchers.
//!
//! A client that does not read its answers loses its connection. Nothing here waits for one.

use std::collections::HashMap;
use std::io;
use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::SystemTime;

use nix::libc;
use nix::sys::resource;
use nix::sys::socket::{self, Shutdown, SockFlag, getsockopt, setsockopt, sockopt};
use serde::{Deserialize, Serialize};
use weft_proto::control::attach::{self, Answer, Request, Response};
use weft_proto::control::ticket::JobKey;
use weft_proto::shm::memfd::{allocated_len, sealed_len};

use super::events::{Events, Source};
use super::history::History;
use super::workers::{Queue, Workers};
use super::would_block;
use crate::lifecycle::{Charge, Client, ClientId, Memfd, Received, Registry, Usage};
use crate::settings::Resource;
use crate::state::{self, Descriptor, Encoded};

/// Room for a few answers, which bounds the descriptors that a client can leave in flight.
const SEND_BUFFER: usize = 4096;

pub struct Clients {
    listener: OwnedFd,
    /// Given up to accept a client when no other descriptor is left, and tell it so.
    spare: Option<OwnedFd>,
    connections: HashMap<ClientId, Connection>,
    latest: u64,
    workers: Workers,
}

#[derive(Serialize, Deserialize)]
struct Connection {
    client: Client,
    #[serde(with = "state::fd")]
    socket: OwnedFd,
    pidfd: Option<Descriptor>,
    #[serde(rename = "charge")]
    _charge: Charge,
}

impl Clients {
    pub fn new(listener: OwnedFd, workers: Workers) -> io::Result<Self> {
        let spare = Some(listener.try_clone()?);
        Ok(Self { listener, spare, connections: HashMap::new(), latest: 0, workers })
    }

    pub fn save(&self) -> io::Result<Encoded> {
        Encoded::new(&(&self.connections, self.latest))
    }

    pub fn restore(&mut self, saved: &Encoded, events: &Events) -> io::Result<()> {
        (self.connections, self.latest) = saved.decode()?;
        self.connections.iter().try_for_each(|(&id, Connection { socket, pidfd, .. })| {
            events.watch(socket, Source::Client(id))?;
            pidfd.iter().try_for_each(|pidfd| events.watch(&pidfd.0, Source::Process(id)))
        })
    }

    pub fn get(&self, id: ClientId) -> Option<Client> {
        self.connections.get(&id).map(|connection| connection.client)
    }

    /// Takes one connection from the listener.
    pub fn accept(
        &mut self,
        events: &Events,
        usage: &mut Usage,
        history: &mut History,
    ) -> io::Result<()> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        self.keep_spare();
        let (socket, room) = match socket::accept4(&self.listener, flags) {
            Err(full @ nix::Error::EMFILE) if self.spare.take().is_some() => {
                (socket::accept4(&self.listener, flags), Err(explain(full.into()).to_string()))
            }
            accepted => (accepted, Ok(())),
        };
        let socket = socket.inspect_err(|_| self.keep_spare())?;
        let credentials = getsockopt(&socket, sockopt::PeerCredentials)?;
        setsockopt(&socket, sockopt::SndBuf, &SEND_BUFFER)?;
        self.latest += 1;
        let client =
            Client { id: ClientId(self.latest), uid: credentials.uid(), pid: credentials.pid() };
        match room.and_then(|()| usage.charge(client.uid, Resource::Connections, 1)) {
            Ok(_charge) => {
                events.watch(&socket, Source::Client(client.id))?;
                let connection = Connection { client, socket, pidfd: None, _charge };
                self.connections.insert(client.id, connection);
            }
            Err(reason) => {
                history.record_refusal(client, &reason);
                self.hang_up(client.uid, socket, Some(Answer::Refused(reason)), usage);
            }
        }
        Ok(())
    }

    fn keep_spare(&mut self) {
        self.spare = self.spare.take().or_else(|| self.listener.try_clone().ok());
    }

    pub fn watch_process(&mut self, id: ClientId, events: &mut Events) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        // SAFETY: the call takes two integers.
        let pidfd = unsafe { libc::syscall(libc::SYS_pidfd_open, connection.client.pid, 0) };
        if pidfd >= 0 {
            // SAFETY: the kernel has just made this descriptor for us.
            let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd as i32) };
            connection.pidfd =
                events.watch(&pidfd, Source::Process(id)).ok().map(|()| Descriptor(pidfd));
        } else if nix::Error::last() == nix::Error::ESRCH {
            events.resume(Source::Process(id));
        }
    }

    /// Passes one request on to `jobs`, and returns whether more may wait.
    pub fn read(&mut self, id: ClientId, jobs: &mut Registry, history: &mut History) -> bool {
        let Some(&Connection { client, ref socket, .. }) = self.connections.get(&id) else {
            return false;
        };
        let mut descriptors = Vec::new();
        let request = attach::receive_into::<Request>(socket, &mut descriptors);
        let memfd = take_only_memfd(&mut descriptors);
        let kept = memfd.as_ref().ok().map(|memfd| memfd.fd.clone());
        let received = request.and_then(|request| {
            Ok(Received { request, memfd, time: SystemTime::now(), fresh_key: JobKey::random()? })
        });
        let mut how_lost = match received.map(|received| jobs.handle_request(client, received)) {
            Ok(()) => None,
            Err(error) if would_block(&error) => return false,
            Err(error) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => {
                Some("ended".into())
            }
            Err(error) if is_out_of_descriptors(&error) => {
                self.refuse(id, explain(error).to_string(), history);
                None
            }
            Err(error) => Some(format!("sent a bad request ({error})")),
        };
        descriptors.extend(kept.and_then(Arc::into_inner));
        if !self.dispose(client.uid, descriptors, jobs.usage()) {
            how_lost.get_or_insert("passed too many descriptors that are not memfds".into());
        }
        how_lost.map(|how| jobs.handle_client_lost(client, &how)).is_none()
    }

    pub fn refuse(&self, id: ClientId, reason: String, history: &mut History) {
        self.get(id).inspect(|&client| history.record_refusal(client, &reason));
        self.answer(id, Some(Answer::Refused(reason)), &[]);
    }

    pub fn answer(&self, id: ClientId, answer: Option<Answer>, descriptors: &[BorrowedFd]) {
        let Some(Connection { client, socket, .. }) = self.connections.get(&id) else { return };
        if let Err(error) = attach::send(socket, &Response { answer }, descriptors) {
            log::debug!("cannot answer process {}: {error}", client.pid);
            // The reader will see the end of the connection.
            let _ = socket::shutdown(socket.as_raw_fd(), Shutdown::Both);
        }
    }

    /// Closes a connection after its `last` answer.
    pub fn dismiss(&mut self, id: ClientId, last: Option<Answer>, usage: &mut Usage) {
        if let Some(Connection { client, socket, .. }) = self.connections.remove(&id) {
            self.hang_up(client.uid, socket, last, usage);
        }
    }

    fn hang_up(&self, uid: u32, socket: OwnedFd, last: Option<Answer>, usage: &mut Usage) {
        // The client may be gone already.
        let _ = attach::send(&socket, &Response { answer: last }, &[]);
        let _ = socket::shutdown(socket.as_raw_fd(), Shutdown::Both);
        // Closing over unread requests would reset the connection, and hide the last answer.
        self.dispose(uid, attach::discard_unread(&socket), usage);
    }

    /// Closes descriptors that a client passed. Returns false if the user has overdone that.
    fn dispose(&self, uid: u32, descriptors: Vec<OwnedFd>, usage: &mut Usage) -> bool {
        if descriptors.iter().all(|fd| sealed_len(fd).is_ok()) {
            if !descriptors.is_empty() {
                self.workers.discard(Queue::Refused(uid), descriptors);
            }
            return true;
        }
        // Closing a strange descriptor can block for as long as its owner likes, so that gets a
        // thread of its own, at the expense of the owner's connections.
        let count = descriptors.len() as u64;
        let within_quota = usage.charge(uid, Resource::Connections, count).is_ok();
        let held = (descriptors, usage.overdraw(uid, Resource::Connections, count));
        std::thread::Builder::new().spawn(move || drop(held)).is_ok() && within_quota
    }
}

fn take_only_memfd(descriptors: &mut Vec<OwnedFd>) -> Result<Memfd, String> {
    let [memfd] = &descriptors[..] else {
        return Err(format!("the request needs one descriptor, not {}", descriptors.len()));
    };
    let len = sealed_len(memfd).map_err(|error| error.to_string())?;
    let lazy = len.saturating_sub(allocated_len(memfd).map_err(|error| error.to_string())?);
    Ok(Memfd { fd: Arc::new(descriptors.remove(0)), len, lazy })
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EMFILE)
}

/// An error of the daemon's own, with the name of the limit if that is the cause.
pub fn explain(error: io::Error) -> io::Error {
    match resource::getrlimit(resource::Resource::RLIMIT_NOFILE) {
        Ok((limit, _)) if is_out_of_descriptors(&error) => io::Error::other(format!(
            "the daemon on {} has used up its limit of {limit} descriptors (`LimitNOFILE` in its \
             unit, or `ulimit -n`)",
            super::calls::hostname()
        )),
        _ => error,
    }
}
