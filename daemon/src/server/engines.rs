//! The node's engines and rails, and which of them a job's shards get.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use weft_proto::control::admin::{self, Counters, Device};

use super::events::Mailbox;
use super::network::Network;
use super::shards::ShardHandle;
use super::{Message, placement};
use crate::doctor::Doctor;
use crate::engine::{Assignment, Driver, Engine, Order, ShardKey};
use crate::fabric::{Fabric, verbs};
use crate::lifecycle::Layout;
use crate::settings::{Cluster, FabricChoice, Settings};
use crate::shard::Fault;

/// An engine, and what the control thread knows of it.
struct Slot {
    engine: Engine,
    cores: Vec<usize>,
    jobs: usize,
}

/// Engine `n` lies near rail `n` modulo the number of rails.
pub struct Engines {
    all: Vec<Slot>,
    pub network: Network,
    driver: Driver,
    /// Whether the settings pin each to a core.
    are_pinned: bool,
    /// Of the shards that have ended.
    pub past: Traffic,
    /// Held by each engine that has not yet seen the latest roll call.
    roll_call: Arc<()>,
}

/// Where a shard runs.
pub struct Site {
    pub engine: usize,
    pub cores: Vec<usize>,
    /// Whether the engine is pinned to a core that no other engine has.
    pub is_alone_on_core: bool,
    pub rail: usize,
}

/// What each engine and each rail has carried.
#[derive(Clone, Serialize, Deserialize)]
pub struct Traffic {
    pub engines: Vec<Counters>,
    pub rails: Vec<Counters>,
}

impl Traffic {
    pub fn add(&mut self, shard: &ShardHandle) {
        add_at(&mut self.engines, shard.engine, shard.traffic());
        add_at(&mut self.rails, shard.rail, shard.traffic());
    }

    /// Adds what a predecessor has counted.
    pub fn add_all(&mut self, past: &Self) {
        past.engines.iter().enumerate().for_each(|(at, &it)| add_at(&mut self.engines, at, it));
        past.rails.iter().enumerate().for_each(|(at, &it)| add_at(&mut self.rails, at, it));
    }
}

/// A reload may leave fewer engines and rails than there were.
fn add_at(sums: &mut [Counters], at: usize, more: Counters) {
    let sum = &mut sums[at % sums.len()];
    *sum = [*sum, more].into_iter().sum();
}

impl Engines {
    pub fn open(settings: &Settings, mailbox: &Mailbox) -> io::Result<Self> {
        let driver = settings.tcp_driver.unwrap_or_else(Driver::detect);
        let count = count(settings)?;
        let network = Network::find(settings, driver, count)?;
        if count < network.rails.len() {
            let rails = network.rails.len();
            return Err(io::Error::other(format!("{rails} devices need as many `engines`")));
        }
        let slot = |cores: Vec<usize>| {
            let mailbox = mailbox.clone();
            let report = move |key, it| mailbox.post(Message::Engine(key, it));
            let engine = placement::on_cores(&cores, || Engine::spawn(driver, report))?;
            Ok(Slot { engine, cores, jobs: 0 })
        };
        let all =
            place(&network, count, settings)?.into_iter().map(slot).collect::<io::Result<_>>()?;
        let none = vec![Counters::default(); count];
        let past = Traffic { engines: none.clone(), rails: none };
        let are_pinned = !settings.engine_cores.is_empty();
        Ok(Self { all, network, driver, are_pinned, past, roll_call: Arc::default() })
    }

    /// Gives new jobs this network, and moves the engines near its devices.
    pub fn change_network(&mut self, network: Network, settings: &Settings) -> io::Result<()> {
        self.network = network;
        let places = place(&self.network, self.all.len(), settings)?;
        for (slot, cores) in self.all.iter_mut().zip(places).filter(|(slot, to)| slot.cores != *to)
        {
            slot.engine.thread().map(|it| placement::move_to_cores(it, &cores)).transpose()?;
            slot.cores = cores;
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// The traffic so far, given the shards that are `running`.
    pub fn traffic<'a>(&self, running: impl Iterator<Item = &'a ShardHandle>) -> Traffic {
        let mut traffic = self.past.clone();
        running.for_each(|shard| traffic.add(shard));
        traffic.rails.truncate(self.network.rails.len());
        traffic
    }

    pub fn devices(&self, traffic: &Traffic) -> Vec<Device> {
        let view = |(rail, fabric): (usize, Arc<dyn Fabric>)| {
            let name = self.network.device(rail);
            let (numa_node, counters) = (placement::numa_node(name), Some(traffic.rails[rail]));
            Device { name: name.into(), description: fabric.describe(), numa_node, counters }
        };
        self.network.fabrics().into_iter().enumerate().map(view).collect()
    }

    pub fn view(&self, traffic: &Traffic) -> Vec<admin::Engine> {
        let view = |(number, slot): (usize, &Slot)| admin::Engine {
            device: number.checked_rem(self.network.rails.len()).map(|rail| rail as u32),
            cores: slot.cores.iter().map(|&core| core as u32).collect(),
            jobs: slot.jobs as u32,
            counters: Some(traffic.engines[number]),
        };
        self.all.iter().enumerate().map(view).collect()
    }

    /// Whether every engine has taken its orders since the last call.
    pub fn answer_roll_call(&self) -> bool {
        let answered = Arc::strong_count(&self.roll_call) == 1;
        if answered {
            self.drop_after_orders(self.roll_call.clone());
        }
        answered
    }

    /// Waits until every engine has taken its orders, and returns false if the `deadline` came first.
    pub fn await_orders(&self, deadline: Instant) -> bool {
        let (held, released) = mpsc::channel::<()>();
        self.drop_after_orders(held);
        released.recv_timeout(deadline.duration_since(Instant::now()))
            == Err(mpsc::RecvTimeoutError::Disconnected)
    }

    /// Gives each engine a copy of `token`, in an order for no job, which it drops when it gets there.
    fn drop_after_orders(&self, token: impl Clone + Send + 'static) {
        for slot in &self.all {
            let held = token.clone();
            let release = move |_: &mut Assignment| {
                drop(held);
                Ok(())
            };
            slot.engine.order(Order::Visit(ShardKey::first_of(0), Box::new(release)));
        }
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.all.iter().for_each(|slot| slot.engine.order(Order::SetPaused(is_paused)));
    }

    pub fn doctor(&self, cluster: Option<Cluster>) -> Doctor {
        let missing = self.network.missing().cloned().collect();
        Doctor { cluster, fabrics: self.network.fabrics(), missing, driver: self.driver }
    }

    /// A site for each of a job's shards that carry records.
    ///
    /// Every node numbers the rails alike, so both ends of a link are on the same one. A shard gets
    /// an engine that the job does not use yet: one near its rail, and then with the fewest jobs.
    pub fn choose(&self, layout: &Layout) -> Vec<Site> {
        let width = layout.sharding.map_or(1, |it| it.width);
        let all_rails = self.network.rails.len();
        let rails = self.network.usable_rails(layout.rails as usize);
        let mut sites: Vec<Site> = Vec::new();
        for turn in (layout.rail as usize..).take(width) {
            let rail = if width > 1 { turn % width } else { turn } % rails;
            // A job is wider than the node only if a reload has taken engines away.
            let uses = |engine: usize| sites.iter().filter(|site| site.engine == engine).count();
            let cost = |&engine: &usize| {
                (uses(engine), engine % all_rails.max(1) != rail, self.all[engine].jobs)
            };
            let engine = (0..self.all.len()).min_by_key(cost).expect("a node has an engine");
            sites.push(self.site(engine, rail));
        }
        sites
    }

    pub fn site(&self, engine: usize, rail: usize) -> Site {
        let cores = self.all[engine].cores.clone();
        let sharers = self.all.iter().filter(|slot| slot.cores == cores).count();
        Site { engine, cores, is_alone_on_core: self.are_pinned && sharers == 1, rail }
    }

    pub fn start(&mut self, shard: &ShardHandle, assignment: Assignment) {
        self.all[shard.engine].jobs += counts_as_job(shard);
        self.all[shard.engine].engine.order(Order::Start(shard.key, Box::new(assignment)));
    }

    pub fn visit(
        &self,
        shard: &ShardHandle,
        action: impl FnOnce(&mut Assignment) -> Result<(), Fault> + Send + 'static,
    ) {
        self.all[shard.engine].engine.order(Order::Visit(shard.key, Box::new(action)));
    }

    pub fn stop(&mut self, shard: &ShardHandle) {
        self.all[shard.engine].jobs -= counts_as_job(shard);
        self.all[shard.engine].engine.order(Order::Stop(shard.key));
    }
}

/// A shard for stripes shares its engine with one for records, and the two count once.
fn counts_as_job(shard: &ShardHandle) -> usize {
    usize::from(!shard.carries_stripes)
}

/// How many engines the node gets.
fn count(settings: &Settings) -> io::Result<usize> {
    let Settings { engines, engine_cores, devices, cluster, fabric, .. } = settings;
    let chosen = match engine_cores.len() {
        // Ranks on one node reach each other without an engine.
        0 if cluster.is_none() => 1,
        0 => {
            let ports = match devices.len() {
                0 if *fabric != FabricChoice::Tcp => verbs::device_count(),
                listed => listed,
            };
            let machine = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN)?;
            let allowed = placement::allowed_cores()?.len();
            // A private daemon stands for a node that has only its share of the cores.
            let cores = machine.filter(|_| !settings.private).map_or(allowed, |it| it as usize);
            placement::engine_count(cores, placement::numa_nodes().len(), ports).min(allowed)
        }
        listed => listed,
    };
    Ok(engines.unwrap_or(chosen.max(devices.len())))
}

/// The cores for each of `count` engines: near its device, or else on the NUMA nodes in turn.
fn place(network: &Network, count: usize, settings: &Settings) -> io::Result<Vec<Vec<usize>>> {
    let numa_nodes = if count > 1 { placement::numa_nodes() } else { Vec::new() };
    let near = |engine: usize| {
        let rail = engine.checked_rem(network.rails.len());
        let near_device = rail.map(|rail| placement::cores_near(network.device(rail)));
        let in_turn = || Some(numa_nodes[engine.checked_rem(numa_nodes.len())?].clone());
        near_device.filter(|cores| !cores.is_empty()).or_else(in_turn).unwrap_or_default()
    };
    let near: Vec<_> = (0..count).map(near).collect();
    Ok(placement::place(&near, &settings.engine_cores, &placement::allowed_cores()?))
}
