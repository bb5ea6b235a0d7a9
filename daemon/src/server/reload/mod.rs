//! Replacing the daemon with its installed file, under its running jobs.
//!
//! The new file first checks the settings, while all goes on. The daemon then lets its workers finish,
//! pauses its engines, and has the new file check the whole state. Only then does it `exec`, so every
//! refusal leaves it serving. Ranks and TCP peers notice nothing but the pause, since no socket closes.

mod process;
mod saved;

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use weft_proto::control::admin::event::Kind;

pub(super) use process::{ACCEPTANCE, installed_path};
pub(super) use saved::{Predecessor, Reach};

use super::clients::explain;
use super::workers::Queue;
use super::{Message, Server};
use crate::admin::Reply;
use crate::state::Encoded;
use process::StateFile;

/// How long the new file may take over the settings, and jobs over their slow calls, while the daemon
/// goes on serving.
const SERVING_PATIENCE: Duration = Duration::from_secs(50);
/// How long it then waits for those that have begun since, and takes no requests.
const SETTLING_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Reloads {
    pub executable: PathBuf,
    pub reach: Reach,
    /// Why the latest one failed.
    pub failure: String,
    under_way: Option<Reload>,
}

struct Reload {
    asker: Option<Reply<Result<(), String>>>,
    /// Of the file that is being checked.
    fingerprint: Option<[u64; 4]>,
    /// Whether another was asked for since this one read the settings.
    is_repeated: bool,
}

impl Reloads {
    pub fn new(executable: PathBuf, reach: Reach) -> Self {
        Self { executable, reach, failure: String::new(), under_way: None }
    }

    fn blame_file(&self, error: io::Error) -> io::Error {
        io::Error::other(format!("{} {error}", self.executable.display()))
    }
}

impl Server {
    pub(super) fn begin_reload(&mut self, asker: Option<Reply<Result<(), String>>>) {
        if let Some(reload) = &mut self.reloads.under_way {
            // The successor reads the file and the settings afresh, so this one serves for both.
            reload.is_repeated = true;
            return match (&reload.asker, asker) {
                (Some(_), Some(asker)) => {
                    drop(asker.send(Err("another reload is under way".into())))
                }
                (_, asker) => reload.asker = reload.asker.take().or(asker),
            };
        }
        let (path, mailbox) = (self.reloads.executable.clone(), self.events.mailbox.clone());
        let (fingerprint, workers) = (process::fingerprint(&path), self.workers.clone());
        self.reloads.under_way = Some(Reload { asker, fingerprint, is_repeated: false });
        let started = self.check_jobs().and_then(|()| {
            let state = Encoded::new(&self.without_jobs()?)?;
            let check = move || {
                let deadline = Instant::now() + SERVING_PATIENCE;
                let checked =
                    StateFile::new(state).and_then(|file| file.check(&path, SERVING_PATIENCE));
                if checked.is_ok() {
                    workers.await_idle(Queue::is_for_job, deadline);
                }
                mailbox.post(Message::SettingsChecked(checked));
            };
            std::thread::Builder::new().name("reload".into()).spawn(check)
        });
        if let Err(error) = started {
            self.fail_reload(explain(error));
        }
    }

    pub(super) fn finish_reload(&mut self, checked: io::Result<()>) {
        if let Err(error) = checked {
            return self.fail_reload(self.reloads.blame_file(error));
        }
        let mut deferred = Vec::new();
        let cause = match self.settle(&mut deferred).and_then(|()| self.check_jobs()) {
            Err(error) => error,
            Ok(()) => {
                let Err(cause) = self.hand_over(&mut deferred);
                self.engines.set_paused(false);
                self.jobs.resume();
                cause
            }
        };
        self.fail_reload(cause);
        deferred.into_iter().for_each(|message| self.events.mailbox.post(message));
    }

    fn hand_over(&mut self, deferred: &mut Vec<Message>) -> io::Result<Infallible> {
        self.feed_watchdog();
        self.engines.set_paused(true);
        self.settle(deferred)?;
        let file = self.save().and_then(StateFile::new).map_err(explain)?;
        let path = self.reloads.executable.clone();
        file.check(&path, self.pause_patience()).map_err(|error| self.reloads.blame_file(error))?;
        let reload = self.reloads.under_way.as_mut().expect("a reload is under way");
        if process::fingerprint(&path) != reload.fingerprint {
            return Err(self.reloads.blame_file(io::Error::other("changed while it was checked")));
        }
        reload.asker.take().map(|asker| asker.send(Ok(())));
        let jobs = self.jobs.iter().len();
        let news = format!("reloading: handing {jobs} jobs over to {}", path.display());
        self.history.record(Kind::Reloaded, None, None, news);
        self.admin.iter().for_each(|admin| admin.flush());
        log::logger().flush();
        file.execute(&path).map_err(|error| self.reloads.blame_file(error))
    }

    /// How long the new file may take over the state: neither other nodes nor the watchdog give up by then.
    fn pause_patience(&self) -> Duration {
        let watchdog = sd_notify::watchdog_enabled().unwrap_or(Duration::MAX);
        (self.settings.link_timeout.min(watchdog) / 2).max(SETTLING_PATIENCE)
    }

    fn fail_reload(&mut self, cause: io::Error) {
        let cause = format!("cannot reload, so the old daemon goes on serving: {cause}");
        self.history.record(Kind::ReloadFailed, None, None, cause.clone());
        let reload = self.reloads.under_way.take().expect("a reload is under way");
        reload.asker.map(|asker| asker.send(Err(cause.clone())));
        self.reloads.failure = cause;
        if reload.is_repeated {
            self.begin_reload(None);
        }
    }

    /// Fails if a job would not outlive the reload.
    fn check_jobs(&self) -> io::Result<()> {
        if self.is_stopping {
            return Err(io::Error::other("the daemon has been told to stop"));
        }
        let mut registering = Duration::ZERO;
        for job in self.jobs.iter() {
            let Some(shards) = self.shards.get(&job.id).filter(|it| it.is_on_verbs()) else {
                continue;
            };
            if job.running_plan().is_some_and(|plan| !plan.layout.reconnects) {
                return Err(io::Error::other(format!(
                    "{} runs on verbs with a daemon that is too old to connect again; wait for its end",
                    job.title()
                )));
            }
            registering += shards.registrar.time_for(job.segments().map(|it| it.bytes).sum());
        }
        if registering > self.settings.link_timeout / 2 {
            return Err(io::Error::other(format!(
                "registering the jobs' memory again would take about {registering:.1?}, and other nodes \
                 wait only for `link-timeout`; wait for jobs to end, and then raise that on every node"
            )));
        }
        Ok(())
    }

    /// Takes messages until no worker or engine has work from this thread, and none has news for it.
    fn settle(&mut self, deferred: &mut Vec<Message>) -> io::Result<()> {
        let deadline = Instant::now() + SETTLING_PATIENCE;
        loop {
            self.jobs.end_suspects();
            self.carry_out_actions();
            let is_idle = self.workers.await_idle(Queue::is_for_job, deadline)
                && self.engines.await_orders(deadline);
            if !is_idle || Instant::now() > deadline {
                return Err(io::Error::other(
                    "a job's memory is still being registered or freed; try again",
                ));
            }
            let mut is_settled = true;
            while let Some(message) = self.events.pop_message() {
                if let Message::Admin(_) = message {
                    deferred.push(message);
                } else {
                    self.handle(message);
                    self.carry_out_actions();
                    is_settled = false;
                }
            }
            if is_settled {
                return Ok(());
            }
        }
    }

    /// Ends a reload, in the successor.
    pub(super) fn announce_takeover(&mut self) {
        self.history.reloads += 1;
        let (version, jobs) = (env!("CARGO_PKG_VERSION"), self.jobs.iter().len());
        log::info!("reloaded as weftd {version}, with {jobs} jobs");
        process::release_predecessor();
    }
}
