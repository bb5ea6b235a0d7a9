//! A job's hold on its rails: their devices, its segments' registrations, and its shards' queues.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use weft_proto::shm::mapping::Mapping;

use super::ibv::{ProtectionDomain, Queues};
use super::rail::Rail;
use super::sizes::QueueSizes;
use super::transport::{Arrival, VerbsTransport};
use super::{Costs, DeviceSpec, Options, Port};
use crate::fabric::handover::Handover;
use crate::fabric::{Domain, OpenedShard};
use crate::memory::Memory;
use crate::shard::Capabilities;

/// Below this length, copying data into a frame that many operations share costs the engines less
/// than a work request and an answer of its own.
const MIN_ZERO_COPY: u32 = 2048;

/// A job's resources on verbs.
pub struct JobDomain {
    /// The device of each rail, or why it could not be opened.
    pub(super) devices: Vec<Result<Arc<JobDevice>, String>>,
    pub(super) nodes: usize,
    pub(super) options: Options,
    /// Whether the job's daemons make a broken link again.
    pub(super) reconnects: bool,
    pub(super) costs: Arc<Mutex<Costs>>,
}

/// What all shards of a job on one device share.
pub(super) struct JobDevice {
    spec: DeviceSpec,
    protection: Arc<ProtectionDomain>,
    /// As it was when it was last found usable.
    port: Mutex<Option<Port>>,
    /// Set once the device has failed. It is then of no more use to this job.
    pub is_dead: AtomicBool,
}

pub(super) fn no_path(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::NetworkDown, cause.to_string())
}

impl JobDomain {
    /// Opens `rails`, each written `NAME[:PORT[:GID_INDEX]]`, whether or not their ports are up.
    pub fn open(rails: &[String], options: Options, nodes: usize, reconnects: bool) -> Self {
        let open =
            |rail: &String| JobDevice::open(rail).map_err(|error| format!("{rail}: {error}"));
        let devices = rails.iter().map(open).collect();
        Self { devices, nodes, options, reconnects, costs: Arc::default() }
    }

    /// Fails unless some rail is usable now.
    pub fn check(self) -> io::Result<Self> {
        let mut causes = Vec::new();
        for rail in 0..self.devices.len() {
            match self.port(rail) {
                Ok(_) => return Ok(self),
                Err(error) => causes.push(error.to_string()),
            }
        }
        Err(io::Error::other(causes.join("; ")))
    }

    fn device(&self, rail: usize) -> io::Result<&Arc<JobDevice>> {
        match self.devices[rail].as_ref().map_err(no_path)? {
            device if device.is_dead.load(Relaxed) => {
                Err(no_path(format!("{}: the device failed or was removed", device.spec.name())))
            }
            device => Ok(device),
        }
    }

    /// The port of `rail` as it is now: a LID, an MTU or the index of a GID may change under a job.
    pub(super) fn port(&self, rail: usize) -> io::Result<Port> {
        let device = self.device(rail)?;
        let context = &device.protection.context;
        let mut known = device.port.lock().unwrap_or_else(PoisonError::into_inner);
        let port = match known.take().filter(|port| port.is_current(context)) {
            Some(port) => port,
            None => Port::best_on(context, &device.spec, &self.options).map_err(no_path)?,
        };
        Ok(known.insert(port).clone())
    }
}

impl JobDevice {
    fn open(rail: &str) -> io::Result<Arc<Self>> {
        let spec = DeviceSpec::parse(rail)?;
        let protection = ProtectionDomain::open(spec.name())?;
        let (port, is_dead) = Default::default();
        Ok(Arc::new(Self { spec, protection, port, is_dead }))
    }
}

impl Domain for JobDomain {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            rdma_read: true,
            min_zero_copy: Some(MIN_ZERO_COPY),
            ..Capabilities::BASELINE
        }
    }

    fn register(&self, mapping: Mapping) -> io::Result<Memory> {
        let on_rail = |rail| {
            let Ok(device) = self.device(rail) else { return Ok(None) };
            match device.protection.share(&mapping) {
                // No engine may have heard yet that the device has gone.
                Err(_) if self.reconnects && device.protection.context.port(1).is_err() => {
                    device.is_dead.store(true, Relaxed);
                    Ok(None)
                }
                registration => registration.map(Some),
            }
        };
        let registrations = (0..self.devices.len()).map(on_rail).collect::<io::Result<Vec<_>>>()?;
        let keys = registrations.iter().map(|it| it.as_ref().map(|it| it.keys).unwrap_or_default());
        Ok(Memory::registered(mapping, keys.collect(), Box::new(registrations)))
    }

    fn open_shard(self: Arc<Self>, rail: usize, for_bulk: bool) -> io::Result<OpenedShard> {
        let arrivals = Arc::new(Handover::new());
        let transport = VerbsTransport::new(&self, arrivals.clone())?;
        let queues = Mutex::new(vec![None; self.devices.len()]);
        let connector = ShardConnector { job: self, own_rail: rail, for_bulk, queues, arrivals };
        if connector.job.device(rail).is_ok() {
            connector.queues_on(rail)?;
        }
        Ok((Arc::new(connector), Box::new(transport)))
    }
}

/// What one shard holds on one rail.
#[derive(Clone)]
pub(super) struct RailQueues {
    pub rail: usize,
    /// Whether that is the shard's own rail, where its frames are registered.
    pub is_own: bool,
    pub device: Arc<JobDevice>,
    pub sizes: QueueSizes,
    pub queues: Arc<Queues>,
}

pub(super) struct ShardConnector {
    pub job: Arc<JobDomain>,
    pub own_rail: usize,
    for_bulk: bool,
    /// By rail. Those on another rail than its own are made when a link first moves there.
    queues: Mutex<Vec<Option<RailQueues>>>,
    pub arrivals: Arc<Handover<Arrival>>,
}

impl ShardConnector {
    pub fn queues_on(&self, rail: usize) -> io::Result<RailQueues> {
        let place = &mut self.queues.lock().unwrap_or_else(PoisonError::into_inner)[rail];
        if let Some(queues) = place {
            return Ok(queues.clone());
        }
        let (device, nodes) = (self.job.device(rail)?.clone(), self.job.nodes);
        let sizes = QueueSizes::new(nodes, &device.protection.limits)?;
        let sizes = if self.for_bulk { sizes.for_bulk(nodes) } else { sizes };
        let queues = Queues::new(device.protection.clone(), sizes.receives, sizes.completions)?;
        let queues = RailQueues { rail, is_own: rail == self.own_rail, device, sizes, queues };
        self.arrivals.push(Arrival::Rail(Box::new(Rail::new(queues.clone(), nodes)?)));
        Ok(place.insert(queues).clone())
    }
}
