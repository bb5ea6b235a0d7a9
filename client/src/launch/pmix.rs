//! PMIx, which Open MPI's mpirun and `srun --mpi=pmix` serve. Its library is loaded on demand, and
//! the types here follow the ABI of `libpmix.so.2`.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use nix::libc::free;
use weft_proto::Rank;

use super::mpi::Mpi;
use super::{KEY, Launcher, at_exit};
use crate::{Error, Result};

pub(super) const RANK_VARIABLE: &str = "PMIX_RANK";
const LIBRARY: &str = "libpmix.so.2";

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
    fn get() -> Result<&'static Self> {
        static CALLS: OnceLock<Result<Calls, libloading::Error>> = OnceLock::new();
        CALLS.get_or_init(Self::load).as_ref().map_err(|cause| {
            Error::Launch(format!(
                "the launcher uses PMIx: {cause}; add its folder to LD_LIBRARY_PATH"
            ))
        })
    }

    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the types are those of pmix.h, and the library is never unloaded. Its plug-ins
        // need its symbols to be global.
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

    fn finalize(&self) -> Result<()> {
        // SAFETY: an empty list may be null.
        self.check("PMIx_Finalize", unsafe { (self.finalize)(ptr::null(), 0) })
    }
}

pub(super) struct Pmix {
    calls: &'static Calls,
    me: Process,
    size: u32,
}

impl Pmix {
    pub fn open() -> Result<Self> {
        let calls = Calls::get()?;
        let mut me = Process { namespace: [0; 256], rank: 0 };
        // SAFETY: `me` is writable, and an empty list may be null.
        calls.check("PMIx_Init", unsafe { (calls.init)(&mut me, ptr::null(), 0) })?;
        let pmix = Self { calls, me, size: 0 };
        Ok(Self { size: pmix.get(RANK_WILDCARD, c"pmix.job.size", UINT32)? as u32, ..pmix })
    }

    /// The first word of `rank`'s value for `key`, which must be of type `kind`.
    fn get(&self, rank: u32, key: &CStr, kind: u16) -> Result<usize> {
        let (owner, mut found) = (Process { rank, ..self.me }, ptr::null_mut());
        // SAFETY: the arguments outlive the call.
        let status = unsafe { (self.calls.get)(&owner, key.as_ptr(), ptr::null(), 0, &mut found) };
        self.calls.check("PMIx_Get", status)?;
        // SAFETY: on success, it is a value from malloc, and ours to free.
        let value = unsafe { (found.read(), free(found.cast())).0 };
        if value.kind != kind {
            return Err(Error::Launch(format!("PMIx_Get: {key:?} has type {}", value.kind)));
        }
        Ok(value.data[0])
    }
}

impl Launcher for Pmix {
    fn place(&self) -> (Rank, usize) {
        (Rank(self.me.rank), self.size as usize)
    }

    fn broadcast(&mut self, word: Option<&str>) -> Result<String> {
        let text = |text| CString::new(text).expect("it has no NUL");
        let (calls, key) = (self.calls, text(KEY));
        if let Some(word) = word.map(text) {
            let value = Value { kind: STRING, data: [word.as_ptr().expose_provenance(), 0, 0] };
            // SAFETY: it copies the key and the string.
            calls.check("PMIx_Put", unsafe { (calls.put)(SCOPE_GLOBAL, key.as_ptr(), &value) })?;
        }
        // SAFETY: it has no arguments.
        calls.check("PMIx_Commit", unsafe { (calls.commit)() })?;

        // Collected, or every node would ask rank 0's for it.
        let mut collect =
            Info { key: [0; 512], flags: 0, value: Value { kind: BOOL, data: [1, 0, 0] } };
        let name = b"pmix.collect";
        collect.key[..name.len()].copy_from_slice(name);
        let everybody = Process { rank: RANK_WILDCARD, ..self.me };
        // SAFETY: each list has the one entry.
        calls.check("PMIx_Fence", unsafe { (calls.fence)(&everybody, 1, &collect, 1) })?;

        let found: *mut c_char = ptr::with_exposed_provenance_mut(self.get(0, &key, STRING)?);
        // SAFETY: it is a string from malloc, and ours to free once it has been copied.
        Ok(unsafe { (CStr::from_ptr(found).to_string_lossy().into_owned(), free(found.cast())).0 })
    }

    fn release(self: Box<Self>) -> Result<()> {
        // The library counts its users, so MPI's own pair of calls can lie within ours.
        extern "C" fn finalize() {
            // Nobody is left to tell.
            let _ = Calls::get().and_then(Calls::finalize);
        }
        match Mpi::loaded() {
            Some(_) => at_exit(finalize),
            None => self.calls.finalize()?,
        }
        Ok(())
    }

    fn abort(&self) {
        // SAFETY: no list stands for all of the job's processes.
        unsafe { (self.calls.abort)(1, c"a rank could not attach".as_ptr(), ptr::null(), 0) };
    }
}
