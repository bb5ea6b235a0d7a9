//! The daemon's own life: starting, and keeping its service manager informed.

use std::io::{self, Write};
use std::sync::Arc;

use mio::net::TcpListener;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use sd_notify::NotifyState;

use super::clients::Clients;
use super::engines::Engines;
use super::events::{Events, Source, Timer};
use super::history::History;
use super::network::Network;
use super::peers::Peers;
use super::reload::{self, Predecessor, Reach, Reloads};
use super::sockets::Sockets;
use super::workers::Workers;
use super::{Message, Server, drain, systemd};
use crate::admin::Listeners;
use crate::lifecycle::{Config, Registry};
use crate::settings::{Cluster, Settings};

/// A core dump gets private memory and ELF headers, and nothing that is shared: see core(5).
const CORE_DUMP_FILTER: &str = "0x11";

/// Runs the daemon until it is told to stop. Call it before any other thread exists.
pub fn serve(settings: Settings) -> io::Result<()> {
    drain::signals().thread_block()?;
    let predecessor = Predecessor::find()?;
    crate::logger::start(settings.log_level)?;
    crate::engine::abort_on_other_panics();
    let directory = settings.socket.parent().filter(|_| settings.private).map(ToOwned::to_owned);
    let is_successor = predecessor.is_some();
    let served = Server::open(settings, predecessor, false).and_then(|mut server| {
        server.begin_serving(is_successor)?;
        server.run().inspect(|()| systemd::flush(&server.workers))
    });
    if let Some(directory) = directory {
        // This succeeds for the last of the daemons that share it.
        let _ = std::fs::remove_dir(directory);
    }
    log::logger().flush();
    served
}

/// Tries the devices and cores that `settings` name, and says what a daemon would use. It takes no
/// socket, so it can run beside one. For a daemon that reloads, it tries that one's state too.
pub fn check(settings: Settings) -> io::Result<String> {
    if let Some(predecessor) = Predecessor::find()? {
        // The jobs wait meanwhile, so the end of the process has to do for tidying up.
        std::mem::forget(Server::open(settings, Some(predecessor), true)?);
        return Ok(reload::ACCEPTANCE.into());
    }
    let (events, settings) = (Events::new()?, &settings);
    let network = Engines::open(settings, &events.mailbox)?.network;
    if let Some(cause) = network.missing_ports().next() {
        return Err(io::Error::other(cause.clone()));
    }
    let address = settings.cluster.as_ref().map(Cluster::own_address).transpose()?;
    let address = address.map(|address| format!("address {address}; ")).unwrap_or_default();
    let (fabric, description) = (network.fabric_name(), network.describe());
    Ok(format!("The settings are good: {address}fabric {fabric}: {description}\n"))
}

impl Server {
    /// A `trial` has no effect on a predecessor's sockets or jobs.
    fn open(
        mut settings: Settings,
        predecessor: Option<Predecessor>,
        trial: bool,
    ) -> io::Result<Self> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        if let Err(error) = std::fs::write("/proc/self/coredump_filter", CORE_DUMP_FILTER) {
            log::warn!("cannot keep jobs' memory out of core dumps: {error}");
        }
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let signals = SignalFd::with_flags(&drain::signals(), flags)?;
        let events = Events::new()?;
        events.watch(&signals, Source::Signals)?;
        let reach = Reach::of(&settings);
        predecessor.iter().try_for_each(|it| it.constrain(&mut settings, trial))?;
        let engines = Engines::open(&settings, &events.mailbox)?;
        let may_wait = match &predecessor {
            // The same address and ports may be down just now, but a mistake in new settings must not
            // pass for that.
            Some(predecessor) => predecessor.saved.reach == reach,
            // A launcher cannot wait, and without `listen` no port would ever be used.
            None => !settings.private && settings.cluster.is_some(),
        };
        if let Some(cause) = engines.network.missing().next().filter(|_| !may_wait) {
            return Err(io::Error::other(cause.clone()));
        }

        let (mut sockets, executable) = match &predecessor {
            Some(predecessor) => {
                (predecessor.sockets(&settings)?, predecessor.saved.executable.clone())
            }
            None => (Sockets::open(&settings)?, reload::installed_path()?),
        };
        let peer_listener = settings.cluster.as_mut().map(|it| listen_for_peers(it, &mut sockets));
        let network = peer_listener.transpose()?.zip(settings.cluster.clone());
        if let Some((listener, _)) = &network {
            events.watch(listener, Source::PeerListener)?;
        }
        let (client_listener, admin) =
            (sockets.clients.0.try_clone()?, sockets.admin.0.try_clone()?);
        events.watch(&client_listener, Source::ClientListener)?;
        events.watch(&admin, Source::AdminListener)?;
        let admin = Listeners::open(admin, &settings, |address, purpose| {
            sockets.listen_on(address, purpose)
        })?;

        let config = configure(&mut settings, &engines);
        let workers = Workers::spawn()?;
        let mut server = Self {
            jobs: Registry::new(config, settings.quotas.clone()),
            shards: Default::default(),
            clients: Clients::new(client_listener, workers.clone())?,
            peers: Peers::new(network, settings.link_timeout),
            doctor: Arc::new(engines.doctor(settings.cluster.clone())),
            admin_listeners: Some(admin),
            admin: None,
            history: History::new(),
            is_stopping: false,
            drain_deadline: None,
            reloads: Reloads::new(executable, reach),
            sockets,
            settings,
            events,
            signals,
            workers,
            engines,
        };
        predecessor.into_iter().try_for_each(|it| server.take_over(it, trial))?;
        Ok(server)
    }

    /// Gives new jobs an address or a port that has come up. Running jobs keep what they have.
    pub(super) fn change_network(&mut self, network: Network) {
        if let Err(error) = self.engines.change_network(network, &self.settings) {
            log::warn!("cannot move the engines near their devices: {error}");
        }
        self.jobs.reconfigure(configure(&mut self.settings, &self.engines));
        self.doctor = Arc::new(self.engines.doctor(self.settings.cluster.clone()));
        self.log_network();
    }

    fn log_network(&self) {
        let network = &self.engines.network;
        network.awaited().iter().for_each(|what| log::warn!("waiting for {what}"));
        let (socket, host) = (self.settings.socket.display(), &self.jobs.config().host);
        let (fabric, description) = (network.fabric_name(), network.describe());
        log::info!("serving {socket} as {host}; fabric {fabric}: {description}");
    }

    fn begin_serving(&mut self, is_successor: bool) -> io::Result<()> {
        self.sockets.begin_serving();
        self.carry_out_actions();
        self.engines.network.clone().watch(self.events.mailbox.clone())?;
        self.log_network();
        if is_successor {
            self.announce_takeover();
        }
        if self.admin_listeners.as_ref().is_some_and(Listeners::are_public) {
            self.start_admin();
        }
        if self.settings.private {
            let mailbox = self.events.mailbox.clone();
            std::thread::Builder::new().name("stdin".into()).spawn(move || {
                // An error ends the input as well as anything.
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                mailbox.post(Message::LauncherEnded);
            })?;
        }
        if !is_successor {
            // Whoever waits for the daemon may next look for its addresses in the log.
            log::logger().flush();
            if self.settings.private {
                let network = &self.engines.network;
                let (fabric, description) = (network.fabric_name(), network.describe());
                return writeln!(io::stdout(), "ready {fabric} {description}");
            }
            systemd::notify(&self.workers, NotifyState::Status("serving"));
            systemd::notify(&self.workers, NotifyState::Ready);
        }
        self.feed_watchdog();
        Ok(())
    }

    pub(super) fn start_admin(&mut self) {
        let Some(listeners) = self.admin_listeners.take() else { return };
        let mailbox = self.events.mailbox.clone();
        let post = move |call| mailbox.post(Message::Admin(call));
        let unwatched = self.events.unwatch(&listeners.unix);
        let admin = unwatched.and_then(|()| listeners.serve(post));
        self.admin = admin
            .inspect_err(|error| log::error!("cannot start the admin interface: {error}"))
            .ok();
    }

    /// Tells the service manager that this thread and every engine still turn.
    pub(super) fn feed_watchdog(&mut self) {
        let Some(patience) = sd_notify::watchdog_enabled() else { return };
        if self.engines.answer_roll_call() {
            systemd::notify(&self.workers, NotifyState::Watchdog);
        }
        self.events.set(Timer::Watchdog, patience / 4);
    }
}

/// Enters the address that the node has found in `settings`, and returns what lifecycles need.
fn configure(settings: &mut Settings, engines: &Engines) -> Config {
    let network = &engines.network;
    if let (Some(cluster), Some(Ok(address))) = (&mut settings.cluster, &network.address) {
        cluster.advertise.set_ip(*address);
    }
    let address = settings.cluster.as_ref().map(|cluster| cluster.advertise);
    let address = address.filter(|address| !address.ip().is_unspecified());
    let alternates = settings.cluster.iter().flat_map(Cluster::alternates);
    let host = super::calls::hostname();
    Config {
        host: address.map_or(host.clone(), |address| format!("{host}/{address}")),
        address,
        missing_address: network.missing_address().cloned(),
        alternates: alternates.map(|address| address.to_string()).collect(),
        allow: settings.cluster.iter().flat_map(|cluster| cluster.allow.clone()).collect(),
        fabric: network.fabric_name().into(),
        reconnects: network.fabric_name() == "verbs",
        link_timeout: settings.link_timeout,
        engines: engines.count(),
        rails: network.rails.len(),
        attach_timeout: settings.attach_timeout,
    }
}

fn listen_for_peers(cluster: &mut Cluster, sockets: &mut Sockets) -> io::Result<TcpListener> {
    let listener = sockets.listen_on(cluster.listen, "other daemons")?;
    if cluster.advertise.port() == 0 {
        cluster.advertise.set_port(listener.local_addr()?.port());
    }
    Ok(TcpListener::from_std(listener))
}
