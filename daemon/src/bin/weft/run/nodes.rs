//! The daemons that a job runs on: the system's, or private ones that stand for nodes.

use std::io::{self, BufRead, BufReader, ErrorKind, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Pid, getpgrp};
use weft_proto::control::attach::{self, DEFAULT_SOCKET, SOCKET_VARIABLE};
use weftd::settings::{ClusterKey, FabricChoice};

use super::Options;
use super::plan::Plan;
use super::processes::{self, Footprint};

pub struct Nodes {
    /// One for each node.
    pub sockets: Vec<PathBuf>,
    /// Each node's private daemon, which lives while its pipe is open. Empty for the system's.
    daemons: Vec<(Pid, PipeWriter)>,
}

impl Nodes {
    /// Finds or starts the daemons, and connects to the first.
    pub fn open(plan: &Plan, footprint: &mut Footprint) -> Result<(Self, OwnedFd)> {
        let options = plan.options;
        // The system's daemon would not wait for a rank that is held in a debugger.
        if options.nodes.is_none()
            && options.gdb.is_none()
            && let Some(system) = Self::system()?
        {
            return Ok(system);
        }
        let private = Self::private(plan, footprint.make_folder()?)?;
        let home = attach::connect(&private.sockets[0]).context("cannot reach weftd")?;
        Ok((private, home))
    }

    /// The node whose private daemon is `pid`.
    pub fn served_by(&self, pid: Pid) -> Option<usize> {
        self.daemons.iter().position(|(daemon, _)| *daemon == pid)
    }

    fn system() -> Result<Option<(Self, OwnedFd)>> {
        let named = attach::socket_from_environment();
        let socket = named.clone().unwrap_or_else(|| DEFAULT_SOCKET.into());
        let path = socket.display();
        match attach::connect(&socket) {
            Ok(home) => Ok(Some((Self { sockets: vec![socket], daemons: Vec::new() }, home))),
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                if named.is_some() {
                    eprintln!(
                        "weft run: no daemon answers at {path} ({SOCKET_VARIABLE}); using a private one"
                    );
                }
                Ok(None)
            }
            Err(error) => Err(error).with_context(|| {
                format!("cannot reach weftd at {path} (--nodes 1 starts a private one)")
            }),
        }
    }

    fn private(plan: &Plan, folder: &Path) -> Result<Self> {
        let Options { nodes, fabric, engines, rails, .. } = *plan.options;
        let count = nodes.unwrap_or(1) as usize;
        let networked = count > 1 || fabric.is_some();
        let fabric = fabric.unwrap_or_default();
        let key = folder.join("key");
        let mut devices = Vec::new();
        if networked {
            ClusterKey::generate(&key).context("cannot write the daemons' key")?;
            if fabric != FabricChoice::Tcp {
                devices = weftd::fabric::verbs::device_names();
            }
        }
        let (found, rails) = (devices.len(), rails.unwrap_or(1) as usize);
        ensure!(rails <= found.max(1), "--rails {rails} needs as many RDMA devices, not {found}");

        let mut nodes = Self { sockets: Vec::new(), daemons: Vec::new() };
        let mut announcements = Vec::new();
        for (index, share) in plan.topology.shares(count).iter().enumerate() {
            let cores = (count > 1).then(|| share.numbers());
            let socket = folder.join(format!("{index}/weftd.sock"));
            std::fs::create_dir(folder.join(index.to_string()))?;
            let (input, lifeline) = io::pipe()?;
            let mut command = daemon_command(&socket)?;
            command.stdin(input);
            if networked {
                command.args(["--listen", "127.0.0.1:0", "--fabric", &fabric.to_string()]);
                command.arg("--key-file").arg(&key);
            }
            // Each rail has a run of the devices, which the nodes take in turn.
            for run in devices.chunks_exact((found / rails).max(1)).take(rails) {
                command.arg("--device").arg(&run[index % run.len()]);
            }
            command.args(engines.map(|count| format!("--engines={count}")));
            command.args(plan.debugged.map(|_| "--attach-timeout=24h"));
            let (pid, announcement) = spawn_daemon(command, cores)?;
            nodes.sockets.push(socket);
            nodes.daemons.push((pid, lifeline));
            announcements.push(announcement);
        }
        for (index, announcement) in announcements.into_iter().enumerate() {
            let chosen = await_ready(announcement)
                .with_context(|| format!("the daemon of node {index} did not start"))?;
            if index == 0 && count > 1 && fabric == FabricChoice::Auto {
                eprintln!("weft run: {count} nodes over {chosen}");
            }
        }
        Ok(nodes)
    }
}

/// The command of a private daemon at `socket`. The daemon stops when its standard input ends.
pub fn daemon_command(socket: &Path) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("weftd"));
    command.arg("--private").arg("--socket").arg(socket);
    Ok(command)
}

/// Starts a private daemon on `cores`, and returns it with its output for [`await_ready`].
pub fn spawn_daemon(mut command: Command, cores: Option<Vec<usize>>) -> Result<(Pid, PipeReader)> {
    let (announcement, output) = io::pipe()?;
    let pid = processes::spawn(command.stdout(output), getpgrp(), cores)
        .with_context(|| format!("cannot start {}", command.get_program().display()))?;
    Ok((pid, announcement))
}

/// Returns the fabric that the daemon chose.
pub fn await_ready(announcement: PipeReader) -> Result<String> {
    let mut line = String::new();
    BufReader::new(announcement).read_line(&mut line)?;
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["ready", fabric, ..] => Ok(fabric.into()),
        _ => bail!("it exited before it was ready"),
    }
}
