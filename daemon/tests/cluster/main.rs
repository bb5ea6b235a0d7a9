//! The daemon's lifecycles, shards and collectives, joined in memory under a seeded scheduler.
//!
//! `cargo test --release --test cluster scale -- --nocapture` prints docs/scaling.md's table.

mod daemon;
mod lifecycle;
mod links;
mod network;
mod ranks;
mod rounds;
mod survival;

use bytemuck::cast_slice;
use weft_proto::kernels::reduce::Number;
use weft_proto::wire::collective::RoutineKind;
use weft_proto::wire::team::TeamId;
use weft_proto::{Node, Rank};

use daemon::Counts;
use network::{Cluster, Dice, Owner};
use rounds::Round;

/// Up to `most` nodes, with a rank each and as many more strewn over them.
fn strewn(dice: &mut Dice, most: usize) -> Cluster {
    let nodes = 1 + dice.below(most);
    let more: Vec<usize> = (0..dice.below(nodes + 3)).map(|_| dice.below(nodes)).collect();
    Cluster::new((0..nodes).chain(more), Some(dice.0.0))
}

fn world(cluster: &Cluster) -> Vec<Rank> {
    cluster.ranks().collect()
}

#[test]
fn overlapping_teams_with_rounds_in_flight_match_serial_results() {
    for seed in 0..150 {
        let dice = &mut Dice::new(seed);
        let mut cluster = strewn(dice, 13);
        let size = cluster.roster.size();
        let held = |cluster: &Cluster| -> usize {
            (0..cluster.daemons.len()).map(|node| cluster.shard(node).team_bytes()).sum()
        };
        let held_before = held(&cluster);
        let mut teams = vec![(TeamId::WORLD, world(&cluster))];
        for id in 1..3 {
            let ranks = (0..=dice.below(size)).map(|_| Rank(dice.below(size) as u32)).collect();
            teams.push((TeamId(id), ranks));
        }
        teams[1..].iter().for_each(|(id, ranks)| cluster.enrol_all(*id, ranks));

        let mut in_flight = Vec::new();
        for _ in 0..6 {
            let (id, ranks) = &teams[dice.below(teams.len())];
            let round = Round::random(dice, ranks);
            let mut entered = Vec::new();
            for (index, (&rank, share)) in ranks.iter().zip(&round.shares).enumerate() {
                entered.push(cluster.enter(*id, index, rank, share));
                (0..dice.below(8)).for_each(|_| _ = cluster.step());
            }
            in_flight.push((round, entered));
        }
        cluster.settle();
        in_flight.iter().for_each(|(round, entered)| round.check(&cluster, entered));

        teams[1..].iter().for_each(|(id, ranks)| cluster.resign_all(*id, ranks));
        cluster.settle();
        assert_eq!(held(&cluster), held_before, "seed {seed}");
    }
}

#[test]
fn nobody_leaves_a_round_before_the_last_member_enters_and_the_status_says_who_that_is() {
    let mut cluster = Cluster::new([0, 0, 1, 1, 2], Some(1));
    let (ranks, round) = (world(&cluster), Round::sum(5, 3));
    let mut enter =
        |index: usize| cluster.enter(TeamId::WORLD, index, ranks[index], &round.shares[index]);
    let mut entered = [0, 1, 2, 4].map(&mut enter).to_vec();
    cluster.settle();
    assert!(entered.iter().all(|&entered| cluster.outcome(entered).is_none()));
    let status = |node: usize| cluster.shard(node).team_statuses().remove(0);
    assert_eq!((status(0).awaited, status(1).absent), (Some(Node(1)), vec![Rank(3)]));
    entered.push(cluster.enter(TeamId::WORLD, 3, Rank(3), &round.shares[3]));
    cluster.settle();
    round.check(&cluster, &entered);
}

#[test]
fn a_float_sum_has_the_same_bits_on_every_rank_in_every_run_and_at_every_length() {
    let mut sums = Vec::new();
    for (seed, words) in (0..12).zip([1, 5000].into_iter().cycle()) {
        let mut cluster = Cluster::new([0, 1, 2, 3, 4, 5, 6, 0, 3, 3, 6], Some(seed));
        let (ranks, mut round) = (world(&cluster), Round::sum(11, words));
        for (index, share) in (0..).zip(&mut round.shares) {
            share.signature.terms.number = Number::F64 as u8;
            share.part = cast_slice(&vec![(-7.3f64).powi(index * 5 % 11) / 3.0; words]).to_vec();
        }
        let entered = round.enter(&mut cluster, TeamId::WORLD, &ranks);
        cluster.settle();
        for entered in entered {
            let result = cluster.outcome(entered).unwrap().unwrap();
            sums.extend(result.as_chunks::<8>().0.iter().copied());
        }
    }
    sums.dedup();
    assert_eq!(sums.len(), 1);
}

#[test]
fn every_member_learns_of_the_same_dispute_and_the_team_goes_on() {
    for seed in 0..60 {
        let dice = &mut Dice::new(seed);
        let mut cluster = strewn(dice, 11);
        let ranks = world(&cluster);
        if ranks.len() == 1 {
            continue;
        }
        let (odd, mut round) = (dice.below(ranks.len()), Round::random(dice, &ranks));
        round.shares[odd] = Round::sum(1, 12_345).shares.remove(0);
        let entered = round.enter(&mut cluster, TeamId::WORLD, &ranks);
        let rest = ranks::Share { continues: true, ..round.shares[odd].clone() };
        let voided = [0, 1].map(|_| {
            (0..dice.below(200)).for_each(|_| _ = cluster.step());
            cluster.enter(TeamId::WORLD, odd, ranks[odd], &rest)
        });
        let next = Round::random(dice, &ranks);
        let entered_next = next.enter(&mut cluster, TeamId::WORLD, &ranks);
        cluster.settle();
        let mut errors: Vec<String> =
            entered.iter().map(|&it| cluster.outcome(it).unwrap().unwrap_err()).collect();
        errors.dedup();
        let names_it = errors[0].contains(&format!("rank {odd} called allreduce"));
        assert!(errors.len() == 1 && names_it, "seed {seed}: {errors:?}");
        assert!(voided.iter().all(|&it| cluster.outcome(it) == Some(Err("void".into()))));
        next.check(&cluster, &entered_next);
    }
}

#[test]
fn a_rank_that_finishes_while_a_team_waits_for_it_is_named() {
    for (nodes, deserter) in (2..8).flat_map(|nodes| (0..nodes).map(move |it| (nodes, it))) {
        let mut cluster = Cluster::new((0..nodes).chain(0..nodes / 2), Some(deserter as u64));
        let (ranks, team) = (world(&cluster), TeamId(7));
        cluster.enrol_all(team, &ranks);
        let barrier = Round::barrier(RoutineKind::Barrier, 1).shares.remove(0);
        let finish = Round::barrier(RoutineKind::Finish, 1).shares.remove(0);
        for (index, &rank) in ranks.iter().enumerate() {
            let (team, share) =
                if index == deserter { (TeamId::WORLD, &finish) } else { (team, &barrier) };
            cluster.enter(team, index, rank, share);
        }
        cluster.settle();
        let verdict = cluster.verdict(ranks[deserter]).unwrap();
        assert!(verdict.starts_with(&format!("rank {deserter} called finish while rank")));
        assert!(verdict.ends_with("waits for it in barrier on team 7"), "{verdict}");
    }
}

#[test]
fn a_rank_over_its_quota_of_teams_is_refused_and_carries_on() {
    let mut cluster = Cluster::new([0], None);
    cluster.daemons[0].shard.as_mut().unwrap().limit_teams(2);
    (1..3).for_each(|id| cluster.enrol_all(TeamId(id), &[Rank(0)]));
    cluster.resign_all(TeamId(1), &[Rank(0)]);
    cluster.enrol_all(TeamId(2), &[Rank(0)]);
    cluster.settle();
    let refusal = "the quota of 2 teams for each rank is used up";
    assert_eq!(cluster.answers(Rank(0)), ["", "", refusal, ""]);
}

#[test]
fn a_death_or_a_cut_at_any_step_leaves_no_rank_waiting_or_with_a_wrong_result() {
    let placement = [0, 1, 2, 3, 4, 1];
    let ranks: Vec<Rank> = (0..6).map(Rank).collect();
    let rounds = [
        Round::barrier(RoutineKind::Barrier, 6),
        Round::sum(6, 2),
        Round::sum(6, 3000),
        Round::broadcast(&ranks, 1, 2),
        Round::broadcast(&ranks, 1, 3000),
        Round::all_gather(6, 2),
        Round::all_gather(6, 500),
    ];
    let mut faults = 0;
    for (round, cuts) in rounds.iter().flat_map(|round| [(round, false), (round, true)]) {
        for fault_at in 0.. {
            let dice = &mut Dice::new(faults);
            let mut cluster = Cluster::new(placement, Some(faults));
            let entered = round.enter(&mut cluster, TeamId::WORLD, &ranks);
            if !(0..fault_at).all(|_| cluster.step()) {
                break;
            }
            let victim = dice.below(5);
            let mut links = cluster.open_ends();
            links.retain(|&end| {
                let end = &cluster.ends[end];
                end.node == victim && matches!(end.owner, Owner::Fabric(_))
            });
            match links.len() {
                count @ 1.. if cuts => cluster.cut(links[dice.below(count)]),
                _ => cluster.kill_rank(ranks[victim]),
            }
            faults += 1;
            // A rank may have got through the first round, but none gets through another.
            cluster.settle();
            let next = rounds[0].enter(&mut cluster, TeamId::WORLD, &ranks);
            cluster.settle();
            for (index, &rank) in ranks.iter().enumerate() {
                assert!(cluster.verdict(rank).is_some(), "rank {rank} waits on, fault {faults}");
                assert!(
                    cluster.outcome(entered[index]).is_none_or(|it| it.unwrap() == round.expected)
                );
                assert!(cluster.outcome(next[index]).is_none());
            }
        }
    }
    println!("{faults} faults");
    assert!(faults > 400);
}

/// Runs `round` on the world, and returns the most that any node counted.
fn count(cluster: &mut Cluster, round: &Round) -> Counts {
    for daemon in &mut cluster.daemons {
        daemon.counts = Counts { links: daemon.counts.links, ..Counts::default() };
    }
    let entered = round.enter(cluster, TeamId::WORLD, &world(cluster));
    cluster.settle();
    round.check(cluster, &entered);
    let most = |field: fn(&Counts) -> usize| {
        cluster.daemons.iter().map(|daemon| field(&daemon.counts)).max().unwrap()
    };
    let (steps, frames) = (most(|it| it.steps), most(|it| it.frames));
    Counts { steps, frames, bytes: most(|it| it.bytes), links: most(|it| it.links) }
}

#[test]
fn scale_steps_and_links_grow_with_the_logarithm_of_the_nodes() {
    const LONG: usize = 64 << 10;
    for nodes in [2usize, 16, 128, 1000, 1024] {
        let (levels, uneven) = (nodes.ilog2() as usize, usize::from(!nodes.is_power_of_two()));
        let opening = levels + 2 * uneven;
        let mut cluster = Cluster::new(0..nodes, None);
        // While links are being made, frames wait and overtake each other.
        count(&mut cluster, &Round::barrier(RoutineKind::Barrier, nodes));
        let barrier = count(&mut cluster, &Round::barrier(RoutineKind::Barrier, nodes));
        let short = count(&mut cluster, &Round::sum(nodes, 1));
        let long = count(&mut cluster, &Round::sum(nodes, LONG / 8));
        let state = cluster.shard(0).team_bytes();
        println!(
            "| {nodes} | {} | {} | {} | {} | {} | {} | {state} |",
            short.steps, short.frames, long.steps, long.frames, long.bytes, long.links
        );
        assert!(barrier.steps <= opening && short.steps <= opening && short.steps >= levels);
        assert!(long.steps <= 2 * opening + levels, "{} steps", long.steps);
        assert!(long.bytes <= (2 + uneven) * LONG + 256 * opening, "{} bytes", long.bytes);
        assert_eq!(long.links, levels + uneven);
    }
}

#[test]
fn scale_results_hold_at_1024_nodes_under_delays() {
    let mut cluster = Cluster::new((0..1024).chain(0..256), Some(1024));
    let ranks = world(&cluster);
    let odd_ones: Vec<Rank> = ranks.iter().rev().step_by(2).copied().collect();
    cluster.enrol_all(TeamId(1), &odd_ones);
    let in_flight = [
        (TeamId::WORLD, &ranks, Round::sum(ranks.len(), 3)),
        (TeamId(1), &odd_ones, Round::sum(odd_ones.len(), 1100)),
        (TeamId::WORLD, &ranks, Round::broadcast(&ranks, 777, 1100)),
        (TeamId(1), &odd_ones, Round::all_gather(odd_ones.len(), 2)),
    ]
    .map(|(team, ranks, round)| (round.enter(&mut cluster, team, ranks), round));
    cluster.settle();
    in_flight.iter().for_each(|(entered, round)| round.check(&cluster, entered));
}
