//! The MPI libraries, and jobs that their launchers start on a case's daemons.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{Bed, Finished};

/// An MPI library, as Debian installs it.
#[derive(Clone, Copy)]
pub struct Mpi {
    /// What ends the names of its commands and libraries.
    pub name: &'static str,
    /// Its C compiler.
    pub compiler: &'static str,
    /// Its launcher's command line up to the number of ranks, on loopback alone.
    launcher: &'static str,
}

impl Mpi {
    /// Both libraries.
    pub const ALL: [Self; 2] = [
        Self {
            name: "mpich",
            compiler: "mpicc.mpich",
            launcher: "mpiexec.mpich -iface lo -genv UCX_TLS sm,self",
        },
        Self {
            name: "openmpi",
            compiler: "mpicc.openmpi",
            launcher: "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none \
                       --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader",
        },
    ];

    /// Runs two ranks of `program` on the daemon at each of `sockets`.
    pub fn run(
        self,
        bed: &Bed,
        sockets: &[PathBuf],
        program: &Path,
        arguments: &str,
    ) -> Result<Finished> {
        let mut words = self.launcher.split_whitespace();
        let mut command = bed.command(words.next().expect("it names a command"));
        command.args(words);
        for (node, socket) in sockets.iter().enumerate() {
            command.args((node > 0).then_some(":")).args(["-n", "2", "env"]);
            command.arg(format!("WEFT_SOCKET={}", socket.display()));
            command.arg(program).args(arguments.split_whitespace());
        }
        bed.run(&mut command)
    }
}
