//! Daemons of many nodes joined in memory: their connections, the seeded scheduler and the faults.
//!
//! The lifecycles and shards are the daemon's own. Time is virtual: a timer fires once nothing else
//! can happen.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use weft_proto::control::attach::{Answer, Ask, NewTicket, Request};
use weft_proto::control::peer::PeerMessage;
use weft_proto::control::ticket::JobKey;
use weft_proto::shm::mapping;
use weft_proto::wire::team::TeamId;
use weft_proto::{Node, Rank, Roster, VERSION};
use weftd::lifecycle::{Client, ClientId, Event, Memfd, PeerId, Received};
use weftd::shard::Shard;

use crate::daemon::{Daemon, JOB};
use crate::links::{Data, Fabric};
use crate::ranks::{DATA_LEN, Process, Stage};

/// The launcher's connection. A rank's has the rank's number.
pub const LAUNCHER: ClientId = ClientId(u64::MAX);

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

/// Something that can happen next.
#[derive(Clone, Copy)]
pub enum Step {
    /// A rank's request reaches its daemon.
    Request(Rank),
    /// A daemon notices that a client is gone.
    HangUp(ClientId),
    /// A packet reaches this end of a connection.
    Deliver(usize),
    /// A node's worker or engine finishes its next task, or its next one for a link.
    Work {
        node: usize,
        on_link: bool,
    },
    Turn(usize),
}

pub enum Packet {
    Message(PeerMessage),
    Data(Data),
    Closed,
    /// As `Closed`, by the network.
    Cut,
}

/// One end of a connection. The other has the same index but for the lowest bit.
pub struct End {
    pub node: usize,
    pub owner: Owner,
    is_for_link: bool,
    /// Whether nothing reaches it any more.
    is_stalled: bool,
    inbox: VecDeque<Packet>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Lifecycle(PeerId),
    Fabric(Node),
    Closed,
}

pub struct Cluster {
    pub roster: Arc<Roster>,
    pub fabric: Fabric,
    pub daemons: Vec<Daemon>,
    pub processes: Vec<Process>,
    pub home: usize,
    /// What the launcher has been told, the ticket first.
    pub launcher_heard: Vec<Option<Answer>>,
    pub ends: Vec<End>,
    pub possible: VecDeque<Step>,
    pub now: Duration,
    /// Without dice, things happen in the order in which they became possible.
    dice: Option<Dice>,
    /// Lifecycles only pass memfds on, so one stands for all.
    memfd: Arc<OwnedFd>,
}

impl Cluster {
    /// A job whose ranks are about to attach on the given nodes. Its `home` may be one node more.
    pub fn launch(nodes: impl IntoIterator<Item = usize>, home: usize, seed: Option<u64>) -> Self {
        let lends = seed.is_some_and(|seed| seed % 2 == 1);
        Self::begin(if lends { Fabric::Stream } else { Fabric::Frames }, nodes, home, seed, false)
    }

    /// As `launch`, on daemons that can be reloaded and have two addresses each.
    pub fn launch_on(fabric: Fabric, nodes: impl IntoIterator<Item = usize>, seed: u64) -> Self {
        Self::begin(fabric, nodes, 0, Some(seed), true)
    }

    fn begin(
        fabric: Fabric,
        nodes: impl IntoIterator<Item = usize>,
        home: usize,
        seed: Option<u64>,
        survives: bool,
    ) -> Self {
        let roster = Arc::new(Roster::new(nodes.into_iter().map(|it| Node(it as u32))).unwrap());
        let mut cluster = Self {
            daemons: (0..roster.nodes().max(home + 1))
                .map(|node| Daemon::new(node, fabric, survives))
                .collect(),
            processes: (0..roster.size()).map(|_| Process::new(survives)).collect(),
            possible: (0..roster.size() as u32).map(Rank).map(Step::Request).collect(),
            roster,
            fabric,
            home,
            launcher_heard: Vec::new(),
            ends: Vec::new(),
            now: Duration::ZERO,
            dice: seed.map(Dice::new),
            memfd: Arc::new(mapping::sealed_memfd(c"simulated").unwrap()),
        };
        cluster.ask(LAUNCHER, Ask::NewTicket(NewTicket { launcher: true }));
        cluster
    }

    /// A running job with ranks on the given nodes, all of whom have joined the world.
    pub fn new(nodes: impl IntoIterator<Item = usize>, seed: Option<u64>) -> Self {
        let mut cluster = Self::launch(nodes, 0, seed);
        cluster.settle();
        assert!(cluster.processes.iter().all(|process| process.stage == Stage::Running));
        let world: Vec<Rank> = cluster.ranks().collect();
        cluster.enrol_all(TeamId::WORLD, &world);
        cluster.settle();
        cluster
    }

    pub fn shard(&self, node: usize) -> &Shard {
        self.daemons[node].shard.as_ref().unwrap()
    }

    /// Lets one thing happen, and returns false if nothing can.
    pub fn step(&mut self) -> bool {
        if let Some(dice) = self.dice.as_mut().filter(|_| !self.possible.is_empty()) {
            self.possible.swap(0, dice.below(self.possible.len()));
        }
        let Some(step) = self.possible.pop_front() else { return self.fire_timer() };
        let node = match step {
            Step::Request(rank) => self.node_of(ClientId(rank.0.into())),
            Step::HangUp(client) => self.node_of(client),
            Step::Deliver(end) => self.ends[end].node,
            Step::Work { node, .. } | Step::Turn(node) => node,
        };
        if self.daemons[node].is_dead {
            return true;
        }
        match step {
            Step::Request(rank) => self.request(rank),
            Step::HangUp(id) => self.daemons[node].jobs.handle_client_lost(client(id), "ended"),
            Step::Deliver(end) => self.deliver(end),
            Step::Work { on_link, .. } => self.work(node, on_link),
            Step::Turn(_) => self.drive_shard(node, |shard| shard.turn(64 << 10)),
        }
        self.carry_out_actions(node);
        true
    }

    /// Runs until nothing more can happen, and returns how much did.
    pub fn settle(&mut self) -> usize {
        (0..10_000_000).find(|_| !self.step()).expect("the cluster never comes to rest")
    }

    fn fire_timer(&mut self) -> bool {
        let timers = (0..).zip(&self.daemons).flat_map(|(node, it)| {
            it.deadlines.iter().map(move |(&owner, &deadline)| (deadline, node, owner))
        });
        let Some((deadline, node, owner)) = timers.min() else { return false };
        self.now = deadline;
        self.daemons[node].deadlines.remove(&owner);
        self.daemons[node].jobs.handle_event(JOB, owner.map_or(Event::Timeout, Event::LinkTimeout));
        self.carry_out_actions(node);
        true
    }

    fn node_of(&self, client: ClientId) -> usize {
        self.roster.node_of(Rank(client.0 as u32)).map_or(self.home, Node::index)
    }

    fn request(&mut self, rank: Rank) {
        let Some(Some(Answer::Ticket(ticket))) = self.launcher_heard.first() else {
            panic!("the launcher has no ticket")
        };
        if let Some(ask) = self.processes[rank.index()].request(rank, self.roster.size(), ticket) {
            self.ask(ClientId(rank.0.into()), ask);
        }
    }

    fn ask(&mut self, id: ClientId, ask: Ask) {
        let node = self.node_of(id);
        let received = Received {
            request: Request { version: VERSION, ask: Some(ask) },
            memfd: Ok(Memfd {
                fd: self.memfd.clone(),
                len: DATA_LEN.max(weft_proto::shm::queue::LEN),
                lazy: 0,
            }),
            time: SystemTime::UNIX_EPOCH,
            fresh_key: JobKey([7; 16]),
        };
        self.daemons[node].jobs.handle_request(client(id), received);
        self.carry_out_actions(node);
    }

    /// Passes a daemon's answer to a client, which may then have its next request.
    pub fn answer(&mut self, client: ClientId, answer: Option<Answer>) {
        let Some(process) = self.processes.get_mut(client.0 as usize) else {
            return self.launcher_heard.push(answer);
        };
        process.hear(answer);
        if process.stage == Stage::AddingSegment {
            self.possible.push_back(Step::Request(Rank(client.0 as u32)));
        }
    }

    /// Connects two nodes.
    pub fn connect(&mut self, from: usize, peer: PeerId, to: usize, is_for_link: bool) {
        let (end, accepted) = (self.ends.len(), self.daemons[to].jobs.new_peer_id());
        for (node, peer) in [(from, peer), (to, accepted)] {
            self.daemons[node].ends.insert(peer, self.ends.len());
            self.ends.push(End {
                node,
                owner: Owner::Lifecycle(peer),
                is_for_link,
                is_stalled: false,
                inbox: VecDeque::new(),
            });
        }
        if self.daemons[to].is_dead {
            self.close(end ^ 1);
        }
    }

    pub fn transmit(&mut self, from: usize, packet: Packet) {
        // Nothing passes a cut.
        if matches!(self.ends[from ^ 1].inbox.back(), Some(Packet::Cut)) {
            return;
        }
        self.ends[from ^ 1].inbox.push_back(packet);
        self.possible.push_back(Step::Deliver(from ^ 1));
    }

    pub fn close(&mut self, end: usize) {
        if std::mem::replace(&mut self.ends[end].owner, Owner::Closed) != Owner::Closed {
            self.transmit(end, Packet::Closed);
        }
    }

    fn deliver(&mut self, end: usize) {
        let End { node, owner, is_stalled, ref mut inbox, .. } = self.ends[end];
        let (Some(packet), daemon) = (inbox.pop_front(), &mut self.daemons[node]) else { return };
        match (owner, packet) {
            (Owner::Closed, _) => {}
            _ if is_stalled => {}
            (Owner::Lifecycle(peer), Packet::Message(it)) => daemon.jobs.handle_message(peer, it),
            (Owner::Lifecycle(peer), Packet::Closed | Packet::Cut) => {
                daemon.jobs.handle_peer_lost(peer, &io::Error::other("it was closed"), true);
                self.close(end);
            }
            (Owner::Fabric(from), Packet::Data(data)) => self.receive(node, from, data),
            (Owner::Fabric(from), Packet::Closed) => self.lose_link(node, from, false),
            (Owner::Fabric(from), Packet::Cut) => self.lose_link(node, from, true),
            _ => panic!("the two ends of a connection disagree on whether it is a link"),
        }
    }

    pub fn kill_rank(&mut self, rank: Rank) {
        self.processes[rank.index()].stage = Stage::Dead;
        self.possible.push_back(Step::HangUp(ClientId(rank.0.into())));
    }

    /// Kills a daemon, which its ranks do not outlive.
    pub fn kill_daemon(&mut self, node: usize) {
        self.daemons[node].is_dead = true;
        self.daemons[node].deadlines.clear();
        for rank in self.roster.ranks_on(Node(node as u32)) {
            self.processes[rank.index()].stage = Stage::Dead;
        }
        self.daemons[node].ends.clone().into_values().for_each(|end| self.close(end));
    }

    /// Cuts a connection: what is under way is lost, and both ends find it closed.
    pub fn cut(&mut self, end: usize) {
        for end in [end, end ^ 1] {
            self.ends[end ^ 1].inbox.clear();
            self.transmit(end, Packet::Cut);
        }
    }

    /// Tells a node that its connection to the home has stalled, which may be `for_good` or a false alarm.
    pub fn stall_home(&mut self, node: usize, for_good: bool) {
        let Some(peer) = self.daemons[node].watched else { return };
        let end = self.daemons[node].ends[&peer];
        [end, end ^ 1].into_iter().for_each(|end| self.ends[end].is_stalled |= for_good);
        self.daemons[node].jobs.handle_peer_stalled(peer);
        self.carry_out_actions(node);
    }

    /// The open ends of links, and of the connections on which links are being made.
    pub fn link_ends(&self) -> Vec<usize> {
        self.open_ends().into_iter().filter(|&end| self.ends[end].is_for_link).collect()
    }

    /// The ends that are still open.
    pub fn open_ends(&self) -> Vec<usize> {
        (0..self.ends.len()).filter(|&end| self.ends[end].owner != Owner::Closed).collect()
    }
}

fn client(id: ClientId) -> Client {
    Client { id, uid: 1000, pid: id.0 as i32 }
}
