//! The simulated ranks: they attach, submit rounds and leave, as the client library does.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytemuck::{Zeroable, bytes_of, cast_slice, pod_read_unaligned};
use weft_proto::control::attach::{AddSegment, Answer, Ask, Attach};
use weft_proto::shm::mapping::{self, Mapping, Shared};
use weft_proto::shm::queue::{self, Queue, Reader, Ring, Writer};
use weft_proto::wire::collective::{
    Enter, JoinTeam, LeaveTeam, MAX_INLINE, Mismatch, Mode, Outcome, Signature,
};
use weft_proto::wire::record::{Body, Done, Header, Location, Message, Record, ReplyTo};
use weft_proto::wire::team::{TeamId, TeamMap};
use weft_proto::{Rank, SegmentId};
use weftd::memory::Memory;

use crate::network::{Cluster, Step};

/// The segment of each rank that holds long parts and results.
pub const DATA: SegmentId = SegmentId(1);
pub const DATA_LEN: usize = 4 << 20;

/// A member's share in a round.
#[derive(Clone)]
pub struct Share {
    pub signature: Signature,
    pub mode: Mode,
    pub holder: Rank,
    pub len: usize,
    pub part_at: usize,
    pub part: Vec<u8>,
    pub continues: bool,
}

/// A round that a rank has entered.
#[derive(Clone, Copy)]
pub struct Entered {
    rank: Rank,
    outcome_at: usize,
    result_at: usize,
    len: usize,
}

/// How far a rank has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Attaching,
    AddingSegment,
    Running,
    Leaving,
    Left,
    /// It was told that its job is over, for this reason.
    Ended(String),
    Dead,
}

pub struct Process {
    pub stage: Stage,
    pub queue: Pages,
    pub data: Pages,
    data_used: usize,
    commands: Writer,
    answers: Reader,
    inbox: Reader,
}

pub struct Pages {
    pub memory: Arc<Memory>,
    /// Kept only where daemons reload, since the largest jobs would run out of descriptors.
    pub memfd: Option<Arc<OwnedFd>>,
}

impl Pages {
    fn new(len: usize, keeps_memfd: bool) -> Self {
        let fd = mapping::sealed_memfd(c"simulated").unwrap();
        mapping::grow(&fd, len).unwrap();
        let memory = Arc::new(Memory::unregistered(Mapping::new(&fd).unwrap()));
        Self { memory, memfd: keeps_memfd.then(|| Arc::new(fd)) }
    }

    fn bytes(&self) -> Shared<'_> {
        self.memory.bytes()
    }
}

fn take_records<T>(reader: &mut Reader, ring: Ring, decode: impl Fn(Record) -> T) -> Vec<T> {
    let mut all = Vec::new();
    while let Some(next) = reader.peek(ring).unwrap() {
        all.push(decode(reader.copy_out(next, &mut vec![0; next.header.stride()])));
    }
    reader.release(ring);
    all
}

impl Process {
    pub fn new(keeps_memfds: bool) -> Self {
        Self {
            stage: Stage::Attaching,
            queue: Pages::new(queue::LEN, keeps_memfds),
            data: Pages::new(DATA_LEN, keeps_memfds),
            data_used: 0,
            commands: Writer::new(queue::COMMANDS),
            answers: Reader::new(queue::ANSWERS),
            inbox: Reader::new(queue::INBOX),
        }
    }

    /// What a rank of a job of `size` asks its daemon at this stage.
    pub fn request(&self, rank: Rank, size: usize, ticket: &str) -> Option<Ask> {
        let (ticket, name) = (ticket.into(), "simulated".into());
        let (segment, len) = (DATA.0, DATA_LEN as u64);
        Some(match self.stage {
            Stage::Attaching => {
                Ask::Attach(Attach { ticket, rank: rank.0, size: size as u32, name, shards: 0 })
            }
            Stage::AddingSegment => Ask::AddSegment(AddSegment { segment, owner_address: 0, len }),
            Stage::Leaving => Ask::Leave(Default::default()),
            _ => return None,
        })
    }

    /// Takes its daemon's answer.
    pub fn hear(&mut self, answer: Option<Answer>) {
        self.stage = match (&self.stage, answer) {
            (Stage::Dead, _) => Stage::Dead,
            (Stage::Attaching, Some(Answer::Welcome(_))) => Stage::AddingSegment,
            (Stage::AddingSegment, None) => Stage::Running,
            (Stage::Leaving, None) => Stage::Left,
            (Stage::Attaching, Some(Answer::Ended(verdict))) => Stage::Ended(verdict.reason),
            (
                Stage::AddingSegment | Stage::Running | Stage::Leaving,
                Some(Answer::Ended(verdict)),
            ) => {
                assert_eq!(self.verdict().as_ref(), Some(&verdict.reason), "the queue hears first");
                Stage::Ended(verdict.reason)
            }
            (stage, answer) => panic!("a rank that is {stage:?} was answered {answer:?}"),
        };
    }

    fn verdict(&self) -> Option<String> {
        let queue = Queue::new(self.queue.bytes()).unwrap();
        queue.control().verdict.0.read().map(|(_, reason)| reason)
    }
}

impl Cluster {
    pub fn ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.roster.size() as u32).map(Rank)
    }

    /// Joins the members of a team. A rank that appears again does so with its next endpoint.
    pub fn enrol_all(&mut self, team: TeamId, ranks: &[Rank]) {
        self.enrol(team, ranks, |_| true);
    }

    /// As `enrol_all`, for the `chosen` members alone.
    pub fn enrol(&mut self, team: TeamId, ranks: &[Rank], chosen: impl Fn(Rank) -> bool) {
        let mut endpoints = BTreeMap::new();
        let member = |&rank| {
            let endpoint = *endpoints.entry(rank).and_modify(|it| *it += 1).or_insert(0);
            weft_proto::wire::team::Member { rank, endpoint }
        };
        let map: TeamMap = ranks.iter().map(member).collect();
        for (index, &rank) in (0..).zip(ranks).filter(|&(_, &rank)| chosen(rank)) {
            let (reply, runs) = (ReplyTo { rank, token: 0 }, map.runs().len() as u32);
            let enrol = JoinTeam { team, index, first_run: 0, runs, reply };
            self.submit(rank, enrol, cast_slice(map.runs()));
        }
    }

    pub fn resign_all(&mut self, team: TeamId, ranks: &[Rank]) {
        for (index, &rank) in (0..).zip(ranks) {
            self.submit(rank, LeaveTeam { team, index }, &[]);
        }
    }

    pub fn enter(&mut self, team: TeamId, index: usize, rank: Rank, share: &Share) -> Entered {
        let &Share { signature, mode, holder, len, part_at, ref part, .. } = share;
        let (process, long) = (&mut self.processes[rank.index()], len > MAX_INLINE);
        let has_dest = long || index % 2 == 1;
        let [source, dest, outcome] = [part.len(), len, Outcome::room(len)].map(|len| {
            let offset = process.data_used as u64;
            process.data_used += len.next_multiple_of(8);
            Location::at(DATA, offset)
        });
        process.data.bytes().write(source.offset as usize, part);
        process.data.bytes().write(dest.offset as usize, &vec![0xa5; len]);
        let enter = Enter {
            team,
            index: index as u32,
            mode: mode as u16,
            flags: share.continues.into(),
            holder,
            len: len as u32,
            part_at: part_at as u32,
            part_len: part.len() as u32,
            source,
            dest: if has_dest { dest } else { Location::zeroed() },
            signature,
            outcome,
        };
        self.submit(rank, enter, if long { &[] } else { part });
        let outcome_at = outcome.offset as usize;
        let result_at = if has_dest { dest.offset as usize } else { outcome_at + Outcome::DATA_AT };
        Entered { rank, outcome_at, result_at, len }
    }

    pub fn submit<B: Body>(&mut self, rank: Rank, body: B, tail: &[u8]) {
        self.submit_to(rank, rank, body, tail);
    }

    pub fn submit_to<B: Body>(&mut self, rank: Rank, target: Rank, body: B, tail: &[u8]) {
        let Process { queue, commands, .. } = &mut self.processes[rank.index()];
        let ring = Queue::new(queue.bytes()).unwrap().commands();
        assert!(commands.copy_in(
            ring,
            Header::new::<B>(target, tail.len()),
            &[bytes_of(&body), tail]
        ));
        let node = self.roster.node_of(rank).unwrap().index();
        self.possible.push_back(Step::Turn(node));
    }

    /// Takes the answers that `rank` has had, as text.
    pub fn answers(&mut self, rank: Rank) -> Vec<String> {
        self.take_answers(rank)
            .iter()
            .map(|(_, data)| String::from_utf8_lossy(data).into())
            .collect()
    }

    /// Takes the token and the data of each answer that `rank` has had.
    pub fn take_answers(&mut self, rank: Rank) -> Vec<(u64, Vec<u8>)> {
        let Process { queue, answers, .. } = &mut self.processes[rank.index()];
        take_records(answers, Queue::new(queue.bytes()).unwrap().answers(), |record| {
            record.decode().map(|(Done { token }, data)| (token, data.to_vec())).unwrap()
        })
    }

    /// Takes the source and the handler of each message that `rank` has had.
    pub fn take_messages(&mut self, rank: Rank) -> Vec<(Rank, u16)> {
        let Process { queue, inbox, .. } = &mut self.processes[rank.index()];
        take_records(inbox, Queue::new(queue.bytes()).unwrap().inbox(), |record| {
            record.decode().map(|(Message { source, handler, .. }, _)| (source, handler)).unwrap()
        })
    }

    pub fn read(&self, rank: Rank, at: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.processes[rank.index()].data.bytes().read(at as usize, &mut bytes);
        bytes
    }

    pub fn write(&self, rank: Rank, at: u64, data: &[u8]) {
        self.processes[rank.index()].data.bytes().write(at as usize, data);
    }

    /// The result of a round, or the text of its dispute, if it is over.
    pub fn outcome(&self, entered: Entered) -> Option<Result<Vec<u8>, String>> {
        let Entered { rank, outcome_at, result_at, len } = entered;
        let read = |at: usize, len| self.read(rank, at as u64, len);
        match Outcome::from_code(pod_read_unaligned(&read(outcome_at, 8))).unwrap() {
            Outcome::Pending => None,
            Outcome::Agreed => Some(Ok(read(result_at, len))),
            Outcome::Mismatched => {
                let dispute = read(outcome_at + Outcome::DATA_AT, size_of::<Mismatch>());
                Some(Err(pod_read_unaligned::<Mismatch>(&dispute).to_string()))
            }
            Outcome::Void => Some(Err("void".into())),
        }
    }

    /// Why `rank` has been told that its job is over.
    pub fn verdict(&self, rank: Rank) -> Option<String> {
        self.processes[rank.index()].verdict()
    }
}
