//! The sending half of a link: turns transfers into the buffers of a send. It does no I/O.

use std::collections::VecDeque;

use bytemuck::bytes_of;
use serde::{Deserialize, Serialize};
use weft_proto::Node;
use weft_proto::deque::PopFrontWhen;

use super::MIN_LENT;
use super::wire::{self, ADDRESS_END, PREFIX_LEN, Prefix, WORD};
use crate::memory::Region;
use crate::reactor::{IoVecs, Pages};
use crate::shard::{Fault, Shard, Transfer};

/// The most transfers in one send.
const BATCH: usize = 32;
/// `sendfile` cannot wait for room in a socket, so this much of a lent write is copied by a send that can.
const WAITING_SEND: usize = 4 << 10;

#[derive(Serialize, Deserialize)]
struct Packet {
    head: [u8; ADDRESS_END + WORD],
    head_len: usize,
    /// The bytes that follow the head, from where the transfer has them.
    body_len: usize,
    transfer: Transfer,
}

impl Packet {
    fn new(transfer: Transfer) -> Self {
        let mut head = [0; ADDRESS_END + WORD];
        let (kind, len, head_len, body_len) = match &transfer {
            Transfer::Frame(frame) => {
                (wire::FRAME, frame.records().len(), PREFIX_LEN, frame.records().len())
            }
            Transfer::Write(write) => {
                let data = write.local.bytes();
                let start = wire::data_start(data.len());
                head[PREFIX_LEN..ADDRESS_END].copy_from_slice(bytes_of(&write.remote));
                if data.len() <= WORD {
                    data.read(0, &mut head[start..]);
                    (wire::WRITE, data.len(), head.len(), 0)
                } else {
                    (wire::WRITE, data.len(), start, data.len())
                }
            }
            Transfer::Read(_) => unreachable!("TCP declares no RDMA read"),
        };
        head[..PREFIX_LEN].copy_from_slice(bytes_of(&Prefix { kind, len: len as u32 }));
        Self { head, head_len, body_len, transfer }
    }

    fn len(&self) -> usize {
        self.head_len + self.body_len
    }

    /// Names its bytes, but for the first `skip`, and for those that are to be lent.
    fn offer(&self, skip: usize, buffers: &mut IoVecs) {
        buffers.push_bytes(&self.head[skip.min(self.head_len)..self.head_len]);
        let start = skip.saturating_sub(self.head_len);
        match &self.transfer {
            Transfer::Frame(frame) => buffers.push_bytes(&frame.records()[start..]),
            Transfer::Write(direct) | Transfer::Read(direct) => {
                let len = match lent(&self.transfer) {
                    Some(_) if skip < self.head_len => 0,
                    Some(_) => WAITING_SEND.min(self.body_len - start),
                    None => self.body_len - start,
                };
                buffers.push(direct.local.bytes().part(start, len));
            }
        }
    }
}

/// The source of a write that the kernel may read after it has left.
fn lent(transfer: &Transfer) -> Option<&Region> {
    let Transfer::Write(write) = transfer else { return None };
    (!write.frees_source() && write.local.can_lend(MIN_LENT)).then_some(&write.local)
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outbound {
    peer: Node,
    /// It never grows, which would move the heads that a send points to.
    packets: VecDeque<Packet>,
    /// The bytes of the first packet that have been sent.
    sent: usize,
}

impl Outbound {
    pub fn new(peer: Node) -> Self {
        Self { peer, packets: VecDeque::with_capacity(BATCH), sent: 0 }
    }

    /// Makes room for a batch in one that has been restored.
    pub fn unpack(&mut self) {
        self.packets.reserve(BATCH.saturating_sub(self.packets.len()));
    }

    pub fn has_data(&self, shard: &Shard) -> bool {
        !self.packets.is_empty() || shard.peek_transfer(self.peer).is_some()
    }

    /// Whether the batch ends in a lent write, or the next one will be such a write.
    pub fn is_lending(&self, shard: &Shard) -> bool {
        let last = self.packets.back().map(|packet| &packet.transfer);
        last.or(shard.peek_transfer(self.peer)).and_then(lent).is_some()
    }

    /// The next bytes of the stream, if they are to be lent.
    pub fn pages(&self) -> Option<Pages<'_>> {
        let packet = self.packets.front()?;
        let ((file, offset), done) =
            (lent(&packet.transfer)?.file()?, self.sent.checked_sub(packet.head_len)?);
        Some(Pages { file, offset: offset + done, len: packet.body_len - done })
    }

    /// Names the next bytes of the stream. They stay in place until [`Self::sent`].
    ///
    /// It takes a batch from the outbox only once the last has left, so that frames keep filling
    /// while the socket is full. A lent write ends its batch.
    pub fn offer(&mut self, buffers: &mut IoVecs, shard: &mut Shard) {
        if self.packets.is_empty() {
            while self.packets.len() < BATCH
                && !buffers.is_full()
                && self.packets.back().is_none_or(|last| lent(&last.transfer).is_none())
                && let Some(transfer) = shard.pop_transfer(self.peer)
            {
                self.packets.push_back(Packet::new(transfer));
                self.packets[self.packets.len() - 1].offer(0, buffers);
            }
        } else {
            let mut skip = self.sent;
            self.packets.iter().for_each(|packet| packet.offer(std::mem::take(&mut skip), buffers));
        }
    }

    /// Steps over `len` offered bytes, and gives the transfers that have left back to the shard.
    pub fn sent(&mut self, len: usize, shard: &mut Shard) -> Result<(), Fault> {
        self.sent += len;
        while let Some(packet) = self.packets.pop_front_when(|packet| packet.len() <= self.sent) {
            self.sent -= packet.len();
            match packet.transfer {
                Transfer::Frame(frame) => shard.recycle(frame),
                Transfer::Write(direct) | Transfer::Read(direct) => {
                    shard.transferred(self.peer, direct)?;
                }
            }
        }
        Ok(())
    }
}
