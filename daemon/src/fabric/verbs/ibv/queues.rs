//! What a shard's queue pairs share: the completion queue and, where the device has one, the shared
//! receive queue.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;
use std::{fmt, io, slice};

use rdma_sys::*;
use weft_proto::shm::mapping::{self, Mapping, Shared};

use super::device::ProtectionDomain;
use super::{Owned, Sge, check, set_nonblocking};
use crate::memory::{Memory, Region};
use crate::shard::Frame;

/// Marks the id of a receive request, whose other bits are the address of its buffer. A failed
/// completion has no valid opcode to tell receives from sends.
const RECEIVE: u64 = 1 << 63;

/// Registered memory for `count` frames, which no peer can name.
fn frame_memory(protection: &Arc<ProtectionDomain>, count: usize) -> io::Result<Memory> {
    let file = mapping::sealed_memfd(c"weft-frames")?;
    mapping::grow(&file, count * Frame::CAPACITY)?;
    let mapping = Mapping::new(file)?;
    let registration = protection.register(&mapping)?;
    Ok(Memory::registered(mapping, [registration.keys].into(), Box::new(registration)))
}

/// Receive buffers of one frame each.
pub(super) struct Buffers(Memory);

impl Buffers {
    pub fn new(protection: &Arc<ProtectionDomain>, count: usize) -> io::Result<Self> {
        frame_memory(protection, count).map(Self)
    }

    #[inline]
    fn buffer(&self, index: usize) -> Shared<'_> {
        self.0.bytes().part(index * Frame::CAPACITY, Frame::CAPACITY)
    }

    pub(super) fn indices(&self) -> Range<usize> {
        0..self.0.bytes().len() / Frame::CAPACITY
    }

    /// The buffer that starts at `address`.
    #[inline]
    pub(super) fn index_at(&self, address: u64) -> usize {
        (address as usize).wrapping_sub(self.0.bytes().as_ptr().addr()) / Frame::CAPACITY
    }

    /// Has `post` post the request to receive into the buffer `index`, which no [`Received`] holds.
    #[inline]
    pub(super) fn post_receive(
        &self,
        index: usize,
        post: impl FnOnce(&mut ibv_recv_wr) -> c_int,
    ) -> io::Result<()> {
        let mut piece = Sge::new(self.buffer(index), self.0.keys(0).local).0;
        let wr_id = RECEIVE | piece.addr;
        let mut request = ibv_recv_wr { wr_id, next: null_mut(), sg_list: &mut piece, num_sge: 1 };
        check("post a receive buffer", post(&mut request))
    }

    fn post_shared(&self, queue: &Owned<ibv_srq>, index: usize) -> io::Result<()> {
        // SAFETY: the request is valid during the call, and its buffer outlives the queue.
        self.post_receive(index, |request| unsafe {
            ibv_post_srq_recv(queue.as_ptr(), request, &mut null_mut())
        })
    }

    /// The bytes of a message, 8-byte aligned.
    #[inline]
    pub(super) fn contents<'a>(&'a self, received: &'a Received) -> &'a [u8] {
        let bytes = self.buffer(self.index_at(received.address)).part(0, received.len);
        // SAFETY: no other process maps the buffer, and the NIC has no request for it as long as
        // the `Received` exists.
        unsafe { slice::from_raw_parts(bytes.as_ptr(), bytes.len()) }
    }
}

/// The end of a work request.
pub struct Completion {
    /// The number of its queue pair.
    pub pair: u32,
    pub outcome: Outcome,
}

pub enum Outcome {
    /// The first this many requests of the send queue are done, counted modulo 2^32.
    Sent(u32),
    Received(Received),
    Failed(Failure),
}

/// A message, and the sole right to its buffer until [`QueuePair::repost`](super::QueuePair::repost).
pub struct Received {
    pub(super) address: u64,
    len: usize,
    /// The immediate data.
    pub imm: u32,
}

/// Why a request failed. Its queue pair is now in the error state.
pub struct Failure {
    status: ibv_wc_status::Type,
    /// The device's own code, which its vendor can look up.
    vendor_error: u32,
    /// The address of its buffer, if it was a receive.
    buffer: Option<u64>,
}

impl Failure {
    /// Whether the peer's NIC never answered.
    pub fn is_silence(&self) -> bool {
        self.status == ibv_wc_status::IBV_WC_RETRY_EXC_ERR
    }

    /// Whether this only hands back a request of a queue pair that failed for another cause.
    pub fn is_flushed(&self) -> bool {
        self.status == ibv_wc_status::IBV_WC_WR_FLUSH_ERR
    }

    /// Whether a new queue pair may succeed. Soft-RoCE reports an interface that cannot send as an
    /// error of the queue pair's own.
    pub fn is_transient(&self) -> bool {
        use ibv_wc_status::*;
        let others =
            [IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_LOC_QP_OP_ERR, IBV_WC_FATAL_ERR, IBV_WC_GENERAL_ERR];
        self.is_silence() || self.is_flushed() || others.contains(&self.status)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: the call returns a static string for any value.
        let status = unsafe { CStr::from_ptr(ibv_wc_status_str(self.status)) };
        write!(f, "{}, vendor_err {:#x}", status.to_string_lossy(), self.vendor_error)
    }
}

/// A completion queue with its channel, and perhaps a shared receive queue with its buffers.
pub struct Queues {
    pub(super) shared_receives: Option<(Owned<ibv_srq>, Arc<Buffers>)>,
    pub(super) completions: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    pub protection: Arc<ProtectionDomain>,
}

impl Queues {
    /// The most completions that one poll takes.
    pub const POLL_BATCH: usize = 32;

    /// Makes the queues. If the device has a shared receive queue, that gets `receives` buffers.
    pub fn new(
        protection: Arc<ProtectionDomain>,
        receives: usize,
        completions: usize,
    ) -> io::Result<Arc<Self>> {
        let is_shared = protection.limits.shared_receives.is_some();
        let shared_receives = is_shared.then(|| shared_queue(&protection, receives)).transpose()?;
        let context = protection.context.0.as_ptr();
        // SAFETY: each object is dropped before its parents, here and as a field.
        let queues = unsafe {
            let channel = ibv_create_comp_channel(context);
            let channel =
                Owned::new("make a completion channel", channel, ibv_destroy_comp_channel)?;
            let queue =
                ibv_create_cq(context, completions as c_int, null_mut(), channel.as_ptr(), 0);
            let completions = Owned::new("make a completion queue", queue, ibv_destroy_cq)?;
            Self { shared_receives, completions, channel, protection }
        };
        set_nonblocking(queues.channel())?;
        Ok(Arc::new(queues))
    }

    /// Makes `count` frames that this domain's queue pairs can send from.
    pub fn frames(&self, count: usize) -> io::Result<Vec<Frame>> {
        let memory = Arc::new(frame_memory(&self.protection, count)?);
        let region = |index| Region::new(&memory, index * Frame::CAPACITY, Frame::CAPACITY);
        // SAFETY: the regions are aligned and apart, and no other process maps the memory.
        Ok((0..count).filter_map(region).map(|it| unsafe { Frame::registered(it) }).collect())
    }

    /// Appends completions in order, and returns how many.
    #[inline]
    pub fn poll(&self, into: &mut Vec<Completion>) -> io::Result<usize> {
        let mut entries = [const { MaybeUninit::<ibv_wc>::uninit() }; Self::POLL_BATCH];
        let first = entries.as_mut_ptr().cast::<ibv_wc>();
        // SAFETY: there is room for that many entries.
        let count =
            unsafe { ibv_poll_cq(self.completions.as_ptr(), Self::POLL_BATCH as c_int, first) };
        let count = usize::try_from(count)
            .map_err(|_| io::Error::other("cannot poll the completion queue"))?;
        // SAFETY: the library has filled `count` entries.
        into.extend(entries[..count].iter().map(|entry| unsafe { read(entry.as_ptr()) }));
        Ok(count)
    }

    /// Gives the shared receive queue the buffer that an outcome holds. A pair's own buffers end
    /// with it.
    pub fn discard(&self, outcome: Outcome) {
        if let Outcome::Received(Received { address, .. })
        | Outcome::Failed(Failure { buffer: Some(address), .. }) = outcome
            && let Some((queue, buffers)) = &self.shared_receives
            && let Err(error) = buffers.post_shared(queue, buffers.index_at(address))
        {
            log::debug!("{error}");
        }
    }

    /// Readable once a completion has followed [`Self::request_notification`].
    pub fn channel(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    /// Asks for one notification, at the next completion. Earlier ones give none, so poll afterwards.
    pub fn request_notification(&self) -> io::Result<()> {
        // SAFETY: the queue is valid.
        check("arm the completion queue", unsafe {
            ibv_req_notify_cq(self.completions.as_ptr(), 0)
        })
    }

    /// Takes a notification from the channel, if there is one.
    pub fn take_notification(&self) {
        let (mut queue, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel is valid, and serves only our queue.
        unsafe {
            if ibv_get_cq_event(self.channel.as_ptr(), &mut queue, &mut context) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
        }
    }
}

/// A shared receive queue with `count` buffers posted.
fn shared_queue(
    protection: &Arc<ProtectionDomain>,
    count: usize,
) -> io::Result<(Owned<ibv_srq>, Arc<Buffers>)> {
    let buffers = Arc::new(Buffers::new(protection, count)?);
    let attr = ibv_srq_attr { max_wr: count as u32, max_sge: 1, srq_limit: 0 };
    let mut wanted = ibv_srq_init_attr { srq_context: null_mut(), attr };
    // SAFETY: the buffers keep the protection domain, and are dropped after the queue.
    let queue = unsafe {
        let queue = ibv_create_srq(protection.domain.as_ptr(), &mut wanted);
        Owned::new("make a shared receive queue", queue, ibv_destroy_srq)
    }?;
    buffers.indices().try_for_each(|index| buffers.post_shared(&queue, index))?;
    Ok((queue, buffers))
}

/// Reads only the fields that ibv_poll_cq(3) says are set.
///
/// # Safety
/// `entry` was filled by a poll, and is read once.
#[inline]
unsafe fn read(entry: *const ibv_wc) -> Completion {
    // SAFETY: the caller vouches for the entry.
    unsafe {
        let id = (*entry).wr_id;
        let outcome = match (*entry).status {
            ibv_wc_status::IBV_WC_SUCCESS if id & RECEIVE == 0 => Outcome::Sent(id as u32),
            ibv_wc_status::IBV_WC_SUCCESS => Outcome::Received(Received {
                address: id & !RECEIVE,
                len: ((*entry).byte_len as usize).min(Frame::CAPACITY),
                imm: match (*entry).wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 {
                    0 => 0,
                    _ => u32::from_be((*entry).imm_data_invalidated_rkey_union.imm_data),
                },
            }),
            status => Outcome::Failed(Failure {
                status,
                vendor_error: (*entry).vendor_err,
                buffer: (id & RECEIVE != 0).then_some(id & !RECEIVE),
            }),
        };
        Completion { pair: (*entry).qp_num, outcome }
    }
}
