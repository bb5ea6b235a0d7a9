//! The sending half of a link: turns transfers into spans of the stream. It does no I/O.

use std::collections::VecDeque;

use bytemuck::bytes_of;
use weft_proto::Node;
use weft_proto::deque::PopFrontWhen;

use super::wire::{self, ADDRESS_END, PREFIX_LEN, Prefix, WORD};
use crate::engine::Spans;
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
}

pub(super) struct Outbound {
    peer: Node,
    pieces: VecDeque<Piece>,
    /// The bytes of the first piece that have been sent.
    sent: usize,
}

impl Outbound {
    pub fn new(peer: Node) -> Self {
        Self { peer, pieces: VecDeque::new(), sent: 0 }
    }

    /// Takes a batch from the outbox once the last has left, so that frames keep filling while the
    /// socket is full. Returns whether there is something to send.
    pub fn load(&mut self, job: &mut Shard) -> bool {
        if self.pieces.is_empty() {
            let mut data = 0;
            while self.pieces.len() < BATCH
                && data <= job.share.stream
                && let Some(transfer) = job.pop_transfer(self.peer)
            {
                let piece = Piece::new(transfer);
                data += piece.body_len;
                self.pieces.push_back(piece);
            }
        }
        !self.pieces.is_empty()
    }

    /// Names the next bytes of the stream. They stay in place until [`Self::sent`].
    pub fn offer(&self, spans: &mut Spans) {
        let mut skip = self.sent;
        for piece in &self.pieces {
            if skip < piece.head_len {
                spans.push_bytes(&piece.head[skip..piece.head_len]);
            }
            let start = std::mem::take(&mut skip).saturating_sub(piece.head_len);
            let len = piece.body_len - start;
            match &piece.transfer {
                Transfer::Frame(frame) => spans.push_bytes(&frame.records()[start..]),
                Transfer::Write(write) if len > 0 => {
                    spans.push(write.near.bytes().part(start, len))
                }
                _ => {}
            }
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
