//! The MPI libraries, and jobs that their launchers start on a case's daemons.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{Bed, Finished};

/// Set by `tests/newer-mpi`, which puts the commands of [`Mpi::NEWER`] on the path.
const NEWER_VARIABLE: &str = "TEST_NEWER_MPI";
const HYDRA: &str = "-iface lo -genv UCX_TLS sm,self";
const OPEN_MPI: &str =
    "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader";

/// An MPI library, with commands named as Debian names them.
#[derive(Clone, Copy)]
pub struct Mpi {
    /// What ends the names of its commands and libraries.
    pub name: &'static str,
    /// Its C compiler.
    pub compiler: &'static str,
    /// Its launcher's options, which keep it on loopback.
    options: &'static str,
}

impl Mpi {
    /// The system's libraries.
    pub const ALL: [Self; 2] = [
        Self { name: "mpich", compiler: "mpicc.mpich", options: HYDRA },
        Self { name: "openmpi", compiler: "mpicc.openmpi", options: OPEN_MPI },
    ];
    /// Those from conda-forge.
    pub const NEWER: [Self; 4] = [
        Self { name: "mpich5", compiler: "mpicc.mpich5", options: HYDRA },
        Self { name: "mpich5_abi", compiler: "mpicc.mpich5_abi", options: HYDRA },
        Self { name: "intel", compiler: "mpicc.intel", options: "-iface lo" },
        Self { name: "openmpi5", compiler: "mpicc.openmpi5", options: OPEN_MPI },
    ];

    /// The libraries that this run of the suite tests.
    pub fn tested() -> Vec<Self> {
        if std::env::var_os(NEWER_VARIABLE).is_some() {
            Self::NEWER.into()
        } else {
            Self::ALL.into()
        }
    }

    /// Whether its launcher serves PMIx. The others serve PMI-1.
    pub fn is_open_mpi(self) -> bool {
        self.options == OPEN_MPI
    }

    /// Whether its launcher has `-pmi-port`.
    pub fn has_pmi_port(self) -> bool {
        self.options == HYDRA
    }

    /// Its launcher, still without the number of ranks.
    pub fn launcher(self, bed: &Bed) -> Command {
        let mut command = bed.command(format!("mpiexec.{}", self.name));
        // Open MPI 4 would talk over another interface. Open MPI 5 needs none on one node, and fails
        // if it is held to loopback.
        let is_open_mpi_4 = || {
            let version = bed.run(bed.command(command.get_program()).arg("--version"));
            version.is_ok_and(|version| version.stdout.contains(") 4."))
        };
        if self.is_open_mpi() && is_open_mpi_4() {
            command.args(["--mca", "oob_tcp_if_include", "lo"]);
        }
        command.args(self.options.split_whitespace());
        command
    }

    /// Runs two ranks of `program` on the daemon at each of `sockets`.
    pub fn run(
        self,
        bed: &Bed,
        sockets: &[PathBuf],
        program: &Path,
        arguments: &str,
    ) -> Result<Finished> {
        Self::run_under(self.launcher(bed), bed, sockets, program, arguments)
    }

    /// As [`run`](Self::run), with a [`launcher`](Self::launcher) that has more options.
    pub fn run_under(
        mut command: Command,
        bed: &Bed,
        sockets: &[PathBuf],
        program: &Path,
        arguments: &str,
    ) -> Result<Finished> {
        for (node, socket) in sockets.iter().enumerate() {
            command.args((node > 0).then_some(":")).args(["-n", "2", "env"]);
            command.arg(format!("WEFT_SOCKET={}", socket.display()));
            command.arg(program).args(arguments.split_whitespace());
        }
        bed.run(&mut command)
    }
}
