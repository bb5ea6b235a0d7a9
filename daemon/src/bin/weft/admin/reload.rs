//! `weft reload`: replaces the daemon with its installed file, under its running jobs.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tonic::Code;
use weft_proto::control::admin::{GetNodeRequest, Node, ReloadRequest};

use super::{Common, connect_to, is_cut, persist, socket};

/// Above the sum of the daemon's own limits on a reload's steps, so that it can say which one failed.
const PATIENCE: Duration = Duration::from_secs(300);

pub async fn main(options: Common) -> Result<()> {
    let mut client = connect_to(&socket(), PATIENCE).await?;
    let before = persist(async || client.get_node(GetNodeRequest {}).await).await?;
    match client.reload(ReloadRequest {}).await {
        Err(status) if status.code() == Code::Unimplemented => bail!(
            "the running daemon is too old to reload, and goes on serving: restart it when it has \
             no jobs, and never send it SIGHUP"
        ),
        Err(status) if !is_cut(&status) => return Err(status.into()),
        _ => {}
    }
    // The socket stays open, so this call waits for whichever daemon serves next.
    let node = persist(async || client.get_node(GetNodeRequest {}).await).await?;
    let Node { host, version, pid, jobs, reloads, reload_failure, .. } = &node;
    ensure!(*pid == before.pid, "the daemon has ended, and another has started: see its log");
    ensure!(*reloads > before.reloads, "{reload_failure}");
    options.print(&node, || format!("{host} (jobs: {jobs}): reloaded as weftd {version}\n"))
}
