//! The calls of `weft.admin.v1.Admin`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::{BroadcastStream, IntervalStream};
use tonic::codegen::BoxStream;
use tonic::transport::server::TlsConnectInfo;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use weft_proto::control::admin::admin_server::{Admin, SERVICE_NAME};
use weft_proto::control::admin::event::Kind;
use weft_proto::control::admin::node::State;
use weft_proto::control::admin::*;

use super::{Call, Caller, status};
use crate::settings::{Resource, values};
use crate::text::printable;

/// The least time between two calls of one caller, so that no caller keeps the control thread busy.
const CALL_GAP: Duration = Duration::from_millis(2);
/// The same after a status query, which takes a turn of an engine on every node.
const QUERY_GAP: Duration = Duration::from_millis(50);
const QUERY_PATIENCE: Duration = Duration::from_secs(3);
const SHORTEST_INTERVAL_MS: u32 = 100;

type Reply<T> = Result<Response<T>, Status>;
/// Polled no faster than it is read, and dropped when its reader goes.
type Updates<T> = BoxStream<T>;

#[derive(Clone)]
pub struct Calls {
    post: Arc<dyn Fn(Call) + Send + Sync>,
    /// When each caller's next call may go.
    turns: Arc<Mutex<HashMap<Caller, Instant>>>,
    /// Held while the doctor is at work, which takes a thread and a link.
    diagnosing: Arc<Mutex<()>>,
}

impl Calls {
    pub fn new(post: impl Fn(Call) + Send + Sync + 'static) -> Self {
        Self { post: Arc::new(post), turns: Arc::default(), diagnosing: Arc::default() }
    }

    /// Makes a call to the control thread, in the caller's turn.
    pub async fn ask<T>(
        &self,
        caller: Caller,
        call: impl FnOnce(oneshot::Sender<T>) -> Call,
    ) -> Result<T, Status> {
        self.take_turn(caller, CALL_GAP).await;
        let (reply, answered) = oneshot::channel();
        (self.post)(call(reply));
        answered.await.map_err(|_| Status::unavailable("the daemon is stopping"))
    }

    async fn take_turn(&self, caller: Caller, gap: Duration) {
        loop {
            let (mut turns, now) = (self.turns.lock().await, Instant::now());
            let next = turns.entry(caller).or_insert(now);
            if *next <= now {
                return *next = now + gap;
            }
            let next = *next;
            drop(turns);
            tokio::time::sleep_until(next).await;
        }
    }

    async fn sample(self, caller: Caller) -> Result<Sample, Status> {
        self.ask(caller, |reply| Call::Sample(caller, reply)).await
    }

    /// Keeps the health service current: a daemon that drains is not serving.
    pub async fn report_health(self, health: HealthReporter) -> Result<(), Status> {
        let daemon = Caller::Administrator(None);
        let mut events = self.ask(daemon, Call::Subscribe).await?;
        loop {
            let status = match self.ask(daemon, Call::Node).await?.state() {
                State::Serving => ServingStatus::Serving,
                _ => ServingStatus::NotServing,
            };
            for service in [SERVICE_NAME, ""] {
                health.set_service_status(service, status).await;
            }
            let is_other = |event: Event| !matches!(event.kind(), Kind::Draining | Kind::Resumed);
            while events.recv().await.is_ok_and(is_other) {}
        }
    }
}

fn caller<R>(request: &Request<R>) -> Result<Caller, Status> {
    let extensions = request.extensions();
    let over_tls = extensions.get::<TlsConnectInfo<Caller>>().map(TlsConnectInfo::get_ref);
    let caller = over_tls.or(extensions.get::<Caller>()).copied();
    caller.ok_or_else(|| Status::unauthenticated("the caller is unknown"))
}

/// The caller of a change that only an administrator may make.
fn administrator<R>(request: &Request<R>) -> Result<Caller, Status> {
    let who = "only root and members of the daemon's `admin-group` may do that";
    match caller(request)? {
        Caller::User(_) => Err(Status::permission_denied(who)),
        administrator => Ok(administrator),
    }
}

fn no_job(name: &str) -> Status {
    Status::not_found(format!("there is no job {} that you may see", printable(name, 40)))
}

fn missed() -> Event {
    Event { at: unix_millis(SystemTime::now()), kind: Kind::Missed.into(), ..Event::default() }
}

#[tonic::async_trait]
impl Admin for Calls {
    type WatchCountersStream = Updates<Sample>;
    type WatchEventsStream = Updates<Event>;

    async fn get_node(&self, request: Request<GetNodeRequest>) -> Reply<Node> {
        self.ask(caller(&request)?, Call::Node).await.map(Response::new)
    }

    async fn diagnose(&self, request: Request<DiagnoseRequest>) -> Reply<Diagnosis> {
        let peer = request.get_ref().peer_addresses.iter().map(|address| address.parse());
        let peer = peer.collect::<Result<Vec<_>, _>>();
        let peer = peer.map_err(|_| Status::invalid_argument("a peer's address is not IP:PORT"))?;
        let turn = self.diagnosing.clone().lock_owned().await;
        let doctor = self.ask(caller(&request)?, Call::Doctor).await?;
        let (answer, answered) = oneshot::channel();
        std::thread::Builder::new().name("doctor".into()).spawn(move || {
            let _ = answer.send(Diagnosis { findings: doctor.examine(&peer) });
            drop(turn);
        })?;
        answered.await.map(Response::new).map_err(|_| Status::internal("the doctor has failed"))
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        let jobs = self.clone().sample(caller(&request)?).await?.jobs;
        Ok(Response::new(ListJobsResponse { jobs }))
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Reply<JobDetail> {
        let (caller, name) = (caller(&request)?, request.into_inner().job);
        let (sender, mut reports) = mpsc::unbounded_channel();
        self.take_turn(caller, QUERY_GAP).await;
        let begun = self.ask(caller, |reply| Call::Job(caller, name.clone(), sender, reply));
        let (mut detail, asked) = begun.await?.ok_or_else(|| no_job(&name))?;
        let mut answers = Vec::new();
        let deadline = Instant::now() + QUERY_PATIENCE;
        while answers.len() < asked as usize
            && let Ok(Some(answer)) = tokio::time::timeout_at(deadline, reports.recv()).await
        {
            answers.push(answer);
        }
        status::merge(&mut detail, asked, answers);
        Ok(Response::new(detail))
    }

    async fn watch_counters(
        &self,
        request: Request<WatchCountersRequest>,
    ) -> Reply<Updates<Sample>> {
        let (caller, calls) = (caller(&request)?, self.clone());
        let interval = match request.get_ref().interval_ms {
            0 => 1000,
            millis @ SHORTEST_INTERVAL_MS.. => millis,
            _ => {
                let least = format!("the shortest interval is {SHORTEST_INTERVAL_MS} ms");
                return Err(Status::invalid_argument(least));
            }
        };
        let mut ticks = tokio::time::interval(Duration::from_millis(interval.into()));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let samples = IntervalStream::new(ticks).then(move |_| calls.clone().sample(caller));
        Ok(Response::new(Box::pin(samples)))
    }

    async fn watch_events(&self, request: Request<WatchEventsRequest>) -> Reply<Updates<Event>> {
        let caller = caller(&request)?;
        let events = BroadcastStream::new(self.ask(caller, Call::Subscribe).await?);
        let visible = events
            .map(|event| event.unwrap_or_else(|_lagged| missed()))
            .filter(move |event| event.uid.is_none_or(|owner| caller.sees(owner)));
        Ok(Response::new(Box::pin(visible.map(Ok))))
    }

    async fn kill_job(&self, request: Request<KillJobRequest>) -> Reply<Job> {
        let (caller, name) = (caller(&request)?, request.get_ref().job.clone());
        let killed = self.ask(caller, |reply| Call::Kill(caller, request.into_inner(), reply));
        killed.await?.map(Response::new).ok_or_else(|| no_job(&name))
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Reply<Node> {
        let (caller, millis) = (administrator(&request)?, request.into_inner().timeout_ms);
        let timeout = millis.map(|millis| values::duration(&format!("{millis}ms")));
        let timeout = timeout.transpose().map_err(Status::invalid_argument)?;
        self.ask(caller, |reply| Call::Drain(timeout, reply)).await.map(Response::new)
    }

    async fn resume(&self, request: Request<ResumeRequest>) -> Reply<Node> {
        let node = self.ask(administrator(&request)?, Call::Resume).await?;
        if node.state() == State::Stopping {
            return Err(Status::failed_precondition("the daemon has been told to stop"));
        }
        Ok(Response::new(node))
    }

    async fn reload(&self, request: Request<ReloadRequest>) -> Reply<ReloadResponse> {
        let outcome = self.ask(administrator(&request)?, Call::Reload).await?;
        outcome.map(|()| Response::new(ReloadResponse {})).map_err(Status::failed_precondition)
    }

    async fn list_quotas(&self, request: Request<ListQuotasRequest>) -> Reply<ListQuotasResponse> {
        let caller = caller(&request)?;
        self.ask(caller, |reply| Call::Quotas(caller, reply)).await.map(Response::new)
    }

    async fn set_quota(&self, request: Request<SetQuotaRequest>) -> Reply<ListQuotasResponse> {
        let (caller, SetQuotaRequest { uid, limits }) =
            (administrator(&request)?, request.into_inner());
        let mut limits = limits.unwrap_or_default();
        for resource in Resource::ALL {
            if let Some(limit) = resource.field(&mut limits) {
                *limit = resource.check(*limit).map_err(Status::invalid_argument)?;
            }
        }
        self.ask(caller, |reply| Call::SetQuota(uid, limits, reply)).await.map(Response::new)
    }

    async fn set_log_level(&self, request: Request<SetLogLevelRequest>) -> Reply<Node> {
        let (caller, level) = (administrator(&request)?, request.into_inner().level);
        log::set_max_level(values::log_level(&level).map_err(Status::invalid_argument)?);
        self.ask(caller, Call::Node).await.map(Response::new)
    }
}
