//! The daemon's own life: starting, and keeping its service manager informed.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use mio::net::TcpListener;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::SockType;
use sd_notify::NotifyState;
use weft_proto::control::admin::node::State;
use weft_proto::control::admin::socket_beside;

use super::admin::Listeners;
use super::events::{Events, Source, Timer};
use super::lanes::Lanes;
use super::listener::{self, SocketFile};
use super::quota::Ledger;
use super::views::History;
use super::worker::Worker;
use super::{Control, systemd};
use crate::settings::{Cluster, Settings};

/// Runs the daemon until it is told to stop. Call it before any other thread exists.
pub fn serve(settings: Settings) -> io::Result<()> {
    crate::engine::abort_on_other_panics();
    let directory = settings.socket.parent().filter(|_| settings.private).map(ToOwned::to_owned);
    let served = Control::open(settings).and_then(|(mut control, _socket_files)| {
        control.announce_readiness()?;
        control.run()
    });
    if let Some(directory) = directory {
        // This succeeds for the last of the daemons that share it.
        let _ = std::fs::remove_dir(directory);
    }
    served
}

/// Tries the devices and cores that `settings` name, and says what a daemon would use. It takes no
/// socket, so it can run beside one.
pub fn check(settings: &Settings) -> io::Result<String> {
    let events = Events::new()?;
    let lanes = Lanes::open(settings, &events.mailbox)?;
    let cluster = settings.cluster.as_ref();
    let address = cluster.map(|it| format!("address {}; ", it.advertise.ip())).unwrap_or_default();
    Ok(format!("{address}fabric {}: {}", lanes.fabric_name(), lanes.describe()))
}

impl Control {
    fn open(mut settings: Settings) -> io::Result<(Self, Vec<SocketFile>)> {
        let activated = systemd::Activated::take()?;
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let stops = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
        stops.thread_block()?;
        let signals = SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let events = Events::new()?;
        events.watch(&signals, Source::Signals)?;
        let lanes = Lanes::open(&settings, &events.mailbox)?;

        let machine = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let mut host = machine.clone();
        let peer_listener = settings.cluster.as_mut().map(listen_for_peers).transpose()?;
        if let (Some(listener), Some(cluster)) = (&peer_listener, &settings.cluster) {
            events.watch(listener, Source::PeerListener)?;
            host = format!("{host}/{}", cluster.advertise);
        }
        let mode = if settings.private { 0o600 } else { 0o666 };
        let mut files = Vec::new();
        let mut listen = |activated: Option<OwnedFd>, path: &Path, kind| match activated {
            Some(socket) => Ok(socket),
            None => listener::listen(path, kind, mode).map(|(socket, file)| {
                files.push(file);
                socket
            }),
        };
        let client_listener = listen(activated.clients, &settings.socket, SockType::SeqPacket)?;
        events.watch(&client_listener, Source::ClientListener)?;
        let admin = listen(activated.admin, &socket_beside(&settings.socket), SockType::Stream)?;
        events.watch(&admin, Source::AdminListener)?;

        let control = Self {
            worker: Worker::spawn(events.mailbox.clone())?,
            doctor: Arc::new(lanes.doctor(settings.cluster.clone())),
            admin_listeners: Some(Listeners::open(admin, &settings)?),
            ledger: Ledger::new(settings.quotas.clone()),
            settings,
            host,
            machine,
            events,
            signals,
            client_listener,
            peer_listener,
            lanes,
            clients: Default::default(),
            peers: Default::default(),
            strangers: Default::default(),
            complaints: Default::default(),
            refusals: Default::default(),
            jobs: Default::default(),
            by_name: Default::default(),
            verdicts: Default::default(),
            history: History::new(),
            surveys: Default::default(),
            state: State::Serving,
            drain_deadline: None,
        };
        Ok((control, files))
    }

    fn announce_readiness(&mut self) -> io::Result<()> {
        let (fabric, description) = (self.lanes.fabric_name(), self.lanes.describe());
        let socket = self.settings.socket.display();
        log::info!("serving {socket} as {}; fabric {fabric}: {description}", self.host);
        if self.admin_listeners.as_ref().is_some_and(Listeners::are_public) {
            self.start_admin();
        }
        if self.settings.private {
            let mailbox = self.events.mailbox.clone();
            std::thread::Builder::new().name("stdin".into()).spawn(move || {
                // An error ends the input as well as anything.
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                mailbox.post(|control| control.stop_now("was stopped, as its launcher ended"));
            })?;
            writeln!(io::stdout(), "ready {fabric} {description}")?;
        } else {
            systemd::notify(&[NotifyState::Ready, NotifyState::Status("serving")]);
            self.feed_watchdog();
        }
        Ok(())
    }

    pub(super) fn start_admin(&mut self) {
        let Some(listeners) = self.admin_listeners.take() else { return };
        let unwatched = self.events.unwatch(&listeners.unix);
        if let Err(error) = unwatched.and_then(|()| listeners.serve(self.events.mailbox.clone())) {
            log::error!("cannot start the admin interface: {error}");
        }
    }

    /// Tells the service manager that this thread and every engine still turn.
    pub(super) fn feed_watchdog(&mut self) {
        let Some(patience) = sd_notify::watchdog_enabled() else { return };
        if self.lanes.answer_roll_call() {
            systemd::notify(&[NotifyState::Watchdog]);
        }
        self.events.set(Timer::Watchdog, patience / 4);
    }
}

fn listen_for_peers(cluster: &mut Cluster) -> io::Result<TcpListener> {
    let listener = listener::listen_on(cluster.listen, "other daemons")?;
    if cluster.advertise.port() == 0 {
        cluster.advertise.set_port(listener.local_addr()?.port());
    }
    Ok(TcpListener::from_std(listener))
}
