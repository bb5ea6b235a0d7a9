//! Reloads beside a release that cannot reload.

use std::fs;
use std::os::unix::fs::symlink;

use weft_tests::{Bed, Process, Program, Release, Result, Route, Suite, built, repository};

use crate::faults::witness::{PATIENT, Witness};
use crate::survival::{reload, weft};

pub fn cases(suite: &mut Suite, release: &'static Release) {
    super::case(suite, release, "reloads_beside_its_daemon", beside_its_daemon)
        .routes(Route::NETWORK);
    let program = Program::released_source(release, repository("tests/c/released/three_apis.c"));
    let started = program.clone();
    let script = move |bed: &Bed, release: &Release| under_its_library(bed, release, &started);
    super::case(suite, release, "reloads_under_its_library", script)
        .uses(&program)
        .routes(Route::ALL)
        .timeout(300);
}

fn beside_its_daemon(bed: &Bed, release: &Release) -> Result<()> {
    let installed = bed.path("weftd");
    symlink(built("weftd"), &installed)?;
    let daemons = [
        bed.daemon_from(&installed, 0, PATIENT)?,
        bed.daemon_from(&release.built("weftd"), 1, PATIENT)?,
    ];
    let soak = Witness::start(bed, &daemons)?;
    let refused = |node: usize, cause| {
        bed.run(&mut weft(bed, &daemons[node], &["reload"]))?.exited(1)?.has(cause)
    };
    refused(1, "too old to reload, and goes on serving")?;
    if bed.route == Route::Verbs {
        refused(0, "a daemon that is too old to connect again")?;
    } else {
        reload(bed, &daemons[0])?;
        fs::remove_file(&installed)?;
        symlink(release.built("weftd"), &installed)?;
        refused(0, "one too old to reload")?;
    }
    soak.testify()
}

fn under_its_library(bed: &Bed, release: &Release, program: &Program) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let mut ranks = bed.ranks(&daemons, program, 4)?;
    let start = |rank: &mut std::process::Command| {
        bed.spawn(rank.env("LD_LIBRARY_PATH", release.built("")))
    };
    let ranks = ranks.iter_mut().map(start).collect::<Result<Vec<_>>>()?;
    for daemon in
        daemons.iter().cycle().take_while(|_| ranks.iter().any(Process::is_running)).take(20)
    {
        reload(bed, daemon)?;
    }
    ranks.into_iter().try_for_each(|rank| rank.wait()?.succeeded().map(drop))
}
