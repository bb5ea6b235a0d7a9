//! How much a job may move in a turn, and whether it tends to use that.
//!
//! Large turns cost the fewest system calls, but another job's round trips have to wait for them.
//! So beside a job that does not stream, turns are small, and those of streams are few.

/// How much a job moves in one turn.
#[derive(Clone, Copy)]
pub struct Share {
    /// The bytes of commands that one rank gets through.
    pub commands: usize,
    /// The bytes in one send or receive of a fabric that copies them.
    pub stream: usize,
    /// A stream has a turn in one of this many rounds.
    pub period: u32,
}

impl Share {
    /// For a job that has its engine to itself.
    pub const WHOLE: Self = Self { commands: 64 << 10, stream: 1 << 20, period: 1 };
    /// Among streams. Larger sends would starve a stream of small operations.
    pub const EVEN: Self = Self { stream: 128 << 10, ..Self::WHOLE };
    /// While somebody may wait for a round trip.
    pub const SMALL: Self = Self { commands: 2 << 10, stream: 16 << 10, period: 4 };
}

/// The bytes that a job has lately moved beyond a trickle.
#[derive(Default)]
pub struct Load(usize);

impl Load {
    /// For each turn with work. A flood exceeds it even in small turns.
    const TRICKLE: usize = Share::SMALL.commands / 2;
    const STREAM: usize = 64 << 10;

    /// Counts bytes that the engine has handled.
    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.0 = (self.0 + bytes).min(2 * Self::STREAM);
    }

    /// Counts a turn in which the job had work.
    pub fn count_turn(&mut self) {
        self.0 = self.0.saturating_sub(Self::TRICKLE);
    }

    /// Whether the job's speed depends on its rate, and not on its round trips.
    pub fn is_stream(&self) -> bool {
        self.0 >= Self::STREAM
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streams_after(load: &mut Load, turns: impl IntoIterator<Item = usize>) -> bool {
        for bytes in turns {
            load.add(bytes);
            load.count_turn();
        }
        load.is_stream()
    }

    #[test]
    fn a_flood_is_a_stream_until_soon_after_it_ends() {
        let load = &mut Load::default();
        assert!(streams_after(load, [Share::SMALL.commands; 100]));
        assert!(streams_after(load, [1 << 30, 64, 64, 64]));
        assert!(!streams_after(load, [64; 100]));
    }

    #[test]
    fn round_trips_with_a_page_now_and_then_are_no_stream() {
        let turns = (0..10_000).map(|turn| if turn % 10 == 9 { 4096 } else { 64 });
        assert!(!streams_after(&mut Load::default(), turns));
    }
}
