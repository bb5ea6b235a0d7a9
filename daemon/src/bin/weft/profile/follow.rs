//! Profiling under other launchers, where rank 0 starts this process to write the page.
//!
//! It leaves the rank's session and blocks signals, so that it survives a launcher which kills the
//! job. Standard input closes when rank 0 leaves or dies, and that rank waits until this exits.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use nix::unistd::{self, ForkResult};
use weft_proto::profile::WRITER_MARK;

use super::files;

/// How long to wait for one more rank of a failed job, in which some will never end.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// The same for a job that has finished, whose ranks have only to flush their files.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn run(folder: &Path, page: &Path) -> Result<()> {
    let mark = folder.join(WRITER_MARK);
    fs::write(&mark, "").with_context(|| format!("cannot write {mark:?}"))?;
    SigSet::all().thread_block()?;
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { .. } = unsafe { unistd::fork() }.context("cannot fork")? {
        return Ok(());
    }
    unistd::setsid()?;
    close_inherited();
    // However the stream ends, rank 0 has gone.
    let _ = io::stdin().read_to_end(&mut Vec::new());
    let over = SystemTime::now();
    let written = await_ranks(folder).and_then(|()| super::write_and_clear(folder, page, over));
    let _ = fs::remove_file(mark);
    written
}

/// A launcher would take its open connection to rank 0 for a sign of life.
fn close_inherited() {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor now.
        unsafe { nix::libc::close(descriptor) };
    }
}

/// Waits until every rank that has a file has ended, or none has for a while.
fn await_ranks(folder: &Path) -> Result<()> {
    let headers = files::headers(folder)?;
    let has_finished =
        headers.iter().any(|it| it.rank == 0 && it.ended > 0 && it.is_cut_short == 0);
    let patience = if has_finished { PATIENCE } else { PATIENCE_AFTER_FAILURE };
    let mut running: BTreeSet<_> =
        headers.iter().filter(|it| it.ended == 0).map(|it| folder.join(it.file_name())).collect();
    let mut last_news = Instant::now();
    while !running.is_empty() && last_news.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(20));
        let before = running.len();
        running.retain(|path| files::header(path).is_some_and(|header| header.ended == 0));
        if running.len() < before {
            last_news = Instant::now();
        }
    }
    Ok(())
}
