//! The supervisor's descendants: how they start, and that neither they nor their files outlive it.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::outcome::Exit;

/// A socket's path holds 107 bytes, of which this many are left for the folder that holds ours.
pub const MAX_FOLDER: usize = 64;

/// Starts `command` on `cores`, in process group `group`.
pub fn spawn(command: &mut Command, group: Pid, cores: Option<Vec<usize>>) -> io::Result<Pid> {
    let prepare = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if let Some(cores) = &cores {
            let mut mask = CpuSet::new();
            cores.iter().try_for_each(|&core| mask.set(core))?;
            sched_setaffinity(Pid::from_raw(0), &mask)?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` allocates nothing and takes no lock.
    let child = unsafe { command.process_group(group.as_raw()).pre_exec(prepare) }.spawn()?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

/// Says that `weft SUBCOMMAND` could not start `command`, and returns the status that a shell would.
pub fn report_failed_spawn(subcommand: &str, command: &Command, error: &io::Error) -> u8 {
    eprintln!("weft {subcommand}: cannot start {}: {error}", command.get_program().display());
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

/// Raises the limit on descriptors, as far as it may, to leave ample room for `count` of them.
pub fn allow_descriptors(count: u64) -> nix::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(64 + 2 * count).min(hard), hard)
}

/// Dropping this kills every descendant of the process, and then removes their folder.
pub struct Footprint {
    folder: Option<TempDir>,
}

impl Footprint {
    /// From now on, orphaned descendants become this process's children.
    pub fn track() -> Self {
        // qemu-user refuses this. Ranks and daemons still end there, and only their orphans stay.
        let _ = prctl::set_child_subreaper(true);
        Self { folder: None }
    }

    /// Makes a folder that only the user can enter.
    pub fn make_folder(&mut self) -> Result<&Path> {
        let preferred = Some(std::env::temp_dir());
        let parent = preferred.filter(|path| path.as_os_str().len() <= MAX_FOLDER);
        let folder = tempfile::Builder::new()
            .prefix("weft-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(parent.unwrap_or("/tmp".into()))
            .context("cannot make a temporary folder")?;
        Ok(self.folder.insert(folder).path())
    }
}

impl Drop for Footprint {
    fn drop(&mut self) {
        // The children of each generation become ours as it dies.
        loop {
            let killed: Vec<_> = children()
                .into_iter()
                .filter(|&child| kill(child, Signal::SIGKILL).is_ok())
                .collect();
            if killed.is_empty() {
                return;
            }
            for child in killed {
                let _ = waitpid(child, None);
            }
        }
    }
}

fn children() -> Vec<Pid> {
    let listed = std::fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    let pids = listed.split_whitespace().filter_map(|pid| pid.parse().ok().map(Pid::from_raw));
    // /proc may be that of another PID namespace, whose numbers mean other processes here.
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    pids.filter(|&pid| waitid(Id::Pid(pid), peek) != Err(nix::Error::ECHILD)).collect()
}

/// A child that has ended. nix's `waitpid` would lose one that a real-time signal killed.
pub fn reap() -> Option<(Pid, Exit)> {
    let mut raw = 0;
    // SAFETY: `raw` is a valid place for the status.
    let pid = unsafe { libc::waitpid(-1, &mut raw, libc::WNOHANG) };
    let status = ExitStatus::from_raw(raw);
    let exit = status.signal().map_or(Exit::Status(libc::WEXITSTATUS(raw) as u8), Exit::Signal);
    (pid > 0).then(|| (Pid::from_raw(pid), exit))
}

/// Reaps the children that have ended, and returns the exit of `child` if it is among them.
pub fn reap_until(child: Pid) -> Option<Exit> {
    std::iter::from_fn(reap).find(|&(pid, _)| pid == child).map(|(_, exit)| exit)
}

/// A non-blocking descriptor that reports SIGCHLD, which must be blocked.
pub fn child_signals() -> nix::Result<SignalFd> {
    SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

/// Waits until one of `fds` can be read, and returns which can.
pub fn readable<const N: usize>(
    fds: [Option<BorrowedFd>; N],
    patience: Option<Duration>,
) -> Result<[bool; N]> {
    let mut polled: Vec<_> =
        fds.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    poll(&mut polled, patience.map_or(Ok(PollTimeout::NONE), PollTimeout::try_from)?)?;
    let mut ready = polled.iter().map(|fd| fd.any() != Some(false));
    Ok(fds.map(|fd| fd.is_some() && ready.next() == Some(true)))
}
