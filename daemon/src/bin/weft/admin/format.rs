//! Tables and quantities for people.

use std::collections::HashMap;
use std::io::Write;
use std::time::SystemTime;

use nix::unistd::User;
use tabwriter::TabWriter;
use weft_proto::control::admin::{self, Counters};

/// Aligns lines whose cells are parted by tabs.
pub fn table(lines: impl IntoIterator<Item = String>) -> String {
    let mut writer = TabWriter::new(Vec::new());
    for line in lines {
        writeln!(writer, "{line}").expect("a vector takes any bytes");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into()
}

/// A table of `rows` under `heading`.
pub fn headed(heading: &str, rows: impl IntoIterator<Item = String>) -> String {
    table([heading.into()].into_iter().chain(rows))
}

/// The same after an empty line; nothing if it has no rows.
pub fn section(heading: &str, rows: impl IntoIterator<Item = String>) -> String {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_some() { format!("\n{}", headed(heading, rows)) } else { String::new() }
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB"])
}

pub fn count(count: u64) -> String {
    scaled(count, 1000.0, &["", " k", " M", " G", " T", " P"])
}

fn scaled(number: u64, step: f64, units: &[&str]) -> String {
    match ((number as f64).log(step) as usize).min(units.len() - 1) {
        0 => format!("{number}{}", units[0]),
        power => format!("{:.1}{}", number as f64 / step.powi(power as i32), units[power]),
    }
}

/// The cells for operations, bytes sent and bytes received.
pub fn load(counters: Option<Counters>) -> String {
    let Counters { operations, bytes_sent, bytes_received, .. } = counters.unwrap_or_default();
    format!("{}\t{}\t{}", count(operations), bytes(bytes_sent), bytes(bytes_received))
}

pub fn time(millis: u64) -> String {
    match millis / 1000 {
        0 => format!("{millis} ms"),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn since(unix_millis: u64) -> String {
    time(admin::unix_millis(SystemTime::now()).saturating_sub(unix_millis))
}

pub fn until(unix_millis: u64) -> String {
    time(unix_millis.saturating_sub(admin::unix_millis(SystemTime::now())))
}

/// Users' names, each looked up once.
#[derive(Default)]
pub struct Users(HashMap<u32, String>);

impl Users {
    pub fn name(&mut self, uid: u32) -> &str {
        self.0.entry(uid).or_insert_with(|| {
            User::from_uid(uid.into()).ok().flatten().map_or(uid.to_string(), |user| user.name)
        })
    }
}
