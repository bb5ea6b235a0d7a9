//! PMIx, which Open MPI's mpirun and `srun --mpi=pmix` serve. The types here follow the ABI of
//! `libpmix.so.2`.
//!
//! The library is loaded, used and unloaded again before the program goes on. Open MPI 5 skips
//! `PMIx_Init` if PMIx is running, and then does not know its own rank; and an MPI that is loaded
//! later must get the `libpmix.so.2` that it was built with, rather than ours.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::ManuallyDrop;
use std::ptr;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use nix::libc::free;
use weft_proto::Rank;

use super::mpi::Mpi;
use super::{KEY, Launcher, exit};
use crate::{Error, Result};

pub(super) const RANK_VARIABLE: &str = "PMIX_RANK";
const LIBRARY: &str = "libpmix.so.2";

/// What a user can do if the library is missing.
const ADVICE: &str = "install the package libpmix2 or pmix, or add a folder that holds \
    libpmix.so.2 to LD_LIBRARY_PATH. Open MPI 5 has one. Open MPI 4 with its built-in PMIx has \
    none, and then needs that package, or a program that calls MPI_Init first";

const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;

/// `pmix_proc_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

/// `pmix_value_t`. The members of its union that we use lie in the first word.
#[repr(C)]
struct Value {
    kind: u16,
    data: [usize; 3],
}

/// `pmix_info_t`.
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

struct Calls {
    init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Process, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Process, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(
        *const Process,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    _library: Library,
}

impl Calls {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the types are those of pmix.h, and the pointers are dropped with the library. Its
        // plug-ins need its symbols to be global.
        unsafe {
            let library = Library::open(Some(LIBRARY), RTLD_LAZY | RTLD_GLOBAL)?;
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                error_string: *library.get(b"PMIx_Error_string")?,
                _library: library,
            })
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(Error::Launch(format!("{call}: {}", cause.to_string_lossy())))
    }
}

/// A running PMIx client.
pub(super) struct Pmix {
    /// Unloaded only after `PMIx_Finalize`, since the library's thread runs until then.
    calls: ManuallyDrop<Calls>,
    me: Process,
    size: u32,
}

impl Pmix {
    pub fn open() -> Result<Self> {
        let calls = ManuallyDrop::new(Calls::load().map_err(|cause| {
            Error::Launch(format!("the launcher uses PMIx: {cause}; {ADVICE}"))
        })?);
        let mut me = Process { namespace: [0; 256], rank: 0 };
        // SAFETY: `me` is writable, and an empty list may be null.
        calls.check("PMIx_Init", unsafe { (calls.init)(&mut me, ptr::null(), 0) })?;
        let mut pmix = Self { calls, me, size: 0 };
        pmix.size = pmix.get(RANK_WILDCARD, c"pmix.job.size", UINT32)? as u32;
        Ok(pmix)
    }

    /// The first word of `rank`'s value for `key`, which must be of type `kind`.
    fn get(&self, rank: u32, key: &CStr, kind: u16) -> Result<usize> {
        let (owner, mut found) = (Process { rank, ..self.me }, ptr::null_mut());
        // SAFETY: the client is running, and keeps none of the pointers.
        let status = unsafe { (self.calls.get)(&owner, key.as_ptr(), ptr::null(), 0, &mut found) };
        self.calls.check("PMIx_Get", status)?;
        // SAFETY: on success, it is a value from malloc, and ours to free.
        let value = unsafe {
            let value = found.read();
            free(found.cast());
            value
        };
        if value.kind != kind {
            return Err(Error::Launch(format!("PMIx_Get: {key:?} has type {}", value.kind)));
        }
        Ok(value.data[0])
    }

    fn get_text(&self, rank: u32, key: &CStr) -> Result<String> {
        let found: *mut c_char = ptr::with_exposed_provenance_mut(self.get(rank, key, STRING)?);
        // SAFETY: a value of this type is a string from malloc, and ours to free.
        unsafe {
            let text = CStr::from_ptr(found).to_string_lossy().into_owned();
            free(found.cast());
            Ok(text)
        }
    }

    fn put_text(&self, key: &CStr, text: &CStr) -> Result<()> {
        let value = Value { kind: STRING, data: [text.as_ptr().expose_provenance(), 0, 0] };
        // SAFETY: the client is running, and copies the key and the string.
        self.calls
            .check("PMIx_Put", unsafe { (self.calls.put)(SCOPE_GLOBAL, key.as_ptr(), &value) })
    }

    /// Waits for all ranks, and brings what they have put to every node.
    fn exchange(&self) -> Result<()> {
        // SAFETY: the client is running.
        self.calls.check("PMIx_Commit", unsafe { (self.calls.commit)() })?;
        // Without `pmix.collect`, every node would ask rank 0's node for the value.
        let mut collect =
            Info { key: [0; 512], flags: 0, value: Value { kind: BOOL, data: [1, 0, 0] } };
        let name = b"pmix.collect";
        collect.key[..name.len()].copy_from_slice(name);
        let everybody = Process { rank: RANK_WILDCARD, ..self.me };
        // SAFETY: the client is running, and each list has the one entry.
        self.calls.check("PMIx_Fence", unsafe { (self.calls.fence)(&everybody, 1, &collect, 1) })
    }

    fn finalize(&self) -> Result<()> {
        // SAFETY: an empty list may be null.
        self.calls.check("PMIx_Finalize", unsafe { (self.calls.finalize)(ptr::null(), 0) })
    }
}

impl Launcher for Pmix {
    fn place(&self) -> (Rank, usize) {
        (Rank(self.me.rank), self.size as usize)
    }

    fn broadcast(&mut self, text: Option<&str>) -> Result<String> {
        let terminated = |text| CString::new(text).expect("it has no NUL");
        let key = terminated(KEY);
        if let Some(text) = text {
            self.put_text(&key, &terminated(text))?;
        }
        self.exchange()?;
        self.get_text(0, &key)
    }

    fn release(self: Box<Self>) -> Result<()> {
        // An MPI from before sessions may hold PMIx 3, which cannot start twice in a process. It does
        // count its users, so MPI's own pair of calls can lie within ours.
        if Mpi::loaded().any(|mpi| !mpi.has_sessions()) {
            exit::disconnect_later(move || drop(self.finalize()));
            return Ok(());
        }
        self.finalize()?;
        drop(ManuallyDrop::into_inner(self.calls));
        steer_mpi_from_shared_store();
        Ok(())
    }

    fn abort(&self) {
        // SAFETY: the client is running, and no list stands for all of the job's processes.
        unsafe { (self.calls.abort)(1, c"a rank could not attach".as_ptr(), ptr::null(), 0) };
    }
}

/// The shared-memory store of PMIx 3 and 4 has one lock for each local rank, and never frees one that
/// has been taken. A later `MPI_Init` would find none, so it has to use the plain store. We cannot use
/// that ourselves: once a client has, the server fills no shared store for the node's other ranks.
fn steer_mpi_from_shared_store() {
    const STORES: &str = "PMIX_GDS_MODULE";
    if std::env::var(STORES).is_ok_and(|stores| stores.contains("ds21")) {
        // SAFETY: the variable exists, so the C library only replaces a pointer in the environment
        // and frees nothing that another thread could be reading. PMIx_Init has just set one too.
        unsafe { std::env::set_var(STORES, "hash") };
    }
}
