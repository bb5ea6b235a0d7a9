//! A Soft-RoCE guest. It boots once, runs this executable on the verbs cases that it is given, and
//! reports each on a line of its output. The cases of a device profile run in a child process.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use crate::profile::{Profile, TRAITS_VARIABLE};
use crate::{Case, Route, emulate_nic, repository, runner};

/// Makes the test executable run the cases that the other arguments name, and report them.
pub(crate) const GUEST_FLAG: &str = "--in-guest";
/// Sets a report apart from what else is printed.
const REPORT: &str = "weft-test-report ";
/// The time to fetch a kernel and boot it, on a loaded machine.
const BOOT: Duration = Duration::from_secs(300);

pub(crate) fn is_inside() -> bool {
    std::env::args_os().nth(1).is_some_and(|flag| flag == GUEST_FLAG)
}

/// A case on one route and, on verbs, perhaps under a device profile.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub(crate) case: &'static Case,
    pub(crate) route: Route,
    pub(crate) profile: Option<Profile>,
}

impl Run {
    /// `AREA::CASE::ROUTE`, or `AREA::CASE::verbs@PROFILE`.
    pub(crate) fn name(&self) -> String {
        let profile = self.profile.map(|it| format!("@{}", it.name)).unwrap_or_default();
        format!("{}::{}{profile}", self.case.name, self.route.name())
    }

    fn in_guest(cases: &'static [Case], name: &str) -> Result<Self> {
        let (case, suffix) = name.rsplit_once("::").context("a test's name ends in its route")?;
        let on_verbs = |it: &&Case| it.name == case && it.routes.contains(&Route::Verbs);
        let case = cases.iter().find(on_verbs).with_context(|| format!("there is no {name}"))?;
        let profile = suffix.split_once('@').map(|(_, name)| Profile::named(name)).transpose()?;
        Ok(Self { case, route: Route::Verbs, profile })
    }
}

/// The guest's side.
pub(crate) fn serve(cases: &'static [Case], names: &[String]) -> Result<ExitCode> {
    let runs = names.iter().map(|name| Run::in_guest(cases, name)).collect::<Result<Vec<_>>>()?;
    let is_preloaded = std::env::var_os(TRAITS_VARIABLE).is_some();
    for group in runs.chunk_by(|a, b| a.profile == b.profile) {
        if let Some(profile) = group[0].profile.filter(|_| !is_preloaded) {
            let mut child = Command::new(std::env::current_exe()?);
            child.arg(GUEST_FLAG).args(group.iter().map(Run::name));
            // The host misses the reports of a child that fails.
            emulate_nic(&mut child, profile.traits).status()?;
            continue;
        }
        for run in group {
            let failure = runner::run(run.case, run.route).err().map(|error| format!("{error:#}"));
            println!("\n{REPORT}{}", serde_json::json!([run.name(), failure]));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// What the guest says of one case: its name, and why it failed.
type Report = (String, Option<String>);

/// The host's side. The guest runs beside the host's cases, since both spend much time waiting.
pub(crate) struct Guest {
    reports: Mutex<Reports>,
    watcher: Mutex<Option<JoinHandle<()>>>,
}

struct Reports {
    /// An error is the last thing to come.
    coming: Receiver<Result<Report>>,
    failures: HashMap<String, Option<String>>,
    end: Option<String>,
}

impl Guest {
    /// Boots it, unless there is nothing to run.
    pub(crate) fn start(runs: Vec<Run>) -> Self {
        let (sender, coming) = mpsc::channel();
        let watcher = (!runs.is_empty()).then(|| {
            std::thread::spawn(move || {
                let Err(end) = watch(&runs, &sender);
                let _ = sender.send(Err(end));
            })
        });
        let reports = Reports { coming, failures: HashMap::new(), end: None };
        Self { reports: Mutex::new(reports), watcher: Mutex::new(watcher) }
    }

    /// Waits for the result of one of the cases.
    pub(crate) fn result(&self, run: Run) -> Result<()> {
        run.case.build()?;
        let reports = &mut *self.reports.lock().expect("no holder panics");
        loop {
            if let Some(failure) = reports.failures.remove(&run.name()) {
                return failure.map_or(Ok(()), |failure| Err(anyhow!(failure)));
            }
            if let Some(end) = &reports.end {
                bail!("{end}");
            }
            match reports.coming.recv()? {
                Ok((name, failure)) => _ = reports.failures.insert(name, failure),
                Err(end) => reports.end = Some(format!("{end:#}")),
            }
        }
    }

    /// Waits until it has powered off.
    pub(crate) fn finish(&self) {
        if let Some(watcher) = self.watcher.lock().expect("no holder panics").take() {
            watcher.join().expect("it does not panic");
        }
    }
}

/// Boots the guest and passes its reports on. The error says why no more will come.
fn watch(runs: &[Run], reports: &Sender<Result<Report>>) -> Result<Infallible> {
    let runs: Vec<_> = runs.iter().filter(|run| run.case.build().is_ok()).collect();
    let limit = BOOT + runs.iter().map(|run| run.case.timeout).sum();
    let mut process = Command::new(repository("tests/beds/rxe-guest"))
        .env("RXE_GUEST_TIMEOUT", limit.as_secs().to_string())
        .arg(std::env::current_exe()?)
        .arg(GUEST_FLAG)
        .args(runs.into_iter().map(Run::name))
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start tests/beds/rxe-guest")?;
    for line in BufReader::new(process.stdout.take().expect("it is piped")).lines() {
        let line = line?;
        if let Some(report) = line.strip_prefix(REPORT) {
            reports.send(Ok(serde_json::from_str(report)?))?;
        } else if !line.is_empty() {
            println!("{line}");
        }
    }
    let status = process.wait()?;
    bail!("the guest stopped early ({status}); scripts/install-packages sets it up")
}
