//! The Soft-RoCE guest. It boots once, runs this executable on all the chosen verbs cases, and
//! reports each on a line of its output. The cases of a device profile run in a child process.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use crate::profile::{self, Profile, TRAITS_VARIABLE};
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

/// The host's side.
pub(crate) struct Guest {
    runs: Vec<Run>,
    /// Boots when the first result is wanted.
    machine: Mutex<Option<Result<Machine>>>,
}

struct Machine {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    failures: HashMap<String, Option<String>>,
}

impl Guest {
    pub(crate) fn new(runs: Vec<Run>) -> Self {
        Self { runs, machine: Mutex::default() }
    }

    /// Waits for the result of one of the cases.
    pub(crate) fn result(&self, run: Run) -> Result<()> {
        run.case.build()?;
        let mut machine = self.machine.lock().expect("no holder panics");
        match machine.get_or_insert_with(|| self.boot()) {
            Ok(machine) => machine.result(&run.name()),
            Err(error) => bail!("{error:#}"),
        }
    }

    /// Waits until it has powered off.
    pub(crate) fn finish(&self) {
        if let Some(Ok(machine)) = &mut *self.machine.lock().expect("no holder panics") {
            machine.output.by_ref().for_each(drop);
            let _ = machine.process.wait();
        }
    }

    fn boot(&self) -> Result<Machine> {
        profile::build_library()?;
        let runs: Vec<_> = self.runs.iter().filter(|run| run.case.build().is_ok()).collect();
        let limit = BOOT + runs.iter().map(|run| run.case.timeout).sum();
        let mut process = Command::new(repository("tests/beds/rxe-guest"))
            .env("RXE_GUEST_TIMEOUT", limit.as_secs().to_string())
            .arg(std::env::current_exe()?)
            .arg(GUEST_FLAG)
            .args(runs.into_iter().map(Run::name))
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start tests/beds/rxe-guest")?;
        let output = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        Ok(Machine { process, output, failures: HashMap::new() })
    }
}

impl Machine {
    fn result(&mut self, name: &str) -> Result<()> {
        loop {
            if let Some(failure) = self.failures.remove(name) {
                return failure.map_or(Ok(()), |failure| Err(anyhow!(failure)));
            }
            let Some(line) = self.output.next().transpose()? else {
                let status = self.process.wait()?;
                bail!("the guest stopped early ({status}); scripts/install-packages sets it up");
            };
            if let Some(report) = line.strip_prefix(REPORT) {
                let (name, failure) = serde_json::from_str(report)?;
                self.failures.insert(name, failure);
            } else if !line.is_empty() {
                println!("{line}");
            }
        }
    }
}
