//! The node's engines, each with the fabric that its jobs use.

use std::io;
use std::sync::Arc;

use super::events::Mailbox;
use super::table::Key;
use crate::doctor::Doctor;
use crate::engine::{Assignment, Driver, Engine, JobId};
use crate::fabric::Fabric;
use crate::fabric::tcp::Tcp;
use crate::fabric::verbs::Verbs;
use crate::job::{Fault, Job};
use crate::settings::{Cluster, DriverChoice, FabricChoice, Settings};

pub struct Lane {
    engine: Engine,
    /// None on a daemon that serves its own machine alone.
    pub fabric: Option<Arc<dyn Fabric>>,
    pub jobs: usize,
}

/// Lane `n` uses device `n` modulo the number of devices.
pub struct Lanes {
    pub all: Vec<Lane>,
    devices: usize,
    driver: Driver,
}

impl Lanes {
    pub fn open(settings: &Settings, mailbox: &Mailbox) -> io::Result<Self> {
        let driver = match settings.tcp_driver {
            DriverChoice::Auto => Driver::detect(),
            DriverChoice::IoUring => Driver::IoUring,
            DriverChoice::Mio => Driver::Mio,
        };
        let fabrics = open_fabrics(settings, driver)?;
        let devices = fabrics.len().max(1);
        let lane = |number: usize| {
            let mailbox = mailbox.clone();
            let engine = Engine::spawn(driver, move |JobId(job), report| {
                mailbox.post(move |control| control.engine_reported(Key(job), report));
            })?;
            Ok(Lane { engine, fabric: fabrics.get(number % devices).cloned(), jobs: 0 })
        };
        Ok(Self { all: (0..devices).map(lane).collect::<io::Result<_>>()?, devices, driver })
    }

    pub fn doctor(&self, cluster: Option<Cluster>) -> Doctor {
        let fabrics = self.all[..self.devices].iter().flat_map(|lane| lane.fabric.clone());
        Doctor { cluster, fabrics: fabrics.collect(), driver: self.driver }
    }

    pub fn fabric_name(&self) -> &'static str {
        self.all[0].fabric.as_ref().map_or("none", |fabric| fabric.name())
    }

    pub fn describe(&self) -> String {
        let fabrics = self.all[..self.devices].iter().flat_map(|lane| &lane.fabric);
        let described: Vec<_> = fabrics.map(|fabric| fabric.describe()).collect();
        if described.is_empty() { "this machine alone".into() } else { described.join("; ") }
    }

    /// The lane with the fewest jobs among those of the device for `rail`.
    pub fn choose(&self, rail: u32) -> usize {
        let first = rail as usize % self.devices;
        let lanes = (first..self.all.len()).step_by(self.devices);
        lanes.min_by_key(|&lane| self.all[lane].jobs).unwrap_or(first)
    }

    pub fn start(&mut self, lane: usize, job: Key, assignment: Assignment) {
        self.all[lane].jobs += 1;
        self.all[lane].engine.start(JobId(job.0), assignment);
    }

    pub fn apply(
        &self,
        lane: usize,
        job: Key,
        action: impl FnOnce(&mut Job) -> Result<(), Fault> + Send + 'static,
    ) {
        self.all[lane].engine.apply(JobId(job.0), action);
    }

    pub fn stop(&mut self, lane: usize, job: Key) {
        self.all[lane].jobs -= 1;
        self.all[lane].engine.stop(JobId(job.0));
    }
}

fn open_fabrics(settings: &Settings, driver: Driver) -> io::Result<Vec<Arc<dyn Fabric>>> {
    let verbs = |device: Option<&str>| -> io::Result<Arc<dyn Fabric>> {
        Ok(Arc::new(Verbs::open(device)?.with_link_timeout(settings.link_timeout)))
    };
    let tcp = || Ok(vec![Arc::new(Tcp::new(driver)) as Arc<dyn Fabric>]);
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
