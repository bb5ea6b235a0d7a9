//! A wait that tells administrators what it is for, once it has lasted long.

use std::time::{Duration, Instant};

use weft_proto::shm::note::{Note, Published};
use weft_proto::shm::order::read_completely;

use crate::{Context, Result};

/// A shorter wait pays nothing for its note, which may take reading a file.
const LONG: Duration = Duration::from_millis(250);
/// The checks between two looks at the clock. A thread that sleeps makes one every millisecond.
const CHECKS: u32 = 128;

#[derive(Default)]
struct Noting<'a> {
    start: Option<Instant>,
    published: Option<Published<'a>>,
}

impl Context {
    /// As [`Self::wait_for`]. If the wait is long, `weft jobs` shows its `note`.
    #[doc(hidden)]
    #[inline]
    pub fn wait_with_note(
        &self,
        mut done: impl FnMut() -> bool,
        note: impl Fn() -> Note,
    ) -> Result<()> {
        if self.attachment.comes_soon(|| read_completely(&mut done)) {
            return Ok(());
        }
        let (mut checks, mut noting) = (0_u32, None);
        self.wait_for(|| {
            done() || {
                checks = checks.wrapping_add(1);
                if checks.is_multiple_of(CHECKS) {
                    self.note_if_long(noting.get_or_insert_default(), &note);
                }
                false
            }
        })
    }

    #[cold]
    fn note_if_long<'a>(&'a self, noting: &mut Noting<'a>, note: &dyn Fn() -> Note) {
        let time = noting.start.get_or_insert_with(Instant::now).elapsed();
        if time >= LONG && noting.published.is_none() {
            noting.published = self.attachment.queue.control().note.0.publish(time, note);
        }
    }
}
