//! A rank's attachment to its job: the state that all handles of a process share.

pub(crate) mod commands;
pub(crate) mod connection;
pub(crate) mod lane;
pub(crate) mod outstanding;
pub(crate) mod queues;
pub(crate) mod request;
pub(crate) mod staging;
pub(crate) mod stream;
pub(crate) mod submit;
pub(crate) mod tracker;
pub(crate) mod wait;

use std::fs::File;
use std::hash::BuildHasher;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock, RwLock};

use rustc_hash::FxBuildHasher;
use weft_proto::control::attach::{Answer, Ask, Attach, OpenSegment, Opened, Welcome};
use weft_proto::control::ticket::Ticket;
use weft_proto::flow::Credits;
use weft_proto::shm::bell::Interest;
use weft_proto::shm::mailbox::Mailbox;
use weft_proto::shm::mapping::{self, Mapping};
use weft_proto::shm::node;
use weft_proto::shm::queue::{self, Control, Queue};
use weft_proto::shm::shards::{ShardTable, Sharding};
use weft_proto::shm::slots::SyncSlots;
use weft_proto::{Node, Rank, Roster, SegmentId};

use crate::{Ending, Error, Result};
use connection::{Connection, Granted, LONGEST_REASON, daemon_lost, unexpected};
use queues::{Queues, Shards};

/// What a rank needs in order to attach.
pub(crate) struct Launch {
    pub ticket: Ticket,
    pub rank: Rank,
    pub size: usize,
}

/// All that the lower layers know of the upper ones: the state that those keep in the attachment,
/// and the work that they add to every wait. `job.rs` binds it at compile time, so it costs nothing.
pub(crate) trait UpperLayers {
    type Context;
    type Segments: Default;
    type Messages;
    type Tasks: Default;

    fn new_messages(credits: Credits, mailbox: Mailbox) -> Self::Messages;

    fn has_handlers(&self) -> bool;

    /// Runs the handlers of the active messages that have come, and returns whether there were any.
    fn run_handlers(context: &Self::Context) -> Result<bool>;

    /// Advances the non-blocking collectives, and returns whether one has ended.
    fn advance_collectives(&self) -> bool;
}

pub(crate) struct Attachment {
    pub rank: Rank,
    pub node: Node,
    pub roster: Roster,
    pub welcome: Welcome,
    pub queue: Arc<QueueSegment>,
    pub queues: Queues,
    pub segments: RwLock<<Self as UpperLayers>::Segments>,
    pub messages: <Self as UpperLayers>::Messages,
    pub tasks: <Self as UpperLayers>::Tasks,
    /// What a thread does between the timed sleeps of a long wait.
    pub idle_hook: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// Where the teams that lie on this node run their collectives.
    pub sync_slots: Arc<SyncSlots>,
    /// Absent in a job of one rank on a machine with no daemon.
    pub connection: Option<Connection>,
    /// Tells the job's profile from those of other jobs.
    pub job_tag: u32,
    /// The queue segments of this node's ranks, by position, opened on first use.
    neighbours: Box<[OnceLock<Arc<QueueSegment>>]>,
    ending: OnceLock<Ending>,
    process_id: u32,
}

/// A mapped queue segment, this rank's or a neighbour's.
pub(crate) struct QueueSegment {
    /// Points into the mapping, and is handed out only for as long as that is borrowed.
    view: Queue<'static>,
    _mapping: Mapping,
}

impl QueueSegment {
    fn new(mapping: Mapping) -> Result<Arc<Self>> {
        let bytes = mapping.bytes();
        // SAFETY: the pages stay where they are until `mapping` is dropped, together with the view.
        let bytes = unsafe { mapping::Shared::from_raw(bytes.as_ptr(), bytes.len()) };
        Ok(Arc::new(Self { view: Queue::new(bytes).ok_or_else(unexpected)?, _mapping: mapping }))
    }

    #[inline]
    pub fn view(&self) -> Queue<'_> {
        self.view
    }

    #[inline]
    pub fn control(&self) -> &Control {
        self.view.control()
    }
}

impl Attachment {
    /// Attaches through the daemon, and returns once every rank has.
    pub fn new(connection: Connection, launch: Launch) -> Result<Self> {
        let Launch { ticket, rank, size } = launch;
        Error::check_limit("the number of ranks", size, Roster::MAX_RANKS)?;
        let (queue_fd, queue) = new_queue()?;
        let name = std::env::args_os().next().unwrap_or_default();
        let name = std::path::Path::new(&name).file_name().unwrap_or_default().to_string_lossy();
        let attach = Attach {
            ticket: ticket.to_string(),
            rank: rank.0,
            size: size as u32,
            name: name.into(),
            shards: Sharding::MAX_WIDTH as u32,
        };
        let (answer, descriptors) = connection.ask(Ask::Attach(attach), &[queue_fd.as_fd()])?;
        let mut descriptors = descriptors.into_iter();
        let mut descriptor = || descriptors.next().ok_or_else(unexpected);
        let (doorbell, roster, node_memory) = (descriptor()?, descriptor()?, descriptor()?);
        let Some(Answer::Welcome(welcome)) = answer else { return Err(unexpected()) };

        let mut nodes = vec![Node(0); size];
        File::from(roster)
            .read_exact_at(bytemuck::cast_slice_mut(&mut nodes), 0)
            .map_err(Error::system("read the job's roster"))?;
        let roster = Roster::new(nodes).map_err(|_| unexpected())?;
        let mut shards = Shards::single(Some(doorbell));
        if welcome.shards > 0 {
            let ranks = roster.node_of(rank).map_or(0, |node| roster.ranks_on(node).len());
            shards.sharding = Sharding::new(welcome.shards as usize, roster.nodes());
            let table = ShardTable::map(descriptor()?, shards.sharding, ranks);
            shards.table = Some(table.map_err(Error::system("map the table of shards"))?);
            for _ in 1..shards.sharding.count() {
                shards.doorbells.push(descriptor()?);
            }
        }
        // Too few bits of a hash to give the key away.
        let job_tag = FxBuildHasher.hash_one(ticket.key) as u32;
        Self::assemble(rank, roster, welcome, (queue, shards), node_memory, Some(connection))
            .map(|attachment| Self { job_tag, ..attachment })
    }

    /// A job of one rank, which needs no daemon.
    pub fn solo() -> Result<Self> {
        let node_memory =
            mapping::sealed_memfd(c"weft-node").map_err(Error::system("make a memfd"))?;
        let roster = Roster::new([Node(0)]).map_err(|_| unexpected())?;
        let (welcome, queue) = (Welcome { shards: 1, ..Welcome::default() }, new_queue()?.1);
        Self::assemble(Rank(0), roster, welcome, (queue, Shards::single(None)), node_memory, None)
    }

    fn assemble(
        rank: Rank,
        roster: Roster,
        welcome: Welcome,
        (queue, shards): (Arc<QueueSegment>, Shards),
        node_memory: OwnedFd,
        connection: Option<Connection>,
    ) -> Result<Self> {
        let node = roster.node_of(rank).ok_or_else(unexpected)?;
        let neighbour = |&other| if other == rank { queue.clone().into() } else { OnceLock::new() };
        let position = roster.position_on(node, rank).ok_or_else(unexpected)?;
        let is_current = shards.is_current();
        // SAFETY: only the job's ranks on this node get the memfd, and each attaches once.
        let (sync_slots, mailbox) =
            unsafe { node::map(node_memory, roster.ranks_on(node).len(), position, is_current) }
                .map_err(Error::system("map the memory that the node's ranks share"))?;
        Ok(Self {
            neighbours: roster.ranks_on(node).iter().map(neighbour).collect(),
            messages: Self::new_messages(Credits::new(&roster, node, is_current), mailbox),
            tasks: Default::default(),
            queues: Queues::new(&queue, shards, (position, roster.ranks_on(node).len())),
            sync_slots,
            segments: RwLock::default(),
            idle_hook: OnceLock::new(),
            ending: OnceLock::new(),
            process_id: std::process::id(),
            job_tag: std::process::id(),
            rank,
            node,
            roster,
            welcome,
            queue,
            connection,
        })
    }

    #[inline]
    pub fn node_of(&self, rank: Rank) -> Result<Node> {
        self.roster.node_of(rank).ok_or_else(|| Error::NoRank { rank, size: self.roster.size() })
    }

    /// The queue segment of the rank at `position` on this node.
    #[inline(always)]
    pub fn neighbour(&self, position: usize) -> Result<&Arc<QueueSegment>> {
        match self.neighbours[position].get() {
            Some(queue) => Ok(queue),
            None => self.open_neighbour(position),
        }
    }

    #[cold]
    fn open_neighbour(&self, position: usize) -> Result<&Arc<QueueSegment>> {
        let rank = self.roster.ranks_on(self.node)[position];
        let queue = QueueSegment::new(self.map_neighbours(rank, SegmentId::QUEUE, false)?.0)?;
        Ok(self.neighbours[position].get_or_init(|| queue))
    }

    /// Maps a segment of another rank on this node. A `mirror` lies at the owner's address, if that
    /// is free here.
    pub fn map_neighbours(
        &self,
        rank: Rank,
        segment: SegmentId,
        mirror: bool,
    ) -> Result<(Mapping, Opened)> {
        let map = || match self
            .ask(Ask::OpenSegment(OpenSegment { rank: rank.0, segment: segment.0 }), &[])
        {
            Ok((Some(Answer::Opened(opened)), descriptors)) => {
                let memfd = descriptors.first().ok_or_else(unexpected)?;
                let mapping = match mirror {
                    true => Mapping::preferably_at(memfd, opened.owner_address as usize),
                    false => Mapping::new(memfd),
                };
                Ok((mapping.map_err(Error::system("map a neighbour's segment"))?, opened))
            }
            Ok(_) => Err(unexpected()),
            Err(Error::Refused(_)) => Err(Error::NoSegment { rank, segment }),
            Err(error) => Err(error),
        };
        self.connection.as_ref().map_or_else(map, |it| it.with_spare_descriptor(map))
    }

    /// Asks the daemon. With no daemon, every request succeeds.
    pub fn ask(&self, ask: Ask, descriptors: &[BorrowedFd]) -> Result<Granted> {
        self.check()?;
        let Some(connection) = &self.connection else { return Ok((None, Vec::new())) };
        connection.ask(ask, descriptors).map_err(|error| match error {
            Error::Ended(ending) => self.end(ending),
            error => error,
        })
    }

    #[inline(always)]
    pub fn is_over(&self) -> bool {
        self.queue.control().verdict.0.is_given()
    }

    /// Fails if the job is over. The caller must hold no command queue.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_over() { Err(self.ended()) } else { Ok(()) }
    }

    #[cold]
    fn ended(&self) -> Error {
        self.end(daemon_lost())
    }

    /// Ends the job for this process, with `ending` unless a cause is known already. Afterwards no
    /// answer lands anywhere, so the buffers of pending operations may be freed.
    pub fn end(&self, ending: Ending) -> Error {
        let ending = self.announce_end(ending).clone();
        self.queues.iter().for_each(|queue| queue.commands.lock().close());
        Error::Ended(ending)
    }

    /// Makes every call and wait fail from now on, and returns the cause. It needs no lock that
    /// another thread may hold.
    pub fn announce_end(&self, ending: Ending) -> &Ending {
        let control = self.queue.control();
        let given = || control.verdict.0.read().map(|(status, reason)| Ending { status, reason });
        let ending = self.ending.get_or_init(|| given().unwrap_or(ending));
        control.verdict.0.close();
        control.bell.0.ring(Interest::ALL);
        ending
    }

    /// Ends the job for every rank.
    pub fn abort(&self, status: i32, reason: &str) -> Error {
        let reason = shortened(reason);
        self.send_abort(status, reason);
        self.end(Ending { status, reason: reason.into() })
    }

    /// As [`Self::abort`], but it neither allocates nor waits for a lock. Returns the status with
    /// which the job had ended already, if it had.
    pub fn abort_in_signal_handler(&self, status: i32, reason: &str) -> Option<i32> {
        let verdict = &self.queue.control().verdict.0;
        let earlier = self.ending.get().map(|ending| ending.status).or_else(|| verdict.status());
        self.send_abort(status, shortened(reason));
        verdict.close();
        earlier
    }

    fn send_abort(&self, status: i32, reason: &str) {
        if let (false, Some(connection)) = (self.is_over(), &self.connection) {
            connection.abort(status, reason);
        }
    }

    /// Whether this process is a child of `fork`. The queue and the socket are its parent's, so
    /// dropping its copies must leave them alone.
    pub fn is_inherited(&self) -> bool {
        self.process_id != std::process::id()
    }

    /// Ends the job because this rank cannot go on.
    pub fn fail(&self, cause: &dyn std::fmt::Display) -> Error {
        self.abort(1, &format!("rank {}: {cause}", self.rank))
    }

    /// Calls the program's own code from within a wait. A panic there ends the job, since it unwinds
    /// through calls whose buffers are still in use.
    #[inline]
    pub fn call_back<T>(&self, what: &'static str, call: impl FnOnce() -> T) -> T {
        let unwinding = scopeguard::guard((), move |()| {
            self.fail(&format_args!("{what} panicked"));
        });
        let result = call();
        std::mem::forget(unwinding);
        result
    }
}

fn shortened(reason: &str) -> &str {
    let end = (0..=LONGEST_REASON).rfind(|&end| reason.is_char_boundary(end));
    &reason[..end.unwrap_or(0)]
}

fn new_queue() -> Result<(OwnedFd, Arc<QueueSegment>)> {
    let (fd, mapping) = Mapping::create(c"weft-queue", queue::LEN)
        .map_err(Error::system("make the command queue"))?;
    let queue = QueueSegment::new(mapping)?;
    queue.control().node_version.0.publish();
    Ok((fd, queue))
}
