//! `weft kill`: ends jobs on all their nodes.

use std::process::ExitCode;

use anyhow::Result;
use weft_proto::control::admin::KillJobRequest;

use super::{Common, connect, explain, persist};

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
    let (mut client, mut status) = (connect().await?, ExitCode::SUCCESS);
    for job in jobs {
        let request = KillJobRequest { job, reason: reason.clone() };
        match persist(async || client.kill_job(request.clone()).await).await {
            Ok(job) => {
                common.print(&job, || format!("killed job {} ({})\n", job.id, job.program))?;
            }
            Err(refusal) => {
                eprintln!("weft: {}", explain(&refusal));
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
