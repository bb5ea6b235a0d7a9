//! The supervisor's descendants: how they start, and that none outlives it.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::Pid;

/// Starts `command` on `cores`, in process group `group`.
pub fn spawn(command: &mut Command, group: Pid, cores: Option<CpuSet>) -> std::io::Result<Pid> {
    let prepare = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if let Some(cores) = &cores {
            sched_setaffinity(Pid::from_raw(0), cores)?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` only makes system calls.
    let child = unsafe { command.process_group(group.as_raw()).pre_exec(prepare) }.spawn()?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

/// Adopts this process's orphaned descendants, and kills every descendant when dropped.
pub struct Descendants(());

impl Descendants {
    pub fn adopt() -> nix::Result<Self> {
        prctl::set_child_subreaper(true).map(Self)
    }
}

impl Drop for Descendants {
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
