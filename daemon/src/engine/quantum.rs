//! How much a shard may move in a turn, and whether it tends to use all of that.
//!
//! Large turns cost the fewest system calls, but the round trips of other shards wait for them. So
//! beside a shard that does not stream, turns are small, and streaming shards get fewer of them.

/// The bounds of one turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Quantum {
    /// The bytes that are taken from one command queue.
    pub command_bytes: usize,
    /// The bytes in one send or receive on a socket.
    pub socket_bytes: usize,
    /// A streaming shard has a turn in one of this many rounds.
    pub stream_period: u32,
}

impl Quantum {
    /// For a shard that has its engine to itself.
    pub const ALONE: Self =
        Self { command_bytes: 64 << 10, socket_bytes: 1 << 20, stream_period: 1 };
    /// When all jobs stream, or one has work for both of its shards.
    /// Larger sends would starve a stream of small operations.
    pub const STREAMS: Self = Self { socket_bytes: 128 << 10, ..Self::ALONE };
    /// When some rank may be waiting for a round trip.
    pub const MIXED: Self =
        Self { command_bytes: 2 << 10, socket_bytes: 16 << 10, stream_period: 4 };
}

/// A leaky bucket of the bytes that a shard has handled. It fills only while the shard streams.
#[derive(Default)]
pub(super) struct Load(usize);

impl Load {
    /// What each turn with work drains. A stream adds more than this even in the smallest turns.
    const LEAK: usize = Quantum::MIXED.command_bytes / 2;
    /// The level from which a shard counts as streaming. The bucket holds twice as much, so that a
    /// few short turns do not change the verdict.
    const STREAMING: usize = 64 << 10;

    /// Counts a turn with work, in which the shard handled `bytes`.
    pub fn count_turn(&mut self, bytes: usize) {
        self.0 = (self.0 + bytes).min(2 * Self::STREAMING).saturating_sub(Self::LEAK);
    }

    /// Whether the shard's speed depends on throughput, and not on latency.
    pub fn is_stream(&self) -> bool {
        self.0 >= Self::STREAMING
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streams_after(load: &mut Load, turns: impl IntoIterator<Item = usize>) -> bool {
        turns.into_iter().for_each(|bytes| load.count_turn(bytes));
        load.is_stream()
    }

    #[test]
    fn a_flood_is_a_stream_until_soon_after_it_ends() {
        let load = &mut Load::default();
        assert!(streams_after(load, [Quantum::MIXED.command_bytes; 100]));
        assert!(streams_after(load, [1 << 30, 64, 64, 64]));
        assert!(!streams_after(load, [64; 100]));
    }

    #[test]
    fn round_trips_with_a_page_now_and_then_are_no_stream() {
        let turns = (0..10_000).map(|turn| if turn % 10 == 9 { 4096 } else { 64 });
        assert!(!streams_after(&mut Load::default(), turns));
    }
}
