//! Profiles: what they show for each API, and that they are written however a job starts and ends.

mod launchers;
mod planted;
mod synthetic;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use nix::sys::signal::Signal;
use serde_json::Value;
use weft_tests::{Bed, Finished, Program, Result, Route, Suite, ensure};

type Script = fn(&Bed, &Path) -> Result<()>;

pub fn cases(suite: &mut Suite) {
    planted::cases(suite);
    synthetic::cases(suite);
    let scenes = suite.c_program("profiling/scenes.c", &[]);
    launchers::cases(suite, &scenes);
    let linked_in = suite.c_program("profiling/scenes.c", &["-static-libweft"]);
    suite.test("a_static_link", move |bed| {
        let profile = play(bed, 2, &path(&linked_in)?, "none")?.1;
        for (routine, caller) in
            [("shmem_long_p", "<script>alert&puts"), ("shmem_finalize", "main")]
        {
            let sites = &profile.routine(routine)?["sites"];
            ensure!(sites[0]["function"] == caller, "{routine} has the sites {sites}");
        }
        Ok(())
    });
    let scripts: [(&str, Script, &[Route]); _] = [
        ("a_killed_rank", with_a_killed_rank, &[Route::Node, Route::TcpUring, Route::Verbs]),
        ("other_failures", with_other_failures, &[Route::Node]),
        ("a_hang", with_a_hang, &[Route::Node]),
        ("names_stay_text", with_hostile_names, &[Route::Node]),
        ("threads_and_many_sites", with_threads_and_many_sites, &[Route::Node]),
        ("timeline", with_a_timeline, &[Route::Node]),
        ("several_jobs_or_none", with_several_jobs_or_none, &[Route::Node]),
        ("bad_paths", with_bad_paths, &[Route::Node]),
    ];
    for (name, script, routes) in scripts {
        let program = scenes.clone();
        suite.test(name, move |bed| script(bed, &path(&program)?)).routes(routes).uses(&scenes);
    }
}

fn path(program: &Program) -> Result<PathBuf> {
    Ok(program.words()?.remove(0).into())
}

/// A page and its JSON.
struct Profile {
    page: String,
    data: Value,
}

impl Profile {
    fn read(bed: &Bed, stem: &str) -> Result<Self> {
        let read = |name: String| fs::read_to_string(bed.path(&name)).context(name);
        let data = serde_json::from_str(&read(format!("{stem}.json"))?)?;
        Ok(Self { page: read(format!("{stem}.html"))?, data })
    }

    fn routine(&self, name: &str) -> Result<&Value> {
        let routines = &self.data["routines"];
        let found = items(routines).iter().find(|routine| routine["name"] == name);
        found.with_context(|| format!("{name} is not among {routines}"))
    }

    /// Each of `ranks` has made the puts with which `scenes.c` starts.
    fn has_puts_of(&self, ranks: u64) -> Result<()> {
        let puts = self.routine("shmem_long_p")?;
        ensure!(puts["calls"] == 100 * ranks && puts["bytes"] == 800 * ranks, "{puts}");
        Ok(())
    }

    fn has_lost(&self, rank: usize) -> Result<()> {
        ensure!(self.data["ranks"][rank]["ending"] == "lost", "{}", self.data["ranks"]);
        ensure!(self.data["failure"].is_object() && self.page.contains("Failed job"));
        Ok(())
    }
}

fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

/// The folders in which ranks count.
fn leftovers(bed: &Bed) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(bed.path(""))?.flatten().map(|entry| entry.path());
    Ok(paths.filter(|it| it.extension().is_some_and(|it| it == "ranks" || it == "jobs")).collect())
}

/// `weft run` that writes `job.html`, still without a program.
fn profiled(bed: &Bed, ranks: u32) -> Command {
    let mut command = bed.weft_run(ranks, ranks.min(2));
    command.current_dir(bed.path("")).args(["--profile", "job.html"]);
    command
}

fn play(bed: &Bed, ranks: u32, scenes: &Path, scene: &str) -> Result<(Finished, Profile)> {
    let job = bed.run(profiled(bed, ranks).arg(scenes).args(scene.split(' ')))?;
    ensure!(leftovers(bed)?.is_empty(), "the ranks' files are left");
    Ok((job.has("Wrote job.html")?, Profile::read(bed, "job")?))
}

fn with_a_killed_rank(bed: &Bed, scenes: &Path) -> Result<()> {
    let (job, profile) = play(bed, 3, scenes, "kill 2")?;
    job.exited(137)?.has("Failed job: ")?;
    profile.has_puts_of(3).and(profile.has_lost(2))
}

fn with_other_failures(bed: &Bed, scenes: &Path) -> Result<()> {
    let (job, profile) = play(bed, 1, scenes, "crash")?;
    job.exited(139)?;
    profile.has_puts_of(1).and(profile.has_lost(0))?;
    let (job, profile) = play(bed, 2, scenes, "exit 1")?;
    job.exited(3)?;
    ensure!(profile.data["failure"]["status"] == 3, "{}", profile.data["failure"]);
    profile.has_puts_of(2)
}

/// The page of a job that still runs, and then that of a `weft run` which is killed.
fn with_a_hang(bed: &Bed, scenes: &Path) -> Result<()> {
    let job = bed.spawn(profiled(bed, 2).arg(scenes).args(["hang", "1"]))?;
    job.await_output("hanging")?;
    let jobs = leftovers(bed)?.pop().context("the job has no folder")?;
    let folder = fs::read_dir(jobs)?.next().context("the job has no folder")??.path();
    bed.until("rank 0 waits in its last barrier", || {
        bed.run(bed.weft().arg("profile").arg(&folder).arg(bed.path("now.html")))?.succeeded()?;
        let profile = Profile::read(bed, "now")?;
        let has_entered = profile.routine("shmem_barrier_all")?["calls"] == 5;
        Ok(has_entered && profile.data["ranks"][0]["waiting_in"] == "shmem_barrier_all")
    })?;
    job.signal(Signal::SIGKILL)?;
    bed.until("the page is written", || Ok(leftovers(bed)?.is_empty()))?;
    let profile = Profile::read(bed, "job")?;
    profile.has_puts_of(2).and(profile.has_lost(1))
}

fn with_hostile_names(bed: &Bed, scenes: &Path) -> Result<()> {
    let program = bed.path("<img src=x onerror=\"y\">\x1b[2J\n&");
    fs::copy(scenes, &program)?;
    let (job, Profile { page, .. }) = play(bed, 2, &program, "none")?;
    job.succeeded()?.lacks("\x1b")?.has(r"\u{1b}[2J\n&")?;
    ensure!(!["<img", "<script", "\x1b"].iter().any(|text| page.contains(text)));
    ensure!(page.contains("&lt;img src=x") && page.contains("in &lt;script&gt;alert&amp;puts"));
    Ok(())
}

fn with_threads_and_many_sites(bed: &Bed, scenes: &Path) -> Result<()> {
    play(bed, 2, scenes, "threads")?.1.has_puts_of(2 * 21)?;
    // There are more sites than a thread has room for, and no call is lost.
    let (job, profile) = play(bed, 1, scenes, "many-sites")?;
    for name in ["shmem_fence", "shmem_quiet"] {
        ensure!(profile.routine(name)?["calls"] == 1000, "{}", profile.routine(name)?);
    }
    ensure!(profile.routine("shmem_finalize")?["calls"] == 1);
    job.succeeded().map(drop)
}

fn with_a_timeline(bed: &Bed, scenes: &Path) -> Result<()> {
    let events_of = |arguments: &[&str]| -> Result<Vec<Value>> {
        let job = bed.run(profiled(bed, 2).arg("--timeline").arg(scenes).args(arguments))?;
        job.succeeded()?.has("job.trace.json")?;
        let trace: Value = serde_json::from_slice(&fs::read(bed.path("job.trace.json"))?)?;
        Ok(items(&trace["traceEvents"]).iter().filter(|it| it["ph"] == "X").cloned().collect())
    };
    let events = events_of(&["none"])?;
    let is_put = |it: &&Value| it["name"] == "shmem_long_p" && it["pid"] == 1;
    let puts: Vec<_> = events.iter().filter(is_put).collect();
    ensure!(puts.len() == 100, "rank 0 has {} puts", puts.len());
    ensure!(puts.iter().all(|put| put["args"]["bytes"] == 8 && put["args"]["target"] == 1));
    let end = |event: &Value| number(&event["ts"]) + number(&event["dur"]);
    ensure!(puts.windows(2).all(|pair| end(pair[0]) <= number(&pair[1]["ts"]) + 1e-3));

    // One rank makes more calls than its half of the timeline holds.
    let events = events_of(&["many-calls", "0"])?;
    let kept = events.iter().filter(is_put).count();
    ensure!((62_000..=125_000).contains(&kept), "{kept} puts are kept");
    Profile::read(bed, "job")?.has_puts_of(2 + 2000)
}

fn with_several_jobs_or_none(bed: &Bed, scenes: &Path) -> Result<()> {
    let script = r#""$0" run -n 2 "$1" none && "$0" run -n 3 "$1" none"#;
    let mut command = profiled(bed, 1);
    command.args(["sh", "-c", script]).arg(weft_tests::built("weft")).arg(scenes);
    bed.run(&mut command)?.succeeded()?;
    Profile::read(bed, "job")?.has_puts_of(2)?;
    Profile::read(bed, "job.2")?.has_puts_of(3)?;

    bed.run(profiled(bed, 1).arg("true"))?.succeeded()?.has("has not started Weft")?;
    ensure!(leftovers(bed)?.is_empty(), "the ranks' files are left");
    Profile::read(bed, "job")?.has_puts_of(2)?;
    bed.run(bed.weft_run(1, 1).arg(scenes).arg("none"))?.succeeded()?.lacks("profile").map(drop)
}

fn with_bad_paths(bed: &Bed, scenes: &Path) -> Result<()> {
    let _daemon = bed.daemon(0, &[])?;
    fs::create_dir(bed.path("folder.html"))?;
    fs::write(bed.path("input"), "precious")?;
    for (page, cause) in [
        ("nowhere/job.html", "No such file"),
        ("folder.html", "Is a directory"),
        ("input/job.html", "Not a directory"),
        ("input", "must end in .html"),
    ] {
        let page = bed.path(page);
        let run = bed.run(bed.weft_run(1, 1).arg("--profile").arg(&page).args(["echo", "ran"]))?;
        ensure!(run.exited(1)?.has(cause)?.stdout.is_empty(), "the program was started");
        bed.run(bed.command(scenes).arg("none").env("WEFT_PROFILE", page))?
            .exited(1)?
            .has(cause)?;
    }
    ensure!(fs::read(bed.path("input"))? == b"precious");
    bed.run(bed.weft_run(1, 1).args(["--timeline", "true"]))?.exited(1)?.has("needs --profile")?;

    // What the job has counted is kept if its page turns out to be unwritable.
    fs::create_dir(bed.path("job.json"))?;
    bed.run(profiled(bed, 2).arg(scenes).arg("none"))?.exited(1)?.has("can try again")?;
    let jobs = leftovers(bed)?.pop().context("the ranks' files are gone")?;
    let job = fs::read_dir(jobs)?.next().context("the job's folder is gone")??.path();
    bed.run(bed.weft().arg("profile").arg(job).arg(bed.path("again.html")))?.succeeded()?;
    Profile::read(bed, "again")?.has_puts_of(2)
}
