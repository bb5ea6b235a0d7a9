//! The memory that the ranks of one node share: its rings, its slots, and the bytes of version 1.

use std::collections::VecDeque;
use std::sync::Arc;

use proptest::prelude::*;
use weft_proto::Rank;
use weft_proto::shm::mailbox::Mailbox;
use weft_proto::shm::mapping::{self, Mapping};
use weft_proto::shm::node::{self, Version};
use weft_proto::shm::slots::{SyncSlots, TeamSlots, Use};
use weft_proto::wire::collective::Text;
use weft_proto::wire::record::{Done, Header};
use weft_proto::wire::team::TeamId;

/// Each rank's view of a node of two, and the bytes.
fn node_of_two() -> ([(Arc<SyncSlots>, Mailbox); 2], Mapping) {
    let memfd = mapping::sealed_memfd(c"node").unwrap();
    let ranks = [0, 1].map(|position| {
        // SAFETY: the memfd is new, and each position is used once.
        unsafe { node::map(memfd.try_clone().unwrap(), 2, position, false) }.unwrap()
    });
    (ranks, Mapping::new(&memfd).unwrap())
}

fn team(ranks: &[(Arc<SyncSlots>, Mailbox); 2], id: u64) -> [TeamSlots; 2] {
    [0, 1].map(|index| {
        TeamSlots::new(ranks[index].0.clone(), (TeamId(id), Use::Flat), index, vec![0, 1])
    })
}

/// Runs a round in which the members give `byte` and its complement.
fn round(team: &[TeamSlots; 2], byte: u8) {
    // SAFETY: both members arrive in every round, before either reads or goes on.
    let enter = |index: usize, byte| unsafe { team[index].contribute(|own| own.data[0] = byte) };
    let first = enter(0, byte).unwrap();
    assert_eq!(first.first_missing(0), Some(1));
    let second = enter(1, !byte).unwrap();
    assert_eq!([first.first_missing(0), second.first_missing(0)], [None, None]);
    assert_eq!([second.get(0).data[0], first.get(1).data[0]], [byte, !byte]);
}

/// A payload in which each line starts with the stamp that it will have in the next lap.
fn false_stamps(position: u64, words: u64) -> Vec<u8> {
    let first = position + (8 + Header::LEN + size_of::<Done>() + (64 << 10)) as u64;
    (0..words).flat_map(|word| (!(first + 8 * word) ^ (words & 1)).to_ne_bytes()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..super::seeded() })]

    #[test]
    fn exactly_what_was_sent_arrives(steps in prop::collection::vec((0..1900u64, 0..3usize), 300)) {
        let ([(_, sender), (_, receiver)], _) = node_of_two();
        let (mut sent, mut position) = (VecDeque::new(), 0);
        for (words, batch) in steps {
            let payload = false_stamps(position, words);
            let header = Header::new::<Done>(Rank(1), payload.len());
            let fill = |tail: &mut [u8]| tail.copy_from_slice(&payload);
            if sender.send(1, (header, &Done { token: 0 }), words as u32 / 1800, || true, fill) {
                position += (8 + u64::from(header.len)).next_multiple_of(64);
                sent.push_back(payload);
            } else {
                prop_assert!(sent.len() >= 4);
            }
            // A receiver backs off from a flood for some microseconds.
            let (left, start) = (sent.len().saturating_sub(batch), std::time::Instant::now());
            loop {
                receiver.for_each_due(|from| {
                    prop_assert!(from == 0 && !sent.is_empty());
                    receiver.receive(from, batch, |record| {
                        prop_assert!(sent.pop_front().as_deref() == Some(record.decode::<Done>()?.1));
                        Ok(false)
                    }).map(drop)
                })?;
                if sent.len() == left {
                    break;
                }
                prop_assert!(start.elapsed().as_secs() < 60, "a message is lost");
            }
        }
    }

    /// On a large node the rings are small, and long messages lie in their sender's buffers.
    #[test]
    fn compact_mailboxes_keep_each_message_whole(
        steps in prop::collection::vec((1..4usize, 0..15_000usize, any::<bool>()), 400),
    ) {
        let memfd = mapping::sealed_memfd(c"node").unwrap();
        // SAFETY: the memfd is new, and each position is used once.
        let ranks = [0, 1, 2, 3].map(|at| unsafe { node::map(memfd.try_clone().unwrap(), 128, at, true) }.unwrap().1);
        let mut sent: [VecDeque<Vec<u8>>; 4] = Default::default();
        for (step, (to, len, takes)) in steps.into_iter().enumerate() {
            let payload = vec![step as u8; len >> (step % 8)];
            let (header, body) = (Header::new::<Done>(Rank(0), payload.len()), Done { token: 0 });
            if ranks[0].send(to, (header, &body), 0, || true, |it| it.copy_from_slice(&payload)) {
                sent[to].push_back(payload);
            } else {
                prop_assert!(!sent[to].is_empty(), "a rank that never polls holds up another");
            }
            // Rank 3 never polls.
            if takes && to != 3 {
                ranks[to].receive(0, usize::MAX, |record| {
                    prop_assert!(sent[to].pop_front().as_deref() == Some(record.decode::<Done>()?.1));
                    Ok(true)
                })?;
                prop_assert!(sent[to].is_empty());
            }
        }
    }

    #[test]
    fn teams_keep_apart_while_slots_are_reused(steps in prop::collection::vec((0..6usize, 0..4u8), 200)) {
        let (ranks, _) = node_of_two();
        let mut teams: Vec<_> = (0..6).map(|id| team(&ranks, id)).collect();
        for (step, (at, action)) in (6..).zip(steps) {
            match action {
                0 => teams[at] = team(&ranks, step),
                _ => round(&teams[at], step as u8),
            }
        }
    }
}

/// The numbers are those of release 0.1, whose library may share a node with this one.
#[test]
fn version_1_keeps_its_bytes() {
    const TABLE: usize = 67_309_568;
    const CLOSING: usize = 64 << 20;
    const RING: usize = 82_176;
    const MAILBOX: usize = 128 + 2 * RING;
    let (ranks, mapping) = node_of_two();
    let team = team(&ranks, 7);
    round(&team, 0xa5);
    ranks[1].0.enter_closing(Text::new("f"));
    ranks[1].1.send(0, (Header::new::<Done>(Rank(0), 0), &Done { token: 9 }), 0, || true, |_| {});

    let word = |offset| {
        let mut word = [0; 8];
        mapping.bytes().read(offset, &mut word);
        u64::from_le_bytes(word)
    };
    assert_eq!(mapping.bytes().len(), 2 * (TABLE + MAILBOX));
    assert_eq!([2048, 2048 + 40].map(word), [1, 0xa5]);
    let table = [0, 8, 128, 256, 256 + (128 << 10)].map(|at| word(TABLE + CLOSING + at));
    assert_eq!(table, [1, b'f'.into(), 1, TeamId(7).derive(1).0, 2]);
    let mailbox = [0, 128 + RING + 128, 128 + RING + 144].map(|at| word(2 * TABLE + at));
    assert_eq!(mailbox, [0b10, !0, 9]);
    assert_eq!(Version::default().get(), 1);
}
