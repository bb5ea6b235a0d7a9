//! Flow control for one link: no message ever meets an empty receive queue.
//!
//! Each end keeps `window` receive buffers for the other's frames. Every message returns the
//! credits of the frames that have been run, and may ask for a prompt answer. An end has one
//! question open at most, so a bare question and a bare answer need one more buffer each.

use weft_proto::wire::record::Malformed;

/// The receive buffers that a link needs beyond its window.
pub const RESERVE: usize = 2;

/// With this many frames on their way, a short frame waits and fills. It is few enough to pack a
/// stream of small operations, and enough that a lone operation never waits.
const SHORT_FRAMES: u32 = 4;

// A message's note: two flags and a count of credits.
const QUESTION: u32 = 1 << 31;
const ANSWER: u32 = 1 << 30;
const COUNT: u32 = 0xffff;

pub struct Credits {
    window: u32,
    /// Frames sent, and not yet known to have been run.
    unconfirmed: u32,
    /// The peer's frames that have been run since the last note.
    owed: u32,
    asked: bool,
    answer_due: bool,
}

impl Credits {
    /// `window` is the number of frames for which the peer keeps buffers.
    pub fn new(window: u16) -> Self {
        Self { window: window.into(), unconfirmed: 0, owed: 0, asked: false, answer_due: false }
    }

    /// Whether a frame may be sent now. One that is `filling` would gain from a wait.
    pub fn admits(&self, filling: bool) -> bool {
        self.unconfirmed < if filling { self.window.min(SHORT_FRAMES) } else { self.window }
    }

    /// Whether the peer has run every frame.
    pub fn all_run(&self) -> bool {
        self.unconfirmed == 0
    }

    /// Spends a credit, and returns the note for the frame.
    pub fn frame(&mut self) -> u32 {
        self.unconfirmed += 1;
        // Asking early brings credits back before the sender has to stop.
        self.note(self.unconfirmed >= self.window.div_ceil(2).min(SHORT_FRAMES - 1))
    }

    /// The note for a message without a frame, if one is called for. A `waiting` end needs credits.
    pub fn bare(&mut self, waiting: bool) -> Option<u32> {
        (self.answer_due || (waiting && !self.asked)).then(|| self.note(waiting))
    }

    /// Whether the peer waits for a message.
    pub fn answer_due(&self) -> bool {
        self.answer_due
    }

    fn note(&mut self, ask: bool) -> u32 {
        let question = if ask && !self.asked { QUESTION } else { 0 };
        let answer = if self.answer_due { ANSWER } else { 0 };
        (self.asked, self.answer_due) = (self.asked || ask, false);
        question | answer | std::mem::take(&mut self.owed)
    }

    /// Takes the note of a message that has been run and whose buffer is posted again.
    pub fn received(&mut self, note: u32, had_frame: bool) -> Result<(), Malformed> {
        let returned = note & COUNT;
        self.owed += u32::from(had_frame);
        if returned > self.unconfirmed || self.owed > COUNT {
            return Err(Malformed::new("the number of credits", returned));
        }
        self.unconfirmed -= returned;
        self.asked &= note & ANSWER == 0;
        self.answer_due |= note & QUESTION != 0;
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
            self.wire.extend(self.credits.bare(!self.outbox.is_empty()).map(|note| (note, false)));
            assert!(self.wire.len() <= self.credits.window as usize + RESERVE);
        }

        fn receive(&mut self, from: &mut Self) {
            if let Some((note, frame)) = from.wire.pop_front() {
                self.credits.received(note, frame).unwrap();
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
    fn requests_and_replies_need_no_bare_message() {
        let (mut a, mut b) = (Credits::new(32), Credits::new(32));
        for _ in 0..100 {
            b.received(a.frame(), true).unwrap();
            assert_eq!(b.bare(false), None);
            a.received(b.frame(), true).unwrap();
            assert!(a.all_run() && a.bare(false).is_none());
        }
    }

    #[test]
    fn credits_that_were_never_spent_are_refused() {
        assert!(Credits::new(4).received(1, false).is_err());
    }
}
