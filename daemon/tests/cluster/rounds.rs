//! Rounds of each mode, with the results that a serial program gets.

use bytemuck::{Zeroable, cast_slice};
use weft_proto::Rank;
use weft_proto::kernels::reduce::{Number, Operator};
use weft_proto::wire::collective::{Mode, RoutineKind, Signature, Terms, Text};
use weft_proto::wire::team::TeamId;

use crate::network::{Cluster, Dice};
use crate::ranks::{Entered, Share};

/// Every member's share in a round, and what each must get.
pub struct Round {
    pub shares: Vec<Share>,
    pub expected: Vec<u8>,
}

fn share(routine: RoutineKind, mode: Mode, words: usize) -> Share {
    let terms = Terms {
        count: words as u64,
        size: 8,
        routine: routine as u8,
        number: Number::U64 as u8,
        operator: Operator::Sum as u8,
        ..Terms::zeroed()
    };
    let name = Text::new(&format!("{routine:?}").to_lowercase());
    let signature = Signature { terms, name, note: Text::new("") };
    Share {
        signature,
        mode,
        holder: Rank(0),
        len: 8 * words,
        part_at: 0,
        part: Vec::new(),
        continues: false,
    }
}

fn words_of(index: usize, words: usize) -> Vec<u64> {
    (1..=words as u64).map(|at| at.wrapping_mul(TeamId(index as u64).derive(0).0)).collect()
}

impl Round {
    pub fn barrier(routine: RoutineKind, size: usize) -> Self {
        Self { shares: vec![share(routine, Mode::Join, 0); size], expected: Vec::new() }
    }

    pub fn sum(size: usize, words: usize) -> Self {
        let mut sum = vec![0u64; words];
        let shares = (0..size).map(|index| {
            let part = words_of(index, words);
            sum.iter_mut().zip(&part).for_each(|(sum, word)| *sum = sum.wrapping_add(*word));
            let part = cast_slice(&part).to_vec();
            Share { part, ..share(RoutineKind::AllReduce, Mode::Reduce, words) }
        });
        Self { shares: shares.collect(), expected: cast_slice(&sum).to_vec() }
    }

    pub fn broadcast(ranks: &[Rank], root: usize, words: usize) -> Self {
        let share =
            Share { holder: ranks[root], ..share(RoutineKind::Broadcast, Mode::Spread, words) };
        let mut shares = vec![share; ranks.len()];
        shares[root].part = cast_slice(&words_of(root, words)).to_vec();
        Self { expected: shares[root].part.clone(), shares }
    }

    pub fn all_gather(size: usize, words_each: usize) -> Self {
        let shares = (0..size).map(|index| Share {
            part_at: 8 * words_each * index,
            part: cast_slice(&words_of(index, words_each)).to_vec(),
            ..share(RoutineKind::AllGather, Mode::Join, size * words_each)
        });
        let shares: Vec<Share> = shares.collect();
        Self { expected: shares.iter().flat_map(|share| share.part.clone()).collect(), shares }
    }

    /// Any kind of round: empty, short, about as long as a record takes, or of several pieces.
    pub fn random(dice: &mut Dice, ranks: &[Rank]) -> Self {
        let bound = [4, 200, 2048, 12_000][dice.below(4)];
        let words = dice.below(bound);
        match dice.below(7) {
            0 => Self::barrier(RoutineKind::Barrier, ranks.len()),
            1 | 2 => Self::sum(ranks.len(), words),
            3 | 4 => Self::broadcast(ranks, dice.below(ranks.len()), words),
            _ => Self::all_gather(ranks.len(), words / ranks.len()),
        }
    }

    /// Lets every member enter.
    pub fn enter(&self, cluster: &mut Cluster, team: TeamId, ranks: &[Rank]) -> Vec<Entered> {
        let members = ranks.iter().zip(&self.shares).enumerate();
        members.map(|(index, (&rank, share))| cluster.enter(team, index, rank, share)).collect()
    }

    #[track_caller]
    pub fn check(&self, cluster: &Cluster, entered: &[Entered]) {
        for (index, &entered) in entered.iter().enumerate() {
            let result = cluster.outcome(entered).expect("the round hangs").unwrap();
            assert!(result == self.expected, "member {index} has a wrong result");
        }
    }
}
