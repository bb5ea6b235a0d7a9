//! Connections to the admin thread: who is calling, and how many each may have.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use nix::libc;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::transport::server::Connected;

use super::{ACCEPT_PAUSE, Caller};

/// For each user on the Unix socket, and for all together on a TCP listener.
const MAX_CONNECTIONS: usize = 64;

pub struct Connection<S> {
    stream: S,
    caller: Caller,
    _place: OwnedSemaphorePermit,
}

pub type Incoming<S> = ReceiverStream<Result<Connection<S>, Infallible>>;

pub fn unix(
    listener: std::os::unix::net::UnixListener,
    group: Option<u32>,
) -> io::Result<Incoming<UnixStream>> {
    let listener = UnixListener::from_std(listener)?;
    let accepted = tokio_stream::wrappers::UnixListenerStream::new(listener);
    Ok(admit(accepted, move |stream| identify(stream, group)))
}

/// Whoever gets through TLS on such a listener holds an administrator's certificate.
pub fn tcp(listener: std::net::TcpListener) -> io::Result<Incoming<TcpStream>> {
    let accepted = tokio_stream::wrappers::TcpListenerStream::new(TcpListener::from_std(listener)?);
    Ok(admit(accepted, |stream| {
        stream.set_nodelay(true)?;
        nix::sys::socket::setsockopt(stream, nix::sys::socket::sockopt::KeepAlive, &true)?;
        Ok(Caller::Administrator(None))
    }))
}

fn admit<S: Send + 'static>(
    mut accepted: impl Stream<Item = io::Result<S>> + Send + Unpin + 'static,
    identify: impl Fn(&S) -> io::Result<Caller> + Send + 'static,
) -> Incoming<S> {
    let (admitted, incoming) = mpsc::channel(1);
    tokio::spawn(async move {
        let mut places = HashMap::new();
        while let Some(stream) = accepted.next().await {
            let Ok(stream) = stream else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let Ok(caller) = identify(&stream) else { continue };
            let own = places.entry(caller).or_insert(Arc::new(Semaphore::new(MAX_CONNECTIONS)));
            let Ok(_place) = own.clone().try_acquire_owned() else { continue };
            if admitted.send(Ok(Connection { stream, caller, _place })).await.is_err() {
                return;
            }
        }
    });
    ReceiverStream::new(incoming)
}

fn identify(stream: &UnixStream, group: Option<u32>) -> io::Result<Caller> {
    let credentials = stream.peer_cred()?;
    let uid = credentials.uid();
    // The daemon's own user could signal it anyway.
    let privileged = [0, nix::unistd::geteuid().as_raw()].contains(&uid)
        || group.is_some_and(|group| credentials.gid() == group || groups(stream).contains(&group));
    Ok(if privileged { Caller::Administrator(Some(uid)) } else { Caller::User(uid) })
}

/// The caller's supplementary groups when it connected.
fn groups(stream: &UnixStream) -> Vec<u32> {
    /// The kernel's limit.
    const MAX_GROUPS: usize = 65536;
    let mut groups = vec![0u32; MAX_GROUPS];
    let mut len = size_of_val(&groups[..]) as libc::socklen_t;
    let (socket, into) = (stream.as_raw_fd(), groups.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `len` bytes, which is the length of `groups`.
    let status =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERGROUPS, into, &mut len) };
    groups.truncate(if status == 0 { len as usize / size_of::<u32>() } else { 0 });
    groups
}

impl<S> Connected for Connection<S> {
    type ConnectInfo = Caller;

    fn connect_info(&self) -> Caller {
        self.caller
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Connection<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Connection<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
