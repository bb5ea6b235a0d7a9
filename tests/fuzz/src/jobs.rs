//! A job of three ranks on two nodes, joined in memory. Whatever its ranks and peers do, it does
//! not panic, comes to rest, and writes nothing outside its segments.

use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::{Zeroable, bytes_of, cast_slice, pod_collect_to_vec};
use weft_proto::shm::mapping;
use weft_proto::shm::queue::{self, Queue, Reader, Writer};
use weft_proto::shm::shards::{ShardTable, Sharding};
use weft_proto::wire::collective::{Enter, JoinTeam, MAX_INLINE, Mode};
use weft_proto::wire::record::{Body, Extent, Header, MAX_LEN, Record, ReplyTo};
use weft_proto::wire::team::{Run, TeamId};
use weft_proto::{Node, Rank, Roster, SegmentId, ShardId};
use weftd::memory::{Mapper, Memory, Origin};
use weftd::shard::{Capabilities, Fault, Place, Segment, Shard, Transfer};
use weftd::state::{Descriptors, Encoded, providing};

const NODE_OF: [usize; 3] = [0, 1, 0];
const DATA: SegmentId = SegmentId(1);
/// The bytes of a data segment that the job may use. A page of guard bytes follows them.
const USABLE: usize = 20 << 10;
const GUARD: [u8; 4096] = [0xa5; 4096];
/// The part of a queue segment that holds its state.
const CONTROL: usize = size_of::<queue::Control>();
const TURN_BYTES: usize = 64 << 10;
const MOST_STEPS: usize = 100_000;

thread_local! {
    /// Each rank's queue and data. Mapping them for each input would take most of the time.
    static MEMORY: [[(Arc<OwnedFd>, Arc<Memory>); 2]; 3] = [(); 3].map(|()| {
        [queue::LEN, USABLE + GUARD.len()].map(|len| {
            let file = mapping::sealed_memfd(c"fuzz").unwrap();
            mapping::grow(&file, len).unwrap();
            let memfd = Arc::new(file);
            let origin = Origin { memfd: memfd.clone(), len, is_registered: false };
            (memfd, Memory::map(origin, |_| unreachable!()).unwrap())
        })
    });
    static TABLE: Arc<ShardTable> = {
        let file = mapping::sealed_memfd(c"fuzz").unwrap();
        mapping::grow(&file, ShardTable::len_for(Sharding::SINGLE, 2)).unwrap();
        Arc::new(ShardTable::map(file, Sharding::SINGLE, 2).unwrap())
    };
}

struct Process {
    queue: Arc<Memory>,
    data: Arc<Memory>,
    commands: Writer,
    readers: [Reader; 2],
    has_data: bool,
}

fn fabric(variant: usize) -> Capabilities {
    let (rdma_read, min_lent) = (variant & 1 != 0, (variant & 1 == 0).then_some(4 << 10));
    Capabilities { rdma_read, min_lent, ..Capabilities::BASELINE }
}

fn place(variant: usize) -> Option<Place> {
    let (table, held) = (TABLE.with(Arc::clone), Arc::default());
    (variant & 2 != 0).then_some(Place {
        shard: ShardId::FIRST,
        sharding: Sharding::SINGLE,
        table,
        held,
    })
}

struct Bed {
    variant: usize,
    roster: Arc<Roster>,
    shards: [Shard; 2],
    ranks: [Process; 3],
}

impl Bed {
    /// The low bits of `variant` choose the fabric, and whether the job has credits and a ready set.
    fn run(variant: usize, script: impl FnOnce(&mut Self) -> Result<(), Fault>) {
        let ranks = MEMORY.with(Clone::clone).map(|[(_, queue), (_, data)]| {
            queue.bytes().write(0, &[0; CONTROL]);
            data.bytes().write(0, &[0; USABLE]);
            data.bytes().write(USABLE, &GUARD);
            let readers = [queue::ANSWERS, queue::INBOX].map(Reader::new);
            Process {
                queue,
                data,
                commands: Writer::new(queue::COMMANDS),
                readers,
                has_data: false,
            }
        });
        let roster = Arc::new(Roster::new(NODE_OF.map(|node| Node(node as u32))).unwrap());
        let shards = [Node(0), Node(1)].map(|node| {
            let queues = roster.ranks_on(node).iter().map(|it| ranks[it.index()].queue.clone());
            let mut shard =
                Shard::new(roster.clone(), node, queues.collect(), fabric(variant)).unwrap();
            if let Some(place) = place(variant) {
                shard.take_place(place);
            }
            shard
        });
        let mut bed = Self { variant, roster, shards, ranks };
        (0..3).try_for_each(|rank| bed.toggle_data(rank)).unwrap();
        let outcome = script(&mut bed).and_then(|()| bed.settle());
        for shard in &mut bed.shards {
            drop(shard.team_statuses());
            shard.end(1, &outcome.as_ref().err().map(Fault::to_string).unwrap_or_default());
        }
        for Process { data, .. } in &bed.ranks {
            let mut guard = [0; GUARD.len()];
            data.bytes().read(USABLE, &mut guard);
            assert!(guard == GUARD, "a write has left its segment");
        }
    }

    fn toggle_data(&mut self, rank: usize) -> Result<(), Fault> {
        let (shard, Process { data, has_data, .. }) =
            (&mut self.shards[NODE_OF[rank]], &mut self.ranks[rank]);
        let extent = Extent { owner_address: 0, len: USABLE as u64 };
        *has_data = !*has_data;
        match has_data {
            true => {
                shard.add_segment(Rank(rank as u32), DATA, Segment { memory: data.clone(), extent })
            }
            false => shard.withdraw_segment(Rank(rank as u32), DATA),
        }
    }

    fn submit(&mut self, rank: usize, Record { header, contents }: Record) {
        let Process { queue, commands, .. } = &mut self.ranks[rank];
        commands.copy_in(Queue::new(queue.bytes()).unwrap().commands(), header, &[contents]);
    }

    /// Submits a record in which `input` may change some fields, or not submit it at all.
    fn submit_spoiled<B: Body>(&mut self, rank: u32, body: B, tail: &[u8], input: &mut Input) {
        let (mut contents, changes) = ([bytes_of(&body), tail].concat(), input.byte() % 8);
        for _ in 3..changes {
            let at = usize::from(input.byte()) % (contents.len() / 4) * 4;
            contents[at..at + 4].copy_from_slice(&input.field().to_le_bytes());
        }
        if changes != 3 {
            let header = Header::new::<B>(Rank(rank), tail.len());
            self.submit(rank as usize, Record { header, contents: &contents });
        }
    }

    fn empty_rings(&mut self, rank: usize) {
        let Process { queue, readers, .. } = &mut self.ranks[rank];
        let queue = Queue::new(queue.bytes()).unwrap();
        for (reader, ring) in readers.iter_mut().zip([queue.answers(), queue.inbox()]) {
            for _ in 0..1000 {
                let Ok(Some(next)) = reader.peek(ring) else { break };
                reader.skip(next);
            }
            reader.release(ring);
        }
    }

    /// Carries one transfer from node `from` to the other, if there is one.
    fn carry(&mut self, from: usize) -> Result<bool, Fault> {
        let [sender, receiver] = self.shards.get_disjoint_mut([from, 1 - from]).unwrap();
        while sender.pop_need().is_some() || sender.pop_filled().is_some() {}
        match sender.pop_transfer(receiver.node()) {
            None => return Ok(false),
            Some(Transfer::Frame(frame)) => receiver.receive(sender.node(), frame.records())?,
            Some(Transfer::Write(direct) | Transfer::Read(direct)) => {
                receiver.locate(direct.remote, direct.local.bytes().len())?;
                sender.transferred(receiver.node(), direct)?;
            }
        }
        Ok(true)
    }

    fn restore(&self, saved: &Encoded) -> std::io::Result<Shard> {
        let segments = MEMORY.with(|all| all.concat());
        let memfds = segments.iter().map(|(memfd, _)| (memfd.as_raw_fd(), memfd.clone()));
        let descriptors = Descriptors(Rc::new(memfds.collect()));
        let mapper = Mapper::new(move |origin| {
            Ok(segments
                .iter()
                .find(|(memfd, _)| Arc::ptr_eq(memfd, &origin.memfd))
                .unwrap()
                .1
                .clone())
        });
        let (roster, variant) = (self.roster.clone(), self.variant);
        providing(descriptors, || {
            Shard::restore(saved, roster, fabric(variant), place(variant), mapper)
        })
    }

    fn settle(&mut self) -> Result<(), Fault> {
        for _ in 0..MOST_STEPS {
            let turned = self.shards[0].turn(TURN_BYTES)? | self.shards[1].turn(TURN_BYTES)?;
            if !(turned | self.carry(0)? | self.carry(1)?) {
                return Ok(());
            }
        }
        panic!("the job never comes to rest");
    }
}

/// A rank's command records, as they lie in its queue.
pub fn commands(mut input: &[u8]) {
    Bed::run(input.len(), |bed| {
        while let Ok(record) = Record::take(&mut input) {
            bed.submit(0, record);
            bed.settle()?;
        }
        Ok(())
    });
}

/// A frame from a peer.
pub fn frames(input: &[u8]) {
    let aligned: Vec<u64> = pod_collect_to_vec(input);
    Bed::run(input.len(), |bed| bed.shards[0].receive(Node(1), cast_slice(&aligned)));
}

/// A sequence of all that can happen to a job, in a code in which most records make some sense.
pub fn engine(input: &[u8]) {
    let mut input = Input(input);
    Bed::run(input.byte().into(), |bed| play(bed, input));
}

/// The saved state of a job after such a sequence. A spoiled copy is decoded or refused, and the job
/// goes on from the whole one.
pub fn state(input: &[u8]) {
    let mut input = Input(input);
    let changes =
        [(); 3].map(|()| (u16::from_le_bytes([input.byte(), input.byte()]), input.byte()));
    Bed::run(input.byte().into(), |bed| {
        play(bed, input)?;
        for node in 0..2 {
            let saved = Encoded::new(&bed.shards[node]).unwrap();
            let mut spoiled = saved.as_bytes().to_vec();
            for (at, flipped) in changes {
                spoiled[usize::from(at) % saved.as_bytes().len()] ^= flipped;
            }
            drop(bed.restore(&spoiled.into()));
            bed.shards[node] = bed.restore(&saved).unwrap();
        }
        Ok(())
    });
}

fn play(bed: &mut Bed, mut input: Input) -> Result<(), Fault> {
    while !input.0.is_empty() {
        let code = usize::from(input.byte());
        let (rank, node) = (code / 16 % 3, code / 16 % 2);
        match code % 16 {
            0..=3 => bed.submit(rank, Record::take(&mut cast_slice(&input.record()))?),
            4 => enrol_all(bed, &mut input),
            5 => enter_all(bed, &mut input),
            6 | 7 => {
                bed.shards[node].receive(Node(1 - node as u32), cast_slice(&input.record()))?
            }
            8 => drop(bed.shards[node].turn(TURN_BYTES)?),
            9 => bed.shards[node].arm(),
            10 => drop(bed.carry(node)?),
            11 | 12 => bed.settle()?,
            13 => bed.empty_rings(rank),
            14 => bed.toggle_data(rank)?,
            // The rings' positions, the locks and the rest each start a cache line.
            _ => {
                let offset = usize::from(input.byte()) * 64 % CONTROL;
                bed.ranks[rank].queue.bytes().write(offset, &input.field().to_le_bytes());
            }
        }
    }
    Ok(())
}

/// Has every rank take its seat in a team of all, unless the input spoils that.
fn enrol_all(bed: &mut Bed, input: &mut Input) {
    let team = TeamId(u64::from(input.byte() % 2));
    let all = Run { start: Rank(0), stride: 1, len: 3, endpoint: 0 };
    for rank in 0..3 {
        let reply = ReplyTo { rank: Rank(rank), token: 0 };
        let enrol = JoinTeam { team, index: rank.into(), first_run: 0, runs: 1, reply };
        bed.submit_spoiled(rank, enrol, bytes_of(&all), input);
    }
}

/// Has every rank enter the same round, unless the input spoils that.
fn enter_all(bed: &mut Bed, input: &mut Input) {
    let mut enter = Enter::zeroed();
    (enter.team, enter.mode) = (TeamId(u64::from(input.byte() % 2)), u16::from(input.byte() % 3));
    enter.flags = Some(input.byte().into()).filter(|&flags| flags < 4).unwrap_or(0);
    (enter.holder, enter.len) = (Rank(u32::from(input.byte() % 3)), input.field() % (1 << 15));
    let terms = &mut enter.signature.terms;
    [terms.routine, terms.number, terms.operator] = [(); 3].map(|()| input.byte() % 16);
    [enter.source.segment, enter.dest.segment, enter.outcome.segment] = [DATA; 3];
    for rank in 0..3 {
        enter.index = rank;
        (enter.part_at, enter.part_len) = match Mode::from_code(enter.mode.into()) {
            Some(Mode::Join) => (enter.len / 3 * rank, enter.len / 3),
            Some(Mode::Spread) if enter.holder.0 != rank => (0, 0),
            _ => (0, enter.len),
        };
        let inline = if enter.len as usize > MAX_INLINE { 0 } else { enter.part_len as usize };
        bed.submit_spoiled(rank, enter, &[1; MAX_INLINE][..inline], input);
    }
}

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn field(&mut self) -> u32 {
        match u32::from(self.byte()) {
            ..48 => 0,
            48..64 => 1,
            small @ 64..128 => small - 64,
            power @ 128..160 => 1 << (power - 128),
            mask @ 160..192 => u32::MAX >> (mask - 160),
            back @ 192..208 => (USABLE as u32).wrapping_add(back).wrapping_sub(200),
            down @ 208..224 => (8 * (down - 208)).wrapping_neg(),
            224..240 => u32::from_le_bytes([self.byte(), self.byte(), 0, 0]),
            _ => u32::from_le_bytes([(); 4].map(|()| self.byte())),
        }
    }

    /// A whole record: a kind, a rank, some fields, and zeros up to its length.
    fn record(&mut self) -> Vec<u64> {
        let (kind, rank) = (u16::from(self.byte() % 64), Rank(u32::from(self.byte() % 4)));
        let fields: Vec<u32> = (0..self.byte() % 64).map(|_| self.field()).collect();
        let len = (Header::LEN + 4 * fields.len() + self.field() as usize % MAX_LEN).min(MAX_LEN);
        let mut words = vec![0; len.div_ceil(8)];
        words[0] = bytemuck::cast(Header { kind, len: len as u16, rank });
        bytemuck::cast_slice_mut(&mut words[1..])[..fields.len()].copy_from_slice(&fields);
        words
    }
}
