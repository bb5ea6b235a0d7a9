//! How many engines a node has, and which cores they run on.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::settings::values;

const THIS_THREAD: Pid = Pid::from_raw(0);
/// By the counts in docs/scaling.md, one engine keeps up with about this many ranks.
const CORES_PER_ENGINE: usize = 16;
/// Each takes a core from the ranks while it is busy.
const MOST_ENGINES: usize = 8;

/// The engines for a node of `cores` with RDMA `ports`: a share of the cores, but one for each NUMA
/// node and each port while that takes at most a quarter of them, and as many for every port.
pub fn engine_count(cores: usize, numa_nodes: usize, ports: usize) -> usize {
    let least = numa_nodes.max(ports).min(cores / 4);
    let count = (cores / CORES_PER_ENGINE).max(least).clamp(1, MOST_ENGINES);
    if (1..=count).contains(&ports) { count / ports * ports } else { count }
}

/// The cores of each NUMA node that has any.
pub fn numa_nodes() -> Vec<Vec<usize>> {
    let read = |name: &str| {
        let list = std::fs::read_to_string(format!("/sys/devices/system/node/{name}")).ok()?;
        values::cores(&list).ok()
    };
    let nodes = read("has_cpu").unwrap_or_default();
    nodes.iter().filter_map(|node| read(&format!("node{node}/cpulist"))).collect()
}

/// The cores that `processes` may use between them.
pub fn cores_of(processes: impl Iterator<Item = i32>) -> BTreeSet<usize> {
    let masks: Vec<_> = processes.flat_map(|pid| sched_getaffinity(Pid::from_raw(pid))).collect();
    let is_used = |&core: &usize| masks.iter().any(|mask| mask.is_set(core) == Ok(true));
    (0..CpuSet::count()).filter(is_used).collect()
}

/// Whether `ranks` ranks on `rank_cores`, and `engines` on theirs, can all run at once.
pub fn has_core_for_each<'a>(
    rank_cores: &BTreeSet<usize>,
    ranks: usize,
    engines: impl Iterator<Item = &'a [usize]>,
) -> bool {
    let (mut all, mut threads) = (rank_cores.clone(), ranks);
    for cores in engines {
        all.extend(cores);
        threads += 1;
    }
    rank_cores.len() >= ranks && all.len() >= threads
}

/// The NUMA node of an RDMA device, if the machine has several.
pub fn numa_node(device: &str) -> Option<u32> {
    attribute(device, "numa_node")?.trim().parse().ok()
}

/// The cores of an RDMA device's NUMA node; none if that is unknown.
pub fn cores_near(device: &str) -> Vec<usize> {
    let cores = attribute(device, "local_cpulist").and_then(|list| values::cores(&list).ok());
    cores.unwrap_or_default()
}

fn attribute(device: &str, name: &str) -> Option<String> {
    std::fs::read_to_string(format!("/sys/class/infiniband/{device}/device/{name}")).ok()
}

/// The cores on which the calling thread may run.
pub fn allowed_cores() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect())
}

/// The cores for each of the engines whose devices are `near` these cores.
///
/// With `listed` cores, each engine gets one: the least shared, and of those a near one. Without,
/// it gets all near cores that are `allowed`.
pub fn place(near: &[Vec<usize>], listed: &[usize], allowed: &[usize]) -> Vec<Vec<usize>> {
    let mut engines_on = vec![0; listed.len()];
    let cores = |near: &Vec<usize>| {
        let best =
            (0..listed.len()).min_by_key(|&at| (engines_on[at], !near.contains(&listed[at])));
        if let Some(at) = best {
            engines_on[at] += 1;
            return vec![listed[at]];
        }
        let both: Vec<_> = allowed.iter().copied().filter(|core| near.contains(core)).collect();
        if both.is_empty() { allowed.to_vec() } else { both }
    };
    near.iter().map(cores).collect()
}

/// Calls `spawn` on `cores`, where the threads that it starts stay, and its memory is first touched.
pub fn on_cores<T>(cores: &[usize], spawn: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let (before, mut wanted) = (sched_getaffinity(THIS_THREAD)?, CpuSet::new());
    cores.iter().try_for_each(|&core| wanted.set(core))?;
    sched_setaffinity(THIS_THREAD, &wanted).map_err(|_| {
        io::Error::other(format!("`engine-cores`: the daemon cannot run on core {cores:?}"))
    })?;
    let spawned = spawn();
    sched_setaffinity(THIS_THREAD, &before)?;
    spawned
}

/// Moves a running thread to `cores`.
pub fn move_to_cores(thread: &JoinHandle<()>, cores: &[usize]) -> io::Result<()> {
    let mut wanted = CpuSet::new();
    cores.iter().try_for_each(|&core| wanted.set(core))?;
    let (len, set) = (size_of::<CpuSet>(), (&raw const wanted).cast());
    // SAFETY: the handle keeps the thread's id valid, and a `CpuSet` is a `cpu_set_t`.
    match unsafe { nix::libc::pthread_setaffinity_np(thread.as_pthread_t(), len, set) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engines_follow_cores_numa_nodes_and_ports() {
        let nodes = [(2, 1, 2), (16, 1, 1), (16, 2, 0), (32, 2, 4), (128, 2, 2), (128, 8, 3)];
        let counts = nodes.map(|(cores, numa, ports)| engine_count(cores, numa, ports));
        assert_eq!(counts, [1, 1, 2, 4, 8, 6]);
        assert_eq!(engine_count(384, 16, 12), MOST_ENGINES);
    }

    #[test]
    fn bound_ranks_have_their_cores_if_the_engines_have_others() {
        let fit = |ranks, engines: &[&[usize]]| {
            has_core_for_each(&(2..8).collect(), ranks, engines.iter().copied())
        };
        assert!(fit(6, &[&[0], &[1]]) && fit(6, &[]) && fit(5, &[&[2, 3]]));
        assert!(!fit(6, &[&[0], &[2]]) && !fit(6, &[&[0], &[0]]) && !fit(7, &[&[0, 1]]));
    }

    #[test]
    fn engines_lie_near_their_devices() {
        let (left, right) = (vec![0, 1, 2, 3], vec![4, 5, 6, 7]);
        let near = [right.clone(), left.clone(), right, left];
        assert_eq!(place(&near, &[0, 1, 6, 7], &[]), [[6], [0], [7], [1]]);
        assert_eq!(place(&near, &[0, 1], &[]), [[0], [1], [0], [1]]);
        assert_eq!(place(&near[..2], &[], &[2, 3, 4]), [vec![4], vec![2, 3]]);
        assert_eq!(place(&near[..1], &[], &[2, 3]), [[2, 3]]);
    }
}
