//! Reliable connected queue pairs, and chains of work requests for them.

use std::ffi::c_int;
use std::net::Ipv6Addr;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use rdma_sys::*;
use weft_proto::shm::mapping::Shared;

use super::{Buffers, Owned, Queues, Received, check};
use crate::shard::{Frame, RemoteKey};

/// The sizes of inline data to ask for, since no verb tells a device's limit. Intel's and Broadcom's
/// NICs take 96 bytes, and HiSilicon's 32.
const INLINE_SIZES: [usize; 5] = [220, 96, 64, 32, 0];
/// Soft-RoCE takes 7, the greatest value, to mean for ever.
const RETRIES: u8 = 6;
/// The code for 0.64 ms.
const RECEIVER_NOT_READY_DELAY: u8 = 12;
const HOP_LIMIT: u8 = 64;

/// A range of registered memory on this node.
#[derive(Clone, Copy)]
pub struct Sge(pub(super) ibv_sge);

impl Sge {
    /// `bytes`, less than 4 GiB, under their local `key`. The NIC checks the one against the other.
    #[inline]
    pub fn new(bytes: Shared, key: u32) -> Self {
        let addr = bytes.as_ptr().expose_provenance() as u64;
        Self(ibv_sge { addr, length: bytes.len() as u32, lkey: key })
    }

    /// The records of a registered frame.
    #[inline]
    pub fn of_frame(frame: &Frame) -> Self {
        let (records, lkey) =
            (frame.records(), frame.local_key().expect("the frame is registered"));
        let addr = records.as_ptr().expose_provenance() as u64;
        Self(ibv_sge { addr, length: records.len() as u32, lkey })
    }
}

/// The way to a remote queue pair.
pub struct Path {
    pub port: u8,
    pub partition_index: u16,
    pub service_level: u8,
    pub traffic_class: u8,
    pub remote_pair: u32,
    pub remote_lid: u16,
    /// The index of the local GID, and the remote GID, where packets are addressed by GID.
    pub gids: Option<(u8, Ipv6Addr)>,
    /// The first packet sequence numbers of the local end and the remote one.
    pub sequences: (u32, u32),
    /// In bytes: a power of two from 256 to 4096.
    pub mtu: u32,
    pub reads: u8,
    /// How long the NIC keeps trying to reach a silent peer, at least.
    pub timeout: Duration,
}

/// One end of a reliable connection.
pub struct QueuePair {
    pair: Owned<ibv_qp>,
    queues: Arc<Queues>,
    /// Those of the shared receive queue, or else its own.
    receive_buffers: Arc<Buffers>,
    inline: usize,
    posted: u32,
}

impl QueuePair {
    /// Makes a queue pair whose send queue holds `depth` requests. Unless `queues` have a shared
    /// receive queue, it gets one of its own with `receives` buffers.
    pub fn new(queues: &Arc<Queues>, depth: usize, receives: usize) -> io::Result<Self> {
        let (srq, receive_buffers, receives) = match &queues.shared_receives {
            Some((queue, buffers)) => (queue.as_ptr(), buffers.clone(), 0),
            None => (null_mut(), Arc::new(Buffers::new(&queues.protection, receives)?), receives),
        };
        let create = |inline: usize| {
            let mut attr = ibv_qp_init_attr {
                qp_context: null_mut(),
                send_cq: queues.completions.as_ptr(),
                recv_cq: queues.completions.as_ptr(),
                srq,
                cap: ibv_qp_cap {
                    max_send_wr: depth as u32,
                    max_recv_wr: receives as u32,
                    max_send_sge: 1,
                    max_recv_sge: receives.min(1) as u32,
                    max_inline_data: inline as u32,
                },
                qp_type: ibv_qp_type::IBV_QPT_RC,
                sq_sig_all: 0,
            };
            // SAFETY: the queues are kept, and dropped after the pair.
            let pair = unsafe {
                let pair = ibv_create_qp(queues.protection.domain.as_ptr(), &mut attr);
                Owned::new("make a queue pair", pair, ibv_destroy_qp)
            }?;
            // The call writes back what it granted. Omni-Path accepts any size, and grants 0.
            io::Result::Ok((pair, INLINE_SIZES[0].min(attr.cap.max_inline_data as usize)))
        };
        let [most, smaller @ ..] = INLINE_SIZES;
        let retry = |made: io::Result<_>, inline| made.or_else(|_| create(inline));
        let (pair, inline) = smaller.into_iter().fold(create(most), retry)?;
        Ok(Self { pair, queues: queues.clone(), receive_buffers, inline, posted: 0 })
    }

    /// The bytes of a message that arrived on this pair, 8-byte aligned.
    #[inline]
    pub fn contents<'a>(&'a self, received: &'a Received) -> &'a [u8] {
        self.receive_buffers.contents(received)
    }

    /// Posts the buffer of such a message again.
    #[inline]
    pub fn repost(&self, received: Received) -> io::Result<()> {
        self.post_receive(self.receive_buffers.index_at(received.address))
    }

    #[inline]
    fn post_receive(&self, index: usize) -> io::Result<()> {
        // SAFETY: the request is valid during the call, and its buffer outlives the queue.
        self.receive_buffers.post_receive(index, |request| unsafe {
            match &self.queues.shared_receives {
                Some((queue, _)) => ibv_post_srq_recv(queue.as_ptr(), request, &mut null_mut()),
                None => ibv_post_recv(self.pair.as_ptr(), request, &mut null_mut()),
            }
        })
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the pair is valid.
        unsafe { (*self.pair.as_ptr()).qp_num }
    }

    /// The most bytes that [`Chain::send_inline`] may carry to this pair.
    pub fn inline(&self) -> usize {
        self.inline
    }

    /// How many requests have been posted, modulo 2^32.
    pub fn posted(&self) -> u32 {
        self.posted
    }

    /// Makes the pair ready to receive and to send.
    pub fn connect(&self, path: &Path) -> io::Result<()> {
        use ibv_qp_attr_mask as Mask;
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        self.enter(ibv_qp_state::IBV_QPS_INIT, mask, |attr| {
            (attr.port_num, attr.pkey_index) = (path.port, path.partition_index);
            attr.qp_access_flags = ibv_access_flags::IBV_ACCESS_REMOTE_READ.0
                | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0;
        })?;
        if self.queues.shared_receives.is_none() {
            self.receive_buffers.indices().try_for_each(|index| self.post_receive(index))?;
        }
        let mask = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let mask = mask | Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC;
        self.enter(ibv_qp_state::IBV_QPS_RTR, mask | Mask::IBV_QP_MIN_RNR_TIMER, |attr| {
            attr.path_mtu = path.mtu.max(256).ilog2() - 7;
            attr.dest_qp_num = path.remote_pair;
            attr.rq_psn = path.sequences.1;
            attr.max_dest_rd_atomic = path.reads;
            attr.min_rnr_timer = RECEIVER_NOT_READY_DELAY;
            attr.ah_attr.port_num = path.port;
            attr.ah_attr.sl = path.service_level;
            attr.ah_attr.dlid = path.remote_lid;
            if let Some((local, remote)) = path.gids {
                attr.ah_attr.is_global = 1;
                attr.ah_attr.grh.sgid_index = local;
                attr.ah_attr.grh.dgid.raw = remote.octets();
                attr.ah_attr.grh.traffic_class = path.traffic_class;
                attr.ah_attr.grh.hop_limit = HOP_LIMIT;
            }
        })?;
        let mask = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC | Mask::IBV_QP_TIMEOUT;
        let mask = mask | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        self.enter(ibv_qp_state::IBV_QPS_RTS, mask, |attr| {
            attr.sq_psn = path.sequences.0;
            attr.max_rd_atomic = path.reads;
            attr.timeout = timeout_code(path.timeout);
            (attr.retry_cnt, attr.rnr_retry) = (RETRIES, RETRIES);
        })
    }

    /// Makes the pair send and receive no more. A device that refuses has stopped anyway.
    pub fn stop(&self) {
        let _ = self.enter(ibv_qp_state::IBV_QPS_ERR, ibv_qp_attr_mask(0), |_| {});
    }

    fn enter(
        &self,
        state: ibv_qp_state::Type,
        mask: ibv_qp_attr_mask,
        fill: impl FnOnce(&mut ibv_qp_attr),
    ) -> io::Result<()> {
        // SAFETY: zeros are a valid value of this C struct.
        let mut attr: ibv_qp_attr = unsafe { mem::zeroed() };
        attr.qp_state = state;
        fill(&mut attr);
        let mask = (mask | ibv_qp_attr_mask::IBV_QP_STATE).0 as c_int;
        // SAFETY: both pointers are valid.
        check("connect a queue pair", unsafe { ibv_modify_qp(self.pair.as_ptr(), &mut attr, mask) })
    }

    /// Posts and empties `chain` with one doorbell. With `signal`, its last request gives a
    /// completion, which stands for all before it.
    pub fn post(&mut self, chain: &mut Chain, signal: bool) -> io::Result<()> {
        let len = mem::take(&mut chain.len);
        if len == 0 {
            return Ok(());
        }
        let (entries, mut next) = (chain.entries.as_mut_ptr(), null_mut());
        self.posted = self.posted.wrapping_add(len as u32);
        // SAFETY: `len` entries are filled. The library reads them, and inline data, only during
        // the call; any other address is used by the NIC alone, which checks it against its key.
        let status = unsafe {
            for index in (0..len).rev() {
                let entry = entries.add(index);
                if (*entry).request.send_flags & ibv_send_flags::IBV_SEND_INLINE.0 != 0 {
                    (*entry).sge.addr = (&raw const (*entry).inline).expose_provenance() as u64;
                }
                if signal && index + 1 == len {
                    (*entry).request.send_flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
                }
                (*entry).request.wr_id = self.posted.wrapping_sub((len - 1 - index) as u32).into();
                (*entry).request.sg_list = &raw mut (*entry).sge;
                (*entry).request.next = next;
                next = &raw mut (*entry).request;
            }
            ibv_post_send(self.pair.as_ptr(), next, &mut null_mut())
        };
        check("post a work request", status)
    }
}

/// The code `n` of the shortest wait, 4.096 µs x 2^n, with which all tries last `timeout`.
fn timeout_code(timeout: Duration) -> u8 {
    let units = (timeout / (u32::from(RETRIES) + 1)).as_nanos().div_ceil(4096);
    units.next_power_of_two().ilog2().clamp(1, 31) as u8
}

/// Which way a direct transfer goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Write,
    Read,
}

struct Entry {
    request: ibv_send_wr,
    sge: ibv_sge,
    inline: [u8; INLINE_SIZES[0]],
}

/// Work requests that will be posted together. Adding to a full chain panics.
pub struct Chain {
    entries: Box<[Entry; Self::CAPACITY]>,
    len: usize,
}

// SAFETY: the pointers in the entries are set and used within one call of `post`.
unsafe impl Send for Chain {}

impl Chain {
    pub const CAPACITY: usize = 32;

    pub fn new() -> Self {
        // SAFETY: zeros are a valid value of these C structs.
        Self { entries: Box::new(unsafe { mem::zeroed() }), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn add(&mut self, opcode: ibv_wr_opcode::Type, sge: ibv_sge) -> &mut Entry {
        let entry = &mut self.entries[self.len];
        self.len += 1;
        // Some NICs take a length of 0 to mean 2 GiB.
        entry.request.num_sge = (sge.length != 0).into();
        (entry.request.opcode, entry.request.send_flags, entry.sge) = (opcode, 0, sge);
        entry
    }

    /// Adds a SEND of `sge` with the immediate data `imm`.
    #[inline]
    pub fn send(&mut self, sge: Sge, imm: u32) {
        let entry = self.add(ibv_wr_opcode::IBV_WR_SEND_WITH_IMM, sge.0);
        entry.request.imm_data_invalidated_rkey_union.imm_data = imm.to_be();
    }

    /// Adds a SEND that carries `data` in the request itself.
    #[inline]
    pub fn send_inline(&mut self, data: &[u8], imm: u32) {
        self.entries[self.len].inline[..data.len()].copy_from_slice(data);
        self.send(Sge(ibv_sge { addr: 0, length: data.len() as u32, lkey: 0 }), imm);
        if !data.is_empty() {
            self.flag(ibv_send_flags::IBV_SEND_INLINE);
        }
    }

    /// Adds a WRITE or READ.
    #[inline]
    pub fn transfer(&mut self, direction: Direction, local: Sge, remote: RemoteKey) {
        let opcode = match direction {
            Direction::Write => ibv_wr_opcode::IBV_WR_RDMA_WRITE,
            Direction::Read => ibv_wr_opcode::IBV_WR_RDMA_READ,
        };
        self.add(opcode, local.0).request.wr.rdma =
            rdma_t { remote_addr: remote.address, rkey: remote.key };
    }

    /// Holds the last request back until all earlier READs are done. The one before it gives a
    /// completion, so that those READs are known to be done if the pair then fails.
    pub fn fence(&mut self) {
        if let Some(before) = self.len.checked_sub(2) {
            self.entries[before].request.send_flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
        }
        self.flag(ibv_send_flags::IBV_SEND_FENCE);
    }

    fn flag(&mut self, flag: ibv_send_flags) {
        self.entries[self.len - 1].request.send_flags |= flag.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tries_last_at_least_the_timeout_and_less_than_twice_that() {
        for seconds in [1, 2, 7, 30, 600] {
            let timeout = Duration::from_secs(seconds);
            let tries = Duration::from_nanos(4096 << timeout_code(timeout)) * 7;
            assert!((timeout..timeout * 2).contains(&tries), "{timeout:?} gives {tries:?}");
        }
        assert_eq!(timeout_code(Duration::ZERO), 1, "0 would mean for ever");
        assert_eq!(timeout_code(Duration::MAX), 31);
    }
}
