//! A release's `weft` command on today's daemon, and its command lines on today's executables.

use std::path::Path;

use serde_json::Value;
use weft_tests::{Bed, Finished, Release, Result, Route, Suite, built, ensure};

use super::case;

/// How clap refuses a flag that it does not know.
const UNKNOWN: &str = "unexpected argument";

pub fn cases(suite: &mut Suite, release: &'static Release) {
    case(suite, release, "flags", flags_are_accepted);
    case(suite, release, "settings", settings_are_accepted);
    case(suite, release, "old_admin_commands", |bed, release| {
        administers(bed, &release.built("weft"), &built("weftd"))
    })
    .routes(&[Route::TcpUring]);
    case(suite, release, "new_admin_commands", |bed, release| {
        administers(bed, &built("weft"), &release.built("weftd"))
    })
    .routes(&[Route::TcpUring]);
    case(suite, release, "old_launcher", |bed, release| {
        launches(bed, &release.built("weft"), &built("weftd"))
    });
    case(suite, release, "new_launcher", |bed, release| {
        launches(bed, &built("weft"), &release.built("weftd"))
    });
}

fn help(bed: &Bed, executable: &Path, words: &[&str]) -> Result<Finished> {
    bed.run(bed.command(executable).args(words).arg("--help"))
}

/// The flags that a help text lists, such as `-n` and `--count`.
fn flags_in(help: &str) -> impl Iterator<Item = &str> {
    let is_flag = |word: &&str| word.starts_with('-');
    let flags = help.lines().flat_map(move |line| line.split_whitespace().take_while(is_flag));
    flags.map(|flag| flag.trim_end_matches(',')).filter(|flag| flag.len() > 1)
}

fn flags_are_accepted(bed: &Bed, release: &Release) -> Result<()> {
    let overview = help(bed, &release.built("weft"), &[])?.succeeded()?.stdout;
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    let subcommands = listed.map_while(|line| line.split_whitespace().next());
    // These hand their arguments on, and have no flags.
    let subcommands = subcommands.filter(|name| !["cc", "c++", "help"].contains(name));
    let mut commands = vec![("weftd", vec![]), ("weft", vec![])];
    commands.extend(subcommands.map(|name| ("weft", vec![name])));
    ensure!(commands.len() > 10, "too few commands in:\n{overview}");

    for (name, words) in commands {
        // With `--help` behind it, a flag is parsed and nothing is done.
        let with_flag = |flag| help(bed, &built(name), &[&words[..], &[flag]].concat());
        help(bed, &built(name), &words)?.succeeded()?;
        with_flag("--no-such-flag")?.has(UNKNOWN)?;
        let old = help(bed, &release.built(name), &words)?.succeeded()?.stdout;
        for flag in flags_in(&old) {
            with_flag(flag)?.lacks(UNKNOWN)?;
        }
    }
    Ok(())
}

/// The daemon takes the release's defaults as values, and reads its variables. The unit tests of
/// the settings read its configuration file.
fn settings_are_accepted(bed: &Bed, release: &Release) -> Result<()> {
    let old = help(bed, &release.built("weftd"), &[])?.succeeded()?.stdout;
    let mut check = bed.command(built("weftd"));
    check.args(["--check", "--private"]);
    let mut flag = "";
    for line in old.lines() {
        flag = flags_in(line).last().unwrap_or(flag);
        let note = |opening: &str| line.split_once(opening)?.1.split([']', '=']).next();
        if let Some(default) = note("[default: ").filter(|_| flag != "--config") {
            check.args([flag, default]);
        }
        if let Some(variable) = note("[env: ") {
            help(bed, &built("weftd"), &[])?.has(&format!("[env: {variable}="))?;
        }
    }
    ensure!(check.get_args().len() > 20, "too few defaults in:\n{old}");
    bed.run(&mut check)?.succeeded().map(drop)
}

/// `weft run` starts `weft bench`, which is a Rust client that checks its data.
fn launches(bed: &Bed, weft: &Path, weftd: &Path) -> Result<()> {
    let _daemon = bed.daemon_from(weftd, 0, &[])?;
    let mut job = bed.command(weft);
    job.args(["run", "-n", "2"]).arg(weft).args(["bench", "--time", "1ms"]);
    bed.run(&mut job)?.succeeded()?.has("sum_1m")?.lacks("private").map(drop)
}

fn administers(bed: &Bed, weft: &Path, weftd: &Path) -> Result<()> {
    let _daemon = bed.daemon_from(weftd, 0, &[])?;
    let run = |words: &[&str]| bed.run(bed.command(weft).args(words))?.succeeded();
    let json = |words: &[&str]| -> Result<Value> { Ok(serde_json::from_str(&run(words)?.stdout)?) };

    let mut job = bed.command(weft);
    job.args(["run", "-n", "2"]).arg(weft).args(["bench", "--time", "1h", "barrier"]);
    let job = bed.spawn(&mut job)?;
    bed.until("the job to run", || Ok(run(&["jobs"])?.stdout.contains("running")))?;
    let jobs = json(&["jobs", "--json"])?;
    let number = jobs["jobs"][0]["id"].to_string();
    run(&["status"])?.has("tcp")?;
    run(&["jobs", &number])?.has("running")?;
    run(&["top", "--interval", "100ms", "--count", "1"])?.has("JOB")?;
    // What the doctor finds depends on the machine, and so does its exit status.
    bed.run(bed.command(weft).arg("doctor"))?.has("tcp")?.lacks("no daemon")?;

    run(&["drain"])?;
    run(&["status"])?.has("draining")?;
    run(&["drain", "--resume"])?;
    run(&["status"])?.lacks("draining")?;
    run(&["kill", "--reason", "seen enough", &number])?;
    job.wait()?.failed()?.has("seen enough").map(drop)
}
