//! Every setting, with its default and its help. Flags and the file's keys both come from here.

use std::path::PathBuf;

use weft_proto::control::attach::{DEFAULT_SOCKET, SOCKET_VARIABLE};

use super::values::{self, Parsed, address, choice, list, timeout};
use super::{ClusterKey, DEFAULT_PORT, Draft, FabricChoice, Resource};
use crate::engine::Driver;
use crate::fabric::verbs;

pub(super) struct Setting {
    pub name: &'static str,
    pub value: &'static str,
    /// Empty if there is none, or if it depends on other settings.
    pub default: &'static str,
    pub help: &'static str,
    pub set: fn(&mut Draft, &str) -> Parsed<()>,
}

/// The settings that the environment can give.
pub(super) const VARIABLES: &[(&str, &str)] =
    &[("socket", SOCKET_VARIABLE), ("tcp-driver", "WEFT_TCP_DRIVER"), ("log-level", "WEFT_LOG")];

/// Each row is: name, kind of value, default, help, and the field that its text is read into.
macro_rules! settings {
    ($draft:ident, $text:ident;
     $($name:literal $value:literal $default:expr, $help:literal, $set:expr;)*) => {
        pub(super) const SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            value: $value,
            default: $default,
            help: $help,
            set: |$draft, $text| {
                $set;
                Ok(())
            },
        }),*];
    };
}

settings! { it, text;
    "socket" "PATH" DEFAULT_SOCKET, "The socket to which applications attach",
        it.settings.socket = it.path(text)?;
    "listen" "ADDRESS[:PORT]" "", "Where other nodes' daemons connect",
        it.listen = Some(address(text, DEFAULT_PORT)?);
    "advertise" "ADDRESS[:PORT]" "", "What other daemons dial, if that differs from `listen`",
        it.advertise = Some(address(text, 0)?);
    "allow" "CIDR,..." "", "The networks of the other nodes",
        it.allow = list(text, values::network)?;
    "key-file" "PATH" ClusterKey::DEFAULT_FILE, "The cluster key, made by `weft keygen`",
        it.key_file = it.path(text)?;
    "fabric" "auto|verbs|tcp" "auto", "What carries data between nodes",
        it.settings.fabric = choice(text, FABRICS)?;
    "devices" "NAME[:PORT[:GID]],..." "", "The RDMA devices to use, instead of the fastest",
        it.settings.devices = list(text, device)?;
    "traffic-class" "auto|0..255" "auto", "The traffic class of RDMA packets: DSCP times 4, plus ECN",
        it.verbs.traffic_class = values::auto_or(text, 0..=255, "106")?.map(|class| class as u8);
    "service-level" "0..15" "0", "The service level of RDMA packets",
        it.verbs.service_level = values::auto_or(text, 0..=15, "3")?.unwrap_or(0) as u8;
    "partition-key" "auto|PKEY" "auto", "The InfiniBand partition, such as 0x8001",
        it.verbs.partition = values::partition_key(text)?;
    "tcp-driver" "auto|io-uring|mio" "auto", "The kernel interface for sockets",
        it.settings.tcp_driver = choice(text, DRIVERS)?;
    "engines" "COUNT" "", "The threads that move data; by the node's cores and ports if unset",
        it.settings.engines = Some(values::number(text, 1..=256)? as usize);
    "engine-cores" "CORES" "", "The cores to pin engines to, such as 0-3,8",
        it.settings.engine_cores = values::cores(text)?;
    "attach-timeout" "TIME" "2min", "How long a job waits for its ranks to attach",
        it.settings.attach_timeout = timeout(text)?;
    "link-timeout" "TIME" "30s", "How long another node may be unreachable",
        it.settings.link_timeout = timeout(text)?;
    "drain-timeout" "TIME" "5min", "How long jobs may run on after SIGTERM or `weft drain`",
        it.settings.drain_timeout = values::duration(text)?;
    "log-level" "LEVEL" "info", "off, error, warn, info, debug or trace",
        it.settings.log_level = values::log_level(text)?.to_level();
    "metrics-listen" "ADDRESS[:PORT]" "", "Where to serve Prometheus metrics",
        it.settings.metrics = Some(address(text, DEFAULT_PORT + 2)?);
    "admin-group" "GROUP" "", "The group that may administer the daemon, beside root",
        it.settings.admin_group = Some(values::group(text)?);
    "admin-listen" "ADDRESS[:PORT]" "", "Where to serve the admin interface over mutual TLS",
        it.admin_listen = Some(address(text, DEFAULT_PORT + 1)?);
    "admin-certificate" "PATH" "", "The daemon's certificate chain, in PEM",
        it.admin_certificate = Some(it.path(text)?);
    "admin-key" "PATH" "", "The private key of that certificate, in PEM",
        it.admin_key = Some(it.path(text)?);
    "admin-client-ca" "PATH" "", "The authority that signs administrators' certificates, in PEM",
        it.admin_client_ca = Some(it.path(text)?);
    "quota-jobs" "COUNT" "1024", "The jobs that each user may have",
        it.quota(Resource::Jobs, text)?;
    "quota-bytes" "SIZE" "", "The segment memory of each user; 4 times the node's if unset",
        it.quota(Resource::Bytes, text)?;
    "quota-lazy-bytes" "SIZE" "unlimited", "How much of that may get its pages only when touched",
        it.quota(Resource::LazyBytes, text)?;
    "quota-segments" "COUNT" "32768", "The segments of each user",
        it.quota(Resource::Segments, text)?;
    "quota-teams" "COUNT" "16384", "The teams that one rank may be in",
        it.quota(Resource::Teams, text)?;
    "quota-connections" "COUNT" "4096", "The ranks and launchers of each user",
        it.quota(Resource::Connections, text)?;
}

const FABRICS: &[(&str, FabricChoice)] =
    &[("auto", FabricChoice::Auto), ("verbs", FabricChoice::Verbs), ("tcp", FabricChoice::Tcp)];
const DRIVERS: &[(&str, Option<Driver>)] = &[
    ("auto", None),
    ("io-uring", Some(Driver::IoUring)),
    ("uring", Some(Driver::IoUring)),
    ("mio", Some(Driver::Mio)),
];

fn device(text: &str) -> Parsed<String> {
    verbs::DeviceSpec::parse(text).map(|_| text.into()).map_err(|error| error.to_string())
}

impl Draft {
    fn path(&self, text: &str) -> Parsed<PathBuf> {
        if text.is_empty() { Err("expected a path".into()) } else { Ok(self.folder.join(text)) }
    }

    fn quota(&mut self, resource: Resource, text: &str) -> Parsed<()> {
        resource.set(&mut self.settings.quotas.defaults, text)
    }
}
