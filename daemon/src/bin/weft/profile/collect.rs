//! Profiling under `weft run`, which outlives its ranks and so writes the page itself.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use weft_proto::profile::{FOLDER_VARIABLE, PAGE_VARIABLE, TIMELINE_VARIABLE};

#[derive(clap::Args)]
#[group(skip)]
pub struct Request {
    /// Write a page that shows where the job's time went, and FILE.json [env: WEFT_PROFILE]
    #[arg(long, value_name = "FILE.html")]
    profile: Option<PathBuf>,
    /// With a profile, write a timeline for Perfetto to FILE.trace.json [env: WEFT_PROFILE_TIMELINE]
    #[arg(long)]
    timeline: bool,
}

impl Request {
    /// Profiles the jobs that `run` starts, if the user has asked for that, and returns its status.
    ///
    /// # Safety
    /// The process must have no other thread, since this sets variables for its children.
    pub unsafe fn around(&self, run: impl FnOnce() -> Result<u8>) -> Result<u8> {
        // SAFETY: no other thread reads the environment.
        let set = |name, value: &OsStr| unsafe { std::env::set_var(name, value) };
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let inherited = variable(PAGE_VARIABLE).map(PathBuf::from);
        if self.timeline {
            let is_profiled = self.profile.is_some() || inherited.is_some();
            ensure!(is_profiled, "--timeline needs --profile FILE.html");
            set(TIMELINE_VARIABLE, "1".as_ref());
        }
        // An outer `weft run` collects its script's jobs.
        let inherited = inherited.filter(|_| variable(FOLDER_VARIABLE).is_none());
        let Some(page) = self.profile.clone().or(inherited) else { return run() };
        super::check(&page)?;
        let absolute = std::path::absolute(&page)?;
        let folder = absolute.with_extension(format!("{:08x}.jobs", getrandom::u32()?));
        fs::create_dir(&folder).with_context(|| format!("cannot write the profile {page:?}"))?;
        set(PAGE_VARIABLE, absolute.as_ref());
        set(FOLDER_VARIABLE, folder.as_ref());
        let status = run();
        let written = write_each(&folder, &page, matches!(status, Ok(0)));
        // It stays if it holds a job whose page could not be written.
        let _ = fs::remove_dir(&folder);
        match written {
            Ok(()) => status,
            Err(error) => {
                eprintln!("weft run: {error:#}");
                status.map(|status| status.max(1))
            }
        }
    }
}

/// A script may have run several jobs. The second gets `FILE.2.html`, and so on.
fn write_each(folder: &Path, page: &Path, has_succeeded: bool) -> Result<()> {
    let (over, mut jobs) = (SystemTime::now(), Vec::new());
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {folder:?}"))? {
        let job = entry?.path();
        let started = super::files::headers(&job)?.iter().map(|header| header.started).min();
        match started {
            Some(started) => jobs.push((started, job)),
            None => fs::remove_dir_all(job)?,
        }
    }
    if jobs.is_empty() {
        let cause = match has_succeeded {
            true => "the program has not started Weft, or has a library of release 0.1",
            false => "the job has not started",
        };
        eprintln!("weft run: there is no profile, since {cause}");
    }
    jobs.sort();
    let written = jobs.iter().enumerate().map(|(index, (_, job))| {
        let numbered = page.with_extension(format!("{}.html", index + 1));
        super::write_and_clear(job, if index == 0 { page } else { &numbered }, over)
    });
    // One job's failure must not cost the others their pages.
    written.fold(Ok(()), Result::and)
}
