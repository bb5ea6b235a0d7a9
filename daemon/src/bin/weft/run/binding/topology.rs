//! The CPUs that a job may use, and the cores, caches, NUMA nodes and sockets that hold them.

use std::path::Path;

use anyhow::Result;
use weftd::settings::values;

/// A kind of part of the machine, from the outermost to the innermost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Machine,
    Socket,
    Numa,
    L3,
    L2,
    Core,
    Thread,
}

/// A hardware thread.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    pub number: usize,
    /// For each level, the first CPU of the part that holds this one.
    parts: [usize; Level::Thread as usize + 1],
}

impl Cpu {
    /// Names the part at `level` that holds this CPU.
    pub fn part(&self, level: Level) -> usize {
        self.parts[level as usize]
    }
}

/// CPUs in an order in which those of each part are neighbours, whatever their numbers.
#[derive(Clone, Debug)]
pub struct Topology(pub Vec<Cpu>);

impl Topology {
    pub fn of_this_process() -> Result<Self> {
        let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0))?;
        let numbers = (0..nix::sched::CpuSet::count()).filter(|&it| allowed.is_set(it) == Ok(true));
        Ok(Self::read(Path::new("/sys/devices/system"), numbers))
    }

    /// Where `system` says nothing, as in some containers, each CPU is a core of one socket.
    pub fn read(system: &Path, numbers: impl Iterator<Item = usize>) -> Self {
        let text = |name: &str| std::fs::read_to_string(system.join(name)).ok();
        let list = |name: &str| values::cores(&text(name)?).ok();
        let nodes = list("node/has_cpu").unwrap_or_default().into_iter();
        let numa: Vec<_> = nodes.filter_map(|it| list(&format!("node/node{it}/cpulist"))).collect();
        let cpu = |number: usize| {
            let first = |name: &str| list(&format!("cpu/cpu{number}/{name}"))?.first().copied();
            let cache = |level: &str| {
                let level_of = |index| text(&format!("cpu/cpu{number}/cache/index{index}/level"));
                let index = (0..8).find(|&it| level_of(it).is_some_and(|it| it.trim() == level))?;
                first(&format!("cache/index{index}/shared_cpu_list"))
            };
            let core = first("topology/thread_siblings_list").unwrap_or(number);
            let socket = first("topology/core_siblings_list").unwrap_or(0);
            let node = numa.iter().find(|it| it.contains(&number)).map_or(socket, |it| it[0]);
            let (l2, l3) = (cache("2").unwrap_or(core), cache("3").unwrap_or(socket));
            Cpu { number, parts: [0, socket, node, l3, l2, core, number] }
        };
        let mut cpus: Vec<_> = numbers.map(cpu).collect();
        cpus.sort_by_key(|cpu| cpu.parts);
        Self(cpus)
    }

    pub fn numbers(&self) -> Vec<usize> {
        self.0.iter().map(|cpu| cpu.number).collect()
    }

    /// The CPUs of each part at `level`.
    pub fn parts(&self, level: Level) -> Vec<&[Cpu]> {
        self.0.chunk_by(|left, right| left.part(level) == right.part(level)).collect()
    }

    /// Cuts it into `count` blocks of cores. With too few CPUs for that, neighbours share one.
    pub fn shares(&self, count: usize) -> Vec<Self> {
        let cores = Some(self.parts(Level::Core)).filter(|cores| cores.len() >= count);
        let units = cores.unwrap_or_else(|| self.parts(Level::Thread));
        (0..count).map(|index| Self(block(&units, index, count).concat())).collect()
    }
}

/// Block `index` of `count` that differ by at most one in length. None is empty, unless `all` is.
pub fn block<T>(all: &[T], index: usize, count: usize) -> &[T] {
    let first = index * all.len() / count;
    &all[first..((index + 1) * all.len() / count).max(first + 1).min(all.len())]
}
