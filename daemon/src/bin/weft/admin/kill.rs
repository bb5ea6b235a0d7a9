//! `weft kill`: ends jobs on all their nodes.

use std::process::ExitCode;

use anyhow::Result;
use weft_proto::control::admin::{Job, KillJobRequest};

use super::private::Daemons;
use super::{Common, explain, persist};

#[derive(clap::Args)]
pub struct Options {
    /// The jobs' numbers or tags
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
    /// What their ranks are told
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
    #[command(flatten)]
    common: Common,
}

pub async fn main(Options { jobs, reason, common }: Options) -> Result<ExitCode> {
    let (daemons, mut status) = (Daemons::find().await?, ExitCode::SUCCESS);
    for job in jobs {
        match kill(&daemons, KillJobRequest { job, reason: reason.clone() }).await {
            Ok(job) => {
                common.print(&job, || format!("killed job {} ({})\n", job.id, job.program))?
            }
            Err(error) => {
                eprintln!("weft: {}", explain(error));
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

async fn kill(daemons: &Daemons, request: KillJobRequest) -> Result<Job> {
    let mut client = match &daemons.main {
        // The number of a job that has just ended there must not end a private one instead.
        Some(main) if request.job.trim().parse::<u64>().is_ok() => main.clone(),
        _ => daemons.serving(&request.job).await?,
    };
    Ok(persist(async || client.kill_job(request.clone()).await).await?)
}
