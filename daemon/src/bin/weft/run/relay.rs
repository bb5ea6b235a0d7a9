//! The user's process, which passes its signals down a pipe to the supervisor.

use std::io::{PipeReader, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::libc::SI_KERNEL;
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, ForkResult, Pid};

use super::processes::reap_until;

const FORWARDED: [Signal; 6] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]
};

/// The user's process, as the supervisor sees it.
pub struct User {
    /// Readable when there is a signal, or the process is gone.
    pub pipe: PipeReader,
    /// Its process group.
    pub group: Pid,
}

/// A signal that the user's process received.
pub struct Relayed {
    pub signal: Signal,
    /// The terminal has sent it to the whole group, so the ranks have it already.
    pub from_terminal: bool,
}

impl User {
    /// The next signal, or none if the process has been killed.
    pub fn receive(&mut self) -> Option<Relayed> {
        let mut message = [0; 2];
        self.pipe.read_exact(&mut message).ok()?;
        let signal = Signal::try_from(i32::from(message[0])).ok()?;
        Some(Relayed { signal, from_terminal: message[1] != 0 })
    }
}

/// Runs `supervise` in a child, and returns its exit status in both processes.
pub fn fork(supervise: impl FnOnce(User) -> Result<u8>) -> Result<ExitCode> {
    // SAFETY: no handler is installed. An inherited SIG_IGN would discard the exit statuses.
    unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    let watched: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD]).collect();
    watched.thread_block()?;
    let (reader, mut writer) = std::io::pipe()?;
    let group = unistd::getpgrp();

    // SAFETY: this process has one thread.
    let ForkResult::Parent { child } = unsafe { unistd::fork() }.context("cannot fork")? else {
        drop(writer);
        // Lets it write to the terminal from outside the foreground group.
        SigSet::from(Signal::SIGTTOU).thread_block()?;
        unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        return supervise(User { pipe: reader, group }).map(ExitCode::from);
    };

    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC)?;
    loop {
        let Some(received) = signals.read_signal()? else { continue };
        if received.ssi_signo != Signal::SIGCHLD as u32 {
            // A terminal's hangup goes to the session's leader alone.
            let typed =
                received.ssi_code == SI_KERNEL && received.ssi_signo != Signal::SIGHUP as u32;
            writer.write_all(&[received.ssi_signo as u8, typed.into()])?;
        } else if let Some(exit) = reap_until(child) {
            return Ok(exit.status().into());
        }
    }
}
