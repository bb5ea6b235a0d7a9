//! The few lines for the terminal.

use std::path::Path;

use super::files::shown;
use super::report::Report;
use super::routines::Routine;
use super::{findings, units};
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
    for (label, sentence) in findings::sentences(report) {
        text += &format!("  {label}: {sentence}\n");
    }
    text + &format!("  Wrote {}, with {companions}.\n", shown(page))
}
