//! The machine and the process.

use std::ffi::{CString, OsString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use nix::libc;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Pid, SysconfVar, gethostname, sysconf};

/// The machine's memory in bytes.
pub fn physical_memory() -> u64 {
    nix::sys::sysinfo::sysinfo().expect("sysinfo fails only for a bad pointer").ram_total()
}

fn c_string(text: Option<OsString>) -> CString {
    CString::new(text.unwrap_or_default().into_vec()).unwrap_or_default()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_getPhysMemSz(_failure_is_fatal: c_int) -> u64 {
    physical_memory()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_gethostname() -> *const c_char {
    static NAME: LazyLock<CString> = LazyLock::new(|| c_string(gethostname().ok()));
    NAME.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_exe_name() -> *const c_char {
    static PATH: LazyLock<CString> =
        LazyLock::new(|| c_string(std::env::current_exe().ok().map(Into::into)));
    PATH.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_cpu_count() -> c_int {
    sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(0) as c_int
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_set_affinity(cpu: c_int) -> c_int {
    let mut cpus = CpuSet::new();
    let chosen = cpus.set(cpu.rem_euclid(gasnett_cpu_count().max(1)) as usize);
    chosen.and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus)).is_err().into()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_maximize_rlimits() -> c_int {
    use Resource::{RLIMIT_AS, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_RSS, RLIMIT_STACK};
    let raise = |resource| {
        let (_, hard) = getrlimit(resource)?;
        match super::switch(&format!("GASNET_MAXIMIZE_{resource:?}"), true) {
            true => setrlimit(resource, hard, hard),
            false => Ok(()),
        }
    };
    let results = [RLIMIT_CPU, RLIMIT_DATA, RLIMIT_RSS, RLIMIT_STACK, RLIMIT_AS].map(raise);
    results.iter().all(Result::is_ok).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_reghandler(
    signal: c_int,
    handler: libc::sighandler_t,
) -> libc::sighandler_t {
    // SAFETY: `handler` is `SIG_DFL`, `SIG_IGN` or a function that takes a signal number.
    unsafe { libc::signal(signal, handler) }
}
