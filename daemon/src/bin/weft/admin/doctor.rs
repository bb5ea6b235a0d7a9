//! `weft doctor`: has the daemon check itself and its way to a peer, and runs a job on it.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use weft::{Job, Rank};
use weft_proto::control::admin::finding::Health;
use weft_proto::control::admin::{DiagnoseRequest, Diagnosis, Finding, name};
use weftd::doctor::{examine_machine, finding};
use weftd::settings::{self, Settings, values};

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
    let findings = match connect().await {
        Ok(mut client) => {
            let mut findings = client.diagnose(request).await?.into_inner().findings;
            findings.insert(0, examine_job());
            findings
        }
        Err(absent) => examine_without_daemon(&absent),
    };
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

/// What a daemon would find if it were started from this shell.
fn examine_without_daemon(absent: &anyhow::Error) -> Vec<Finding> {
    let detail = format!("{absent}; the checks below are of this shell");
    let mut findings = vec![finding("daemon", Health::Failure, detail)];
    let settings = Settings::resolve(&settings::command().get_matches_from(["weftd"]));
    findings.push(match &settings {
        Ok(_) => finding("settings", Health::Good, "no mistake in them, or in the key"),
        Err(error) => finding("settings", Health::Failure, error),
    });
    let cluster = settings.ok().and_then(|settings| settings.cluster);
    if let Some(Err(error)) = cluster.as_ref().map(settings::Cluster::find_address) {
        findings.push(finding("address", Health::Failure, error));
    }
    findings.extend(examine_machine(false, &cluster.map(|it| it.verbs).unwrap_or_default()));
    findings
}
