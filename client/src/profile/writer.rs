//! Who writes the page. A rank cannot, since it may be killed and has no plots to draw with.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use weft_proto::profile::WRITER_MARK;

use super::caller::object_at;
use crate::error::say;

/// How long rank 0 waits for the page, for which the debug information of a large program is read.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long the other ranks of a failed job wait, in case the writer's node has failed.
const PATIENCE_OF_OTHERS: Duration = Duration::from_secs(15);

pub(super) enum Writer {
    /// `weft run` does once the ranks have gone, or the user has been told what to run.
    AfterJob,
    /// A `weft profile` that this rank has started does, once this socket is shut.
    Own(UnixStream),
    OfRankZero,
}

impl Writer {
    /// Starts the process now, since nothing could start it after a kill.
    pub fn start(folder: &Path, page: &Path) -> Self {
        spawn(folder, page).map(Self::Own).unwrap_or_else(|cause| {
            say(format_args!(
                "cannot start the command weft ({cause}); after the job, make the profile with: \
                 weft profile {folder:?} {page:?}"
            ));
            Self::AfterJob
        })
    }

    /// Waits for the page, since Slurm kills the writer when the last rank of its node has gone.
    pub fn wait(self, folder: &Path, has_failed: bool) {
        match self {
            Self::Own(mut socket) => {
                // If any of this fails, the writer has gone or the rank's exit tells it.
                let _ = socket.shutdown(Shutdown::Write);
                let _ = socket.set_read_timeout(Some(PATIENCE));
                let _ = socket.read_to_end(&mut Vec::new());
            }
            // Rank 0 may be dead, and a launcher may kill everything when this rank fails too.
            Self::OfRankZero if has_failed => {
                let (mark, start) = (folder.join(WRITER_MARK), Instant::now());
                while mark.exists() && start.elapsed() < PATIENCE_OF_OTHERS {
                    std::thread::sleep(Duration::from_millis(50));
                }
            }
            _ => {}
        }
    }
}

fn spawn(folder: &Path, page: &Path) -> io::Result<UnixStream> {
    let _stdio = weft_proto::descriptors::StdioGuard::hold();
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(find_command());
    command.args(["profile", "--follow"]).args([folder, page]).env_remove("LD_PRELOAD");
    let mut child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
    // It detaches itself at once. A program that ignores SIGCHLD leaves no status to collect.
    match child.wait() {
        Ok(status) if !status.success() => Err(io::Error::other(status.to_string())),
        _ => Ok(ours),
    }
}

/// The command that was built or installed with this library, or else the one on the `PATH`.
fn find_command() -> PathBuf {
    let object = object_at(find_command as fn() -> PathBuf as usize);
    let library = object.and_then(|(path, _)| path.canonicalize().ok()).unwrap_or_default();
    let mut nearby = ["weft", "../bin/weft"].into_iter().map(|path| library.with_file_name(path));
    nearby.find(|path| path.is_absolute() && path.is_file()).unwrap_or("weft".into())
}
