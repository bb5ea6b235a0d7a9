//! The daemon's log, on standard error.
//!
//! A thread of its own writes it, so a reader that stalls loses lines and holds up nothing else.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::{Duration, Instant};

use log::{Level, LevelFilter, Log, Metadata, Record};

/// How many lines wait for a slow reader.
const BACKLOG: usize = 4096;
/// How long a flush waits for the reader.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

/// The lines that found the backlog full, and have not been reported yet.
static LOST: AtomicU64 = AtomicU64::new(0);

struct Logger {
    /// The journal stamps lines itself, and reads their priority from a prefix.
    journal: bool,
    /// Each line, and whoever waits until it has been written.
    lines: SyncSender<(String, Option<Sender<()>>)>,
}

/// Starts the log. [`log::set_max_level`] changes its level later.
pub fn start(level: Option<Level>) -> io::Result<()> {
    let journal = std::env::var_os("JOURNAL_STREAM").is_some();
    let (lines, backlog) = mpsc::sync_channel(BACKLOG);
    let logger = Logger { journal, lines };
    std::thread::Builder::new().name("log".into()).spawn(move || {
        for (mut text, _waiter) in backlog {
            if let lines @ 1.. = LOST.swap(0, Relaxed) {
                let news =
                    format_args!("{lines} lines of the log are lost: its reader fell behind");
                text += &line(journal, Level::Warn, &news);
            }
            // A log that cannot be written is no reason to stop serving.
            let _ = io::stderr().write_all(text.as_bytes());
        }
    })?;
    log::set_max_level(level.map_or(LevelFilter::Off, |level| level.to_level_filter()));
    log::set_boxed_logger(Box::new(logger)).map_err(io::Error::other)
}

fn line(journal: bool, level: Level, text: &std::fmt::Arguments) -> String {
    if journal {
        let priority = match level {
            Level::Error => 3,
            Level::Warn => 4,
            Level::Info => 6,
            Level::Debug | Level::Trace => 7,
        };
        format!("<{priority}>{text}\n")
    } else {
        let now = humantime::format_rfc3339_millis(std::time::SystemTime::now());
        format!("{now} weftd {level}: {text}\n")
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("weft")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let text = line(self.journal, record.level(), record.args());
            if self.lines.try_send((text, None)).is_err() {
                LOST.fetch_add(1, Relaxed);
            }
        }
    }

    fn flush(&self) {
        let (waiter, written) = mpsc::channel();
        if self.lines.try_send((String::new(), Some(waiter))).is_ok() {
            let _ = written.recv_timeout(FLUSH_PATIENCE);
        }
    }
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
