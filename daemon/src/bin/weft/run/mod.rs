//! `weft run`: a job on this machine.
//!
//! The process that the user started only relays signals. Its child, the supervisor, starts the
//! daemons and the ranks from a process group of its own, and so lives to clear them away even if
//! the user's process or its whole group is killed. The ranks stay in the user's group, where they
//! can read the terminal and be suspended from it.

pub mod allocation;
mod nodes;
mod outcome;
mod output;
mod processes;
mod relay;
mod supervisor;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};

/// More ranks than any one machine runs.
const MAX_RANKS: i64 = 4096;

#[derive(clap::Args)]
pub struct Options {
    /// The number of ranks (also -np)
    #[arg(short = 'n', long, alias = "np", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_RANKS))]
    ranks: u32,
    /// Start K private daemons as K nodes, each with a block of the ranks and a share of the cores
    #[arg(long, value_name = "K", value_parser = value_parser!(u32).range(1..=MAX_RANKS))]
    nodes: Option<u32>,
    /// What joins the private daemons [default: auto]
    #[arg(long, ignore_case = true, requires = "nodes")]
    fabric: Option<Fabric>,
    /// The engines of each private daemon [default: by its cores and rails]
    #[arg(long, value_name = "E", requires = "nodes", value_parser = value_parser!(u32).range(1..=256))]
    engines: Option<u32>,
    /// The RDMA devices of each private daemon [default: 1]
    #[arg(long, value_name = "R", requires = "nodes", value_parser = value_parser!(u32).range(1..=256))]
    rails: Option<u32>,
    /// PROGRAM is a launcher that starts the ranks; the default for mpiexec and mpirun
    #[arg(long)]
    launcher: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Fabric {
    Auto,
    Verbs,
    Tcp,
}

impl Options {
    /// Whether the program starts the ranks itself, and so needs only the daemons.
    fn runs_launcher(&self) -> bool {
        let name = Path::new(&self.command[0]).file_stem().unwrap_or_default();
        self.launcher || name == "mpiexec" || name == "mpirun"
    }
}

/// Turns `-np`, which clap would read as `-n p`, into a long option. The program's own are left.
pub fn respell(arguments: &mut [OsString]) {
    let mut arguments = arguments.iter_mut();
    while let Some(argument) = arguments.next() {
        if argument == "-np" {
            *argument = "--np".into();
        }
        match argument.to_str() {
            Some(
                "-n" | "-N" | "-E" | "--np" | "--ranks" | "--nodes" | "--fabric" | "--engines"
                | "--rails",
            ) => drop(arguments.next()),
            Some(option) if option.starts_with('-') && option != "--" => {}
            _ => return,
        }
    }
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let (ranks, nodes) = (options.ranks, options.nodes.unwrap_or(1));
    if options.runs_launcher() {
        let name = options.command[0].display();
        ensure!(
            ranks == 1,
            "-n {ranks} would start {name} {ranks} times; give -n to {name} instead"
        );
    } else {
        ensure!(nodes <= ranks, "--nodes {nodes} needs a rank for each node, but -n is {ranks}");
    }
    relay::fork(|user| supervisor::run(options, user)).map(ExitCode::from)
}
