//! The MPI library of a program that uses both. Weft links no MPI: it finds the one that is
//! loaded, and knows the standard ABI and those of Open MPI and of the MPICH family.

use std::ffi::{c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use libloading::os::unix::{Library, RTLD_LAZY};
use nix::libc::RTLD_NOLOAD;
use weft_proto::Rank;

use super::{Launcher, as_bytes};
use crate::{Error, Result, loaded};

const STANDARD: Handles = Handles { world: 0x101, byte: 0x247 };
const MPICH: Handles = Handles { world: 0x4400_0000, byte: 0x4c00_010d };

/// An `int` in MPICH, and a pointer in the other ABIs. Either travels in one register.
type Handle = usize;
type Flag = unsafe extern "C" fn(*mut c_int) -> c_int;
type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;

/// `MPI_COMM_WORLD` and `MPI_BYTE`.
#[derive(Clone, Copy)]
struct Handles {
    world: Handle,
    byte: Handle,
}

/// A loaded MPI library of any ABI.
pub(super) struct Mpi {
    initialized: Flag,
    finalized: Flag,
    rank: Query,
    size: Query,
    broadcast: unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, Handle) -> c_int,
    abort: unsafe extern "C" fn(Handle, c_int) -> c_int,
    library: Library,
}

/// `MPI_COMM_WORLD`, between `MPI_Init` and `MPI_Finalize`.
pub(super) struct World(Mpi, Handles);

impl Mpi {
    /// The MPI libraries of this process. An interpreter may have loaded one without making its
    /// symbols global. The same one may come several times.
    pub fn loaded() -> impl Iterator<Item = Self> {
        // SAFETY: with RTLD_NOLOAD, no initializer runs.
        let reopen = |path| unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_NOLOAD) }.ok();
        let mut paths = Vec::new();
        loaded::find_map(|object| {
            let path = object.path?;
            if path.file_name()?.as_bytes().starts_with(b"libmpi") {
                paths.push(path.to_owned());
            }
            None::<()>
        });
        [Library::this()]
            .into_iter()
            .chain(paths.into_iter().filter_map(reopen))
            .filter_map(Self::find)
    }

    /// `MPI_COMM_WORLD`, if an MPI is running whose ABI is known.
    pub fn world() -> Option<World> {
        let mut running = Self::loaded().filter(|mpi| mpi.has_started() && !mpi.has_finished());
        running.find_map(|mpi| mpi.handles().map(|handles| World(mpi, handles)))
    }

    fn find(library: Library) -> Option<Self> {
        // SAFETY: the types are those of mpi.h, and the pointers are dropped with the library.
        unsafe {
            Some(Self {
                initialized: *library.get(b"PMPI_Initialized").ok()?,
                finalized: *library.get(b"PMPI_Finalized").ok()?,
                rank: *library.get(b"PMPI_Comm_rank").ok()?,
                size: *library.get(b"PMPI_Comm_size").ok()?,
                broadcast: *library.get(b"PMPI_Bcast").ok()?,
                abort: *library.get(b"PMPI_Abort").ok()?,
                library,
            })
        }
    }

    /// The standard ABI is asked for first, since its library may be a layer over a native one.
    fn handles(&self) -> Option<Handles> {
        if self.has_standard_abi() {
            return Some(STANDARD);
        }
        match self.address("ompi_mpi_comm_world") {
            Some(world) => Some(Handles { world, byte: self.address("ompi_mpi_byte")? }),
            None => self.address("MPIR_Dup_fn").and(Some(MPICH)),
        }
    }

    /// A library of MPI 5 with another ABI has the function too, and reports -1.
    fn has_standard_abi(&self) -> bool {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the type is that of mpi.h, and the version may be asked for at any time.
        unsafe {
            if let Ok(version) = self.library.get::<Version>(b"PMPI_Abi_get_version") {
                version(&mut major, &mut minor);
            }
        }
        major == 1
    }

    fn address(&self, name: &str) -> Option<usize> {
        // SAFETY: every symbol has an address, and nothing is read there.
        Some(unsafe { self.library.get::<*mut c_void>(name.as_bytes()) }.ok()?.addr())
    }

    /// Whether it has MPI 4's sessions, which start and stop its runtime more than once.
    pub fn has_sessions(&self) -> bool {
        self.address("PMPI_Session_init").is_some()
    }

    /// Whether the program has called `MPI_Init`.
    pub fn has_started(&self) -> bool {
        self.holds(self.initialized)
    }

    /// Whether it has called `MPI_Finalize`.
    pub fn has_finished(&self) -> bool {
        self.holds(self.finalized)
    }

    fn holds(&self, flag: Flag) -> bool {
        let mut answer = 0;
        // SAFETY: `self` keeps the library loaded, and both flags may be asked for at any time.
        unsafe { flag(&mut answer) };
        answer != 0
    }
}

impl Launcher for World {
    fn place(&self) -> (Rank, usize) {
        let [rank, size] = [self.0.rank, self.0.size].map(|query| {
            let mut answer = 0;
            // SAFETY: MPI is running, and the handle is of its ABI.
            unsafe { query(self.1.world, &mut answer) };
            answer.cast_unsigned()
        });
        (Rank(rank), size as usize)
    }

    fn broadcast(&mut self, text: Option<&str>) -> Result<String> {
        let Handles { world, byte } = self.1;
        // SAFETY: MPI is running, the handles are of its ABI, and the length is the buffer's.
        match as_bytes(text, |bytes| unsafe {
            (self.0.broadcast)(bytes.as_mut_ptr(), bytes.len() as c_int, byte, 0, world)
        }) {
            (text, 0) => Ok(text),
            (_, code) => {
                Err(Error::Launch(format!("MPI_Bcast of the ticket failed with code {code}")))
            }
        }
    }

    fn release(self: Box<Self>) -> Result<()> {
        Ok(())
    }

    fn abort(&self) {
        // SAFETY: MPI has not been finalized, and the handle is of its ABI.
        unsafe { (self.0.abort)(self.1.world, 1) };
    }
}
