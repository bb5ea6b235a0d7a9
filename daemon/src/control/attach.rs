//! Tickets, and ranks that attach with them.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::OwnedFd;
use std::time::SystemTime;

use weft_proto::control::admin::node::State;
use weft_proto::control::attach::{Answer, Attach, NewTicket};
use weft_proto::control::peer::{Arrive, JobName, PeerMessage};
use weft_proto::control::ticket::{JobKey, Ticket};
use weft_proto::shm::queue;
use weft_proto::wire::record::Extent;
use weft_proto::{Rank, Roster, SegmentId};

use super::clients::{Client, Handled, Role};
use super::events::Timer;
use super::peers::Purpose;
use super::quota::Charge;
use super::registry::{Entry, Home, Meeting, Member, Phase};
use super::table::Key;
use super::{Control, MAX_PROGRAM};
use crate::settings::Resource;
use crate::text::printable;

impl Control {
    pub(super) fn new_ticket(&mut self, client: Key, ask: NewTicket) -> Handled {
        let Some(&Client { uid, .. }) = self.clients.get(client) else { return Ok(()) };
        let charge = self.admit_job(uid)?;
        let key = JobKey::random().map_err(|error| format!("cannot make a key: {error}"))?;
        let name = JobName { key: key.0.into(), uid };
        let job = self.add_job(name, Meeting::Home(Home::default()), charge);
        if let Some(entry) = self.jobs.get_mut(job).filter(|_| ask.launcher) {
            entry.launcher = Some(client);
            self.enlist(client, Role::Launcher(job));
        } else {
            self.events.set(Timer::Job(job), self.settings.attach_timeout);
        }
        let ticket = Ticket { key, home: self.address() };
        self.answer(client, Some(Answer::Ticket(ticket.to_string())), &[]);
        Ok(())
    }

    pub(super) fn attach(&mut self, client: Key, ask: Attach, memfd: &mut Vec<OwnedFd>) -> Handled {
        let Some(&Client { uid, pid, .. }) = self.clients.get(client) else { return Ok(()) };
        let ticket = ask.ticket.parse::<Ticket>().map_err(|error| error.to_string())?;
        let (rank, size) = (Rank(ask.rank), ask.size);
        check_rank(rank, size)?;
        let name = JobName { key: ticket.key.0.into(), uid };
        if let Some(verdict) = self.verdict_on(&name) {
            self.dismiss(client, Some(Answer::Ended(verdict)));
            return Ok(());
        }
        let known = self.by_name.get(&name).copied();
        if let Some(entry) = known.and_then(|job| self.jobs.get(job)) {
            entry.check_size(rank, size)?;
            if entry.members.contains_key(&rank) || entry.phase != Phase::Gathering {
                return Err(format!("rank {rank} has already attached to this job"));
            }
        }
        let extent = Extent { owner_address: 0, len: queue::LEN as u64 };
        let queue = self.offer(uid, SegmentId::QUEUE, extent, memfd)?;
        let job = match known.map_or_else(|| self.join(ticket, name.clone()), Ok) {
            Ok(job) => job,
            Err(reason) => {
                self.worker.discard(queue);
                return Err(reason);
            }
        };
        self.enlist(client, Role::Rank(job, rank));
        let program = printable(&ask.name, MAX_PROGRAM);
        if let Some(entry) = self.jobs.get_mut(job) {
            let segments = HashMap::from([(SegmentId::QUEUE.slot(), queue)]);
            let member = Member { client: Some(client), pid, asking: true, segments, queue: None };
            entry.members.insert(rank, member);
            entry.staying += 1;
        }
        self.first_arrival(job, size, &program);
        let address = self.address().map(|address| address.to_string()).unwrap_or_default();
        let fabric = self.lanes.fabric_name().into();
        let arrive = Arrive { job: name, rank: rank.0, size, program, address, fabric };
        self.tell_home(job, PeerMessage::Arrive(arrive));
        Ok(())
    }

    /// Notes what a job's first rank says of it, and starts to wait for the others.
    pub(super) fn first_arrival(&mut self, job: Key, size: u32, program: &str) {
        let Some(entry) = self.jobs.get_mut(job).filter(|entry| entry.size == 0) else { return };
        (entry.size, entry.program) = (size, printable(program, MAX_PROGRAM));
        if matches!(entry.meeting, Meeting::Home(_)) && entry.suspicion.is_none() {
            self.events.set(Timer::Job(job), self.settings.attach_timeout);
        }
    }

    /// Begins this node's part of a job whose home is elsewhere.
    fn join(&mut self, ticket: Ticket, name: JobName) -> Result<Key, String> {
        let home = ticket.home.filter(|&home| Some(home) != self.address());
        let home = home.ok_or_else(|| self.unknown_ticket(name.uid))?;
        let charge = self.admit_job(name.uid)?;
        let peer = self.dial(home).map_err(|cause| format!("cannot reach {home}: {cause}"))?;
        let job = self.add_job(name, Meeting::Away(peer), charge);
        self.assign(peer, Purpose::ToHome(job));
        Ok(job)
    }

    pub(super) fn unknown_ticket(&self, uid: u32) -> String {
        format!(
            "the daemon on {} has no job of user {uid} with this ticket: it has expired, belongs \
             to another user, or comes from a daemon that serves its own machine alone",
            self.host
        )
    }

    fn admit_job(&mut self, uid: u32) -> Result<Charge, String> {
        if self.state != State::Serving {
            return Err(format!("the daemon on {} is draining, and takes no new jobs", self.host));
        }
        self.ledger.charge(uid, Resource::Jobs, 1)
    }

    fn add_job(&mut self, name: JobName, meeting: Meeting, charge: Charge) -> Key {
        let job = self.jobs.insert(Entry {
            name: name.clone(),
            program: String::new(),
            created: SystemTime::now(),
            size: 0,
            phase: Phase::Gathering,
            meeting,
            launcher: None,
            members: BTreeMap::new(),
            staying: 0,
            layout: None,
            running: None,
            suspicion: None,
            _charge: charge,
        });
        self.by_name.insert(name, job);
        job
    }
}

impl Entry {
    pub fn check_size(&self, rank: Rank, size: u32) -> Handled {
        match self.size {
            known if known == 0 || known == size => Ok(()),
            known => Err(format!("rank {rank} expects {size} ranks, but the job has {known}")),
        }
    }
}

pub fn check_rank(rank: Rank, size: u32) -> Handled {
    if !(1..=Roster::MAX_RANKS).contains(&(size as usize)) {
        return Err(format!("a job has 1 to {} ranks, not {size}", Roster::MAX_RANKS));
    }
    if rank.0 >= size {
        return Err(format!("a job of {size} ranks has no rank {rank}"));
    }
    Ok(())
}
