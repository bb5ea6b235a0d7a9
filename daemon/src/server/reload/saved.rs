//! The whole state of a daemon: gathering it, and taking it over.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use hmac::Mac;
use sd_notify::NotifyState;
use serde::{Deserialize, Serialize};

use super::process;
use crate::fabric::verbs::{self, Verbs};
use crate::lifecycle::{Event, JobId, Registry, failure};
use crate::server::engines::Traffic;
use crate::server::events::Timer;
use crate::server::shards::{self, SavedJob, SavedShard};
use crate::server::sockets::Sockets;
use crate::server::workers::Queue;
use crate::server::{Server, systemd};
use crate::settings::{FabricChoice, Settings};
use crate::state::{Descriptors, Encoded, Moment, providing};

/// How long an engine may take to encode its shards.
const ENCODING_PATIENCE: Duration = Duration::from_secs(5);

/// The settings by which other nodes reach this one, as they were given.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    listen: Option<SocketAddr>,
    advertise: Option<SocketAddr>,
    /// Tells two keys apart, and gives neither away.
    key_proof: Option<Vec<u8>>,
    devices: Vec<String>,
    demands_verbs: bool,
}

impl Reach {
    pub fn of(settings: &Settings) -> Self {
        let cluster = settings.cluster.as_ref();
        Self {
            listen: cluster.map(|it| it.listen),
            advertise: cluster.map(|it| it.advertise),
            key_proof: cluster.map(|it| {
                it.key.mac().chain_update("weft reload").finalize().into_bytes().to_vec()
            }),
            devices: settings.devices.clone(),
            demands_verbs: settings.fabric == FabricChoice::Verbs,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct SavedDaemon {
    pub executable: PathBuf,
    sockets: Encoded,
    pub reach: Reach,
    /// What its jobs' tickets and rosters say.
    address: Option<SocketAddr>,
    /// The daemons that its jobs have to reach; none if no job has or may get another node.
    other_daemons: Option<BTreeSet<SocketAddr>>,
    /// The RDMA ports that new jobs get.
    rails: Vec<String>,
    /// None while only the settings are checked.
    running: Option<SavedWork>,
}

#[derive(Serialize, Deserialize)]
struct SavedWork {
    registry: Encoded,
    shards: BTreeMap<JobId, SavedJob>,
    clients: Encoded,
    peers: Encoded,
    timers: Vec<(Timer, Moment)>,
    history: Encoded,
    past_traffic: Traffic,
    drain_deadline: Option<(Moment, SystemTime)>,
}

/// The daemon that this process replaces.
pub struct Predecessor {
    pub saved: SavedDaemon,
    descriptors: Descriptors,
}

fn undecodable(error: io::Error) -> io::Error {
    io::Error::other(format!("cannot take the state: {}", crate::server::clients::explain(error)))
}

impl Predecessor {
    /// Call it once, before this process opens anything.
    pub fn find() -> io::Result<Option<Self>> {
        let Some((state, descriptors)) = process::inherit().map_err(undecodable)? else {
            return Ok(None);
        };
        Ok(Some(Self { saved: state.decode().map_err(undecodable)?, descriptors }))
    }

    pub fn sockets(&self, settings: &Settings) -> io::Result<Sockets> {
        let sockets =
            providing(self.descriptors.clone(), || self.saved.sockets.decode::<Sockets>());
        sockets.map_err(undecodable)?.inherit(settings)
    }

    /// Refuses settings that would cut jobs off, and keeps what the predecessor has chosen for them.
    pub fn constrain(&self, settings: &mut Settings, trial: bool) -> io::Result<()> {
        let (SavedDaemon { reach: old, address, rails, .. }, new) =
            (&self.saved, Reach::of(settings));
        if let Some(daemons) = &self.saved.other_daemons.as_ref().filter(|_| old.listen.is_some()) {
            let is_allowed =
                |it: &SocketAddr| settings.cluster.as_ref().is_some_and(|own| own.allows(it.ip()));
            let changes = [
                ("`listen`", old.listen != new.listen),
                ("`advertise`", old.advertise != new.advertise),
                ("the cluster key", old.key_proof != new.key_proof),
                ("`allow`", !daemons.iter().filter(|&&it| Some(it) != *address).all(is_allowed)),
            ];
            if let Some((what, _)) = changes.iter().find(|(_, has_changed)| *has_changed) {
                return Err(io::Error::other(format!(
                    "that change of {what} would cut running jobs off from other nodes"
                )));
            }
            if let Some((cluster, address)) = settings.cluster.as_mut().zip(*address) {
                cluster.advertise = address;
            }
        }
        if trial && self.saved.running.is_some() {
            // Jobs are paused, and the first check has tried the devices, which is slow.
            (settings.fabric, settings.devices) = (FabricChoice::Tcp, Vec::new());
        }
        // A port that is down keeps its place, or this node would number its rails unlike the others.
        let options = settings.cluster.as_ref().map(|it| it.verbs.clone()).unwrap_or_default();
        let chooses = *old == new && new.devices.is_empty() && settings.fabric != FabricChoice::Tcp;
        if chooses
            && rails.iter().all(|rail| verbs::has_device(rail))
            && rails.iter().any(|rail| Verbs::open(Some(rail), &options).is_err())
        {
            settings.devices.clone_from(rails);
        }
        Ok(())
    }
}

impl Server {
    /// The engines must be paused, and the workers idle.
    pub(super) fn save(&self) -> io::Result<Encoded> {
        let work = SavedWork {
            registry: Encoded::new(&self.jobs)?,
            shards: self.save_shards()?,
            clients: self.clients.save()?,
            peers: self.peers.save()?,
            timers: self.events.timers().map(|(timer, at)| (timer, Moment(at))).collect(),
            history: Encoded::new(&self.history)?,
            past_traffic: self.engines.past.clone(),
            drain_deadline: self.drain_deadline,
        };
        Encoded::new(&SavedDaemon { running: Some(work), ..self.without_jobs()? })
    }

    pub(super) fn without_jobs(&self) -> io::Result<SavedDaemon> {
        let others: Vec<_> = self.jobs.iter().filter_map(|job| job.other_daemons()).collect();
        Ok(SavedDaemon {
            executable: self.reloads.executable.clone(),
            sockets: Encoded::new(&self.sockets)?,
            reach: self.reloads.reach.clone(),
            address: self.jobs.config().address,
            other_daemons: (!others.is_empty()).then(|| others.into_iter().flatten().collect()),
            rails: self.engines.network.verbs_rails(),
            running: None,
        })
    }

    /// Each engine encodes its own.
    fn save_shards(&self) -> io::Result<BTreeMap<JobId, SavedJob>> {
        let (sender, encoded) = mpsc::channel();
        for shard in self.shards.values().flat_map(|job| &job.all) {
            let (sender, key, site) = (sender.clone(), shard.key, (shard.engine, shard.rail));
            self.engines.visit(shard, move |assignment| {
                let _ = sender.send((key, SavedShard::new(assignment, site)));
                Ok(())
            });
        }
        drop(sender);
        let mut encoded: BTreeMap<_, _> =
            std::iter::from_fn(|| encoded.recv_timeout(ENCODING_PATIENCE).ok()).collect();
        let save = |(&job, shards): (&JobId, &shards::JobShards)| {
            let missing =
                || Err(io::Error::other(format!("an engine has not saved job {}", job.0)));
            let all = shards.all.iter().map(|it| encoded.remove(&it.key).unwrap_or_else(missing));
            Ok((job, shards.save(all.collect::<io::Result<_>>()?)?))
        };
        self.shards.iter().map(save).collect()
    }

    /// Takes all that a predecessor has saved. A `trial` registers no memory and starts nothing.
    pub fn take_over(&mut self, from: Predecessor, trial: bool) -> io::Result<()> {
        let Some(work) = from.saved.running else { return Ok(()) };
        providing(from.descriptors, || self.restore(work, trial)).map_err(undecodable)
    }

    fn restore(&mut self, work: SavedWork, trial: bool) -> io::Result<()> {
        let config = self.jobs.config().clone();
        self.jobs = Registry::restore(&work.registry, config, self.settings.quotas.clone())?;
        self.jobs.usage().charging(|| self.clients.restore(&work.clients, &self.events))?;
        self.peers.restore(&work.peers, &self.events)?;
        work.timers.into_iter().for_each(|(timer, Moment(at))| self.events.set_at(timer, at));
        self.history = work.history.decode()?;
        self.engines.past.add_all(&work.past_traffic);
        self.drain_deadline = work.drain_deadline;
        for (job, saved) in &work.shards {
            let lifecycle =
                self.jobs.get(*job).and_then(|it| Some((it.running_plan()?, it.title())));
            let (plan, title) =
                lifecycle.ok_or_else(|| io::Error::other("shards without a job"))?;
            let workers = self.workers.clone();
            let feed_watchdog = move || systemd::notify(&workers, NotifyState::Watchdog);
            match shards::restore(plan, &self.engines, saved, trial, feed_watchdog) {
                Ok(_) if trial => {}
                Ok(prepared) => self.start_shards(*job, prepared),
                Err(error) if trial => return Err(io::Error::other(format!("{title}: {error}"))),
                Err(error) => {
                    let host = &self.jobs.config().host;
                    let reason =
                        format!("the daemon on {host} lost the job as it was reloaded: {error}");
                    self.jobs.handle_event(*job, Event::Failed(failure(reason)));
                }
            }
        }
        if trial {
            return Ok(());
        }
        self.jobs.resume();
        // What attempts remain are on TCP, where an end has no state of its own.
        for (peer, job, link) in self.jobs.link_attempts() {
            let connector = self.shard(job, link.shard).and_then(|it| it.connector.as_ref());
            if let Some(Ok(end)) = connector.map(|it| it.link(link.node, 0)) {
                self.peers.keep_link_end(peer, self.workers.guard(Queue::Links(job), end));
            }
        }
        Ok(())
    }
}
