//! The Soft-RoCE guest. It boots once, runs this executable on all the chosen verbs cases, and
//! reports each on a line of its output.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use crate::{Case, Route, repository, runner};

/// Makes the test executable run the cases that the other arguments name, and report them.
pub(crate) const GUEST_FLAG: &str = "--in-guest";
/// Sets a report apart from what else is printed.
const REPORT: &str = "weft-test-report ";
/// The time to fetch a kernel and boot it, on a loaded machine.
const BOOT: Duration = Duration::from_secs(300);

pub(crate) fn is_inside() -> bool {
    std::env::args_os().nth(1).is_some_and(|flag| flag == GUEST_FLAG)
}

/// The guest's side.
pub(crate) fn serve(cases: impl Iterator<Item = &'static Case>) -> ExitCode {
    for case in cases {
        let failure = runner::run(case, Route::Verbs).err().map(|error| format!("{error:#}"));
        println!("\n{REPORT}{}", serde_json::json!([case.name, failure]));
    }
    ExitCode::SUCCESS
}

/// The host's side.
pub(crate) struct Guest {
    cases: Vec<&'static Case>,
    /// Boots when the first result is wanted.
    machine: Mutex<Option<Result<Machine>>>,
}

struct Machine {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    failures: HashMap<String, Option<String>>,
}

impl Guest {
    pub(crate) fn new(cases: Vec<&'static Case>) -> Self {
        Self { cases, machine: Mutex::default() }
    }

    /// Waits for the result of one of the cases.
    pub(crate) fn result(&self, case: &Case) -> Result<()> {
        case.build()?;
        let mut machine = self.machine.lock().expect("no holder panics");
        match machine.get_or_insert_with(|| self.boot()) {
            Ok(machine) => machine.result(&case.name),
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
        let cases: Vec<_> = self.cases.iter().filter(|case| case.build().is_ok()).collect();
        let limit = BOOT + cases.iter().map(|case| case.timeout).sum();
        let mut process = Command::new(repository("tests/beds/rxe-guest"))
            .env("RXE_GUEST_TIMEOUT", limit.as_secs().to_string())
            .arg(std::env::current_exe()?)
            .arg(GUEST_FLAG)
            .args(cases.iter().map(|case| &case.name))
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
