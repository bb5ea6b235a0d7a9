//! Choosing the port, and on it the GID, the partition key and the traffic class.

use std::cmp::Reverse;
use std::net::Ipv6Addr;
use std::time::Duration;
use std::{fmt, io};

use ipnet::IpNet;

use super::ibv::{self, Context, Gid, PortState};
use super::infiniband::{self, PartitionKey};
use super::sysfs;

/// DSCP 26 with ECN, which is UCX's default and so the class that most sites make lossless.
const ROCE_TRAFFIC_CLASS: u8 = 106;

/// The settings that hold for every port.
#[derive(Clone, Debug)]
pub struct Options {
    /// On RoCE, a GID inside these networks is preferred.
    pub networks: Vec<IpNet>,
    /// None for the port's own, or else the usual one.
    pub traffic_class: Option<u8>,
    /// From 0 to 15.
    pub service_level: u8,
    /// None for the first in which the port is a full member. RoCE has no partitions.
    pub partition: Option<u16>,
    /// How long an outage a link outlasts. Where it cannot be made again, the NIC has to keep trying
    /// for that long, and rounds it up to less than twice as long.
    pub link_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            networks: Vec::new(),
            traffic_class: None,
            service_level: 0,
            partition: None,
            link_timeout: Duration::from_secs(7),
        }
    }
}

impl Options {
    fn allows(&self, gid: &Gid) -> bool {
        self.networks.iter().any(|network| network.contains(&gid.address.to_canonical()))
    }
}

/// What the administrator has fixed, written `DEVICE[:PORT[:GID_INDEX]]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceSpec {
    device: Option<String>,
    port: Option<u8>,
    pub(super) gid: Option<u8>,
}

impl DeviceSpec {
    pub(super) fn of(port: &Port) -> Self {
        Self { device: Some(port.device.clone()), port: Some(port.number), gid: None }
    }

    /// The device; empty if any will do.
    pub(super) fn name(&self) -> &str {
        self.device.as_deref().unwrap_or_default()
    }

    pub fn parse(text: &str) -> io::Result<Self> {
        let invalid = || {
            let message = format!("the device {text:?} is not DEVICE[:PORT[:GID_INDEX]]");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        };
        let mut parts = text.splitn(3, ':').map(str::trim);
        let device = parts.next().filter(|name| !name.is_empty()).ok_or_else(invalid)?;
        let mut number = || parts.next().map(str::parse).transpose().map_err(|_| invalid());
        Ok(Self { device: Some(device.into()), port: number()?, gid: number()? })
    }
}

/// Why a port is not used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unusable {
    /// It is not meant for data.
    #[error("{0}: it is {1}, and is used only if `devices` names it")]
    Management(String, &'static str),
    /// The device's name, and what to mend.
    #[error("{0}: {1}")]
    Fault(String, String),
}

/// A usable port of an RDMA device, and how this node sends through it.
#[derive(Clone, Debug)]
pub struct Port {
    pub(super) device: String,
    pub(super) number: u8,
    pub(super) state: PortState,
    pub(super) gid: Gid,
    gid_allowed: bool,
    /// On InfiniBand, the GID at which routers reach this port from other subnets.
    pub(super) routable_gid: Option<Gid>,
    /// None on RoCE.
    pub(super) partition_key: Option<PartitionKey>,
    pub(super) traffic_class: u8,
    pub(super) service_level: u8,
}

impl Port {
    /// Each port that `spec` allows, or why it is unusable.
    pub(super) fn list(spec: &DeviceSpec, options: &Options) -> Vec<Result<Self, Unusable>> {
        let mut names = ibv::device_names();
        names.retain(|name| spec.device.as_ref().is_none_or(|wanted| wanted == name));
        let ports = |name| Self::of_device(name, spec, options).unwrap_or_else(|it| vec![Err(it)]);
        names.iter().map(String::as_str).flat_map(ports).collect()
    }

    /// The best port that meets `spec`. If there is none, the error says what is wrong with each.
    pub(super) fn best(spec: &DeviceSpec, options: &Options) -> io::Result<Self> {
        let ports = Self::list(spec, options);
        ports.iter().flatten().min_by_key(|port| port.preference()).cloned().ok_or_else(|| {
            let all = ibv::device_names();
            let unusable = ports.iter().filter_map(|port| port.as_ref().err());
            let reasons: Vec<_> = unusable.map(Unusable::to_string).collect();
            let message = match &spec.device {
                _ if !reasons.is_empty() => format!("no usable RDMA port ({})", reasons.join("; ")),
                Some(name) if !all.is_empty() => {
                    format!("no RDMA device {name:?}; this machine has {}", all.join(", "))
                }
                _ => "no RDMA device: this machine has neither InfiniBand nor RoCE".into(),
            };
            io::Error::new(io::ErrorKind::NotFound, message)
        })
    }

    /// The least is the best. An Ethernet port with only a link-local address has not been set up.
    /// The rate goes before the link layer, because only root can recognise NVSwitch's management
    /// ports, which are InfiniBand but slower than the NICs beside them.
    pub(super) fn quality(&self) -> (bool, Reverse<u32>, bool, bool) {
        let PortState { ethernet, megabits, .. } = self.state;
        let unconfigured = ethernet && is_link_local(self.gid.address) && !self.gid_allowed;
        (unconfigured, Reverse(megabits), ethernet, !self.gid_allowed)
    }

    pub(super) fn preference(&self) -> impl Ord + '_ {
        (self.quality(), &self.device, self.number)
    }

    /// The best port that meets `spec` on its device, which is open.
    pub(super) fn best_on(
        context: &Context,
        spec: &DeviceSpec,
        options: &Options,
    ) -> io::Result<Self> {
        let (name, count) = (spec.name(), context.limits()?.ports);
        let numbers = spec.port.map_or(1..=count.max(1), |number| number..=number);
        let ports = numbers.map(|number| Self::query(context, name, number, spec, options));
        let best = ports.min_by_key(|port| (port.is_err(), port.as_ref().ok().map(Self::quality)));
        best.expect("there is a number")
            .map_err(|error| io::Error::other(format!("{name}: {error}")))
    }

    /// Whether it is still up, with the same addresses. That is far cheaper than choosing again.
    pub(super) fn is_current(&self, context: &Context) -> bool {
        let key = |key: PartitionKey| context.partition_key(self.number, key.index) == Some(key);
        let state = |it: PortState| (it.active, it.lid, it.mtu);
        context.port(self.number).is_ok_and(|now| state(now) == state(self.state))
            && context.gid(self.number, self.gid.index) == Some(self.gid)
            && self.partition_key.is_none_or(key)
            // A port may get its IP address a moment after its link-local one.
            && !(self.state.ethernet && is_link_local(self.gid.address))
    }

    fn of_device(
        name: &str,
        spec: &DeviceSpec,
        options: &Options,
    ) -> Result<Vec<Result<Self, Unusable>>, Unusable> {
        let fault = |cause: String| Unusable::Fault(name.into(), cause);
        if let Some(role) = spec.device.is_none().then(|| management_role(name)).flatten() {
            return Err(Unusable::Management(name.into(), role));
        }
        let context = Context::open(name).map_err(|error| {
            fault(format!("{error}; let weftd read and write /dev/infiniband/uverbs*"))
        })?;
        let count = context.limits().map_err(|error| fault(error.to_string()))?.ports;
        let numbers = match spec.port {
            None => 1..=count,
            Some(number) if (1..=count).contains(&number) => number..=number,
            Some(number) => return Err(fault(format!("it has no port {number}"))),
        };
        let ports = numbers.map(|number| Self::query(&context, name, number, spec, options));
        Ok(ports.map(|port| port.map_err(|error| fault(error.to_string()))).collect())
    }

    fn query(
        context: &Context,
        device: &str,
        number: u8,
        spec: &DeviceSpec,
        options: &Options,
    ) -> io::Result<Self> {
        let unusable = |why: &str| io::Error::other(format!("port {number} {why}"));
        let mut state = context.port(number)?;
        if !state.active {
            return Err(unusable(match state.ethernet {
                true => "is down; check its cable and `ip link`",
                false => "is not active; check its cable and the subnet manager",
            }));
        }
        if state.may_be_faster {
            state.megabits = state.megabits.max(sysfs::megabits(device, number).unwrap_or(0));
        }
        let gid = match spec.gid {
            None if state.ethernet => {
                let indices = (0..=u8::MAX).take(state.gids as usize);
                best_roce_gid(indices.filter_map(|index| context.gid(number, index)), options)
                    .ok_or_else(|| unusable("has no RoCE v2 GID; give its interface an IP address"))
            }
            index => {
                let index = index.unwrap_or(0);
                let gid = context.gid(number, index);
                gid.ok_or_else(|| unusable(&format!("has no GID at index {index}")))
            }
        }?;
        let (mut partition_key, mut routable_gid) = (None, None);
        if !state.ethernet {
            let table =
                (0..state.partition_keys).filter_map(|at| context.partition_key(number, at));
            let key = PartitionKey::choose(table.collect(), options.partition);
            partition_key = Some(key.map_err(|why| unusable(&why))?);
            routable_gid = context.gid(number, spec.gid.unwrap_or(infiniband::ROUTABLE_GID_INDEX));
        }
        let usual_class = || match gid.roce_v2 {
            true => sysfs::traffic_class(device, number).unwrap_or(ROCE_TRAFFIC_CLASS),
            false => 0,
        };
        Ok(Self {
            device: device.into(),
            number,
            state,
            gid,
            gid_allowed: state.ethernet && options.allows(&gid),
            routable_gid: routable_gid.filter(|gid| infiniband::router_lid(gid.address).is_some()),
            partition_key,
            traffic_class: options.traffic_class.unwrap_or_else(usual_class),
            service_level: options.service_level,
        })
    }

    /// What an administrator should change, although the port is usable.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.state.ethernet && self.state.mtu < 4096 {
            warnings
                .push("an MTU of 4200 or more on every interface and switch allows 4096".into());
        }
        if self.state.ethernet && is_link_local(self.gid.address) {
            warnings.push("its GID is link-local, so give its interface an IP address".into());
        }
        if self.partition_key.is_some_and(|key| !key.is_full_member()) {
            warnings.push(infiniband::LIMITED_MEMBER_ADVICE.into());
        }
        warnings
    }

    /// What to check when packets through this port get no answer.
    pub(super) fn silence_advice(&self) -> &'static str {
        match self.state.ethernet {
            true => {
                "check that the two addresses reach each other on UDP port 4791, and that the \
                 switches carry this `traffic-class`"
            }
            false => {
                "check that both ports are on one fabric, and that its subnet manager allows this \
                 `partition-key` and `service-level` between them"
            }
        }
    }
}

/// What `device` manages, if it is not there to carry data.
pub(super) fn management_role(device: &str) -> Option<&'static str> {
    if ibv::is_subnet_management_interface(device) {
        Some("a subnet management interface (SMI)")
    } else {
        sysfs::manages_nvswitch(device).then_some("the management port of an NVSwitch")
    }
}

fn is_link_local(gid: Ipv6Addr) -> bool {
    gid.to_ipv4_mapped().map_or(gid.is_unicast_link_local(), |address| address.is_link_local())
}

/// The RoCE v2 GID that peers are likeliest to reach: one in the cluster's networks, then one that
/// is not link-local, and among equals IPv4.
fn best_roce_gid(gids: impl Iterator<Item = Gid>, options: &Options) -> Option<Gid> {
    gids.filter(|gid| gid.roce_v2).min_by_key(|gid| {
        (!options.allows(gid), is_link_local(gid.address), gid.address.to_ipv4_mapped().is_none())
    })
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, number, state, gid, traffic_class, service_level, .. } = self;
        write!(f, "{device} port {number}, ")?;
        match self.partition_key {
            Some(key) => write!(f, "InfiniBand, LID {}, partition key {key}, ", state.lid)?,
            None => write!(f, "RoCE v{}, ", if gid.roce_v2 { 2 } else { 1 })?,
        }
        write!(f, "GID {} at index {}, ", gid.address, gid.index)?;
        if let Some(lid) = self.routable_gid.and_then(|gid| infiniband::router_lid(gid.address)) {
            write!(f, "router LID {lid}, ")?;
        }
        write!(f, "{} Gb/s, ", f64::from(state.megabits) / 1000.0)?;
        write!(f, "traffic class {traffic_class}, service level {service_level}, MTU {}", state.mtu)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gid_is_chosen_by_network_and_type_and_not_by_index() {
        let table = [
            ("fe80::1", false),
            ("fe80::1", true),
            ("::ffff:169.254.0.1", true),
            ("2001:db8::1", true),
            ("::ffff:192.0.2.1", false),
            ("::ffff:192.0.2.1", true),
            ("::ffff:198.51.100.1", true),
        ];
        let chosen = |len, network: &str| {
            let gids = (0..).zip(&table[..len]).map(|(index, &(address, roce_v2))| Gid {
                index,
                address: address.parse().unwrap(),
                roce_v2,
            });
            let options =
                Options { networks: vec![network.parse().unwrap()], ..Options::default() };
            best_roce_gid(gids, &options).map(|gid| gid.index)
        };
        let by_type = [1, 2, 4, 5, 7].map(|len| chosen(len, "10.0.0.0/8"));
        assert_eq!(by_type, [None, Some(1), Some(3), Some(3), Some(5)]);
        let by_network = ["198.51.100.0/24", "2001:db8::/32", "0.0.0.0/0"].map(|it| chosen(7, it));
        assert_eq!(by_network, [Some(6), Some(3), Some(5)]);
    }

    #[test]
    fn a_spec_names_a_device_and_perhaps_a_port_and_a_gid() {
        let named = DeviceSpec { device: Some("mlx5_0".into()), ..DeviceSpec::default() };
        assert_eq!(DeviceSpec::parse(" mlx5_0 ").unwrap(), named);
        let full = DeviceSpec { port: Some(1), gid: Some(3), ..named };
        assert_eq!(DeviceSpec::parse("mlx5_0: 1 :3").unwrap(), full);
        for text in ["", ":1", "mlx5_0:", "mlx5_0:one", "mlx5_0:1:256", "mlx5_0:1:2:3"] {
            assert_eq!(DeviceSpec::parse(text).unwrap_err().kind(), io::ErrorKind::InvalidInput);
        }
    }
}
