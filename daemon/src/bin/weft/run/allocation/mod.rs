//! `weft with-daemons`: a user's own daemons on the nodes of an allocation, for as long as a command
//! runs.
//!
//! srun or a remote shell starts an agent on each node. The key reaches it on standard input, and
//! the end of that input stops its daemon. So the daemons go however this process ends.

pub mod agent;
mod hosts;
mod protocol;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use weft_proto::control::attach::SOCKET_VARIABLE;
use weftd::settings::{FabricChoice, values};

use super::outcome::Exit;
use super::processes::{self, Footprint, readable, reap_until};
use super::relay::{self, User};
use protocol::{Plan, Report, Status};

/// How long a command that has lost its parent, and then the agents, get to end by themselves.
const GRACE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    /// The nodes [default: those of the Slurm, PBS, LSF or Grid Engine job]
    #[arg(long, value_name = "HOST,...", value_delimiter = ',')]
    hosts: Vec<String>,
    /// What runs a command on another host, where srun does not
    #[arg(long, value_name = "COMMAND", default_value = "ssh -x -o BatchMode=yes")]
    remote_shell: String,
    /// The network between the nodes [default: that of each node's host name]
    #[arg(long, value_name = "CIDR")]
    network: Option<IpNet>,
    /// What joins the daemons [default: auto]
    #[arg(long, ignore_case = true)]
    fabric: Option<FabricChoice>,
    /// A file with more settings for the daemons, which every node can read
    #[arg(long, value_name = "PATH")]
    config: Option<PathBuf>,
    /// A folder on each node's own storage, in which the socket's folder is made
    #[arg(long, value_name = "PATH", default_value = "/tmp")]
    folder: PathBuf,
    /// How long the daemons may take to start
    #[arg(long, value_name = "TIME", default_value = "2min", value_parser = values::duration)]
    timeout: Duration,
    /// A launcher with its arguments, or a script that runs several jobs
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// The agents, whose daemons stop when this is dropped.
struct Agents {
    /// srun, or a remote shell for each host, under its name.
    starters: Vec<(String, Child)>,
    count: usize,
    /// What they all print.
    reports: PipeReader,
    /// Keeps `reports` from ending, since a pipe that has ended is always readable.
    output: PipeWriter,
    unfinished: Vec<u8>,
    children: SignalFd,
}

pub fn main(options: &Options) -> Result<ExitCode> {
    relay::fork(|user| supervise(options, user))
}

fn supervise(options: &Options, mut user: User) -> Result<u8> {
    let _footprint = Footprint::track();
    let mut agents = Agents::start(options)?;
    let deadline = Instant::now() + options.timeout.min(Duration::from_secs(86_400));

    let mut allow = BTreeSet::from_iter(options.network);
    let mut loopback = None;
    for Report { host, status } in agents.gather(&user, deadline)? {
        let Status::Found(address) = status else { bail!("{host} has answered out of turn") };
        allow.insert(address.trunc());
        loopback = loopback.or(address.addr().is_loopback().then_some(host));
    }
    if let (Some(host), None, 2..) = (loopback, options.network, agents.count) {
        bail!("{host} has no address but loopback");
    }
    let plan = Plan::new(options, allow)?;
    agents.send(&plan)?;
    let ready = agents.gather(&user, deadline)?;
    if let Some(odd) = ready.iter().find(|report| report.status != ready[0].status) {
        bail!("{} and {} have chosen different fabrics; give --fabric", ready[0].host, odd.host);
    }
    if let (Status::Ready(fabric), None, 2..) = (&ready[0].status, options.fabric, agents.count) {
        eprintln!("weft with-daemons: {} nodes over {fabric}", agents.count);
    }

    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]).env(SOCKET_VARIABLE, plan.socket());
    match processes::spawn(&mut command, user.group, None) {
        Ok(pid) => Ok(await_command(pid, &mut user, &agents.children)?.status()),
        Err(error) => Ok(processes::report_failed_spawn("with-daemons", &command, &error)),
    }
}

/// Passes the user's signals on until the command ends.
fn await_command(command: Pid, user: &mut User, children: &SignalFd) -> Result<Exit> {
    let mut is_orphan = false;
    loop {
        let signals = Some(user.pipe.as_fd()).filter(|_| !is_orphan);
        let [signalled, exited] =
            readable([signals, Some(children.as_fd())], is_orphan.then_some(GRACE))?;
        if exited {
            children.read_signal()?;
            if let Some(exit) = reap_until(command) {
                return Ok(exit);
            }
        } else if !signalled {
            kill(command, Signal::SIGKILL)?;
        } else if let Some(relayed) = user.receive() {
            if !relayed.from_terminal {
                kill(command, relayed.signal)?;
            }
        } else {
            // A launcher needs a signal that it can catch, to end its ranks on other nodes.
            is_orphan = true;
            kill(command, Signal::SIGTERM)?;
        }
    }
}

impl Agents {
    fn start(options: &Options) -> Result<Self> {
        let (count, commands) = hosts::starters(options)?;
        processes::allow_descriptors(commands.len() as u64)?;
        let (reports, output) = io::pipe()?;
        let children = processes::child_signals()?;
        let mut agents =
            Self { starters: vec![], count, reports, output, unfinished: vec![], children };
        for (name, mut command) in commands {
            // They are not killed with this process, since their agents still have to clean up.
            let child = command.stdin(Stdio::piped()).stdout(agents.output.try_clone()?).spawn();
            let program = command.get_program().display();
            agents.starters.push((name, child.with_context(|| format!("cannot start {program}"))?));
        }
        Ok(agents)
    }

    fn send(&mut self, plan: &Plan) -> Result<()> {
        let line = serde_json::to_string(plan)? + "\n";
        for (name, starter) in &mut self.starters {
            let input = starter.stdin.as_mut().expect("it is piped");
            input.write_all(line.as_bytes()).with_context(|| format!("{name} has gone away"))?;
        }
        Ok(())
    }

    /// The next report of every agent.
    fn gather(&mut self, user: &User, deadline: Instant) -> Result<Vec<Report>> {
        let mut reports = Vec::new();
        while reports.len() < self.count {
            let watched = [self.reports.as_fd(), self.children.as_fd(), user.pipe.as_fd()];
            let patience = deadline.saturating_duration_since(Instant::now());
            let [printed, exited, signalled] = readable(watched.map(Some), Some(patience))?;
            ensure!(!signalled, "interrupted while the daemons were starting");
            ensure!(
                !patience.is_zero(),
                "only {} of {} nodes have answered within --timeout",
                reports.len(),
                self.count
            );
            // What an agent has said explains its exit, so that comes first.
            if printed {
                self.read(&mut reports)?;
            } else if exited {
                self.children.read_signal()?;
                for (name, starter) in &mut self.starters {
                    if let Some(status) = starter.try_wait()? {
                        bail!("cannot start a daemon: {name} has ended ({status})");
                    }
                }
            }
        }
        Ok(reports)
    }

    /// Reads once, and adds the reports that are complete.
    fn read(&mut self, reports: &mut Vec<Report>) -> Result<()> {
        let mut buffer = [0; 4096];
        let len = self.reports.read(&mut buffer)?;
        for piece in buffer[..len].split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend(piece);
            if piece.ends_with(b"\n") || self.unfinished.len() > protocol::MAX_REPORT {
                match Report::parse(&std::mem::take(&mut self.unfinished)) {
                    Some(Report { host, status: Status::Failed(cause) }) => {
                        bail!("{host}: {cause}")
                    }
                    report => reports.extend(report),
                }
            }
        }
        Ok(())
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        self.starters.iter_mut().for_each(|(_, starter)| drop(starter.stdin.take()));
        let deadline = Instant::now() + GRACE;
        // One that was reaped while the command ran gives an error here.
        while self.starters.iter_mut().any(|(_, starter)| matches!(starter.try_wait(), Ok(None))) {
            let patience = deadline.saturating_duration_since(Instant::now());
            if !matches!(readable([Some(self.children.as_fd())], Some(patience)), Ok([true])) {
                return;
            }
            let _ = self.children.read_signal();
        }
    }
}
