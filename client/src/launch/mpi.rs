//! The MPI library of a program that uses both. Weft links no MPI: it finds the one that is
//! loaded, and knows the ABIs of Open MPI and of the MPICH family.

use std::ffi::{c_int, c_void};

use libloading::os::unix::{Library, RTLD_LAZY};
use nix::libc::RTLD_NOLOAD;
use weft_proto::Rank;

use super::{Launcher, as_bytes};
use crate::{Error, Result};

/// An interpreter may have loaded one of these without making its symbols global.
const LIBRARIES: [&str; 3] = ["libmpi.so.40", "libmpi.so.12", "libmpich.so.12"];
const MPICH_COMM_WORLD: Handle = 0x4400_0000;
const MPICH_BYTE: Handle = 0x4c00_010d;

/// A pointer in Open MPI and an `int` in MPICH. Either travels in one register.
type Handle = usize;
type Flag = unsafe extern "C" fn(*mut c_int) -> c_int;
type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;

pub(super) struct Mpi {
    world: Handle,
    byte: Handle,
    initialized: Flag,
    finalized: Flag,
    rank: Query,
    size: Query,
    broadcast: unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, Handle) -> c_int,
    abort: unsafe extern "C" fn(Handle, c_int) -> c_int,
    _library: Library,
}

/// `MPI_COMM_WORLD`, between `MPI_Init` and `MPI_Finalize`.
pub(super) struct World(Mpi);

impl Mpi {
    pub fn loaded() -> Option<Self> {
        // SAFETY: with RTLD_NOLOAD, no code runs.
        let reopen = |name| unsafe { Library::open(Some(name), RTLD_LAZY | RTLD_NOLOAD) }.ok();
        Self::find(Library::this())
            .or_else(|| LIBRARIES.into_iter().filter_map(reopen).find_map(Self::find))
    }

    fn find(library: Library) -> Option<Self> {
        // SAFETY: the types are those of mpi.h, and the library is kept.
        unsafe {
            let address = |name: &[u8]| Some(library.get::<*mut c_void>(name).ok()?.addr());
            let (world, byte) = match address(b"ompi_mpi_comm_world") {
                Some(world) => (world, address(b"ompi_mpi_byte")?),
                None => address(b"MPIR_Dup_fn").and(Some((MPICH_COMM_WORLD, MPICH_BYTE)))?,
            };
            Some(Self {
                world,
                byte,
                initialized: *library.get(b"PMPI_Initialized").ok()?,
                finalized: *library.get(b"PMPI_Finalized").ok()?,
                rank: *library.get(b"PMPI_Comm_rank").ok()?,
                size: *library.get(b"PMPI_Comm_size").ok()?,
                broadcast: *library.get(b"PMPI_Bcast").ok()?,
                abort: *library.get(b"PMPI_Abort").ok()?,
                _library: library,
            })
        }
    }

    /// Whether the program has called `MPI_Init`.
    pub fn has_started(&self) -> bool {
        holds(self.initialized)
    }

    /// Whether it has called `MPI_Finalize`.
    pub fn has_finished(&self) -> bool {
        holds(self.finalized)
    }

    pub fn world(self) -> Option<World> {
        (self.has_started() && !self.has_finished()).then_some(World(self))
    }
}

fn holds(flag: Flag) -> bool {
    let mut answer = 0;
    // SAFETY: both flags may be asked for at any time.
    unsafe { flag(&mut answer) };
    answer != 0
}

impl Launcher for World {
    fn place(&self) -> (Rank, usize) {
        let [rank, size] = [self.0.rank, self.0.size].map(|query| {
            let mut answer = 0;
            // SAFETY: MPI is running.
            unsafe { query(self.0.world, &mut answer) };
            answer.cast_unsigned()
        });
        (Rank(rank), size as usize)
    }

    fn broadcast(&mut self, word: Option<&str>) -> Result<String> {
        let Mpi { world, byte, broadcast, .. } = self.0;
        // SAFETY: MPI is running, and the length is the buffer's.
        match as_bytes(word, |bytes| unsafe {
            broadcast(bytes.as_mut_ptr(), bytes.len() as c_int, byte, 0, world)
        }) {
            (word, 0) => Ok(word),
            (_, code) => {
                Err(Error::Launch(format!("MPI_Bcast of the ticket failed with code {code}")))
            }
        }
    }

    fn release(self: Box<Self>) -> Result<()> {
        Ok(())
    }

    fn abort(&self) {
        // SAFETY: MPI is running.
        unsafe { (self.0.abort)(self.0.world, 1) };
    }
}
