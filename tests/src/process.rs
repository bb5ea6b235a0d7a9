//! Processes that a case starts, and checks on how they ended.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, Command};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use crate::bed::Deadline;

/// A failure shows this much of the end of each stream.
const SHOWN: usize = 6000;

/// A running process, in a process group of its own. Dropping it kills the group.
pub struct Process {
    child: Child,
    command: String,
    streams: [File; 2],
    deadline: Deadline,
    reaped: bool,
}

/// A process that has ended. Each check passes it on, or fails and shows the output.
pub struct Finished {
    /// Its exit status, or 128 and the number of the signal that killed it.
    pub status: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    command: String,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command, deadline: Deadline) -> Result<Self> {
        let streams = [capture()?, capture()?];
        command.stdout(streams[0].try_clone()?).stderr(streams[1].try_clone()?).process_group(0);
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self { child, command: format!("{command:?}"), streams, deadline, reaped: false })
    }

    /// Its process id, which is also its group's.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid(), signal)?)
    }

    /// Takes its input, if the command asked for a pipe.
    pub fn stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    /// Whether it is still running.
    pub fn is_running(&self) -> bool {
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(self.pid()), peek) == Ok(WaitStatus::StillAlive)
    }

    /// What it has printed so far: standard output, then standard error.
    pub fn output(&self) -> String {
        self.streams.each_ref().map(contents).concat()
    }

    /// Waits until it has printed `text`, on either stream, and returns all its output.
    pub fn await_output(&self, text: &str) -> Result<String> {
        let printed = self.deadline.until(&format!("{text:?}"), || {
            let (running, output) = (self.is_running(), self.output());
            ensure!(running || output.contains(text), "it ended without printing {text:?}");
            Ok(output.contains(text).then_some(output))
        });
        printed.with_context(|| self.describe())
    }

    /// Waits for its end, and kills what is left of its group.
    pub fn wait(mut self) -> Result<Finished> {
        let ended = self.deadline.until("its end", || Ok((!self.is_running()).then_some(())));
        ended.with_context(|| self.describe())?;
        let status = self.reap()?;
        let [stdout, stderr] = self.streams.each_ref().map(contents);
        Ok(Finished { status, stdout, stderr, command: std::mem::take(&mut self.command) })
    }

    fn describe(&self) -> String {
        format!("{}\n{}", self.command, tail(&self.output()))
    }

    fn reap(&mut self) -> Result<i32> {
        // Until its leader is reaped, the group's id cannot come to mean another group.
        let _ = killpg(self.pid(), Signal::SIGKILL);
        self.reaped = true;
        let status = self.child.wait()?;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.reaped {
            let _ = self.reap();
        }
    }
}

impl Finished {
    /// It must have succeeded.
    pub fn succeeded(self) -> Result<Self> {
        self.exited(0)
    }

    /// It must have exited with `status`.
    pub fn exited(self, status: i32) -> Result<Self> {
        ensure!(self.status == status, "expected status {status} of {self}");
        Ok(self)
    }

    /// It must have failed.
    pub fn failed(self) -> Result<Self> {
        ensure!(self.status != 0, "expected a failure of {self}");
        Ok(self)
    }

    /// It must have printed `text`, on either stream.
    pub fn has(self, text: &str) -> Result<Self> {
        ensure!(self.printed(text), "expected {text:?} from {self}");
        Ok(self)
    }

    /// It must not have printed `text`.
    pub fn lacks(self, text: &str) -> Result<Self> {
        ensure!(!self.printed(text), "expected no {text:?} from {self}");
        Ok(self)
    }

    fn printed(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, stdout, stderr, command } = self;
        write!(f, "{command}\nstatus: {status}\nstdout:\n{}stderr:\n{}", tail(stdout), tail(stderr))
    }
}

/// A nameless file for appending, so that the writes of several processes never overlap.
fn capture() -> Result<File> {
    Ok(tempfile::Builder::new().append(true).tempfile_in("/tmp")?.into_file())
}

fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().expect("a capture is open").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("a capture only grows");
    String::from_utf8_lossy(&bytes).into()
}

fn tail(text: &str) -> &str {
    (text.len().saturating_sub(SHOWN)..).find_map(|start| text.get(start..)).unwrap_or(text)
}
