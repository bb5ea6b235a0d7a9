//! Which CPUs each rank of one node gets. It does no I/O.

use super::topology::{Cpu, Level, Topology, block};

/// A core, or a hardware thread where those count as cores.
type Unit<'a> = &'a [Cpu];

pub struct Policy {
    /// What counts as a core.
    pub unit: Level,
    pub bind: Option<Level>,
    pub map: Option<Level>,
    /// How many consecutive ranks each part of `map` takes.
    pub ranks_each: Option<usize>,
    /// The cores of each rank.
    pub width: Option<usize>,
    /// Whether ranks are numbered in the order of their cores.
    pub is_in_order: bool,
    /// The threads that each rank is known to run.
    pub threads: usize,
}

/// Where one rank runs.
pub struct Binding {
    /// The CPUs that it may use.
    pub allowed: Vec<usize>,
    /// Those of them that later jobs keep off.
    pub claimed: Vec<usize>,
}

impl Policy {
    /// A binding for each of `ranks`, or none if they are better left to the kernel.
    pub fn lay_out(
        &self,
        topology: &Topology,
        ranks: usize,
        is_taken: impl Fn(usize) -> bool,
    ) -> Option<Vec<Binding>> {
        let all = topology.parts(self.unit);
        let is_free = |unit: &Unit| !unit.iter().any(|cpu| is_taken(cpu.number));
        let free: Vec<_> = all.iter().copied().filter(is_free).collect();
        if self.bind.is_none() && self.map.is_none() && self.width.is_none() {
            return self.share(&free, ranks);
        }
        let fits = ranks * self.width.unwrap_or(1) <= free.len();
        // Only a binding that the user has spelled out may overload cores.
        let is_demanded = self.bind.is_some() || self.width.is_some();
        (fits || is_demanded).then(|| self.deal(topology, if fits { &free } else { &all }, ranks))
    }

    /// The default: each rank claims what it is known to need, and may use an equal share of all
    /// that is free. So its threads have room, and the daemon sees the cores that the job has spare.
    fn share(&self, free: &[Unit], ranks: usize) -> Option<Vec<Binding>> {
        if ranks > free.len() {
            return None;
        }
        let has_room =
            |shares: &Vec<&[Unit]>| shares.iter().all(|share| share.concat().len() >= self.threads);
        let even = || (0..ranks).map(|rank| block(free, rank, ranks)).collect();
        let shares =
            Some(within_numa_nodes(free, ranks)).filter(has_room).or(Some(even()).filter(has_room));
        let bind = |share: &[Unit]| Binding {
            allowed: numbers(share),
            claimed: numbers(&share[..self.threads.min(share.len())]),
        };
        Some(shares?.into_iter().map(bind).collect())
    }

    /// Deals the ranks out over the parts of the mapping, and starts again when `pool` is used up.
    fn deal(&self, topology: &Topology, pool: &[Unit], ranks: usize) -> Vec<Binding> {
        let is_wide = |level: &Level| !matches!(level, Level::Thread | Level::Core);
        let width = self.width.unwrap_or(1);
        let holds_a_rank = |&level: &Level| parts(pool, level).iter().any(|it| it.len() >= width);
        let map = self.map.or(self.bind).filter(|it| is_wide(it) || self.ranks_each.is_some());
        let map = map.filter(holds_a_rank).unwrap_or(Level::Machine);
        let bind = self.bind.or(self.map.filter(|_| self.width.is_none())).unwrap_or(self.unit);
        let parts = parts(pool, map);
        let mut used = vec![0; parts.len()];
        let mut place = |rank: usize| {
            let turn = rank / self.ranks_each.unwrap_or(1);
            let mut order = (turn..turn + parts.len()).map(|at| at % parts.len());
            let roomy = order.find(|&at| used[at] + width <= parts[at].len());
            let at = roomy.filter(|_| self.ranks_each.is_none()).unwrap_or(turn % parts.len());
            let start = parts[..at].iter().map(|part| part.len()).sum::<usize>();
            let first = start + used[at] % parts[at].len();
            used[at] += width;
            first
        };
        let mut firsts: Vec<_> = (0..ranks).map(&mut place).collect();
        if self.is_in_order {
            firsts.sort_unstable();
        }
        let bind = |first: usize| {
            let own: Vec<_> = pool.iter().copied().cycle().skip(first).take(width).collect();
            let is_near = |cpu: &&Cpu| own.iter().any(|unit| unit[0].part(bind) == cpu.part(bind));
            let allowed = topology.0.iter().filter(is_near).map(|cpu| cpu.number).collect();
            Binding { allowed, claimed: numbers(&own) }
        };
        firsts.into_iter().map(bind).collect()
    }
}

/// A share for each rank, which is either a part of one NUMA node or several whole nodes.
fn within_numa_nodes<'a>(free: &'a [Unit<'a>], ranks: usize) -> Vec<&'a [Unit<'a>]> {
    let nodes = parts(free, Level::Numa);
    let mut rest = free;
    if ranks < nodes.len() {
        let lens = (0..ranks).map(|rank| block(&nodes, rank, ranks).concat().len());
        return lens.filter_map(|len| rest.split_off(..len)).collect();
    }
    let ranks_before = |rest: &[Unit]| ((free.len() - rest.len()) * ranks).div_ceil(free.len());
    let mut shares = Vec::new();
    for node in nodes {
        rest = &rest[node.len()..];
        let count = ranks_before(rest) - shares.len();
        shares.extend((0..count).map(|rank| block(node, rank, count)));
    }
    shares
}

fn parts<'a>(units: &'a [Unit<'a>], level: Level) -> Vec<&'a [Unit<'a>]> {
    units.chunk_by(|left, right| left[0].part(level) == right[0].part(level)).collect()
}

fn numbers(units: &[Unit]) -> Vec<usize> {
    units.iter().flat_map(|unit| unit.iter().map(|cpu| cpu.number)).collect()
}
