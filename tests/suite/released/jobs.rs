//! Jobs of a release's programs, with its libraries and daemons mixed with today's.

use std::path::PathBuf;

use weft_tests::{Bed, Context, Program, Release, Result, Route, Suite, built, repository};

use Build::{New, Old};

#[derive(Clone, Copy, Debug)]
enum Build {
    Old,
    New,
}

/// A name, the daemon of each node, and the library of each rank. The first node is the job's home.
type Mix = (&'static str, [Build; 2], [Build; 4]);

const MIXES: &[Mix] = &[
    ("old_library", [New, New], [Old; 4]),
    ("new_library", [New, New], [New; 4]),
    ("old_daemon", [Old, Old], [New; 4]),
    ("old_home", [Old, New], [New; 4]),
    ("old_peer", [New, Old], [New; 4]),
    // A node's first rank leads its collectives, so each library has that part.
    ("both_libraries", [New, New], [Old, New, New, Old]),
    ("both_libraries_new_first", [New, New], [New, Old, Old, New]),
    ("both_of_everything", [Old, New], [New, Old, Old, New]),
];

/// The release's own tests of each API. They are too slow for the guest.
const OWN_TESTS: &[(&str, &str)] = &[
    ("shmem", "shmem/families.c"),
    ("gasnet", "gasnet/main.c"),
    ("armci", "armci/contention.c"),
    ("armci_groups", "armci/groups.c"),
];

pub fn cases(suite: &mut Suite, release: &'static Release) {
    let short = Program::released_source(release, repository("tests/c/released/three_apis.c"));
    let mut programs = vec![("three_apis", short, Route::ALL)];
    for (name, source) in OWN_TESTS {
        let program = Program::released_source(release, release.source("tests/c").join(source));
        programs.push((name, program, &[Route::Node, Route::TcpUring]));
    }
    for &mix @ (name, ..) in MIXES {
        for (api, program, routes) in &programs {
            let mut routes = routes.to_vec();
            routes
                .retain(|&route| route != Route::Node || !matches!(name, "old_home" | "old_peer"));
            let started = program.clone();
            let script = move |bed: &Bed, release: &Release| run(bed, release, mix, &started);
            let case = super::case(suite, release, &format!("{name}::{api}"), script);
            case.uses(program).routes(&routes).timeout(300);
        }
    }
}

fn run(bed: &Bed, release: &Release, mix: Mix, program: &Program) -> Result<()> {
    let (_, daemons, libraries) = mix;
    let file = |build: Build, name: &str| -> PathBuf {
        match build {
            Old => release.built(name),
            New => built(name),
        }
    };
    let nodes = if bed.route == Route::Node { 1 } else { daemons.len() };
    let daemon = |node: usize| bed.daemon_from(&file(daemons[node], "weftd"), node, &[]);
    let daemons = (0..nodes).map(daemon).collect::<Result<Vec<_>>>()?;
    let mut ranks = Vec::new();
    for (mut rank, build) in
        bed.ranks(&daemons, program, libraries.len())?.into_iter().zip(libraries)
    {
        ranks.push(bed.spawn(rank.env("LD_LIBRARY_PATH", file(build, "")))?);
    }
    for (rank, process) in ranks.into_iter().enumerate() {
        let outcome = process.wait().and_then(|finished| finished.succeeded());
        outcome.with_context(|| format!("rank {rank} of {libraries:?}"))?;
    }
    Ok(())
}
