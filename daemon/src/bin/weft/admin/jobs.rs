//! `weft jobs`: the list of jobs, or what the ranks of one are waiting for.

use anyhow::Result;
use itertools::Itertools;
use weft_proto::control::admin::{self, GetJobRequest, Job, JobDetail, Rank, rank};
use weftd::text;

use super::format::{self, Users, bytes, headed, load, section};
use super::private::Daemons;
use super::{Common, persist};

/// The most rows in a table of one job, so that its waits stay in sight. JSON has them all.
const SHOWN: usize = 32;

#[derive(clap::Args)]
pub struct Options {
    /// A job's number or tag
    job: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub async fn main(Options { job, common }: Options) -> Result<()> {
    let daemons = Daemons::find().await?;
    if let Some(job) = job {
        let mut client = daemons.serving(&job).await?;
        let request = GetJobRequest { job };
        let detail = persist(async || client.get_job(request.clone()).await).await?;
        common.print(&detail, || {
            format!("{}\n{}{}", list(detail.job.as_slice()), waits(&detail), tables(&detail))
        })
    } else {
        let jobs = admin::ListJobsResponse { jobs: daemons.jobs().await? };
        common.print(&jobs, || list(&jobs.jobs))
    }
}

fn list(jobs: &[Job]) -> String {
    let mut users = Users::default();
    let rows = jobs.iter().map(|job| {
        let Job { id, tag, size, local_ranks, nodes, program, .. } = job;
        let (user, state) = (users.name(job.uid), admin::name::<admin::job::State>(job.state));
        let (memory, age) = (bytes(job.bytes), format::since(job.created_at));
        format!("{id}\t{tag}\t{user}\t{state}\t{size}\t{local_ranks}\t{nodes}\t{memory}\t{age}\t{program}")
    });
    headed("JOB\tTAG\tUSER\tSTATE\tRANKS\tHERE\tNODES\tMEMORY\tAGE\tPROGRAM", rows)
}

/// A line for each thing that some ranks do.
fn waits(detail: &JobDetail) -> String {
    let groups = detail.ranks.iter().into_group_map_by(|rank| activity(rank)).into_iter();
    let groups = groups.sorted_by_key(|(_, ranks)| (ranks[0].team.is_none(), ranks[0].rank));
    let absence = |ranks: &[u32], what| {
        let verb = if ranks.len() == 1 { "has" } else { "have" };
        format!("{} {verb} not {what}", text::ranks(ranks.iter().copied()))
    };
    let mut lines = String::new();
    for (activity, ranks) in groups {
        lines += &format!("{} {activity}", text::ranks(ranks.iter().map(|rank| rank.rank)));
        if ranks[0].state() == rank::State::Waiting {
            let longest = ranks.iter().map(|rank| rank.waited_ms).max().unwrap_or_default();
            lines += &format!(" for {}", format::time(longest));
        }
        let team = detail.teams.iter().find(|team| Some(&team.id) == ranks[0].team.as_ref());
        if let Some(team) = team.filter(|team| !team.absent_ranks.is_empty()) {
            lines += &format!("; {}", absence(&team.absent_ranks, "entered"));
        }
        lines += "\n";
    }
    if !detail.missing_ranks.is_empty() {
        lines += &format!("{}\n", absence(&detail.missing_ranks, "attached"));
    }
    let links = detail.job.iter().flat_map(|job| &job.links);
    for link in links.filter(|link| !link.outage.is_empty()).take(SHOWN) {
        lines += &format!("the link to node {} is down: {}\n", link.node, link.outage);
    }
    if !detail.silent_nodes.is_empty() {
        let nodes = text::numbers(detail.silent_nodes.iter().copied());
        lines += &format!("no answer from node {nodes}\n");
    }
    lines
}

fn activity(rank: &Rank) -> String {
    match (rank.state(), &rank.team) {
        (rank::State::Waiting, Some(team)) => format!("in {} on team {team}", rank.waits_for),
        (rank::State::Waiting, None) => format!("waiting for {}", rank.waits_for),
        _ => admin::name::<rank::State>(rank.state),
    }
}

fn tables(detail: &JobDetail) -> String {
    let ranks = detail.ranks.iter().map(|it| {
        let is_waiting = it.state() == rank::State::Waiting;
        let waited = if is_waiting { format::time(it.waited_ms) } else { "-".into() };
        format!("{}\t{}\t{}\t{}\t{waited}\t{}", it.rank, it.node, it.host, it.pid, activity(it))
    });
    let links = detail.job.iter().flat_map(|job| &job.links).map(|link| {
        let state = match link {
            admin::Link { outage, .. } if !outage.is_empty() => "down",
            admin::Link { up: false, .. } => "opening",
            admin::Link { off_rail: 1.., .. } => "off its rail",
            _ => "up",
        };
        format!("{}\t{}\t{state}\t{}", link.node, link.address, load(link.counters))
    });
    let teams = detail.teams.iter().sorted_by_key(|team| !team.awaited);
    let teams = teams.map(|team| format!("{}\t{}\t{}", team.id, team.size, team.members));
    shortened("RANK\tNODE\tHOST\tPID\tWAITED\tSTATE", ranks)
        + &shortened("LINK TO\tADDRESS\tSTATE\tOPERATIONS\tSENT\tRECEIVED", links)
        + &shortened("TEAM\tSIZE\tMEMBERS", teams)
}

fn shortened(heading: &str, mut rows: impl Iterator<Item = String>) -> String {
    let shown = section(heading, rows.by_ref().take(SHOWN));
    match rows.count() {
        0 => shown,
        more => format!("{shown}and {more} more, which --json lists\n"),
    }
}
