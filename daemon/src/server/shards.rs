//! Making a job's shards and mapping its segments. These calls are slow, and workers make them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sys::eventfd::{EfdFlags, EventFd};
use weft_proto::control::admin;
use weft_proto::control::attach::Welcome;
use weft_proto::shm::huge;
use weft_proto::shm::mapping::{self, Mapping, sealed_memfd};
use weft_proto::shm::shards::{ShardTable, Sharding};
use weft_proto::{Node, ShardId};

use super::engines::Site;
use super::placement;
use crate::engine::{Assignment, Pacing};
use crate::fabric::{Domain, Transport};
use crate::lifecycle::{Memfd, Plan};
use crate::memory::Memory;
use crate::shard::{Capabilities, Counters, LinkCounters, Place, Shard};

/// What the control thread keeps of a job's shards while engines run them.
pub struct JobShards {
    pub sharding: Sharding,
    pub all: Vec<ShardHandle>,
    /// How many have not yet been given back.
    pub running: usize,
    pub domains: Domains,
    /// Of the local ranks, in order.
    pub queues: Vec<Arc<Memory>>,
    pub welcome: Welcome,
    /// What comes with each rank's welcome; empty afterwards.
    pub descriptors: Vec<OwnedFd>,
}

pub struct ShardHandle {
    pub engine: usize,
    pub rail: usize,
    counters: Counters,
}

/// For each shard, its domain unless the job has one node, and the first shard on the same device.
#[derive(Clone, Default)]
pub struct Domains(Vec<(Option<Arc<dyn Domain>>, usize)>);

pub struct Prepared {
    pub assignments: Vec<Assignment>,
    pub shards: JobShards,
}

impl ShardHandle {
    /// The sum over its links.
    pub fn traffic(&self) -> admin::Counters {
        self.counters.iter().map(LinkCounters::read).sum()
    }
}

impl JobShards {
    pub fn traffic(&self) -> admin::Counters {
        self.all.iter().map(ShardHandle::traffic).sum()
    }

    pub fn traffic_with(&self, node: Node) -> admin::Counters {
        self.all.iter().map(|shard| shard.counters[node.index()].read()).sum()
    }

    pub fn view(&self) -> Vec<admin::Shard> {
        let view = |(index, shard): (usize, &ShardHandle)| admin::Shard {
            engine: shard.engine as u32,
            carries_stripes: index >= self.sharding.width,
            counters: Some(shard.traffic()),
        };
        self.all.iter().enumerate().map(view).collect()
    }
}

impl Domains {
    pub fn of(&self, shard: ShardId) -> Option<Arc<dyn Domain>> {
        self.0.get(shard.index())?.0.clone()
    }

    /// Maps a memfd once for each device, and returns it as each shard knows it.
    pub fn register(&self, memfd: &Memfd) -> io::Result<Vec<Arc<Memory>>> {
        let mut all: Vec<Arc<Memory>> = Vec::new();
        for (domain, first) in &self.0 {
            all.push(match all.get(*first) {
                Some(memory) => memory.clone(),
                None => register(memfd, domain.as_deref())?,
            });
        }
        Ok(all)
    }

    /// Opens the fabric for one more shard, at `site`.
    fn open(
        &mut self,
        site: &Site,
        first_on_rail: usize,
        nodes: usize,
        for_stripes: bool,
    ) -> io::Result<Option<Box<dyn Transport>>> {
        let opened = match (self.of(ShardId(first_on_rail as u32)), &site.fabric) {
            (Some(domain), _) => Some(domain.open_another(for_stripes)?),
            (None, Some(fabric)) if nodes > 1 => Some(fabric.open(nodes)?),
            (None, _) => None,
        };
        let (domain, transport) = opened.unzip();
        self.0.push((domain, first_on_rail));
        Ok(transport)
    }
}

/// Makes a job's shards. `sites` has one for each shard that carries records.
pub fn prepare(plan: Plan, sites: &[Site]) -> io::Result<Prepared> {
    let Plan { roster, node, team_quota, ranks, .. } = plan;
    let sharding = plan.sharding.unwrap_or(Sharding::SINGLE);
    let site_of = |shard: ShardId| &sites[shard.index() % sharding.width];
    let (mut domains, mut transports, mut firsts) =
        (Domains::default(), Vec::new(), BTreeMap::new());
    for shard in sharding.iter() {
        let (site, for_stripes) = (site_of(shard), shard.index() >= sharding.width);
        let first = *firsts.entry(site.rail).or_insert(shard.index());
        // The buffers are pinned at once, on the NUMA node that this thread runs on.
        let open = || domains.open(site, first, roster.nodes(), for_stripes);
        transports.push(placement::on_cores(&site.cores, open)?);
    }
    let queues = ranks.iter().map(|(_, queue)| domains.register(queue));
    let queues = queues.collect::<io::Result<Vec<_>>>()?;

    let fabric = sites[0].fabric.as_ref().filter(|_| roster.nodes() > 1);
    let limits = fabric.map_or(Capabilities::BASELINE, |it| it.capabilities());
    let rank_cores = placement::cores_of(ranks.iter().map(|&(pid, _)| pid));
    let working = sites.iter().filter(|_| fabric.is_some()).map(|site| &site.cores[..]);
    let spare_cores = placement::has_core_for_each(&rank_cores, ranks.len(), working);
    let table = plan.sharding.map(|it| new_table(it, ranks.len())).transpose()?;

    let (mut assignments, mut all, mut doorbells) = (Vec::new(), Vec::new(), Vec::new());
    let held = Arc::default();
    for (id, transport) in sharding.iter().zip(transports) {
        let queues = queues.iter().map(|each| each[id.index()].clone()).collect();
        let mut shard =
            Shard::new(roster.clone(), node, queues, limits).map_err(io::Error::other)?;
        shard.limit_teams(team_quota);
        if let Some((_, table)) = &table {
            shard.take_place(Place {
                shard: id,
                sharding,
                table: table.clone(),
                held: Arc::clone(&held),
            });
        }
        let site = site_of(id);
        let is_reserved = site.is_alone_on_core && !rank_cores.contains(&site.cores[0]);
        let pacing = match (is_reserved && fabric.is_some(), spare_cores) {
            (true, _) if id.index() < sharding.width => Pacing::Reserved,
            (true, _) | (_, true) => Pacing::Spare,
            (false, false) => Pacing::Shared,
        };
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let doorbell: OwnedFd = EventFd::from_flags(flags)?.into();
        doorbells.push(doorbell.try_clone()?);
        all.push(ShardHandle { engine: site.engine, rail: site.rail, counters: shard.counters() });
        assignments.push(Assignment { shard, transport, doorbell, pacing });
    }

    let mut nodes = File::from(sealed_memfd(c"weft-roster")?);
    nodes.write_all(bytemuck::cast_slice(&roster.iter().collect::<Vec<_>>()))?;
    io::Seek::rewind(&mut nodes)?;
    let mut descriptors = vec![doorbells.remove(0), nodes.into(), sealed_memfd(c"weft-node")?];
    descriptors.extend(table.map(|(memfd, _)| memfd).into_iter().chain(doorbells));
    let welcome = Welcome {
        spare_cores,
        fabric: fabric.map_or("", |fabric| fabric.name()).into(),
        shards: plan.sharding.map_or(0, |it| it.width as u32),
        min_zero_copy: limits.min_zero_copy,
    };
    let queues = queues.iter().map(|each| each[0].clone()).collect();
    let running = all.len();
    let shards = JobShards { sharding, all, running, domains, queues, welcome, descriptors };
    Ok(Prepared { assignments, shards })
}

fn new_table(sharding: Sharding, ranks: usize) -> io::Result<(OwnedFd, Arc<ShardTable>)> {
    let memfd = sealed_memfd(c"weft-shards")?;
    mapping::populate(&memfd, ShardTable::len_for(sharding, ranks))?;
    ShardTable::map(&memfd, sharding, ranks).map(|table| (memfd, Arc::new(table)))
}

/// Maps a memfd, and makes it reachable for the links of `domain`.
pub fn register(memfd: &Memfd, domain: Option<&dyn Domain>) -> io::Result<Arc<Memory>> {
    let mapping = Mapping::new(&*memfd.fd)?;
    if mapping.bytes().len() != memfd.len {
        return Err(io::Error::other("its memfd grew meanwhile"));
    }
    let memory = match domain {
        Some(domain) => domain.register(mapping)?,
        None => Memory::unregistered(mapping),
    };
    Ok(Arc::new(if huge::is_reserved(&*memfd.fd) { memory.guarded() } else { memory }))
}
