//! A job's ranks on this node, and what they ask: attaching, adding queues, adding, opening and
//! withdrawing segments, and leaving.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_proto::control::attach::{AddQueue, AddSegment, Answer, Ask, Attach, Opened};
use weft_proto::control::peer::{Arrive, PeerMessage};
use weft_proto::shm::queue::Rings;
use weft_proto::shm::shards::{SLOTS, Sharding};
use weft_proto::wire::record::Extent;
use weft_proto::{Rank, Roster, SegmentId, ShardId};

use super::context::{ClientRole, Context};
use super::job::Role;
use super::{Action, Charge, Client, ClientId, Lifecycle, Task, Usage, failure};
use crate::settings::Resource;
use crate::text::printable;

/// The bytes that are kept of a program's name.
const MAX_PROGRAM: usize = 128;

/// A request that was carried out or is under way, or the reason for refusing it.
pub type Handled = Result<(), String>;

/// A memfd that cannot shrink. A lifecycle only passes it on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Memfd {
    /// Its descriptor.
    #[serde(with = "crate::state::shared_fd")]
    pub fd: Arc<OwnedFd>,
    /// Its length when it was received, for which its user is charged.
    pub len: usize,
    /// How much of that had no pages. The daemon pays for those that it is the first to touch.
    pub lazy: usize,
}

/// A rank's segment. Its user's quota is charged for as long as a copy of this exists.
#[derive(Clone, Serialize, Deserialize)]
pub struct SegmentEntry {
    /// The name that its owner chose.
    pub id: SegmentId,
    pub(crate) memfd: Memfd,
    /// What other ranks learn of it.
    pub extent: Extent,
    #[serde(rename = "charges")]
    _charges: Arc<[Charge; 3]>,
}

#[derive(Serialize, Deserialize)]
pub struct LocalRank {
    pub pid: i32,
    state: State,
    /// By slot, the queue included.
    pub segments: HashMap<usize, SegmentEntry>,
    /// What the queues that it has added are charged, by shard and slot.
    queues: HashMap<(ShardId, usize), [Charge; 2]>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum State {
    /// It waits for the job to start.
    Attaching(ClientId),
    Running(ClientId),
    /// It waits until the shards have this.
    Adding(ClientId, Addition),
    Left,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Addition {
    Segment(SegmentId),
    Queue((ShardId, usize)),
}

impl SegmentEntry {
    pub(super) fn new(
        id: SegmentId,
        memfd: Memfd,
        extent: Extent,
        uid: u32,
        usage: &mut Usage,
    ) -> Result<Self, String> {
        let bytes = memfd.len as u64;
        if bytes == 0 || extent.len > bytes {
            return Err(format!("a memfd of {bytes} bytes cannot be a segment of {}", extent.len));
        }
        let charges = [
            usage.charge(uid, Resource::Segments, 1)?,
            usage.charge(uid, Resource::Bytes, bytes)?,
            usage.charge(uid, Resource::LazyBytes, memfd.lazy as u64)?,
        ];
        Ok(Self { id, memfd, extent, _charges: Arc::new(charges) })
    }
}

impl LocalRank {
    pub fn queue(&self) -> &Memfd {
        &self.segments[&SegmentId::QUEUE.slot()].memfd
    }

    /// Its connection, until it leaves.
    pub fn client(&self) -> Option<ClientId> {
        match self.state {
            State::Attaching(it) | State::Running(it) | State::Adding(it, _) => Some(it),
            State::Left => None,
        }
    }

    /// Lets it make its next request, and returns the connection that is owed an answer.
    pub fn stop_waiting(&mut self) -> Option<ClientId> {
        self.client().inspect(|&client| self.state = State::Running(client))
    }
}

impl Lifecycle {
    /// Holds a rank against the job's size, which its first rank sets.
    pub(super) fn admit(
        &mut self,
        rank: Rank,
        size: u32,
        program: &str,
        cx: &mut Context,
    ) -> Handled {
        check_rank(rank, size, self.size)?;
        if self.size == 0 {
            (self.size, self.program) = (size, printable(program, MAX_PROGRAM));
            if matches!(self.role, Role::Home(..)) && self.suspicion.is_none() {
                cx.task(self.id, Task::SetTimer(Some(cx.config.attach_timeout)));
            }
        }
        Ok(())
    }

    pub(super) fn attach(
        &mut self,
        client: Client,
        ask: Attach,
        queue: SegmentEntry,
        cx: &mut Context,
    ) -> Handled {
        let (rank, size) = (Rank(ask.rank), ask.size);
        self.admit(rank, size, &ask.name, cx)?;
        if self.ranks.contains_key(&rank) || !self.is_in_rendezvous() {
            return Err(attached_twice(rank));
        }
        cx.enlist(client.id, self.id, ClientRole::Rank(rank));
        let (state, segments) = (State::Attaching(client.id), [(queue.id.slot(), queue)].into());
        self.ranks
            .insert(rank, LocalRank { pid: client.pid, state, segments, queues: HashMap::new() });
        self.staying += 1;
        let fabric = self.fabric.get_or_insert_with(|| cx.config.fabric.clone());
        let arrive = Arrive {
            job: self.name.clone(),
            rank: rank.0,
            size,
            program: printable(&ask.name, MAX_PROGRAM),
            address: cx.config.address.map(|address| address.to_string()).unwrap_or_default(),
            fabric: fabric.clone(),
            shards: ask.shards.min(cx.config.engines.min(Sharding::MAX_WIDTH) as u32),
            rails: cx.config.rails as u32,
            // That is still TCP if this node gained verbs since the job's first rank.
            reconnects: cx.config.reconnects && *fabric == cx.config.fabric,
            alternates: cx.config.alternates.clone(),
        };
        self.tell_home(PeerMessage::Arrive(arrive), cx);
        Ok(())
    }

    pub(super) fn serve_rank(
        &mut self,
        rank: Rank,
        ask: Ask,
        memfd: Result<Memfd, String>,
        cx: &mut Context,
    ) -> Handled {
        // The verdict on a job that is ending will be the answer.
        if self.is_ending() {
            return Ok(());
        }
        let State::Running(client) = self.ranks[&rank].state else {
            return Err("the previous request has not been answered yet".into());
        };
        match ask {
            Ask::AddSegment(ask) => return self.add_segment(rank, client, ask, memfd, cx),
            Ask::AddQueue(ask) => return self.add_queue(rank, client, ask, memfd?, cx),
            Ask::OpenSegment(ask) => {
                let SegmentEntry { memfd, extent, .. } =
                    self.segment(Rank(ask.rank), SegmentId(ask.segment))?;
                let opened = Opened { owner_address: extent.owner_address, len: extent.len };
                cx.actions.push_back(Action::PassSegment(client, opened, memfd.fd.clone()));
                return Ok(());
            }
            Ask::WithdrawSegment(ask) => {
                let id = self.segment(rank, SegmentId(ask.segment))?.id;
                if id == SegmentId::QUEUE {
                    return Err("a rank's queue segment cannot be withdrawn".into());
                }
                self.forget_segment(rank, id, cx);
                cx.task(self.id, Task::Withdraw(rank, id));
            }
            Ask::Leave(_) => {
                cx.clients.remove(&client);
                self.rank(rank).state = State::Left;
                self.staying -= 1;
                if self.staying == 0 {
                    self.tell_home(PeerMessage::Left(()), cx);
                }
            }
            _ => return Err("a rank cannot ask for that".into()),
        }
        cx.answer(client, None);
        Ok(())
    }

    fn add_segment(
        &mut self,
        rank: Rank,
        client: ClientId,
        ask: AddSegment,
        memfd: Result<Memfd, String>,
        cx: &mut Context,
    ) -> Handled {
        let id = SegmentId(ask.segment);
        if let Some(held) = self.ranks[&rank].segments.get(&id.slot()) {
            return Err(format!("the slot of segment {id} still holds segment {}", held.id));
        }
        let memfd = match memfd {
            Ok(memfd) => memfd,
            // The library never passes such a descriptor, so this rank cannot be relied on.
            Err(cause) => {
                self.fail(failure(format!("rank {rank} offered a bad segment: {cause}")), cx);
                return Ok(());
            }
        };
        // In a job of one node, only the ranks touch a segment.
        let spans_nodes = self.layout().is_some_and(|layout| layout.roster.nodes() > 1);
        let memfd = Memfd { lazy: if spans_nodes { memfd.lazy } else { 0 }, ..memfd };
        let extent = Extent { owner_address: ask.owner_address, len: ask.len };
        let segment = SegmentEntry::new(id, memfd, extent, self.name.uid, &mut cx.usage)?;
        self.rank(rank).segments.insert(id.slot(), segment.clone());
        self.rank(rank).state = State::Adding(client, Addition::Segment(id));
        cx.task(self.id, Task::Register(rank, segment));
        Ok(())
    }

    fn add_queue(
        &mut self,
        rank: Rank,
        client: ClientId,
        ask: AddQueue,
        memfd: Memfd,
        cx: &mut Context,
    ) -> Handled {
        let sharding = self.layout().and_then(|layout| layout.sharding);
        let sharding = sharding.ok_or("a job with a part of release 0.1 takes no more queues")?;
        let place @ (shard, slot) = (ShardId(ask.shard), ask.slot as usize);
        if shard.index() >= sharding.count() || slot >= SLOTS {
            return Err(format!("the job has no slot {slot} of shard {shard}"));
        }
        if place == (ShardId::FIRST, 0) || self.ranks[&rank].queues.contains_key(&place) {
            return Err(format!("slot {slot} of shard {shard} already holds a queue"));
        }
        if Rings::added_capacity(memfd.len).is_none() {
            return Err(format!("a memfd of {} bytes cannot be a queue", memfd.len));
        }
        // A message has no other way to a rank whose home is this shard, so no quota may refuse it.
        let is_essential = slot == 0 && shard.index() < sharding.width;
        let mut charge = |resource, amount| match is_essential {
            true => Ok(cx.usage.overdraw(self.name.uid, resource, amount)),
            false => cx.usage.charge(self.name.uid, resource, amount),
        };
        let charges = [charge(Resource::Segments, 1)?, charge(Resource::Bytes, memfd.len as u64)?];
        self.rank(rank).queues.insert(place, charges);
        self.rank(rank).state = State::Adding(client, Addition::Queue(place));
        cx.task(self.id, Task::AddQueue(rank, place, memfd));
        Ok(())
    }

    /// A rank is answered only once the shards have its segment, or a peer could get there first.
    pub(super) fn registered(&mut self, rank: Rank, outcome: Handled, cx: &mut Context) {
        let State::Adding(client, addition) = self.ranks[&rank].state else { return };
        self.rank(rank).state = State::Running(client);
        match addition {
            _ if outcome.is_ok() => {}
            Addition::Segment(id) => self.forget_segment(rank, id, cx),
            Addition::Queue(place) => drop(self.rank(rank).queues.remove(&place)),
        }
        cx.answer(client, outcome.err().map(Answer::Refused));
    }

    fn forget_segment(&mut self, rank: Rank, id: SegmentId, cx: &mut Context) {
        if let Some(segment) = self.rank(rank).segments.remove(&id.slot()) {
            cx.task(self.id, Task::Release(segment.memfd.fd));
        }
    }

    fn rank(&mut self, rank: Rank) -> &mut LocalRank {
        self.ranks.get_mut(&rank).expect("a rank stays in its job's table")
    }

    fn segment(&self, rank: Rank, id: SegmentId) -> Result<&SegmentEntry, String> {
        let owner = self.ranks.get(&rank).ok_or(format!("rank {rank} is not on this node"))?;
        let segment = owner.segments.get(&id.slot()).filter(|segment| segment.id == id);
        segment.ok_or_else(|| format!("segment {id} of rank {rank} was freed or never made"))
    }

    /// Frees the user's quota at once, and leaves the memfds, which are slow to close.
    pub fn into_memfds(self) -> Vec<Arc<OwnedFd>> {
        let segments = self.ranks.into_values().flat_map(|rank| rank.segments.into_values());
        segments.map(|segment| segment.memfd.fd).collect()
    }
}

/// Checks that `rank` is one of `size`, and that this is the `known` size unless that is 0.
pub fn check_rank(rank: Rank, size: u32, known: u32) -> Handled {
    if !(1..=Roster::MAX_RANKS).contains(&(size as usize)) {
        return Err(format!("a job has 1 to {} ranks, not {size}", Roster::MAX_RANKS));
    }
    if rank.0 >= size {
        return Err(format!("a job of {size} ranks has no rank {rank}"));
    }
    if known != 0 && known != size {
        return Err(format!("rank {rank} expects {size} ranks, but the job has {known}"));
    }
    Ok(())
}

pub fn attached_twice(rank: Rank) -> String {
    format!("rank {rank} has already attached to this job")
}
