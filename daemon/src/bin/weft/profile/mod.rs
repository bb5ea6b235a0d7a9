//! `weft profile`: from the files that a job's ranks have left to the page, the JSON and the summary.

mod collect;
mod files;
mod follow;
mod lateness;
mod page;
mod plots;
mod report;
mod routines;
mod summary;
mod symbols;
mod timeline;
mod traffic;
mod units;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

pub use collect::Request;
use report::Report;

#[derive(clap::Args)]
pub struct Options {
    /// Detach, wait until standard input closes and the ranks have ended, and remove the folder
    #[arg(long, hide = true)]
    follow: bool,
    /// What a job has left beside its page, named like FILE.0123abcd.ranks
    folder: PathBuf,
    /// The page to write
    #[arg(value_name = "FILE.html")]
    page: PathBuf,
}

pub fn main(Options { follow, folder, page }: &Options) -> Result<()> {
    check(page)?;
    match follow {
        true => follow::run(folder, page)?,
        false => print!("{}", write(folder, page, None)?),
    }
    Ok(())
}

fn check(page: &Path) -> Result<()> {
    weft_proto::profile::check_page(page)
        .with_context(|| format!("cannot write the profile {page:?}"))
}

/// Writes the profile of the job in `folder`, and returns its summary. `over` is when the last rank
/// was seen to go, if anybody has watched.
fn write(folder: &Path, page: &Path, over: Option<SystemTime>) -> Result<String> {
    let (report, timeline) = Report::read(folder, over)?;
    let (json, trace) = (page.with_extension("json"), page.with_extension("trace.json"));
    let save = |path: &Path, bytes: &[u8]| {
        fs::write(path, bytes).with_context(|| format!("cannot write {path:?}"))
    };
    let name = |path: &Path| files::shown(path.file_name().unwrap_or_default());
    let mut companions = name(&json);
    save(&json, &serde_json::to_vec(&report)?)?;
    if let Some(timeline) = timeline {
        save(&trace, &timeline)?;
        companions += &format!(" and {}", name(&trace));
    }
    save(page, page::render(&report, &companions)?.as_bytes())?;
    Ok(summary::render(&report, page, &companions))
}

/// As [`write`], for a job that has just ended. Its folder goes, unless it is still needed.
fn write_and_clear(folder: &Path, page: &Path, over: SystemTime) -> Result<()> {
    let summary = write(folder, page, Some(over)).with_context(|| {
        format!("no profile was written, but `weft profile {folder:?} FILE.html` can try again")
    })?;
    // A launcher may have closed the stream, and the page matters more.
    let _ = std::io::stderr().write_all(summary.as_bytes());
    fs::remove_dir_all(folder).with_context(|| format!("cannot remove {folder:?}"))
}
