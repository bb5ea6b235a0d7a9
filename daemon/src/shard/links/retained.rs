//! What a link has sent and may have to send again. A fabric whose links can break keeps it here.
//!
//! A frame is kept until the peer has run it, and a write or read until it has completed.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weft_proto::Node;
use weft_proto::wire::record::Malformed;

use super::{Cause, Transfer, ZeroCopy};
use crate::shard::{Fault, Frame, Shard};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Retained {
    /// Each with the number of writes and reads that were posted before it.
    frames: VecDeque<(Frame, u64)>,
    copies: VecDeque<Transfer>,
    /// How many frames and how many copies came before those.
    frames_confirmed: u64,
    copies_finished: u64,
    /// How many copies precede a frame that has run.
    copies_before_confirmed: u64,
}

impl Shard {
    /// Keeps a transfer that the fabric has posted to `node`, until it is confirmed or finished.
    #[inline]
    pub fn retain(&mut self, node: Node, transfer: Transfer) {
        self.links.retained_frames += usize::from(transfer.copy().is_none());
        let retained = &mut self.links.link(node).retained;
        let copies = retained.copies_finished + retained.copies.len() as u64;
        match transfer {
            Transfer::Frame(frame) => retained.frames.push_back((frame, copies)),
            copy => retained.copies.push_back(copy),
        }
    }

    /// How many frames all links keep.
    #[inline]
    pub fn retained_frames(&self) -> usize {
        self.links.retained_frames
    }

    /// Reports that `node` has run the next `count` of the retained frames.
    #[inline]
    pub fn confirm_frames(&mut self, node: Node, count: usize) {
        for _ in 0..count {
            let retained = &mut self.links.link(node).retained;
            let (frame, copies) = retained.frames.pop_front().expect("the fabric has retained it");
            retained.copies_before_confirmed = copies;
            retained.frames_confirmed += 1;
            self.links.retained_frames -= 1;
            self.recycle(frame);
        }
    }

    /// As [`Self::transferred`], for the oldest retained write or read.
    #[inline]
    pub fn finish_copy(&mut self, node: Node) -> Result<(), Fault> {
        let retained = &mut self.links.link(node).retained;
        let oldest = retained.copies.pop_front().expect("the fabric has retained it");
        let (Transfer::Write(copy) | Transfer::Read(copy)) = oldest else {
            unreachable!("frames are kept apart")
        };
        retained.copies_finished += 1;
        self.transferred(node, copy)
    }

    /// Puts what must be posted again before the rest of the outbox, given how many frames `node` has
    /// run. Returns the writes that have arrived although no completion said so.
    pub(super) fn rewind(&mut self, node: Node, run: u64) -> Result<Vec<ZeroCopy>, Fault> {
        let confirmed = self.links.link(node).retained.frames_among(run)?;
        self.confirm_frames(node, confirmed);
        self.links.retained_frames -= self.links.link(node).retained.frames.len();
        let link = self.links.link(node);
        let (again, arrived) = link.retained.take_all();
        for transfer in again.into_iter().rev() {
            link.copies += usize::from(transfer.copy().is_some());
            link.outbox.push_front((transfer, Cause::Answer));
        }
        // Those writes finish before earlier reads, so only the count of all copies is safe to wait for.
        link.withdrawals.iter_mut().for_each(|(after, ..)| *after = link.copies_queued);
        Ok(arrived)
    }
}

impl Retained {
    /// How many of the kept frames a peer has run that has run `total` in all.
    fn frames_among(&self, total: u64) -> Result<usize, Malformed> {
        let count = total.checked_sub(self.frames_confirmed).map(|count| count as usize);
        let count = count.filter(|&count| count <= self.frames.len());
        count.ok_or(Malformed::new("the number of frames that have run", total))
    }

    /// Takes all that is kept: the transfers to post again, in their order, and the writes that have
    /// arrived. Those precede a frame that has run, which may be their signal, so a second write could
    /// undo the target's own stores.
    fn take_all(&mut self) -> (Vec<Transfer>, Vec<ZeroCopy>) {
        let (mut again, mut arrived) = (Vec::new(), Vec::new());
        let mut frames = self.frames.drain(..).peekable();
        for copy in self.copies.drain(..) {
            let number = self.copies_finished;
            self.copies_finished += 1;
            while let Some((frame, _)) = frames.next_if(|&(_, before)| before <= number) {
                again.push(Transfer::Frame(frame));
            }
            match copy {
                Transfer::Write(write) if number < self.copies_before_confirmed => {
                    arrived.push(write);
                }
                copy => again.push(copy),
            }
        }
        again.extend(frames.map(|(frame, _)| Transfer::Frame(frame)));
        (again, arrived)
    }
}
