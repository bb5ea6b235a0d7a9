//! The profile in words: the sentences that open the page, and the few lines for the terminal.

use std::path::Path;

use super::files::shown;
use super::report::{Ending, HotTarget, LateRank, Report};
use super::routines::Routine;
use super::units;
use crate::admin::format::table;

const ROUTINES: usize = 3;

/// The job in one sentence.
pub fn overview(report: &Report) -> String {
    let [computing, communicating, waiting] = report.split().map(units::percent);
    format!(
        "{} for {}: {computing} computing, {communicating} communicating, {waiting} waiting",
        units::ranks(report.size as usize),
        units::time(report.seconds)
    )
}

/// Each finding's label and its sentence.
pub fn findings(report: &Report) -> Vec<(&'static str, String)> {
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

/// `companions` names the files that lie beside the page.
pub fn render(report: &Report, page: &Path, companions: &str) -> String {
    let routine = |Routine { name, cost, sites }: &Routine| {
        format!(
            "  {}\t{name}\t{} calls\t{}\t{}",
            units::percent(cost.seconds / report.rank_seconds()),
            units::count(cost.calls),
            units::bytes(cost.bytes),
            sites.first().map(|site| site.location.to_string()).unwrap_or_default()
        )
    };
    let mut text = format!("weft: profile of {}, {}\n", report.program, overview(report));
    text += &table(report.routines.iter().take(ROUTINES).map(routine));
    for (label, sentence) in findings(report) {
        text += &format!("  {label}: {sentence}\n");
    }
    text + &format!("  Wrote {}, with {companions}.\n", shown(page))
}
