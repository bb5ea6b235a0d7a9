//! The messages between a client and its daemon on the Unix socket: attaching, segments and leaving.
//!
//! The socket is `SOCK_SEQPACKET`. A packet is one protobuf message, with descriptors beside it.
//! The client sends a [`Request`] and waits for its [`Response`]; only [`Abort`] has none, and may
//! be sent while another request waits. A connection that closes before [`Leave`] ends its job.
//! When a job ends, the daemon writes each queue's verdict, answers waiting requests with
//! [`Answer::Ended`], and only then closes the connections.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use bytemuck::pod_read_unaligned;
use nix::libc::{SCM_RIGHTS, ucred};
use nix::sys::socket::{self, ControlMessage, MsgFlags, sockopt};
use prost::{Message, Oneof};

use crate::descriptors::{StdioGuard, above_stdio, move_above_stdio};
use crate::signals::uninterrupted;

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

/// A packet from a client.
#[derive(Clone, PartialEq, Message)]
pub struct Request {
    /// The client's [`VERSION`](crate::VERSION).
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// Absent if the client is newer and asks for something unknown.
    #[prost(oneof = "Ask", tags = "2, 3, 4, 5, 6, 7, 8, 9")]
    pub ask: Option<Ask>,
}

/// What a client can ask.
#[derive(Clone, PartialEq, Oneof)]
#[allow(missing_docs)]
pub enum Ask {
    #[prost(message, tag = "2")]
    NewTicket(NewTicket),
    #[prost(message, tag = "3")]
    Attach(Attach),
    #[prost(message, tag = "4")]
    AddSegment(AddSegment),
    #[prost(message, tag = "5")]
    OpenSegment(OpenSegment),
    #[prost(message, tag = "6")]
    WithdrawSegment(WithdrawSegment),
    #[prost(message, tag = "7")]
    Leave(Leave),
    #[prost(message, tag = "8")]
    Abort(Abort),
    #[prost(message, tag = "9")]
    AddQueue(AddQueue),
}

/// Asks for the ticket of a new job, whose home is this daemon. Answered with [`Answer::Ticket`].
#[derive(Clone, PartialEq, Message)]
pub struct NewTicket {
    /// Makes this connection the job's launcher. It may send [`Abort`], and the job ends if it
    /// closes. It is sent [`Answer::Welcome`], with no descriptors, before any rank is; and at last
    /// either [`Answer::Ended`], or a plain success once every rank has left in good order.
    #[prost(bool, tag = "1")]
    pub launcher: bool,
}

/// Joins a job, passing the queue segment. Answered with [`Welcome`] once every rank has attached.
#[derive(Clone, PartialEq, Message)]
pub struct Attach {
    /// The job's ticket.
    #[prost(string, tag = "1")]
    pub ticket: String,
    /// The client's rank.
    #[prost(uint32, tag = "2")]
    pub rank: u32,
    /// The number of ranks.
    #[prost(uint32, tag = "3")]
    pub size: u32,
    /// The program's name, for administrators.
    #[prost(string, tag = "4")]
    pub name: String,
    /// The most shards for records that the client can use. It is 0 in release 0.1.
    #[prost(uint32, tag = "5")]
    pub shards: u32,
}

/// Has a shard serve the passed memfd as [one more queue](crate::shm::queue::Rings::added), until
/// the job ends.
#[derive(Clone, PartialEq, Message)]
pub struct AddQueue {
    /// The shard.
    #[prost(uint32, tag = "1")]
    pub shard: u32,
    /// One of the client's free [slots](crate::shm::shards::SLOTS) there.
    #[prost(uint32, tag = "2")]
    pub slot: u32,
}

/// Registers the passed memfd. Answered once any rank can use it.
#[derive(Clone, PartialEq, Message)]
pub struct AddSegment {
    /// The name that the client chose, in a free slot.
    #[prost(uint32, tag = "1")]
    pub segment: u32,
    /// Where the client has mapped it.
    #[prost(uint64, tag = "2")]
    pub owner_address: u64,
    /// The bytes that peers may use, at most the memfd's length.
    #[prost(uint64, tag = "3")]
    pub len: u64,
}

/// Asks for a segment of a rank on this node, its queue segment included. Answered with [`Opened`],
/// and refused only if there is no such segment.
#[derive(Clone, PartialEq, Message)]
pub struct OpenSegment {
    /// The owner.
    #[prost(uint32, tag = "1")]
    pub rank: u32,
    /// The segment.
    #[prost(uint32, tag = "2")]
    pub segment: u32,
}

/// Withdraws one of the client's segments. Answered at once: the slot is then free.
#[derive(Clone, PartialEq, Message)]
pub struct WithdrawSegment {
    /// The segment.
    #[prost(uint32, tag = "1")]
    pub segment: u32,
}

/// Leaves the job in good order. The rank's segments stay until every rank has left.
#[derive(Clone, PartialEq, Message)]
pub struct Leave {}

/// Ends the whole job.
#[derive(Clone, PartialEq, Message)]
pub struct Abort {
    /// The exit status for every rank.
    #[prost(sint32, tag = "1")]
    pub status: i32,
    /// Why; empty if the program asked for it, and there is nothing to report.
    #[prost(string, tag = "2")]
    pub reason: String,
    /// The rank whose connection closed before it had left, if that is the cause. The launcher
    /// reports that rank's own exit status.
    #[prost(uint32, optional, tag = "3")]
    pub lost_rank: Option<u32>,
}

/// A packet from the daemon.
#[derive(Clone, PartialEq, Message)]
pub struct Response {
    /// Absent for a plain success.
    #[prost(oneof = "Answer", tags = "1, 2, 3, 4, 5")]
    pub answer: Option<Answer>,
}

/// What the daemon can answer.
#[derive(Clone, PartialEq, Oneof)]
pub enum Answer {
    /// The request was refused for this reason, and changed nothing.
    #[prost(string, tag = "1")]
    Refused(String),
    /// The job has ended.
    #[prost(message, tag = "2")]
    Ended(Abort),
    /// A new ticket.
    #[prost(string, tag = "3")]
    Ticket(String),
    /// The job has started.
    #[prost(message, tag = "4")]
    Welcome(Welcome),
    /// A segment of this node.
    #[prost(message, tag = "5")]
    Opened(Opened),
}

/// Three descriptors come with this: the eventfd that wakes the daemon; a memfd with the node of
/// each rank, as `u32`s; and an empty sealed memfd that the job's ranks on this node share.
/// With [`Self::shards`], the [table of shards](crate::shm::shards::ShardTable) follows, and then
/// the eventfd of each shard after the first.
#[derive(Clone, PartialEq, Message)]
pub struct Welcome {
    /// Whether this node has a core for each of the job's ranks, and for the daemon if it is needed.
    #[prost(bool, tag = "1")]
    pub spare_cores: bool,
    /// The fabric between the job's nodes, `verbs` or `tcp`; empty on one node.
    #[prost(string, tag = "2")]
    pub fabric: String,
    /// The job's [`shards`](super::peer::Placement::shards). It is 0 if any library or daemon in
    /// the job is of release 0.1, and then every rank keeps to that release's protocols.
    #[prost(uint32, tag = "3")]
    pub shards: u32,
    /// If the fabric writes and reads remote memory by itself: the length from which that is
    /// cheaper than a record.
    #[prost(uint32, optional, tag = "4")]
    pub min_zero_copy: Option<u32>,
}

/// The segment's memfd comes with this.
#[derive(Clone, PartialEq, Message)]
pub struct Opened {
    /// Where the owner has mapped it.
    #[prost(uint64, tag = "1")]
    pub owner_address: u64,
    /// The bytes that peers may use.
    #[prost(uint64, tag = "2")]
    pub len: u64,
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
