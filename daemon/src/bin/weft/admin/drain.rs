//! `weft drain`: lets running jobs finish, and takes no new ones.

use std::time::Duration;

use anyhow::{Result, ensure};
use weft_proto::control::admin::node::State;
use weft_proto::control::admin::{DrainRequest, GetNodeRequest, ResumeRequest};
use weftd::settings::values;

use super::{Common, connect, persist, status};

const WAIT_STEP: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    /// End the jobs that still run after this long [default: the daemon's drain-timeout]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// Return only when no job is left
    #[arg(long)]
    wait: bool,
    /// Take new jobs again
    #[arg(long, conflicts_with_all = ["timeout", "wait"])]
    resume: bool,
    #[command(flatten)]
    common: Common,
}

pub async fn main(Options { timeout, wait, resume, common }: Options) -> Result<()> {
    let mut client = connect().await?;
    let timeout_ms = timeout.map(|timeout| timeout.as_millis() as u64);
    let mut node = match resume {
        true => persist(async || client.resume(ResumeRequest {}).await).await?,
        false => persist(async || client.drain(DrainRequest { timeout_ms }).await).await?,
    };
    while wait && node.jobs > 0 {
        tokio::time::sleep(WAIT_STEP).await;
        node = persist(async || client.get_node(GetNodeRequest {}).await).await?;
        ensure!(node.state() != State::Serving, "the daemon has been resumed meanwhile");
    }
    let text = || format!("{} (jobs: {}): {}\n", node.host, node.jobs, status::state(&node));
    common.print(&node, text)
}
