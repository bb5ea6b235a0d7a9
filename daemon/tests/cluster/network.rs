//! Jobs of many nodes joined in memory, with ranks that submit rounds as a client does.
//!
//! The jobs are the daemon's own. This file stands in for the fabric, and for what the control
//! thread does on a fault: it ends the job on that node, which closes its links.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytemuck::{Zeroable, bytes_of, cast_slice, pod_read_unaligned};
use weft_proto::shm::mapping::{self, Mapping};
use weft_proto::shm::queue::{self, Queue, Reader, Writer};
use weft_proto::wire::collective::{
    Enter, JoinTeam, LeaveTeam, MAX_INLINE, Mismatch, Mode, Outcome, Signature,
};
use weft_proto::wire::record::{Body, Done, Extent, Header, Location, ReplyTo};
use weft_proto::wire::team::{TeamId, TeamMap};
use weft_proto::{Node, Rank, Roster, SegmentId};
use weftd::memory::Memory;
use weftd::shard::{Capabilities, Fault, Frame, Need, Segment, Shard, Transfer};

/// The segment of each rank that holds long parts and results.
const DATA: SegmentId = SegmentId(1);
const DATA_LEN: usize = 4 << 20;

/// A seeded source of numbers.
pub struct Dice(pub TeamId);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(TeamId(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.derive(0);
        self.0.0 as usize % bound
    }
}

/// A member's share in a round.
#[derive(Clone)]
pub struct Share {
    pub signature: Signature,
    pub mode: Mode,
    pub holder: Rank,
    pub len: usize,
    pub part_at: usize,
    pub part: Vec<u8>,
    pub continues: bool,
}

/// A round that a rank has entered.
#[derive(Clone, Copy)]
pub struct Entered {
    rank: Rank,
    outcome_at: usize,
    result_at: usize,
    len: usize,
}

/// What has been counted on a node.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// The longest chain of frames, each sent after the one before had arrived, that ends here.
    pub steps: usize,
    pub frames: usize,
    pub bytes: usize,
    pub links: usize,
}

struct Process {
    queue: Arc<Memory>,
    data: Arc<Memory>,
    data_used: usize,
    commands: Writer,
    answers: Reader,
}

pub struct Daemon {
    pub job: Shard,
    pub counts: Counts,
    peers: BTreeSet<usize>,
    ended: bool,
}

enum Packet {
    Frame { frame: Frame, steps: usize },
    Closed,
}

pub struct Cluster {
    pub roster: Arc<Roster>,
    pub daemons: Vec<Daemon>,
    processes: Vec<Process>,
    wires: BTreeMap<(usize, usize), VecDeque<Packet>>,
    /// What can happen next: a delivery from one node to another, or a node's turn if they are equal.
    possible: VecDeque<(usize, usize)>,
    /// Without dice, things happen in the order in which they became possible.
    dice: Option<Dice>,
}

fn memory(len: usize) -> Arc<Memory> {
    let fd = mapping::sealed_memfd(c"simulated").unwrap();
    mapping::grow(&fd, len).unwrap();
    Arc::new(Memory::unregistered(Mapping::new(&fd).unwrap()))
}

impl Cluster {
    /// A job with ranks on the given nodes, all of whom have joined the world.
    pub fn new(nodes: impl IntoIterator<Item = usize>, seed: Option<u64>) -> Self {
        let roster = Arc::new(Roster::new(nodes.into_iter().map(|it| Node(it as u32))).unwrap());
        let process = |_| Process {
            queue: memory(queue::LEN),
            data: memory(DATA_LEN),
            data_used: 0,
            commands: Writer::new(queue::COMMANDS),
            answers: Reader::new(queue::ANSWERS),
        };
        let processes: Vec<Process> = (0..roster.size()).map(process).collect();
        let daemon = |node| {
            let ranks = roster.ranks_on(node);
            let queues = ranks.iter().map(|rank| processes[rank.index()].queue.clone()).collect();
            let mut job = Shard::new(roster.clone(), node, queues, Capabilities::BASELINE).unwrap();
            for &rank in ranks {
                let memory = processes[rank.index()].data.clone();
                let extent = Extent { owner_address: 0, len: DATA_LEN as u64 };
                job.add_segment(rank, DATA, Segment { memory, extent }).unwrap();
            }
            Daemon { job, counts: Counts::default(), peers: BTreeSet::new(), ended: false }
        };
        let daemons = (0..roster.nodes() as u32).map(Node).map(daemon).collect();
        let (wires, possible) = Default::default();
        let dice = seed.map(Dice::new);
        let mut cluster = Self { roster, daemons, processes, wires, possible, dice };
        let world: Vec<Rank> = cluster.ranks().collect();
        cluster.enrol_all(TeamId::WORLD, &world);
        cluster.settle();
        cluster
    }

    pub fn ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.roster.size() as u32).map(Rank)
    }

    /// Seats the members of a team. A rank that appears again does so with its next endpoint.
    pub fn enrol_all(&mut self, team: TeamId, ranks: &[Rank]) {
        let mut endpoints = BTreeMap::new();
        let member = |&rank| {
            let endpoint = *endpoints.entry(rank).and_modify(|it| *it += 1).or_insert(0);
            weft_proto::wire::team::Member { rank, endpoint }
        };
        let map: TeamMap = ranks.iter().map(member).collect();
        for (index, &rank) in (0..).zip(ranks) {
            let (reply, runs) = (ReplyTo { rank, token: 0 }, map.runs().len() as u32);
            let enrol = JoinTeam { team, index, first_run: 0, runs, reply };
            self.submit(rank, enrol, cast_slice(map.runs()));
        }
    }

    pub fn resign_all(&mut self, team: TeamId, ranks: &[Rank]) {
        for (index, &rank) in (0..).zip(ranks) {
            self.submit(rank, LeaveTeam { team, index }, &[]);
        }
    }

    pub fn enter(&mut self, team: TeamId, index: usize, rank: Rank, share: &Share) -> Entered {
        let &Share { signature, mode, holder, len, part_at, ref part, .. } = share;
        let (process, long) = (&mut self.processes[rank.index()], len > MAX_INLINE);
        let has_dest = long || index % 2 == 1;
        let [source, dest, outcome] = [part.len(), len, Outcome::room(len)].map(|len| {
            let offset = process.data_used as u64;
            process.data_used += len.next_multiple_of(8);
            Location::at(DATA, offset)
        });
        process.data.bytes().write(source.offset as usize, part);
        process.data.bytes().write(dest.offset as usize, &vec![0xa5; len]);
        let enter = Enter {
            team,
            index: index as u32,
            mode: mode as u16,
            continues: share.continues.into(),
            holder,
            len: len as u32,
            part_at: part_at as u32,
            part_len: part.len() as u32,
            source,
            dest: if has_dest { dest } else { Location::zeroed() },
            signature,
            outcome,
        };
        self.submit(rank, enter, if long { &[] } else { part });
        let outcome_at = outcome.offset as usize;
        let result_at = if has_dest { dest.offset as usize } else { outcome_at + Outcome::DATA_AT };
        Entered { rank, outcome_at, result_at, len }
    }

    pub fn submit<B: Body>(&mut self, rank: Rank, body: B, tail: &[u8]) {
        let Process { queue, commands, .. } = &mut self.processes[rank.index()];
        let ring = Queue::new(queue.bytes()).unwrap().commands();
        assert!(commands.copy_in(
            ring,
            Header::new::<B>(rank, tail.len()),
            &[bytes_of(&body), tail]
        ));
        let node = self.roster.node_of(rank).unwrap().index();
        self.possible.push_back((node, node));
    }

    /// Takes the answers that `rank` has had.
    pub fn answers(&mut self, rank: Rank) -> Vec<String> {
        let Process { queue, answers, .. } = &mut self.processes[rank.index()];
        let (ring, mut texts) = (Queue::new(queue.bytes()).unwrap().answers(), Vec::new());
        while let Some(next) = answers.peek(ring).unwrap() {
            let mut room = vec![0; next.header.stride()];
            let (_, data) = answers.copy_out(next, &mut room).decode::<Done>().unwrap();
            texts.push(String::from_utf8_lossy(data).into());
        }
        answers.release(ring);
        texts
    }

    /// The result of a round, or the text of its dispute, if it is over.
    pub fn outcome(&self, entered: Entered) -> Option<Result<Vec<u8>, String>> {
        let Entered { rank, outcome_at, result_at, len } = entered;
        let read = |at, len| {
            let mut bytes = vec![0; len];
            self.processes[rank.index()].data.bytes().read(at, &mut bytes);
            bytes
        };
        match Outcome::from_code(pod_read_unaligned(&read(outcome_at, 8))).unwrap() {
            Outcome::Pending => None,
            Outcome::Agreed => Some(Ok(read(result_at, len))),
            Outcome::Mismatched => {
                let dispute = read(outcome_at + Outcome::DATA_AT, size_of::<Mismatch>());
                Some(Err(pod_read_unaligned::<Mismatch>(&dispute).to_string()))
            }
            Outcome::Void => Some(Err("void".into())),
        }
    }

    /// Why `rank` has been told that its job is over.
    pub fn verdict(&self, rank: Rank) -> Option<String> {
        let queue = Queue::new(self.processes[rank.index()].queue.bytes()).unwrap();
        queue.control().verdict.0.read().map(|(_, reason)| reason)
    }

    /// Lets one thing happen, and returns false if nothing can.
    pub fn step(&mut self) -> bool {
        if let Some(dice) = self.dice.as_mut().filter(|_| !self.possible.is_empty()) {
            self.possible.swap(0, dice.below(self.possible.len()));
        }
        let Some((from, to)) = self.possible.pop_front() else { return false };
        let packet = self.wires.get_mut(&(from, to)).and_then(VecDeque::pop_front);
        let daemon = &mut self.daemons[to];
        let worked = match packet {
            _ if daemon.ended => return true,
            None => daemon.job.turn(64 << 10),
            Some(Packet::Frame { frame, steps }) => {
                daemon.counts.steps = daemon.counts.steps.max(steps);
                daemon.job.receive(Node(from as u32), frame.records()).map(|()| true)
            }
            Some(Packet::Closed) => {
                Err(Fault::Link { node: Node(from as u32), cause: "it was closed".into() })
            }
        };
        match worked {
            Ok(worked) if self.send(to) || worked => self.possible.push_back((to, to)),
            Ok(_) => {}
            Err(fault) => self.end(to, &fault.to_string()),
        }
        true
    }

    /// Runs until nothing more can happen, and returns how much did.
    pub fn settle(&mut self) -> usize {
        (0..10_000_000).find(|_| !self.step()).expect("the cluster never comes to rest")
    }

    /// Ends the job on `node`, as when a rank dies there. What it has not yet sent is lost.
    pub fn end(&mut self, node: usize, reason: &str) {
        self.daemons[node].ended = true;
        self.daemons[node].job.end(1, reason);
        for peer in self.daemons[node].peers.clone() {
            self.transmit(node, peer, Packet::Closed);
        }
    }

    /// Cuts a link: what is under way is lost, and both ends find it closed.
    pub fn cut(&mut self, one: usize, other: usize) {
        for (from, to) in [(one, other), (other, one)] {
            self.wires.remove(&(from, to));
            self.transmit(from, to, Packet::Closed);
        }
    }

    /// The nodes that `node` has links to.
    pub fn peers(&self, node: usize) -> Vec<usize> {
        self.daemons[node].peers.iter().copied().collect()
    }

    /// Empties the outboxes of `node`, and returns whether they held anything.
    fn send(&mut self, node: usize) -> bool {
        while let Some(need) = self.daemons[node].job.pop_need() {
            let Need::Link(peer) = need else { continue };
            self.daemons[node].counts.links += 1;
            self.daemons[node].peers.insert(peer.index());
            self.daemons[peer.index()].peers.insert(node);
            if self.daemons[peer.index()].ended {
                self.transmit(peer.index(), node, Packet::Closed);
            }
        }
        let mut sent = false;
        while let Some(peer) = self.daemons[node].job.pop_filled() {
            while let Some(transfer) = self.daemons[node].job.pop_transfer(peer) {
                let Transfer::Frame(frame) = transfer else { panic!("rounds send only frames") };
                let counts = &mut self.daemons[node].counts;
                counts.frames += 1;
                counts.bytes += frame.records().len();
                let steps = counts.steps + 1;
                self.transmit(node, peer.index(), Packet::Frame { frame, steps });
                sent = true;
            }
        }
        sent
    }

    fn transmit(&mut self, from: usize, to: usize, packet: Packet) {
        self.wires.entry((from, to)).or_default().push_back(packet);
        self.possible.push_back((from, to));
    }
}
