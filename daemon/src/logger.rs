//! The daemon's log, on standard error.

use std::io::Write;
use std::time::Instant;

use log::{Level, LevelFilter, Log, Metadata, Record};

struct Logger {
    /// The journal stamps lines itself, and reads their priority from a prefix.
    journal: bool,
}

/// Starts the log. [`log::set_max_level`] changes its level later.
pub fn start(level: LevelFilter) {
    let logger = Logger { journal: std::env::var_os("JOURNAL_STREAM").is_some() };
    if log::set_logger(Box::leak(Box::new(logger))).is_ok() {
        log::set_max_level(level);
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("weft")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let line = if self.journal {
            let priority = match record.level() {
                Level::Error => 3,
                Level::Warn => 4,
                Level::Info => 6,
                Level::Debug | Level::Trace => 7,
            };
            format!("<{priority}>{}\n", record.args())
        } else {
            let now = humantime::format_rfc3339_millis(std::time::SystemTime::now());
            format!("{now} weftd {}: {}\n", record.level(), record.args())
        };
        // A log that cannot be written is no reason to stop serving.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    fn flush(&self) {}
}

/// Bounds the lines that others can make the daemon write.
#[derive(Default)]
pub struct Throttle {
    second: Option<Instant>,
    lines: u32,
}

impl Throttle {
    const LINES_PER_SECOND: u32 = 50;

    /// Whether one more line may be written now.
    pub fn admit(&mut self) -> bool {
        if self.second.is_none_or(|began| began.elapsed().as_secs() > 0) {
            *self = Self { second: Some(Instant::now()), lines: 0 };
        }
        self.lines = self.lines.saturating_add(1);
        self.lines <= Self::LINES_PER_SECOND
    }
}
