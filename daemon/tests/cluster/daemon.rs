//! A simulated daemon: it carries out its lifecycle's actions as the server does, with queues in
//! place of threads and sockets.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use weft_proto::control::attach::{Answer, Welcome};
use weft_proto::control::peer::PeerMessage;
use weft_proto::{Node, ShardId};
use weftd::lifecycle::{
    Action, ClientId, Config, Event, JobId, LinkId, PeerId, Registry, Task, failure,
};
use weftd::shard::{Capabilities, Fault, Need, Segment, Shard, Transfer};

use crate::network::{Cluster, Owner, Packet, Step};

/// A daemon's first job. A rank that comes after the job's end begins another, which ends at once.
pub const JOB: JobId = JobId(1);

/// What has been counted on a node.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// The longest chain of frames, each sent after the one before had arrived, that ends here.
    pub steps: usize,
    pub frames: usize,
    pub bytes: usize,
    pub links: usize,
}

pub struct Daemon {
    pub jobs: Registry,
    pub shard: Option<Shard>,
    pub counts: Counts,
    pub is_dead: bool,
    pub deadline: Option<Duration>,
    /// The end of each of its connections.
    pub ends: BTreeMap<PeerId, usize>,
    dismissed: BTreeSet<ClientId>,
    /// The slow tasks, and apart from them those for links.
    tasks: [VecDeque<Task>; 2],
    has_failed: bool,
    /// For each node, the end of its link, and the frames that wait for there to be one.
    links: BTreeMap<Node, (Option<usize>, Vec<Packet>)>,
}

impl Daemon {
    pub fn new(node: usize) -> Self {
        let config = Config {
            host: format!("n{node}"),
            address: Some(SocketAddr::from(([127, 0, 0, 1], node as u16 + 1))),
            allow: vec!["127.0.0.0/8".parse().unwrap()],
            fabric: "simulated".into(),
            engines: 1,
            rails: 1,
            attach_timeout: Duration::from_secs(120),
        };
        let (counts, ends, dismissed, tasks, links) = Default::default();
        let jobs = Registry::new(config, Default::default());
        let (shard, deadline, is_dead, has_failed) = (None, None, false, false);
        Self { jobs, shard, counts, is_dead, deadline, ends, dismissed, tasks, has_failed, links }
    }
}

impl Cluster {
    pub fn carry_out_actions(&mut self, node: usize) {
        while let Some(action) = self.daemons[node].jobs.poll_action() {
            match action {
                Action::Answer(client, answer) => self.answer(client, answer),
                Action::Dismiss(client, last) if self.daemons[node].dismissed.insert(client) => {
                    self.answer(client, last);
                }
                Action::Dial(peer, to, _) => _ = self.connect(node, peer, to.port() as usize - 1),
                Action::Send(peer, message) => self.send(node, peer, message),
                Action::Close(peer, last) => {
                    last.into_iter().for_each(|last| self.send(node, peer, last));
                    self.close(self.daemons[node].ends[&peer]);
                }
                Action::Job(JOB, task) => self.carry_out(node, task),
                _ => {}
            }
        }
    }

    fn send(&mut self, node: usize, peer: PeerId, message: PeerMessage) {
        let end = self.daemons[node].ends[&peer];
        if self.ends[end].owner != Owner::Closed {
            self.transmit(end, Packet::Message(message));
        }
    }

    fn carry_out(&mut self, node: usize, task: Task) {
        let daemon = &mut self.daemons[node];
        match task {
            Task::SetTimer(time) => daemon.deadline = time.map(|time| self.now + time),
            Task::Welcome(clients) => {
                for client in clients {
                    self.answer(client, Some(Answer::Welcome(Welcome::default())));
                }
            }
            Task::StartLink(peer, LinkId { node: to, .. }) => {
                let end = daemon.ends[&peer];
                self.ends[end].owner = Owner::Fabric(to);
                let (link, waiting) = daemon.links.entry(to).or_default();
                assert!(link.replace(end).is_none(), "node {node} has two links to node {to}");
                std::mem::take(waiting).into_iter().for_each(|frame| self.transmit(end, frame));
            }
            Task::Retire(_) => assert!(daemon.shard.is_none(), "a shard outlives its job"),
            _ => {
                let on_link = matches!(task, Task::PrepareLink(..));
                daemon.tasks[usize::from(on_link)].push_back(task);
                self.possible.push_back(Step::Work { node, on_link });
            }
        }
    }

    pub fn work(&mut self, node: usize, on_link: bool) {
        let daemon = &mut self.daemons[node];
        let event = match daemon.tasks[usize::from(on_link)].pop_front().unwrap() {
            Task::Prepare(_) if daemon.jobs.get(JOB).is_none() => return,
            Task::Prepare(plan) => {
                assert!(plan.node.index() == node && plan.roster.iter().eq(self.roster.iter()));
                let ranks = self.roster.ranks_on(plan.node).iter();
                let queues = ranks.map(|it| self.processes[it.index()].queue.clone()).collect();
                let shard = Shard::new(plan.roster, plan.node, queues, Capabilities::BASELINE);
                daemon.shard = Some(shard.unwrap());
                Event::Prepared(Ok(()))
            }
            Task::Register(rank, entry) => {
                let memory = self.processes[rank.index()].data.clone();
                let segment = Segment { memory, extent: entry.extent };
                daemon.shard.as_mut().unwrap().add_segment(rank, entry.id, segment).unwrap();
                Event::Registered(rank, Ok(()))
            }
            Task::PrepareLink(peer, ..) => {
                return daemon.jobs.handle_link_end(peer, Ok(Vec::new()));
            }
            Task::StopShards(verdict) => {
                let mut shard = daemon.shard.take().unwrap();
                verdict.inspect(|verdict| shard.end(verdict.status, &verdict.reason));
                let links = std::mem::take(&mut daemon.links);
                links.into_values().filter_map(|(end, _)| end).for_each(|end| self.close(end));
                Event::Stopped
            }
            _ => panic!("simulated ranks ask for nothing else"),
        };
        self.daemons[node].jobs.handle_event(JOB, event);
    }

    /// Gives a node's shard some `work`, as its engine does, and empties its outboxes.
    pub fn drive_shard(
        &mut self,
        node: usize,
        work: impl FnOnce(&mut Shard) -> Result<bool, Fault>,
    ) {
        let Daemon { jobs, shard: Some(shard), counts, has_failed: failed @ false, links, .. } =
            &mut self.daemons[node]
        else {
            return;
        };
        let mut worked = match work(shard) {
            Ok(worked) => worked,
            Err(fault) => {
                *failed = true;
                let event = match fault {
                    Fault::Link { node, cause } => Event::LinkFailed(node, cause),
                    fault => Event::Failed(failure(fault.to_string())),
                };
                return jobs.handle_event(JOB, event);
            }
        };
        while let Some(need) = shard.pop_need() {
            let Need::Link(peer) = need else { continue };
            counts.links += 1;
            jobs.handle_event(JOB, Event::LinkWanted(LinkId { node: peer, shard: ShardId::FIRST }));
        }
        let mut sent = Vec::new();
        while let Some(peer) = shard.pop_filled() {
            while let Some(transfer) = shard.pop_transfer(peer) {
                let Transfer::Frame(frame) = transfer else { panic!("rounds send only frames") };
                counts.frames += 1;
                counts.bytes += frame.records().len();
                let packet = Packet::Frame { frame, steps: counts.steps + 1 };
                match links.entry(peer).or_default() {
                    (Some(end), _) => sent.push((*end, packet)),
                    (None, waiting) => waiting.push(packet),
                }
                worked = true;
            }
        }
        sent.into_iter().for_each(|(end, packet)| self.transmit(end, packet));
        if worked {
            self.possible.push_back(Step::Turn(node));
        }
    }
}
