//! The sending half of a link: turns transfers into spans of the stream. It does no I/O.

use std::collections::VecDeque;

use bytemuck::bytes_of;
use weft_proto::Node;
use weft_proto::deque::PopFrontWhen;

use super::wire::{self, ADDRESS_END, PREFIX_LEN, Prefix, WORD};
use crate::reactor::Spans;
use crate::shard::{Fault, Shard, Transfer};

/// The most transfers in one send.
const BATCH: usize = 32;

struct Piece {
    head: [u8; ADDRESS_END + WORD],
    head_len: usize,
    /// The bytes that follow the head, from where the transfer has them.
    body_len: usize,
    transfer: Transfer,
}

impl Piece {
    fn new(transfer: Transfer) -> Self {
        let mut head = [0; ADDRESS_END + WORD];
        let (kind, len, head_len, body_len) = match &transfer {
            Transfer::Frame(frame) => {
                (wire::FRAME, frame.records().len(), PREFIX_LEN, frame.records().len())
            }
            Transfer::Write(write) => {
                let data = write.near.bytes();
                let start = wire::data_start(data.len());
                head[PREFIX_LEN..ADDRESS_END].copy_from_slice(bytes_of(&write.far));
                if data.len() <= WORD {
                    data.read(0, &mut head[start..]);
                    (wire::WRITE, data.len(), head.len(), 0)
                } else {
                    (wire::WRITE, data.len(), start, data.len())
                }
            }
            Transfer::Read(_) => unreachable!("TCP does not read directly"),
        };
        head[..PREFIX_LEN].copy_from_slice(bytes_of(&Prefix { kind, len: len as u32 }));
        Self { head, head_len, body_len, transfer }
    }

    fn len(&self) -> usize {
        self.head_len + self.body_len
    }

    /// Names its bytes, but for the first `skip`.
    fn offer(&self, skip: usize, spans: &mut Spans) {
        spans.push_bytes(&self.head[skip.min(self.head_len)..self.head_len]);
        let start = skip.saturating_sub(self.head_len);
        match &self.transfer {
            Transfer::Frame(frame) => spans.push_bytes(&frame.records()[start..]),
            Transfer::Write(direct) | Transfer::Read(direct) => {
                spans.push(direct.near.bytes().part(start, self.body_len - start));
            }
        }
    }
}

pub(super) struct Outbound {
    peer: Node,
    /// It never grows, which would move the heads that a send points to.
    pieces: VecDeque<Piece>,
    /// The bytes of the first piece that have been sent.
    sent: usize,
}

impl Outbound {
    pub fn new(peer: Node) -> Self {
        Self { peer, pieces: VecDeque::with_capacity(BATCH), sent: 0 }
    }

    pub fn has_data(&self, job: &Shard) -> bool {
        !self.pieces.is_empty() || job.peek_transfer(self.peer).is_some()
    }

    /// Names the next bytes of the stream. They stay in place until [`Self::sent`].
    ///
    /// It takes a batch from the outbox only once the last has left, so that frames keep filling
    /// while the socket is full.
    pub fn offer(&mut self, spans: &mut Spans, job: &mut Shard) {
        if self.pieces.is_empty() {
            while self.pieces.len() < BATCH
                && !spans.is_full()
                && let Some(transfer) = job.pop_transfer(self.peer)
            {
                self.pieces.push_back(Piece::new(transfer));
                self.pieces[self.pieces.len() - 1].offer(0, spans);
            }
        } else {
            let mut skip = self.sent;
            self.pieces.iter().for_each(|piece| piece.offer(std::mem::take(&mut skip), spans));
        }
    }

    /// Steps over `len` offered bytes, and gives the transfers that have left back to the job.
    pub fn sent(&mut self, len: usize, job: &mut Shard) -> Result<(), Fault> {
        self.sent += len;
        while let Some(piece) = self.pieces.pop_front_when(|piece| piece.len() <= self.sent) {
            self.sent -= piece.len();
            match piece.transfer {
                Transfer::Frame(frame) => job.recycle(frame),
                Transfer::Write(direct) | Transfer::Read(direct) => {
                    job.transferred(self.peer, direct)?;
                }
            }
        }
        Ok(())
    }
}
