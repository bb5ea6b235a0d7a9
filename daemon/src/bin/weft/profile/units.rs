//! Quantities for people.

pub use crate::admin::format::{bytes, count};

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// Three significant digits.
pub fn time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    match units.into_iter().find(|&(unit, _)| seconds >= unit) {
        Some((unit, name)) => {
            let decimals = 2usize.saturating_sub((seconds / unit).log10() as usize);
            format!("{:.decimals$} {name}", seconds / unit)
        }
        None if seconds == 0.0 => "0".into(),
        None => format!("{:.0} ns", seconds * 1e9),
    }
}

/// A round value of an axis, which decimal prefixes keep round.
pub fn tick(value: f64, unit: &str) -> String {
    let prefixes = [
        (1e15, "P"),
        (1e12, "T"),
        (1e9, "G"),
        (1e6, "M"),
        (1e3, "k"),
        (1.0, ""),
        (1e-3, "m"),
        (1e-6, "µ"),
    ];
    match prefixes.into_iter().find(|&(scale, _)| value >= scale * 0.999) {
        // Seconds take no large prefix, and nothing else has fractions.
        Some((1e3.., _)) if unit == "s" => format!("{value} s"),
        Some((..1.0, _)) if unit != "s" => String::new(),
        Some((scale, prefix)) => {
            format!("{} {prefix}{unit}", (value / scale * 100.0).round() / 100.0)
        }
        None => "0".into(),
    }
}

pub fn percent(share: f64) -> String {
    let percent = if share.is_finite() { 100.0 * share } else { 0.0 };
    format!("{percent:.*}%", usize::from(percent < 9.95))
}

pub fn ranks(count: usize) -> String {
    format!("{count} rank{}", if count == 1 { "" } else { "s" })
}
