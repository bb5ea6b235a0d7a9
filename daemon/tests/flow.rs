//! Flow control at 256 ranks a node: real shards and real credits, joined in memory.
//!
//! Every rank floods the others with the longest requests and accumulates, and every request has the
//! longest reply. What a daemon holds is checked against the proved bound after each step.

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::{Zeroable, bytes_of};
use weft_proto::flow::{Credits, budget};
use weft_proto::kernels::accumulate::Element;
use weft_proto::shm::mailbox::Mailbox;
use weft_proto::shm::mapping::{self, Mapping};
use weft_proto::shm::node;
use weft_proto::shm::queue::{self, Queue, Reader, Writer};
use weft_proto::shm::shards::{ShardTable, Sharding};
use weft_proto::wire::flow::Request;
use weft_proto::wire::record::{Accumulate, Extent, Header, MAX_DATA, Message, ReplyTo};
use weft_proto::{Node, Rank, Roster, SegmentId, ShardId};
use weftd::memory::Memory;
use weftd::shard::{Capabilities, Place, Segment, Shard, Transfer};

const RANKS: usize = 256;
const NODES: usize = 3;
/// What each rank sends of each class: more than its credits allow at once.
const RECORDS: usize = 48;
const DATA: SegmentId = SegmentId(1);

fn memfd(len: usize) -> std::os::fd::OwnedFd {
    let file = mapping::sealed_memfd(c"simulated").unwrap();
    mapping::grow(&file, len).unwrap();
    file
}

fn memory(len: usize) -> Arc<Memory> {
    Arc::new(Memory::unregistered(Mapping::new(memfd(len)).unwrap()))
}

fn view(memory: &Memory) -> Queue<'_> {
    Queue::new(memory.bytes()).unwrap()
}

struct Process {
    rank: Rank,
    queue: Arc<Memory>,
    commands: Writer,
    inbox: Reader,
    answers: Reader,
    credits: Credits,
    mailbox: Mailbox,
    /// The targets of the requests and of the accumulates that are still to be sent.
    to_send: [VecDeque<Rank>; 2],
    /// The replies and the answers that have come.
    ended: [usize; 2],
}

impl Process {
    fn has_room(&mut self, header: Header) -> bool {
        self.commands.has_room(view(&self.queue).commands(), header.stride())
    }

    fn submit(&mut self, header: Header, body: &[u8]) {
        let parts = [body, &[0; MAX_DATA]];
        assert!(self.commands.copy_in(view(&self.queue).commands(), header, &parts));
    }

    fn send_request(&mut self) -> Option<()> {
        let header = Header::new::<Request>(*self.to_send[0].front()?, MAX_DATA);
        self.has_room(header).then_some(())?;
        let flags = self.credits.try_spend(header, &self.mailbox)?;
        self.submit(header, bytes_of(&Message { source: self.rank, flags, ..Message::zeroed() }));
        self.to_send[0].pop_front().map(drop)
    }

    fn send_accumulate(&mut self) -> Option<()> {
        let header = Header::new::<Accumulate>(*self.to_send[1].front()?, MAX_DATA);
        self.has_room(header).then_some(())?;
        let (element, reply) = (Element::F64 as u64, ReplyTo { rank: self.rank, token: 0 });
        let mut accumulate = Accumulate { element, reply, ..Accumulate::zeroed() };
        (accumulate.to.base.segment, accumulate.to.block) = (DATA, MAX_DATA as u64);
        self.submit(header, bytes_of(&accumulate));
        self.to_send[1].pop_front().map(drop)
    }

    /// Takes a message or an answer. A handler waits for room in its queue, and for nothing else.
    fn poll(&mut self) -> Option<()> {
        let memory = self.queue.clone();
        let (inbox, answers) = (view(&memory).inbox(), view(&memory).answers());
        if let Some(answer) = self.answers.peek(answers).unwrap() {
            self.answers.skip(answer);
            self.answers.release(answers);
            self.ended[1] += 1;
            return Some(());
        }
        let next = self.inbox.peek(inbox).unwrap()?;
        // SAFETY: the shard keeps off the record until it is released below.
        let (message, _) = unsafe { next.in_place() }.decode::<Message>().unwrap();
        if message.flags & Message::REPLY == 0 {
            let header = Header::new::<Message>(message.source, MAX_DATA);
            self.has_room(header).then_some(())?;
            self.credits.owe(message.source, next.header);
            let credit =
                self.credits.take_owed(header.rank, message.flags & Message::RESERVED != 0);
            let reply = Message { source: self.rank, flags: Message::REPLY, credit, ..message };
            self.submit(header, bytes_of(&reply));
        } else {
            self.credits.refund(message.source, message.credit);
            self.ended[0] += 1;
        }
        self.inbox.skip(next);
        self.inbox.release(inbox);
        Some(())
    }
}

struct Job {
    shards: Vec<(Shard, Arc<ShardTable>)>,
    processes: Vec<Process>,
    most_held: usize,
}

impl Job {
    /// `targets` gives the target of each rank's requests and accumulates, by their number.
    fn new(targets: impl Fn(usize, usize) -> [Option<usize>; 2]) -> Self {
        let nodes = (0..NODES * RANKS).map(|rank| Node((rank / RANKS) as u32));
        let (roster, sharding) = (Arc::new(Roster::new(nodes).unwrap()), Sharding::new(1, NODES));
        let (mut shards, mut processes) = (Vec::new(), Vec::new());
        for node in (0..NODES as u32).map(Node) {
            let (queues, shared) =
                (Vec::from_iter((0..RANKS).map(|_| memory(queue::LEN))), memfd(0));
            let mut shard =
                Shard::new(roster.clone(), node, queues.clone(), Capabilities::BASELINE).unwrap();
            let table =
                ShardTable::map(memfd(ShardTable::len_for(sharding, RANKS)), sharding, RANKS);
            let (table, held) = (Arc::new(table.unwrap()), Arc::default());
            shard.take_place(Place { shard: ShardId::FIRST, sharding, table: table.clone(), held });
            for (position, (&rank, queue)) in roster.ranks_on(node).iter().zip(queues).enumerate() {
                let extent = Extent { owner_address: 0, len: MAX_DATA as u64 };
                shard
                    .add_segment(rank, DATA, Segment { memory: memory(16 << 10), extent })
                    .unwrap();
                let of_class = |class: usize| {
                    let all = (0..RECORDS).filter_map(|at| targets(rank.index(), at)[class]);
                    all.map(|target| Rank(target as u32)).collect()
                };
                processes.push(Process {
                    rank,
                    queue,
                    commands: Writer::new(queue::COMMANDS),
                    inbox: Reader::new(queue::INBOX),
                    answers: Reader::new(queue::ANSWERS),
                    credits: Credits::new(&roster, node, true),
                    // SAFETY: the memfd is this node's alone, and each position is used once.
                    mailbox: unsafe {
                        node::map(shared.try_clone().unwrap(), RANKS, position, true)
                    }
                    .unwrap()
                    .1,
                    to_send: [0, 1].map(of_class),
                    ended: [0; 2],
                });
            }
            shards.push((shard, table));
        }
        Self { shards, processes, most_held: 0 }
    }

    /// Runs until nothing moves. All ranks send, but only some poll.
    fn settle(&mut self, polls: impl Fn(usize) -> bool) {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for (rank, process) in self.processes.iter_mut().enumerate() {
                while process.send_request().or_else(|| process.send_accumulate()).is_some()
                    || (polls(rank) && process.poll().is_some())
                {
                    self.shards[rank / RANKS].1.ready(ShardId::FIRST).insert(rank % RANKS);
                    has_moved = true;
                }
            }
            (0..NODES).for_each(|node| has_moved |= self.turn(node));
        }
    }

    fn turn(&mut self, node: usize) -> bool {
        let mut has_moved = self.shards[node].0.turn(64 << 10).unwrap();
        while let Some(peer) = self.shards[node].0.pop_filled() {
            while let Some(Transfer::Frame(frame)) = self.shards[node].0.pop_transfer(peer) {
                self.shards[peer.index()].0.receive(Node(node as u32), frame.records()).unwrap();
                self.shards[node].0.recycle(frame);
                has_moved = true;
            }
        }
        let held = self.shards.iter().map(|(shard, _)| shard.held_bytes());
        self.most_held = held.fold(self.most_held, usize::max);
        assert!(self.most_held <= budget::held_records(RANKS, 1));
        has_moved
    }

    fn has_finished(&self, rank: usize, expected: [usize; 2]) -> bool {
        self.processes[rank].ended == expected
    }
}

/// The ranks of other nodes, in turn.
fn remote(rank: usize, at: usize) -> usize {
    (rank / RANKS + 1 + at % (NODES - 1)) % NODES * RANKS + (rank + 7 * at) % RANKS
}

#[test]
fn floods_stay_within_the_bound_and_all_arrive() {
    let mut job = Job::new(|rank, at| [Some(remote(rank, at)); 2]);
    let queues = Vec::from_iter(job.processes[..RANKS].iter().map(|it| it.queue.clone()));
    let locks = Vec::from_iter(queues.iter().map(|it| view(it).control().locks.try_lock(0)));
    job.settle(|_| false);
    // Node 0 now has others' requests and accumulates, and gets the replies to its own.
    job.settle(|rank| rank >= RANKS);
    drop(locks);
    job.settle(|_| true);
    assert!((0..NODES * RANKS).all(|rank| job.has_finished(rank, [RECORDS; 2])));
    assert!(job.shards.iter().all(|(shard, _)| shard.held_bytes() == 0));
    let [most, bound] = [job.most_held, budget::held_records(RANKS, 1)].map(|bytes| bytes >> 20);
    println!("a daemon held at most {most} MiB, of a bound of {bound}");
    assert!(most > bound / 4, "the flood is too weak to show anything");
}

#[test]
fn a_stopped_rank_stalls_only_what_is_sent_to_it() {
    const STOPPED: usize = 0;
    // Each remote rank first sends it a request and an accumulate, which is more than it has room for.
    let target = |rank, at| match (rank, at) {
        (STOPPED, _) => None,
        (RANKS.., 0) => Some(STOPPED),
        (_, 0 | 9..) => None,
        _ => Some(remote(rank, at) | 1),
    };
    let mut job = Job::new(|rank, at| {
        [target(rank, at), target(rank, at).filter(|&it| it != STOPPED || rank % 32 == 0)]
    });
    let queue = job.processes[STOPPED].queue.clone();
    let lock = view(&queue).control().locks.try_lock(0);
    job.settle(|rank| rank != STOPPED);
    assert!((1..NODES * RANKS).all(|rank| job.has_finished(rank, [8; 2])));
    drop(lock);
    job.settle(|_| true);
    let expected = |rank: usize| [9, 8 + usize::from(rank.is_multiple_of(32))];
    assert!((RANKS..NODES * RANKS).all(|rank| job.has_finished(rank, expected(rank))));
}
