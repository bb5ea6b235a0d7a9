//! `weft top`: live rates for each job, link, engine and rail.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use weft_proto::control::admin::{Counters, Link, Sample, WatchCountersRequest};
use weftd::settings::values;

use super::format::{Users, bytes, count, table};
use super::private::{self, Daemons};
use super::{Client, Common, connect_to, persist};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Options {
    /// The time between two reports
    #[arg(short, long, default_value = "1s", value_name = "TIME", value_parser = values::duration)]
    interval: Duration,
    /// Stop after this many reports
    #[arg(short = 'n', long)]
    count: Option<u64>,
    #[command(flatten)]
    common: Common,
}

#[derive(Default, Serialize)]
struct Report {
    interval_ms: u64,
    per_second: Counters,
    jobs: Vec<JobRates>,
    engines: Vec<Counters>,
    rails: Vec<Counters>,
}

#[derive(Serialize)]
struct JobRates {
    id: u64,
    tag: String,
    is_private: bool,
    uid: u32,
    program: String,
    per_second: Counters,
    links: Vec<LinkRates>,
}

#[derive(Serialize)]
struct LinkRates {
    node: u32,
    address: String,
    per_second: Counters,
}

pub async fn main(Options { interval, count, common }: Options) -> Result<()> {
    let interval_ms = interval.as_millis().clamp(1, u32::MAX.into()) as u32;
    let mut main = Daemons::find().await?.main.map(|client| Watch::new(client, interval_ms));
    if let Some(main) = &mut main {
        main.report().await?;
    }
    let clear = if std::io::stdout().is_terminal() && count.is_none() { CLEAR_SCREEN } else { "" };
    let (mut private, mut users) = (BTreeMap::new(), Users::default());
    for _ in 0..count.unwrap_or(u64::MAX) {
        // Private daemons come and go with their jobs.
        let sockets = private::sockets();
        private.retain(|socket, _| sockets.contains(socket));
        for socket in sockets {
            if let Entry::Vacant(entry) = private.entry(socket)
                && let Ok(client) = connect_to(entry.key(), private::PATIENCE).await
            {
                entry.insert(Watch::new(client, interval_ms)).private_report().await;
            }
        }
        let mut report = match &mut main {
            Some(main) => main.report().await?,
            None => {
                tokio::time::sleep(interval).await;
                Report { interval_ms: interval_ms.into(), ..Report::default() }
            }
        };
        for watch in private.values_mut() {
            report.add_private(watch.private_report().await);
        }
        report.jobs.sort_by_key(|job| std::cmp::Reverse(job.per_second.bytes_sent));
        common.print(&report, || format!("{clear}{}\n", report.table(&mut users)))?;
    }
    Ok(())
}

/// The samples of one daemon.
struct Watch {
    client: Client,
    interval_ms: u32,
    samples: Option<tonic::Streaming<Sample>>,
    last: Option<Sample>,
}

impl Watch {
    fn new(client: Client, interval_ms: u32) -> Self {
        Self { client, interval_ms, samples: None, last: None }
    }

    /// The rates up to the next sample. The first report has none.
    async fn report(&mut self) -> Result<Report> {
        let request = WatchCountersRequest { interval_ms: self.interval_ms };
        let now = loop {
            if let Some(open) = &mut self.samples {
                if let Ok(Some(sample)) = open.message().await {
                    break sample;
                }
                // A reload ends the stream, and the next one begins with a sample at once.
                tokio::time::sleep(Duration::from_millis(self.interval_ms.into())).await;
            }
            self.samples = Some(persist(async || self.client.watch_counters(request).await).await?);
        };
        let report = Report::between(self.last.as_ref().unwrap_or(&now), &now);
        self.last = Some(now);
        Ok(report)
    }

    /// The same from one fresh sample, which a private daemon gives at once. It may have gone.
    async fn private_report(&mut self) -> Report {
        self.samples = None;
        let report = tokio::time::timeout(private::PATIENCE, self.report()).await;
        report.ok().and_then(Result::ok).unwrap_or_default()
    }
}

impl Report {
    fn between(before: &Sample, now: &Sample) -> Self {
        let interval_ms = now.uptime_ms.saturating_sub(before.uptime_ms).max(1);
        let rates = |before: Option<Counters>, now: Option<Counters>| {
            let (before, now) = (before.unwrap_or_default(), now.unwrap_or_default());
            let rate =
                |before, now: u64| now.saturating_sub(before).saturating_mul(1000) / interval_ms;
            Counters {
                operations: rate(before.operations, now.operations),
                frames_sent: rate(before.frames_sent, now.frames_sent),
                bytes_sent: rate(before.bytes_sent, now.bytes_sent),
                bytes_received: rate(before.bytes_received, now.bytes_received),
            }
        };
        let earlier: HashMap<_, _> = (before.jobs.iter())
            .flat_map(|job| job.links.iter().map(|link| ((job.id, link.node), link.counters)))
            .collect();
        let jobs = now.jobs.iter().map(|job| {
            let links = job.links.iter().map(|&Link { node, ref address, counters, .. }| {
                let before = earlier.get(&(job.id, node)).copied().flatten();
                LinkRates { node, address: address.clone(), per_second: rates(before, counters) }
            });
            let links: Vec<_> = links.collect();
            let per_second = links.iter().map(|link| link.per_second).sum();
            let (id, uid, tag, program) = (job.id, job.uid, job.tag.clone(), job.program.clone());
            JobRates { id, tag, is_private: false, uid, program, per_second, links }
        });
        let jobs = jobs.collect();
        let each = |before: &[Counters], now: &[Counters]| {
            let rates = |(at, &now)| rates(before.get::<usize>(at).copied(), Some(now));
            now.iter().enumerate().map(rates).collect()
        };
        let (engines, rails) =
            (each(&before.engines, &now.engines), each(&before.devices, &now.devices));
        Self { interval_ms, per_second: rates(before.counters, now.counters), jobs, engines, rails }
    }

    /// Adds a private daemon's jobs. One that spans several such daemons stays one job.
    fn add_private(&mut self, other: Self) {
        self.per_second = [self.per_second, other.per_second].into_iter().sum();
        for job in other.jobs {
            match self.jobs.iter_mut().find(|known| known.tag == job.tag) {
                Some(known) => {
                    known.per_second = [known.per_second, job.per_second].into_iter().sum();
                    known.links.extend(job.links);
                }
                None => self.jobs.push(JobRates { is_private: true, ..job }),
            }
        }
    }

    fn table(&self, users: &mut Users) -> String {
        let cells = |rates: Counters| {
            let (sent, received) = (bytes(rates.bytes_sent), bytes(rates.bytes_received));
            format!("{}\t{}\t{sent}\t{received}", count(rates.operations), count(rates.frames_sent))
        };
        let mut lines = vec![
            "JOB\tUSER\tOPERATIONS/S\tFRAMES/S\tSENT/S\tRECEIVED/S\tPROGRAM OR LINK".into(),
            format!("all\t\t{}\t", cells(self.per_second)),
        ];
        for (name, all) in [("engine", &self.engines), ("rail", &self.rails)] {
            let line = |(number, &rates)| format!("\t\t{}\t  {name} {number}", cells(rates));
            lines.extend(all.iter().enumerate().filter(|_| all.len() > 1).map(line));
        }
        for JobRates { id, tag, is_private, uid, program, per_second, links } in &self.jobs {
            // Each private daemon has a job 1.
            let id = if *is_private { tag.clone() } else { id.to_string() };
            lines.push(format!("{id}\t{}\t{}\t{program}", users.name(*uid), cells(*per_second)));
            lines.extend(links.iter().map(|LinkRates { node, address, per_second }| {
                format!("\t\t{}\t  node {node} ({address})", cells(*per_second))
            }));
        }
        table(lines)
    }
}
