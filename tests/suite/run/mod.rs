//! `weft run`.

mod attached;
mod binding;
mod ending;
mod options;
mod streams;

use std::fs;

use weft_tests::{Bed, Finished, Result, Route, Suite, built, ensure};

pub fn cases(suite: &mut Suite) {
    attached::cases(suite);
    binding::cases(suite);
    ending::cases(suite);
    options::cases(suite);
    streams::cases(suite);
    suite.test("places_ranks_in_blocks", places_ranks_in_blocks).routes(&[Route::TcpUring]);
    suite.test("uses_the_daemon_that_answers", uses_the_daemon_that_answers);
    suite.test("takes_the_spellings_of_oshrun", takes_the_spellings_of_oshrun);
    suite.test("refuses_bad_requests", refuses_bad_requests);
    suite
        .test("names_the_fabric_that_it_chose", |bed| {
            let job = bed.run(bed.weft().args(["run", "-n", "2", "--nodes", "2", "true"]))?;
            let expected = if bed.route == Route::Verbs { "over verbs" } else { "2 nodes over " };
            job.succeeded()?.has(expected).map(drop)
        })
        .routes(&[Route::Node, Route::Verbs]);
    suite.test("copes_with_a_long_temporary_path", |bed| {
        let long = bed.path(&"x".repeat(120));
        fs::create_dir(&long)?;
        bed.run(bed.weft_run(2, 1).env("TMPDIR", long).arg("true"))?.succeeded().map(drop)
    });
}

/// Runs a shell script as each rank.
fn shell(bed: &Bed, ranks: u32, script: &str) -> Result<Finished> {
    bed.run(bed.weft_run(ranks, 2).args(["sh", "-c", script]))
}

fn sorted_lines(job: &Finished) -> Vec<&str> {
    let mut lines: Vec<_> = job.stdout.lines().collect();
    lines.sort_unstable();
    lines
}

fn places_ranks_in_blocks(bed: &Bed) -> Result<()> {
    let script = "echo $WEFT_RANK $WEFT_SIZE $WEFT_SOCKET $(grep Cpus_allowed: /proc/self/status)";
    let mut job = bed.weft_run(5, 2);
    let job = bed.run(job.args(["--bind-to", "none", "sh", "-c", script]))?.succeeded()?;
    let rows: Vec<Vec<_>> =
        sorted_lines(&job).iter().map(|line| line.split(' ').collect()).collect();
    ensure!(rows.len() == 5, "{job}");
    for (rank, row) in rows.iter().enumerate() {
        let leader = &rows[if rank < 3 { 0 } else { 3 }];
        ensure!(row[..2] == [&rank.to_string(), "5"] && row[2..] == leader[2..], "{job}");
    }
    ensure!(rows[0][2] != rows[3][2], "the nodes share a daemon: {job}");
    let one_core = std::thread::available_parallelism()?.get() == 1;
    ensure!(one_core || rows[0][4] != rows[3][4], "the nodes share their cores: {job}");
    Ok(())
}

fn uses_the_daemon_that_answers(bed: &Bed) -> Result<()> {
    let run = || bed.run(bed.weft().args(["run", "-n", "2", "printenv", "WEFT_SOCKET"]));
    let named = bed.path("weftd.sock").display().to_string();
    let private = run()?.succeeded()?.has("using a private one")?;
    ensure!(!private.stdout.contains(&named), "{private}");
    let _daemon = bed.daemon(0, &[])?;
    let shared = run()?.succeeded()?.lacks("private")?;
    ensure!(sorted_lines(&shared) == [&named, &named], "{shared}");
    Ok(())
}

fn takes_the_spellings_of_oshrun(bed: &Bed) -> Result<()> {
    std::os::unix::fs::symlink(built("weft"), bed.path("oshrun"))?;
    let arguments = ["--nodes", "1", "-np", "2", "echo", "-np", "--help", "--", "-n"];
    let job = bed.run(bed.command(bed.path("oshrun")).args(arguments))?.succeeded()?;
    ensure!(job.stdout == "-np --help -- -n\n".repeat(2), "{job}");
    Ok(())
}

fn refuses_bad_requests(bed: &Bed) -> Result<()> {
    for (arguments, status, message) in [
        ("-n 2", 2, "PROGRAM"),
        ("-n 0 true", 2, "1..=4096"),
        ("-n 2 --fabric tcp true", 2, "--nodes"),
        ("-n 2 --nodes 3 true", 1, "a rank for each node"),
        ("-n 2 /no/program", 127, "cannot start /no/program"),
        ("-n 2 /dev/null", 126, "Permission denied"),
    ] {
        bed.run(bed.weft().arg("run").args(arguments.split(' ')))?.exited(status)?.has(message)?;
    }
    Ok(())
}
