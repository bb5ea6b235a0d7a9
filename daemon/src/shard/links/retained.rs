//! What a link has sent and may have to send again. A fabric whose links can break keeps it here.
//!
//! A frame is kept until the peer has run it, and a write or read until it has completed.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weft_proto::wire::record::Malformed;

use super::{Frame, Transfer, ZeroCopy};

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

impl Retained {
    #[inline]
    pub fn keep(&mut self, transfer: Transfer) {
        let copies = self.copies_finished + self.copies.len() as u64;
        match transfer {
            Transfer::Frame(frame) => self.frames.push_back((frame, copies)),
            copy => self.copies.push_back(copy),
        }
    }

    pub fn frames(&self) -> usize {
        self.frames.len()
    }

    /// Takes the oldest frame, which the peer has run.
    #[inline]
    pub fn confirm_frame(&mut self) -> Option<Frame> {
        let frame;
        (frame, self.copies_before_confirmed) = self.frames.pop_front()?;
        self.frames_confirmed += 1;
        Some(frame)
    }

    /// Takes the oldest write or read, which has completed.
    #[inline]
    pub fn finish_copy(&mut self) -> Option<ZeroCopy> {
        let (Transfer::Write(copy) | Transfer::Read(copy)) = self.copies.pop_front()? else {
            unreachable!("frames are kept apart")
        };
        self.copies_finished += 1;
        Some(copy)
    }

    /// How many of the kept frames a peer has run that has run `total` in all.
    pub fn frames_among(&self, total: u64) -> Result<usize, Malformed> {
        let count = total.checked_sub(self.frames_confirmed).map(|count| count as usize);
        let count = count.filter(|&count| count <= self.frames.len());
        count.ok_or(Malformed::new("the number of frames that have run", total))
    }

    /// Takes all that is kept: the transfers to post again, in their order, and the writes that have
    /// arrived. Those precede a frame that has run, which may be their signal, so a second write could
    /// undo the target's own stores.
    pub fn take_all(&mut self) -> (Vec<Transfer>, Vec<ZeroCopy>) {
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
