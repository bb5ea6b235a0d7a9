//! The processes of a reload: the one that checks a state, the successor, and the one that outlives both.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::state::{Descriptors, Encoded};
use crate::text::printable;

/// The number of the descriptor that holds a state. With `--check`, the daemon only tries it.
const STATE_VARIABLE: &str = "WEFT_RELOAD_STATE";
/// The processes that hold the address spaces of predecessors, with spaces between them.
const REMAINS_VARIABLE: &str = "WEFT_RELOAD_REMAINS";
/// What a daemon prints if it could take over. Release 0.1 would pass the check without a look at the state.
pub const ACCEPTANCE: &str = "The state can be taken over.\n";
/// The format that this release writes, which is the newest that it reads.
const VERSION: u32 = 1;
const MAX_COMPLAINT: usize = 2048;

/// What the file holds, in every version.
#[derive(Serialize, Deserialize)]
struct Envelope {
    version: u32,
    descriptors: BTreeSet<RawFd>,
    state: Encoded,
}

/// A state in a memfd. Its descriptors survive `exec` until this is dropped, and must stay open as long.
pub struct StateFile {
    file: File,
    descriptors: BTreeSet<RawFd>,
}

impl StateFile {
    pub fn new(state: Encoded) -> io::Result<Self> {
        let descriptors = state.descriptors.clone();
        let envelope = Envelope { version: VERSION, descriptors: descriptors.clone(), state };
        let mut file = File::from(memfd_create(c"weft-state", MFdFlags::empty())?);
        file.write_all(Encoded::new(&envelope)?.as_bytes())?;
        let file = Self { file, descriptors };
        file.descriptors.iter().try_for_each(|&fd| set_flags(fd, 0))?;
        Ok(file)
    }

    /// Has the file at `path` try the state and the settings, in a process of its own.
    pub fn check(&self, path: &Path, patience: Duration) -> io::Result<()> {
        let (output, inlet) = UnixStream::pair()?;
        let mut command = Command::new(path);
        command.args(std::env::args_os().skip(1)).arg("--check").stdin(Stdio::null());
        command.env(STATE_VARIABLE, self.file.as_raw_fd().to_string());
        command.stdout(OwnedFd::from(inlet.try_clone()?)).stderr(OwnedFd::from(inlet));
        let mut child =
            command.spawn().map_err(|error| io::Error::other(format!("cannot be run: {error}")))?;
        drop(command);
        output.set_read_timeout(Some(patience))?;
        let mut said = Vec::new();
        let has_ended = output.take(MAX_COMPLAINT as u64).read_to_end(&mut said).is_ok();
        let status = child.kill().and_then(|()| child.wait())?;
        let said = String::from_utf8_lossy(&said);
        let complaint = printable(said.trim().trim_start_matches("weftd: "), MAX_COMPLAINT);
        Err(io::Error::other(match () {
            () if said.ends_with(ACCEPTANCE) => return Ok(()),
            () if !has_ended => format!("did not answer within {patience:?}"),
            () if status.success() => {
                "cannot take over jobs: it is no weftd, or one too old to reload".into()
            }
            () if complaint.is_empty() => format!("has failed ({status})"),
            () => format!("says: {complaint}"),
        }))
    }

    /// Replaces this process with the file at `path`.
    pub fn execute(&self, path: &Path) -> io::Result<Infallible> {
        let text = |text: OsString| CString::new(text.into_vec());
        let arguments = std::env::args_os().map(text).collect::<Result<Vec<_>, _>>()?;
        let mut variables: HashMap<_, _> = std::env::vars_os().collect();
        let remains = keep_address_space();
        variables.insert(STATE_VARIABLE.into(), self.file.as_raw_fd().to_string().into());
        // An earlier one may still be ending, and `exec` ends the thread that waits for it.
        let unreaped = inherited_remains().into_iter().filter(|&pid| is_running_child(pid));
        let pids: Vec<_> = unreaped.chain(remains).map(|pid| pid.to_string()).collect();
        variables.insert(REMAINS_VARIABLE.into(), pids.join(" ").into());
        let entries =
            variables.into_iter().map(|(name, value)| text([name, value].join("=".as_ref())));
        let environment = entries.collect::<Result<Vec<_>, _>>()?;
        let Err(error) = nix::unistd::execve(&text(path.into())?, &arguments, &environment);
        remains.into_iter().for_each(end_child);
        Err(io::Error::other(format!("cannot be run: {}", io::Error::from(error))))
    }
}

impl Drop for StateFile {
    fn drop(&mut self) {
        self.descriptors.iter().for_each(|&fd| _ = set_flags(fd, libc::FD_CLOEXEC));
    }
}

fn set_flags(fd: RawFd, flags: libc::c_int) -> nix::Result<()> {
    // SAFETY: the call takes integers, and fails for a number that is no descriptor.
    Errno::result(unsafe { libc::fcntl(fd, libc::F_SETFD, flags) }).map(drop)
}

/// The state that a predecessor has passed, if this process has one. Call it once, before it opens anything.
pub fn inherit() -> io::Result<Option<(Encoded, Descriptors)>> {
    let Ok(number) = std::env::var(STATE_VARIABLE) else { return Ok(None) };
    let take = |fd: RawFd| {
        set_flags(fd, libc::FD_CLOEXEC)
            .map_err(|_| io::Error::other(format!("descriptor {fd} of the state is missing")))?;
        // SAFETY: it is open, and the predecessor has listed it once for this process to own.
        io::Result::Ok(unsafe { OwnedFd::from_raw_fd(fd) })
    };
    let file = File::from(take(number.parse().map_err(io::Error::other)?)?);
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    let Envelope { version, mut descriptors, state } = Encoded::from(bytes).decode()?;
    if version > VERSION {
        let cause =
            format!("the state has format {version}, and this release reads up to {VERSION}");
        return Err(io::Error::other(cause));
    }
    descriptors.retain(|&fd| fd > libc::STDERR_FILENO && fd != file.as_raw_fd());
    let descriptors = descriptors.into_iter().map(|fd| Ok((fd, Arc::new(take(fd)?))));
    Ok(Some((state, Descriptors(Rc::new(descriptors.collect::<io::Result<_>>()?)))))
}

/// Starts a process that shares this one's memory and does nothing.
///
/// `exec` would otherwise unmap and unpin every page of every segment before the successor could start.
/// This way that happens when the successor ends the process, and the pause does not grow with the pages.
/// It has the lowest priority, or its end would take the core from an engine.
fn keep_address_space() -> Option<Pid> {
    /// It ends by itself if the successor has died before it could ask for a signal.
    const LIFETIME: libc::timespec = libc::timespec { tv_sec: 600, tv_nsec: 0 };
    extern "C" fn wait(_: *mut libc::c_void) -> libc::c_int {
        // SAFETY: the calls touch no memory but `LIFETIME` and errno. The table of descriptors is a copy.
        unsafe {
            libc::syscall(libc::SYS_prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
            libc::syscall(libc::SYS_setpriority, libc::PRIO_PROCESS, 0, 19);
            libc::syscall(libc::SYS_nanosleep, &LIFETIME, 0usize);
            libc::_exit(0)
        }
    }
    let stack = vec![0_u128; 4 << 10].leak().as_mut_ptr_range().end;
    // The child of nix's `clone` finds its closure on the caller's stack, which by then has changed.
    // SAFETY: the child runs only `wait`, on an aligned stack that is never freed.
    let pid = unsafe {
        libc::clone(wait, stack.cast(), libc::CLONE_VM | libc::SIGCHLD, std::ptr::null_mut())
    };
    Errno::result(pid).map(Pid::from_raw).ok()
}

/// Lets go of the predecessor's address space.
pub fn release_predecessor() {
    inherited_remains().into_iter().for_each(end_child);
}

fn inherited_remains() -> Vec<Pid> {
    let pids = std::env::var(REMAINS_VARIABLE).unwrap_or_default();
    pids.split(' ')
        .filter_map(|pid| pid.parse().ok())
        .filter(|&pid| pid > 0)
        .map(Pid::from_raw)
        .collect()
}

/// Reaps it if it has ended.
fn is_running_child(pid: Pid) -> bool {
    waitpid(pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive)
}

fn end_child(pid: Pid) {
    if is_running_child(pid) && kill(pid, Signal::SIGKILL).is_ok() {
        let _ = std::thread::Builder::new().name("reaper".into()).spawn(move || waitpid(pid, None));
    }
}

/// The path by which this process was started. Its links are kept, since an upgrade may change those.
pub fn installed_path() -> io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    let named = std::env::args_os().next().and_then(|name| which::which(name).ok());
    std::path::absolute(
        named.filter(|path| fs::canonicalize(path).is_ok_and(|it| it == own)).unwrap_or(own),
    )
}

/// What changes when a file is replaced or written.
pub fn fingerprint(path: &Path) -> Option<[u64; 4]> {
    fs::metadata(path)
        .ok()
        .map(|it| [it.dev(), it.ino(), it.ctime() as u64, it.ctime_nsec() as u64])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_space_is_kept_whenever_the_child_starts() {
        for _ in 0..100 {
            let pid = keep_address_space().unwrap();
            let sleeps =
                || fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") S ");
            while !sleeps() {
                assert_eq!(waitpid(pid, Some(WaitPidFlag::WNOHANG)), Ok(WaitStatus::StillAlive));
                std::thread::yield_now();
            }
            kill(pid, Signal::SIGKILL).unwrap();
            assert_eq!(waitpid(pid, None), Ok(WaitStatus::Signaled(pid, Signal::SIGKILL, false)));
        }
    }
}
