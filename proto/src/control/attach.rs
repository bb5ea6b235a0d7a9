//! The Unix socket between a client and its daemon, whose messages are in `weft/control/attach.proto`.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use bytemuck::pod_read_unaligned;
use nix::libc::{SCM_RIGHTS, ucred};
use nix::sys::socket::{self, ControlMessage, MsgFlags, sockopt};
use prost::Message;

use crate::descriptors::{StdioGuard, above_stdio, move_above_stdio};
use crate::signals::uninterrupted;
pub use request::Ask;
pub use response::Answer;

include!(concat!(env!("OUT_DIR"), "/attach.rs"));

/// The variable that names the daemon's socket.
pub const SOCKET_VARIABLE: &str = "WEFT_SOCKET";
/// The sockets of several daemons of this machine, one in each line, which ranks take in blocks.
pub const SOCKETS_VARIABLE: &str = "WEFT_SOCKETS";
/// The variable in which a launcher passes the ticket.
pub const TICKET_VARIABLE: &str = "WEFT_TICKET";
/// The variable in which a launcher passes the rank.
pub const RANK_VARIABLE: &str = "WEFT_RANK";
/// The variable in which a launcher passes the number of ranks.
pub const SIZE_VARIABLE: &str = "WEFT_SIZE";
/// Set by a launcher that tells the user why a job ended, so that its ranks need not.
pub const REPORTER_VARIABLE: &str = "WEFT_LAUNCHER_REPORTS";
/// The socket of the system's daemon.
pub const DEFAULT_SOCKET: &str = "/run/weft/weftd.sock";

/// The longest packet.
const MAX_PACKET: usize = 8 << 10;
/// The kernel's limit for one packet. With less room, it would install descriptors unseen.
const MAX_DESCRIPTORS: usize = 253;

/// The socket that [`SOCKET_VARIABLE`] names, if it is set.
pub fn socket_from_environment() -> Option<PathBuf> {
    std::env::var_os(SOCKET_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Connects to the daemon at `path`.
pub fn connect(path: &Path) -> io::Result<OwnedFd> {
    use socket::{AddressFamily::Unix, SockFlag, SockType::SeqPacket, UnixAddr};
    let fd = above_stdio(|| socket::socket(Unix, SeqPacket, SockFlag::SOCK_CLOEXEC, None))?;
    let address = UnixAddr::new(path)?;
    // The call waits while the daemon's backlog is full.
    uninterrupted(|| socket::connect(fd.as_raw_fd(), &address))?;
    Ok(fd)
}

/// Sends one packet.
pub fn send(to: impl AsFd, message: &impl Message, descriptors: &[BorrowedFd]) -> io::Result<()> {
    // A leading byte keeps an empty message apart from the end of the connection.
    let packet = message.encode_length_delimited_to_vec();
    let descriptors: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&descriptors)];
    let (fd, data) = (to.as_fd().as_raw_fd(), [IoSlice::new(&packet)]);
    uninterrupted(|| socket::sendmsg::<()>(fd, &data, &rights, MsgFlags::MSG_NOSIGNAL, None))?;
    Ok(())
}

/// Receives one packet. A closed connection is [`io::ErrorKind::UnexpectedEof`].
///
/// If this process has no room for the packet's descriptors, the packet is consumed and the error
/// is `EMFILE`. The connection stays usable.
pub fn receive<M: Message + Default>(from: impl AsFd) -> io::Result<(M, Vec<OwnedFd>)> {
    let mut descriptors = Vec::new();
    receive_into(from, &mut descriptors).map(|message| (message, descriptors))
}

/// As [`receive`], but closes no descriptor even if the packet is bad, since closing can block.
pub fn receive_into<M: Message + Default>(
    from: impl AsFd,
    descriptors: &mut Vec<OwnedFd>,
) -> io::Result<M> {
    let mut packet = [0; MAX_PACKET];
    let _stdio = StdioGuard::hold();
    let taken = take_packet(from.as_fd(), &mut packet, descriptors)?;
    descriptors.iter_mut().try_for_each(move_above_stdio)?;
    match taken {
        Taken { len: 0, .. } => Err(io::ErrorKind::UnexpectedEof.into()),
        Taken { lost_descriptors: true, .. } => Err(nix::Error::EMFILE.into()),
        Taken { len, .. } => Ok(M::decode_length_delimited(&packet[..len])?),
    }
}

/// The refusal that a daemon left when it hung up before a request was sent, or else that `error`.
pub fn refusal_behind(from: impl AsFd, error: io::Error) -> io::Result<(Response, Vec<OwnedFd>)> {
    let left = (error.kind() == io::ErrorKind::BrokenPipe).then(|| receive::<Response>(from).ok());
    left.flatten().filter(|(it, _)| matches!(it.answer, Some(Answer::Refused(_)))).ok_or(error)
}

/// Empties a connection that has been shut down, and returns the descriptors that waited in it.
pub fn discard_unread(from: impl AsFd) -> Vec<OwnedFd> {
    let mut descriptors = Vec::new();
    // With credentials beside it, an empty packet differs from the end of the connection.
    let _ = socket::setsockopt(&from, sockopt::PassCred, &true);
    while let Ok(Taken { has_control: true, .. }) =
        take_packet(from.as_fd(), &mut [], &mut descriptors)
    {}
    descriptors
}

/// What came with one `recvmsg`.
struct Taken {
    len: usize,
    has_control: bool,
    /// The buffer holds any packet's descriptors, so `MSG_CTRUNC` means that the table is full.
    lost_descriptors: bool,
}

fn take_packet(
    from: BorrowedFd,
    packet: &mut [u8],
    descriptors: &mut Vec<OwnedFd>,
) -> io::Result<Taken> {
    /// A control message's length, level and type.
    const HEADER: usize = 16;
    let mut control = nix::cmsg_space!(ucred, [RawFd; MAX_DESCRIPTORS]);
    let (fd, flags) = (from.as_raw_fd(), MsgFlags::MSG_CMSG_CLOEXEC);
    let (len, lost_descriptors) = uninterrupted(|| {
        let mut data = [IoSliceMut::new(packet)];
        let received = socket::recvmsg::<()>(fd, &mut data, Some(&mut control), flags)?;
        Ok((received.bytes, received.flags.contains(MsgFlags::MSG_CTRUNC)))
    })?;
    // nix hides, and so leaks, the descriptors that fitted before this process ran out of them.
    let mut at = 0;
    while let Some(header) = control.get(at..at + HEADER)
        && let end @ HEADER.. = pod_read_unaligned::<usize>(&header[..8])
    {
        if pod_read_unaligned::<i32>(&header[12..]) == SCM_RIGHTS {
            let fds = control[at..][HEADER..end].chunks_exact(4).map(pod_read_unaligned);
            // SAFETY: the kernel has just installed these descriptors for us.
            descriptors.extend(fds.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
        at += end.next_multiple_of(8);
    }
    Ok(Taken { len, has_control: at > 0, lost_descriptors })
}
