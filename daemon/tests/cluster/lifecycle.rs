//! A job's whole life, from its ticket to its end, with a death or a cut at every step.

use weft_proto::Rank;
use weft_proto::control::attach::Answer;
use weft_proto::wire::team::TeamId;

use crate::network::{Cluster, Dice, LAUNCHER, Step};
use crate::ranks::{Entered, Stage};
use crate::rounds::Round;

/// The node of each rank, and the home: alone, among the nodes, and with no rank of its own.
const JOBS: [(&[usize], usize); 4] =
    [(&[0, 0], 0), (&[0, 1, 2, 1], 0), (&[0, 1, 2, 3], 2), (&[0, 1, 0], 2)];
const SEEDS: u64 = 4;

/// A job in which each rank takes part in one sum, and then leaves.
struct Life {
    cluster: Cluster,
    sum: Round,
    entered: Vec<Option<Entered>>,
}

impl Life {
    fn new((nodes, home): (&[usize], usize), seed: u64) -> Self {
        let cluster = Cluster::launch(nodes.iter().copied(), home, Some(seed));
        Self { cluster, sum: Round::sum(nodes.len(), 2), entered: vec![None; nodes.len()] }
    }

    fn step(&mut self) -> bool {
        let Self { cluster, sum, entered } = self;
        let world: Vec<Rank> = cluster.ranks().collect();
        for (index, &rank) in world.iter().enumerate() {
            match entered[index] {
                _ if cluster.processes[index].stage != Stage::Running => {}
                None => {
                    cluster.enrol(TeamId::WORLD, &world, |member| member == rank);
                    let share = &sum.shares[index];
                    entered[index] = Some(cluster.enter(TeamId::WORLD, index, rank, share));
                }
                Some(entered) => {
                    let Some(result) = cluster.outcome(entered) else { continue };
                    assert_eq!(result.as_ref(), Ok(&sum.expected));
                    cluster.processes[index].stage = Stage::Leaving;
                    cluster.possible.push_back(Step::Request(rank));
                }
            }
        }
        cluster.step()
    }

    /// Runs to the end, after which nothing may be left. Returns the reasons that ranks were given.
    fn finish(&mut self) -> Vec<String> {
        assert!((0..100_000).any(|_| !self.step()), "the cluster never comes to rest");
        let cluster = &mut self.cluster;
        let reason = |stage: &Stage| match stage {
            Stage::Ended(reason) => Some(reason.clone()),
            Stage::Left | Stage::Dead => None,
            _ => panic!("a rank is still {stage:?}"),
        };
        let reasons = cluster.processes.iter().filter_map(|it| reason(&it.stage)).collect();
        // A home that no rank has reached keeps the ticket for as long as the launcher lives.
        if cluster.daemons[cluster.home].jobs.iter().any(|job| job.size == 0) {
            cluster.possible.push_back(Step::HangUp(LAUNCHER));
            cluster.settle();
        }
        for daemon in cluster.daemons.iter_mut().filter(|daemon| !daemon.is_dead) {
            assert_eq!(daemon.jobs.iter().len(), 0, "a job is left");
            assert_eq!(daemon.jobs.usage().list(|_| true).users, [], "a quota is still charged");
        }
        assert_eq!(cluster.open_ends(), [], "connections are left");
        reasons
    }
}

/// Has `fault` strike at each step of each job. It returns what every reason must then mention.
fn at_every_step(one_verdict: bool, fault: impl Fn(&mut Cluster, &mut Dice) -> Vec<String>) {
    let (mut faults, mut told) = (0, 0);
    for (job, seed) in JOBS.into_iter().flat_map(|job| (0..SEEDS).map(move |seed| (job, seed))) {
        for step in 0.. {
            let mut life = Life::new(job, seed);
            if !(0..step).all(|_| life.step()) {
                break;
            }
            faults += 1;
            let causes = fault(&mut life.cluster, &mut Dice::new(faults));
            let mut reasons = life.finish();
            let case = format!("{job:?}, seed {seed}, step {step}: {reasons:?}");
            let names_cause = |reason: &String| causes.iter().any(|cause| reason.contains(cause));
            assert!(reasons.iter().all(names_cause), "none of {causes:?} in {case}");
            reasons.dedup();
            assert!(!one_verdict || reasons.len() <= 1, "{case}");
            told += u64::from(!reasons.is_empty());
        }
    }
    println!("{faults} faults, of which {told} ended a rank");
    assert!(faults > 1000 && told > faults / 2);
}

#[test]
fn without_a_fault_every_order_of_events_ends_in_good_order() {
    for (job, seed) in JOBS.into_iter().flat_map(|job| (0..100).map(move |seed| (job, seed))) {
        let mut life = Life::new(job, seed);
        assert_eq!(life.finish(), [""; 0], "{job:?}, seed {seed}");
        let heard = &life.cluster.launcher_heard;
        assert!(matches!(heard[1..], [Some(Answer::Welcome(_)), None]), "seed {seed}: {heard:?}");
        assert!(life.cluster.now.is_zero(), "seed {seed}: it waited for a timer");
    }
}

#[test]
fn a_rank_that_dies_at_any_step_is_named_alike_to_all_the_others() {
    at_every_step(true, |cluster, dice| {
        let rank = Rank(dice.below(cluster.roster.size()) as u32);
        cluster.kill_rank(rank);
        vec![format!("rank {rank} (process {rank} on"), format!("rank {rank} did not attach")]
    });
}

#[test]
fn a_launcher_that_dies_at_any_step_is_named_alike_to_all_ranks() {
    at_every_step(true, |cluster, _| {
        cluster.possible.push_back(Step::HangUp(LAUNCHER));
        vec!["the launcher".into()]
    });
}

#[test]
fn a_daemon_that_dies_at_any_step_is_named_to_all_ranks_elsewhere() {
    at_every_step(false, |cluster, dice| {
        let node = dice.below(cluster.daemons.len());
        cluster.kill_daemon(node);
        vec![format!("daemon at 127.0.0.1:{}", node + 1), "did not attach".into()]
    });
}

#[test]
fn a_cut_at_any_step_leaves_no_rank_waiting() {
    at_every_step(false, |cluster, dice| {
        if let ends @ [_, ..] = &cluster.open_ends()[..] {
            cluster.cut(ends[dice.below(ends.len())]);
        }
        vec!["it was closed".into(), "did not attach".into()]
    });
}
