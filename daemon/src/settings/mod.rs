//! The daemon's settings.

mod key;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use ipnet::IpNet;
use log::LevelFilter;
use weft_proto::attach::{DEFAULT_SOCKET, SOCKET_VARIABLE};

pub use key::ClusterKey;

/// The Weft daemon. With no settings, it serves this machine alone.
#[derive(Parser)]
#[command(name = "weftd", version)]
pub struct Flags {
    /// The socket to which applications attach
    #[arg(long, env = SOCKET_VARIABLE, default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Where other nodes' daemons connect
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
    /// The address that other daemons dial
    #[arg(long, value_name = "ADDRESS")]
    advertise: Option<IpAddr>,
    /// The cluster key
    #[arg(long, default_value = ClusterKey::DEFAULT_FILE)]
    key_file: PathBuf,
    /// The networks of other daemons
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    allow: Vec<IpNet>,
    /// What carries data between nodes
    #[arg(long, default_value = "auto", ignore_case = true)]
    fabric: FabricChoice,
    /// The RDMA devices to use
    #[arg(long = "device", value_delimiter = ',')]
    devices: Vec<String>,
    /// The kernel interface for sockets
    #[arg(long, env = "WEFT_TCP_DRIVER", default_value = "auto", ignore_case = true)]
    tcp_driver: DriverChoice,
    /// How long a job waits for its ranks
    #[arg(long, default_value = "2min", value_parser = humantime::parse_duration)]
    attach_timeout: Duration,
    /// How long a peer may be unreachable
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    link_timeout: Duration,
    /// How much to log
    #[arg(long, env = "WEFT_LOG", value_parser = |text: &str| text.parse::<LevelFilter>().map_err(|error| error.to_string()))]
    log_level: Option<LevelFilter>,
    /// Serve one launcher: print a line when ready, and exit when standard input ends
    #[arg(long)]
    private: bool,
}

/// Which fabric to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum FabricChoice {
    /// Verbs if there is a device, else TCP
    Auto,
    /// RDMA
    Verbs,
    /// Sockets
    Tcp,
}

/// Which kernel interface engines use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DriverChoice {
    /// io_uring if the kernel allows it, else mio
    Auto,
    /// Completions, through io_uring
    #[value(alias = "io_uring", alias = "uring")]
    IoUring,
    /// Readiness, through epoll
    Mio,
}

/// How a daemon meets others.
#[derive(Clone)]
pub struct Cluster {
    /// Where it listens.
    pub listen: SocketAddr,
    /// What others dial. Port 0 stands for the port on which it listens.
    pub advertise: SocketAddr,
    /// What they prove to each other.
    pub key: ClusterKey,
    /// The networks that it dials and accepts.
    pub allow: Vec<IpNet>,
}

/// Checked settings.
#[allow(missing_docs)]
pub struct Settings {
    pub socket: PathBuf,
    pub cluster: Option<Cluster>,
    pub fabric: FabricChoice,
    pub devices: Vec<String>,
    pub tcp_driver: DriverChoice,
    pub attach_timeout: Duration,
    pub link_timeout: Duration,
    pub drain_timeout: Duration,
    pub log_level: LevelFilter,
    pub private: bool,
}

impl Settings {
    /// Checks the flags against each other, and reads the key.
    pub fn resolve(flags: Flags) -> io::Result<Self> {
        let quiet = if flags.private { LevelFilter::Error } else { LevelFilter::Info };
        Ok(Self {
            cluster: flags.listen.map(|listen| Cluster::resolve(listen, &flags)).transpose()?,
            socket: flags.socket,
            fabric: flags.fabric,
            devices: flags.devices,
            tcp_driver: flags.tcp_driver,
            attach_timeout: flags.attach_timeout,
            link_timeout: flags.link_timeout,
            drain_timeout: Duration::from_secs(60),
            log_level: flags.log_level.unwrap_or(quiet),
            private: flags.private,
        })
    }
}

impl Cluster {
    fn resolve(listen: SocketAddr, flags: &Flags) -> io::Result<Self> {
        let advertise = SocketAddr::new(flags.advertise.unwrap_or(listen.ip()), 0);
        if advertise.ip().is_unspecified() {
            let cause = format!("other nodes cannot dial {}: set `advertise`", advertise.ip());
            return Err(io::Error::other(cause));
        }
        let allow = match &flags.allow[..] {
            [] if listen.ip().is_loopback() => {
                ["127.0.0.0/8", "::1/128"].iter().flat_map(|network| network.parse()).collect()
            }
            [] => {
                return Err(io::Error::other("`listen` needs `allow`, the other nodes' networks"));
            }
            networks => networks.to_vec(),
        };
        Ok(Self { listen, advertise, key: ClusterKey::load(&flags.key_file)?, allow })
    }

    /// Whether a daemon may be at `address`.
    pub fn allows(&self, address: IpAddr) -> bool {
        self.allow.iter().any(|network| network.contains(&address.to_canonical()))
    }
}
