//! Answering the admin thread's calls.

use weft_proto::control::admin::{
    self, Amounts, JobDetail, KillJobRequest, Sample, job, unix_millis,
};
use weft_proto::control::peer::StatusQuery;

use super::Server;
use super::engines::Traffic;
use super::shards::JobShards;
use crate::admin::{Call, Caller, Reports, status};
use crate::lifecycle::{Event, JobId, Lifecycle, failure};
use crate::shard::TeamStatus;
use crate::text::printable;

/// The bytes that are kept of the reason for killing a job.
const MAX_KILL_REASON: usize = 400;

impl Server {
    /// A caller that has gone away gets no answer.
    pub(super) fn answer_call(&mut self, call: Call) {
        match call {
            Call::Node(reply) => drop(reply.send(self.view_node())),
            Call::Sample(caller, reply) => {
                let uptime_ms = self.history.began.0.0.elapsed().as_millis() as u64;
                let visible = self.jobs.iter().filter(|job| caller.sees(job.name.uid));
                let jobs = visible.map(|job| self.view_job(job)).collect();
                let Traffic { engines, rails: devices } = self.engine_traffic();
                let counters = Some(self.traffic());
                drop(reply.send(Sample { uptime_ms, counters, jobs, engines, devices }));
            }
            Call::Job(caller, job, reports, reply) => {
                drop(reply.send(self.begin_query(caller, &job, reports)));
            }
            Call::Kill(caller, request, reply) => drop(reply.send(self.kill(caller, &request))),
            Call::Drain(timeout, reply) => {
                self.drain(timeout.unwrap_or(self.settings.drain_timeout));
                drop(reply.send(self.view_node()));
            }
            Call::Resume(reply) => {
                self.resume();
                drop(reply.send(self.view_node()));
            }
            Call::Reload(reply) => self.begin_reload(Some(reply)),
            Call::Quotas(caller, reply) => {
                drop(reply.send(self.jobs.usage().list(|uid| caller.sees(uid))));
            }
            Call::SetQuota(uid, limits, reply) => {
                self.set_quota(uid, limits);
                drop(reply.send(self.jobs.usage().list(|_| true)));
            }
            Call::Subscribe(reply) => drop(reply.send(self.history.subscribe())),
            Call::Doctor(reply) => drop(reply.send(self.doctor.clone())),
        }
    }

    fn set_quota(&mut self, uid: Option<u32>, limits: Amounts) {
        let own = self.jobs.usage().set(uid, limits);
        let whose = uid.map_or("every user".into(), |uid| format!("user {uid}"));
        log::info!("the quotas of {whose} are now {own:?}");
    }

    fn kill(&mut self, caller: Caller, request: &KillJobRequest) -> Option<admin::Job> {
        let view = self.view_job(self.find_job(caller, &request.job)?);
        let who = match caller {
            Caller::User(uid) | Caller::Administrator(Some(uid)) => format!("user {uid}"),
            Caller::Administrator(None) => "an administrator".into(),
        };
        let mut verdict = format!("killed by {who} on {}", self.jobs.config().host);
        if !request.reason.is_empty() {
            verdict += &format!(": {}", printable(&request.reason, MAX_KILL_REASON));
        }
        self.jobs.handle_event(JobId(view.id), Event::Failed(failure(verdict)));
        Some(admin::Job { state: job::State::Ending.into(), ..view })
    }

    fn begin_query(&mut self, caller: Caller, name: &str, to: Reports) -> Option<(JobDetail, u32)> {
        let job = self.find_job(caller, name)?;
        let view = self.view_job(job);
        let asked = if view.state() == job::State::Running { view.nodes } else { 0 };
        let mut detail =
            JobDetail { job: Some(view), segments: job.segments().collect(), ..Default::default() };
        detail.segments.sort_by_key(|segment| (segment.rank, segment.id));
        if asked == 0 {
            (detail.ranks, detail.missing_ranks) = (self.view_ranks(job), job.missing_ranks());
        } else {
            let job = job.id;
            self.jobs.handle_event(job, Event::StatusWanted(self.history.begin_query(to)));
        }
        Some((detail, asked))
    }

    pub(super) fn answer_query(&mut self, id: JobId, query: StatusQuery, teams: Vec<TeamStatus>) {
        let Some(job) = self.jobs.get(id) else { return };
        let report = status::report(query, job.is_origin_of(query), self.view_ranks(job), teams);
        self.jobs.handle_event(id, Event::Status(report));
    }

    /// The job with this id or tag, if `caller` may see it.
    fn find_job(&self, caller: Caller, name: &str) -> Option<&Lifecycle> {
        let (name, id) = (name.trim(), name.trim().parse::<u64>());
        self.jobs.iter().find(|job| {
            caller.sees(job.name.uid)
                && (id == Ok(job.id.0) || job.tag().eq_ignore_ascii_case(name))
        })
    }

    fn view_job(&self, job: &Lifecycle) -> admin::Job {
        let shards = self.shards.get(&job.id);
        let view = job.view(|node| shards.map(|it| it.traffic_with(node)).unwrap_or_default());
        admin::Job { shards: shards.map(JobShards::view).unwrap_or_default(), ..view }
    }

    fn view_ranks(&self, job: &Lifecycle) -> Vec<admin::Rank> {
        let host = hostname();
        let mut ranks: Vec<_> =
            job.ranks().map(|rank| admin::Rank { host: host.clone(), ..rank }).collect();
        let queues = self.shards.get(&job.id).into_iter().flat_map(|shards| &shards.queues);
        ranks.iter_mut().zip(queues).for_each(|(rank, queue)| status::add_activity(rank, queue));
        ranks
    }

    fn traffic(&self) -> admin::Counters {
        self.shards.values().map(JobShards::traffic).chain([self.history.traffic]).sum()
    }

    fn engine_traffic(&self) -> Traffic {
        self.engines.traffic(self.shards.values().flat_map(|job| &job.all))
    }

    fn view_node(&self) -> admin::Node {
        let (address, traffic) = (self.jobs.config().address, self.engine_traffic());
        admin::Node {
            host: hostname(),
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            started_at: unix_millis(self.history.began.1),
            state: self.state().into(),
            drain_deadline: self.drain_deadline.map(|(_, time)| unix_millis(time)),
            address: address.map(|address| address.to_string()).unwrap_or_default(),
            fabric: self.engines.network.fabric_name().into(),
            waits_for: self.engines.network.awaited(),
            devices: self.engines.devices(&traffic),
            engines: self.engines.view(&traffic),
            jobs: self.jobs.iter().len() as u32,
            ranks: self.jobs.iter().map(|job| job.staying as u32).sum(),
            jobs_finished: self.history.finished,
            jobs_failed: self.history.failed,
            counters: Some(self.traffic()),
            log_level: log::max_level().as_str().to_lowercase(),
            reloads: self.history.reloads,
            reload_failure: self.reloads.failure.clone(),
            links_down: self.jobs.iter().map(|job| job.troubled_links().0).sum(),
            links_off_rail: self.jobs.iter().map(|job| job.troubled_links().1).sum(),
            link_reconnections: self.history.links.reconnections,
            link_moves: self.history.links.moves,
            home_reconnections: self.history.links.home_reconnections,
        }
    }
}

pub fn hostname() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
