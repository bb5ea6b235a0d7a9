//! The test executable's `main`: the runner on the host, the runner in the guest, or a rank.

use std::process::{Command, ExitCode};
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;
use libtest_mimic::{Arguments, Trial};

use crate::guest::{self, GUEST_FLAG, Guest, Run};
use crate::profile::{self, Profile};
use crate::program::FUNCTION_FLAG;
use crate::{Bed, Case, Route, Suite, built, repository};

/// Limits a run to the routes that it lists, with commas between them.
const ROUTES_VARIABLE: &str = "ROUTES";
/// How long past its deadline a case has to say what it was waiting for.
const LAST_WORDS: Duration = Duration::from_secs(10);

/// An area's name, and the function that declares its cases.
pub type Area = (&'static str, fn(&mut Suite));

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    arguments: Arguments,
    /// A test runs if any filter matches it
    more_filters: Vec<String>,
}

/// Does what the command line asks.
pub fn main(areas: &[Area]) -> ExitCode {
    let mut suite = Suite::default();
    for (name, declare) in areas {
        suite.area = name;
        declare(&mut suite);
    }
    let suite: &'static Suite = Box::leak(Box::new(suite));
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match &arguments[..] {
        [flag, name, ..] if flag == FUNCTION_FLAG => {
            suite.functions[name]().map(|()| ExitCode::SUCCESS)
        }
        [flag, names @ ..] if flag == GUEST_FLAG => guest::serve(&suite.cases, names),
        _ => run_all(suite),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run_all(suite: &'static Suite) -> Result<ExitCode> {
    let Options { arguments, more_filters } = Options::parse();
    let mut runs = Vec::new();
    for route in chosen_routes()? {
        let cases = suite.cases.iter().filter(|case| case.routes.contains(&route));
        let with_profiles = match route {
            Route::Verbs => Profile::runs(&cases.collect::<Vec<_>>())?,
            _ => cases.map(|case| (case, None)).collect(),
        };
        runs.extend(with_profiles.into_iter().map(|(case, profile)| Run { case, route, profile }));
    }
    let with_filter = |filter| Arguments { filter, ..arguments.clone() };
    let mut choices = vec![arguments.clone()];
    choices.extend(more_filters.into_iter().map(Some).map(with_filter));
    runs.retain(|run| {
        let trial = Trial::test(run.name(), || Ok(()));
        choices.iter().any(|choice| !choice.is_filtered_out(&trial))
    });
    if !arguments.list && !runs.is_empty() {
        build_product()?;
    }

    let in_guest = runs.iter().copied().filter(|run| run.route == Route::Verbs && !arguments.list);
    let (plain, profiled): (Vec<_>, Vec<_>) = in_guest.partition(|run| run.profile.is_none());
    if !plain.is_empty() || !profiled.is_empty() {
        profile::build_library()?;
    }
    // The first guest takes longest. The second boots when the host's cases have freed a core.
    runs.sort_by_key(|run| (run.route == Route::Verbs, run.profile.is_none()));
    let first: &Guest = Box::leak(Box::new(Guest::start(plain)));
    let second: &OnceLock<Guest> = Box::leak(Box::default());
    let profiled: &[Run] = profiled.leak();
    let trial = |it @ Run { case, route, profile }| {
        Trial::test(it.name(), move || {
            let result = match (route, profile) {
                (Route::Verbs, None) => first.result(it),
                (Route::Verbs, _) => {
                    second.get_or_init(|| Guest::start(profiled.into())).result(it)
                }
                _ => run(case, route),
            };
            result.map_err(|error| format!("{error:#}").into())
        })
    };
    let conclusion = libtest_mimic::run(&with_filter(None), runs.into_iter().map(trial).collect());
    second.get().into_iter().chain([first]).for_each(Guest::finish);
    Ok(conclusion.exit_code())
}

fn chosen_routes() -> Result<Vec<Route>> {
    let Ok(names) = std::env::var(ROUTES_VARIABLE) else { return Ok(Route::ALL.into()) };
    let find = |name: &str| {
        let route = Route::ALL.iter().find(|route| route.name().eq_ignore_ascii_case(name.trim()));
        route.copied().ok_or_else(|| anyhow!("{ROUTES_VARIABLE}: there is no route {name:?}"))
    };
    names.split(',').map(find).collect()
}

/// `cargo test` builds neither libweft.so nor another package's executables.
fn build_product() -> Result<()> {
    let Some(cargo) = std::env::var_os("CARGO") else { return Ok(()) };
    let mut build = Command::new(cargo);
    build.args(["build", "--quiet"]).current_dir(repository(""));
    if built("").ends_with("release") {
        build.arg("--release");
    }
    // Build scripts that watch what cargo sets for a test would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|own| text.starts_with(own)) {
            build.env_remove(&name);
        }
    }
    ensure!(build.status().context("cannot run cargo")?.success(), "Weft does not build");
    Ok(())
}

/// Runs a case on a thread of its own, which is abandoned if it hangs.
pub(crate) fn run(case: &'static Case, route: Route) -> Result<()> {
    case.build()?;
    let bed = Bed::new(case, route)?;
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().name(case.name.clone()).spawn(move || {
        let result = case.run(&bed);
        drop(bed);
        sender.send(result)
    })?;
    match receiver.recv_timeout(case.timeout + LAST_WORDS) {
        Ok(result) => result,
        Err(RecvTimeoutError::Timeout) => bail!("timed out after {} s", case.timeout.as_secs()),
        Err(RecvTimeoutError::Disconnected) => bail!("the case panicked"),
    }
}
