use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Addresses that stand for memory.
struct Pretend(usize, Layout);

impl Chunk for Pretend {
    fn start(&self) -> *mut u8 {
        std::ptr::without_provenance_mut(self.0)
    }
}

/// A heap whose chunks lie side by side from `next`, up to `end`.
struct Rank {
    heap: Heap<Pretend>,
    next: usize,
    end: usize,
}

impl Rank {
    fn new(next: usize, room: usize) -> Self {
        Self { heap: Heap::new(), next, end: next + room }
    }

    fn frugal(next: usize) -> Self {
        Self { heap: Heap::frugal(), ..Self::new(next, 1 << 45) }
    }

    fn held(&self) -> usize {
        self.heap.chunks().map(|chunk| chunk.1.size()).sum()
    }

    fn allocate(&mut self, size: usize, align: usize) -> Option<*mut u8> {
        self.heap.allocate_or_grow(Layout::from_size_align(size, align).unwrap(), |layout| {
            let start = self.next.next_multiple_of(layout.align());
            (start + layout.size() <= self.end).then(|| {
                self.next = start + layout.size();
                Pretend(start, layout)
            })
        })
    }
}

#[derive(Clone, Debug)]
enum Step {
    Allocate(usize, usize),
    Resize(prop::sample::Index, usize),
    Free(prop::sample::Index),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let size = || prop_oneof![0..300usize, 0..100_000usize, 0..(9usize << 20)];
    let step = prop_oneof![
        3 => (size(), 0..24u32).prop_map(|(size, log)| Step::Allocate(size, 1 << log)),
        1 => (any::<prop::sample::Index>(), size()).prop_map(|(at, size)| Step::Resize(at, size)),
        2 => any::<prop::sample::Index>().prop_map(Step::Free),
    ];
    prop::collection::vec(step, 0..200)
}

/// Runs `steps`, checks each against a plain map, and returns where every block was put.
fn run(mut rank: Rank, steps: &[Step]) -> Vec<(usize, usize)> {
    let (mut live, mut places) = (Vec::new(), Vec::new());
    for step in steps {
        match *step {
            Step::Allocate(size, align) => {
                let block = rank.allocate(size, align).unwrap();
                assert!(block.addr().is_multiple_of(align));
                places.push(rank.heap.find(block).unwrap());
                live.push((block, size));
            }
            _ if live.is_empty() => {}
            Step::Resize(index, size) => {
                let (block, old_size) = index.get_mut(&mut live);
                match rank.heap.resize(*block, size) {
                    true => *old_size = size,
                    false => assert!(size > *old_size),
                }
            }
            Step::Free(index) => {
                let (block, _) = live.remove(index.index(live.len()));
                assert!(rank.heap.free(block) && !rank.heap.free(block));
            }
        }
        let mut end_of_last = 0;
        for (block, size) in live.iter().copied().collect::<BTreeMap<_, _>>() {
            let (chunk, offset) = rank.heap.locate(block).unwrap();
            assert!(block.addr() >= end_of_last && offset + size <= chunk.1.size());
            assert!(rank.heap.block_len(block).unwrap() >= size);
            end_of_last = block.addr() + size.max(1);
        }
    }
    assert!(live.iter().all(|&(block, _)| rank.heap.free(block)));
    assert_eq!(rank.heap.used(), 0);
    for part in &mut rank.heap.parts {
        assert_eq!(part.arena.allocate(part.layout.size(), 1), Some(0), "the holes merge");
    }
    places
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn blocks_are_disjoint_and_lie_alike_on_every_rank(steps in steps()) {
        let here = run(Rank::new(1 << 40, 1 << 39), &steps);
        prop_assert_eq!(here, run(Rank::new(5 * UNIT, 1 << 39), &steps));
        prop_assert_eq!(run(Rank::frugal(1 << 40), &steps), run(Rank::frugal(5 * UNIT), &steps));
    }

    /// Sizes that creep upwards never fit what the last block has left of its chunk.
    #[test]
    fn a_frugal_heap_holds_little_more_than_its_blocks(
        runs in prop::collection::vec((16..30u32, 0.0..1.0, 1..300usize, 0..2usize), 1..12),
    ) {
        let mut rank = Rank::frugal(UNIT);
        for (log, fraction, count, creep) in runs {
            for at in 0..count {
                let size = (f64::from(1u32 << log) * (1.0 + fraction)) as usize;
                rank.allocate(size + creep * at * (size / 200), 8).unwrap();
                prop_assert!(rank.held() <= rank.heap.used() + rank.heap.used() / 20 + (64 << 20));
            }
        }
    }
}

#[test]
fn chunks_are_few_and_the_last_memory_is_used() {
    let mut rank = Rank::new(UNIT, 64 << 30);
    let blocks = std::iter::from_fn(|| rank.allocate(1 << 20, 8)).count();
    assert_eq!(blocks, 64 << 10);
    assert!(rank.heap.chunks().count() < 48);
}

#[test]
fn only_empty_chunks_are_given_up() {
    let mut rank = Rank::new(UNIT, 1 << 30);
    let [kept, freed] = [UNIT, 4 * UNIT].map(|size| rank.allocate(size, 8).unwrap());
    assert!(!rank.heap.free(kept.wrapping_add(GRANULE)) && rank.heap.free(freed));
    let taken = rank.heap.take_empty_chunks();
    assert_eq!(taken.iter().map(Chunk::start).collect::<Vec<_>>(), [freed]);
    assert_eq!(rank.heap.block_len(kept), Some(UNIT));
    assert_eq!(rank.allocate(isize::MAX as usize - 7, 8), None);
}

#[test]
fn a_frugal_heap_has_few_chunks_and_gives_up_what_was_empty_for_long() {
    let mut rank = Rank::frugal(UNIT);
    let small = Vec::from_iter((0..16 << 10).map(|_| rank.allocate(1 << 20, 8).unwrap()));
    assert!(rank.heap.chunks().count() < 100);
    let large = [100 << 20, 300 << 20].map(|size| rank.allocate(size, 8).unwrap());
    assert!(large.iter().all(|&block| rank.heap.free(block)));
    assert_eq!(rank.heap.take_surplus(1).iter().map(Chunk::start).collect::<Vec<_>>(), large[..1]);
    assert_ne!(rank.allocate(100 << 20, 8), Some(large[1]), "it would waste most of the chunk");
    assert_eq!(rank.allocate(200 << 20, 8), Some(large[1]));
    assert!(small.iter().all(|&block| rank.heap.free(block)));
    rank.heap.take_surplus(u64::MAX);
    assert!(rank.held() <= (400 << 20) + SPARE);
}

/// Each leaves a hole that is long enough for the next, but not aligned for it.
#[test]
fn aligned_blocks_pack_densely_without_a_search_through_every_hole() {
    let mut rank = Rank::frugal(UNIT);
    assert!((0..200_000).all(|_| rank.allocate(1000, 4096).unwrap().addr().is_multiple_of(4096)));
    assert!(rank.held() < 200_000 * 4096 * 9 / 8);
}
