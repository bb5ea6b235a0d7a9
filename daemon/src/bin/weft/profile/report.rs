//! The profile as data, which the JSON holds and the page shows. It is gathered one rank at a time,
//! so that the memory needed grows only with the ranks.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::Serialize;
use weft_proto::profile::{Header, Traffic};

use super::files::{self, Thread, field, shown};
use super::lateness::Lateness;
use super::routines::{Cost, Routine, Routines};
use super::timeline::Timeline;
use super::traffic::{Matrix, SizeClass, Tally};
use super::units::seconds;

/// A rank stands out if it has this many times the mean of the others.
const STANDS_OUT: f64 = 2.0;
/// A late rank matters if the others spend this share of the run waiting for it.
const MATTERS: f64 = 0.05;

#[derive(Serialize)]
pub struct Report {
    /// Of the JSON, which is otherwise only added to.
    pub version: u32,
    pub program: String,
    pub size: u32,
    pub seconds: f64,
    pub failure: Option<Failure>,
    pub late_rank: Option<LateRank>,
    pub hot_target: Option<HotTarget>,
    /// The collectives that [`Rank::kept_waiting_seconds`] leaves out, summed over their members.
    pub untracked_collectives: u64,
    pub routines: Vec<Routine>,
    /// Those that have left data.
    pub ranks: Vec<Rank>,
    pub traffic: Matrix,
    pub sizes: Vec<SizeClass>,
}

#[derive(Serialize)]
pub struct Failure {
    pub status: Option<i32>,
    pub reason: String,
}

#[derive(Serialize)]
pub struct LateRank {
    pub rank: u32,
    /// How long each other rank waited for it, on average.
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct HotTarget {
    pub rank: u32,
    /// `bytes` or `operations`, whichever stands out more.
    pub measure: &'static str,
    /// Its share in all that went between ranks.
    pub share: f64,
}

#[derive(Serialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    pub ending: Ending,
    /// The routine in which it was waiting when it ended.
    pub waiting_in: Option<String>,
    pub seconds: f64,
    pub computing_seconds: f64,
    pub communicating_seconds: f64,
    pub waiting_seconds: f64,
    /// How long the other ranks waited for it in collectives, all together.
    pub kept_waiting_seconds: f64,
    /// Its operations on other ranks.
    pub as_origin: Traffic,
    /// Other ranks' operations on it.
    pub as_target: Traffic,
}

#[derive(Clone, Copy, PartialEq, derive_more::Display, Serialize)]
#[display(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Finished,
    /// It saw the job end.
    Stopped,
    /// It was killed, or exited in mid-job.
    Lost,
}

impl Report {
    /// The profile of the job in `folder`, and its timeline if it has one.
    pub fn read(folder: &Path, over: Option<SystemTime>) -> Result<(Self, Option<Vec<u8>>)> {
        let (paths, mut headers) = (files::list(folder)?, files::headers(folder)?);
        let first = *headers.first().with_context(|| format!("{folder:?} holds no rank's data"))?;
        headers.retain(|header| header.size == first.size);
        let threads_of = |header: &Header| {
            let paths = paths.get(&header.rank).into_iter().flatten();
            paths.filter_map(|path| Thread::read(path, first.size)).collect::<Vec<_>>()
        };
        let start = headers.iter().map(|header| header.started).min().unwrap_or(0);
        let lost_at = lost_at(&headers, over, threads_of);
        let (mut routines, mut lateness) = (Routines::default(), Lateness::default());
        let (mut tally, mut timeline) = (Tally::new(first.size), Timeline::default());
        let mut ranks = Vec::new();
        for header in &headers {
            let mut threads = threads_of(header);
            if threads.is_empty() {
                continue;
            }
            let last_seen = threads.iter().map(|thread| thread.counters.last_seen).max();
            let ended = match header.ended {
                0 => lost_at.saturating_sub(header.started).max(last_seen.unwrap_or(0)),
                ended => ended,
            };
            let (mut waiting_in, mut busiest) = (None, Cost::default());
            for thread in &mut threads {
                let site = thread.end_wait(ended);
                waiting_in = waiting_in.or(site.map(|site| shown(thread.name(site.routine))));
                let cost = routines.add(thread);
                busiest = if cost.seconds > busiest.seconds { cost } else { busiest };
            }
            if header.events > 0 {
                timeline.add(header, &threads, start);
            }
            lateness.add(header.rank, &threads);
            let as_origin = tally.add(header.rank, &threads);
            let rank = Rank::new(header, seconds(ended), busiest);
            ranks.push(Rank { waiting_in, as_origin, ..rank });
        }
        let kept_waiting = lateness.by_rank(first.size);
        for rank in &mut ranks {
            rank.kept_waiting_seconds = kept_waiting[rank.rank as usize];
            rank.as_target = tally.as_target[rank.rank as usize];
        }
        let seconds = ranks.iter().map(|rank| rank.seconds).fold(0.0, f64::max);
        let (traffic, sizes) = tally.finish();
        let report = Self {
            version: 1,
            program: field(&first.program),
            size: first.size,
            seconds,
            failure: failure(&headers),
            late_rank: late_rank(&ranks, seconds),
            hot_target: hot_target(&ranks, traffic.targets_per_count),
            untracked_collectives: lateness.untracked,
            routines: routines.finish(),
            ranks,
            traffic,
            sizes,
        };
        Ok((report, (first.events > 0).then(|| timeline.finish()).transpose()?))
    }

    /// The time of all ranks together.
    pub fn rank_seconds(&self) -> f64 {
        self.ranks.iter().map(|rank| rank.seconds).sum()
    }

    /// The shares of computing, communicating and waiting in that.
    pub fn split(&self) -> [f64; 3] {
        let total = self.rank_seconds().max(f64::MIN_POSITIVE);
        [0, 1, 2].map(|part| self.ranks.iter().map(|rank| rank.split()[part]).sum::<f64>() / total)
    }
}

impl Rank {
    /// A rank whose busiest thread has had the cost `in_weft`.
    fn new(header: &Header, seconds: f64, in_weft: Cost) -> Self {
        // An estimate from samples may exceed the whole.
        let waiting_seconds = in_weft.waiting_seconds.min(seconds);
        let in_weft = in_weft.seconds.min(seconds);
        Self {
            rank: header.rank,
            host: field(&header.host),
            ending: match (header.ended, header.is_cut_short) {
                (0, _) => Ending::Lost,
                (_, 0) => Ending::Finished,
                _ => Ending::Stopped,
            },
            waiting_in: None,
            seconds,
            computing_seconds: seconds - in_weft,
            communicating_seconds: in_weft - waiting_seconds,
            waiting_seconds,
            kept_waiting_seconds: 0.0,
            as_origin: Traffic::default(),
            as_target: Traffic::default(),
        }
    }

    pub fn split(&self) -> [f64; 3] {
        [self.computing_seconds, self.communicating_seconds, self.waiting_seconds]
    }
}

/// Estimates when the lost ranks ended, in nanoseconds since 1970. That is when the first other rank
/// ended, or else when the job was seen to be `over`, or else when any rank was last seen.
fn lost_at(
    headers: &[Header],
    over: Option<SystemTime>,
    threads_of: impl Fn(&Header) -> Vec<Thread>,
) -> u64 {
    let ends =
        headers.iter().filter(|it| it.ended > 0).map(|it| it.started.saturating_add(it.ended));
    let watched = || Some(over?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_nanos() as u64);
    let last_seen = |header: &Header| {
        let latest = threads_of(header).iter().map(|thread| thread.counters.last_seen).max();
        header.started.saturating_add(latest.unwrap_or(0))
    };
    ends.min().or_else(watched).or_else(|| headers.iter().map(last_seen).max()).unwrap_or(0)
}

/// A job that a rank has ended with status 0, as `shmem_global_exit` can, has not failed.
fn failure(headers: &[Header]) -> Option<Failure> {
    let Some(stopped) = headers.iter().find(|header| header.is_cut_short != 0) else {
        let lost = headers.iter().find(|header| header.ended == 0)?;
        let reason = format!(
            "rank {} has not finished: it was killed or exited early, or still runs",
            lost.rank
        );
        return Some(Failure { status: None, reason });
    };
    let reason = match field(&stopped.reason) {
        reason if reason.is_empty() => format!("a rank ended it with status {}", stopped.status),
        reason => reason,
    };
    (stopped.status != 0).then_some(Failure { status: Some(stopped.status), reason })
}

/// The rank with the most, that value, and its share, if it stands out among `count`.
fn outlier(ranks: &[Rank], count: usize, value: impl Fn(&Rank) -> f64) -> Option<(u32, f64, f64)> {
    let top = ranks.iter().max_by(|a, b| value(a).total_cmp(&value(b)))?;
    let (most, all) = (value(top), ranks.iter().map(&value).sum::<f64>());
    let stands_out = count > 1 && most > STANDS_OUT * (all - most) / (count - 1) as f64;
    stands_out.then_some((top.rank, most, most / all))
}

fn late_rank(ranks: &[Rank], run: f64) -> Option<LateRank> {
    let (rank, total, _) = outlier(ranks, ranks.len(), |rank| rank.kept_waiting_seconds)?;
    let seconds = total / (ranks.len() - 1) as f64;
    (seconds >= MATTERS * run).then_some(LateRank { rank, seconds })
}

fn hot_target(ranks: &[Rank], targets_per_count: usize) -> Option<HotTarget> {
    let by = |measure, value: fn(&Rank) -> f64| {
        let (rank, _, share) = outlier(ranks, ranks.len().div_ceil(targets_per_count), value)?;
        Some(HotTarget { rank, measure, share })
    };
    let operations = by("operations", |rank| rank.as_target.operations as f64);
    let bytes = by("bytes", |rank| rank.as_target.bytes as f64);
    operations.into_iter().chain(bytes).max_by(|a, b| a.share.total_cmp(&b.share))
}
