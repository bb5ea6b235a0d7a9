//! What the daemon and a service manager pass each other. Without one, all this does nothing.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{SockType, UnixAddr, getsockname, getsockopt, sockopt};
use sd_notify::NotifyState;

use super::workers::{Queue, Workers};

/// Takes the clients' and the admin socket of a socket unit, told apart by their types. Call it once.
pub fn take_sockets() -> io::Result<(Option<OwnedFd>, Option<OwnedFd>)> {
    let (mut clients, mut admin) = (None, None);
    for fd in sd_notify::listen_fds()? {
        // SAFETY: the service manager passed this descriptor for this process to own.
        let socket = unsafe { OwnedFd::from_raw_fd(fd) };
        let is_unix = getsockname::<UnixAddr>(socket.as_raw_fd()).is_ok();
        let place = match getsockopt(&socket, sockopt::SockType) {
            Ok(SockType::SeqPacket) if is_unix => &mut clients,
            Ok(SockType::Stream) if is_unix => &mut admin,
            _ => return Err(io::Error::other("the socket unit may pass Unix sockets only")),
        };
        fcntl(&socket, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        *place = Some(socket);
    }
    Ok((clients, admin))
}

pub fn notify(workers: &Workers, state: NotifyState<'static>) {
    if std::env::var_os("NOTIFY_SOCKET").is_some() {
        workers.run(Queue::ServiceManager, move || {
            if let Err(error) = sd_notify::notify(&[state]) {
                log::warn!("cannot notify the service manager: {error}");
            }
        });
    }
}

/// Asks not to be killed for `time` and a little more. One request holds for 71 minutes at most.
pub fn extend_timeout(workers: &Workers, time: Duration) {
    let micros = (time + Duration::from_secs(10)).as_micros().try_into().unwrap_or(u32::MAX);
    notify(workers, NotifyState::ExtendTimeoutUsec(micros));
}

/// Gives the last notifications a moment to go out.
pub fn flush(workers: &Workers) {
    workers.await_idle(|&it| it == Queue::ServiceManager, Instant::now() + Duration::from_secs(1));
}
