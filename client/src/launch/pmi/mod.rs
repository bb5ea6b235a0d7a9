//! PMI-1, which Hydra (the mpiexec of MPICH and Intel MPI), Flux and `srun --mpi=pmi2` serve.
//!
//! A process has one inherited socket, which the launcher closes at `finalize`. An MPI library that
//! the program starts later, and may not even have loaded yet, needs the same socket. So `finalize`
//! waits until the process ends, and is left to MPI if that has started.

mod relay;
mod wire;

use std::net::TcpStream;
use std::os::fd::{AsFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use weft_proto::Rank;

use super::environment::{is_set, variable};
use super::mpi::Mpi;
use super::{KEY, Launcher, exit};
use crate::{Error, Result};
use wire::{Inherited, Wire};

const FD_VARIABLE: &str = "PMI_FD";
const PORT_VARIABLE: &str = "PMI_PORT";

pub(super) struct Pmi {
    wire: Wire,
    /// Absent if the connection is our own.
    inherited: Option<Inherited>,
    rank: Rank,
    size: usize,
    /// The name of the job's key-value store.
    store: String,
}

impl Pmi {
    /// Connects, if the launcher offers PMI-1. A `PMI_FD` that names no inherited socket is left over
    /// from an outer launcher, which is an error unless there is an `alternative`.
    pub fn open(alternative: bool) -> Result<Option<Self>> {
        static OPENED: AtomicBool = AtomicBool::new(false);
        if OPENED.load(Ordering::Relaxed) {
            let cause = "a process can join one job through PMI-1; use a ticket for more";
            return Err(Error::Launch(cause.into()));
        }
        let pmi = if is_set(PORT_VARIABLE) {
            Self::dial()?
        } else if is_set(FD_VARIABLE) {
            if !alternative && Mpi::loaded().any(|mpi| mpi.has_finished()) {
                let cause =
                    "MPI_Finalize has closed the connection to the launcher; join before it";
                return Err(Error::Launch(cause.into()));
            }
            let number: RawFd = variable(FD_VARIABLE)?;
            match Inherited::find(number) {
                Ok(socket) if !alternative || socket.survives_exec() => Self::inherit(socket)?,
                Err(cause) if !alternative => {
                    return Err(Error::Launch(format!(
                        "{FD_VARIABLE}: {cause}; descriptor {number} is not the launcher's socket. \
                         A program in between has closed it, or the variable is left over from an \
                         outer launcher"
                    )));
                }
                _ => return Ok(None),
            }
        } else {
            return Ok(None);
        };
        OPENED.store(true, Ordering::Relaxed);
        Ok(Some(pmi))
    }

    fn inherit(socket: Inherited) -> Result<Self> {
        let (rank, size) = (Rank(variable("PMI_RANK")?), variable("PMI_SIZE")?);
        // A program that this rank starts is no rank, and must not talk on its connection.
        socket.close_on_exec();
        Self::greet(Wire::new(FD_VARIABLE, socket.as_fd())?, Some(socket), rank, size)
    }

    /// `mpiexec -pmi-port` names a listener, which then tells the rank and the size.
    fn dial() -> Result<Self> {
        let (address, id): (String, u32) = (variable(PORT_VARIABLE)?, variable("PMI_ID")?);
        let stream = TcpStream::connect(&address)
            .map_err(|cause| Error::Launch(format!("{PORT_VARIABLE}={address}: {cause}")))?;
        let wire = Wire::new(PORT_VARIABLE, stream.as_fd())?;
        wire.ask(&format!("cmd=initack pmiid={id}"))?;
        let size = wire.field(&wire.receive()?, "size")?;
        let rank = wire.field(&wire.receive()?, "rank")?;
        wire.field::<String>(&wire.receive()?, "debug")?;
        Self::greet(wire, None, Rank(rank), size)
    }

    fn greet(wire: Wire, inherited: Option<Inherited>, rank: Rank, size: usize) -> Result<Self> {
        wire.ask("cmd=init pmi_version=1 pmi_subversion=1")?;
        let store = wire.field(&wire.ask("cmd=get_my_kvsname")?, "kvsname")?;
        Ok(Self { wire, inherited, rank, size, store })
    }

    /// Slurm names the store after its step. An mpiexec within the step has another name for it.
    fn is_slurm(&self) -> bool {
        is_set("SLURM_STEP_ID") && variable::<String>("PMI_JOBID").is_ok_and(|id| id == self.store)
    }
}

impl Launcher for Pmi {
    fn place(&self) -> (Rank, usize) {
        (self.rank, self.size)
    }

    fn broadcast(&mut self, text: Option<&str>) -> Result<String> {
        let Self { wire, store, .. } = self;
        if let Some(text) = text {
            wire.ask(&format!("cmd=put kvsname={store} key={KEY} value={text}"))?;
        }
        wire.ask("cmd=barrier_in")?;
        wire.field(&wire.ask(&format!("cmd=get kvsname={store} key={KEY}"))?, "value")
    }

    fn release(self: Box<Self>) -> Result<()> {
        let has_mpi_started = || Mpi::loaded().any(|mpi| mpi.has_started());
        match &self.inherited {
            // It is running, with an ABI that we do not know.
            _ if has_mpi_started() => Ok(()),
            // Slurm does not mind an exit without `finalize`.
            Some(socket) if self.is_slurm() => relay::start(socket, self.wire)
                .map_err(Error::system("keep the launcher's socket ready for MPI")),
            // At PMI_PORT, MPI makes a connection of its own. Ours must still stay open, since Hydra
            // keeps a finalized rank's descriptor number and would mistake the next one to get it.
            _ => {
                exit::disconnect_later(move || {
                    if !has_mpi_started() {
                        // Nobody is left to tell of a failure.
                        let _ = self.wire.ask("cmd=finalize");
                    }
                });
                Ok(())
            }
        }
    }

    fn abort(&self) {
        // It has no answer, and nobody is left to tell of a failure.
        let _ = self.wire.send("cmd=abort exitcode=1");
    }
}
