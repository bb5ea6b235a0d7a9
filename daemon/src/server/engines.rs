//! The node's engines, each with the fabric that its jobs use.

use std::io;
use std::sync::Arc;

use weft_proto::control::admin::{self, Device};

use super::events::Mailbox;
use super::network::Network;
use super::{Message, placement};
use crate::doctor::Doctor;
use crate::engine::{self, Assignment, Driver, Engine};
use crate::fabric::Fabric;
use crate::lifecycle::JobId;
use crate::settings::{Cluster, DriverChoice, Settings};
use crate::shard::{Fault, Shard};

/// An engine, and what the control thread knows of it.
struct Slot {
    engine: Engine,
    cores: Vec<usize>,
    jobs: usize,
}

/// Engine `n` uses device `n` modulo the number of devices.
pub struct Engines {
    all: Vec<Slot>,
    pub network: Network,
    /// The number of devices, or 1 if there is none.
    rails: usize,
    driver: Driver,
    /// Held by each engine that has not yet seen the latest roll call.
    roll_call: Arc<()>,
}

impl Engines {
    pub fn open(settings: &Settings, mailbox: &Mailbox) -> io::Result<Self> {
        let driver = match settings.tcp_driver {
            DriverChoice::Auto => Driver::detect(),
            DriverChoice::IoUring => Driver::IoUring,
            DriverChoice::Mio => Driver::Mio,
        };
        let network = Network::find(settings, driver)?;
        let rails = network.rails.len().max(1);
        let count = settings.engines.unwrap_or(settings.engine_cores.len().max(rails));
        if count < rails {
            return Err(io::Error::other(format!("{rails} devices need as many `engines`")));
        }
        let slot = |cores: Vec<usize>| {
            let mailbox = mailbox.clone();
            let report =
                move |engine::JobId(job), it| mailbox.post(Message::Engine(JobId(job), it));
            let engine = placement::on_cores(&cores, || Engine::spawn(driver, report))?;
            Ok(Slot { engine, cores, jobs: 0 })
        };
        let all =
            place(&network, count, settings)?.into_iter().map(slot).collect::<io::Result<_>>()?;
        Ok(Self { all, network, rails, driver, roll_call: Arc::default() })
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

    /// The fabric for a job on `engine`, whose nodes have agreed on the one called `name`. That is
    /// still TCP if this node gained verbs during the job's rendezvous.
    pub fn fabric(&self, engine: usize, name: &str) -> Option<Arc<dyn Fabric>> {
        let Network { tcp, .. } = &self.network;
        if name == tcp.name() {
            Some(tcp.clone())
        } else {
            self.network.fabric(engine % self.rails)
        }
    }

    pub fn devices(&self) -> Vec<Device> {
        let view = |(rail, fabric): (usize, Arc<dyn Fabric>)| {
            let name = self.network.device(rail);
            let numa_node = placement::numa_node(name);
            Device { name: name.into(), description: fabric.describe(), numa_node }
        };
        self.network.fabrics().into_iter().enumerate().map(view).collect()
    }

    pub fn view(&self) -> Vec<admin::Engine> {
        let view = |(number, slot): (usize, &Slot)| admin::Engine {
            device: self.network.rails.first().map(|_| (number % self.rails) as u32),
            cores: slot.cores.iter().map(|&core| core as u32).collect(),
            jobs: slot.jobs as u32,
        };
        self.all.iter().enumerate().map(view).collect()
    }

    /// Whether every engine has taken its orders since the last call. An order for no job is dropped.
    pub fn answer_roll_call(&self) -> bool {
        let answered = Arc::strong_count(&self.roll_call) == 1;
        for slot in self.all.iter().filter(|_| answered) {
            let held = self.roll_call.clone();
            slot.engine.apply(engine::JobId(0), move |_| {
                drop(held);
                Ok(())
            });
        }
        answered
    }

    pub fn doctor(&self, cluster: Option<Cluster>) -> Doctor {
        let missing = self.network.missing().cloned().collect();
        Doctor { cluster, fabrics: self.network.fabrics(), missing, driver: self.driver }
    }

    /// The engine with the fewest jobs among those of the device for `rail`.
    pub fn choose(&self, rail: u32) -> usize {
        let first = rail as usize % self.rails;
        let engines = (first..self.all.len()).step_by(self.rails);
        engines.min_by_key(|&engine| self.all[engine].jobs).unwrap_or(first)
    }

    pub fn start(&mut self, engine: usize, job: JobId, assignment: Assignment) {
        self.all[engine].jobs += 1;
        self.all[engine].engine.start(engine::JobId(job.0), assignment);
    }

    pub fn apply(
        &self,
        engine: usize,
        job: JobId,
        action: impl FnOnce(&mut Shard) -> Result<(), Fault> + Send + 'static,
    ) {
        self.all[engine].engine.apply(engine::JobId(job.0), action);
    }

    pub fn stop(&mut self, engine: usize, job: JobId) {
        self.all[engine].jobs -= 1;
        self.all[engine].engine.stop(engine::JobId(job.0));
    }
}

/// The cores for each of `count` engines.
fn place(network: &Network, count: usize, settings: &Settings) -> io::Result<Vec<Vec<usize>>> {
    let rail = |engine: usize| engine.checked_rem(network.rails.len());
    let near = |engine| rail(engine).map(|rail| placement::cores_near(network.device(rail)));
    let near: Vec<_> = (0..count).map(|engine| near(engine).unwrap_or_default()).collect();
    Ok(placement::place(&near, &settings.engine_cores, &placement::allowed_cores()?))
}
