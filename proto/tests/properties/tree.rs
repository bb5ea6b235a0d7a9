//! The combining tree: one member comes last, learns of any conflict, and reads little.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;

use proptest::prelude::*;
use weft_proto::shm::tree;

/// Beside the tree, a member reads the release, and either the node's news or its sleepers.
const OTHER_LINES: usize = 2;

struct Team {
    counters: Vec<AtomicU64>,
    calls: Vec<Cell<Option<bool>>>,
    arriving: Cell<usize>,
    /// Each counter and each call has a cache line of its own.
    lines: Cell<usize>,
}

impl Team {
    fn counter(&self, index: usize) -> &AtomicU64 {
        assert_ne!(index, 0, "member 0 keeps the release");
        self.lines.set(self.lines.get() + 1);
        &self.counters[index]
    }

    fn agrees(&self, index: usize) -> bool {
        self.lines.set(self.lines.get() + 1);
        self.calls[index].get().expect("it has arrived")
            == self.calls[self.arriving.get()].get().unwrap()
    }

    fn new(size: usize) -> Self {
        let (counters, calls) = (0..size).map(|_| Default::default()).unzip();
        Self { counters, calls, arriving: Cell::new(0), lines: Cell::new(0) }
    }

    /// Lets members arrive in `order`. Returns what the last learnt, and the most lines that any read.
    fn round(&self, stamp: u64, order: &[usize], odd: Option<usize>) -> (Option<bool>, usize) {
        self.calls.iter().for_each(|call| call.set(None));
        order.iter().fold((None, 0), |(earlier, most), &own| {
            assert_eq!(earlier, None, "the round has ended early");
            self.calls[own].set(Some(odd == Some(own)));
            self.arriving.set(own);
            let (counter_of, agrees) = (|index| self.counter(index), |index| self.agrees(index));
            let agreed = tree::arrive((own, self.calls.len()), stamp, counter_of, agrees);
            (agreed, most.max(self.lines.take() + OTHER_LINES))
        })
    }
}

fn order(size: usize) -> impl Strategy<Value = Vec<usize>> {
    Just(Vec::from_iter(0..size)).prop_shuffle()
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn the_last_learns_of_a_conflict_even_after_an_abandoned_round(
        order in (2..300usize).prop_flat_map(order),
        odd: prop::sample::Index,
    ) {
        let (team, odd) = (Team::new(order.len()), odd.index(order.len()));
        prop_assert_eq!(team.round(1, &order[..odd], Some(0)).0, None);
        prop_assert_eq!(team.round(2, &order, None).0, Some(true));
        prop_assert_eq!(team.round(u64::MAX, &order, Some(odd)).0, Some(false));
        prop_assert_eq!(team.round(4, &order, None).0, Some(true));
    }

    #[test]
    fn a_member_of_128_reads_at_most_16_lines(order in order(128)) {
        prop_assert_eq!(Team::new(128).round(1, &order, None), (Some(true), 16));
    }
}
