//! The registry as administrators see it.

use std::time::{Instant, SystemTime};

use sha2::{Digest, Sha256};
use tokio::sync::broadcast;
use weft_proto::control::admin::event::Kind;
use weft_proto::control::admin::{self, Counters, Event, job};

use super::Control;
use super::registry::{Entry, Link, Phase};
use super::table::Key;

/// How many events wait for a slow reader before it misses some.
const EVENT_BACKLOG: usize = 1024;

/// Who makes a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    User(u32),
    /// With the user's id, unless the call came over TCP.
    Administrator(Option<u32>),
}

impl Caller {
    pub fn sees(self, owner: u32) -> bool {
        matches!(self, Self::Administrator(_)) || self == Self::User(owner)
    }
}

/// What has happened since the daemon started.
pub struct History {
    pub began: (Instant, SystemTime),
    finished: u64,
    failed: u64,
    /// Of the jobs that have ended.
    counters: Counters,
    /// Made for the first reader.
    events: Option<broadcast::Sender<Event>>,
}

impl History {
    pub fn new() -> Self {
        let began = (Instant::now(), SystemTime::now());
        Self { began, finished: 0, failed: 0, counters: Counters::default(), events: None }
    }

    /// Notes the end of a job.
    pub fn count(&mut self, outcome: Kind, counters: Counters) {
        *(if outcome == Kind::JobFailed { &mut self.failed } else { &mut self.finished }) += 1;
        self.counters = [self.counters, counters].into_iter().sum();
    }

    pub fn subscribe(&mut self) -> broadcast::Receiver<Event> {
        self.events.get_or_insert_with(|| broadcast::Sender::new(EVENT_BACKLOG)).subscribe()
    }
}

pub fn unix_millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

impl Control {
    /// Logs an event, and passes it to those who watch.
    pub(super) fn record(&self, kind: Kind, job: Option<Key>, uid: Option<u32>, message: String) {
        let level = if kind == Kind::JobFailed { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "{message}");
        if let Some(events) = &self.history.events {
            let (at, job) = (unix_millis(SystemTime::now()), job.map(Key::serial));
            // Nobody may be watching any more.
            let _ = events.send(Event { at, kind: kind.into(), job, uid, message });
        }
    }

    pub(super) fn view_node(&self) -> admin::Node {
        let jobs = || self.jobs.iter().map(|(_, entry)| entry);
        admin::Node {
            host: self.machine.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            started_at: unix_millis(self.history.began.1),
            state: self.state.into(),
            drain_deadline: self.drain_deadline.map(|(_, time)| unix_millis(time)),
            address: self.address().map(|address| address.to_string()).unwrap_or_default(),
            fabric: self.lanes.fabric_name().into(),
            devices: self.lanes.devices.clone(),
            engines: self.lanes.view(),
            jobs: self.jobs.len() as u32,
            ranks: jobs().map(|entry| entry.staying as u32).sum(),
            jobs_finished: self.history.finished,
            jobs_failed: self.history.failed,
            counters: Some(jobs().map(Entry::counters).chain([self.history.counters]).sum()),
            log_level: log::max_level().as_str().to_lowercase(),
        }
    }

    pub(super) fn view_jobs(&self, caller: Caller) -> Vec<admin::Job> {
        let visible = self.jobs.iter().filter(|(_, entry)| caller.sees(entry.name.uid));
        let mut jobs: Vec<_> = visible.map(|(job, entry)| entry.view(job)).collect();
        jobs.sort_by_key(|job| job.id);
        jobs
    }

    /// The job with this id or tag, if `caller` may see it.
    pub(super) fn find_job(&self, caller: Caller, name: &str) -> Option<(Key, &Entry)> {
        let (name, id) = (name.trim(), name.trim().parse::<u64>());
        self.jobs.iter().find(|(job, entry)| {
            caller.sees(entry.name.uid)
                && (id == Ok(job.serial()) || entry.tag().eq_ignore_ascii_case(name))
        })
    }
}

impl Entry {
    /// A name that all its daemons derive alike, and that gives nothing of the ticket away.
    pub fn tag(&self) -> String {
        format!("j{}", hex::encode(&Sha256::digest(&self.name.key)[..4]))
    }

    /// Names the job in the log.
    pub fn title(&self, job: Key) -> String {
        format!("job {} ({}, {}) of user {}", job.serial(), self.tag(), self.program, self.name.uid)
    }

    pub fn counters(&self) -> Counters {
        self.links().filter_map(|link| link.counters).sum()
    }

    fn links(&self) -> impl Iterator<Item = admin::Link> {
        self.running.iter().zip(&self.layout).flat_map(|(running, layout)| {
            running.links.iter().map(|(node, &link)| admin::Link {
                node: node.0,
                address: layout.addresses[node.index()].to_string(),
                up: link == Link::Up,
                counters: Some(running.counters[node.index()].read()),
            })
        })
    }

    pub fn view(&self, job: Key) -> admin::Job {
        let state = match self.phase {
            Phase::Gathering | Phase::Preparing => job::State::Attaching,
            Phase::Running => job::State::Running,
            Phase::Ending(_) => job::State::Ending,
        };
        let segments = || self.members.values().flat_map(|member| member.segments.values());
        admin::Job {
            id: job.serial(),
            tag: self.tag(),
            program: self.program.clone(),
            uid: self.name.uid,
            state: state.into(),
            created_at: unix_millis(self.created),
            size: self.size,
            nodes: self.layout.as_ref().map_or(0, |layout| layout.roster.nodes() as u32),
            local_ranks: self.members.len() as u32,
            segments: segments().count() as u32,
            bytes: segments().map(|segment| segment.bytes as u64).sum(),
            counters: Some(self.counters()),
            links: self.links().collect(),
        }
    }
}
