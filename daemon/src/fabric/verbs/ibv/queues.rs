//! What a job's queue pairs share: the receive queue with its buffers, and the completion queue.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;
use std::{fmt, io, slice};

use rdma_sys::*;
use weft_proto::shm::mapping::{self, Mapping, Shared};

use super::device::{Protection, Registration};
use super::{Owned, Span, check, set_nonblocking};
use crate::shard::Frame;

/// Marks the id of a receive request, whose other bits are the address of its buffer. A failed
/// completion has no valid opcode to tell receives from sends.
const RECEIVE: u64 = 1 << 63;

/// Registered buffers of one frame each, which no peer can name.
pub struct Buffers {
    registration: Registration,
    mapping: Mapping,
}

impl Buffers {
    pub fn new(protection: &Arc<Protection>, count: usize) -> io::Result<Self> {
        let file = mapping::sealed_memfd(c"weft-frames")?;
        mapping::grow(&file, count * Frame::CAPACITY)?;
        let mapping = Mapping::new(file)?;
        Ok(Self { registration: protection.register(&mapping, ibv_access_flags(0))?, mapping })
    }

    /// Copies `data`, which is at most a frame, into the buffer `index`.
    #[inline]
    pub fn fill(&self, index: usize, data: &[u8]) -> Span {
        let buffer = self.buffer(index).part(0, data.len());
        buffer.write(0, data);
        Span::new(buffer, self.registration.keys.local)
    }

    #[inline]
    fn buffer(&self, index: usize) -> Shared<'_> {
        self.mapping.bytes().part(index * Frame::CAPACITY, Frame::CAPACITY)
    }

    #[inline]
    fn index_of(&self, address: u64) -> usize {
        (address as usize).wrapping_sub(self.mapping.bytes().as_ptr().addr()) / Frame::CAPACITY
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
    Arrived(Arrival),
    Failed(Failure),
}

/// A message, and the sole right to its buffer until [`Queues::give_back`].
pub struct Arrival {
    address: u64,
    len: usize,
    /// The immediate data.
    pub note: u32,
}

/// Why a request failed. Its queue pair is now in the error state.
pub struct Failure(ibv_wc_status::Type);

impl Failure {
    /// Whether the peer's NIC never answered.
    pub fn is_silence(&self) -> bool {
        self.0 == ibv_wc_status::IBV_WC_RETRY_EXC_ERR
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: the call returns a static string for any value.
        unsafe { CStr::from_ptr(ibv_wc_status_str(self.0)) }.to_string_lossy().fmt(f)
    }
}

/// A shared receive queue and a completion queue with its channel.
pub struct Queues {
    pub(super) receives: Owned<ibv_srq>,
    pub(super) completions: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    buffers: Buffers,
    pub protection: Arc<Protection>,
}

impl Queues {
    /// The most completions that one poll takes.
    pub const POLL_BATCH: usize = 32;

    /// Makes the queues, and posts `receives` buffers.
    pub fn new(
        protection: Arc<Protection>,
        receives: usize,
        completions: usize,
    ) -> io::Result<Arc<Self>> {
        let buffers = Buffers::new(&protection, receives)?;
        let context = protection.context.0.as_ptr();
        let attr = ibv_srq_attr { max_wr: receives as u32, max_sge: 1, srq_limit: 0 };
        let mut wanted = ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: each object is dropped before its parents, here and as a field.
        let queues = unsafe {
            let channel = ibv_create_comp_channel(context);
            let channel =
                Owned::new("make a completion channel", channel, ibv_destroy_comp_channel)?;
            let queue =
                ibv_create_cq(context, completions as c_int, null_mut(), channel.as_ptr(), 0);
            let completions = Owned::new("make a completion queue", queue, ibv_destroy_cq)?;
            let queue = ibv_create_srq(protection.domain.as_ptr(), &mut wanted);
            let receives = Owned::new("make a shared receive queue", queue, ibv_destroy_srq)?;
            Self { receives, completions, channel, buffers, protection }
        };
        set_nonblocking(queues.channel())?;
        (0..receives).try_for_each(|index| queues.post(index))?;
        Ok(Arc::new(queues))
    }

    #[inline]
    fn post(&self, index: usize) -> io::Result<()> {
        let buffer = self.buffers.buffer(index);
        let mut piece = Span::new(buffer, self.buffers.registration.keys.local).0;
        let wr_id = RECEIVE | piece.addr;
        let mut request = ibv_recv_wr { wr_id, next: null_mut(), sg_list: &mut piece, num_sge: 1 };
        // SAFETY: the request is valid during the call, and no `Arrival` holds this buffer.
        let status =
            unsafe { ibv_post_srq_recv(self.receives.as_ptr(), &mut request, &mut null_mut()) };
        check("post a receive buffer", status)
    }

    /// The bytes of a message, 8-byte aligned.
    #[inline]
    pub fn contents<'a>(&'a self, arrival: &'a Arrival) -> &'a [u8] {
        let bytes =
            self.buffers.buffer(self.buffers.index_of(arrival.address)).part(0, arrival.len);
        // SAFETY: no other process maps the buffer, and the NIC has no request for it as long as
        // the `Arrival` exists.
        unsafe { slice::from_raw_parts(bytes.as_ptr(), bytes.len()) }
    }

    /// Posts a message's buffer again.
    #[inline]
    pub fn give_back(&self, arrival: Arrival) -> io::Result<()> {
        self.post(self.buffers.index_of(arrival.address))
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

    /// Readable once a completion has followed [`Self::request_signal`].
    pub fn channel(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    /// Asks for one signal, at the next completion. Earlier ones give none, so poll afterwards.
    pub fn request_signal(&self) -> io::Result<()> {
        // SAFETY: the queue is valid.
        check("arm the completion queue", unsafe {
            ibv_req_notify_cq(self.completions.as_ptr(), 0)
        })
    }

    /// Takes a signal from the channel, if there is one.
    pub fn take_signal(&self) {
        let (mut queue, mut context) = (null_mut(), null_mut());
        // SAFETY: the channel is valid, and serves only our queue.
        unsafe {
            if ibv_get_cq_event(self.channel.as_ptr(), &mut queue, &mut context) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
        }
    }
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
            ibv_wc_status::IBV_WC_SUCCESS => Outcome::Arrived(Arrival {
                address: id & !RECEIVE,
                len: ((*entry).byte_len as usize).min(Frame::CAPACITY),
                note: match (*entry).wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 {
                    0 => 0,
                    _ => u32::from_be((*entry).imm_data_invalidated_rkey_union.imm_data),
                },
            }),
            status => Outcome::Failed(Failure(status)),
        };
        Completion { pair: (*entry).qp_num, outcome }
    }
}
