//! Flow control for one link: no message ever meets an empty receive queue.
//!
//! Each end keeps `window` receive buffers for the other's frames. Every message returns the
//! credits of the frames that have been run, and may request an acknowledgement (ack). An end
//! has at most one request open, so an empty request and an empty ack need one more buffer each.
//!
//! A sender that its window holds back says so, and the receiver may [lend](super::loans) it more.
//! Release 0.1 ignores those bits and never sets them, so it keeps the window of its greeting.

use std::mem::take;

use weft_proto::wire::record::Malformed;

/// The receive buffers that a link needs beyond its window.
pub const RESERVE: usize = 2;

/// With this many frames on their way, a short frame waits and fills. It is few enough to pack a
/// stream of small operations, and enough that a lone operation never waits.
const SHORT_FRAMES: u32 = 4;

// A message's immediate data: four flags, two changes of a window, and a count of credits.
const ACK_REQUEST: u32 = 1 << 31;
const ACK: u32 = 1 << 30;
const STARVED: u32 = 1 << 29;
/// Asks for half of a loan back.
const RECALL: u32 = 1 << 28;
const LENT_SHIFT: u32 = 22;
const REPAID_SHIFT: u32 = 16;
const LOAN: u32 = 0x3f;
const COUNT: u32 = 0xffff;

/// What a message says about this end's loans to the peer.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// Whether the peer's window has held it back.
    pub starved: bool,
    /// The buffers that the peer will no longer use.
    pub repaid: u32,
}

#[derive(Default)]
pub struct Credits {
    window: u32,
    /// Frames sent, and not yet known to have been run.
    unconfirmed: u32,
    /// The peer's frames that have been run since this end last sent a message.
    owed: u32,
    ack_requested: bool,
    ack_due: bool,
    /// The part of the window that the peer may recall.
    borrowed: u32,
    // What the next message will say.
    starved: bool,
    lent: u32,
    repaid: u32,
    recall_due: bool,
}

impl Credits {
    /// `window` is the number of frames for which the peer keeps buffers.
    pub fn new(window: u16) -> Self {
        Self { window: window.into(), ..Self::default() }
    }

    /// Whether a frame may be sent now. One that is `filling` would gain from a wait.
    pub fn admits(&mut self, filling: bool) -> bool {
        self.starved |= self.unconfirmed >= self.window;
        self.unconfirmed < if filling { self.window.min(SHORT_FRAMES) } else { self.window }
    }

    /// Whether the peer has run every frame.
    pub fn all_run(&self) -> bool {
        self.unconfirmed == 0
    }

    /// How many frames are not known to have been run.
    pub fn unconfirmed(&self) -> u32 {
        self.unconfirmed
    }

    /// Spends a credit, and returns the frame's immediate data. A sender that is `short_of_frames`
    /// wants to hear soon that this one has run.
    pub fn frame(&mut self, short_of_frames: bool) -> u32 {
        self.unconfirmed += 1;
        // Requesting an ack early brings credits back before the sender has to stop.
        self.imm(
            short_of_frames || self.unconfirmed >= self.window.div_ceil(2).min(SHORT_FRAMES - 1),
        )
    }

    /// The immediate data of an empty message, if one is due. A `waiting` end needs credits.
    pub fn empty_message(&mut self, waiting: bool) -> Option<u32> {
        (self.message_due() || (waiting && !self.ack_requested)).then(|| self.imm(waiting))
    }

    /// Whether there is an ack or a recall to send.
    pub fn message_due(&self) -> bool {
        self.ack_due || (self.recall_due && !self.ack_requested)
    }

    /// Widens the peer's window with the next message.
    pub fn lend(&mut self, buffers: u32) {
        self.lent += buffers;
    }

    /// Asks the peer for half of its loan.
    pub fn recall(&mut self) {
        self.recall_due = true;
    }

    fn imm(&mut self, ask: bool) -> u32 {
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        // A recall goes with a request, so that even an idle peer answers it.
        let recall = !self.ack_requested && take(&mut self.recall_due);
        let request = !self.ack_requested && (ask || recall);
        self.ack_requested |= request;
        flag(ACK_REQUEST, request)
            | flag(ACK, take(&mut self.ack_due))
            | flag(STARVED, take(&mut self.starved))
            | flag(RECALL, recall)
            | take(&mut self.lent) << LENT_SHIFT
            | take(&mut self.repaid) << REPAID_SHIFT
            | take(&mut self.owed)
    }

    /// Takes the immediate data of a message that has been run, and whose buffer is reposted.
    pub fn received(&mut self, imm: u32, had_frame: bool) -> Result<Demand, Malformed> {
        let (returned, lent) = (imm & COUNT, imm >> LENT_SHIFT & LOAN);
        self.owed += u32::from(had_frame);
        if returned > self.unconfirmed || self.owed > COUNT {
            return Err(Malformed::new("the number of credits", returned));
        }
        if self.borrowed + self.repaid + lent > LOAN {
            return Err(Malformed::new("the loan of credits", lent));
        }
        self.unconfirmed -= returned;
        self.ack_requested &= imm & ACK == 0;
        self.ack_due |= imm & ACK_REQUEST != 0;
        // The repayment travels behind every frame that the wider window admitted.
        let repaid = if imm & RECALL != 0 { (self.borrowed + lent).div_ceil(2) } else { 0 };
        self.borrowed = self.borrowed + lent - repaid;
        self.window = self.window + lent - repaid;
        self.repaid += repaid;
        Ok(Demand { starved: imm & STARVED != 0, repaid: imm >> REPAID_SHIFT & LOAN })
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
        /// The buffers that the other end keeps for it, and whether some are being recalled.
        buffers: u32,
        recalled: bool,
    }

    impl End {
        fn send(&mut self) {
            while let Some(&next) = self.outbox.front() {
                match next {
                    Some(filling) if self.credits.admits(filling) => {
                        self.wire.push_back((self.credits.frame(false), true));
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
            assert!(self.wire.len() <= self.buffers as usize + RESERVE);
        }

        fn receive(&mut self, from: &mut Self) {
            if let Some((imm, frame)) = from.wire.pop_front() {
                let Demand { starved, repaid } = self.credits.received(imm, frame).unwrap();
                from.buffers -= repaid;
                from.recalled &= repaid == 0;
                assert!(from.wire.len() <= from.buffers as usize + RESERVE);
                if starved && from.buffers < 16 {
                    self.credits.lend(3);
                    from.buffers += 3;
                }
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn buffers_suffice_and_everything_is_sent_and_then_the_link_is_quiet(
            windows in [1..9u16, 1..9u16],
            steps in prop::collection::vec((any::<bool>(), 0..6, any::<Option<bool>>()), 0..300),
        ) {
            let [mut a, mut b] = windows.map(|window| End {
                credits: Credits::new(window),
                outbox: VecDeque::new(),
                wire: VecDeque::new(),
                buffers: window.into(),
                recalled: false,
            });
            for (first, step, transfer) in steps {
                let (this, other) = if first { (&mut a, &mut b) } else { (&mut b, &mut a) };
                match step {
                    0 => this.send(),
                    1 => this.receive(other),
                    2 if other.buffers > windows[usize::from(first)].into() && !other.recalled => {
                        this.credits.recall();
                        other.recalled = true;
                    }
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
            prop_assert!(!a.recalled && !b.recalled, "every recall is answered");
            prop_assert!([a, b].iter().all(|end| end.outbox.is_empty() && end.wire.is_empty()));
        }
    }

    #[test]
    fn requests_and_replies_need_no_empty_message() {
        let (mut a, mut b) = (Credits::new(32), Credits::new(32));
        for _ in 0..100 {
            b.received(a.frame(false), true).unwrap();
            assert_eq!(b.empty_message(false), None);
            a.received(b.frame(false), true).unwrap();
            assert!(a.all_run() && a.empty_message(false).is_none());
        }
    }

    #[test]
    fn credits_that_were_never_spent_are_refused() {
        assert!(Credits::new(4).received(1, false).is_err());
    }

    #[test]
    fn an_endless_loan_is_refused() {
        let mut credits = Credits::new(4);
        assert!(credits.received(LOAN << LENT_SHIFT | RECALL, false).is_ok());
        assert!(credits.received(1 << LENT_SHIFT, false).is_err());
    }
}
