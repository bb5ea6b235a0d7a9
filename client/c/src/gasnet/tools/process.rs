//! The machine and the process.

use std::ffi::{CString, OsString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use nix::libc;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::Resource;
use nix::sys::signal::{Signal, raise};
use nix::unistd::{Pid, SysconfVar, gethostname, sysconf};

use crate::arguments::Text;
use crate::runtime::say;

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
    let all = [RLIMIT_CPU, RLIMIT_DATA, RLIMIT_RSS, RLIMIT_STACK, RLIMIT_AS];
    (!all.map(|resource| maximize(resource as _, &format!("{resource:?}"))).contains(&false)).into()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_maximize_rlimit(resource: c_int, name: Text) -> c_int {
    maximize(resource, &name.lossy()).into()
}

/// Raises a soft limit to the hard one, unless the variable for its `name` says no.
fn maximize(resource: c_int, name: &str) -> bool {
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls use only `limits`.
    unsafe {
        !super::switch(&format!("GASNET_MAXIMIZE_{name}"), true)
            || (libc::getrlimit(resource as _, &mut limits) == 0
                && libc::setrlimit(
                    resource as _,
                    &libc::rlimit { rlim_cur: limits.rlim_max, ..limits },
                ) == 0)
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_freezeForDebuggerErr() {
    if super::switch("GASNET_FREEZE_ON_ERROR", false) {
        let pid = std::process::id();
        say(format_args!(
            "process {pid} has stopped for a debugger; `kill -CONT {pid}` lets it go on"
        ));
        // A process may always signal itself.
        let _ = raise(Signal::SIGSTOP);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_reghandler(
    signal: c_int,
    handler: libc::sighandler_t,
) -> libc::sighandler_t {
    // SAFETY: `handler` is `SIG_DFL`, `SIG_IGN` or a function that takes a signal number.
    unsafe { libc::signal(signal, handler) }
}
