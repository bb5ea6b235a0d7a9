//! The page: one file with no script, in which the template escapes all that a program has named.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::RGBColor;
use weft_proto::profile::Traffic;

use super::plots::{self, ALERT, Bar, COMMUNICATING, COMPUTING, Items, MAX_BARS, WAITING};
use super::report::{Rank, Report};
use super::routines::Cost;
use super::{summary, units};

const PARTS: [(&str, RGBColor); 3] =
    [("computing", COMPUTING), ("communicating", COMMUNICATING), ("waiting", WAITING)];
/// The most routines or ranks in a table. The JSON has the rest.
const MAX_ROWS: usize = 2048;
const LISTED_PAIRS: usize = 8;

/// `companions` names the files that lie beside the page.
pub fn render(report: &Report, companions: &str) -> Result<String> {
    let (traffic, late) = (&report.traffic, report.late_rank.as_ref().map(|late| late.rank));
    let others = report.ranks.len().saturating_sub(1).max(1) as f64;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Profile of " (report.program) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Profile of " (report.program) }
                p { (summary::overview(report)) "." }
                @for (label, sentence) in summary::findings(report) {
                    p.finding { b { (label) ": " } (sentence) }
                }
                div.plots {
                    (split(report)?)
                    section {
                        h2 { "Which rank the collectives waited for" }
                        p.note {
                            "How long each other rank waited for it, on average."
                            (group_note(report, "the latest"))
                            @if report.untracked_collectives > 0 { " Some teams found no room." }
                        }
                        (by_rank(report, "rank", late, |it| it.kept_waiting_seconds / others, "s", 190)?)
                    }
                    (heat(report, "bytes", &traffic.bytes, |it| it.bytes, "B")?)
                    (heat(report, "operations", &traffic.operations, |it| it.operations, "")?)
                    (sizes(report)?)
                    (pairs(report))
                }
                (routines(report))
                (ranks(report))
                p.note { "The data lies beside this page, in " (companions) "." }
            }
        }
    };
    Ok(page.into_string())
}

fn rank_axis<'a>(report: &Report, title: &'a str) -> Items<'a> {
    Items { count: report.size as usize, title, label: &|rank| rank.to_string(), ticks: 9 }
}

fn ranks_per_bar(report: &Report) -> usize {
    (report.size as usize).div_ceil(MAX_BARS)
}

fn group_note(report: &Report, which: &str) -> String {
    match ranks_per_bar(report) {
        1 => String::new(),
        count => format!(" A bar shows {which} of {count} ranks."),
    }
}

/// Each group of ranks: its rank that has the most of `value`, and its bar, still empty.
fn extremes(report: &Report, value: impl Fn(&Rank) -> f64) -> impl Iterator<Item = (&Rank, Bar)> {
    let width = ranks_per_bar(report);
    let group = move |rank: &Rank| rank.rank as usize / width;
    report.ranks.chunk_by(move |a, b| group(a) == group(b)).filter_map(move |ranks| {
        let rank = ranks.iter().max_by(|a, b| value(a).total_cmp(&value(b)))?;
        Some((rank, Bar { first: group(rank) * width, width, parts: Vec::new(), note: None }))
    })
}

fn by_rank(
    report: &Report,
    title: &str,
    marked: Option<u32>,
    value: impl Fn(&Rank) -> f64,
    unit: &str,
    height: u32,
) -> Result<Markup> {
    let bars = extremes(report, &value).map(|(rank, bar)| {
        let note = marked.filter(|&it| it == rank.rank).map(|rank| format!("rank {rank}"));
        let colour = if note.is_some() { ALERT } else { COMPUTING };
        Bar { parts: vec![(value(rank), colour)], note, ..bar }
    });
    plots::bars(&rank_axis(report, title), bars.collect(), unit, height)
}

fn split(report: &Report) -> Result<Markup> {
    let bars = extremes(report, |rank| rank.computing_seconds).map(|(rank, bar)| {
        let parts = rank.split().into_iter().zip(PARTS.map(|it| it.1)).collect();
        Bar { parts, ..bar }
    });
    Ok(html! {
        section {
            h2 { "Each rank's time" }
            p.note {
                @for (name, RGBColor(red, green, blue)) in PARTS {
                    span.key style={ "background: rgb(" (red) "," (green) "," (blue) ")" } {} (name) "\u{2003}"
                }
                (group_note(report, "the busiest"))
            }
            (plots::bars(&rank_axis(report, "rank"), bars.collect(), "s", 190)?)
        }
    })
}

fn heat(
    report: &Report,
    measure: &str,
    cells: &[Vec<u64>],
    value: fn(Traffic) -> u64,
    unit: &str,
) -> Result<Markup> {
    let step = report.traffic.ranks_per_cell;
    let hot = report.hot_target.as_ref().filter(|hot| hot.measure == measure).map(|hot| hot.rank);
    Ok(html! {
        section {
            h2 { "Who sends to whom: " (measure) }
            p.note {
                "The bars add up each target's traffic."
                @if step > 1 { " A cell shows the busiest of " (step * step) " pairs." }
            }
            (plots::heat_map(&rank_axis(report, "target"), cells, step, unit)?)
            (by_rank(report, "target", hot, |rank| value(rank.as_target) as f64, unit, 130)?)
        }
    })
}

fn sizes(report: &Report) -> Result<Markup> {
    let label = |at: f64| {
        let class = report.sizes.get(at as usize);
        class.map_or(String::new(), |class| {
            units::bytes(class.up_to_bytes).replace(".0 ", " ").replace(" B", "").replace("iB", "")
        })
    };
    let items = Items {
        count: report.sizes.len(),
        title: "size in bytes, up to",
        label: &label,
        ticks: 12,
    };
    let plot = |value: fn(Traffic) -> u64, unit| {
        let bars = report.sizes.iter().enumerate().map(|(first, class)| {
            let parts = vec![(value(class.amount) as f64, COMMUNICATING)];
            Bar { first, width: 1, parts, note: None }
        });
        plots::bars(&items, bars.collect(), unit, 130)
    };
    Ok(html! {
        section {
            h2 { "Sizes of transfers" }
            p.note { "The operations of each size, and below them their bytes." }
            (plot(|it| it.operations, "")?)
            (plot(|it| it.bytes, "B")?)
        }
    })
}

fn heading(titles: &[&str]) -> Markup {
    html! { tr { @for title in titles { th { (title) } } } }
}

fn pairs(report: &Report) -> Markup {
    let between = report.traffic.pairs.iter().filter(|pair| pair.origin != pair.target);
    html! {
        section {
            h2 { "Busiest pairs" }
            table {
                (heading(&["origin → target", "operations", "bytes"]))
                @for pair in between.take(LISTED_PAIRS) {
                    tr {
                        td { (pair.origin) " → " (pair.target) }
                        td { (units::count(pair.amount.operations)) }
                        td { (units::bytes(pair.amount.bytes)) }
                    }
                }
            }
        }
    }
}

fn routines(report: &Report) -> Markup {
    let total = report.rank_seconds();
    let cells = |cost: &Cost| {
        html! {
            td { (units::count(cost.calls)) }
            td { (units::bytes(cost.bytes)) }
            td { (units::time(cost.seconds)) }
            td { (units::percent(cost.seconds / total)) }
            td { (units::time(cost.waiting_seconds)) }
            td { (units::time(cost.seconds / cost.calls.max(1) as f64)) }
        }
    };
    html! {
        h2 { "Routines and their busiest call sites" }
        p.note { "Summed over all ranks. The time of short calls is estimated from samples." }
        table {
            (heading(&["routine", "calls", "bytes", "time", "of the run", "waiting", "each call"]))
            @for routine in report.routines.iter().take(MAX_ROWS) {
                tr.routine { td { (routine.name) } (cells(&routine.cost)) }
                @for site in &routine.sites {
                    tr.site { td title=[&site.location.file] { (site.location) } (cells(&site.cost)) }
                }
            }
        }
    }
}

fn ranks(report: &Report) -> Markup {
    html! {
        details open[report.ranks.len() <= 16] {
            summary { "Ranks" @if report.ranks.len() > MAX_ROWS { " (the first " (MAX_ROWS) ")" } }
            table {
                (heading(&[
                    "rank", "host", "computing", "communicating", "waiting", "kept others waiting",
                    "as origin", "as target", "end",
                ]))
                @for rank in report.ranks.iter().take(MAX_ROWS) {
                    tr {
                        td { (rank.rank) }
                        td { (rank.host) }
                        @for seconds in rank.split() { td { (units::time(seconds)) } }
                        td { (units::time(rank.kept_waiting_seconds)) }
                        td { (units::bytes(rank.as_origin.bytes)) }
                        td { (units::bytes(rank.as_target.bytes)) }
                        td {
                            (rank.ending)
                            @if let Some(routine) = &rank.waiting_in { " in " (routine) }
                        }
                    }
                }
            }
        }
    }
}
