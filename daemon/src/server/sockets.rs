//! The daemon's listening sockets. They stay open across a reload, so that no connection is refused.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use nix::sys::socket::{SockaddrStorage, sockopt};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;
use weft_proto::control::admin::socket_beside;

use super::systemd;
use crate::settings::Settings;
use crate::state::Descriptor;

#[derive(Serialize, Deserialize)]
pub struct Sockets {
    pub clients: Descriptor,
    pub admin: Descriptor,
    /// Whether a socket unit holds the clients' socket, which then outlives this process.
    pub is_activated: bool,
    /// The setting `socket`.
    path: PathBuf,
    /// The names that the daemon has made.
    files: Vec<PathBuf>,
    /// By purpose, each with its address as the settings give it.
    tcp: BTreeMap<String, (SocketAddr, Descriptor)>,
    /// Those of the predecessor, until the settings have claimed what they still need.
    #[serde(skip)]
    inherited: BTreeMap<String, (SocketAddr, Descriptor)>,
    /// Removes the names when the daemon ends.
    #[serde(skip)]
    owned: Vec<TempPath>,
}

impl Sockets {
    /// Takes the Unix sockets of a socket unit, or makes them.
    pub fn open(settings: &Settings) -> io::Result<Self> {
        let (clients, admin) = systemd::take_sockets()?;
        let mode = if settings.private { 0o600 } else { 0o666 };
        let (mut files, mut owned, is_activated) = (Vec::new(), Vec::new(), clients.is_some());
        let mut listen = |activated: Option<_>, path: &Path, kind| match activated {
            Some(socket) => Ok(Descriptor(socket)),
            None => listen_at(path, kind, mode).map(|(socket, file)| {
                files.push(path.into());
                owned.push(file);
                Descriptor(socket)
            }),
        };
        let clients = listen(clients, &settings.socket, SockType::SeqPacket)?;
        let admin = listen(admin, &socket_beside(&settings.socket), SockType::Stream)?;
        let (path, (tcp, inherited)) = (settings.socket.clone(), Default::default());
        Ok(Self { clients, admin, is_activated, path, files, tcp, inherited, owned })
    }

    /// Takes a predecessor's sockets.
    pub fn inherit(mut self, settings: &Settings) -> io::Result<Self> {
        if self.path != settings.socket {
            return Err(io::Error::other("only a restart can change `socket`"));
        }
        self.inherited = std::mem::take(&mut self.tcp);
        Ok(self)
    }

    /// A listener at `address` for what `purpose` names.
    pub fn listen_on(&mut self, address: SocketAddr, purpose: &str) -> io::Result<TcpListener> {
        let listener = match self.inherited.remove(purpose) {
            Some((known, Descriptor(listener))) if known == address => listener.into(),
            _ => listen_on(address, purpose)?,
        };
        self.tcp.insert(purpose.into(), (address, Descriptor(listener.try_clone()?.into())));
        Ok(listener)
    }

    /// Closes what no setting has claimed, and makes this process the one that removes the names.
    pub fn begin_serving(&mut self) {
        self.inherited.clear();
        if self.owned.is_empty() {
            self.owned = self.files.iter().flat_map(TempPath::try_from_path).collect();
        }
    }
}

/// Listens at `path`, in place of a socket that a dead daemon left there. Dropping the
/// [`TempPath`] removes the name.
fn listen_at(path: &Path, kind: SockType, mode: u32) -> io::Result<(OwnedFd, TempPath)> {
    bind(path, kind, mode).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::PermissionDenied => "; choose another with --socket or WEFT_SOCKET",
            _ => "",
        };
        io::Error::other(format!("cannot listen on {}: {error}{advice}", path.display()))
    })
}

fn bind(path: &Path, kind: SockType, mode: u32) -> io::Result<(OwnedFd, TempPath)> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let new_socket = || socket::socket(AddressFamily::Unix, kind, flags, None);
    let address = UnixAddr::new(path)?;
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    if let Ok(existing) = fs::symlink_metadata(path) {
        if !existing.file_type().is_socket() {
            return Err(io::Error::other("a file that is no socket is in the way"));
        }
        match socket::connect(new_socket()?.as_raw_fd(), &address) {
            Err(nix::Error::ECONNREFUSED) => fs::remove_file(path)?,
            _ => return Err(io::Error::other("another daemon listens there")),
        }
    }
    let listener = new_socket()?;
    socket::bind(listener.as_raw_fd(), &address)?;
    let file = TempPath::try_from_path(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    socket::listen(&listener, Backlog::MAXALLOWABLE)?;
    Ok((listener, file))
}

/// Listens at `address` for what `purpose` names.
fn listen_on(address: SocketAddr, purpose: &str) -> io::Result<TcpListener> {
    let listener = match TcpListener::bind(address) {
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
            log::warn!("this machine does not have {} yet, for {purpose}", address.ip());
            bind_ahead(address)
        }
        bound => bound,
    };
    let listener = listener.map_err(|error| {
        io::Error::other(format!("cannot listen for {purpose} on {address}: {error}"))
    })?;
    // Every node of a large job dials its home at once.
    socket::listen(&listener, Backlog::MAXALLOWABLE)?;
    listener.set_nonblocking(true)?;
    log::info!("listening for {purpose} on {}", listener.local_addr()?);
    Ok(listener)
}

/// Binds to an address that the machine may get later.
fn bind_ahead(address: SocketAddr) -> io::Result<TcpListener> {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let listener = socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
    socket::setsockopt(&listener, sockopt::ReuseAddr, &true)?;
    socket::setsockopt(&listener, sockopt::IpFreebind, &true)?;
    socket::bind(listener.as_raw_fd(), &SockaddrStorage::from(address))?;
    Ok(listener.into())
}
