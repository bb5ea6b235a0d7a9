//! The daemon's settings. Flags override the environment, which overrides the file.

mod file;
mod key;
mod quotas;
mod table;
#[cfg(test)]
mod tests;
pub mod values;

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command};
use ipnet::IpNet;
use log::Level;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

pub use key::ClusterKey;
pub use quotas::{Quotas, Resource};

use crate::engine::Driver;
use crate::fabric::verbs;
use crate::text::printable;
use table::{SETTINGS, Setting, VARIABLES};
use values::Parsed;

/// The configuration file that is read if it exists.
const DEFAULT_FILE: &str = "/etc/weft/weftd.toml";
/// Where daemons meet. The admin interface and the metrics take the next two ports.
const DEFAULT_PORT: u16 = 7383;
/// How long an admin client has for its TLS handshake.
const TLS_PATIENCE: Duration = Duration::from_secs(10);

/// Which fabric to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum FabricChoice {
    /// Verbs if there is a device, else TCP.
    #[default]
    #[value(help = None)]
    Auto,
    /// RDMA.
    #[value(help = None)]
    Verbs,
    /// Sockets.
    #[value(help = None)]
    Tcp,
}

/// How a daemon meets others.
#[derive(Clone)]
pub(crate) struct Cluster {
    pub listen: SocketAddr,
    /// What others dial. Port 0 stands for the port on which it listens, and an unspecified
    /// address for the one that [`Self::own_address`] finds.
    pub advertise: SocketAddr,
    pub key: ClusterKey,
    /// The networks that it dials and accepts.
    pub allow: Vec<IpNet>,
    pub verbs: verbs::Options,
}

/// Checked settings. `weftd --help` explains them.
#[derive(Default)]
pub struct Settings {
    pub(crate) socket: PathBuf,
    pub(crate) cluster: Option<Cluster>,
    pub(crate) fabric: FabricChoice,
    pub(crate) devices: Vec<String>,
    /// None for io_uring if the kernel allows it, else mio.
    pub(crate) tcp_driver: Option<Driver>,
    pub(crate) engines: Option<usize>,
    pub(crate) engine_cores: Vec<usize>,
    pub(crate) attach_timeout: Duration,
    pub(crate) link_timeout: Duration,
    pub(crate) drain_timeout: Duration,
    /// None if the log is off.
    pub(crate) log_level: Option<Level>,
    pub(crate) metrics: Option<SocketAddr>,
    pub(crate) admin_group: Option<u32>,
    pub(crate) admin_tls: Option<(SocketAddr, Server)>,
    pub(crate) quotas: Quotas,
    pub(crate) private: bool,
}

/// Settings that have not been checked against each other.
#[derive(Default)]
struct Draft {
    settings: Settings,
    /// What relative paths start from.
    folder: PathBuf,
    listen: Option<SocketAddr>,
    advertise: Option<SocketAddr>,
    allow: Vec<IpNet>,
    verbs: verbs::Options,
    key_file: PathBuf,
    admin_listen: Option<SocketAddr>,
    admin_certificate: Option<PathBuf>,
    admin_key: Option<PathBuf>,
    admin_client_ca: Option<PathBuf>,
}

/// The command line of `weftd`.
pub fn command() -> Command {
    let flag = |setting: &Setting| {
        let help = match setting.default {
            "" => setting.help.into(),
            default => format!("{} [default: {default}]", setting.help),
        };
        let variable = VARIABLES.iter().find(|(name, _)| *name == setting.name);
        let flag = Arg::new(setting.name).long(setting.name).value_name(setting.value).help(help);
        let is_list = setting.value.ends_with("...");
        flag.env(variable.map(|&(_, variable)| variable))
            .alias((setting.name == "devices").then_some("device"))
            .action(if is_list { ArgAction::Append } else { ArgAction::Set })
    };
    let switch = |name, help| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    let config = Arg::new("config").long("config").value_name("PATH");
    let config = config.help(format!("The configuration file [default: {DEFAULT_FILE}]"));
    Command::new("weftd")
        .about("The Weft daemon. With no settings, it serves this machine alone")
        .version(env!("CARGO_PKG_VERSION"))
        .args_override_self(true)
        .arg(config.value_parser(clap::value_parser!(PathBuf)))
        .arg(switch("check", "Check the settings, keys and devices, and exit"))
        .arg(switch("private", "Serve one launcher: say when ready, and exit when input ends"))
        .args(SETTINGS.iter().map(flag))
}

impl Settings {
    /// Reads the file and the keys, and applies `flags`, which come from [`command`].
    pub fn resolve(flags: &ArgMatches) -> io::Result<Self> {
        let mut draft = Draft::new(flags.get_flag("private"))?;
        let system = Some(Path::new(DEFAULT_FILE))
            .filter(|path| !draft.settings.private && path.try_exists().unwrap_or(true));
        if let Some(path) = flags.get_one::<PathBuf>("config").map(PathBuf::as_path).or(system) {
            draft.folder = path.parent().unwrap_or(path).into();
            std::fs::read(path)
                .map_err(|error| error.to_string())
                .and_then(|contents| file::apply(&mut draft, &contents))
                .map_err(|cause| io::Error::other(format!("{}: {cause}", path.display())))?;
            draft.folder.clear();
        }
        draft.apply_flags(flags).map_err(io::Error::other)?;
        draft.finish()
    }
}

impl Draft {
    fn new(private: bool) -> io::Result<Self> {
        let mut draft = Self::default();
        draft.settings.private = private;
        for setting in SETTINGS.iter().filter(|setting| !setting.default.is_empty()) {
            (setting.set)(&mut draft, setting.default).map_err(io::Error::other)?;
        }
        draft.settings.quotas.defaults.bytes = Some(4 * nix::sys::sysinfo::sysinfo()?.ram_total());
        if private {
            // Its launcher reports why a job failed.
            draft.settings.log_level = Some(Level::Error);
        }
        Ok(draft)
    }

    fn apply_flags(&mut self, flags: &ArgMatches) -> Parsed<()> {
        for &Setting { name, set, .. } in SETTINGS {
            let Some(given) = flags.get_many::<String>(name) else { continue };
            let text = given.map(|text| text.trim()).collect::<Vec<_>>().join(",");
            let from_environment =
                flags.value_source(name) == Some(clap::parser::ValueSource::EnvVariable);
            let source = match VARIABLES.iter().find(|it| from_environment && it.0 == name) {
                Some(_) if text.is_empty() => continue,
                Some((_, variable)) => format!("{variable}="),
                None => format!("--{name} "),
            };
            set(self, &text)
                .map_err(|cause| format!("{source}{}: {cause}", printable(&text, 120)))?;
        }
        Ok(())
    }

    fn finish(self) -> io::Result<Settings> {
        let cluster = self.listen.map(|listen| self.cluster(listen)).transpose()?;
        let admin_tls = self.admin_listen.map(|at| self.tls().map(|tls| (at, tls))).transpose()?;
        Ok(Settings { cluster, admin_tls, ..self.settings })
    }

    fn cluster(&self, listen: SocketAddr) -> io::Result<Cluster> {
        let allow = match &self.allow[..] {
            [] if listen.ip().is_loopback() => {
                ["127.0.0.0/8", "::1/128"].iter().flat_map(|network| network.parse()).collect()
            }
            [] => {
                return Err(io::Error::other("`listen` needs `allow`, the other nodes' networks"));
            }
            networks => networks.to_vec(),
        };
        let (networks, link_timeout) = (allow.clone(), self.settings.link_timeout);
        let verbs = verbs::Options { networks, link_timeout, ..self.verbs.clone() };
        let key = ClusterKey::load(&self.key_file)?;
        let advertise = self.advertise.unwrap_or(SocketAddr::new(listen.ip(), 0));
        Ok(Cluster { listen, advertise, key, allow, verbs })
    }

    fn tls(&self) -> io::Result<Server> {
        const FILES: &str = "`admin-certificate`, `admin-key` and `admin-client-ca`";
        let (Some(certificate), Some(key), Some(authority)) =
            (&self.admin_certificate, &self.admin_key, &self.admin_client_ca)
        else {
            return Err(io::Error::other(format!("`admin-listen` needs {FILES}")));
        };
        let named = |path: &Path, read: io::Result<Vec<u8>>| {
            read.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
        };
        let public = |path: &Path| named(path, std::fs::read(path));
        let identity = Identity::from_pem(public(certificate)?, named(key, key::read_secret(key))?);
        let authority = Certificate::from_pem(public(authority)?);
        let tls = ServerTlsConfig::new().identity(identity).client_ca_root(authority);
        Server::builder().tls_config(tls.timeout(TLS_PATIENCE)).map_err(|error| {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            io::Error::other(format!("cannot use {FILES} together: {cause}"))
        })
    }
}

impl Cluster {
    /// Whether a daemon may be at `address`.
    pub fn allows(&self, address: IpAddr) -> bool {
        self.allow.iter().any(|network| network.contains(&address.to_canonical()))
    }

    /// The address to advertise, once the daemon can be reached at it. Until then, the error is
    /// [`io::ErrorKind::AddrNotAvailable`].
    pub fn find_address(&self) -> io::Result<IpAddr> {
        let listen = self.listen.ip();
        match UdpSocket::bind(SocketAddr::new(listen, 0)) {
            Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
                Err(io::Error::new(error.kind(), format!("this machine lacks {listen} (`listen`)")))
            }
            _ => self.own_address(),
        }
    }

    /// The address in the settings. If there is none, so that all nodes can share a file, this
    /// machine's one address in the first of the allowed networks where it has any.
    pub fn own_address(&self) -> io::Result<IpAddr> {
        if !self.advertise.ip().is_unspecified() {
            return Ok(self.advertise.ip());
        }
        let mut own = self.allowed_addresses()?;
        if own.len() > 1 {
            own.retain(|address| !address.is_loopback());
        }
        // A node with several rails is known by its address on the first that `allow` names.
        if let Some(first) =
            self.allow.iter().find(|network| own.iter().any(|it| network.contains(it)))
        {
            own.retain(|address| first.contains(address));
        }
        match own[..] {
            [address] => Ok(address),
            [] => Err(io::Error::new(
                io::ErrorKind::AddrNotAvailable,
                "this machine has no address in `allow`, and `advertise` is not set",
            )),
            _ => Err(io::Error::other(format!("set `advertise` to one of {own:?}"))),
        }
    }

    /// The other addresses at which the daemon listens, and other nodes may reach it.
    pub fn alternates(&self) -> Vec<SocketAddr> {
        if !self.listen.ip().is_unspecified() {
            return Vec::new();
        }
        let port = if self.listen.port() == 0 { self.advertise.port() } else { self.listen.port() };
        let own = self.allowed_addresses().unwrap_or_default().into_iter();
        let others = own.filter(|&it| !it.is_loopback() && it != self.advertise.ip());
        others.map(|ip| SocketAddr::new(ip, port)).collect()
    }

    fn allowed_addresses(&self) -> io::Result<Vec<IpAddr>> {
        let own = nix::ifaddrs::getifaddrs()?.filter_map(|it| values::ip_of(it.address?));
        let reachable = own.filter(|address| address.is_ipv4() || self.listen.is_ipv6());
        Ok(reachable.filter(|&address| self.allows(address)).collect())
    }
}
