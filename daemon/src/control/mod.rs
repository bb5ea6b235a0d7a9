//! The control thread: it attaches clients, meets other daemons and keeps the registry of jobs.
//!
//! It never waits for a client, a peer or a slow call. Other threads reach it by posting errands,
//! and whatever an errand names may be gone by then, so every key is looked up afresh.

mod admin;
mod attach;
mod clients;
mod drain;
mod ending;
mod events;
mod lanes;
mod links;
mod listener;
mod meeting;
mod peers;
mod placement;
mod probes;
mod quota;
mod registry;
mod segments;
mod service;
mod start;
mod survey;
mod systemd;
mod table;
mod views;
mod worker;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use mio::net::TcpListener;
use nix::sys::signalfd::SignalFd;
use weft_proto::control::admin::node::State;
use weft_proto::control::attach::Abort;
use weft_proto::control::peer::JobName;

pub use service::{check, serve};

use crate::doctor::Doctor;
use crate::logger::Throttle;
use crate::settings::Settings;
use crate::shard::{Fault, Shard};
use events::{Events, Source, Timer};
use table::{Key, Table};

/// How many messages or connections one source gets through before the others have a turn.
const BATCH: usize = 32;
/// The bytes that are kept of a program's name.
const MAX_PROGRAM: usize = 128;
/// The bytes that are kept of the reason for a verdict.
const MAX_REASON: usize = 960;
/// How long a listener rests when it cannot accept, as when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Control {
    settings: Settings,
    /// This daemon's name in messages.
    host: String,
    machine: String,
    events: Events,
    signals: SignalFd,
    client_listener: OwnedFd,
    peer_listener: Option<TcpListener>,
    /// Until the admin thread takes them.
    admin_listeners: Option<admin::Listeners>,
    worker: worker::Worker,
    lanes: lanes::Lanes,
    doctor: Arc<Doctor>,
    ledger: quota::Ledger,
    clients: Table<clients::Client>,
    peers: Table<peers::Peer>,
    /// The accepted peers that have not said what they want.
    strangers: BTreeSet<Key>,
    /// On the log of refused peers, and of refused clients.
    complaints: Throttle,
    refusals: Throttle,
    jobs: Table<registry::Entry>,
    by_name: HashMap<JobName, Key>,
    /// The latest failures of jobs whose home this was.
    verdicts: VecDeque<(JobName, Abort)>,
    history: views::History,
    surveys: survey::Surveys,
    state: State,
    drain_deadline: Option<(Instant, SystemTime)>,
}

impl Control {
    fn run(&mut self) -> io::Result<()> {
        while self.state != State::Stopping || self.jobs.len() > 0 {
            for source in self.events.wait()? {
                self.serve(source);
            }
            let now = Instant::now();
            while let Some(timer) = self.events.pop_expired(now) {
                match timer {
                    Timer::Resume(source) => self.serve(source),
                    Timer::Job(job) => self.job_timed_out(job),
                    Timer::Peer(peer) => self.lose_peer(peer, "it did not answer in time"),
                    Timer::Drain => self.check_drain(),
                    Timer::Watchdog => self.feed_watchdog(),
                }
            }
        }
        Ok(())
    }

    fn serve(&mut self, source: Source) {
        match source {
            Source::Mailbox => self.run_errands(),
            Source::Signals => self.take_signals(),
            Source::ClientListener => self.accept(source, Self::accept_client),
            Source::PeerListener => self.accept(source, Self::accept_peer),
            Source::AdminListener => self.start_admin(),
            Source::Client(client) => self.read_client(client),
            Source::Process(client) => self.process_ended(client),
            Source::Peer(peer) => self.serve_peer(peer),
        }
    }

    fn run_errands(&mut self) {
        for _ in 0..BATCH {
            let Some(errand) = self.events.pop_errand() else { return };
            errand(self);
        }
        self.events.resume(Source::Mailbox);
    }

    fn accept(&mut self, listener: Source, accept_one: fn(&mut Self) -> io::Result<()>) {
        match (0..BATCH).try_for_each(|_| accept_one(self)) {
            Ok(()) => self.events.resume(listener),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => {
                log::warn!("cannot accept a connection: {error}");
                self.events.set(Timer::Resume(listener), ACCEPT_PAUSE);
            }
        }
    }

    /// What other daemons dial.
    fn address(&self) -> Option<SocketAddr> {
        self.settings.cluster.as_ref().map(|cluster| cluster.advertise)
    }

    /// Calls `action` on the engine that has the job, if one does.
    fn apply(
        &self,
        job: Key,
        action: impl FnOnce(&mut Shard) -> Result<(), Fault> + Send + 'static,
    ) {
        if let Some(running) = self.jobs.get(job).and_then(|entry| entry.running.as_ref()) {
            self.lanes.apply(running.lane, job, action);
        }
    }
}
