//! Draining and stopping: no new jobs, and a deadline for those that run.

use std::time::{Duration, Instant, SystemTime};

use sd_notify::NotifyState;
use weft_proto::control::admin::event::Kind;
use weft_proto::control::admin::node::State;

use super::events::Timer;
use super::registry::failure;
use super::{Control, systemd};

/// How often a stopping daemon asks the service manager for more time.
const REMINDER: Duration = Duration::from_secs(3600);

impl Control {
    pub(super) fn drain(&mut self, timeout: Duration) {
        if self.state == State::Serving {
            self.state = State::Draining;
        }
        self.drain_deadline = Some((Instant::now() + timeout, SystemTime::now() + timeout));
        let limit = humantime::format_duration(timeout);
        self.record(Kind::Draining, None, None, format!("draining: jobs have {limit} to finish"));
        systemd::notify(&[NotifyState::Status("draining")]);
        // An unused ticket is no running job.
        let unused = self.jobs.iter().filter(|(_, it)| it.size == 0 && it.launcher.is_none());
        for job in unused.map(|(job, _)| job).collect::<Vec<_>>() {
            self.end(job, Some(failure(format!("the daemon on {} is draining", self.host))));
        }
        self.check_drain();
    }

    pub(super) fn check_drain(&mut self) {
        let Some((deadline, _)) = self.drain_deadline else { return };
        let left = deadline.duration_since(Instant::now());
        if left.is_zero() {
            return self.end_all("was drained, and the job outlasted the deadline");
        }
        if self.state == State::Stopping {
            systemd::extend_timeout(left);
        }
        self.events.set(Timer::Drain, left.min(REMINDER));
    }

    pub(super) fn resume(&mut self) {
        if self.state == State::Draining {
            (self.state, self.drain_deadline) = (State::Serving, None);
            self.events.cancel(Timer::Drain);
            self.record(Kind::Resumed, None, None, "taking new jobs again".into());
            systemd::notify(&[NotifyState::Status("serving")]);
        }
    }

    /// The first signal lets running jobs finish, and the second does not.
    pub(super) fn take_signals(&mut self) {
        while let Ok(Some(_)) = self.signals.read_signal() {
            if self.state == State::Stopping {
                return self.stop_now("was stopped");
            }
            self.state = State::Stopping;
            systemd::notify(&[NotifyState::Stopping]);
            self.drain(self.settings.drain_timeout);
        }
    }

    pub(super) fn stop_now(&mut self, reason: &str) {
        self.state = State::Stopping;
        self.end_all(reason);
    }
}
