//! `weft jobs`, `top` and `kill` on a job's private daemons, and the waits that they show.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;
use weft_tests::{Bed, Context, Finished, Program, Result, Route, Suite, ensure};

use super::ROUTES;

const STEPS: [&[&str]; 3] = [
    &["ranks 1-3 waiting for the lock table_locks+8 in shmem_set_lock (held by rank 0) for "],
    &["ranks 1-3 waiting for mutex 2 of rank 1 in ARMCI_Lock (held by rank 0) for "],
    &[
        "rank 1 waiting for flags >= 5 in shmem_long_wait_until for ",
        "rank 2 waiting for the array flags of length 3 in shmem_long_wait_until_any for ",
        "rank 3 waiting for 0x",
    ],
];

pub fn cases(suite: &mut Suite) {
    let program = suite.c_program("debugging/waits.c", &[]);
    let used = program.clone();
    let case = suite.test("shows_locks_and_words", move |bed| shows_locks_and_words(bed, &program));
    case.uses(&used).routes(ROUTES);
}

/// Runs a command as a user does who has not set `WEFT_SOCKET`. It sees other cases' jobs too.
fn weft(bed: &Bed, arguments: &[&str]) -> Result<Finished> {
    bed.run(bed.weft().env_remove("WEFT_SOCKET").args(arguments))
}

fn shows_locks_and_words(bed: &Bed, program: &Program) -> Result<()> {
    // The job's name tells it from those of other cases, and its folder is in no usual place.
    let (name, folder) = (format!("w{}{}", std::process::id(), bed.route as u8), bed.path("a b"));
    std::os::unix::fs::symlink(&program.words()?[0], bed.path(&name))?;
    std::fs::create_dir(&folder)?;
    let mut command = bed.weft_run(4, 2);
    let mut job =
        bed.spawn(command.arg(bed.path(&name)).env("TMPDIR", folder).stdin(Stdio::piped()))?;
    let mut input = job.stdin().context("a pipe")?;
    let listed = |arguments: &[&str]| {
        let all: Value = serde_json::from_str(&weft(bed, arguments)?.stdout).unwrap_or_default();
        let jobs = all["jobs"].as_array().into_iter().flatten();
        anyhow::Ok(jobs.filter(|job| job["program"] == *name).cloned().collect::<Vec<_>>())
    };
    let mut jobs = Vec::new();
    bed.until("the job in the list", || {
        jobs = listed(&["jobs", "--json"])?;
        Ok(jobs.iter().any(|job| job["state"] == "running" && job["local_ranks"] == 4))
    })?;
    ensure!(jobs.len() == 1, "{jobs:?}");
    let tag = jobs[0]["tag"].as_str().context("a tag")?;
    let rates = listed(&["top", "--json", "-n", "1", "-i", "100ms"])?;
    ensure!(rates.len() == 1 && rates[0]["tag"] == tag, "{rates:?}");
    ensure!(bed.route == Route::Node || rates[0]["links"][1].is_object(), "{rates:?}");

    for (step, lines) in STEPS.into_iter().enumerate() {
        if step > 0 {
            writeln!(input)?;
        }
        let mut shown = String::new();
        let waited = bed.until("the waits to show", || {
            shown = weft(bed, &["jobs", tag])?.succeeded()?.stdout;
            Ok(lines.iter().all(|line| shown.contains(line)))
        });
        waited.context(shown)?;
    }
    weft(bed, &["kill", tag, "--reason", "it hangs"])?.succeeded()?;
    job.wait()?.failed()?.has("it hangs").map(drop)
}
