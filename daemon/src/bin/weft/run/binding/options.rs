//! `--bind-to`, `--map-by` and their relatives, as Open MPI and Hydra write them.

use anyhow::{Result, ensure};
use clap::value_parser;

use super::layout::Policy;
use super::topology::{Level, Topology};

const LEVELS: &str = "hwthread, core, l1cache, l2cache, l3cache, numa, socket or package";

#[derive(Default, clap::Args)]
#[group(id = "binding")]
pub struct Options {
    /// Bind each rank to: none, hwthread, core, l2cache, l3cache, numa or socket [default: a share
    /// of the free cores, if the ranks fit]
    #[arg(long, value_name = "PART", value_parser = bind_to)]
    pub(super) bind_to: Option<BindTo>,
    /// Deal the ranks out over such parts or `node`; ppr:N:PART puts N on each, and :PE=N gives
    /// each rank N cores
    #[arg(long, value_name = "PART", value_parser = map_by)]
    pub(super) map_by: Option<MapBy>,
    #[arg(long, hide = true, value_parser = ["slot", "core", "hwthread", "fill"])]
    rank_by: Option<String>,
    #[arg(long, hide = true, alias = "cpus-per-rank", value_parser = value_parser!(u16).range(1..))]
    cpus_per_proc: Option<u16>,
    #[arg(long, hide = true, value_parser = value_parser!(u32).range(1..))]
    npersocket: Option<u32>,
    #[arg(long, hide = true)]
    bind_to_core: bool,
    #[arg(long, hide = true)]
    bind_to_socket: bool,
    #[arg(long, hide = true)]
    bynode: bool,
    /// Count each hardware thread as a core
    #[arg(long)]
    use_hwthread_cpus: bool,
    #[arg(long, hide = true)]
    nooversubscribe: bool,
    /// Print the CPUs of each rank
    #[arg(long, alias = "display-map")]
    pub report_bindings: bool,
}

#[derive(Clone, Copy)]
pub(super) struct BindTo {
    /// None for no binding.
    level: Option<Level>,
    width: Option<usize>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct MapBy {
    /// None for slots, which say nothing about cores.
    level: Option<Level>,
    ranks_each: Option<u32>,
    width: Option<usize>,
    counts_threads: bool,
    must_fit: bool,
}

impl Options {
    /// Whether they ask for a binding.
    pub fn binds(&self) -> bool {
        self.policy(1).is_some_and(|it| it.bind.is_some() || it.map.is_some() || it.width.is_some())
    }

    /// The N of `ppr:N:node`.
    pub fn per_node(&self) -> Option<u32> {
        self.mapping().ranks_each.filter(|_| self.mapping().level == Some(Level::Machine))
    }

    /// The ranks that `ppr` puts on `topology`.
    pub fn ranks_on(&self, topology: &Topology) -> Option<u64> {
        let MapBy { level, ranks_each, .. } = self.mapping();
        Some(u64::from(ranks_each?) * topology.parts(level?).len() as u64)
    }

    pub fn cycles_over_nodes(&self) -> bool {
        let MapBy { level, ranks_each, .. } = self.mapping();
        self.bynode || level == Some(Level::Machine) && ranks_each.is_none()
    }

    /// Refuses more `ranks` than cores, if the user has asked for that.
    pub fn check_room(&self, ranks: usize, topology: &Topology) -> Result<()> {
        let cores = topology.parts(self.unit()).len();
        let must_fit = self.nooversubscribe || self.mapping().must_fit;
        ensure!(!must_fit || ranks <= cores, "{ranks} ranks would oversubscribe {cores} cores");
        Ok(())
    }

    /// How to bind ranks that each run `threads`, unless the user wants no binding.
    pub(super) fn policy(&self, threads: usize) -> Option<Policy> {
        let mapping = self.mapping();
        let bind = match self.bind_to {
            Some(BindTo { level, .. }) => Some(level?),
            None if self.bind_to_core => Some(Level::Core),
            None => self.bind_to_socket.then_some(Level::Socket),
        };
        Some(Policy {
            unit: self.unit(),
            bind,
            map: mapping.level.filter(|&level| level != Level::Machine),
            ranks_each: mapping.ranks_each.map(|ranks| ranks as usize),
            width: (mapping.width.or(self.cpus_per_proc.map(usize::from)))
                .or(self.bind_to.and_then(|it| it.width)),
            is_in_order: self.rank_by.is_some(),
            threads,
        })
    }

    fn mapping(&self) -> MapBy {
        let level = self.npersocket.map(|_| Level::Socket);
        self.map_by.unwrap_or(MapBy { level, ranks_each: self.npersocket, ..MapBy::default() })
    }

    fn unit(&self) -> Level {
        let MapBy { level, counts_threads, .. } = self.mapping();
        let bound = self.bind_to.and_then(|it| it.level);
        // Hardware threads are dealt out only by a mapping that asks for them, or says nothing.
        let names_threads = level.or(bound) == Some(Level::Thread);
        let counts_threads = self.use_hwthread_cpus || counts_threads || names_threads;
        if counts_threads { Level::Thread } else { Level::Core }
    }
}

fn level(name: &str) -> Option<Level> {
    Some(match name {
        "hwthread" => Level::Thread,
        "core" | "l1cache" | "l1dcache" => Level::Core,
        "l2cache" => Level::L2,
        "l3cache" => Level::L3,
        "numa" => Level::Numa,
        "socket" | "package" => Level::Socket,
        "node" | "board" | "machine" => Level::Machine,
        _ => return None,
    })
}

fn count(text: &str) -> Result<u16, String> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("{text:?} is not a positive number"))
}

pub(super) fn bind_to(text: &str) -> Result<BindTo, String> {
    let text = text.to_lowercase();
    let mut words = text.split([':', ',']);
    let level = match words.next().unwrap_or_default() {
        "none" => None,
        "slot" => Some(Level::Core),
        "rr" => Some(Level::Thread),
        name => Some(level(name).ok_or(format!("use none, {LEVELS}; or else `taskset`"))?),
    };
    let mut width = None;
    for word in words {
        match word {
            "overload-allowed" | "overload" | "if-supported" | "1" => {}
            _ if matches!(level, Some(Level::Thread | Level::Core)) => {
                width = Some(count(word)?.into());
            }
            _ => return Err("for several cores in each rank, use --map-by slot:PE=N".into()),
        }
    }
    Ok(BindTo { level, width })
}

pub(super) fn map_by(text: &str) -> Result<MapBy, String> {
    let text = text.to_lowercase();
    let (mut words, mut mapping) = (text.split([':', ',']).peekable(), MapBy::default());
    if words.next_if_eq(&"ppr").is_some() {
        mapping.ranks_each = Some(count(words.next().unwrap_or_default())?.into());
    }
    mapping.level = match words.next().unwrap_or_default() {
        "" | "slot" if mapping.ranks_each.is_none() => None,
        name => Some(level(name).ok_or(format!("use slot, node, {LEVELS}; or ppr:N:PART"))?),
    };
    for word in words {
        match word {
            "oversubscribe" | "span" | "corecpus" | "1" => {}
            "nooversubscribe" => mapping.must_fit = true,
            "hwtcpus" => mapping.counts_threads = true,
            _ => {
                let width = word.strip_prefix("pe=");
                let width =
                    width.ok_or("after it, use PE=N, HWTCPUS, SPAN or [NO]OVERSUBSCRIBE")?;
                mapping.width = Some(count(width)?.into());
            }
        }
    }
    Ok(mapping)
}
