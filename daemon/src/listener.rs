//! Listening sockets.

use std::fs::{self, Permissions};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use nix::sys::socket::{SockaddrStorage, sockopt};
use tempfile::TempPath;

/// How long a listener rests when it cannot accept, as when descriptors have run out.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Listens at `path`, in place of a socket that a dead daemon left there. Dropping the
/// [`TempPath`] removes the name.
pub fn listen(path: &Path, kind: SockType, mode: u32) -> io::Result<(OwnedFd, TempPath)> {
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
pub fn listen_on(address: SocketAddr, purpose: &str) -> io::Result<TcpListener> {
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
