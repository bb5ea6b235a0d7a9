//! The PMI-1 wire protocol, which MPICH's mpiexec and `srun --mpi=pmi2` serve on an inherited
//! socket. A request and its answer are each a line of `name=value` words.

use std::fmt::Display;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv, send};
use weft_proto::Rank;

use super::mpi::Mpi;
use super::{KEY, Launcher, at_exit, variable};
use crate::{Error, Result};

pub(super) const FD_VARIABLE: &str = "PMI_FD";
/// Above any answer to our requests.
const MAX_LINE: usize = 4096;

pub(super) struct Pmi {
    wire: Wire,
    rank: Rank,
    size: usize,
}

/// The socket. It is never closed, since it may be MPI's too.
struct Wire(RawFd);

impl Pmi {
    pub fn open() -> Result<Self> {
        static OPENED: AtomicBool = AtomicBool::new(false);
        if OPENED.swap(true, Ordering::Relaxed) {
            return Err(failure("a process can join one job through it; use a ticket for more"));
        }
        let (rank, size) = (Rank(variable("PMI_RANK")?), variable("PMI_SIZE")?);
        let wire = Wire(variable(FD_VARIABLE)?);
        wire.ask("cmd=init pmi_version=1 pmi_subversion=1")?;
        Ok(Self { wire, rank, size })
    }
}

impl Launcher for Pmi {
    fn place(&self) -> (Rank, usize) {
        (self.rank, self.size)
    }

    fn broadcast(&mut self, word: Option<&str>) -> Result<String> {
        let store = self.wire.ask_for("kvsname", "cmd=get_my_kvsname")?;
        if let Some(word) = word {
            self.wire.ask(&format!("cmd=put kvsname={store} key={KEY} value={word}"))?;
        }
        self.wire.ask("cmd=barrier_in")?;
        self.wire.ask_for("value", &format!("cmd=get kvsname={store} key={KEY}"))
    }

    fn release(self: Box<Self>) -> Result<()> {
        extern "C" fn unless_mpi_has() {
            if let (Some(mpi), Ok(fd)) = (Mpi::loaded(), variable(FD_VARIABLE))
                && !mpi.has_started()
            {
                // Nobody is left to tell.
                let _ = Wire(fd).finalize();
            }
        }
        match Mpi::loaded() {
            Some(_) => at_exit(unless_mpi_has),
            None => self.wire.finalize()?,
        }
        Ok(())
    }

    fn abort(&self) {
        // It has no answer, and nobody is left to tell of a failure.
        let _ = self.wire.tell("cmd=abort exitcode=1");
    }
}

impl Wire {
    fn finalize(&self) -> Result<()> {
        self.ask("cmd=finalize").map(drop)
    }

    fn ask_for(&self, name: &str, request: &str) -> Result<String> {
        let answer = self.ask(request)?;
        field(&answer, name)
            .map(String::from)
            .ok_or_else(|| failure(format!("no {name} in `{answer}`")))
    }

    fn tell(&self, request: &str) -> Result<()> {
        let line = format!("{request}\n");
        let mut unsent = line.as_bytes();
        while !unsent.is_empty() {
            unsent = &unsent[retry(|| send(self.0, unsent, MsgFlags::MSG_NOSIGNAL))?..];
        }
        Ok(())
    }

    fn ask(&self, request: &str) -> Result<String> {
        self.tell(request)?;
        // The launcher only speaks when asked, so this reads nothing ahead.
        let (mut answer, mut len) = ([0; MAX_LINE], 0);
        while !answer[..len].ends_with(b"\n") {
            match retry(|| recv(self.0, &mut answer[len..], MsgFlags::empty()))? {
                0 => return Err(failure("the launcher has closed the connection")),
                received => len += received,
            }
        }
        let answer = String::from_utf8_lossy(&answer[..len]).trim_end().to_string();
        match field(&answer, "rc") {
            None | Some("0") => Ok(answer),
            Some(_) => Err(failure(format!("the launcher answered `{answer}`"))),
        }
    }
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

fn retry(mut call: impl FnMut() -> nix::Result<usize>) -> Result<usize> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result.map_err(failure),
        }
    }
}

fn failure(cause: impl Display) -> Error {
    Error::Launch(format!("{FD_VARIABLE}: {cause}"))
}
