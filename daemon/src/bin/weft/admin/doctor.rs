//! `weft doctor`: has the daemon check itself and its way to a peer, and runs a job on it.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use weft::{Job, Rank};
use weft_proto::control::admin::finding::Health;
use weft_proto::control::admin::{DiagnoseRequest, Diagnosis, Finding, name};
use weftd::doctor::{examine_without_daemon, finding};
use weftd::settings::values;

use super::format::headed;
use super::{Common, connect};

#[derive(clap::Args)]
pub struct Options {
    /// Another node, to make a round trip to its daemon
    #[arg(value_name = "HOST[:PORT]")]
    peer: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub async fn main(Options { peer, common }: Options) -> Result<ExitCode> {
    let request = peer.as_deref().map(resolve).transpose()?.unwrap_or_default();
    let (daemon, mut findings) = match connect().await {
        Ok(mut client) => {
            let findings = client.diagnose(request).await?.into_inner().findings;
            (examine_job(), findings)
        }
        Err(absent) => {
            let detail = format!("{absent}; the checks below are of this shell");
            (finding("daemon", Health::Failure, detail), examine_without_daemon())
        }
    };
    findings.insert(0, daemon);
    let failed = findings.iter().any(|it| it.health() == Health::Failure);
    let diagnosis = Diagnosis { findings };
    let row = |it: &Finding| format!("{}\t{}\t{}", it.check, name::<Health>(it.health), it.detail);
    let rows = diagnosis.findings.iter().map(row);
    common.print(&diagnosis, || headed("CHECK\tHEALTH\tDETAIL", rows))?;
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Looks the name up here, so that the daemon never waits for a name server.
fn resolve(peer: &str) -> Result<DiagnoseRequest> {
    let found = values::addresses(peer, 0)
        .map_err(|cause| anyhow!("cannot find the peer {peer:?}: {cause}"))?;
    Ok(DiagnoseRequest { peer_addresses: found.iter().map(ToString::to_string).collect() })
}

fn examine_job() -> Finding {
    let run = || {
        let job = Job::join_with(Job::new_ticket()?, Rank(0), 1)?;
        job.segment::<u8>(1 << 20)?;
        job.finish()
    };
    match run() {
        Ok(()) => finding("daemon", Health::Good, "answers, and runs a job of this user"),
        Err(error) => finding("daemon", Health::Failure, format!("cannot run a job: {error}")),
    }
}
