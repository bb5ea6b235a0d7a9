//! Model checks of the rings and of their sleep and wake protocols, on the real source.
//!
//! Sleeps have no time limit here, so loom reports a lost wake-up as a deadlock.

mod arrival;
#[allow(dead_code)]
#[path = "../../src/shm/bell.rs"]
mod bell;
#[allow(dead_code)]
#[path = "../../src/shm/message_ring.rs"]
mod message_ring;
mod messages;
#[path = "../../src/shm/ready.rs"]
mod ready;
mod ready_set;
#[allow(dead_code)]
#[path = "../../src/shm/ring.rs"]
mod ring;
mod sync;
#[allow(dead_code)]
#[path = "../../src/shm/tree.rs"]
mod tree;

#[path = "../../src/shm/order.rs"]
mod order;
mod ordering;

use std::time::Duration;

use bell::{Bell, Doorbell, Interest};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;
use ring::{Consumer, Positions, Producer};
use sync::{AtomicU32, Futex, Ordering};
use weft_proto::wire;

const CAPACITY: usize = 2;
/// More than the ring holds, so that it fills and wraps.
const RECORDS: u8 = 3;

fn check(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

fn sleep_until(bell: &Bell, interest: Interest, mut ready: impl FnMut() -> bool) {
    while !ready() {
        bell.sleep(interest, Duration::MAX, &mut ready);
    }
}

#[derive(Default)]
struct Queue {
    positions: Positions,
    slots: [UnsafeCell<u8>; CAPACITY],
    bell: Bell,
    doorbell: Doorbell,
    /// Stands for the eventfd: it counts writes, and the daemon waits for a new one.
    events: Futex,
}

impl Queue {
    fn produce(&self) {
        let mut producer = Producer::new(CAPACITY);
        for record in 0..RECORDS {
            sleep_until(&self.bell, Interest::ROOM, || {
                producer.reserve(&self.positions, 1).is_some()
            });
            let at = producer.reserve(&self.positions, 1).unwrap();
            // SAFETY: loom fails the test if the consumer can touch the slot meanwhile.
            self.slots[at].with_mut(|slot| unsafe { *slot = record });
            producer.publish(&self.positions, 1);
            if self.doorbell.claim() {
                self.events.0.fetch_add(1, Ordering::Release);
                self.events.wake_all();
            }
        }
    }

    fn consume(&self) -> Vec<u8> {
        let (mut consumer, mut taken) = (Consumer::new(CAPACITY), Vec::new());
        while taken.len() < RECORDS.into() {
            let (at, available) = consumer.readable(&self.positions);
            if available > 0 {
                // SAFETY: the slot is published, so the producer leaves it alone until it is
                // released.
                taken.push(self.slots[at].with(|slot| unsafe { *slot }));
                consumer.advance(1);
                consumer.release(&self.positions);
                self.bell.ring(Interest::ROOM);
                continue;
            }
            let seen = self.events.0.load(Ordering::Acquire);
            self.doorbell.arm();
            if consumer.readable(&self.positions).1 == 0 {
                self.events.wait(seen, Duration::MAX);
            }
            self.doorbell.disarm();
        }
        taken
    }
}

#[test]
fn records_arrive_in_order_while_both_sides_sleep() {
    check(|| {
        let queue = Arc::new(Queue::default());
        let client = queue.clone();
        let client = thread::spawn(move || client.produce());
        assert_eq!(queue.consume(), [0, 1, 2]);
        client.join().unwrap();
    });
}

#[test]
fn a_ring_for_one_sleeper_does_not_lose_another() {
    check(|| {
        let shared = Arc::new((Bell::default(), [AtomicU32::new(0), AtomicU32::new(0)]));
        let interests = [Interest::EVENT, Interest::ROOM];
        let sleepers = [0, 1].map(|index| {
            let shared = shared.clone();
            thread::spawn(move || {
                let (bell, news) = &*shared;
                sleep_until(bell, interests[index], || news[index].load(Ordering::Relaxed) == 1);
                news[index].load(Ordering::Relaxed)
            })
        });
        for (news, interest) in shared.1.iter().zip(interests) {
            news.store(1, Ordering::Relaxed);
            shared.0.ring(interest);
        }
        assert_eq!(sleepers.map(|sleeper| sleeper.join().unwrap()), [1, 1]);
    });
}
