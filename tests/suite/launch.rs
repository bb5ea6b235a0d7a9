//! One binary under each of the launchers that clusters have.

use std::path::PathBuf;
use std::process::Command;

use weft_tests::{Bed, Daemon, Finished, Mpi, Program, Result, Route, Suite, repository};

type Script = Box<dyn Fn(&Bed, &Program) -> Result<()> + Send + Sync>;

pub fn cases(suite: &mut Suite) {
    let ring = suite.c_program("launch/ring.c", &[]);
    let mut test = |name: &str, script: Script| {
        let program = ring.clone();
        suite.test(name, move |bed| script(bed, &program)).routes(&[Route::TcpUring]);
    };
    for mpi in Mpi::ALL {
        test(mpi.name, Box::new(move |bed, ring| under_mpiexec(bed, mpi, ring)));
        test(&format!("beside_{}", mpi.name), Box::new(move |bed, _| beside_mpi(bed, mpi)));
    }
    test("slurm", Box::new(under_slurm));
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
    mpi.run(bed, &sockets, &ring, "init rank-1-exits")?.exited(3)?;
    for dead in 0..2 {
        let mut sockets = sockets.clone();
        sockets[dead] = bed.path("nobody.sock");
        mpi.run(bed, &sockets, &ring, "")?.failed()?.has("systemctl start weftd")?;
    }
    Ok(())
}

fn build_with_mpi(bed: &Bed, compiler: &str) -> Result<PathBuf> {
    let (source, program) = (repository("tests/c/launch/ring.c"), bed.path("ring-mpi"));
    let mut build = bed.weft();
    build.env("WEFT_CC", compiler).args(["cc", "-DWITH_MPI", "-o"]).args([&program, &source]);
    bed.run(&mut build)?.succeeded().and(Ok(program))
}

fn beside_mpi(bed: &Bed, mpi: Mpi) -> Result<()> {
    let (daemons, program) = (bed.cluster(2)?, build_with_mpi(bed, mpi.compiler)?);
    for steps in [
        "mpi-init init ring compare finalize mpi-finalize",
        "init mpi-init ring compare mpi-finalize finalize",
        "init ring finalize",
    ] {
        is_one_job(mpi.run(bed, &sockets(&daemons), &program, steps)?, 4)?;
    }
    let sockets = [daemons[0].socket.clone(), bed.path("nobody.sock")];
    let stranded = mpi.run(bed, &sockets, &program, "mpi-init init")?;
    stranded.failed()?.has("systemctl start weftd").map(drop)
}

fn under_slurm(bed: &Bed, ring: &Program) -> Result<()> {
    // The ranks reach it from Slurm's namespaces through the file system.
    let _daemon = bed.daemon(0, &[])?;
    let ring = path(ring)?;
    let mut script = bed.command(repository("tests/beds/isolated"));
    script.args([repository("tests/beds/slurm"), repository("tests/install/slurm"), ring]);
    bed.run(script.env("REPOSITORY", repository("")))?.succeeded().map(drop)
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
        ("PMI_FD=0 PMI_RANK=first PMI_SIZE=2", "PMI_RANK: invalid digit"),
        ("PMIX_RANK=0", "PMIx_Init"),
    ] {
        let mut command = bed.command("env");
        bed.run(command.args(variables.split(' ')).arg(path(ring)?))?.failed()?.has(message)?;
    }
    Ok(())
}
