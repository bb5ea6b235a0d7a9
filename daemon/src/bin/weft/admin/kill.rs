//! `weft kill`: ends jobs on all their nodes.

use std::process::ExitCode;

use anyhow::Result;
use weft_proto::control::admin::KillJobRequest;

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
        let serving = match &daemons.main {
            // The number of a job that has just ended there must not end a private one instead.
            Some(main) if job.trim().parse::<u64>().is_ok() => Ok(main.clone()),
            _ => daemons.serving(&job).await,
        };
        let Ok(mut client) = serving.inspect_err(|error| eprintln!("weft: {error}")) else {
            status = ExitCode::FAILURE;
            continue;
        };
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
