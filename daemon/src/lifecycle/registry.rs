//! A node's jobs: it begins and retires their lifecycles, and routes each input to its own.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use weft_proto::control::attach::{Abort, Answer, Ask, Attach, Request};
use weft_proto::control::peer::{Arrive, JobName, PeerMessage, Rejoin};
use weft_proto::control::ticket::{JobKey, Ticket};
use weft_proto::shm::queue;
use weft_proto::wire::record::Extent;
use weft_proto::{Rank, SegmentId, VERSION};

use super::context::{ClientRole, Context};
use super::ending::sanitized;
use super::home::Home;
use super::job::{Phase, Role};
use super::outage::Setback;
use super::ranks::{Handled, LocalRank, attached_twice, check_rank};
use super::{
    Action, ClientId, Config, Event, JobId, Lifecycle, LinkId, Memfd, PeerId, PeerRole,
    SegmentEntry, Task, Usage, failure,
};
use crate::settings::{Quotas, Resource};

/// How many verdicts are kept for ranks that come late.
const REMEMBERED: usize = 256;

/// A connection, and who the kernel says has made it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Client {
    /// The connection.
    pub id: ClientId,
    /// Its user.
    pub uid: u32,
    /// Its process; 0 if that lies outside the daemon's PID namespace.
    pub pid: i32,
}

/// A client's request, with all that a lifecycle cannot find out for itself.
pub struct Received {
    /// What the client asks.
    pub request: Request,
    /// The one memfd that came with it, or what is wrong with its descriptors.
    pub memfd: Result<Memfd, String>,
    /// When it came.
    pub time: SystemTime,
    /// A random key, in case it asks for a ticket.
    pub fresh_key: JobKey,
}

/// The jobs of one node.
#[derive(Serialize, Deserialize)]
pub struct Registry {
    cx: Context,
    jobs: BTreeMap<JobId, Lifecycle>,
    #[serde(skip)]
    pub(super) by_name: HashMap<JobName, JobId>,
    latest_job: u64,
    /// The latest failures of jobs whose home this was.
    verdicts: VecDeque<(JobName, Abort)>,
    draining: bool,
}

impl Registry {
    /// A node with no jobs.
    pub fn new(config: Config, quotas: Quotas) -> Self {
        let (cx, (jobs, by_name, verdicts)) = (Context::new(config, quotas), Default::default());
        Self { cx, jobs, by_name, latest_job: 0, verdicts, draining: false }
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.cx.actions.pop_front()
    }

    /// What the lifecycles know of their daemon.
    pub fn config(&self) -> &Config {
        &self.cx.config
    }

    /// Takes a new address or fabric, for the jobs that have no rank here yet.
    pub fn reconfigure(&mut self, config: Config) {
        self.cx.config = config;
    }

    /// The users' quotas, and what they hold.
    pub fn usage(&mut self) -> &mut Usage {
        &mut self.cx.usage
    }

    /// One job, unless it is over.
    pub fn get(&self, job: JobId) -> Option<&Lifecycle> {
        self.jobs.get(&job)
    }

    /// All jobs, the oldest first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Lifecycle> {
        self.jobs.values()
    }

    /// Names a connection that another daemon has made.
    pub fn new_peer_id(&mut self) -> PeerId {
        self.cx.new_peer_id()
    }

    /// Takes news of one job.
    pub fn handle_event(&mut self, job: JobId, event: Event) {
        self.update(job, |job, cx| job.handle(event, cx));
    }

    /// Takes a client's request.
    pub fn handle_request(&mut self, client: Client, received: Received) {
        if let Err(reason) = self.serve(client, received) {
            self.cx.answer(client.id, Some(Answer::Refused(reason)));
        }
    }

    /// Takes the loss of a client. `how` continues a sentence about it, such as "ended".
    pub fn handle_client_lost(&mut self, client: Client, how: &str) {
        let Some(&(job, role)) = self.cx.clients.get(&client.id) else {
            return self.cx.dismiss(client.id, Some(Answer::Refused(format!("the client {how}"))));
        };
        let process = format!("process {} on {}", client.pid, self.cx.config.host);
        let verdict = match role {
            ClientRole::Launcher => failure(format!("the launcher ({process}) {how}")),
            ClientRole::Rank(rank) => {
                let reason = format!("rank {rank} ({process}) {how} without leaving the job");
                Abort { lost_rank: Some(rank.0), ..failure(reason) }
            }
        };
        self.cx.dismiss(client.id, Some(Answer::Ended(verdict.clone())));
        self.handle_event(job, Event::Failed(verdict));
    }

    /// Takes a message from a daemon that has proved the cluster key.
    pub fn handle_message(&mut self, peer: PeerId, message: PeerMessage) {
        match (self.cx.peers.get(&peer), message) {
            (Some(&(job, role)), message) => {
                self.update(job, |job, cx| match role {
                    PeerRole::Home => job.handle_message(peer, message, cx),
                    PeerRole::Link(link) => job.advance_link(link, message, cx),
                });
            }
            (None, PeerMessage::Arrive(arrive)) => self.accept_member(peer, arrive),
            (None, PeerMessage::OpenLink(open)) => {
                let job = self.by_name.get(&open.job).and_then(|job| self.jobs.get_mut(job));
                if job.and_then(|job| job.accept_link(peer, &open, &mut self.cx)).is_none() {
                    let host = &self.cx.config.host;
                    let reason = format!("the daemon on {host} does not run that part of the job");
                    self.cx.close(peer, Some(PeerMessage::End(failure(reason))));
                }
            }
            (None, PeerMessage::Rejoin(rejoin)) => self.accept_rejoin(peer, &rejoin),
            (None, _) => self.cx.close(peer, None),
        }
    }

    /// Takes the loss of a connection, whose other side may have proved the cluster key.
    pub fn handle_peer_lost(&mut self, peer: PeerId, cause: &io::Error, was_proved: bool) {
        use io::ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable, TimedOut};
        let Some((job, role)) = self.cx.peers.remove(&peer) else { return };
        let setback = match cause.kind() {
            HostUnreachable | NetworkDown | NetworkUnreachable | TimedOut => Setback::Unreachable,
            _ if was_proved => Setback::Closed,
            _ => Setback::Refused,
        };
        self.update(job, |job, cx| match role {
            PeerRole::Home => job.lose_daemon(peer, &cause.to_string(), was_proved, cx),
            PeerRole::Link(link) => job.attempt_failed(link, setback, cause.to_string(), cx),
        });
    }

    /// Takes the news that [`Action::WatchForStall`] asks for.
    pub fn handle_peer_stalled(&mut self, peer: PeerId) {
        if let Some(&(job, PeerRole::Home)) = self.cx.peers.get(&peer) {
            self.update(job, Lifecycle::home_stalled);
        }
    }

    /// The connections on which links are being made.
    pub fn link_attempts(&self) -> impl Iterator<Item = (PeerId, JobId, LinkId)> {
        self.cx.peers.iter().filter_map(|(&peer, &(job, role))| match role {
            PeerRole::Link(link) => Some((peer, job, link)),
            PeerRole::Home => None,
        })
    }

    /// Refuses new jobs, or takes them again. A ticket that nobody has used is no running job.
    pub fn set_draining(&mut self, draining: bool) {
        self.draining = draining;
        let unused = |job: &Lifecycle| job.size == 0 && matches!(job.role, Role::Home(_, None));
        self.end_jobs(|job| draining && unused(job), "is draining");
    }

    /// Ends the `chosen` jobs. `reason` continues a sentence about the daemon.
    pub fn end_jobs(&mut self, chosen: impl Fn(&Lifecycle) -> bool, reason: &str) {
        let verdict = failure(format!("the daemon on {} {reason}", self.cx.config.host));
        for job in self.iter().filter(|job| chosen(job)).map(|job| job.id).collect::<Vec<_>>() {
            self.update(job, |job, cx| job.end(Some(verdict.clone()), cx));
        }
    }

    fn serve(&mut self, client: Client, received: Received) -> Handled {
        let Received { request: Request { version, ask }, memfd, time, fresh_key } = received;
        if !(1..=VERSION).contains(&version) {
            return Err(format!(
                "the client speaks protocol version {version} and this daemon version {VERSION}: \
                 upgrade weftd"
            ));
        }
        let ask = ask.ok_or("this daemon does not know the request: upgrade weftd")?;
        match (ask, self.cx.clients.get(&client.id)) {
            (Ask::NewTicket(ask), None) => self.new_ticket(client, ask.launcher, fresh_key, time),
            (Ask::Attach(ask), None) => self.attach(client, ask, memfd, time),
            (Ask::NewTicket(_) | Ask::Attach(_), Some(_)) => {
                Err("this connection already belongs to a job".into())
            }
            (Ask::Abort(verdict), Some(&(job, _))) => {
                self.handle_event(job, Event::Failed(sanitized(verdict)));
                Ok(())
            }
            (Ask::Abort(_), None) => Ok(()),
            (ask, Some(&(job, ClientRole::Rank(rank)))) => {
                self.update(job, |job, cx| job.serve_rank(rank, ask, memfd, cx)).unwrap_or(Ok(()))
            }
            _ => Err("this connection has not attached to a job".into()),
        }
    }

    fn new_ticket(&mut self, client: Client, leads: bool, key: JobKey, now: SystemTime) -> Handled {
        let name = JobName { key: key.0.into(), uid: client.uid };
        let role = Role::Home(Home::default(), leads.then_some(client.id));
        let job = self.add_job(name, now, |_, _| Ok(role))?;
        if leads {
            self.cx.enlist(client.id, job, ClientRole::Launcher);
        } else {
            self.cx.task(job, Task::SetTimer(Some(self.cx.config.attach_timeout)));
        }
        let ticket = Ticket { key, home: self.cx.config.address };
        self.cx.answer(client.id, Some(Answer::Ticket(ticket.to_string())));
        Ok(())
    }

    fn attach(
        &mut self,
        client: Client,
        ask: Attach,
        memfd: Result<Memfd, String>,
        now: SystemTime,
    ) -> Handled {
        let ticket = ask.ticket.parse::<Ticket>().map_err(|error| error.to_string())?;
        check_rank(Rank(ask.rank), ask.size, 0)?;
        let name = JobName { key: ticket.key.0.into(), uid: client.uid };
        if let Some(verdict) = self.verdict_on(&name) {
            self.cx.dismiss(client.id, Some(Answer::Ended(verdict)));
            return Ok(());
        }
        let (extent, usage) = (Extent { owner_address: 0, len: queue::LEN as u64 }, self.usage());
        let queue = SegmentEntry::new(SegmentId::QUEUE, memfd?, extent, client.uid, usage)?;
        let job = match self.by_name.get(&name) {
            Some(&job) => job,
            None => {
                let home = ticket.home.filter(|&home| Some(home) != self.cx.config.address);
                let home = home.ok_or_else(|| self.unknown_ticket(client.uid))?;
                self.add_job(name, now, |job, cx| match cx.dial(home, job, PeerRole::Home) {
                    Ok(peer) => Ok(Role::Member(peer, home)),
                    Err(cause) => Err(format!("cannot reach {home}: {cause}")),
                })?
            }
        };
        self.update(job, |job, cx| job.attach(client, ask, queue, cx)).unwrap_or(Ok(()))
    }

    /// Takes the first rank of a daemon that has dialled this one as a job's home.
    fn accept_member(&mut self, peer: PeerId, arrive: Arrive) {
        let refusal = match self.by_name.get(&arrive.job).map(|job| &self.jobs[job]) {
            Some(&Lifecycle { id, role: Role::Home(..), phase: Phase::Rendezvous, .. }) => {
                self.cx.accept(peer, id, PeerRole::Home);
                return self.handle_message(peer, PeerMessage::Arrive(arrive));
            }
            Some(Lifecycle { role: Role::Home(..), .. }) => attached_twice(Rank(arrive.rank)),
            _ => self.unknown_ticket(arrive.job.uid),
        };
        let verdict = self.verdict_on(&arrive.job).unwrap_or_else(|| failure(refusal));
        self.cx.close(peer, Some(PeerMessage::End(verdict)));
    }

    /// A job that has ended without a verdict has finished.
    fn accept_rejoin(&mut self, peer: PeerId, rejoin: &Rejoin) {
        let is_home = self.cx.config.address.is_some_and(|own| own.to_string() == rejoin.home);
        let job = self.by_name.get(&rejoin.job).and_then(|job| self.jobs.get_mut(job));
        let last = match job.filter(|job| !job.is_ending()) {
            _ if !is_home => None,
            Some(job) => match job.accept_rejoin(peer, rejoin, &mut self.cx) {
                Some(()) => return,
                None => None,
            },
            None => {
                Some(self.verdict_on(&rejoin.job).map_or(PeerMessage::Finish(()), PeerMessage::End))
            }
        };
        self.cx.close(peer, last);
    }

    fn unknown_ticket(&self, uid: u32) -> String {
        format!(
            "the daemon on {} has no job of user {uid} with this ticket: it has expired, belongs \
             to another user, or comes from a daemon that serves its own machine alone or \
             waits for its address",
            self.cx.config.host
        )
    }

    /// Why a job failed, if that was lately.
    fn verdict_on(&self, name: &JobName) -> Option<Abort> {
        match self.by_name.get(name) {
            Some(job) => self.jobs[job].verdict().cloned(),
            None => self.verdicts.iter().find(|(of, _)| of == name).map(|(_, it)| it.clone()),
        }
    }

    fn add_job(
        &mut self,
        name: JobName,
        created: SystemTime,
        take_role: impl FnOnce(JobId, &mut Context) -> Result<Role, String>,
    ) -> Result<JobId, String> {
        if self.draining {
            let host = &self.cx.config.host;
            return Err(format!("the daemon on {host} is draining, and takes no new jobs"));
        }
        let id = JobId(self.latest_job + 1);
        let job = Lifecycle {
            fabric: None,
            _charge: self.cx.usage.charge(name.uid, Resource::Jobs, 1)?,
            role: take_role(id, &mut self.cx)?,
            id,
            name: name.clone(),
            size: 0,
            program: String::new(),
            created,
            phase: Phase::Rendezvous,
            ranks: BTreeMap::new(),
            staying: 0,
            suspicion: None,
            rejoins: Default::default(),
        };
        self.latest_job = id.0;
        self.jobs.insert(id, job);
        self.by_name.insert(name, id);
        Ok(id)
    }

    /// Makes one step of a lifecycle, and retires it if that was its last.
    pub(super) fn update<T>(
        &mut self,
        id: JobId,
        step: impl FnOnce(&mut Lifecycle, &mut Context) -> T,
    ) -> Option<T> {
        let job = self.jobs.get_mut(&id)?;
        let result = step(job, &mut self.cx);
        if matches!(job.phase, Phase::Over(_)) {
            let job = self.jobs.remove(&id)?;
            self.retire(job);
        }
        Some(result)
    }

    /// The ranks' queues hold the verdict by now, so their connections may close.
    fn retire(&mut self, job: Lifecycle) {
        self.by_name.remove(&job.name);
        if let Some(verdict) = job.verdict() {
            for client in job.ranks.values().filter_map(LocalRank::client) {
                self.cx.dismiss(client, Some(Answer::Ended(verdict.clone())));
            }
            // Elsewhere than at the home, a refusal may concern this node alone.
            if matches!(job.role, Role::Home(..)) {
                self.verdicts.truncate(REMEMBERED - 1);
                self.verdicts.push_front((job.name.clone(), verdict.clone()));
            }
        }
        self.cx.task(job.id, Task::Retire(Box::new(job)));
    }
}
