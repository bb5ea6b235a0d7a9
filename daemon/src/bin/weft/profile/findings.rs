//! What stands out in a profile, as data and as the sentences that open the summary and the page.

use serde::Serialize;

use super::report::{Ending, Rank, Report};
use super::units;

/// A rank stands out if it has this many times the mean of the others.
const STANDS_OUT: f64 = 2.0;
/// A late rank matters if the others spend this share of the run waiting for it.
const MATTERS: f64 = 0.05;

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

/// The rank with the most, that value, and its share, if it stands out among `count`.
fn outlier(ranks: &[Rank], count: usize, value: impl Fn(&Rank) -> f64) -> Option<(u32, f64, f64)> {
    let top = ranks.iter().max_by(|a, b| value(a).total_cmp(&value(b)))?;
    let (most, all) = (value(top), ranks.iter().map(&value).sum::<f64>());
    let stands_out = count > 1 && most > STANDS_OUT * (all - most) / (count - 1) as f64;
    stands_out.then_some((top.rank, most, most / all))
}

pub fn late_rank(ranks: &[Rank], run: f64) -> Option<LateRank> {
    let (rank, total, _) = outlier(ranks, ranks.len(), |rank| rank.kept_waiting_seconds)?;
    let seconds = total / (ranks.len() - 1) as f64;
    (seconds >= MATTERS * run).then_some(LateRank { rank, seconds })
}

pub fn hot_target(ranks: &[Rank], targets_per_count: usize) -> Option<HotTarget> {
    let by = |measure, value: fn(&Rank) -> f64| {
        let (rank, _, share) = outlier(ranks, ranks.len().div_ceil(targets_per_count), value)?;
        Some(HotTarget { rank, measure, share })
    };
    let operations = by("operations", |rank| rank.as_target.operations as f64);
    let bytes = by("bytes", |rank| rank.as_target.bytes as f64);
    operations.into_iter().chain(bytes).max_by(|a, b| a.share.total_cmp(&b.share))
}

/// Each finding's label and its sentence.
pub fn sentences(report: &Report) -> Vec<(&'static str, String)> {
    let mut found = Vec::new();
    if let Some(failure) = &report.failure {
        found.push(("Failed job", format!("{}.{}", failure.reason, last_waits(report))));
    }
    if report.ranks.len() < report.size as usize {
        let text = format!(
            "only {} of {} ranks left data. Every rank needs WEFT_PROFILE, and a folder that all \
             nodes share.",
            report.ranks.len(),
            report.size
        );
        found.push(("Incomplete", text));
    }
    if let Some(LateRank { rank, seconds }) = report.late_rank {
        let (time, share) = (units::time(seconds), units::percent(seconds / report.seconds));
        let text = format!("collectives waited for rank {rank}, for {time} ({share} of the run).");
        found.push(("Late rank", text));
    }
    if let Some(HotTarget { rank, measure, share }) = report.hot_target {
        let group = report.traffic.targets_per_count;
        let who = match group {
            1 => format!("rank {rank} is"),
            _ => format!("ranks {rank} to {} are", rank as usize + group - 1),
        };
        let even = units::percent(group as f64 / f64::from(report.size));
        let share = units::percent(share);
        let text =
            format!("{who} the target of {share} of the {measure}; an even share is {even}.");
        found.push(("Hot target", text));
    }
    found
}

/// Where a job that hung was stuck.
fn last_waits(report: &Report) -> String {
    let cut_short = || report.ranks.iter().filter(|rank| rank.ending != Ending::Finished);
    let Some(routine) = cut_short().find_map(|rank| rank.waiting_in.as_ref()) else {
        return String::new();
    };
    let count = cut_short().filter(|rank| rank.waiting_in.as_ref() == Some(routine)).count();
    format!(" Last seen waiting in {routine}: {}.", units::ranks(count))
}
