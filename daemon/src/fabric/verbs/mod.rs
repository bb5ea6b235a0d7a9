//! The verbs fabric, for InfiniBand and RoCE.
//!
//! Each job opens the device for itself, and so has its own protection domain, queues and events:
//! no error reaches another job. Frames go as SENDs into the job's shared receive queue, and direct
//! transfers as WRITEs and READs between the applications' own pages.

mod budget;
mod choice;
mod connect;
mod credits;
mod ibv;
mod link;
mod transport;

use std::io;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use weft_proto::Node;
use weft_proto::shm::mapping::Mapping;

pub use ibv::memlock_advice;

use super::{Domain, Fabric, NewLink, Transport};
use crate::memory::Memory;
use crate::shard::Capabilities;
use budget::Budget;
use choice::Choice;
pub(crate) use choice::Wish;
use ibv::{Context, Protection, Queues};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(7);

/// The names of the devices that have a usable port, sorted.
pub fn device_names() -> Vec<String> {
    let usable = Choice::survey(Wish::default()).into_iter().flatten();
    let mut names: Vec<_> = usable.map(|choice| choice.device).collect();
    names.dedup();
    names
}

/// A usable port.
pub struct PortReport {
    /// Its device, number, address and MTU, for people.
    pub description: String,
    /// RoCE, as opposed to InfiniBand.
    pub ethernet: bool,
    /// In bytes.
    pub mtu: u32,
}

/// Each port of each device, or why it is unusable and how to mend that.
pub fn survey() -> Vec<Result<PortReport, String>> {
    let report = |choice: Choice| PortReport {
        description: choice.to_string(),
        ethernet: choice.state.ethernet,
        mtu: choice.state.mtu,
    };
    Choice::survey(Wish::default()).into_iter().map(|port| port.map(report)).collect()
}

/// What a fabric's jobs have cost. A job adds its share whenever it rests, and now and then.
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
    /// Looks at sockets and events, which are the transport's only system calls.
    pub looks: u64,
}

impl Costs {
    fn add(&mut self, more: Self) {
        self.doorbells += more.doorbells;
        self.requests += more.requests;
        self.completions += more.completions;
        self.copied_bytes += more.copied_bytes;
        self.looks += more.looks;
    }
}

/// One port of an RDMA device.
pub struct Verbs {
    wish: Option<String>,
    choice: Choice,
    patience: Duration,
    costs: Arc<Mutex<Costs>>,
}

impl Verbs {
    /// Opens `device`, written `NAME[:PORT[:GID_INDEX]]`, and chooses whatever that leaves open.
    ///
    /// The error is [`io::ErrorKind::NotFound`] if no port is usable, and says why of each.
    pub fn open(device: Option<&str>) -> io::Result<Self> {
        let choice = Choice::best(wish(device)?)?;
        let wish = device.map(String::from);
        Ok(Self { wish, choice, patience: DEFAULT_PATIENCE, costs: Arc::default() })
    }

    /// Sets how long an outage a link outlasts. The NIC rounds it up, to less than twice as long.
    pub fn with_link_timeout(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The device's name.
    pub fn device(&self) -> &str {
        &self.choice.device
    }

    /// The costs of all jobs so far.
    pub fn costs(&self) -> Costs {
        *self.costs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn wish(device: Option<&str>) -> io::Result<Wish<'_>> {
    device.map_or(Ok(Wish::default()), Wish::parse)
}

impl Fabric for Verbs {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn describe(&self) -> String {
        self.choice.to_string()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { rdma_read: true, ..Capabilities::BASELINE }
    }

    fn open(&self, nodes: usize) -> io::Result<(Arc<dyn Domain>, Box<dyn Transport>)> {
        let context = Context::open(&self.choice.device)?;
        let choice = self.choice.refresh(&context, wish(self.wish.as_deref())?)?;
        let budget = Budget::new(nodes, &choice.limits)?;
        let queues = Queues::new(Protection::new(context)?, budget.receives, budget.completions)?;
        let (started, links) = mpsc::channel();
        let share = Share { choice, budget, queues, patience: self.patience, started };
        let transport = transport::Links::new(&share, nodes, links, self.costs.clone())?;
        Ok((Arc::new(share), Box::new(transport)))
    }
}

/// A job's share of the device.
#[derive(Clone)]
struct Share {
    choice: Choice,
    budget: Budget,
    queues: Arc<Queues>,
    patience: Duration,
    /// Leads to the job's transport.
    started: mpsc::Sender<link::Link>,
}

impl Domain for Share {
    fn register(&self, mapping: Mapping) -> io::Result<Memory> {
        let registration = self.queues.protection.share(&mapping)?;
        Ok(Memory::registered(mapping, registration.keys, Box::new(registration)))
    }

    fn link(&self, peer: Node) -> io::Result<Box<dyn NewLink>> {
        Ok(Box::new(connect::Connecting::new(self, peer)?))
    }
}
