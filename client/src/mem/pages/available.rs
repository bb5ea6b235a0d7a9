//! Whether the machine and the process's cgroups have room for more pages.
//!
//! The kernel does not refuse tmpfs memory that it lacks: it kills some process instead.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{fs, io};

use nix::libc::{EMFILE, ENFILE};
use weft_proto::descriptors::StdioGuard;

/// The least that is left for the program's private memory.
const RESERVE: usize = 32 << 20;
/// A segment of up to this length is not checked, since the collective by which ranks agree that
/// there is no room can need one.
const SMALL: usize = 256 << 10;

/// Room for pages that are about to be allocated, which the node's other ranks do not count on.
pub struct Claim<'a> {
    limits: Limits,
    claimed: &'a AtomicU64,
    len: usize,
    left: usize,
}

impl<'a> Claim<'a> {
    /// Claims `len` bytes, beside those that the node's ranks have `claimed` before.
    pub fn new(claimed: &'a AtomicU64, len: usize) -> io::Result<Self> {
        let limits = Limits::of_this_process(Path::new("/"))?;
        let mut claim = Self { limits, claimed, len, left: 0 };
        // A claim that could never be met must not make the others' fail.
        claim.check(len, 0)?;
        claim.left = len;
        claim.check(len, claimed.fetch_add(len as u64, SeqCst) as usize).map(|()| claim)
    }

    /// Has `allocate` take `len` of its bytes, unless something else has used up the room meanwhile.
    pub fn spend(
        &mut self,
        len: usize,
        allocate: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        if self.left < self.len {
            self.check(self.left, 0)?;
        }
        allocate()?;
        self.left -= len;
        self.claimed.fetch_sub(len as u64, SeqCst);
        Ok(())
    }

    fn check(&self, needed: usize, others: usize) -> io::Result<()> {
        let available = if self.len <= SMALL { usize::MAX } else { self.limits.available()? };
        if needed <= available.saturating_sub(others) {
            return Ok(());
        }
        let (len, found) = (self.len, self.len - needed + available.saturating_sub(others));
        let message = format!("{len} bytes are needed, and {found} are available");
        Err(io::Error::new(io::ErrorKind::OutOfMemory, message))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.claimed.fetch_sub(self.left as u64, SeqCst);
    }
}

/// What a version of cgroups calls things.
struct Names {
    /// Also the folder of `/sys/fs/cgroup` in which it is mounted.
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that count memory which the kernel can reclaim.
    cache: [&'static str; 2],
}

const VERSIONS: [Names; 2] = [
    Names {
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
    Names {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

struct Limits {
    meminfo: PathBuf,
    /// The cgroups that hold this process and have a limit.
    cgroups: Vec<(PathBuf, &'static Names, usize)>,
}

impl Limits {
    fn of_this_process(root: &Path) -> io::Result<Self> {
        let mut cgroups = Vec::new();
        for line in read(&root.join("proc/self/cgroup"))?.lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            let applies = |names: &&Names| controllers.split(',').any(|it| it == names.controller);
            for names in VERSIONS.iter().filter(applies) {
                for cgroup in Path::new(path.trim_start_matches('/')).ancestors() {
                    let folder = root.join("sys/fs/cgroup").join(names.controller).join(cgroup);
                    // No limit reads "max", or in version 1 nearly 2^63.
                    if let Some(limit @ ..0x4000_0000_0000_0000) =
                        number(&folder.join(names.limit))?
                    {
                        cgroups.push((folder, names, limit));
                    }
                }
            }
        }
        Ok(Self { meminfo: root.join("proc/meminfo"), cgroups })
    }

    /// The bytes that can be allocated now, leaving some for the program's private memory.
    fn available(&self) -> io::Result<usize> {
        let usable = |(total, free): (usize, usize)| free.saturating_sub((total / 32).max(RESERVE));
        let meminfo = read(&self.meminfo)?;
        let bytes = |name| field(&meminfo, name).map(|kib| kib * 1024);
        let mut least = bytes("MemTotal:").zip(bytes("MemAvailable:")).map_or(usize::MAX, usable);
        for (folder, names, limit) in &self.cgroups {
            let stat = read(&folder.join("memory.stat"))?;
            let cache = names.cache.iter().filter_map(|name| field(&stat, name)).sum();
            if let Some(usage) = number(&folder.join(names.usage))? {
                least =
                    least.min(usable((*limit, limit.saturating_sub(usage.saturating_sub(cache)))));
            }
        }
        Ok(least)
    }
}

/// A file that is missing or forbidden sets no limit. Running out of descriptors is an error instead.
fn read(path: &Path) -> io::Result<String> {
    let _stdio = StdioGuard::hold();
    match fs::read_to_string(path) {
        Err(error) if matches!(error.raw_os_error(), Some(EMFILE | ENFILE)) => Err(error),
        text => Ok(text.unwrap_or_default()),
    }
}

fn number(path: &Path) -> io::Result<Option<usize>> {
    Ok(read(path)?.trim().parse().ok())
}

/// The number after `name`, which starts a line of `text`.
fn field(text: &str, name: &str) -> Option<usize> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn available_mib(files: &[(&str, &str)]) -> usize {
        let root = tempfile::tempdir().unwrap();
        let meminfo = ("proc/meminfo", "MemTotal:  33554432 kB\nMemAvailable:  8388608 kB\n");
        for (name, text) in files.iter().chain([&meminfo]) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Limits::of_this_process(root.path()).unwrap().available().unwrap() / MIB
    }

    #[test]
    fn the_machine_keeps_a_reserve() {
        assert_eq!(available_mib(&[]), 8192 - 1024);
    }

    #[test]
    fn an_ancestors_limit_counts_and_its_cache_does_not() {
        let mib = available_mib(&[
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "1073741824\n"),
            ("sys/fs/cgroup/job/memory.current", "536870912\n"),
            ("sys/fs/cgroup/job/memory.stat", "inactive_file 1048576\nactive_file 2097152\n"),
        ]);
        assert_eq!(mib, 512 + 3 - 32);
    }

    #[test]
    fn a_container_of_version_1_sees_its_cgroup_as_the_root() {
        let mib = available_mib(&[
            ("proc/self/cgroup", "5:cpu,memory:/docker/abc\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "268435456\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "134217728\n"),
        ]);
        assert_eq!(mib, 128 - 32);
    }
}
