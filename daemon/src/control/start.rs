//! From the placement of a job's ranks to their welcome.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::Pid;
use weft_proto::control::admin::event::Kind;
use weft_proto::control::attach::{Answer, Welcome};
use weft_proto::control::peer::{PeerMessage, Placement};
use weft_proto::shm::mapping::sealed_memfd;
use weft_proto::{Node, Roster, SegmentId};

use super::Control;
use super::clients::Handled;
use super::registry::{Layout, Phase, Running, failure};
use super::segments::register;
use super::table::Key;
use crate::engine::Assignment;
use crate::fabric::{Domain, Fabric};
use crate::memory::Memory;
use crate::settings::Resource;
use crate::shard::{Capabilities, Shard};

/// What the worker needs to make a job's share of this node.
struct Plan {
    roster: Arc<Roster>,
    node: Node,
    fabric: Option<Arc<dyn Fabric>>,
    /// Each rank's process, and its queue with the length that was charged.
    ranks: Vec<(i32, Arc<OwnedFd>, usize)>,
}

struct Prepared {
    assignment: Assignment,
    domain: Option<Arc<dyn Domain>>,
    queues: Vec<Arc<Memory>>,
    descriptors: Vec<OwnedFd>,
}

impl Control {
    pub(super) fn prepare(&mut self, job: Key, placement: Placement) -> Handled {
        let Some(entry) = self.jobs.get_mut(job) else { return Ok(()) };
        let roster = Roster::new(placement.nodes.into_iter().map(Node));
        let roster = Arc::new(roster.map_err(|error| error.to_string())?);
        let addresses: Vec<_> = placement.addresses.iter().flat_map(|text| text.parse()).collect();
        let node = entry.members.keys().next().and_then(|&rank| roster.node_of(rank));
        let residents = node.map_or(&[][..], |node| roster.ranks_on(node));
        if roster.size() != entry.size as usize
            || !entry.members.keys().eq(residents)
            || (roster.nodes() > 1 && addresses.len() != roster.nodes())
        {
            return Err(format!("the job's placement does not fit the ranks on {}", self.host));
        }
        entry.phase = Phase::Preparing;
        entry.layout = Some(Layout { roster: roster.clone(), addresses, node });
        let Some(node) = node else { return Ok(()) };
        let lane = self.lanes.choose(placement.rail);
        let ranks = entry.members.values().map(|member| {
            let queue = &member.segments[&SegmentId::QUEUE.slot()];
            (member.pid, queue.memfd.clone(), queue.bytes)
        });
        let fabric = self.lanes.all[lane].fabric.clone().filter(|_| roster.nodes() > 1);
        let plan = Plan { roster, node, fabric, ranks: ranks.collect() };
        self.worker.run(
            move || plan.carry_out(),
            move |control, prepared| match prepared {
                Ok(prepared) => control.launch(job, lane, prepared),
                Err(error) => {
                    let reason = format!("cannot start the job on {}: {error}", control.host);
                    control.fail(job, failure(reason));
                }
            },
        );
        Ok(())
    }

    fn launch(&mut self, job: Key, lane: usize, prepared: Prepared) {
        let Some(entry) = self.jobs.get_mut(job) else { return self.worker.discard(prepared) };
        let Prepared { mut assignment, domain, queues, descriptors } = prepared;
        assignment
            .shard
            .limit_teams(self.ledger.quotas.limit(entry.name.uid, Resource::Teams) as usize);
        let counters = assignment.shard.counters();
        for (member, queue) in entry.members.values_mut().zip(queues) {
            member.queue = Some(queue);
        }
        let (spare_cores, links) = (assignment.spare_core, BTreeMap::new());
        entry.running = Some(Running { lane, domain, spare_cores, descriptors, links, counters });
        self.lanes.start(lane, job, assignment);
        self.tell_home(job, PeerMessage::Prepared(()));
    }

    /// Welcomes this node's ranks, now that every node runs the job.
    pub(super) fn start(&mut self, job: Key) {
        let Some(entry) = self.jobs.get_mut(job) else { return };
        entry.phase = Phase::Running;
        let (title, uid, size) = (entry.title(job), entry.name.uid, entry.size);
        let started =
            format!("{title} started: {} of its {size} ranks are here", entry.members.len());
        self.record(Kind::JobStarted, Some(job), Some(uid), started);
        let Some(entry) = self.jobs.get_mut(job) else { return };
        let Some(running) = &mut entry.running else { return };
        let fabric = if running.domain.is_some() { self.lanes.fabric_name() } else { "" };
        let welcome = Welcome { spare_cores: running.spare_cores, fabric: fabric.into() };
        let descriptors = std::mem::take(&mut running.descriptors);
        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        entry.members.values_mut().for_each(|member| member.asking = false);
        for client in entry.members.values().filter_map(|it| it.client).collect::<Vec<_>>() {
            self.answer(client, Some(Answer::Welcome(welcome.clone())), &descriptors);
        }
    }
}

impl Plan {
    fn carry_out(self) -> io::Result<Prepared> {
        let opened = self.fabric.as_ref().map(|fabric| fabric.open(self.roster.nodes()));
        let (domain, transport) = opened.transpose()?.unzip();
        let queues =
            self.ranks.iter().map(|(_, memfd, bytes)| register(memfd, *bytes, domain.as_deref()));
        let queues = queues.collect::<io::Result<Vec<_>>>()?;
        let limits = self.fabric.as_ref().map_or(Capabilities::BASELINE, |it| it.capabilities());
        let job = Shard::new(self.roster.clone(), self.node, queues.clone(), limits)
            .map_err(io::Error::other)?;

        let doorbell: OwnedFd =
            EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into();
        let mut nodes = File::from(sealed_memfd(c"weft-roster")?);
        nodes.write_all(bytemuck::cast_slice(&self.roster.iter().collect::<Vec<_>>()))?;
        io::Seek::rewind(&mut nodes)?;
        let descriptors = vec![doorbell.try_clone()?, nodes.into(), sealed_memfd(c"weft-node")?];

        let spare_core = self.cores() >= self.ranks.len() + usize::from(self.fabric.is_some());
        let assignment = Assignment { shard: job, transport, doorbell, spare_core };
        Ok(Prepared { assignment, domain, queues, descriptors })
    }

    /// How many cores the ranks may use between them.
    fn cores(&self) -> usize {
        let masks: Vec<CpuSet> = self
            .ranks
            .iter()
            .flat_map(|&(pid, ..)| sched_getaffinity(Pid::from_raw(pid)))
            .collect();
        let used = |&core: &usize| masks.iter().any(|mask| mask.is_set(core) == Ok(true));
        (0..CpuSet::count()).filter(used).count()
    }
}
