//! What has happened since the daemon started, and the administrators who listen for more.

use std::collections::HashMap;
use std::time::{Instant, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use weft_proto::control::admin::event::Kind;
use weft_proto::control::admin::{Counters, Event, unix_millis};
use weft_proto::control::peer::StatusReport;

use crate::admin::Reports;
use crate::lifecycle::{Client, JobId, Lifecycle};
use crate::logger::Throttle;
use crate::state::Moment;

/// How many events wait for a slow reader before it misses some.
const EVENT_BACKLOG: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct History {
    pub began: (Moment, SystemTime),
    pub finished: u64,
    pub failed: u64,
    /// Of the jobs that have ended.
    pub traffic: Counters,
    pub reloads: u64,
    pub links: LinkCounts,
    #[serde(skip)]
    refusals: Throttle,
    /// Made for the first reader.
    #[serde(skip)]
    events: Option<broadcast::Sender<Event>>,
    /// Who waits for the answers to each status query.
    #[serde(skip)]
    queries: HashMap<u64, Reports>,
    latest_query: u64,
}

/// The changes in all jobs' connections.
#[derive(Default, Serialize, Deserialize)]
pub struct LinkCounts {
    pub reconnections: u64,
    pub moves: u64,
    pub home_reconnections: u64,
}

impl History {
    pub fn new() -> Self {
        Self {
            began: (Moment(Instant::now()), SystemTime::now()),
            finished: 0,
            failed: 0,
            traffic: Counters::default(),
            reloads: 0,
            links: LinkCounts::default(),
            refusals: Throttle::default(),
            events: None,
            queries: HashMap::new(),
            latest_query: 0,
        }
    }

    pub fn subscribe(&mut self) -> broadcast::Receiver<Event> {
        self.events.get_or_insert_with(|| broadcast::Sender::new(EVENT_BACKLOG)).subscribe()
    }

    /// Logs an event, and passes it to those who watch.
    pub fn record(&self, kind: Kind, job: Option<JobId>, uid: Option<u32>, message: String) {
        let is_trouble = matches!(kind, Kind::JobFailed | Kind::ReloadFailed | Kind::LinkDown);
        let level = if is_trouble { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "{message}");
        if let Some(events) = &self.events {
            let (at, job) = (unix_millis(SystemTime::now()), job.map(|job| job.0));
            // Nobody may be watching any more.
            let _ = events.send(Event { at, kind: kind.into(), job, uid, message });
        }
    }

    pub fn record_refusal(&mut self, Client { pid, uid, .. }: Client, reason: &str) {
        if self.refusals.admit() {
            let message = format!("refused process {pid} of user {uid}: {reason}");
            self.record(Kind::Refused, None, Some(uid), message);
        }
    }

    pub fn record_end(&mut self, job: &Lifecycle, traffic: Counters) {
        // A ticket that no rank used never became a job.
        if job.size == 0 {
            return;
        }
        let (kind, outcome) = match job.verdict().map(|it| (it.status, it.reason.as_str())) {
            None => (Kind::JobFinished, "finished".into()),
            Some((0, "")) => (Kind::JobFinished, "exited".into()),
            Some((status, "")) => (Kind::JobFailed, format!("exited with status {status}")),
            Some((_, reason)) => (Kind::JobFailed, format!("failed: {reason}")),
        };
        *(if kind == Kind::JobFailed { &mut self.failed } else { &mut self.finished }) += 1;
        self.traffic = [self.traffic, traffic].into_iter().sum();
        self.record(kind, Some(job.id), Some(job.name.uid), format!("{} {outcome}", job.title()));
    }

    /// The id of a new status query, whose reports go to `answers`.
    pub fn begin_query(&mut self, answers: Reports) -> u64 {
        self.latest_query += 1;
        self.queries.retain(|_, answers| !answers.is_closed());
        self.queries.insert(self.latest_query, answers);
        self.latest_query
    }

    pub fn deliver(&self, report: StatusReport) {
        // The asker may have given up.
        let _ = self.queries.get(&report.query.id).map(|answers| answers.send(report));
    }
}
