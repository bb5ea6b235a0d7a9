//! The node's way to other nodes: its address and its fabrics, which may come up after the daemon.
//!
//! A thread looks again whenever an RDMA port changes, and once a second while something that the
//! settings demand is missing. A change affects new jobs only. It never leads to a worse port or
//! back to TCP, since the other nodes stay where they are when this one's port goes down.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Message;
use super::events::Mailbox;
use crate::engine::Driver;
use crate::fabric::tcp::Tcp;
use crate::fabric::verbs::{self, JobDomain, PortChanges, Verbs};
use crate::fabric::{Domain, Fabric};
use crate::lifecycle::{Layout, Plan};
use crate::settings::{Cluster, FabricChoice, Settings};

/// How often the daemon looks for an address or a port that it cannot do without.
const RETRY: Duration = Duration::from_secs(1);
/// A port that comes up reports several changes, and this lets them pass as one.
const SETTLING: Duration = Duration::from_millis(200);

/// What one of the `devices`, or the automatic choice, has come to.
#[derive(Clone)]
pub enum Rail {
    Verbs(Arc<Verbs>),
    /// With the reason, if it stands in for RDMA ports that are not usable yet.
    Tcp(Option<String>),
    /// The settings demand verbs, which cannot be used for this reason.
    Missing(String),
}

/// What carries one job's traffic, for as long as it runs.
#[derive(Serialize, Deserialize)]
pub enum Route {
    /// It has one node.
    Local,
    Tcp,
    /// Its rails, each written `NAME[:PORT[:GID_INDEX]]`.
    Verbs(Vec<String>),
}

/// What the node has of what its settings ask for.
#[derive(Clone)]
pub struct Network {
    /// Empty on a daemon that serves its own machine alone.
    pub rails: Vec<Rail>,
    /// The address to advertise, or why the node lacks it. None without `listen`.
    pub address: Option<Result<IpAddr, String>>,
    pub tcp: Arc<dyn Fabric>,
    choice: FabricChoice,
    devices: Vec<String>,
    cluster: Option<Cluster>,
    /// Each rail needs an engine.
    most_rails: usize,
}

impl Network {
    /// Looks at the machine for the first time.
    pub fn find(settings: &Settings, driver: Driver, engines: usize) -> io::Result<Self> {
        let Settings { fabric: choice, devices, cluster, .. } = settings;
        let address = match cluster.as_ref().map(Cluster::find_address) {
            Some(Err(error)) if error.kind() != io::ErrorKind::AddrNotAvailable => {
                return Err(error);
            }
            address => address.map(|address| address.map_err(|error| error.to_string())),
        };
        let mut network = Self {
            rails: Vec::new(),
            address,
            tcp: Arc::new(Tcp::new(driver)),
            choice: *choice,
            devices: devices.clone(),
            cluster: cluster.clone(),
            most_rails: engines,
        };
        network.rails = match (choice, devices.len()) {
            (FabricChoice::Tcp, _) | (FabricChoice::Auto, 0) if cluster.is_none() => Vec::new(),
            (FabricChoice::Tcp, _) => vec![Rail::Tcp(None)],
            (_, count) => (0..count.max(1)).map(|rail| network.find_rail(rail)).collect(),
        };
        network.add_equal_ports();
        Ok(network)
    }

    /// Where the daemon chooses, every other port that is as good as the first becomes a rail too.
    fn add_equal_ports(&mut self) {
        if let (Some(Rail::Verbs(best)), []) = (self.rails.first().cloned(), &self.devices[..]) {
            self.rails.retain(|rail| matches!(rail, Rail::Verbs(it) if it.is_as_good_as(&best)));
            let all = best.with_equals().into_iter().take(self.most_rails);
            let all: Vec<_> = all.map(|verbs| Rail::Verbs(Arc::new(verbs))).collect();
            // A port that goes down keeps its place, or the others would change theirs.
            if all.len() > 1 && all.len() >= self.rails.len() {
                self.rails = all;
            }
        }
    }

    /// How many rails a job may use whose other nodes have at least `elsewhere`. Listed devices are
    /// in the same order everywhere, whatever their number.
    pub fn usable_rails(&self, elsewhere: usize) -> usize {
        let here = self.rails.len();
        if self.devices.is_empty() { here.min(elsewhere) } else { here }.max(1)
    }

    /// The route of a new job. It may begin on any one of its rails.
    pub fn route(&self, plan: &Plan) -> io::Result<Route> {
        let rails = || self.rails.iter().take(self.usable_rails(plan.layout.rails as usize));
        match self.missing_ports().next() {
            _ if plan.layout.roster.nodes() == 1 => Ok(Route::Local),
            // That is still TCP if this node gained verbs during the job's rendezvous.
            _ if plan.fabric == self.tcp.name() => Ok(Route::Tcp),
            _ if rails().any(|rail| matches!(rail, Rail::Verbs(_))) => {
                Ok(Route::Verbs(self.verbs_rails().into_iter().take(rails().count()).collect()))
            }
            why => Err(waits_for_port(why.map_or("it has none", String::as_str))),
        }
    }

    /// Opens a job's route. One that is `new` needs a rail that is up.
    pub fn open(
        &self,
        route: &Route,
        layout: &Layout,
        is_new: bool,
    ) -> io::Result<Option<Arc<dyn Domain>>> {
        let nodes = layout.roster.nodes();
        Ok(Some(match route {
            Route::Local => return Ok(None),
            Route::Tcp => self.tcp.open(nodes)?,
            Route::Verbs(rails) => {
                let domain = JobDomain::open(rails, self.options(), nodes, layout.reconnects);
                Arc::new(if is_new { domain.check()? } else { domain })
            }
        }))
    }

    /// The RDMA port of each rail that has or waits for one.
    pub fn verbs_rails(&self) -> Vec<String> {
        let name = |(number, rail): (usize, &Rail)| match rail {
            Rail::Verbs(verbs) => Some(verbs.rail()),
            Rail::Missing(_) | Rail::Tcp(_) => self.devices.get(number).cloned(),
        };
        self.rails.iter().enumerate().filter_map(name).collect()
    }

    fn options(&self) -> verbs::Options {
        self.cluster.as_ref().map(|it| it.verbs.clone()).unwrap_or_default()
    }

    fn find_rail(&self, rail: usize) -> Rail {
        let device = self.devices.get(rail).map(String::as_str);
        match Verbs::open(device, &self.options()) {
            Ok(verbs) => Rail::Verbs(Arc::new(verbs)),
            Err(error) if device.is_some() || self.choice == FabricChoice::Verbs => {
                Rail::Missing(error.to_string())
            }
            Err(error) => Rail::Tcp(verbs::has_devices().then(|| error.to_string())),
        }
    }

    /// Why some of the RDMA ports that the settings demand cannot be used.
    pub fn missing_ports(&self) -> impl Iterator<Item = &String> {
        self.rails
            .iter()
            .filter_map(|it| if let Rail::Missing(why) = it { Some(why) } else { None })
    }

    pub fn missing_address(&self) -> Option<&String> {
        self.address.as_ref()?.as_ref().err()
    }

    /// Why an address or a port that the settings demand is not there.
    pub fn missing(&self) -> impl Iterator<Item = &String> {
        self.missing_address().into_iter().chain(self.missing_ports())
    }

    /// What the daemon waits for, and why.
    pub fn awaited(&self) -> Vec<String> {
        let ports = self.rails.iter().filter_map(|rail| match rail {
            Rail::Missing(why) => Some(format!("an RDMA port: {why}")),
            Rail::Tcp(Some(why)) => Some(format!("an RDMA port, on TCP meanwhile: {why}")),
            Rail::Tcp(None) | Rail::Verbs(_) => None,
        });
        let address = self.missing_address().map(|why| format!("its address: {why}"));
        address.into_iter().chain(ports).collect()
    }

    /// The name of the rail's device, as far as it is known.
    pub fn device(&self, rail: usize) -> &str {
        match &self.rails[rail] {
            Rail::Verbs(verbs) => verbs.device(),
            Rail::Tcp(_) => "tcp",
            Rail::Missing(_) => {
                self.devices.get(rail).and_then(|it| it.split(':').next()).unwrap_or("")
            }
        }
    }

    pub fn fabric_name(&self) -> &'static str {
        self.fabrics().first().map_or("none", |fabric| fabric.name())
    }

    pub fn fabrics(&self) -> Vec<Arc<dyn Fabric>> {
        let fabric = |rail: &Rail| match rail {
            Rail::Tcp(_) => self.tcp.clone(),
            Rail::Verbs(verbs) => verbs.clone(),
            Rail::Missing(why) => Arc::new(MissingVerbs(why.clone())),
        };
        self.rails.iter().map(fabric).collect()
    }

    pub fn describe(&self) -> String {
        let described: Vec<_> = self.fabrics().iter().map(|fabric| fabric.describe()).collect();
        if described.is_empty() { "this machine alone".into() } else { described.join("; ") }
    }

    /// Posts each change, for as long as there can be one.
    pub fn watch(mut self, mailbox: Mailbox) -> io::Result<()> {
        if self.is_final() {
            return Ok(());
        }
        let watch = move || {
            while !self.is_final() {
                // Subscribing comes first, so that no change falls between looking and waiting.
                let changes = (self.choice != FabricChoice::Tcp).then(PortChanges::subscribe);
                let before = (self.describe(), self.awaited());
                self.look_again();
                if (self.describe(), self.awaited()) != before {
                    mailbox.post(Message::Network(Box::new(self.clone())));
                }
                match changes.filter(|_| !self.is_incomplete() && !self.is_final()) {
                    Some(changes) => changes.wait(),
                    None => std::thread::sleep(RETRY - SETTLING),
                }
                std::thread::sleep(SETTLING);
            }
        };
        std::thread::Builder::new().name("network".into()).spawn(watch).map(drop)
    }

    fn is_incomplete(&self) -> bool {
        self.missing().next().is_some()
    }

    fn is_final(&self) -> bool {
        let chooses_port = self.choice != FabricChoice::Tcp && self.devices.is_empty();
        self.cluster.is_none() || !(chooses_port || self.is_incomplete())
    }

    fn look_again(&mut self) {
        if let (Some(cluster), Some(Err(_))) = (&self.cluster, &self.address) {
            self.address = Some(cluster.find_address().map_err(|error| error.to_string()));
        }
        for rail in (0..self.rails.len()).filter(|_| self.choice != FabricChoice::Tcp) {
            self.rails[rail] = match &self.rails[rail] {
                Rail::Verbs(now) => Rail::Verbs(now.reconsider().map_or(now.clone(), Arc::new)),
                Rail::Tcp(_) | Rail::Missing(_) => self.find_rail(rail),
            };
        }
        self.add_equal_ports();
    }
}

/// Refuses probes, with the reason why there is no port.
struct MissingVerbs(String);

impl Fabric for MissingVerbs {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn describe(&self) -> String {
        "no port yet".into()
    }

    fn open(&self, _: usize) -> io::Result<Arc<dyn Domain>> {
        Err(waits_for_port(&self.0))
    }
}

fn waits_for_port(why: &str) -> io::Error {
    io::Error::other(format!("its daemon waits for an RDMA port: {why}"))
}
