//! The node's engines, each with the fabric that its jobs use.

use std::io;
use std::sync::Arc;

use weft_proto::control::admin::{self, Device};

use super::events::Mailbox;
use super::{Message, placement};
use crate::doctor::Doctor;
use crate::engine::{self, Assignment, Driver, Engine};
use crate::fabric::Fabric;
use crate::fabric::tcp::Tcp;
use crate::fabric::verbs::Verbs;
use crate::lifecycle::JobId;
use crate::settings::{Cluster, DriverChoice, FabricChoice, Settings};
use crate::shard::{Fault, Shard};

/// An engine, and what the control thread knows of it.
pub struct Slot {
    engine: Engine,
    /// None on a daemon that serves its own machine alone.
    pub fabric: Option<Arc<dyn Fabric>>,
    cores: Vec<usize>,
    jobs: usize,
}

/// Engine `n` uses device `n` modulo the number of devices.
pub struct Engines {
    pub all: Vec<Slot>,
    pub devices: Vec<Device>,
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
        let (fabrics, devices): (Vec<_>, Vec<_>) =
            open_fabrics(settings, driver)?.into_iter().unzip();
        let rails = fabrics.len().max(1);
        let count = settings.engines.unwrap_or(settings.engine_cores.len().max(rails));
        if count < rails {
            return Err(io::Error::other(format!("{rails} devices need as many `engines`")));
        }
        let near =
            |number: usize| devices.get(number % rails).map(|it| placement::cores_near(&it.name));
        let near: Vec<_> = (0..count).map(|number| near(number).unwrap_or_default()).collect();
        let places = placement::place(&near, &settings.engine_cores, &placement::allowed_cores()?);
        let slot = |(number, cores): (usize, Vec<usize>)| {
            let mailbox = mailbox.clone();
            let report =
                move |engine::JobId(job), it| mailbox.post(Message::Engine(JobId(job), it));
            let engine = placement::on_cores(&cores, || Engine::spawn(driver, report))?;
            Ok(Slot { engine, fabric: fabrics.get(number % rails).cloned(), cores, jobs: 0 })
        };
        let all = places.into_iter().enumerate().map(slot).collect::<io::Result<_>>()?;
        Ok(Self { all, devices, rails, driver, roll_call: Arc::default() })
    }

    pub fn view(&self) -> Vec<admin::Engine> {
        let view = |(number, slot): (usize, &Slot)| admin::Engine {
            device: slot.fabric.as_ref().map(|_| (number % self.rails) as u32),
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
        let fabrics = self.all[..self.rails].iter().flat_map(|slot| slot.fabric.clone());
        Doctor { cluster, fabrics: fabrics.collect(), driver: self.driver }
    }

    pub fn fabric_name(&self) -> &'static str {
        self.all[0].fabric.as_ref().map_or("none", |fabric| fabric.name())
    }

    pub fn describe(&self) -> String {
        let described: Vec<_> = self.devices.iter().map(|it| it.description.as_str()).collect();
        if described.is_empty() { "this machine alone".into() } else { described.join("; ") }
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

fn open_fabrics(settings: &Settings, driver: Driver) -> io::Result<Vec<(Arc<dyn Fabric>, Device)>> {
    let with_view = |name: String, fabric: Arc<dyn Fabric>| {
        let (description, numa_node) = (fabric.describe(), placement::numa_node(&name));
        (fabric, Device { name, description, numa_node })
    };
    let verbs = |device: Option<&str>| {
        let verbs = Verbs::open(device, &settings.verbs())?;
        io::Result::Ok(with_view(verbs.device().into(), Arc::new(verbs)))
    };
    let tcp = || Ok(vec![with_view("tcp".into(), Arc::new(Tcp::new(driver)))]);
    match (settings.fabric, &settings.devices[..]) {
        (FabricChoice::Verbs, []) => Ok(vec![verbs(None)?]),
        (FabricChoice::Verbs | FabricChoice::Auto, devices @ [_, ..]) => {
            devices.iter().map(|device| verbs(Some(device))).collect()
        }
        _ if settings.cluster.is_none() => Ok(Vec::new()),
        (FabricChoice::Tcp, _) => tcp(),
        (FabricChoice::Auto, []) => match verbs(None) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                log::info!("choosing tcp, since {error}");
                tcp()
            }
            opened => Ok(vec![opened?]),
        },
    }
}
