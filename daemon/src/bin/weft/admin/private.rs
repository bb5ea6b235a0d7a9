//! The daemons that a command looks at: the system's, and the private ones of this user's jobs.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use weft_proto::control::admin::{Job, ListJobsRequest};
use weft_proto::control::attach::socket_from_environment;

use super::{Client, connect, connect_to, persist};

/// A private daemon that takes longer is left out, since it may have been stopped with its job.
pub const PATIENCE: Duration = Duration::from_secs(5);

pub struct Daemons {
    /// The one that `WEFT_SOCKET` names, or the system's.
    pub main: Option<Client>,
    private: Vec<Client>,
}

impl Daemons {
    /// It is an error if there is none.
    pub async fn find() -> Result<Self> {
        let (main, mut private) = (connect().await, Vec::new());
        for socket in sockets() {
            private.extend(connect_to(&socket, PATIENCE).await.ok());
        }
        let main = if private.is_empty() { Some(main?) } else { main.ok() };
        Ok(Self { main, private })
    }

    /// Every job of every daemon.
    pub async fn jobs(&self) -> Result<Vec<Job>> {
        let mut all = Vec::new();
        if let Some(mut client) = self.main.clone() {
            all = persist(async || client.list_jobs(ListJobsRequest {}).await).await?.jobs;
        }
        all.extend(self.private_jobs().await.into_iter().map(|(_, job)| job));
        Ok(all)
    }

    /// Each private job, and its daemon. A job on several daemons comes once.
    async fn private_jobs(&self) -> Vec<(Client, Job)> {
        let mut all = Vec::<(Client, Job)>::new();
        for mut client in self.private.clone() {
            // It may have ended with its job just now.
            let list = client.list_jobs(ListJobsRequest {}).await.map(tonic::Response::into_inner);
            for job in list.unwrap_or_default().jobs {
                match all.iter_mut().find(|(_, known)| known.tag == job.tag) {
                    Some((_, known)) => {
                        known.local_ranks += job.local_ranks;
                        known.segments += job.segments;
                        known.bytes += job.bytes;
                    }
                    None => all.push((client.clone(), job)),
                }
            }
        }
        all
    }

    /// The daemon to ask about the job with this number or tag. The main one's numbers come first.
    pub async fn serving(&self, name: &str) -> Result<Client> {
        let is_named = |job: &Job| {
            name.trim().parse() == Ok(job.id) || job.tag.eq_ignore_ascii_case(name.trim())
        };
        let mut private = self.private_jobs().await;
        private.retain(|(_, job)| is_named(job));
        if let Some(mut client) = self.main.clone()
            && (private.is_empty()
                || client.list_jobs(ListJobsRequest {}).await?.get_ref().jobs.iter().any(is_named))
        {
            return Ok(client);
        }
        match &private[..] {
            [] => bail!("there is no job {name:?}"),
            [(client, _)] => Ok(client.clone()),
            several => {
                let tags: Vec<_> = several.iter().map(|(_, job)| &job.tag[..]).collect();
                bail!("several daemons have a job {name}; give its tag: {}", tags.join(" or "))
            }
        }
    }
}

/// The admin sockets of this user's private daemons, unless `WEFT_SOCKET` names the one to use.
/// The kernel's list has them all, whatever `TMPDIR` or `--folder` each was started with.
pub fn sockets() -> BTreeSet<PathBuf> {
    if socket_from_environment().is_some() {
        return BTreeSet::new();
    }
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let paths = table.lines().filter_map(|line| Some(Path::new(&line[line.find(" /")? + 1..])));
    paths.filter(|path| is_private(path)).map(Path::to_path_buf).collect()
}

/// Whether `socket` is in a folder of `weft run` or `weft with-daemons` that only this user can change.
fn is_private(socket: &Path) -> bool {
    let is_own = |folder: &Path| {
        let is_named =
            folder.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"weft-"));
        let user = nix::unistd::geteuid().as_raw();
        is_named
            && folder.symlink_metadata().is_ok_and(|it| it.uid() == user && it.mode() & 0o77 == 0)
    };
    socket.ends_with("weftd-admin.sock") && socket.ancestors().skip(1).take(2).any(is_own)
}
