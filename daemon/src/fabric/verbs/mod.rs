//! The verbs fabric, for InfiniBand and RoCE.
//!
//! Each job opens the device for itself, and so has its own protection domain, queues and events:
//! no error reaches another job. Frames go as SENDs into the peer's receive queue, and direct
//! transfers as WRITEs and READs between the applications' own pages.

mod connect;
mod credits;
mod greeting;
mod ibv;
mod infiniband;
mod link;
mod port;
mod sizes;
mod sysfs;
mod transport;

use std::io;
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use weft_proto::Node;
use weft_proto::shm::mapping::Mapping;

pub use greeting::Greeting;
pub use ibv::{PortChanges, memlock_advice};
pub(crate) use port::DeviceSpec;
pub use port::{Options, Port, Unusable};

use super::{Domain, Fabric, NewLink, Transport};
use crate::memory::Memory;
use crate::shard::Capabilities;
use ibv::{Context, QueuePair, Queues};
use sizes::QueueSizes;

/// The names of the devices that have a usable port, sorted.
pub fn device_names() -> Vec<String> {
    let usable = ports(&Options::default()).into_iter().flatten();
    let mut names: Vec<_> = usable.map(|port| port.device).collect();
    names.dedup();
    names
}

/// Whether the machine has an InfiniBand or RoCE device, usable or not.
pub fn has_devices() -> bool {
    !ibv::device_names().is_empty()
}

/// Each port of each device, or why it is unusable and how to mend that.
pub fn ports(options: &Options) -> Vec<Result<Port, Unusable>> {
    Port::list(&DeviceSpec::default(), options)
}

impl Port {
    /// Makes a queue pair, and says what the device granted.
    pub fn try_queue_pair(&self) -> io::Result<String> {
        let sizes = QueueSizes::new(2, &self.limits)?;
        let shared_receives = self.limits.shared_receives.map(|_| 1);
        let queues = Queues::new(Context::open(&self.device)?, shared_receives, sizes.completions)?;
        let inline = QueuePair::new(&queues, sizes.send_depth, 1)?.inline();
        let receives = match shared_receives {
            Some(_) => "a shared receive queue",
            None => "no shared receive queue, so each link has its own",
        };
        Ok(format!("{inline} bytes inline, {receives}"))
    }
}

/// What a fabric's jobs have cost. A job adds its counts each time that it polls for events.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// Calls that posted a chain of work requests.
    pub doorbells: u64,
    /// The work requests in those chains.
    pub requests: u64,
    /// Completions of sends and of receives.
    pub completions: u64,
    /// Bytes of frames, which are copied for sending. Nothing else is.
    pub copied_bytes: u64,
    /// Polls of sockets and events, which are the transport's only system calls.
    pub event_polls: u64,
}

impl Costs {
    fn add(&mut self, more: Self) {
        self.doorbells += more.doorbells;
        self.requests += more.requests;
        self.completions += more.completions;
        self.copied_bytes += more.copied_bytes;
        self.event_polls += more.event_polls;
    }
}

/// One port of an RDMA device.
pub struct Verbs {
    spec: DeviceSpec,
    options: Arc<Options>,
    port: Port,
    costs: Arc<Mutex<Costs>>,
}

impl Verbs {
    /// Opens `device`, written `NAME[:PORT[:GID_INDEX]]`, and chooses whatever that leaves open.
    ///
    /// The error is [`io::ErrorKind::NotFound`] if no port is usable, and says why of each.
    pub fn open(device: Option<&str>, options: &Options) -> io::Result<Self> {
        let spec = device.map(DeviceSpec::parse).transpose()?.unwrap_or_default();
        let port = Port::best(&spec, options)?;
        Ok(Self { spec, options: Arc::new(options.clone()), port, costs: Arc::default() })
    }

    /// What to use from now on, if a better port has come up, or this one has changed.
    pub fn reconsider(&self) -> Option<Self> {
        let port = Port::best(&self.spec, &self.options).ok()?;
        let is_news = match (&port.device, port.number) == (&self.port.device, self.port.number) {
            true => port.to_string() != self.port.to_string(),
            false => port.preference() < self.port.preference(),
        };
        let (spec, options, costs) = (self.spec.clone(), self.options.clone(), self.costs.clone());
        is_news.then_some(Self { spec, options, port, costs })
    }

    /// The device's name.
    pub fn device(&self) -> &str {
        &self.port.device
    }

    /// The costs of all jobs so far.
    pub fn costs(&self) -> Costs {
        *self.costs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Fabric for Verbs {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn describe(&self) -> String {
        self.port.to_string()
    }

    fn silence_advice(&self) -> &'static str {
        self.port.silence_advice()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { rdma_read: true, ..Capabilities::BASELINE }
    }

    fn open(&self, nodes: usize) -> io::Result<(Arc<dyn Domain>, Box<dyn Transport>)> {
        let context = Context::open(&self.port.device)?;
        let port = self.port.refresh(&context, &self.spec, &self.options)?;
        let sizes = QueueSizes::new(nodes, &port.limits)?;
        let shared_receives = port.limits.shared_receives.map(|_| sizes.receives);
        let queues = Queues::new(context, shared_receives, sizes.completions)?;
        let (started, links) = mpsc::channel();
        let domain = JobDomain { port, sizes, queues, options: self.options.clone(), started };
        let transport = transport::VerbsTransport::new(&domain, nodes, links, self.costs.clone())?;
        Ok((Arc::new(domain), Box::new(transport)))
    }
}

/// What a job holds on the device.
#[derive(Clone)]
struct JobDomain {
    port: Port,
    sizes: QueueSizes,
    queues: Arc<Queues>,
    options: Arc<Options>,
    /// Leads to the job's transport.
    started: mpsc::Sender<link::Link>,
}

impl Domain for JobDomain {
    fn register(&self, mapping: Mapping) -> io::Result<Memory> {
        let registration = self.queues.protection.share(&mapping)?;
        Ok(Memory::registered(mapping, registration.keys, Box::new(registration)))
    }

    fn link(&self, peer: Node) -> io::Result<Box<dyn NewLink>> {
        Ok(Box::new(connect::Connecting::new(self, peer)?))
    }
}
