//! `WEFT_PROFILE` under launchers that know nothing of it.

use std::path::Path;

use anyhow::Context;
use weft_tests::{Bed, Mpi, Program, Result, Route, Suite, built, ensure, repository};

use super::{Profile, leftovers, path};

pub fn cases(suite: &mut Suite, scenes: &Program) {
    for mpi in Mpi::tested() {
        let scenes = scenes.clone();
        let script = move |bed: &Bed| under_mpiexec(bed, mpi, &path(&scenes)?);
        suite.test(&format!("under_{}", mpi.name), script).routes(&[Route::TcpUring]);
    }
    let program = scenes.clone();
    suite.test("under_slurm", move |bed| under_srun(bed, &path(&program)?));
    let program = scenes.clone();
    suite.test("without_the_command", move |bed| without_the_command(bed, &path(&program)?));
}

fn under_mpiexec(bed: &Bed, mpi: Mpi, scenes: &Path) -> Result<()> {
    let daemons = bed.cluster(2)?;
    let sockets: Vec<_> = daemons.iter().map(|daemon| daemon.socket.clone()).collect();
    let mut launcher = mpi.launcher(bed);
    launcher.env("WEFT_PROFILE", bed.path("good.html"));
    let job = Mpi::run_under(launcher, bed, &sockets, scenes, "none")?;
    job.succeeded()?.has("weft: profile of")?.lacks("Failed")?;
    Profile::read(bed, "good")?.has_puts_of(4)?;

    let mut launcher = mpi.launcher(bed);
    launcher.env("WEFT_PROFILE", bed.path("bad.html"));
    Mpi::run_under(launcher, bed, &sockets, scenes, "kill 0")?.failed()?;
    bed.until("the writer has cleared up", || Ok(leftovers(bed)?.is_empty()))?;
    let profile = Profile::read(bed, "bad")?;
    profile.has_puts_of(4).and(profile.has_lost(0))
}

fn under_srun(bed: &Bed, scenes: &Path) -> Result<()> {
    let _daemon = bed.daemon(0, &[])?;
    let steps = r#"WEFT_PROFILE=$1/good.html srun -n 3 --mpi=pmix "$0" none &&
                   ! WEFT_PROFILE=$1/bad.html srun -n 3 --mpi=pmi2 "$0" kill 0"#;
    let mut script = bed.command(repository("tests/beds/isolated"));
    script.arg(repository("tests/beds/slurm")).args(["sh", "-c", steps]).arg(scenes);
    bed.run(script.arg(bed.path("")))?.succeeded()?.has("weft: profile of")?;
    Profile::read(bed, "good")?.has_puts_of(3)?;
    let profile = Profile::read(bed, "bad")?;
    profile.has_puts_of(3).and(profile.has_lost(0))
}

/// As in a container that has only the library.
fn without_the_command(bed: &Bed, scenes: &Path) -> Result<()> {
    let (_daemon, library) = (bed.daemon(0, &[])?, bed.path("libweft.so.1"));
    std::fs::copy(built("libweft.so"), &library)?;
    let mut rank = bed.command(scenes);
    rank.env("LD_PRELOAD", library).env("PATH", bed.path(""));
    let job = bed.run(rank.env("WEFT_PROFILE", bed.path("job.html")).arg("none"))?;
    job.succeeded()?.has("make the profile with: weft profile")?;
    let folder = leftovers(bed)?.pop().context("the rank has left nothing")?;
    let made = bed.run(bed.weft().arg("profile").arg(&folder).arg(bed.path("job.html")))?;
    ensure!(made.succeeded()?.stdout.contains("shmem_") && folder.exists());
    Profile::read(bed, "job")?.has_puts_of(1)
}
