//! What the command line asks for, resolved and checked: each rank's program and node.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Write;
use std::iter::repeat_n;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::binding::Topology;
use super::programs::Program;
use super::spelling::OTHER_MACHINES;
use super::{MAX_RANKS, Options, hosts};

const GDB: [&str; 4] = ["gdb", "-q", "-return-child-result", "--args"];
/// A rank that is the only one to run one of these gets the terminal, as with `--gdb`.
const DEBUGGERS: [&str; 4] = ["gdb", "lldb", "cuda-gdb", "rocgdb"];

pub struct Plan<'a> {
    pub options: &'a Options,
    pub topology: Topology,
    programs: Vec<Program>,
    /// For each rank, its index in `programs`.
    program_of: Vec<usize>,
    /// The rank that runs under an interactive debugger.
    pub debugged: Option<u32>,
    /// The rank that reads standard input.
    pub reader: Option<u32>,
}

impl<'a> Plan<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let programs = match options.runs_launcher() || options.keeps_colons {
            true => vec![options.program.clone()],
            false => options.program.clone().split()?,
        };
        programs.iter().try_for_each(Program::check)?;
        let topology = Topology::of_this_process()?;
        let counts = count_ranks(options, &programs, &topology)?;
        let owners = counts.into_iter().enumerate().flat_map(|(at, count)| repeat_n(at, count));
        let program_of = owners.collect();

        let mut plan =
            Self { options, topology, programs, program_of, debugged: None, reader: None };
        let (size, nodes) = (plan.size(), options.nodes.unwrap_or(1) as usize);
        let has_rank = |node| (0..size).any(|rank| plan.node(rank) == node);
        ensure!(
            options.runs_launcher() || (0..nodes).all(has_rank),
            "--nodes {nodes} needs a rank for each node, but -n is {size}"
        );
        plan.debugged = options.gdb.or_else(|| plan.only_debugger());
        plan.reader = options.stdin.map_or(plan.debugged.or(Some(0)), |reader| reader.0);
        for (option, rank) in [("--gdb", options.gdb), ("--stdin", plan.reader)] {
            if let Some(rank) = rank.filter(|&rank| rank >= size) {
                bail!("{option} {rank}: the job's ranks are 0 to {}", size - 1);
            }
        }
        if !options.quiet {
            // A closed standard error is no reason not to run.
            plan.notices().for_each(|text| _ = writeln!(std::io::stderr(), "weft run: {text}"));
        }
        Ok(plan)
    }

    pub fn size(&self) -> u32 {
        self.program_of.len() as u32
    }

    /// The ranks lie in blocks that differ by at most one in length, unless the user says otherwise.
    pub fn node(&self, rank: u32) -> usize {
        let nodes = self.options.nodes.unwrap_or(1);
        let node = match self.options.per_node() {
            _ if self.options.binding.cycles_over_nodes() => rank % nodes,
            Some(per_node) => rank / per_node,
            None => rank * nodes / self.size(),
        };
        node as usize
    }

    /// The command of `rank`, with the variables that the user has set for it.
    pub fn command(&self, rank: u32) -> Command {
        let wrapper = if self.options.gdb == Some(rank) { &GDB[..] } else { &[] };
        let program = self.program(rank);
        let mut words =
            wrapper.iter().map(OsStr::new).chain(program.command.iter().map(|it| &**it));
        let mut command = Command::new(words.next().expect("clap requires a program"));
        command.args(words);
        if let Some(folder) = program.wdir.as_ref().or(self.programs[0].wdir.as_ref()) {
            command.current_dir(folder).env_remove("PWD");
        }
        command.envs(self.variables(program));
        command
    }

    /// The most threads that `OMP_NUM_THREADS` gives any rank.
    pub fn threads(&self) -> usize {
        const NAME: &str = "OMP_NUM_THREADS";
        let inherited = std::env::var_os(NAME);
        let of = |program| {
            let set = self.variables(program).get(OsStr::new(NAME)).copied();
            // A list gives the threads of nested levels.
            let levels = set.or(inherited.as_deref()).and_then(OsStr::to_str)?.split(',');
            levels
                .map(|level| level.trim().parse().ok())
                .try_fold(1, |all: usize, level| all.checked_mul(level?))
        };
        self.programs.iter().filter_map(of).max().unwrap_or(1).max(1)
    }

    /// The variables that the user has set for `program`. Its own override those of `-genv`.
    fn variables(&self, program: &'a Program) -> HashMap<&'a OsStr, &'a OsStr> {
        self.options.genv.iter().map(|word| &**word).tuples().chain(program.variables()).collect()
    }

    fn program(&self, rank: u32) -> &Program {
        &self.programs[self.program_of[rank as usize]]
    }

    fn only_debugger(&self) -> Option<u32> {
        let is_debugger = |&rank: &u32| DEBUGGERS.iter().any(|it| self.program(rank).name() == *it);
        (0..self.size()).filter(is_debugger).exactly_one().ok()
    }

    fn notices(&self) -> impl Iterator<Item = String> {
        let programs = self.programs.iter();
        let missing = programs.clone().flat_map(Program::missing_variables);
        let is_batch_script = std::env::var_os("SLURM_STEP_ID").is_none();
        let nodes = std::env::var("SLURM_JOB_NUM_NODES").ok().and_then(|it| it.parse::<u32>().ok());
        let is_misled = is_batch_script && self.size() > 1 && self.options.nodes.is_none();
        let unused = nodes.filter(|&nodes| nodes > 1 && is_misled);
        (programs.flat_map(|program| program.ignored.notices()))
            .chain(missing.map(|name| format!("-x: the variable {name:?} is not set")))
            .chain(unused.map(|nodes| format!("the Slurm job has {nodes} nodes: {OTHER_MACHINES}")))
    }
}

/// The ranks of each program.
fn count_ranks(options: &Options, programs: &[Program], topology: &Topology) -> Result<Vec<usize>> {
    let slots = programs.iter().map(hosts::slots).collect::<Result<Vec<_>>>()?;
    let nodes = u64::from(options.nodes.unwrap_or(1));
    let room = (options.per_node().map(|ranks| u64::from(ranks) * nodes))
        .or(options.binding.ranks_on(topology));
    let implied = room.or(slots[0].map(u64::from)).filter(|_| programs.len() == 1);
    let counts = programs.iter().map(|it| it.ranks.map(u64::from).or(implied).unwrap_or(1));
    let size: u64 = counts.clone().sum();
    ensure!(size <= MAX_RANKS as u64, "{size} ranks are more than {MAX_RANKS}");
    if let Some(room) = room.filter(|&room| room < size) {
        bail!("-N, -ppn or ppr leaves room for {room} of the {size} ranks: {OTHER_MACHINES}");
    }
    if options.runs_launcher() {
        let name = programs[0].command[0].display();
        ensure!(size == 1, "-n {size} would start {name} {size} times; give -n to {name} instead");
        ensure!(!options.binding.binds(), "give --bind-to and --map-by to {name} instead");
        ensure!(options.gdb.is_none(), "--gdb would debug {name}; have it start gdb instead");
    }
    options.binding.check_room(size as usize, topology)?;
    Ok(counts.map(|count| count as usize).collect())
}
