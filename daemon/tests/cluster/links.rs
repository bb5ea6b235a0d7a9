//! The simulated fabrics: streams that lend pages or not, and NICs whose links reconnect.
//!
//! A NIC checks each key against what is registered now on that rail, so a stale one is caught.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use weft_proto::control::peer::Resume;
use weft_proto::shm::mapping::Shared;
use weft_proto::{Address, Node, ShardId};
use weftd::lifecycle::{EndRequest, Event, LinkEnd, LinkId, PeerId};
use weftd::memory::{Keys, Memory, Origin, Region};
use weftd::shard::{Capabilities, Fault, LinkNews, RemoteKey, Transfer};

use crate::daemon::JOB;
use crate::network::{Cluster, Owner, Packet};

pub const RAILS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fabric {
    /// A stream that carries nothing but frames.
    Frames,
    Stream,
    Rdma,
}

impl Fabric {
    pub fn capabilities(self) -> Capabilities {
        let min_lent = (self == Self::Stream).then_some(4 << 10);
        Capabilities { rdma_read: self == Self::Rdma, min_lent, ..Capabilities::BASELINE }
    }
}

/// What travels on a link.
pub enum Data {
    Frame {
        records: Vec<u64>,
        steps: usize,
    },
    /// A write on a stream, whose source is read only as it arrives.
    Lent(Address, Region),
    Write(RemoteKey, Vec<u8>),
    Read(RemoteKey, usize),
    /// The next frame has run.
    Credit,
    /// The next write or read has completed, with this data if it is a read.
    Completion(Vec<u8>),
    Probe,
    ProbeAnswered,
}

pub struct Link {
    end: usize,
    rail: usize,
    generation: u64,
    /// The local side of each write and read that is under way.
    copies: VecDeque<Region>,
}

/// What a node's NICs know.
#[derive(Clone, Default)]
pub struct Registrations(Arc<Mutex<Vec<Arc<Memory>>>>);

impl Registrations {
    pub fn map(&self, origin: Origin) -> io::Result<Arc<Memory>> {
        static LATEST_KEY: AtomicU32 = AtomicU32::new(1);
        let keys = [(); RAILS].map(|()| LATEST_KEY.fetch_add(1, Relaxed));
        let keys = keys.map(|key| Keys { remote: key, relaxed_remote: key, ..Keys::default() });
        let memory = Memory::map(origin, |mapping| {
            Ok(Memory::registered(mapping, keys.into(), Box::new(())))
        })?;
        self.0.lock().unwrap().push(memory.clone());
        Ok(memory)
    }

    fn access<T>(
        &self,
        rail: usize,
        at: RemoteKey,
        len: usize,
        access: impl FnOnce(Shared) -> T,
    ) -> T {
        let all = self.0.lock().unwrap();
        let memory =
            all.iter().find(|it| it.keys(rail).remote == at.key).expect("the key is stale");
        access(memory.bytes().part(at.address as usize - memory.bytes().as_ptr().addr(), len))
    }
}

fn contents(bytes: Shared) -> Vec<u8> {
    let mut data = vec![0; bytes.len()];
    bytes.read(0, &mut data);
    data
}

fn link_to(node: Node) -> LinkId {
    LinkId { node, shard: ShardId::FIRST }
}

impl Cluster {
    pub fn prepare_link(&mut self, node: usize, peer: PeerId, request: EndRequest) {
        let rail = request.detour as usize;
        let end = match self.daemons[node].port_down_until[rail] > self.now {
            true => Err(io::Error::new(io::ErrorKind::NetworkDown, format!("port {rail} is down"))),
            false => {
                self.daemons[node].end_rails.insert(peer, rail);
                if request.resumes {
                    self.stop_link(node, request.link.node, None);
                }
                let shard = self.daemons[node].shard.as_ref().filter(|_| request.resumes);
                Ok(LinkEnd {
                    greeting: Vec::new(),
                    resume: shard.map(|it| it.resume_point(request.link.node, rail)),
                })
            }
        };
        self.daemons[node].jobs.handle_event(JOB, Event::LinkEnd(peer, end));
    }

    pub fn start_link(&mut self, node: usize, peer: PeerId, to: Node, resume: Option<Resume>) {
        let daemon = &mut self.daemons[node];
        let (end, rail) = (daemon.ends[&peer], daemon.end_rails[&peer]);
        let generation = resume.as_ref().map_or(0, |it| it.generation);
        let earlier =
            daemon.links.insert(to, Link { end, rail, generation, copies: VecDeque::new() });
        assert!(earlier.is_none(), "node {node} has two links to node {to}");
        self.ends[end].owner = Owner::Fabric(to);
        if let Some(resume) = resume {
            self.drive_shard(node, |shard| shard.resume(to, rail, Some(&resume)).map(|()| true));
            self.transmit(end, Packet::Data(Data::Probe));
        }
        self.send_transfers(node, to);
    }

    /// Stops this node's end of a link that can be made again.
    pub fn stop_link(&mut self, node: usize, to: Node, cause: Option<String>) {
        if let Some(Link { end, generation, .. }) = self.daemons[node].links.remove(&to) {
            self.close(end);
            self.daemons[node]
                .jobs
                .handle_event(JOB, Event::Link(link_to(to), LinkNews::Stopped(generation, cause)));
        }
    }

    /// Closes all of a node's links, and tells its lifecycle nothing.
    pub fn close_links(&mut self, node: usize) {
        std::mem::take(&mut self.daemons[node].links)
            .into_values()
            .for_each(|link| self.close(link.end));
    }

    /// Takes a port down for a time, which cuts the links on it.
    pub fn take_port_down(&mut self, node: usize, rail: usize, time: std::time::Duration) {
        self.daemons[node].port_down_until[rail] = self.now + time;
        let links = self.daemons[node].links.values().filter(|link| link.rail == rail);
        links.map(|link| link.end).collect::<Vec<_>>().into_iter().for_each(|end| self.cut(end));
    }

    /// Empties the outbox for `to`, if its link is up. Returns whether anything was sent.
    pub fn send_transfers(&mut self, node: usize, to: Node) -> bool {
        let (daemon, mut sent) = (&mut self.daemons[node], Vec::new());
        let (Some(shard), Some(link)) = (&mut daemon.shard, daemon.links.get_mut(&to)) else {
            return false;
        };
        while let Some(transfer) = shard.pop_transfer(to) {
            sent.push(match &transfer {
                Transfer::Frame(frame) => {
                    daemon.counts.frames += 1;
                    daemon.counts.bytes += frame.records().len();
                    let records = bytemuck::pod_collect_to_vec(frame.records());
                    Data::Frame { records, steps: daemon.counts.steps + 1 }
                }
                Transfer::Write(copy) if self.fabric == Fabric::Stream => {
                    daemon.counts.bytes += copy.local.bytes().len();
                    Data::Lent(copy.remote, copy.local.clone())
                }
                Transfer::Write(copy) => Data::Write(copy.remote_key, contents(copy.local.bytes())),
                Transfer::Read(copy) => Data::Read(copy.remote_key, copy.local.bytes().len()),
            });
            if self.fabric == Fabric::Rdma {
                if let Transfer::Write(copy) | Transfer::Read(copy) = &transfer {
                    link.copies.push_back(copy.local.clone());
                }
                shard.retain(to, transfer);
            } else if let Transfer::Write(copy) = transfer {
                shard.transferred(to, copy).unwrap();
            }
        }
        let (end, has_sent) = (link.end, !sent.is_empty());
        sent.into_iter().for_each(|data| self.transmit(end, Packet::Data(data)));
        has_sent
    }

    pub fn receive(&mut self, node: usize, from: Node, data: Data) {
        let daemon = &mut self.daemons[node];
        let link = daemon.links.get_mut(&from).expect("an open end has its link");
        let (end, rail) = (link.end, link.rail);
        let answer = match data {
            Data::Frame { records, steps } => {
                daemon.counts.steps = daemon.counts.steps.max(steps);
                self.drive_shard(node, |it| {
                    it.run_frame(from, bytemuck::cast_slice(&records)).map(|()| true)
                });
                (self.fabric == Fabric::Rdma).then_some(Data::Credit)
            }
            Data::Lent(at, source) => {
                self.drive_shard(node, |shard| {
                    shard
                        .locate(at, source.bytes().len())?
                        .bytes()
                        .write(0, &contents(source.bytes()));
                    shard.write_arrived(at.rank).map(|()| true)
                });
                None
            }
            Data::Write(at, data) => {
                daemon.registrations.access(rail, at, data.len(), |bytes| bytes.write(0, &data));
                Some(Data::Completion(Vec::new()))
            }
            Data::Read(at, len) => {
                Some(Data::Completion(daemon.registrations.access(rail, at, len, contents)))
            }
            Data::Probe => Some(Data::ProbeAnswered),
            Data::ProbeAnswered => {
                daemon.jobs.handle_event(
                    JOB,
                    Event::Link(link_to(from), LinkNews::Works(link.generation)),
                );
                None
            }
            Data::Credit => {
                daemon.shard.as_mut().unwrap().confirm_frames(from, 1);
                None
            }
            Data::Completion(data) => {
                link.copies.pop_front().unwrap().bytes().write(0, &data);
                self.drive_shard(node, |shard| shard.finish_copy(from).map(|()| true));
                None
            }
        };
        answer.into_iter().for_each(|answer| self.transmit(end, Packet::Data(answer)));
    }

    pub fn lose_link(&mut self, node: usize, to: Node, was_cut: bool) {
        match self.fabric {
            Fabric::Rdma => self.stop_link(node, to, was_cut.then(|| "it was cut".into())),
            Fabric::Frames | Fabric::Stream => {
                self.drive_shard(node, |_| {
                    Err(Fault::Link { node: to, cause: "it was closed".into() })
                });
            }
        }
    }
}
