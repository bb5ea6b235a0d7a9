//! Draining and stopping: no new jobs, and a deadline for those that run.

use std::time::{Duration, Instant, SystemTime};

use sd_notify::NotifyState;
use weft_proto::control::admin::event::Kind;
use weft_proto::control::admin::node::State;

use super::events::Timer;
use super::{Server, systemd};

/// How often a stopping daemon asks the service manager for more time.
const REMINDER: Duration = Duration::from_secs(3600);

pub struct Service {
    pub state: State,
    pub drain_deadline: Option<(Instant, SystemTime)>,
}

impl Server {
    pub(super) fn is_stopping(&self) -> bool {
        self.service.state == State::Stopping
    }

    pub(super) fn leaves_clients_to_successor(&self) -> bool {
        false
    }

    pub(super) fn drain(&mut self, timeout: Duration) {
        if !self.is_stopping() {
            self.service.state = State::Draining;
        }
        self.service.drain_deadline = Some((Instant::now() + timeout, SystemTime::now() + timeout));
        let news = format!("draining: jobs have {} to finish", humantime::format_duration(timeout));
        self.history.record(Kind::Draining, None, None, news);
        systemd::notify(&[NotifyState::Status("draining")]);
        self.jobs.set_draining(true);
        self.check_drain();
    }

    pub(super) fn check_drain(&mut self) {
        let Some((deadline, _)) = self.service.drain_deadline else { return };
        let left = deadline.duration_since(Instant::now());
        if left.is_zero() {
            return self.jobs.end_jobs(|_| true, "was drained, and the job outlasted the deadline");
        }
        if self.is_stopping() {
            systemd::extend_timeout(left);
        }
        self.events.set(Timer::Drain, left.min(REMINDER));
    }

    pub(super) fn resume(&mut self) {
        if self.service.state == State::Draining {
            (self.service.state, self.service.drain_deadline) = (State::Serving, None);
            self.jobs.set_draining(false);
            self.events.cancel(Timer::Drain);
            self.history.record(Kind::Resumed, None, None, "taking new jobs again".into());
            systemd::notify(&[NotifyState::Status("serving")]);
        }
    }

    /// The first signal lets running jobs finish, and the second does not. Returns whether there
    /// was one.
    pub(super) fn take_signal(&mut self) -> bool {
        let Ok(Some(_)) = self.signals.read_signal() else { return false };
        if self.is_stopping() {
            self.stop_now("was stopped");
        } else {
            self.service.state = State::Stopping;
            systemd::notify(&[NotifyState::Stopping]);
            self.drain(self.settings.drain_timeout);
        }
        true
    }

    pub(super) fn stop_now(&mut self, reason: &str) {
        self.service.state = State::Stopping;
        self.jobs.end_jobs(|_| true, reason);
        self.jobs.set_draining(true);
    }
}
