//! Programs that use MPI too, in every order, with MPI linked or loaded later.

use std::fs;
use std::path::PathBuf;

use weft_tests::{Bed, Mpi, Result, Route, Suite, repository};

use super::{is_one_job, sockets, under_slurm};

const MPI_AROUND: &str = "mpi-init init compare finalize mpi-finalize";
const MPI_WITHIN: &str = "init mpi-init compare mpi-finalize finalize";
/// The interfaces share the code that joins, so one of them goes through the rarer orders.
const ORDERS: [(&str, &str); 10] = [
    ("shmem", MPI_AROUND),
    ("shmem", MPI_WITHIN),
    ("shmem", "mpi-init init compare mpi-finalize finalize"),
    ("shmem", "init mpi-init compare finalize mpi-finalize"),
    ("shmem", "init finalize mpi-init compare mpi-finalize"),
    ("shmem", "init finalize"),
    ("gasnet", MPI_AROUND),
    ("gasnet", MPI_WITHIN),
    ("armci", MPI_AROUND),
    ("armci", MPI_WITHIN),
];

pub fn cases(suite: &mut Suite) {
    for mpi in Mpi::tested() {
        let mut test = |name: &str, script: fn(&Bed, Mpi) -> Result<()>| {
            let case = suite.test(&format!("{name}_{}", mpi.name), move |bed| script(bed, mpi));
            case.routes(&[Route::TcpUring]).timeout(240);
        };
        test("linked_with", |bed, mpi| in_every_order(bed, mpi, true));
        test("loading", |bed, mpi| in_every_order(bed, mpi, false));
        test("srun_with", started_by_slurm);
        test("mistakes_with", names_mistakes);
        test("weft_run_with", started_by_weft_run);
    }
}

/// Returns the program, and its first argument.
fn build(bed: &Bed, mpi: Mpi, linked: bool) -> Result<(PathBuf, String)> {
    let (steps, program) = (bed.path("steps.so"), bed.path(&format!("linked-{linked}")));
    let mut library = bed.command(mpi.compiler);
    library.args(["-shared", "-fPIC", "-o"]).arg(&steps);
    bed.run(library.arg(repository("tests/c/launch/mpi_steps.c")))?.succeeded()?;
    let mut build = bed.weft();
    build.args(["cc", "-o"]).arg(&program).arg(repository("tests/c/launch/beside_mpi.c"));
    build.args(["-ldl", "-rdynamic", "-Wl,--no-as-needed,--allow-shlib-undefined"]);
    bed.run(build.args(linked.then_some(&steps)))?.succeeded()?;
    Ok((program, steps.display().to_string()))
}

fn in_every_order(bed: &Bed, mpi: Mpi, linked: bool) -> Result<()> {
    let (daemons, (program, library)) = (bed.cluster(2)?, build(bed, mpi, linked)?);
    let sockets = sockets(&daemons);
    for (interface, steps) in ORDERS {
        let arguments = format!("{library} {interface} {steps}");
        is_one_job(mpi.run(bed, &sockets, &program, &arguments)?, 4)?;
    }
    if mpi.has_pmi_port() {
        for steps in [MPI_AROUND, MPI_WITHIN] {
            let (mut launcher, arguments) = (mpi.launcher(bed), format!("{library} shmem {steps}"));
            launcher.arg("-pmi-port");
            is_one_job(Mpi::run_under(launcher, bed, &sockets, &program, &arguments)?, 4)?;
        }
    }
    Ok(())
}

fn started_by_slurm(bed: &Bed, mpi: Mpi) -> Result<()> {
    let _daemon = bed.daemon(0, &[])?;
    let plugin = if mpi.is_open_mpi() { "pmix" } else { "pmi2" };
    let mut script = String::from(
        "export UCX_TLS=sm,self OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader\n\
         ranks() { ranks=$(\"$@\"); [ $(echo \"$ranks\" | grep -c 'rank . of 2') = 2 ]; }\n",
    );
    for linked in [true, false] {
        let (program, library) = build(bed, mpi, linked)?;
        for steps in [MPI_AROUND, MPI_WITHIN] {
            let program = program.display();
            script +=
                &format!("ranks srun -n 2 --mpi={plugin} {program} {library} shmem {steps}\n");
        }
    }
    fs::write(bed.path("script"), script)?;
    under_slurm(bed, &["sh".into(), "-ex".into(), bed.path("script")])
}

fn started_by_weft_run(bed: &Bed, mpi: Mpi) -> Result<()> {
    let ((program, library), launcher) = (build(bed, mpi, true)?, mpi.launcher(bed));
    let run = |options: &str, steps: &str| {
        let mut job = bed.weft();
        job.arg("run").args(options.split_whitespace()).arg(launcher.get_program());
        job.args(launcher.get_args()).args(["-n", "4"]).arg(&program).args([&library, "armci"]);
        bed.run(job.args(steps.split(' ')))
    };
    is_one_job(run("", "mpi-init init nodes finalize mpi-finalize")?, 4)?;
    let spread = run("--nodes 2 --fabric tcp", "init mpi-init nodes mpi-finalize finalize")?;
    is_one_job(spread.has("on 2 nodes")?, 4)?;
    run("", "mpi-init init misuse")?.failed()?.has("ARMCI_Fence: there is no rank 4 among 4")?;
    run("-n 4", MPI_AROUND)?.failed()?.has("give -n to mpiexec")?;

    let mut unrelated = bed.weft_run(2, 1);
    unrelated.envs([("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_btl", "self"), ("UCX_TLS", "self")]);
    unrelated.env("OMPI_MCA_ess_singleton_isolated", "1").arg(&program).args([&library, "armci"]);
    let refused = bed.run(unrelated.args(MPI_AROUND.split(' ')))?.failed()?.lacks("rank 0 of")?;
    refused.has("start it with `weft run mpiexec -n 2 PROGRAM`").map(drop)
}

fn names_mistakes(bed: &Bed, mpi: Mpi) -> Result<()> {
    let (daemon, (program, library)) = (bed.daemon(0, &[])?, build(bed, mpi, true)?);
    let arguments = |steps| format!("{library} shmem {steps}");
    let sockets = [daemon.socket.clone(), bed.path("nobody.sock")];
    let stranded = mpi.run(bed, &sockets, &program, &arguments("mpi-init init"))?;
    stranded.failed()?.has("systemctl start weftd")?;
    if mpi.is_open_mpi() {
        // Under MPICH's launcher, each of its processes is a world by itself.
        let mut foreign = Mpi::ALL[0].launcher(bed);
        foreign.env("OMPI_MCA_pml", "ob1").env("OMPI_MCA_btl", "self");
        foreign.env("OMPI_MCA_ess_singleton_isolated", "1");
        let apart = Mpi::run_under(foreign, bed, &sockets[..1], &program, &arguments(MPI_AROUND))?;
        apart.failed()?.lacks("rank 0 of 1")?.has("(PMI_SIZE=2), but MPI_COMM_WORLD has one")?;
    } else {
        let late =
            mpi.run(bed, &sockets[..1], &program, &arguments("mpi-init mpi-finalize init"))?;
        late.failed()?.has("MPI_Finalize has closed the connection")?;
    }
    Ok(())
}
