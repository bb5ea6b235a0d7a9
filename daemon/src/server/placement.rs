//! Which cores the engines run on.

use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::settings::values;

const THIS_THREAD: Pid = Pid::from_raw(0);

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
    use super::place;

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
