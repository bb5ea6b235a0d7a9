//! A queue that its shard no longer polls, beside an engine that goes to sleep.

use std::time::Duration;

use loom::sync::Arc;
use loom::thread;

use crate::check;
use crate::ready::{ReadyHeader, ReadySet};
use crate::sync::{AtomicU64, Futex, Ordering};

#[derive(Default)]
struct Shared {
    header: ReadyHeader,
    words: [AtomicU64; 1],
    events: Futex,
}

impl Shared {
    fn set(&self) -> ReadySet<'_> {
        ReadySet { header: &self.header, words: &self.words }
    }
}

#[test]
fn an_engine_finds_every_marked_queue_though_it_sleeps() {
    check(|| {
        let shared = Arc::new(Shared::default());
        let ranks = [0, 1].map(|queue| {
            let shared = shared.clone();
            thread::spawn(move || {
                if shared.set().insert(queue) {
                    shared.events.0.fetch_add(1, Ordering::Release);
                    shared.events.wake_all();
                }
            })
        });
        let mut found = [0; 2];
        while found.contains(&0) {
            let seen = shared.events.0.load(Ordering::Acquire);
            shared.header.doorbell.0.arm();
            let before = found;
            shared.set().drain(2, |queue| found[queue] += 1);
            if found == before {
                shared.events.wait(seen, Duration::MAX);
            }
            shared.header.doorbell.0.disarm();
        }
        assert_eq!(found, [1, 1]);
        ranks.into_iter().for_each(|rank| rank.join().unwrap());
    });
}
