//! A simulated daemon: it carries out its lifecycle's actions as the server does, with queues in
//! place of threads and sockets.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use weft_proto::control::attach::{Answer, Welcome};
use weft_proto::control::peer::PeerMessage;
use weft_proto::{Node, ShardId};
use weftd::lifecycle::{
    Action, ClientId, Config, Event, JobId, LinkId, Notice, PeerId, PeerRole, Plan, Registry, Task,
};
use weftd::memory::{Mapper, Memory, Origin};
use weftd::shard::{Fault, LinkNews, Need, Segment, Shard};
use weftd::state::{Descriptors, Encoded, providing};

use crate::links::{Fabric, Link, RAILS, Registrations};
use crate::network::{Cluster, Owner, Packet, Step};
use crate::ranks::Pages;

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
    /// The job's own, and those of its links.
    pub deadlines: BTreeMap<Option<LinkId>, Duration>,
    /// The end of each of its connections.
    pub ends: BTreeMap<PeerId, usize>,
    /// Its connection to the home, if that is to be watched for a stall.
    pub watched: Option<PeerId>,
    pub notices: Vec<Notice>,
    pub links: BTreeMap<Node, Link>,
    /// The rail of each end of a link that has been made.
    pub end_rails: BTreeMap<PeerId, usize>,
    pub port_down_until: [Duration; RAILS],
    pub registrations: Registrations,
    dismissed: BTreeSet<ClientId>,
    /// The slow tasks, and apart from them those for links.
    tasks: [VecDeque<Task>; 2],
    has_failed: bool,
}

impl Daemon {
    /// With `has_alternate`, it has a second address.
    pub fn new(node: usize, fabric: Fabric, has_alternate: bool) -> Self {
        let address = |host| SocketAddr::from(([127, 0, 0, host], node as u16 + 1));
        let config = Config {
            host: format!("n{node}"),
            address: Some(address(1)),
            missing_address: None,
            alternates: has_alternate.then(|| address(2).to_string()).into_iter().collect(),
            allow: vec!["127.0.0.0/8".parse().unwrap()],
            fabric: "simulated".into(),
            reconnects: fabric == Fabric::Rdma,
            link_timeout: Duration::from_secs(30),
            engines: 1,
            rails: RAILS,
            attach_timeout: Duration::from_secs(120),
        };
        let (counts, ends, dismissed, tasks, links, deadlines, end_rails) = Default::default();
        let (shard, is_dead, has_failed, watched, notices, port_down_until, registrations) =
            Default::default();
        let jobs = Registry::new(config, Default::default());
        Self {
            jobs,
            shard,
            counts,
            is_dead,
            deadlines,
            ends,
            watched,
            notices,
            links,
            end_rails,
            port_down_until,
            registrations,
            dismissed,
            tasks,
            has_failed,
        }
    }

    fn map(&self, pages: &Pages) -> Arc<Memory> {
        let Some(memfd) = pages.memfd.clone() else { return pages.memory.clone() };
        self.registrations
            .map(Origin { memfd, len: pages.memory.bytes().len(), is_registered: true })
            .unwrap()
    }

    fn set_timer(&mut self, owner: Option<LinkId>, deadline: Option<Duration>) {
        self.deadlines.remove(&owner);
        self.deadlines.extend(deadline.map(|at| (owner, at)));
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
                Action::Dial(peer, to, role) => {
                    self.connect(node, peer, to.port() as usize - 1, role != PeerRole::Home);
                }
                Action::WatchForStall(peer) => self.daemons[node].watched = Some(peer),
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
            Task::SetTimer(time) => daemon.set_timer(None, time.map(|time| self.now + time)),
            Task::SetLinkTimer(link, time) => {
                daemon.set_timer(Some(link), time.map(|time| self.now + time))
            }
            Task::Notify(notice, _) => daemon.notices.push(notice),
            Task::Welcome(clients) => {
                for client in clients {
                    self.answer(client, Some(Answer::Welcome(Welcome::default())));
                }
            }
            Task::StartLink(peer, link, resume) => self.start_link(node, peer, link.node, resume),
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
        let Some(task) = daemon.tasks[usize::from(on_link)].pop_front() else { return };
        let event = match task {
            Task::Prepare(_) if daemon.jobs.get(JOB).is_none() => return,
            Task::Prepare(Plan { layout, .. }) => {
                assert!(layout.node.index() == node && layout.roster.iter().eq(self.roster.iter()));
                let ranks = self.roster.ranks_on(layout.node).iter();
                let queues =
                    ranks.map(|it| daemon.map(&self.processes[it.index()].queue)).collect();
                let shard =
                    Shard::new(layout.roster, layout.node, queues, self.fabric.capabilities());
                daemon.shard = Some(shard.unwrap());
                Event::Prepared(Ok(()))
            }
            Task::Register(rank, entry) => {
                let memory = daemon.map(&self.processes[rank.index()].data);
                let segment = Segment { memory, extent: entry.extent };
                daemon.shard.as_mut().unwrap().add_segment(rank, entry.id, segment).unwrap();
                Event::Registered(rank, Ok(()))
            }
            Task::PrepareLink(peer, request) => return self.prepare_link(node, peer, request),
            Task::StopShards(verdict) => {
                let mut shard = daemon.shard.take().unwrap();
                verdict.inspect(|verdict| shard.end(verdict.status, &verdict.reason));
                self.close_links(node);
                Event::Stopped
            }
            _ => panic!("simulated ranks ask for nothing else"),
        };
        self.daemons[node].jobs.handle_event(JOB, event);
    }

    /// Replaces a node's lifecycles and shard with what is made from their saved state, as the server
    /// does. Its memory is mapped afresh, under new keys.
    pub fn reload(&mut self, node: usize) {
        loop {
            self.daemons[node].jobs.end_suspects();
            self.carry_out_actions(node);
            let Some(queue) = self.daemons[node].tasks.iter().position(|it| !it.is_empty()) else {
                break;
            };
            self.work(node, queue == 1);
        }
        if self.fabric == Fabric::Rdma {
            self.close_links(node);
        }
        let daemon = &mut self.daemons[node];
        let (jobs, shard) = (
            Encoded::new(&daemon.jobs).unwrap(),
            daemon.shard.as_ref().map(|it| Encoded::new(it).unwrap()),
        );
        let inherit = |&fd| {
            // SAFETY: the old lifecycles and the old shard still hold each of them.
            (fd, Arc::new(unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned().unwrap()))
        };
        let mentioned = jobs.descriptors.iter().chain(shard.iter().flat_map(|it| &it.descriptors));
        let descriptors = Descriptors(Rc::new(mentioned.map(inherit).collect()));
        let registrations = Registrations::default();
        daemon.registrations = registrations.clone();
        let mapper = Mapper::new(move |origin| registrations.map(origin));
        providing(descriptors, || {
            daemon.jobs =
                Registry::restore(&jobs, daemon.jobs.config().clone(), Default::default()).unwrap();
            let (roster, limits) = (self.roster.clone(), self.fabric.capabilities());
            daemon.shard =
                shard.map(|it| Shard::restore(&it, roster, limits, None, mapper).unwrap());
        });
        daemon.jobs.resume();
        self.possible.push_back(Step::Turn(node));
        self.carry_out_actions(node);
    }

    /// Gives a node's shard some `work`, as its engine does, and empties its outboxes.
    pub fn drive_shard(
        &mut self,
        node: usize,
        work: impl FnOnce(&mut Shard) -> Result<bool, Fault>,
    ) {
        let Daemon { jobs, shard: Some(shard), counts, has_failed: failed @ false, .. } =
            &mut self.daemons[node]
        else {
            return;
        };
        let mut worked = match work(shard) {
            Ok(worked) => worked,
            Err(fault) => {
                *failed = true;
                return jobs.handle_event(JOB, Event::Fault(fault));
            }
        };
        while let Some(need) = shard.pop_need() {
            let Need::Link(node, news @ LinkNews::Wanted) = need else { continue };
            counts.links += 1;
            jobs.handle_event(JOB, Event::Link(LinkId { node, shard: ShardId::FIRST }, news));
        }
        for peer in std::iter::from_fn(|| shard.pop_filled()).collect::<Vec<_>>() {
            worked |= self.send_transfers(node, peer);
        }
        if worked {
            self.possible.push_back(Step::Turn(node));
        }
    }
}
