//! Making a job's shards: new ones on a worker, or a predecessor's again.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sys::eventfd::{EfdFlags, EventFd};
use serde::{Deserialize, Serialize};
use weft_proto::control::admin;
use weft_proto::control::attach::Welcome;
use weft_proto::shm::mapping::{self, sealed_memfd};
use weft_proto::shm::shards::{ShardTable, Sharding};
use weft_proto::{Node, ShardId};

use super::engines::{Engines, Site};
use super::network::{Network, Route};
use super::placement;
use super::registrar::Registrar;
use crate::engine::{Assignment, Pacing, ShardKey};
use crate::fabric::{Connector, Domain};
use crate::lifecycle::Plan;
use crate::memory::{Mapper, Memory, Origin};
use crate::shard::{Capabilities, Counters, LinkCounters, Place, Shard};
use crate::state::{Descriptor, Encoded, providing};

/// What the control thread keeps of a job's shards while engines run them.
pub struct JobShards {
    pub all: Vec<ShardHandle>,
    /// How many have not yet been given back.
    pub running: usize,
    pub registrar: Registrar,
    /// Of the local ranks, in order.
    pub queues: Vec<Arc<Memory>>,
    pub welcome: Welcome,
    pub lasting: Lasting,
}

/// The part of that which a successor cannot work out again.
#[derive(Serialize, Deserialize)]
pub struct Lasting {
    route: Route,
    /// What comes with each rank's welcome; empty afterwards.
    pub descriptors: Vec<Descriptor>,
    /// The memfd of the table of shards.
    table: Option<Descriptor>,
}

pub struct ShardHandle {
    pub key: ShardKey,
    pub engine: usize,
    pub rail: usize,
    pub carries_stripes: bool,
    pub connector: Option<Arc<dyn Connector>>,
    counters: Counters,
}

pub struct Prepared {
    pub assignments: Vec<Assignment>,
    pub shards: JobShards,
}

#[derive(Serialize, Deserialize)]
pub struct SavedJob {
    lasting: Encoded,
    shards: Vec<SavedShard>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedShard {
    engine: usize,
    rail: usize,
    shard: Encoded,
    transport: Option<Encoded>,
    doorbell: Encoded,
}

impl SavedShard {
    pub fn new(paused: &Assignment, (engine, rail): (usize, usize)) -> io::Result<Self> {
        let (shard, doorbell) =
            (Encoded::new(&paused.shard)?, Encoded::descriptor(&paused.doorbell)?);
        let transport = paused.transport.as_ref().map(|it| it.save()).transpose()?;
        Ok(Self { engine, rail, shard, transport, doorbell })
    }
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
        let view = |shard: &ShardHandle| admin::Shard {
            engine: shard.engine as u32,
            carries_stripes: shard.carries_stripes,
            counters: Some(shard.traffic()),
        };
        self.all.iter().map(view).collect()
    }

    pub fn is_on_verbs(&self) -> bool {
        matches!(self.lasting.route, Route::Verbs(_))
    }

    pub fn save(&self, shards: Vec<SavedShard>) -> io::Result<SavedJob> {
        Ok(SavedJob { lasting: Encoded::new(&self.lasting)?, shards })
    }
}

/// Makes a new job's shards. `sites` has one for each shard that carries records.
pub fn prepare(plan: Plan, sites: &[Site], network: &Network) -> io::Result<Prepared> {
    let (layout, route) = (&plan.layout, network.route(&plan)?);
    let registrar = Registrar::new(network.open(&route, layout, true)?);
    let queues = plan.ranks.iter().map(|(_, queue)| registrar.register(queue));
    let queues = queues.collect::<io::Result<Vec<_>>>()?;
    let table = layout.sharding.map(|it| new_table(it, queues.len())).transpose()?;

    let mut doorbells = Vec::new();
    let make = |_, limits, place: Option<Place>| {
        let shard = Shard::new(layout.roster.clone(), layout.node, queues.clone(), limits);
        let mut shard = shard.map_err(io::Error::other)?;
        shard.limit_teams(plan.team_quota);
        place.into_iter().for_each(|place| shard.take_place(place));
        let doorbell: OwnedFd =
            EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into();
        doorbells.push(doorbell.try_clone()?);
        Ok((shard, doorbell))
    };
    let lasting = Lasting { route, descriptors: Vec::new(), table };
    let mut prepared = assemble(&plan, sites, registrar, lasting, queues.clone(), make)?;

    let mut nodes = File::from(sealed_memfd(c"weft-roster")?);
    nodes.write_all(bytemuck::cast_slice(&layout.roster.iter().collect::<Vec<_>>()))?;
    io::Seek::rewind(&mut nodes)?;
    let Lasting { descriptors, table, .. } = &mut prepared.shards.lasting;
    let first = [doorbells.remove(0), nodes.into(), sealed_memfd(c"weft-node")?];
    let table = table.as_ref().map(|table| table.0.try_clone()).transpose()?;
    descriptors.extend(first.into_iter().chain(table).chain(doorbells).map(Descriptor));
    Ok(prepared)
}

/// Makes the shards that a predecessor has `saved`, and calls `progress` after each registration. A
/// `trial` keeps off the RDMA devices.
pub fn restore(
    plan: Plan,
    engines: &Engines,
    saved: &SavedJob,
    trial: bool,
    progress: impl Fn() + 'static,
) -> io::Result<Prepared> {
    let lasting: Lasting = saved.lasting.decode()?;
    let is_on_verbs = matches!(lasting.route, Route::Verbs(_));
    let domain = engines.network.open(&lasting.route, &plan.layout, false)?;
    let registrar = Registrar::new(domain.filter(|_| !(trial && is_on_verbs)));
    let own = registrar.clone();
    let mapper = Mapper::new(move |origin: Origin| {
        own.map(origin).inspect(|_| _ = is_on_verbs.then(&progress))
    });
    let queues = plan.ranks.iter().map(|(_, queue)| mapper.get(registrar.origin(queue)));
    let queues = queues.collect::<io::Result<Vec<_>>>()?;
    let make = |id: ShardId, limits, place| {
        let saved =
            saved.shards.get(id.index()).ok_or_else(|| io::Error::other("a shard is missing"))?;
        let roster = plan.layout.roster.clone();
        let shard = Shard::restore(&saved.shard, roster, limits, place, mapper.clone())?;
        Ok((shard, saved.doorbell.decode::<Descriptor>()?.0))
    };
    let site = |saved: &SavedShard| engines.site(saved.engine % engines.count(), saved.rail);
    let sites: Vec<_> = saved.shards.iter().map(site).collect();
    let mut prepared = assemble(&plan, &sites, registrar, lasting, queues, make)?;
    for (assignment, saved) in prepared.assignments.iter_mut().zip(&saved.shards) {
        if let (Some(transport), Some(saved)) = (&mut assignment.transport, &saved.transport) {
            providing(mapper.clone(), || transport.restore(saved))?;
        }
    }
    Ok(prepared)
}

/// Gives each shard that `make` returns, with its doorbell, a transport and its pacing.
fn assemble(
    plan: &Plan,
    sites: &[Site],
    registrar: Registrar,
    lasting: Lasting,
    queues: Vec<Arc<Memory>>,
    mut make: impl FnMut(ShardId, Capabilities, Option<Place>) -> io::Result<(Shard, OwnedFd)>,
) -> io::Result<Prepared> {
    let (sharding, domain) = (plan.layout.sharding.unwrap_or(Sharding::SINGLE), &registrar.domain);
    let limits = domain.as_ref().map_or(Capabilities::BASELINE, |it| it.capabilities());
    let rank_cores = placement::cores_of(plan.ranks.iter().map(|&(pid, _)| pid));
    let working =
        sites.iter().take(sharding.width).filter(|_| domain.is_some()).map(|site| &site.cores[..]);
    let spare_cores = placement::has_core_for_each(&rank_cores, queues.len(), working);
    let table = lasting.table.as_ref().map(|it| ShardTable::map(&it.0, sharding, queues.len()));
    let (table, held) = (table.transpose()?.map(Arc::new), Arc::default());

    let (mut assignments, mut all) = (Vec::new(), Vec::new());
    for id in sharding.iter() {
        let (site, for_stripes) =
            (&sites[id.index() % sharding.width], id.index() >= sharding.width);
        // The buffers are pinned at once, on the NUMA node that this thread runs on.
        let open = |domain: Arc<dyn Domain>| {
            placement::on_cores(&site.cores, || domain.open_shard(site.rail, for_stripes))
        };
        let (connector, transport) = domain.clone().map(open).transpose()?.unzip();
        let held = Arc::clone(&held);
        let place = table.clone().map(|table| Place { shard: id, sharding, table, held });
        let (shard, doorbell) = make(id, limits, place)?;
        let is_reserved = site.is_alone_on_core && !rank_cores.contains(&site.cores[0]);
        let pacing = match (is_reserved && domain.is_some(), spare_cores) {
            (true, _) if !for_stripes => Pacing::Reserved,
            (true, _) | (_, true) => Pacing::Spare,
            (false, false) => Pacing::Shared,
        };
        all.push(ShardHandle {
            key: ShardKey { job: plan.job.0, shard: id },
            engine: site.engine,
            rail: site.rail,
            carries_stripes: for_stripes,
            connector,
            counters: shard.counters(),
        });
        assignments.push(Assignment { shard, transport, doorbell, pacing });
    }
    let welcome = Welcome {
        spare_cores,
        fabric: if domain.is_some() { plan.fabric.clone() } else { String::new() },
        shards: plan.layout.sharding.map_or(0, |it| it.width as u32),
        min_zero_copy: limits.min_zero_copy,
    };
    let shards = JobShards { running: all.len(), all, registrar, queues, welcome, lasting };
    Ok(Prepared { assignments, shards })
}

fn new_table(sharding: Sharding, ranks: usize) -> io::Result<Descriptor> {
    let memfd = sealed_memfd(c"weft-shards")?;
    mapping::populate(&memfd, ShardTable::len_for(sharding, ranks))?;
    Ok(Descriptor(memfd))
}
