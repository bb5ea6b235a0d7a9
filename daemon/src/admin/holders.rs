//! Who holds the locks that ranks wait for. Each waiter knows only the rank before it in the queue.

use std::collections::HashMap;

use weft_proto::control::admin::{Rank, rank};
use weft_proto::shm::sleepers::Sleepers;

/// Names the holder of each lock that one of `ranks` waits for. They are in rising order.
pub fn name_holders(ranks: &mut [Rank]) {
    // For each waiter that has been visited, the first in its queue, if that is known.
    let mut holders = HashMap::<usize, Option<u32>>::new();
    for start in 0..ranks.len() {
        let (mut at, mut path) = (start, Vec::new());
        let holder = loop {
            let Some(queue) = &ranks[at].lock_queue else { break None };
            if let Some(&known) = holders.get(&at) {
                break known;
            }
            // Until the end is found, so that a circle has none.
            holders.insert(at, None);
            path.push(at);
            let Ok(next) = ranks.binary_search_by_key(&queue.behind, |it| it.rank) else {
                break None;
            };
            if ranks[next].lock_queue.is_none_or(|theirs| theirs.lock != queue.lock) {
                break Some(queue.behind).filter(|_| !may_wait_for_a_lock(&ranks[next]));
            }
            at = next;
        };
        holders.extend(path.into_iter().map(|at| (at, holder)));
    }
    for (at, holder) in holders {
        let Rank { lock_queue: Some(queue), waits_for, .. } = &mut ranks[at] else { continue };
        queue.holder = holder;
        *waits_for += &match holder {
            Some(holder) => format!(" (held by rank {holder})"),
            None => format!(" (behind rank {})", queue.behind),
        };
    }
}

/// An older library or daemon does not say which memory a rank waits on.
fn may_wait_for_a_lock(rank: &Rank) -> bool {
    rank.state() == rank::State::Waiting && rank.waits_for == Sleepers::ON_MEMORY
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use weft_proto::control::admin::LockQueue;

    use super::*;

    fn named(queues: &[Option<(u64, u32)>]) -> Vec<Rank> {
        let rank = |(rank, queue): (u32, &Option<(u64, u32)>)| {
            let lock_queue = queue.map(|(lock, behind)| LockQueue { lock, behind, holder: None });
            Rank { rank, lock_queue, ..Rank::default() }
        };
        let mut ranks: Vec<_> = (0..).zip(queues).map(rank).collect();
        name_holders(&mut ranks);
        ranks
    }

    #[test]
    fn a_holder_may_wait_for_another_lock() {
        let ranks = named(&[Some((7, 1)), Some((7, 2)), Some((8, 3)), None, Some((9, 99))]);
        let texts: Vec<_> = ranks.iter().map(|rank| rank.waits_for.trim()).collect();
        let [two, three] = ["(held by rank 2)", "(held by rank 3)"];
        assert_eq!(texts, [two, two, three, "", "(behind rank 99)"]);
    }

    proptest! {
        #[test]
        fn no_holder_waits_for_its_own_lock(
            queues in prop::collection::vec(prop::option::of((0..2_u64, 0..10_u32)), 0..9),
        ) {
            for queue in named(&queues).iter().filter_map(|rank| rank.lock_queue) {
                let theirs = queue.holder.and_then(|holder| queues[holder as usize]);
                prop_assert!(theirs.is_none_or(|(lock, _)| lock != queue.lock));
            }
        }
    }
}
