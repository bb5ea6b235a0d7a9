//! A job that does one of each operation, with a reload or a broken link at every step of its life.

use std::time::Duration;

use bytemuck::{Zeroable, bytes_of, cast_slice};
use weft_proto::kernels::accumulate::Element;
use weft_proto::kernels::atomic::{Op, Operation, Word};
use weft_proto::wire::record::{
    Accumulate, Atomic, AtomicWord, Bulk, BulkOrigin, BulkTarget, Describe, Fetch, Location,
    Message, Patch, Ping, Put, Read, ReplyTo, ShapeBase, Write,
};
use weft_proto::wire::team::TeamId;
use weft_proto::{Node, Rank};
use weftd::lifecycle::Notice;

use crate::links::{Fabric, RAILS};
use crate::network::{Cluster, Dice, Step};
use crate::ranks::{DATA, Entered, Stage};
use crate::rounds::Round;

// Places in each rank's data segment, above those that rounds take.
const SIGNAL: u64 = 1 << 20;
const COUNTER: u64 = SIGNAL + 8;
const SUM: u64 = COUNTER + 8;
const SOURCE: u64 = SUM + 8;
const PUT: u64 = SOURCE + LEN as u64;
const GOT: u64 = PUT + LEN as u64;
const LEN: usize = 64;
/// What the target of a put stores over it once it has the signal.
const OWN_STORE: [u8; LEN] = [0xee; LEN];
const FETCH_TOKEN: u32 = 1;

/// A rank's progress. It works on the next rank, which is on another node.
#[derive(Default)]
struct Script {
    step: usize,
    awaited: usize,
    fetched: Vec<u64>,
    has_signal: bool,
    sum: Option<Entered>,
}

struct Job {
    cluster: Cluster,
    scripts: Vec<Script>,
    sum: Round,
}

fn at(offset: u64) -> Location {
    Location::at(DATA, offset)
}

fn pattern(rank: Rank) -> [u8; LEN] {
    [rank.0 as u8 + 1; LEN]
}

impl Job {
    fn new(nodes: &[usize], fabric: Fabric, seed: u64) -> Self {
        let cluster = Cluster::launch_on(fabric, nodes.iter().copied(), seed);
        cluster.ranks().for_each(|rank| cluster.write(rank, SOURCE, &pattern(rank)));
        let scripts = nodes.iter().map(|_| Script::default()).collect();
        // Too long for one record.
        Self { cluster, scripts, sum: Round::sum(nodes.len(), 2000) }
    }

    fn neighbour(&self, rank: Rank, distance: usize) -> Rank {
        Rank(((rank.index() + distance) % self.scripts.len()) as u32)
    }

    fn step(&mut self) -> bool {
        // A rank cannot name a segment before it exists.
        if self
            .cluster
            .processes
            .iter()
            .all(|it| !matches!(it.stage, Stage::Attaching | Stage::AddingSegment))
        {
            self.cluster.ranks().for_each(|rank| self.advance(rank));
        }
        self.cluster.step()
    }

    fn advance(&mut self, rank: Rank) {
        let (next, previous) =
            (self.neighbour(rank, 1), self.neighbour(rank, self.scripts.len() - 1));
        let Self { cluster, scripts, sum } = self;
        let (script, reply) = (&mut scripts[rank.index()], ReplyTo { rank, token: 0 });
        for (token, data) in cluster.take_answers(rank) {
            script.awaited = script.awaited.checked_sub(1).expect("a request was answered twice");
            script.fetched.extend(
                (token == FETCH_TOKEN.into()).then(|| bytemuck::pod_read_unaligned::<u64>(&data)),
            );
        }
        if !script.has_signal && cluster.read(rank, SIGNAL, 8) != [0; 8] {
            assert_eq!(
                cluster.read(rank, PUT, LEN),
                pattern(previous),
                "the signal passed its data"
            );
            cluster.write(rank, PUT, &OWN_STORE);
            script.has_signal = true;
        }
        match script.step {
            _ if script.awaited > 0 => return,
            0 => {
                cluster.enrol(TeamId::WORLD, &cluster.ranks().collect::<Vec<_>>(), |member| {
                    member == rank
                });
                cluster.submit_to(rank, next, Describe { segment: at(0), reply }, &[]);
                script.awaited = 2;
            }
            1 => script.awaited = operate(cluster, rank, next),
            2 => {
                script.sum = Some(cluster.enter(
                    TeamId::WORLD,
                    rank.index(),
                    rank,
                    &sum.shares[rank.index()],
                ))
            }
            3 if cluster.outcome(script.sum.unwrap()).is_some() => {
                cluster.processes[rank.index()].stage = Stage::Leaving;
                cluster.possible.push_back(Step::Request(rank));
            }
            _ => return,
        }
        script.step += 1;
        self.advance(rank);
    }

    /// Runs to the end, and holds each rank's memory against that of a serial run.
    fn finish(&mut self, case: &str) {
        assert!((0..100_000).any(|_| !self.step()), "{case}: the cluster never comes to rest");
        for rank in self.cluster.ranks() {
            let (next, previous) =
                (self.neighbour(rank, 1), self.neighbour(rank, self.scripts.len() - 1));
            let (cluster, script) = (&mut self.cluster, &self.scripts[rank.index()]);
            assert_eq!(cluster.processes[rank.index()].stage, Stage::Left, "{case}");
            assert_eq!(cluster.read(rank, SIGNAL, 24), cast_slice::<u64, u8>(&[1, 2, 7]), "{case}");
            assert_eq!(script.fetched, [0, 1], "{case}");
            assert_eq!(cluster.read(rank, PUT, LEN), OWN_STORE, "{case}: a write was repeated");
            if cluster.fabric == Fabric::Rdma {
                assert_eq!(cluster.read(rank, GOT, LEN), pattern(next), "{case}");
            }
            assert_eq!(cluster.take_messages(rank), [(previous, 0), (previous, 1)], "{case}");
            self.sum.check(cluster, &[script.sum.unwrap()]);
        }
        for daemon in &mut self.cluster.daemons {
            assert_eq!(daemon.jobs.iter().len(), 0, "{case}: a job is left");
            assert_eq!(
                daemon.jobs.usage().list(|_| true).users,
                [],
                "{case}: a quota is still charged"
            );
        }
        assert_eq!(self.cluster.open_ends(), [], "{case}: connections are left");
    }

    fn notices(&self) -> Vec<Notice> {
        self.cluster.daemons.iter().flat_map(|daemon| daemon.notices.clone()).collect()
    }
}

/// Starts the operations of `rank` on `next`, and returns how many answers they give.
fn operate(cluster: &mut Cluster, rank: Rank, next: Rank) -> usize {
    let (reply, is_rdma) = (ReplyTo { rank, token: 0 }, cluster.fabric == Fabric::Rdma);
    let add =
        |offset| AtomicWord::new(at(offset), Operation { op: Op::Add, word: u64::TYPE }.code());
    let bulk = |local, remote| Bulk {
        target: BulkTarget::new(at(remote), 0),
        origin: BulkOrigin::new(at(local), LEN as u32),
        reply,
    };
    if is_rdma {
        cluster.submit_to(rank, next, Read { bulk: bulk(GOT, SOURCE) }, &[]);
        cluster.submit_to(rank, next, Write { bulk: bulk(SOURCE, PUT) }, &[]);
    } else {
        cluster.submit_to(rank, next, Put { to: at(PUT) }, &pattern(rank));
    }
    cluster.submit_to(rank, next, Atomic { word: add(SIGNAL), operand: 1 }, &[]);
    for handler in 0..2 {
        let reply = ReplyTo { rank, token: FETCH_TOKEN };
        cluster.submit_to(
            rank,
            next,
            Fetch { word: add(COUNTER), operand: 1, expected: 0, reply },
            &[],
        );
        // So long that each takes a frame of its own.
        cluster.submit_to(
            rank,
            next,
            Message { source: rank, handler, ..Message::zeroed() },
            &[0; 9000],
        );
    }
    let to = Patch { base: ShapeBase::new(at(SUM), 0), block: 8, skip: 0 };
    let (element, scale) = (Element::I64 as u64, bytemuck::cast([1u64, 0]));
    cluster.submit_to(rank, next, Accumulate { to, element, scale, reply }, bytes_of(&7u64));
    cluster.submit_to(rank, next, Ping { reply }, &[]);
    4 + 2 * usize::from(is_rdma)
}

/// Has `event` strike at each step of each job, and returns the notices that the daemons gave.
fn at_every_step(fabric: Fabric, event: impl Fn(&mut Job, &mut Dice)) -> Vec<Notice> {
    let (mut events, mut notices) = (0, Vec::new());
    for (nodes, seed) in [(&[0, 1][..], 0), (&[0, 1], 1), (&[0, 1, 2], 2), (&[0, 1, 0, 1], 3)] {
        for step in 0.. {
            let mut job = Job::new(nodes, fabric, seed);
            if !(0..step).all(|_| job.step()) {
                break;
            }
            events += 1;
            event(&mut job, &mut Dice::new(events));
            job.finish(&format!("{fabric:?} on {nodes:?}, seed {seed}, step {step}"));
            notices.extend(job.notices());
        }
    }
    println!("{events} events on {fabric:?}");
    assert!(events > 300);
    notices
}

fn reload(job: &mut Job, dice: &mut Dice) {
    job.cluster.reload(dice.below(job.cluster.daemons.len()));
}

/// Cuts a link, or a connection on which one is being made.
fn cut(job: &mut Job, dice: &mut Dice) {
    if let ends @ [_, ..] = &job.cluster.link_ends()[..] {
        job.cluster.cut(ends[dice.below(ends.len())]);
    }
}

fn flap(job: &mut Job, dice: &mut Dice, rails: std::ops::Range<usize>) {
    let node = dice.below(job.cluster.daemons.len());
    rails.for_each(|rail| job.cluster.take_port_down(node, rail, Duration::from_secs(5)));
}

#[test]
fn a_reload_at_any_step_leaves_each_operation_done_exactly_once() {
    assert_eq!(at_every_step(Fabric::Stream, reload), []);
    assert!(at_every_step(Fabric::Rdma, reload).contains(&Notice::LinkUp { has_moved: false }));
}

#[test]
fn a_cut_link_at_any_step_leaves_each_operation_done_exactly_once() {
    assert!(at_every_step(Fabric::Rdma, cut).contains(&Notice::LinkDown));
}

#[test]
fn the_loss_of_one_rail_or_of_all_at_any_step_is_outlasted() {
    let moved = at_every_step(Fabric::Rdma, |job, dice| flap(job, dice, 0..1));
    assert!(moved.contains(&Notice::LinkUp { has_moved: true }));
    at_every_step(Fabric::Rdma, |job, dice| flap(job, dice, 0..RAILS));
}

#[test]
fn more_reloads_and_cuts_may_strike_while_a_link_is_made_again() {
    at_every_step(Fabric::Rdma, |job, dice| {
        for _ in 0..6 {
            [reload, cut][dice.below(2)](job, dice);
            (0..dice.below(14)).for_each(|_| _ = job.step());
        }
    });
}

#[test]
fn a_connection_to_the_home_may_stall_at_any_step_once_the_ranks_are_placed() {
    let notices = at_every_step(Fabric::Stream, |job, dice| {
        for _ in 0..=dice.below(2) {
            job.cluster.stall_home(1, dice.below(2) == 0);
            (0..dice.below(6)).for_each(|_| _ = job.step());
        }
    });
    assert!(notices.contains(&Notice::HomeMoved));
}

/// Two nodes with a link that works.
fn linked() -> Cluster {
    let mut cluster = Cluster::launch_on(Fabric::Rdma, [0, 1], 0);
    cluster.settle();
    ping(&mut cluster);
    cluster.settle();
    cluster
}

fn ping(cluster: &mut Cluster) {
    cluster.submit_to(Rank(0), Rank(1), Ping { reply: ReplyTo { rank: Rank(0), token: 0 } }, &[]);
}

#[test]
fn a_link_moves_to_the_rail_that_is_left_and_returns() {
    let mut cluster = linked();
    cluster.take_port_down(1, 0, Duration::from_secs(100));
    ping(&mut cluster);
    let mut answers = 0;
    while answers < 2 {
        assert!(cluster.step());
        answers += cluster.take_answers(Rank(0)).len();
    }
    assert!(cluster.now < Duration::from_secs(1), "it took {:?}", cluster.now);
    cluster.settle();
    let moved = Notice::LinkUp { has_moved: true };
    assert_eq!(cluster.daemons[0].notices, [Notice::LinkDown, moved, moved]);
    assert!((100..=170).contains(&cluster.now.as_secs()), "it returned after {:?}", cluster.now);
}

#[test]
fn an_outage_beyond_the_link_timeout_ends_the_job_with_its_cause() {
    let mut cluster = linked();
    (0..RAILS).for_each(|rail| cluster.take_port_down(1, rail, Duration::from_secs(100)));
    cluster.settle();
    let verdict = cluster.verdict(Rank(0)).unwrap();
    assert!(verdict.contains("is down; it was down for 30s (`link-timeout`)"), "{verdict}");
    assert!((30..33).contains(&cluster.now.as_secs()), "it ended after {:?}", cluster.now);
}

#[test]
fn a_death_during_an_outage_is_reported_at_once() {
    let mut cluster = linked();
    cluster.stop_link(0, Node(1), Some("it was cut".into()));
    cluster.carry_out_actions(0);
    cluster.kill_daemon(1);
    cluster.settle();
    assert!(cluster.verdict(Rank(0)).unwrap().contains("lost the daemon") && cluster.now.is_zero());
}
