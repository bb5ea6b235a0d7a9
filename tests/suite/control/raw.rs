//! A client that speaks the attach protocol by hand.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeVal;
use weft_proto::control::attach::{self, Abort, AddSegment, Answer, Ask, Attach, Leave, NewTicket};
use weft_proto::control::attach::{Request, Response, Welcome};
use weft_proto::shm::mapping::{self, Mapping};
use weft_proto::shm::queue::{self, Queue};
use weft_tests::{Daemon, Result, bail, ensure};

pub struct Raw {
    pub socket: OwnedFd,
    pub queue: OwnedFd,
}

pub fn memfd(len: usize) -> Result<OwnedFd> {
    let memfd = mapping::sealed_memfd(c"test")?;
    mapping::grow(&memfd, len)?;
    Ok(memfd)
}

pub fn attach_as(ticket: &str, rank: u32, size: u32) -> Ask {
    Ask::Attach(Attach { ticket: ticket.into(), rank, size, name: "raw".into(), shards: 0 })
}

pub fn add_segment(segment: u32, len: u64) -> Ask {
    Ask::AddSegment(AddSegment { segment, owner_address: 0x1000, len })
}

/// A started job of `size` ranks, dealt out to `daemons` in turn.
pub fn job(daemons: &[Daemon], ticket: &str, size: u32) -> Result<Vec<Raw>> {
    let attach = |rank| Raw::attach(&daemons[rank as usize % daemons.len()], ticket, rank, size);
    let ranks = (0..size).map(attach).collect::<Result<Vec<_>>>()?;
    ranks.iter().try_for_each(|rank| rank.welcome().map(drop))?;
    Ok(ranks)
}

pub fn contains(text: &str, part: &str) -> Result<()> {
    ensure!(text.contains(part), "expected {part:?} in {text:?}");
    Ok(())
}

impl Raw {
    pub fn connect(socket: &Path) -> Result<Self> {
        let socket = attach::connect(socket)?;
        setsockopt(&socket, sockopt::ReceiveTimeout, &TimeVal::new(100, 0))?;
        Ok(Self { socket, queue: memfd(queue::LEN)? })
    }

    /// A launcher, and its job's ticket.
    pub fn launcher(daemon: &Daemon) -> Result<(Self, String)> {
        let raw = Self::connect(&daemon.socket)?;
        match raw.ask(Ask::NewTicket(NewTicket { launcher: true }), &[])? {
            Some(Answer::Ticket(ticket)) => Ok((raw, ticket)),
            other => bail!("expected a ticket, not {other:?}"),
        }
    }

    /// Asks to attach, and does not wait for the answer.
    pub fn attach(daemon: &Daemon, ticket: &str, rank: u32, size: u32) -> Result<Self> {
        let raw = Self::connect(&daemon.socket)?;
        raw.send(attach_as(ticket, rank, size), &[raw.queue.as_fd()])?;
        Ok(raw)
    }

    pub fn send(&self, ask: Ask, descriptors: &[BorrowedFd]) -> Result<()> {
        let request = Request { version: weft_proto::VERSION, ask: Some(ask) };
        Ok(attach::send(&self.socket, &request, descriptors)?)
    }

    pub fn receive(&self) -> Result<(Option<Answer>, Vec<OwnedFd>)> {
        let (Response { answer }, descriptors) = attach::receive(&self.socket)?;
        Ok((answer, descriptors))
    }

    pub fn ask(&self, ask: Ask, descriptors: &[BorrowedFd]) -> Result<Option<Answer>> {
        self.send(ask, descriptors)?;
        Ok(self.receive()?.0)
    }

    pub fn granted(&self, ask: Ask, descriptors: &[BorrowedFd]) -> Result<()> {
        let answer = self.ask(ask, descriptors)?;
        ensure!(answer.is_none(), "expected a plain success, not {answer:?}");
        Ok(())
    }

    pub fn refused(&self, ask: Ask, descriptors: &[BorrowedFd], cause: &str) -> Result<()> {
        self.send(ask, descriptors)?;
        self.refusal(cause)
    }

    pub fn refusal(&self, cause: &str) -> Result<()> {
        match self.receive()?.0 {
            Some(Answer::Refused(reason)) => contains(&reason, cause),
            other => bail!("expected a refusal for {cause:?}, not {other:?}"),
        }
    }

    pub fn welcome(&self) -> Result<(Welcome, Vec<OwnedFd>)> {
        match self.receive()? {
            (Some(Answer::Welcome(welcome)), descriptors) => Ok((welcome, descriptors)),
            (other, _) => bail!("expected a welcome, not {other:?}"),
        }
    }

    pub fn leave(&self) -> Result<()> {
        self.granted(Ask::Leave(Leave {}), &[])
    }

    pub fn ended(&self, cause: &str) -> Result<Abort> {
        match self.receive()?.0 {
            Some(Answer::Ended(verdict)) => contains(&verdict.reason, cause).map(|()| verdict),
            other => bail!("expected the job to end for {cause:?}, not {other:?}"),
        }
    }

    /// The verdict in the rank's queue.
    pub fn verdict(&self) -> Result<Option<(i32, String)>> {
        let mapping = Mapping::new(&self.queue)?;
        Ok(Queue::new(mapping.bytes()).and_then(|queue| queue.control().verdict.0.read()))
    }
}
