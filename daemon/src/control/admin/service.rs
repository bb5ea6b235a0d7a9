//! The calls of `weft.admin.v1.Admin`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::TlsConnectInfo;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use weft_proto::control::admin::admin_server::{Admin, SERVICE_NAME};
use weft_proto::control::admin::event::Kind;
use weft_proto::control::admin::node::State;
use weft_proto::control::admin::*;

use crate::control::events::Mailbox;
use crate::control::registry::failure;
use crate::control::views::{Caller, unix_millis};
use crate::control::{Control, survey};
use crate::settings::{Resource, values};
use crate::text::printable;

/// The least time between two errands of one caller, so that no caller keeps the control thread busy.
const ERRAND_GAP: Duration = Duration::from_millis(2);
/// The same after a survey, which takes a turn of an engine on every node.
const SURVEY_GAP: Duration = Duration::from_millis(50);
const SURVEY_PATIENCE: Duration = Duration::from_secs(3);
const SHORTEST_INTERVAL_MS: u32 = 100;

type Reply<T> = Result<Response<T>, Status>;
type Updates<T> = ReceiverStream<Result<T, Status>>;

#[derive(Clone)]
pub struct Calls {
    mailbox: Mailbox,
    /// When each caller's next errand may go.
    turns: Arc<Mutex<HashMap<Caller, Instant>>>,
    /// Held while the doctor is at work, which takes a thread and a link.
    diagnosing: Arc<Mutex<()>>,
}

impl Calls {
    pub fn new(mailbox: Mailbox) -> Self {
        Self { mailbox, turns: Arc::default(), diagnosing: Arc::default() }
    }

    /// Runs `errand` on the control thread, in the caller's turn.
    pub async fn ask<T: Send + 'static>(
        &self,
        caller: Caller,
        errand: impl FnOnce(&mut Control) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.take_turn(caller, ERRAND_GAP).await;
        let (answer, answered) = oneshot::channel();
        self.mailbox.post(move |control| drop(answer.send(errand(control))));
        answered.await.map_err(|_| Status::unavailable("the daemon is stopping"))?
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

    /// As [`Self::ask`] for a change that only an administrator may make.
    async fn command<R: Send + 'static, T: Send + 'static>(
        &self,
        request: Request<R>,
        errand: impl FnOnce(&mut Control, R) -> Result<T, Status> + Send + 'static,
    ) -> Reply<T> {
        let caller @ Caller::Administrator(_) = caller(&request)? else {
            let who = "only root and members of the daemon's `admin-group` may do that";
            return Err(Status::permission_denied(who));
        };
        self.ask(caller, |control| errand(control, request.into_inner())).await.map(Response::new)
    }

    /// Keeps the health service current: a daemon that drains is not serving.
    pub async fn report_health(self, health: HealthReporter) -> Result<(), Status> {
        let daemon = Caller::Administrator(None);
        let mut events = self.ask(daemon, |control| Ok(control.history.subscribe())).await?;
        loop {
            let status = match self.ask(daemon, |control| Ok(control.state)).await? {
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

fn no_job(name: &str) -> Status {
    Status::not_found(format!("there is no job {} that you may see", printable(name, 40)))
}

#[tonic::async_trait]
impl Admin for Calls {
    type WatchCountersStream = Updates<Sample>;
    type WatchEventsStream = Updates<Event>;

    async fn get_node(&self, request: Request<GetNodeRequest>) -> Reply<Node> {
        self.ask(caller(&request)?, |control| Ok(control.view_node())).await.map(Response::new)
    }

    async fn diagnose(&self, request: Request<DiagnoseRequest>) -> Reply<Diagnosis> {
        let peer = request.get_ref().peer_addresses.iter().map(|address| address.parse());
        let peer = peer.collect::<Result<Vec<_>, _>>();
        let peer = peer.map_err(|_| Status::invalid_argument("a peer's address is not IP:PORT"))?;
        let turn = self.diagnosing.clone().lock_owned().await;
        let doctor = self.ask(caller(&request)?, |control| Ok(control.doctor.clone())).await?;
        let (answer, answered) = oneshot::channel();
        std::thread::Builder::new().name("doctor".into()).spawn(move || {
            let _ = answer.send(Diagnosis { findings: doctor.examine(&peer) });
            drop(turn);
        })?;
        answered.await.map(Response::new).map_err(|_| Status::internal("the doctor has failed"))
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Reply<ListJobsResponse> {
        let caller = caller(&request)?;
        let jobs = self.ask(caller, move |control| Ok(control.view_jobs(caller))).await?;
        Ok(Response::new(ListJobsResponse { jobs }))
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Reply<JobDetail> {
        let (caller, name) = (caller(&request)?, request.into_inner().job);
        let (sender, mut findings) = mpsc::unbounded_channel();
        self.take_turn(caller, SURVEY_GAP).await;
        let begun = self.ask(caller, move |control| {
            let job = control.find_job(caller, &name).map(|(job, _)| job);
            job.and_then(|job| control.begin_survey(job, sender)).ok_or_else(|| no_job(&name))
        });
        let ((mut detail, asked), mut answers) = (begun.await?, Vec::new());
        let deadline = Instant::now() + SURVEY_PATIENCE;
        while answers.len() < asked as usize
            && let Ok(Some(answer)) = tokio::time::timeout_at(deadline, findings.recv()).await
        {
            answers.push(answer);
        }
        survey::merge(&mut detail, asked, answers);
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
        let sample = move |control: &mut Control| {
            let uptime_ms = control.history.began.0.elapsed().as_millis() as u64;
            let counters = control.view_node().counters;
            Ok(Sample { uptime_ms, counters, jobs: control.view_jobs(caller) })
        };
        Ok(stream(async move |samples| {
            let mut ticks = tokio::time::interval(Duration::from_millis(interval.into()));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            while let Ok(room) = samples.reserve().await {
                ticks.tick().await;
                room.send(calls.ask(caller, sample).await);
            }
        }))
    }

    async fn watch_events(&self, request: Request<WatchEventsRequest>) -> Reply<Updates<Event>> {
        let caller = caller(&request)?;
        let mut events = self.ask(caller, |control| Ok(control.history.subscribe())).await?;
        Ok(stream(async move |out| {
            loop {
                let event = match events.recv().await {
                    Ok(event) if event.uid.is_none_or(|owner| caller.sees(owner)) => event,
                    Ok(_) => continue,
                    Err(RecvError::Lagged(_)) => {
                        let at = unix_millis(SystemTime::now());
                        Event { at, kind: Kind::Missed.into(), ..Event::default() }
                    }
                    Err(RecvError::Closed) => return,
                };
                if out.send(Ok(event)).await.is_err() {
                    return;
                }
            }
        }))
    }

    async fn kill_job(&self, request: Request<KillJobRequest>) -> Reply<Job> {
        let (caller, KillJobRequest { job, reason }) = (caller(&request)?, request.into_inner());
        let who = match caller {
            Caller::User(uid) | Caller::Administrator(Some(uid)) => format!("user {uid}"),
            Caller::Administrator(None) => "an administrator".into(),
        };
        let reason =
            if reason.is_empty() { reason } else { format!(": {}", printable(&reason, 400)) };
        let killed = self.ask(caller, move |control| {
            let (key, entry) = control.find_job(caller, &job).ok_or_else(|| no_job(&job))?;
            let view = Job { state: job::State::Ending.into(), ..entry.view(key) };
            control.fail(key, failure(format!("killed by {who} on {}{reason}", control.host)));
            Ok(view)
        });
        killed.await.map(Response::new)
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Reply<Node> {
        self.command(request, |control, DrainRequest { timeout_ms }| {
            let timeout = timeout_ms.map(|millis| values::duration(&format!("{millis}ms")));
            let timeout = timeout.transpose().map_err(Status::invalid_argument)?;
            control.drain(timeout.unwrap_or(control.settings.drain_timeout));
            Ok(control.view_node())
        })
        .await
    }

    async fn resume(&self, request: Request<ResumeRequest>) -> Reply<Node> {
        self.command(request, |control, _| {
            if control.state == State::Stopping {
                return Err(Status::failed_precondition("the daemon has been told to stop"));
            }
            control.resume();
            Ok(control.view_node())
        })
        .await
    }

    async fn list_quotas(&self, request: Request<ListQuotasRequest>) -> Reply<ListQuotasResponse> {
        let caller = caller(&request)?;
        let list = move |control: &mut Control| Ok(control.ledger.list(|uid| caller.sees(uid)));
        self.ask(caller, list).await.map(Response::new)
    }

    async fn set_quota(&self, request: Request<SetQuotaRequest>) -> Reply<ListQuotasResponse> {
        self.command(request, |control, SetQuotaRequest { uid, limits }| {
            let mut quotas = control.ledger.quotas.clone();
            let own = uid.map_or(&mut quotas.defaults, |uid| quotas.users.entry(uid).or_default());
            for resource in Resource::ALL {
                if let Some(limit) = limits.and_then(|limits| resource.of(limits)) {
                    let limit = resource.check(limit).map_err(Status::invalid_argument)?;
                    *resource.field(own) = Some(limit);
                }
            }
            let whose = uid.map_or("every user".into(), |uid| format!("user {uid}"));
            log::info!("the quotas of {whose} are now {own:?}");
            control.ledger.quotas = quotas;
            Ok(control.ledger.list(|_| true))
        })
        .await
    }

    async fn set_log_level(&self, request: Request<SetLogLevelRequest>) -> Reply<Node> {
        self.command(request, |control, SetLogLevelRequest { level }| {
            log::set_max_level(values::log_level(&level).map_err(Status::invalid_argument)?);
            Ok(control.view_node())
        })
        .await
    }
}

/// A stream that `produce` fills no faster than it is read, and only while it has a reader.
fn stream<T: Send + 'static, F: Future<Output = ()> + Send + 'static>(
    produce: impl FnOnce(mpsc::Sender<Result<T, Status>>) -> F,
) -> Response<Updates<T>> {
    let (sender, updates) = mpsc::channel(1);
    let producing = produce(sender.clone());
    tokio::spawn(async move {
        tokio::select! {
            () = producing => {}
            () = sender.closed() => {}
        }
    });
    Response::new(ReceiverStream::new(updates))
}
