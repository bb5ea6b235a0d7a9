//! A job whose first rank bypasses the library.

use std::fs::File;
use std::io::Write;

use bytemuck::bytes_of;
use weft_proto::Rank;
use weft_proto::shm::mapping::Mapping;
use weft_proto::shm::queue::{self, Queue, Reader, Writer};
use weft_proto::wire::record::{Body, Header, Ping, ReplyTo};
use weft_tests::{Bed, Context, Daemon, Result};

use crate::control::raw::Raw;

/// Rank 0 of a job of two, with its hands on its queue.
pub struct Rogue {
    pub ranks: Vec<Raw>,
    pub memory: Mapping,
    doorbell: File,
    commands: Writer,
    answers: Reader,
}

pub const REPLY: ReplyTo = ReplyTo { rank: Rank(0), token: 0 };

impl Rogue {
    pub fn new(daemons: &[Daemon]) -> Result<Self> {
        let ticket = daemons[0].ticket()?;
        let attach = |rank| Raw::attach(&daemons[rank as usize % daemons.len()], &ticket, rank, 2);
        let ranks = vec![attach(0)?, attach(1)?];
        ranks[1].welcome()?;
        let doorbell = ranks[0].welcome()?.1.into_iter().next().context("no doorbell")?.into();
        let (commands, answers) = (Writer::new(queue::COMMANDS), Reader::new(queue::ANSWERS));
        Ok(Self { memory: Mapping::new(&ranks[0].queue)?, ranks, doorbell, commands, answers })
    }

    pub fn ring(&self) -> Result<()> {
        Ok((&self.doorbell).write_all(&1u64.to_ne_bytes())?)
    }

    /// Queues a command for rank 1, if there is room.
    pub fn submit<B: Body>(&mut self, body: B, tail: &[u8]) -> Result<()> {
        self.submit_raw(Header::new::<B>(Rank(1), tail.len()), &[bytes_of(&body), tail])
    }

    pub fn submit_raw(&mut self, header: Header, parts: &[&[u8]]) -> Result<()> {
        let queue = Queue::new(self.memory.bytes()).context("a queue")?;
        self.commands.copy_in(queue.commands(), header, parts);
        self.ring()
    }

    /// Makes a round trip to rank 1, which is on another node.
    pub fn ping(&mut self, bed: &Bed) -> Result<()> {
        self.submit(Ping { reply: REPLY }, &[])?;
        let answers = Queue::new(self.memory.bytes()).context("a queue")?.answers();
        bed.until("an answer", || {
            Ok(self.answers.peek(answers)?.map(|next| self.answers.skip(next)).is_some())
        })
    }

    /// The job must end, and its daemon must log why.
    pub fn await_end(self, daemons: &[Daemon], cause: &str) -> Result<()> {
        let verdict = self.ranks[1].ended(cause)?;
        daemons[0].process.await_output(&verdict.reason).map(drop)
    }
}
