//! A device's type, which the kernel tells only over RDMA netlink (`rdma/rdma_netlink.h`).

use std::os::fd::AsRawFd;

use nix::libc::{NLM_F_REQUEST, nlattr, nlmsghdr};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

/// `RDMA_NLDEV_CMD_GET` of the client `RDMA_NL_NLDEV`.
const GET_DEVICE: u16 = 5 << 10 | 1;
const ATTRIBUTE_INDEX: u16 = 1;
const ATTRIBUTE_TYPE: u16 = 99;
pub const TYPE_SMI: u8 = 1;

/// A `nlmsghdr`, and one `nlattr` with its value.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::NoUninit)]
struct Request {
    len: u32,
    kind: u16,
    flags: u16,
    sequence_and_sender: [u32; 2],
    attribute_len: u16,
    attribute: u16,
    index: u32,
}

/// The type of the device with this index. An ordinary device has none, nor has any before
/// Linux 6.11.
pub fn device_type(index: u32) -> Option<u8> {
    let (flags, protocol) = (SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRDMA);
    let kernel = socket::socket(AddressFamily::Netlink, SockType::Raw, flags, protocol).ok()?;
    let request = Request {
        len: size_of::<Request>() as u32,
        kind: GET_DEVICE,
        flags: NLM_F_REQUEST as u16,
        sequence_and_sender: [0; 2],
        attribute_len: 8,
        attribute: ATTRIBUTE_INDEX,
        index,
    };
    socket::send(kernel.as_raw_fd(), bytemuck::bytes_of(&request), MsgFlags::empty()).ok()?;
    // The kernel has answered by the time that `send` returns.
    let mut reply = [0; 4096];
    let len = socket::recv(kernel.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT).ok()?;
    let field = |bytes: &[u8], at| Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    field(&reply, 4).filter(|&kind| kind == GET_DEVICE)?;
    let mut rest = reply[..len].get(size_of::<nlmsghdr>()..)?;
    while field(rest, 2)? != ATTRIBUTE_TYPE {
        let len = usize::from(field(rest, 0)?).max(size_of::<nlattr>());
        rest = rest.get(len.next_multiple_of(4)..)?;
    }
    rest.get(size_of::<nlattr>()).copied()
}
