//! `weft run`: a job on this machine.
//!
//! The process that the user started only relays signals. Its child, the supervisor, starts the
//! daemons and the ranks from a process group of its own, and so lives to clear them away even if
//! the user's process or its whole group is killed. The ranks stay in the user's group, where they
//! can read the terminal and be suspended from it.

pub mod allocation;
mod binding;
mod hosts;
mod ignored;
mod nodes;
mod outcome;
mod output;
mod plan;
mod processes;
mod programs;
mod relay;
mod spelling;
mod supervisor;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::value_parser;
use weftd::settings::FabricChoice;

use plan::Plan;
pub use spelling::respell;

/// More ranks than any one machine runs.
const MAX_RANKS: i64 = 4096;

#[derive(clap::Args)]
#[command(version = concat!("(Weft) ", env!("CARGO_PKG_VERSION")), args_override_self = true)]
pub struct Options {
    #[command(flatten)]
    program: programs::Program,
    /// The ranks on each node (also -ppn)
    #[arg(short = 'N', long, aliases = ["ppn", "perhost"], value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_RANKS))]
    npernode: Option<u32>,
    #[arg(long, hide = true)]
    pernode: bool,
    /// Start K private daemons as K nodes, each with a block of the ranks and a share of the cores
    #[arg(long, value_name = "K", value_parser = value_parser!(u32).range(1..=MAX_RANKS))]
    nodes: Option<u32>,
    /// What joins the private daemons [default: auto]
    #[arg(long, ignore_case = true, requires = "nodes")]
    fabric: Option<FabricChoice>,
    /// The engines of each private daemon [default: by its cores and rails]
    #[arg(long, value_name = "E", requires = "nodes", value_parser = value_parser!(u32).range(1..=256))]
    engines: Option<u32>,
    /// The RDMA devices of each private daemon [default: 1]
    #[arg(long, value_name = "R", requires = "nodes", value_parser = value_parser!(u32).range(1..=256))]
    rails: Option<u32>,
    /// PROGRAM is a launcher that starts the ranks; the default for mpiexec and mpirun
    #[arg(long)]
    launcher: bool,
    /// Set a variable for every program
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    genv: Vec<OsString>,
    #[command(flatten)]
    binding: binding::Options,
    #[command(flatten)]
    profile: crate::profile::Request,
    /// Start this rank under gdb, which gets the terminal
    #[arg(long, value_name = "RANK")]
    gdb: Option<u32>,
    /// The rank that reads standard input, or `none` [default: 0]
    #[arg(long, value_name = "RANK", value_parser = reader)]
    stdin: Option<Reader>,
    /// Start each line of output with `[1,RANK]<stdout>:` or `[1,RANK]<stderr>:`
    #[arg(long)]
    tag_output: bool,
    /// Start each line of output with `[RANK] `
    #[arg(short = 'l', long)]
    prepend_rank: bool,
    #[arg(long, hide = true)]
    merge_stderr_to_stdout: bool,
    /// Print no notices about options
    #[arg(short, long)]
    quiet: bool,
    /// Stands for a `--` before the program, of which clap leaves no trace.
    #[arg(long, hide = true)]
    keeps_colons: bool,
}

#[derive(Clone, Copy)]
struct Reader(Option<u32>);

fn reader(text: &str) -> Result<Reader, &'static str> {
    let rank = (text != "none").then(|| text.parse()).transpose();
    rank.map(Reader).map_err(|_| "use one rank's number, or `none`")
}

impl Options {
    /// Whether the program starts the ranks itself, and so needs only the daemons.
    fn runs_launcher(&self) -> bool {
        self.launcher || self.program.name() == "mpiexec" || self.program.name() == "mpirun"
    }

    fn per_node(&self) -> Option<u32> {
        self.npernode.or(self.pernode.then_some(1)).or(self.binding.per_node())
    }
}

/// Turns the words after `weft run` into those that clap reads. The program's own are left.
pub fn prepare(words: &mut Vec<OsString>) -> Result<(), clap::Error> {
    let end = respell::<Options>(words)?;
    if words.get(end).is_some_and(|word| word == "--") {
        words.insert(end, "--keeps-colons".into());
    }
    Ok(())
}

pub fn main(options: &Options) -> Result<ExitCode> {
    let plan = Plan::new(options)?;
    // SAFETY: the child of `fork` has one thread.
    relay::fork(|user| unsafe { options.profile.around(|| supervisor::run(&plan, user)) })
}
