//! The control thread: sockets, timers, workers and engines around the jobs' [`lifecycle`]s.
//!
//! It never waits for a client, a peer or a slow call. Other threads reach it with [`Message`]s,
//! and whatever a message names may be gone by then, so every id is looked up afresh.
//!
//! [`lifecycle`]: crate::lifecycle

mod calls;
mod clients;
mod drain;
mod engines;
mod events;
mod history;
mod links;
mod network;
mod peers;
mod placement;
mod registrar;
mod reload;
mod shards;
mod sockets;
mod startup;
mod systemd;
mod tasks;
mod workers;

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use nix::sys::signalfd::SignalFd;
use weft_proto::control::attach::Answer;
use weft_proto::control::peer::{PeerMessage, StatusQuery};
use weft_proto::{Rank, SegmentId, ShardId};

pub use startup::{check, serve};

use crate::admin::{ACCEPT_PAUSE, Admin, Call, Listeners};
use crate::doctor::Doctor;
use crate::engine::{Report, ShardKey};
use crate::fabric::NewLink;
use crate::lifecycle::{Action, ClientId, EndRequest, Event, JobId, PeerId, Registry};
use crate::memory::Memory;
use crate::settings::Settings;
use crate::shard::{Segment, TeamStatus};
use crate::state::Moment;
use events::{Events, Source, Timer};

/// How many messages or connections one source gets through before the others have a turn.
const BATCH: usize = 32;

/// What other threads tell the control thread.
enum Message {
    Event(JobId, Event),
    Engine(ShardKey, Report),
    /// A worker has made a job's shards, or failed to.
    Prepared(JobId, io::Result<Box<shards::Prepared>>),
    /// A worker has mapped and registered a segment.
    Mapped(JobId, Rank, SegmentId, Segment),
    /// A worker has mapped a queue for this slot of a shard.
    QueueMapped(JobId, Rank, (ShardId, usize), Arc<Memory>),
    /// A worker has made or connected this node's end of a link.
    LinkEnd(JobId, PeerId, EndRequest, io::Result<Box<dyn NewLink>>),
    /// An engine answers a status query.
    Teams(JobId, StatusQuery, Vec<TeamStatus>),
    Admin(Call),
    /// An address or an RDMA port has come up.
    Network(Box<network::Network>),
    /// The standard input of a private daemon has closed.
    LauncherEnded,
    /// The file that is to replace the daemon has tried the settings.
    SettingsChecked(io::Result<()>),
}

struct Server {
    settings: Settings,
    jobs: Registry,
    shards: HashMap<JobId, shards::JobShards>,
    events: Events,
    signals: SignalFd,
    clients: clients::Clients,
    peers: peers::Peers,
    workers: workers::Workers,
    engines: engines::Engines,
    /// Until the admin thread takes them.
    admin_listeners: Option<Listeners>,
    admin: Option<Admin>,
    sockets: sockets::Sockets,
    reloads: reload::Reloads,
    doctor: Arc<Doctor>,
    history: history::History,
    is_stopping: bool,
    drain_deadline: Option<(Moment, SystemTime)>,
}

impl Server {
    fn run(&mut self) -> io::Result<()> {
        while !self.is_stopping || self.jobs.iter().len() > 0 {
            for source in self.events.wait()? {
                self.serve(source);
            }
            let now = Instant::now();
            while let Some(timer) = self.events.pop_expired(now) {
                match timer {
                    Timer::Resume(source) => self.serve(source),
                    Timer::Job(job) => self.jobs.handle_event(job, Event::Timeout),
                    Timer::Link(job, link) => self.jobs.handle_event(job, Event::LinkTimeout(link)),
                    Timer::Peer(peer) => {
                        let silence =
                            io::Error::new(io::ErrorKind::TimedOut, "it did not answer in time");
                        self.lose_peer(peer, silence);
                    }
                    Timer::Stall(peer) if self.peers.is_stalled(peer, &mut self.events) => {
                        self.jobs.handle_peer_stalled(peer);
                    }
                    Timer::Stall(_) => {}
                    Timer::Drain => self.check_drain(),
                    Timer::Watchdog => self.feed_watchdog(),
                }
                self.carry_out_actions();
            }
        }
        Ok(())
    }

    fn serve(&mut self, source: Source) {
        for _ in 0..BATCH {
            let more = match source {
                Source::Mailbox => self.events.pop_message().map(|it| self.handle(it)).is_some(),
                Source::Signals => self.take_signal(),
                Source::ClientListener | Source::PeerListener => self.accept(source),
                Source::AdminListener => return self.start_admin(),
                Source::Client(client) => self.read_client(client),
                // Its last words may be a Leave or an Abort.
                Source::Process(client) => self.read_client(client) || self.lose_client(client),
                Source::Peer(peer) => self.read_peer(peer),
            };
            self.carry_out_actions();
            if !more {
                return;
            }
        }
        self.events.resume(source);
    }

    /// Takes one connection, and returns whether more may wait.
    fn accept(&mut self, listener: Source) -> bool {
        let accepted = match listener {
            Source::PeerListener => self.peers.accept(self.jobs.new_peer_id(), &mut self.events),
            _ if self.leaves_clients_to_successor() => return false,
            _ => self.clients.accept(&self.events, self.jobs.usage(), &mut self.history),
        };
        let Err(error) = accepted else { return true };
        if !would_block(&error) {
            log::warn!("cannot accept a connection: {}", clients::explain(error));
            self.events.set(Timer::Resume(listener), ACCEPT_PAUSE);
        }
        false
    }

    fn read_client(&mut self, id: ClientId) -> bool {
        self.clients.read(id, &mut self.jobs, &mut self.history)
    }

    fn lose_client(&mut self, id: ClientId) -> bool {
        self.clients.get(id).inspect(|&client| self.jobs.handle_client_lost(client, "ended"));
        false
    }

    /// Takes one message, and returns whether more may wait.
    fn read_peer(&mut self, peer: PeerId) -> bool {
        match self.peers.receive(peer, &mut self.events) {
            Ok(Some(PeerMessage::Probe(probe))) if self.peers.is_unclaimed(peer) => {
                self.peers.serve_probe(peer, probe, &self.doctor, &mut self.events);
            }
            Ok(Some(message)) => self.jobs.handle_message(peer, message),
            Ok(None) => {}
            Err(error) if would_block(&error) => return false,
            Err(error) => self.lose_peer(peer, error),
        }
        true
    }

    fn lose_peer(&mut self, peer: PeerId, error: io::Error) {
        let cause = clients::explain(error);
        let was_proved = self.peers.lose(peer, &cause.to_string(), &mut self.events);
        self.jobs.handle_peer_lost(peer, &cause, was_proved);
    }

    fn carry_out_actions(&mut self) {
        while let Some(action) = self.jobs.poll_action() {
            let Self { clients, peers, events, .. } = self;
            match action {
                Action::Answer(client, Some(Answer::Refused(reason))) => {
                    clients.refuse(client, reason, &mut self.history);
                }
                Action::Answer(client, answer) => clients.answer(client, answer, &[]),
                Action::PassSegment(client, opened, memfd) => {
                    clients.answer(client, Some(Answer::Opened(opened)), &[memfd.as_fd()]);
                }
                Action::Dismiss(client, last) => clients.dismiss(client, last, self.jobs.usage()),
                Action::WatchProcess(client) => clients.watch_process(client, events),
                Action::Dial(peer, address, role) => {
                    if let Err(error) = peers.dial(peer, address, role, events) {
                        self.lose_peer(peer, error);
                    }
                }
                Action::Accept(peer, role) => peers.claim(peer, role, events),
                Action::WatchForStall(peer) => _ = peers.is_stalled(peer, events),
                Action::Send(peer, message) => peers.send(peer, message),
                Action::Close(peer, last) => peers.close(peer, last, events),
                Action::Job(job, task) => self.carry_out(job, task),
            }
        }
    }
}

fn would_block(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}
