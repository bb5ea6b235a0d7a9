//! The verbs fabric, for InfiniBand and RoCE.
//!
//! Each job opens the device for itself, and so has its own protection domain, queues and events:
//! no error reaches another job. Frames go as SENDs into the peer's receive queue, and direct
//! transfers as WRITEs and READs between the applications' own pages.

mod connect;
mod credits;
mod domain;
mod greeting;
mod ibv;
mod infiniband;
mod link;
mod loans;
mod port;
mod rail;
mod sizes;
mod sysfs;
mod transport;

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

pub use domain::JobDomain;
pub use greeting::Greeting;
pub use ibv::{PortChanges, memlock_advice};
pub(crate) use port::DeviceSpec;
pub use port::{Options, Port, Unusable};

use super::{Domain, Fabric};
use ibv::{ProtectionDomain, QueuePair, Queues};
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

/// Whether the machine has the device of `rail`, usable or not.
pub fn has_device(rail: &str) -> bool {
    DeviceSpec::parse(rail).is_ok_and(|spec| ibv::device_names().iter().any(|it| it == spec.name()))
}

/// How many devices are there to carry data, usable or not.
pub fn device_count() -> usize {
    ibv::device_names().iter().filter(|name| port::management_role(name).is_none()).count()
}

/// Each port of each device, or why it is unusable and how to mend that.
pub fn ports(options: &Options) -> Vec<Result<Port, Unusable>> {
    Port::list(&DeviceSpec::default(), options)
}

impl Port {
    /// Makes a queue pair, and says what the device granted.
    pub fn try_queue_pair(&self) -> io::Result<String> {
        let protection = ProtectionDomain::open(&self.device)?;
        let sizes = QueueSizes::new(2, &protection.limits)?;
        let queues = Queues::new(protection, 1, sizes.completions)?;
        let inline = QueuePair::new(&queues, sizes.send_depth, 1)?.inline();
        let receives = match queues.protection.limits.shared_receives {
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
    /// Bytes of the frames that were sent.
    pub frame_bytes: u64,
    /// Bytes of those that were not built in registered memory, and were copied there.
    pub copied_bytes: u64,
    /// The most frames that one link had sent, and did not know to have been run.
    pub most_frames_in_flight: u32,
    /// Polls of sockets and events, which are the transport's only system calls.
    pub event_polls: u64,
}

impl Costs {
    fn add(&mut self, more: Self) {
        self.doorbells += more.doorbells;
        self.requests += more.requests;
        self.completions += more.completions;
        self.frame_bytes += more.frame_bytes;
        self.copied_bytes += more.copied_bytes;
        self.most_frames_in_flight = self.most_frames_in_flight.max(more.most_frames_in_flight);
        self.event_polls += more.event_polls;
    }
}

/// One port of an RDMA device.
pub struct Verbs {
    spec: DeviceSpec,
    options: Options,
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
        Ok(Self { spec, options: options.clone(), port, costs: Arc::default() })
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

    /// Whether nothing but their names would decide between the two ports.
    pub fn is_as_good_as(&self, other: &Self) -> bool {
        self.port.quality() == other.port.quality()
    }

    /// The ports that are as good as this one, in the order of their names. Each keeps to its port.
    pub fn with_equals(&self) -> Vec<Self> {
        let equals = ports(&self.options).into_iter().flatten();
        let equals = equals.filter(|port| port.quality() == self.port.quality());
        let open = |(rail, port): (usize, Port)| {
            // The first still moves to a better port.
            let spec = if rail == 0 { self.spec.clone() } else { DeviceSpec::of(&port) };
            Self { spec, options: self.options.clone(), port, costs: self.costs.clone() }
        };
        equals.enumerate().map(open).collect()
    }

    /// The device's name.
    pub fn device(&self) -> &str {
        &self.port.device
    }

    /// Its port as a job's rail, written `NAME:PORT[:GID_INDEX]`.
    pub fn rail(&self) -> String {
        let gid = self.spec.gid.map(|index| format!(":{index}")).unwrap_or_default();
        format!("{}:{}{gid}", self.port.device, self.port.number)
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

    fn open(&self, nodes: usize) -> io::Result<Arc<dyn Domain>> {
        let mut domain = JobDomain::open(&[self.rail()], self.options.clone(), nodes, false);
        domain.costs = self.costs.clone();
        Ok(Arc::new(domain.check()?))
    }
}
