//! The daemon's own life: starting, draining and stopping.

use std::io::{self, Write};
use std::sync::Arc;

use mio::net::TcpListener;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{self, Backlog, SockType};

use super::Control;
use super::events::{Events, Source, Timer};
use super::lanes::Lanes;
use super::listener::{self, SocketFile};
use super::worker::Worker;
use crate::settings::{Cluster, Settings};

/// Runs the daemon until it is told to stop. Call it before any other thread exists.
pub fn serve(settings: Settings) -> io::Result<()> {
    // A panic on one thread would leave the others, and every job, waiting for it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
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

impl Control {
    fn open(mut settings: Settings) -> io::Result<(Self, Vec<SocketFile>)> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let stops = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
        stops.thread_block()?;
        let signals = SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let events = Events::new()?;
        events.watch(&signals, Source::Signals)?;
        let lanes = Lanes::open(&settings, &events.mailbox)?;

        let mut host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let peer_listener = settings.cluster.as_mut().map(listen_for_peers).transpose()?;
        if let (Some(listener), Some(cluster)) = (&peer_listener, &settings.cluster) {
            events.watch(listener, Source::PeerListener)?;
            host = format!("{host}/{}", cluster.advertise);
        }
        let mode = if settings.private { 0o600 } else { 0o666 };
        let (client_listener, file) =
            listener::listen(&settings.socket, SockType::SeqPacket, mode)?;
        events.watch(&client_listener, Source::ClientListener)?;

        let control = Self {
            worker: Worker::spawn(events.mailbox.clone())?,
            doctor: Arc::new(lanes.doctor(settings.cluster.clone())),
            settings,
            host,
            events,
            signals,
            client_listener,
            peer_listener,
            lanes,
            ledger: Default::default(),
            clients: Default::default(),
            peers: Default::default(),
            strangers: Default::default(),
            complained: None,
            jobs: Default::default(),
            by_name: Default::default(),
            verdicts: Default::default(),
            draining: false,
            stopping: false,
        };
        Ok((control, vec![file]))
    }

    fn announce_readiness(&mut self) -> io::Result<()> {
        let (fabric, description) = (self.lanes.fabric_name(), self.lanes.describe());
        let socket = self.settings.socket.display();
        log::info!("serving {socket} as {}; fabric {fabric}: {description}", self.host);
        if self.settings.private {
            let mailbox = self.events.mailbox.clone();
            std::thread::Builder::new().name("stdin".into()).spawn(move || {
                // An error ends the input as well as anything.
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                mailbox.post(|control| control.stop_now("was stopped, as its launcher ended"));
            })?;
            writeln!(io::stdout(), "ready {fabric} {description}")?;
        }
        Ok(())
    }

    /// The first signal lets running jobs finish, and the second does not.
    pub(super) fn take_signals(&mut self) {
        while let Ok(Some(_)) = self.signals.read_signal() {
            if self.stopping {
                return self.stop_now("was stopped");
            }
            log::info!("stopping once {} jobs have finished", self.jobs.len());
            (self.draining, self.stopping) = (true, true);
            self.events.set(Timer::Drain, self.settings.drain_timeout);
        }
    }

    fn stop_now(&mut self, reason: &str) {
        (self.draining, self.stopping) = (true, true);
        self.end_all(reason);
    }
}

fn listen_for_peers(cluster: &mut Cluster) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(cluster.listen).map_err(|error| {
        io::Error::other(format!("cannot listen on {}: {error}", cluster.listen))
    })?;
    // Every node of a large job dials its home at once.
    socket::listen(&listener, Backlog::MAXALLOWABLE)?;
    if cluster.advertise.port() == 0 {
        cluster.advertise.set_port(listener.local_addr()?.port());
    }
    Ok(listener)
}
