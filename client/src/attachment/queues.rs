//! A rank's command queues: making each on first use, choosing one, and taking their answers.
//!
//! Slot 0 of each shard holds a queue that the rank's threads share. It carries the messages for
//! the ranks whose home that shard is, or stripes. That of the rank's own home also carries the
//! default context, and the contexts of the thread that joined the job. Each other thread's
//! contexts get a private queue, in a later slot.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use nix::unistd::{Pid, gettid};
use weft_proto::control::attach::{AddQueue, Ask};
use weft_proto::shm::bell::Interest;
use weft_proto::shm::mapping::{Mapping, Shared};
use weft_proto::shm::presence::{Core, Presence};
use weft_proto::shm::queue::Rings;
use weft_proto::shm::ring::Padded;
use weft_proto::shm::shards::{SLOTS, ShardTable, Sharding};
use weft_proto::{Rank, ShardId};

use super::commands::CommandQueue;
use super::connection::unexpected;
use super::staging::Staging;
use super::{Attachment, QueueSegment};
use crate::mutex::{SpinMutex, lock};
use crate::{Error, Result};

/// The capacity of each ring of an added queue for records: two turns' worth of commands.
const RECORD_RINGS: usize = 128 << 10;
/// That of a queue for stripes, whose commands and answers carry no data.
const STRIPE_RINGS: usize = 16 << 10;
/// A thread looks at other threads' queues in one of this many fruitless polls, and before it
/// sleeps. So any wait completes any operation, and yet the threads keep to their own cache lines.
const POLLS_PER_SWEEP: u32 = 16;

/// One command queue.
#[repr(align(128))]
pub(crate) struct Queue {
    pub commands: SpinMutex<CommandQueue>,
    /// Point into the memory, and are handed out only for as long as that is borrowed.
    rings: Rings<'static>,
    shard: ShardId,
    slot: usize,
    polls: Padded<AtomicU32>,
    _memory: Arc<dyn Send + Sync>,
}

/// What a rank has of its node's shards.
pub(crate) struct Shards {
    pub sharding: Sharding,
    /// None with no daemon, or if the job has a part of release 0.1.
    pub table: Option<ShardTable>,
    /// The eventfd that wakes each; none with no daemon.
    pub doorbells: Vec<OwnedFd>,
}

pub(crate) struct Queues {
    /// The one in the queue segment, which also carries teams and the opening of segments.
    pub first: Arc<Queue>,
    pub staging: Arc<Staging>,
    pub shards: Shards,
    /// The rank's position on its node, and the number of ranks there.
    place: (usize, usize),
    has_added: AtomicBool,
    /// Whether a queue for stripes could not be made, so that none is tried again.
    lacks_stripes: AtomicBool,
    /// By shard.
    shared: Box<[OnceLock<Arc<Queue>>]>,
    /// In the order in which they were made.
    private: Box<[OnceLock<Arc<Queue>>]>,
    /// For each private queue, its latest thread and its number of contexts. It is held while a
    /// queue is made.
    users: Mutex<Vec<(Pid, usize)>>,
    joining_thread: Pid,
}

impl Queue {
    /// # Safety
    /// The rings must stay mapped for as long as `memory` lives.
    unsafe fn new(
        (shard, slot): (ShardId, usize),
        rings: Rings<'static>,
        memory: Arc<dyn Send + Sync>,
        staging: Arc<Staging>,
    ) -> Arc<Self> {
        let commands = SpinMutex::new(CommandQueue::new(rings, slot, staging));
        Arc::new(Self { commands, rings, shard, slot, polls: Padded::default(), _memory: memory })
    }

    #[inline]
    pub fn rings(&self) -> Rings<'_> {
        self.rings
    }

    #[inline]
    pub fn is_private(&self) -> bool {
        self.slot != 0
    }
}

impl Shards {
    /// One shard, which has no table.
    pub fn single(doorbell: Option<OwnedFd>) -> Self {
        Self { sharding: Sharding::SINGLE, table: None, doorbells: doorbell.into_iter().collect() }
    }

    /// Whether the job has a daemon and no part of release 0.1, and so uses today's protocols.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.table.is_some()
    }

    fn wake(&self, shard: ShardId) {
        if let Some(doorbell) = self.doorbells.get(shard.index()) {
            // An eventfd refuses only when its count is about to overflow.
            let _ = nix::unistd::write(doorbell, &1u64.to_ne_bytes());
        }
    }
}

impl Queues {
    pub(super) fn new(segment: &Arc<QueueSegment>, shards: Shards, place: (usize, usize)) -> Self {
        let (staging, rings) = (Arc::new(Staging::new()), segment.view.rings());
        // SAFETY: the segment keeps its view mapped.
        let first =
            unsafe { Queue::new((ShardId::FIRST, 0), rings, segment.clone(), staging.clone()) };
        let shared = |shard| match shard {
            ShardId::FIRST => first.clone().into(),
            _ => OnceLock::new(),
        };
        let private = shards.table.as_ref().map_or(0, |_| (SLOTS - 1) * shards.sharding.width);
        Self {
            shared: shards.sharding.iter().map(shared).collect(),
            private: (0..private).map(|_| OnceLock::new()).collect(),
            has_added: AtomicBool::new(false),
            lacks_stripes: AtomicBool::new(false),
            users: Mutex::default(),
            joining_thread: gettid(),
            first,
            staging,
            shards,
            place,
        }
    }

    /// Whether there is any but the first.
    #[inline]
    pub fn has_added(&self) -> bool {
        self.has_added.load(Ordering::Acquire)
    }

    /// The rank's home.
    pub fn home(&self) -> ShardId {
        self.shards.sharding.home_of(self.place.0)
    }

    /// Those that have been made.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.iter_shared().chain(self.private.iter().map_while(OnceLock::get))
    }

    fn iter_shared(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.shared.iter().filter_map(OnceLock::get)
    }

    /// Tells the daemon that `queue`, whose doorbell the caller has claimed, has a command.
    #[cold]
    pub fn announce(&self, queue: &Queue) {
        let ((position, ranks), table) = (self.place, self.shards.table.as_ref());
        if table.is_none_or(|it| it.ready(queue.shard).insert(queue.slot * ranks + position)) {
            self.shards.wake(queue.shard);
        }
    }

    /// Ends a context's use of `queue`.
    pub fn release(&self, queue: &Arc<Queue>) {
        let is_it = |it: &OnceLock<_>| it.get().is_some_and(|it| Arc::ptr_eq(it, queue));
        if let Some(index) = self.private.iter().position(is_it) {
            lock(&self.users)[index].1 -= 1;
        }
    }
}

impl Attachment {
    /// The home of `rank`, and the queue that leads there. If that cannot be made, the job ends.
    #[inline]
    pub fn message_queue(&self, rank: Rank) -> (ShardId, &Arc<Queue>) {
        let Queues { first, shards: Shards { sharding, .. }, .. } = &self.queues;
        if sharding.width == 1 {
            return (ShardId::FIRST, first);
        }
        let node = self.roster.node_of(rank).unwrap_or(self.node);
        let home = sharding.home_of(self.roster.position_on(node, rank).unwrap_or(0));
        let queue = self.shared_queue(home).unwrap_or_else(|error| {
            self.fail(&format_args!("no message can reach rank {rank}: {error}"));
            first
        });
        (home, queue)
    }

    /// The queue of a shard for stripes, unless a quota or a limit of the process refuses one.
    pub fn stripe_queue(&self, shard: ShardId) -> Option<&Arc<Queue>> {
        let lacks = &self.queues.lacks_stripes;
        let queue = (!lacks.load(Ordering::Relaxed)).then(|| self.shared_queue(shard))?;
        queue.inspect_err(|_| lacks.store(true, Ordering::Relaxed)).ok()
    }

    /// The queue in slot 0 of `shard`.
    #[inline]
    fn shared_queue(&self, shard: ShardId) -> Result<&Arc<Queue>> {
        let place = &self.queues.shared[shard.index()];
        match place.get() {
            Some(queue) => Ok(queue),
            None => {
                let _making = lock(&self.queues.users);
                self.add_queue(place, (shard, 0))
            }
        }
    }

    /// The queue for a context that `is_shared`, or for another that the calling thread is the first to
    /// use. Any queue would be correct, so one that cannot be made is done without.
    #[cold]
    pub fn context_queue(&self, is_shared: bool) -> &Arc<Queue> {
        let thread = Some(gettid()).filter(|&it| !is_shared && it != self.queues.joining_thread);
        let queue = thread.and_then(|thread| self.private_queue(thread));
        queue.or_else(|| self.shared_queue(self.queues.home()).ok()).unwrap_or(&self.queues.first)
    }

    /// The queue of `thread`, or else an unused one, a new one, or the one with the fewest contexts.
    fn private_queue(&self, thread: Pid) -> Option<&Arc<Queue>> {
        let (queues, mut users) = (&self.queues, lock(&self.queues.users));
        let own = users.iter().position(|&(latest, _)| latest == thread);
        let unused = own.or_else(|| users.iter().position(|&(_, contexts)| contexts == 0));
        let index = unused.or_else(|| {
            let (index, sharding) = (users.len(), queues.shards.sharding);
            let place = (sharding.home_of(queues.place.0 + 1 + index), 1 + index / sharding.width);
            self.add_queue(queues.private.get(index)?, place).ok()?;
            users.push((thread, 0));
            Some(index)
        });
        let index = index.or_else(|| (0..users.len()).min_by_key(|&index| users[index].1))?;
        users[index] = (thread, users[index].1 + 1);
        queues.private[index].get()
    }

    /// Makes the queue for a slot of a shard, unless it is in its `place`. The caller holds the users.
    #[cold]
    fn add_queue<'a>(
        &self,
        place: &'a OnceLock<Arc<Queue>>,
        (shard, slot): (ShardId, usize),
    ) -> Result<&'a Arc<Queue>> {
        if let Some(queue) = place.get() {
            return Ok(queue);
        }
        let carries_records = shard.index() < self.queues.shards.sharding.width;
        let len = Rings::added_len(if carries_records { RECORD_RINGS } else { STRIPE_RINGS });
        let add = || {
            let (fd, mapping) = Mapping::create(c"weft-queue", len)
                .map_err(Error::system("make a command queue"))?;
            self.ask(Ask::AddQueue(AddQueue { shard: shard.0, slot: slot as u32 }), &[fd.as_fd()])?;
            Ok(mapping)
        };
        let mapping =
            self.connection.as_ref().ok_or_else(unexpected)?.with_spare_descriptor(add)?;
        // SAFETY: the pages stay where they are until the mapping is dropped, with the queue.
        let queue = unsafe {
            let rings = Rings::added(Shared::from_raw(mapping.bytes().as_ptr(), len));
            let (rings, staging) = (rings.ok_or_else(unexpected)?, self.queues.staging.clone());
            Queue::new((shard, slot), rings, Arc::new(mapping), staging)
        };
        self.queues.has_added.store(true, Ordering::Release);
        Ok(place.get_or_init(|| queue))
    }

    /// Wakes the shard that fills this rank's inbox.
    #[cold]
    pub fn wake_daemon(&self) {
        self.queues.shards.wake(self.queues.home());
    }

    /// Where an engine shows its turns, if it polls for this job and may share the caller's core.
    pub(super) fn polling_engine(&self) -> Option<&Presence> {
        let (Shards { sharding, table, .. }, control) = (&self.queues.shards, self.queue.control());
        let Some(table) = table else {
            return (!control.doorbell.0.is_armed()).then_some(&control.presence);
        };
        let core = Core::current()?;
        let polled = sharding.iter().filter(|&it| !table.ready(it).header.doorbell.0.is_armed());
        polled.map(|shard| table.presence(shard)).find(|it| it.turns_on(core).is_some())
    }

    /// Completes the requests whose answers have come, and returns whether there were any.
    /// The calling thread uses `queue`.
    #[inline]
    pub fn take_answers_for(&self, queue: &Queue) -> bool {
        self.take_from(queue) || (self.queues.has_added() && self.take_beside(queue))
    }

    /// As [`Self::take_answers_for`], from every queue at once.
    pub fn take_all_answers(&self) -> bool {
        self.queues.iter().fold(false, |any, queue| any | self.take_from(queue))
    }

    fn take_beside(&self, queue: &Queue) -> bool {
        if !queue.is_private() {
            let any = self.queues.iter_shared().fold(false, |any, it| any | self.take_from(it));
            if any || self.queues.private.first().is_none_or(|it| it.get().is_none()) {
                return any;
            }
        }
        let polls = queue.polls.0.load(Ordering::Relaxed).wrapping_add(1);
        queue.polls.0.store(polls, Ordering::Relaxed);
        polls.is_multiple_of(POLLS_PER_SWEEP) && self.take_all_answers()
    }

    #[inline]
    pub(super) fn take_from(&self, queue: &Queue) -> bool {
        !queue.rings.answers.is_drained() && self.drain_answers(queue)
    }

    fn drain_answers(&self, queue: &Queue) -> bool {
        let taken =
            queue.commands.lock().take_answers(queue.rings.answers, self.queue.view().staging());
        if let Err(cause) = &taken {
            self.fail(&format_args!("the daemon sent a {cause}"));
        }
        // Another thread may sleep for one of them.
        self.queue.control().bell.0.ring(Interest::EVENT);
        taken.unwrap_or(true)
    }
}
