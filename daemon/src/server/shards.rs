//! Making a job's shard and mapping its segments. These calls are slow, and workers make them.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::Pid;
use weft_proto::control::admin;
use weft_proto::control::attach::Welcome;
use weft_proto::shm::mapping::{Mapping, sealed_memfd};

use crate::engine::Assignment;
use crate::fabric::{Domain, Fabric};
use crate::lifecycle::{Memfd, Plan};
use crate::memory::Memory;
use crate::shard::{Capabilities, Counters, LinkCounters, Shard};

/// What the control thread keeps of a shard that an engine runs.
pub struct ShardHandle {
    pub engine: usize,
    /// None for a job of one node.
    pub domain: Option<Arc<dyn Domain>>,
    /// Of the local ranks, in order.
    pub queues: Vec<Arc<Memory>>,
    pub counters: Counters,
    pub welcome: Welcome,
    /// What comes with each rank's welcome; empty afterwards.
    pub descriptors: Vec<OwnedFd>,
}

pub struct Prepared {
    pub assignment: Assignment,
    pub handle: ShardHandle,
}

impl ShardHandle {
    /// The sum over its links.
    pub fn traffic(&self) -> admin::Counters {
        self.counters.iter().map(LinkCounters::read).sum()
    }
}

pub fn prepare(plan: Plan, engine: usize, fabric: Option<Arc<dyn Fabric>>) -> io::Result<Prepared> {
    let Plan { roster, node, team_quota, ranks, .. } = plan;
    let fabric = fabric.filter(|_| roster.nodes() > 1);
    let opened = fabric.as_ref().map(|fabric| fabric.open(roster.nodes()));
    let (domain, transport) = opened.transpose()?.unzip();
    let queues = ranks.iter().map(|(_, queue)| register(queue, domain.as_deref()));
    let queues = queues.collect::<io::Result<Vec<_>>>()?;
    let limits = fabric.as_ref().map_or(Capabilities::BASELINE, |it| it.capabilities());
    let mut shard =
        Shard::new(roster.clone(), node, queues.clone(), limits).map_err(io::Error::other)?;
    shard.limit_teams(team_quota);

    let doorbell: OwnedFd =
        EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into();
    let mut nodes = File::from(sealed_memfd(c"weft-roster")?);
    nodes.write_all(bytemuck::cast_slice(&roster.iter().collect::<Vec<_>>()))?;
    io::Seek::rewind(&mut nodes)?;
    let descriptors = vec![doorbell.try_clone()?, nodes.into(), sealed_memfd(c"weft-node")?];

    let spare_core = cores_of(&ranks) >= ranks.len() + usize::from(fabric.is_some());
    let fabric = fabric.map_or("", |fabric| fabric.name()).into();
    let welcome = Welcome { spare_cores: spare_core, fabric, min_zero_copy: limits.min_zero_copy };
    let counters = shard.counters();
    let handle = ShardHandle { engine, domain, queues, counters, welcome, descriptors };
    Ok(Prepared { assignment: Assignment { shard, transport, doorbell, spare_core }, handle })
}

/// How many cores the ranks may use between them.
fn cores_of(ranks: &[(i32, Memfd)]) -> usize {
    let masks: Vec<CpuSet> =
        ranks.iter().flat_map(|&(pid, _)| sched_getaffinity(Pid::from_raw(pid))).collect();
    let used = |&core: &usize| masks.iter().any(|mask| mask.is_set(core) == Ok(true));
    (0..CpuSet::count()).filter(used).count()
}

/// Maps a memfd, and makes it reachable for the job's links.
pub fn register(memfd: &Memfd, domain: Option<&dyn Domain>) -> io::Result<Arc<Memory>> {
    let mapping = Mapping::new(&*memfd.fd)?;
    if mapping.bytes().len() != memfd.len {
        return Err(io::Error::other("its memfd grew meanwhile"));
    }
    Ok(Arc::new(match domain {
        Some(domain) => domain.register(mapping)?,
        None => Memory::unregistered(mapping),
    }))
}
