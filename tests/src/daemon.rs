//! Daemons and ranks started one by one, for cases that watch them or do them harm.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use weft_proto::control::attach::{self, Answer, Ask, NewTicket, Request, Response};
use weft_proto::control::ticket::JobKey;

use crate::{Bed, Process, Program, Route, built};

/// A running `weftd`.
pub struct Daemon {
    /// Its process, whose output is its log.
    pub process: Process,
    /// Where clients attach.
    pub socket: PathBuf,
}

impl Daemon {
    /// The ticket of a new job, whose home is this daemon.
    pub fn ticket(&self) -> Result<String> {
        let connection = attach::connect(&self.socket)?;
        let ask = Some(Ask::NewTicket(NewTicket { launcher: false }));
        // In the first version, which the daemons of all releases serve.
        attach::send(&connection, &Request { version: 1, ask }, &[])?;
        match attach::receive::<Response>(&connection)?.0.answer {
            Some(Answer::Ticket(ticket)) => Ok(ticket),
            Some(Answer::Refused(reason)) => bail!("no ticket: {reason}"),
            _ => bail!("no ticket"),
        }
    }
}

impl Bed {
    /// The cluster key of this case's daemons.
    pub fn key_file(&self) -> Result<PathBuf> {
        let path = self.path("cluster.key");
        if !path.exists() {
            let halves = [JobKey::random()?, JobKey::random()?].map(|half| hex::encode(half.0));
            fs::write(&path, halves.concat() + "\n")?;
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        }
        Ok(path)
    }

    /// Starts the daemon of node `node` on this route, with more `arguments`, and waits until it is
    /// ready. [`Bed::command`] attaches to that of node 0.
    pub fn daemon(&self, node: usize, arguments: &[&str]) -> Result<Daemon> {
        self.daemon_from(&built("weftd"), node, arguments)
    }

    /// As [`Bed::daemon`], from the executable `weftd`.
    pub fn daemon_from(&self, weftd: &Path, node: usize, arguments: &[&str]) -> Result<Daemon> {
        let folder = self.path(&if node == 0 { String::new() } else { format!("node{node}") });
        fs::create_dir_all(&folder)?;
        let socket = folder.join("weftd.sock");
        let mut command = self.command(weftd);
        command.arg("--private").arg("--socket").arg(&socket).stdin(Stdio::piped());
        if self.route != Route::Node {
            if !arguments.contains(&"--listen") {
                command.args(["--listen", "127.0.0.1:0"]);
            }
            command.args(["--fabric", self.route.fabric()]);
            command.arg("--key-file").arg(self.key_file()?);
        }
        if self.route == Route::Verbs {
            command.args(["--device", &format!("rxe{}", node % 2)]);
        }
        let process = self.spawn(command.args(arguments))?;
        process.await_output("ready")?;
        Ok(Daemon { process, socket })
    }

    /// Starts `nodes` daemons, or one on [`Route::Node`].
    pub fn cluster(&self, nodes: usize) -> Result<Vec<Daemon>> {
        let nodes = if self.route == Route::Node { 1 } else { nodes };
        (0..nodes).map(|node| self.daemon(node, &[])).collect()
    }

    /// The commands of a new job's ranks, in blocks on `daemons`, with no launcher to watch them.
    pub fn ranks(
        &self,
        daemons: &[Daemon],
        program: &Program,
        size: usize,
    ) -> Result<Vec<Command>> {
        self.ranks_from(&daemons[0], daemons, program, size)
    }

    /// As [`Bed::ranks`], for a job whose home is `home`.
    pub fn ranks_from(
        &self,
        home: &Daemon,
        daemons: &[Daemon],
        program: &Program,
        size: usize,
    ) -> Result<Vec<Command>> {
        let (ticket, words) = (home.ticket()?, program.words()?);
        let rank = |rank: usize| {
            let mut command = self.command(&words[0]);
            command
                .args(&words[1..])
                .env(attach::SOCKET_VARIABLE, &daemons[rank * daemons.len() / size].socket)
                .env(attach::TICKET_VARIABLE, &ticket)
                .env(attach::RANK_VARIABLE, rank.to_string())
                .env(attach::SIZE_VARIABLE, size.to_string());
            command
        };
        Ok((0..size).map(rank).collect())
    }

    /// Starts the [`ranks`](Bed::ranks) of a new job.
    pub fn launch(
        &self,
        daemons: &[Daemon],
        program: &Program,
        size: usize,
    ) -> Result<Vec<Process>> {
        self.ranks(daemons, program, size)?.iter_mut().map(|rank| self.spawn(rank)).collect()
    }
}
