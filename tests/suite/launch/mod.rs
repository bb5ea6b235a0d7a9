//! One binary under each of the launchers that clusters have.

mod beside_mpi;
mod own_daemons;

use std::path::{Path, PathBuf};
use std::process::Command;

use weft_tests::{Bed, Daemon, Finished, Mpi, Program, Result, Route, Suite, repository};

type Script = Box<dyn Fn(&Bed, &Program) -> Result<()> + Send + Sync>;

pub fn cases(suite: &mut Suite) {
    beside_mpi::cases(suite);
    own_daemons::cases(suite);
    let ring = suite.c_program("launch/ring.c", &[]);
    let mut test = |name: &str, script: Script| {
        let program = ring.clone();
        suite.test(name, move |bed| script(bed, &program)).routes(&[Route::TcpUring]);
    };
    for mpi in Mpi::tested() {
        test(
            &format!("under_{}", mpi.name),
            Box::new(move |bed, ring| under_mpiexec(bed, mpi, ring)),
        );
    }
    test("slurm", Box::new(under_srun));
    test("unknown_launchers", Box::new(under_unknown_launchers));
    test("no_pmix_library", Box::new(without_the_pmix_library));
    test("containers", Box::new(in_containers));
    test("own_ticket", Box::new(from_its_own_ticket));
    test("bad_environment", Box::new(in_a_bad_environment));
}

fn sockets(daemons: &[Daemon]) -> Vec<PathBuf> {
    daemons.iter().map(|daemon| daemon.socket.clone()).collect()
}

fn path(program: &Program) -> Result<PathBuf> {
    Ok(program.words()?.remove(0).into())
}

fn is_one_job(job: Finished, size: usize) -> Result<()> {
    let each = |job: Finished, rank| job.has(&format!("rank {rank} of {size}\n"));
    (0..size).try_fold(job.succeeded()?, each).map(drop)
}

fn under_mpiexec(bed: &Bed, mpi: Mpi, ring: &Program) -> Result<()> {
    let (daemons, ring) = (bed.cluster(2)?, path(ring)?);
    let sockets = sockets(&daemons);
    is_one_job(mpi.run(bed, &sockets, &ring, "")?, 4)?;
    mpi.run(bed, &sockets, &ring, "init rank-1-exits-3")?.exited(3)?;
    // The other ranks skip their exit handlers, and the launcher must not take that for a failure.
    let ended = mpi.run(bed, &sockets, &ring, "init rank-1-exits-0")?.succeeded()?;
    (0..4).try_fold(ended, |job, rank| job.has(&format!("rank {rank} was here")))?;

    let mut launcher = mpi.launcher(bed);
    if mpi.is_open_mpi() {
        // What a step of `srun --mpi=pmi2` leaves behind.
        launcher.envs([("PMI_FD", "200"), ("PMI_RANK", "0"), ("PMI_SIZE", "1")]);
    } else {
        launcher.env("PMIX_RANK", "0").args(mpi.has_pmi_port().then_some("-pmi-port"));
    }
    is_one_job(Mpi::run_under(launcher, bed, &sockets, &ring, "")?, 4)?;
    for dead in 0..2 {
        let mut sockets = sockets.clone();
        sockets[dead] = bed.path("nobody.sock");
        mpi.run(bed, &sockets, &ring, "")?.failed()?.has("systemctl start weftd")?;
    }
    Ok(())
}

fn under_srun(bed: &Bed, ring: &Program) -> Result<()> {
    let _daemon = bed.daemon(0, &[])?;
    under_slurm(bed, &[repository("tests/install/slurm"), path(ring)?])
}

/// Runs a command beside Slurm. Its ranks reach the case's daemon through the file system.
fn under_slurm(bed: &Bed, command: &[PathBuf]) -> Result<()> {
    let mut script = bed.command(repository("tests/beds/isolated"));
    script.arg(repository("tests/beds/slurm")).args(command);
    bed.run(script.env("REPOSITORY", repository("")))?.succeeded().map(drop)
}

/// Each rank has namespaces of its own, and sees its daemon's folder at another path.
fn in_containers(bed: &Bed, ring: &Program) -> Result<()> {
    let (daemons, unshare) = (bed.cluster(2)?, Path::new("unshare"));
    let enter = "mount -t tmpfs shm /dev/shm && mount -t tmpfs run /run && mkdir /run/weft\n\
                 mount --bind ${WEFT_SOCKET%/*} /run/weft && exec env -u WEFT_SOCKET $1";
    std::fs::write(bed.path("enter"), enter)?;
    let arguments = format!(
        "--map-root-user --net --ipc --uts --pid --fork --mount-proc sh {} {}",
        bed.path("enter").display(),
        path(ring)?.display()
    );
    is_one_job(Mpi::ALL[0].run(bed, &sockets(&daemons), unshare, &arguments)?, 4)
}

fn run_with(bed: &Bed, variables: &str, ring: &Program) -> Result<Finished> {
    bed.run(bed.command("env").args(variables.split(' ')).arg(path(ring)?))
}

fn under_unknown_launchers(bed: &Bed, ring: &Program) -> Result<()> {
    let _daemon = bed.daemon(0, &[])?;
    for (variables, name) in [
        ("PALS_RANKID=0 PMI_RANK=0 PMI_SIZE=2", "PALS"),
        ("PALS_RANKID=0 PALS_LOCAL_SIZE=4", "PALS"),
        ("PALS_RANKID=1 PALS_LOCAL_SIZE=1", "PALS"),
        ("PMI_RANK=0 PMI_SIZE=2", "neither PMI_FD nor PMI_PORT"),
        ("JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=6", "jsrun"),
        ("FLUX_TASK_RANK=0 FLUX_JOB_SIZE=2 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2", "Flux"),
        ("ALPS_APP_PE=3", "aprun"),
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2", "mpirun"),
        ("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2", "mpirun_rsh"),
    ] {
        run_with(bed, variables, ring)?.failed()?.has(&format!("{name} has started several"))?;
    }
    // One process, and a batch script.
    for variables in ["PALS_RANKID=0 PMI_RANK=0 PMI_SIZE=1", "SLURM_PROCID=0 SLURM_NTASKS=8"] {
        is_one_job(run_with(bed, variables, ring)?, 1)?;
    }
    // The way out that the message names.
    let mut alone = bed.weft();
    alone.envs([("PMI_RANK", "1"), ("PMI_SIZE", "2")]).arg("run").arg(path(ring)?);
    is_one_job(bed.run(&mut alone)?, 1)
}

fn without_the_pmix_library(bed: &Bed, ring: &Program) -> Result<()> {
    std::fs::write(bed.path("libpmix.so.2"), "")?;
    let variables = format!("PMIX_RANK=0 LD_LIBRARY_PATH={}", bed.path("").display());
    let refused = run_with(bed, &variables, ring)?.failed()?;
    refused.has("the package libpmix2")?.has("built-in PMIx has none").map(drop)
}

/// Rank 0 prints a ticket, and this test carries it to rank 1.
fn from_its_own_ticket(bed: &Bed, ring: &Program) -> Result<()> {
    let (daemons, ring) = (bed.cluster(2)?, path(ring)?);
    let rank = |rank: usize, ticket: &str| -> Command {
        let mut command = bed.command(&ring);
        command.env("WEFT_SOCKET", &daemons[rank].socket).env("TICKET", ticket);
        command.args([&format!("join-as-{rank}"), "init", "ring", "finalize"]);
        command
    };
    let first = bed.spawn(&mut rank(0, ""))?;
    let ticket = first.await_output("\n")?;
    bed.run(&mut rank(1, "nonsense"))?.failed()?.has("32 hexadecimal digits")?;
    bed.run(&mut rank(1, &ticket))?.succeeded()?.has("rank 1 of 2")?;
    first.wait()?.succeeded()?.has("rank 0 of 2").map(drop)
}

fn in_a_bad_environment(bed: &Bed, ring: &Program) -> Result<()> {
    for (variables, message) in [
        ("WEFT_TICKET=7", "WEFT_TICKET: a ticket is"),
        ("PMI_FD=0 PMI_RANK=0 PMI_SIZE=2", "PMI_FD: ENOTSOCK"),
        ("PMI_FD=200 PMI_RANK=0 PMI_SIZE=2", "left over from an outer launcher"),
        ("PMI_FD=first PMI_RANK=0 PMI_SIZE=2", "PMI_FD: invalid digit"),
        ("PMI_PORT=nowhere PMI_ID=0", "PMI_PORT=nowhere: invalid socket address"),
        ("PMI_PORT=nowhere", "PMI_ID: environment variable not found"),
        ("PMIX_RANK=0", "PMIx_Init"),
    ] {
        run_with(bed, variables, ring)?.failed()?.has(message)?;
    }
    Ok(())
}
