//! Draining and stopping: no new jobs, and a deadline for those that run.

use std::time::{Duration, Instant, SystemTime};

use nix::sys::signal::{SigSet, Signal};
use sd_notify::NotifyState;
use weft_proto::control::admin::event::Kind;
use weft_proto::control::admin::node::State;

use super::events::Timer;
use super::{Server, systemd};
use crate::lifecycle::Lifecycle;
use crate::state::Moment;

/// How often a stopping daemon asks the service manager for more time.
const REMINDER: Duration = Duration::from_secs(3600);

/// The signals that stop the daemon.
const STOPS: [Signal; 2] = [Signal::SIGTERM, Signal::SIGINT];
/// These would kill it and its jobs. Batch systems send them by habit, and the last comes with a log
/// that outgrows `ulimit -f`.
const IGNORED: [Signal; 3] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGXFSZ];

/// The signals that every thread blocks, and the control thread reads.
pub fn signals() -> SigSet {
    STOPS.into_iter().chain(IGNORED).chain([Signal::SIGHUP]).collect()
}

impl Server {
    pub(super) fn state(&self) -> State {
        match self.drain_deadline {
            _ if self.is_stopping => State::Stopping,
            Some(_) => State::Draining,
            None => State::Serving,
        }
    }

    /// Whether new connections stay in the socket's backlog, so that their jobs wait through a
    /// restart. That cannot be while one of them may be a late rank of a job that is here.
    pub(super) fn leaves_clients_to_successor(&self) -> bool {
        self.sockets.is_activated
            && self.is_stopping
            && !self.jobs.iter().any(Lifecycle::is_in_rendezvous)
    }

    pub(super) fn drain(&mut self, timeout: Duration) {
        self.drain_deadline = Some((Moment(Instant::now() + timeout), SystemTime::now() + timeout));
        let news = format!("draining: jobs have {} to finish", humantime::format_duration(timeout));
        self.history.record(Kind::Draining, None, None, news);
        systemd::notify(&self.workers, NotifyState::Status("draining"));
        self.jobs.set_draining(true);
        self.check_drain();
    }

    pub(super) fn check_drain(&mut self) {
        let Some((Moment(deadline), _)) = self.drain_deadline else { return };
        let left = deadline.duration_since(Instant::now());
        if left.is_zero() {
            return self.jobs.end_jobs(|_| true, "was drained, and the job outlasted the deadline");
        }
        if self.is_stopping {
            systemd::extend_timeout(&self.workers, left);
        }
        self.events.set(Timer::Drain, left.min(REMINDER));
    }

    pub(super) fn resume(&mut self) {
        if self.state() == State::Draining {
            self.drain_deadline = None;
            self.jobs.set_draining(false);
            self.events.cancel(Timer::Drain);
            self.history.record(Kind::Resumed, None, None, "taking new jobs again".into());
            systemd::notify(&self.workers, NotifyState::Status("serving"));
        }
    }

    /// The first stop lets running jobs finish, and the second does not. Returns whether there
    /// was a signal.
    pub(super) fn take_signal(&mut self) -> bool {
        let Ok(Some(info)) = self.signals.read_signal() else { return false };
        if let Some(signal) = IGNORED.iter().find(|&&signal| signal as u32 == info.ssi_signo) {
            log::warn!("ignoring {signal}");
        } else if info.ssi_signo == Signal::SIGHUP as u32 {
            self.begin_reload(None);
        } else if self.is_stopping {
            self.stop_now("was stopped");
        } else {
            self.is_stopping = true;
            systemd::notify(&self.workers, NotifyState::Stopping);
            self.drain(self.settings.drain_timeout);
        }
        true
    }

    pub(super) fn stop_now(&mut self, reason: &str) {
        self.is_stopping = true;
        self.jobs.end_jobs(|_| true, reason);
        self.jobs.set_draining(true);
    }
}
