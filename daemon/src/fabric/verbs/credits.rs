//! Flow control for one link: no message ever meets an empty receive queue.
//!
//! Each end keeps `window` receive buffers for the other's frames. Every message returns the
//! credits of the frames that have been run, and may request an acknowledgement (ack). An end
//! has at most one request open, so an empty request and an empty ack need one more buffer each.

use weft_proto::wire::record::Malformed;

/// The receive buffers that a link needs beyond its window.
pub const RESERVE: usize = 2;

/// With this many frames on their way, a short frame waits and fills. It is few enough to pack a
/// stream of small operations, and enough that a lone operation never waits.
const SHORT_FRAMES: u32 = 4;

// A message's immediate data: two flags and a count of credits.
const ACK_REQUEST: u32 = 1 << 31;
const ACK: u32 = 1 << 30;
const COUNT: u32 = 0xffff;

#[derive(Default)]
pub struct Credits {
    window: u32,
    /// Frames sent, and not yet known to have been run.
    unconfirmed: u32,
    /// The peer's frames that have been run since this end last sent a message.
    owed: u32,
    ack_requested: bool,
    ack_due: bool,
}

impl Credits {
    /// `window` is the number of frames for which the peer keeps buffers.
    pub fn new(window: u16) -> Self {
        Self { window: window.into(), ..Self::default() }
    }

    /// Whether a frame may be sent now. One that is `filling` would gain from a wait.
    pub fn admits(&self, filling: bool) -> bool {
        self.unconfirmed < if filling { self.window.min(SHORT_FRAMES) } else { self.window }
    }

    /// Whether the peer has run every frame.
    pub fn all_run(&self) -> bool {
        self.unconfirmed == 0
    }

    /// Spends a credit, and returns the frame's immediate data.
    pub fn frame(&mut self) -> u32 {
        self.unconfirmed += 1;
        // Requesting an ack early brings credits back before the sender has to stop.
        self.imm(self.unconfirmed >= self.window.div_ceil(2).min(SHORT_FRAMES - 1))
    }

    /// The immediate data of an empty message, if one is due. A `waiting` end needs credits.
    pub fn empty_message(&mut self, waiting: bool) -> Option<u32> {
        (self.ack_due || (waiting && !self.ack_requested)).then(|| self.imm(waiting))
    }

    /// Whether the peer has requested an ack.
    pub fn ack_due(&self) -> bool {
        self.ack_due
    }

    fn imm(&mut self, ask: bool) -> u32 {
        let request = if ask && !self.ack_requested { ACK_REQUEST } else { 0 };
        let ack = if self.ack_due { ACK } else { 0 };
        (self.ack_requested, self.ack_due) = (self.ack_requested || ask, false);
        request | ack | std::mem::take(&mut self.owed)
    }

    /// Takes the immediate data of a message that has been run, and whose buffer is reposted.
    pub fn received(&mut self, imm: u32, had_frame: bool) -> Result<(), Malformed> {
        let returned = imm & COUNT;
        self.owed += u32::from(had_frame);
        if returned > self.unconfirmed || self.owed > COUNT {
            return Err(Malformed::new("the number of credits", returned));
        }
        self.unconfirmed -= returned;
        self.ack_requested &= imm & ACK == 0;
        self.ack_due |= imm & ACK_REQUEST != 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// An end, with the messages that it has sent and the other has not yet run.
    struct End {
        credits: Credits,
        /// What it has to send: `None` stands for a transfer that waits for all frames to be run.
        outbox: VecDeque<Option<bool>>,
        wire: VecDeque<(u32, bool)>,
    }

    impl End {
        fn send(&mut self) {
            while let Some(&next) = self.outbox.front() {
                match next {
                    Some(filling) if self.credits.admits(filling) => {
                        self.wire.push_back((self.credits.frame(), true));
                    }
                    None if self.credits.all_run() => {
                        assert!(self.wire.iter().all(|(_, frame)| !frame));
                    }
                    _ => break,
                }
                self.outbox.pop_front();
            }
            self.wire.extend(
                self.credits.empty_message(!self.outbox.is_empty()).map(|imm| (imm, false)),
            );
            assert!(self.wire.len() <= self.credits.window as usize + RESERVE);
        }

        fn receive(&mut self, from: &mut Self) {
            if let Some((imm, frame)) = from.wire.pop_front() {
                self.credits.received(imm, frame).unwrap();
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn buffers_suffice_and_everything_is_sent_and_then_the_link_is_quiet(
            windows in [1..9u16, 1..9u16],
            steps in prop::collection::vec((any::<bool>(), 0..4, any::<Option<bool>>()), 0..300),
        ) {
            let [mut a, mut b] = windows.map(|window| End {
                credits: Credits::new(window),
                outbox: VecDeque::new(),
                wire: VecDeque::new(),
            });
            for (first, step, transfer) in steps {
                let (this, other) = if first { (&mut a, &mut b) } else { (&mut b, &mut a) };
                match step {
                    0 => this.send(),
                    1 => this.receive(other),
                    _ => this.outbox.push_back(transfer),
                }
            }
            for _ in 0..1000 {
                a.send();
                b.receive(&mut a);
                b.send();
                a.receive(&mut b);
            }
            a.send();
            prop_assert!([a, b].iter().all(|end| end.outbox.is_empty() && end.wire.is_empty()));
        }
    }

    #[test]
    fn requests_and_replies_need_no_empty_message() {
        let (mut a, mut b) = (Credits::new(32), Credits::new(32));
        for _ in 0..100 {
            b.received(a.frame(), true).unwrap();
            assert_eq!(b.empty_message(false), None);
            a.received(b.frame(), true).unwrap();
            assert!(a.all_run() && a.empty_message(false).is_none());
        }
    }

    #[test]
    fn credits_that_were_never_spent_are_refused() {
        assert!(Credits::new(4).received(1, false).is_err());
    }
}
