//! Starts the ranks, and watches them, their daemon and the user until the job is over.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgrp};
use weft::process::wrap_up;
use weft_proto::control::attach::{self, Abort, Answer, Ask, NewTicket, Request, Response};
use weftd::lifecycle::failure;

use super::binding::{self, Claims};
use super::nodes::Nodes;
use super::outcome::{Exit, Outcome};
use super::output::Output;
use super::plan::Plan;
use super::processes::{self, Footprint, readable, reap};
use super::relay::{Relayed, User};

/// How long each [`Step`] waits for the one before it to have its effect.
const GRACE: Duration = Duration::from_secs(2);
/// How long the daemon may take to issue a ticket.
const TICKET_PATIENCE: Duration = Duration::from_secs(30);

/// What the daemon has said of the job.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Not every rank has attached, and perhaps none ever will.
    Gathering,
    Running,
    /// The job has failed, or every rank has left in good order. A rank's exit now starts no step.
    Over,
}

/// The ever firmer ways to end a failed job.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Step {
    Abort,
    Terminate,
    Kill,
}

struct Supervisor<'a> {
    nodes: &'a Nodes,
    /// The launcher's connection, until the daemon's last word or ours.
    daemon: Option<OwnedFd>,
    /// The ranks that are alive.
    ranks: Vec<(u32, Pid)>,
    /// The rank whose debugger has the terminal, and stays until the user leaves it.
    debugged: Option<u32>,
    stage: Stage,
    next: Option<(Step, Instant)>,
    interrupted: bool,
    /// How long the ranks of an ended job have been left to their signal handlers.
    spared: Duration,
    outcome: Outcome,
}

/// Runs the job and returns its exit status.
pub fn run(plan: &Plan, mut user: User) -> Result<u8> {
    let options = plan.options;
    let mut footprint = Footprint::track();
    // Each rank costs four descriptors here, and each CPU that is claimed one.
    processes::allow_descriptors((4 * plan.size() as usize + plan.topology.0.len()) as u64)?;
    let mut claims = Claims::default();
    let allowed = binding::bind(plan, &mut claims);

    let (nodes, daemon) = Nodes::open(plan, &mut footprint)?;
    let ticket = new_ticket(&daemon)?;
    let mut output = Output::default();
    let mut ranks = Vec::new();
    for (rank, cores) in (0..).zip(allowed) {
        let mut command = rank_command(plan, rank, &mut output)?;
        command.env(attach::SOCKET_VARIABLE, &nodes.sockets[plan.node(rank)]);
        if options.runs_launcher() {
            let sockets: Vec<_> = nodes.sockets.iter().map(|socket| socket.as_os_str()).collect();
            let lines = sockets.join("\n".as_ref());
            command.env(attach::SOCKETS_VARIABLE, lines).env_remove(attach::TICKET_VARIABLE);
        } else {
            command.env(attach::TICKET_VARIABLE, &ticket).env_remove(attach::SOCKETS_VARIABLE);
        }
        // A Ctrl-C at a debugger's prompt is not meant for the other ranks.
        let has_terminal = plan.debugged.is_none_or(|debugged| debugged == rank);
        let group = if has_terminal || plan.reader == Some(rank) { user.group } else { getpgrp() };
        match processes::spawn(&mut command, group, cores) {
            Ok(pid) => ranks.push((rank, pid)),
            Err(error) => return Ok(processes::report_failed_spawn("run", &command, &error)),
        }
    }
    let (forwarded, forwarding) = io::pipe()?;
    let forwarder = std::thread::spawn(move || (output.forward(), drop(forwarding)).0);

    let supervisor = Supervisor {
        nodes: &nodes,
        daemon: Some(daemon),
        ranks,
        debugged: plan.debugged,
        stage: Stage::Gathering,
        next: None,
        interrupted: false,
        spared: Duration::ZERO,
        outcome: Outcome::default(),
    };
    let (status, message) = supervisor.watch(&mut user)?.judge();
    drop((footprint, claims));

    // Wait for a slow reader of the output, unless the user will not.
    let [done, _] = readable([Some(forwarded.as_fd()), Some(user.pipe.as_fd())], None)?;
    if !done && readable([Some(forwarded.as_fd())], Some(GRACE))? == [false] {
        return Ok(status.max(1));
    }
    forwarder.join().expect("forwarding does not panic").context("the job's output was lost")?;
    if !message.is_empty() {
        let name = options.runs_launcher().then(|| options.program.command[0].to_string_lossy());
        let message = message.replacen("rank 0", name.as_deref().unwrap_or("rank 0"), 1);
        eprintln!("weft run: {message}");
    }
    Ok(status)
}

fn new_ticket(daemon: &OwnedFd) -> Result<String> {
    let response = match ask(daemon, Ask::NewTicket(NewTicket { launcher: true })) {
        Err(error) => attach::refusal_behind(daemon, error).context("cannot ask for a ticket"),
        Ok(()) if readable([Some(daemon.as_fd())], Some(TICKET_PATIENCE))? == [false] => {
            bail!("weftd has not answered for {} s", TICKET_PATIENCE.as_secs())
        }
        Ok(()) => attach::receive::<Response>(daemon).context("weftd gave no ticket"),
    };
    match response?.0.answer {
        Some(Answer::Ticket(ticket)) => Ok(ticket),
        Some(Answer::Refused(reason)) => bail!("weftd refused the job: {reason}"),
        _ => bail!("weftd gave no ticket"),
    }
}

fn ask(daemon: &OwnedFd, ask: Ask) -> io::Result<()> {
    attach::send(daemon, &Request { version: weft_proto::VERSION, ask: Some(ask) }, &[])
}

fn rank_command(plan: &Plan, rank: u32, output: &mut Output) -> Result<Command> {
    let (options, mut command) = (plan.options, plan.command(rank));
    command.env(attach::RANK_VARIABLE, rank.to_string());
    command.env(attach::SIZE_VARIABLE, plan.size().to_string());
    command.env(attach::REPORTER_VARIABLE, "1");
    if plan.reader != Some(rank) {
        command.stdin(Stdio::null());
    }
    let tag = |stream| match (options.tag_output, options.prepend_rank) {
        (true, _) => format!("[1,{rank}]<{stream}>:"),
        (_, true) => format!("[{rank}] "),
        _ => String::new(),
    };
    // A lone rank's lines mix with nobody's, and a debugger needs the terminal itself.
    let is_plain = plan.size() == 1 && tag("").is_empty() && !options.merge_stderr_to_stdout;
    if !is_plain && plan.debugged != Some(rank) {
        let mut open = |to, stream| {
            output.open(to, tag(stream)).with_context(|| format!("no output for rank {rank}"))
        };
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let errors = if options.merge_stderr_to_stdout { stdout.as_fd() } else { stderr.as_fd() };
        command.stdout(open(stdout.as_fd(), "stdout")?).stderr(open(errors, "stderr")?);
    }
    Ok(command)
}

impl Supervisor<'_> {
    fn watch(mut self, user: &mut User) -> Result<Outcome> {
        let children = processes::child_signals()?;
        while !self.ranks.is_empty() || self.stage == Stage::Running {
            let patience = self.next.map(|(_, due)| due.saturating_duration_since(Instant::now()));
            let daemon = self.daemon.as_ref().map(AsFd::as_fd);
            let [signalled, ..] =
                readable([Some(user.pipe.as_fd()), Some(children.as_fd()), daemon], patience)?;
            if signalled {
                let Some(relayed) = user.receive() else { break };
                self.pass_on(relayed);
            }
            children.read_signal()?;
            let exits: Vec<_> = std::iter::from_fn(reap).collect();
            // Listen after reaping, so that we know all that the daemon said before these exits.
            self.listen()?;
            for (pid, exit) in exits {
                self.exited(pid, exit);
            }
            if let Some((step, _)) = self.next.take_if(|(_, due)| *due <= Instant::now()) {
                self.take(step);
            }
        }
        Ok(self.outcome)
    }

    fn pass_on(&mut self, Relayed { signal, from_terminal }: Relayed) {
        if !from_terminal {
            self.signal(signal);
        } else if signal == Signal::SIGINT
            && !self.is_debugging()
            && std::mem::replace(&mut self.interrupted, true)
        {
            self.schedule(Step::Kill);
        }
    }

    fn listen(&mut self) -> Result<()> {
        while let Some(daemon) = &self.daemon
            && readable([Some(daemon.as_fd())], Some(Duration::ZERO))? == [true]
        {
            match attach::receive::<Response>(daemon).map(|(response, _)| response.answer) {
                Ok(Some(Answer::Welcome(_))) => self.stage = Stage::Running,
                // Every rank has left in good order.
                Ok(None) => {
                    (self.stage, self.daemon) = (Stage::Over, None);
                    self.next.take_if(|(step, _)| *step == Step::Abort);
                }
                Ok(Some(Answer::Ended(verdict))) => self.ended(verdict),
                Ok(Some(_)) => {}
                Err(_) => self.ended(failure("weftd has gone away")),
            }
        }
        Ok(())
    }

    fn ended(&mut self, verdict: Abort) {
        self.outcome.verdict.get_or_insert(verdict);
        (self.stage, self.daemon) = (Stage::Over, None);
        self.schedule(Step::Terminate);
    }

    fn exited(&mut self, pid: Pid, exit: Exit) {
        if let Some(node) = self.nodes.served_by(pid) {
            // Whatever else has been said since is a consequence.
            self.outcome.verdict = None;
            return self.ended(failure(format!("the daemon of node {node} {exit}")));
        }
        let Some((rank, _)) = self.ranks.extract_if(.., |(_, own)| *own == pid).next() else {
            return;
        };
        self.outcome.exits.push((rank, exit));
        match self.stage {
            Stage::Gathering => {
                if exit == Exit::SUCCESS {
                    self.outcome.absent.get_or_insert(rank);
                } else {
                    self.schedule(Step::Terminate);
                }
                self.abort(format!("rank {rank} {exit} before the job had started"));
            }
            // The daemon ends the job at once, unless the rank has left in good order, and the
            // others are about to; or unless a child of the rank keeps its connection open.
            Stage::Running if exit != Exit::SUCCESS || self.ranks.is_empty() => {
                self.schedule(Step::Abort);
            }
            _ => {}
        }
    }

    /// Ends the job for the ranks that have attached or will.
    fn abort(&mut self, reason: String) {
        if let Some(daemon) = self.daemon.take() {
            // If this is lost, closing the connection ends the job too.
            let _ = ask(&daemon, Ask::Abort(failure(reason)));
        }
    }

    fn schedule(&mut self, step: Step) {
        if self.next.is_none_or(|(planned, _)| planned < step) {
            self.next = Some((step, Instant::now() + GRACE));
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Abort => {
                self.abort(self.outcome.judge().1);
                self.stage = Stage::Over;
                self.schedule(Step::Terminate);
            }
            Step::Terminate if self.is_debugging() => self.schedule(Step::Terminate),
            Step::Terminate if self.spared < wrap_up::LIMIT && self.is_wrapping_up() => {
                self.spared += GRACE;
                self.schedule(Step::Terminate);
            }
            Step::Terminate => {
                self.signal(Signal::SIGTERM);
                self.schedule(Step::Kill);
            }
            Step::Kill => self.signal(Signal::SIGKILL),
        }
    }

    fn is_debugging(&self) -> bool {
        self.ranks.iter().any(|&(rank, _)| Some(rank) == self.debugged)
    }

    fn is_wrapping_up(&self) -> bool {
        self.ranks.iter().any(|&(_, pid)| wrap_up::is_under_way(pid, 0))
    }

    fn signal(&self, signal: Signal) {
        for &(_, pid) in &self.ranks {
            // Only a rank that has become another user can refuse.
            let _ = kill(pid, signal);
        }
    }
}
