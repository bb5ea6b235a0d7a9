//! What GASNet's `gasnetrun_*` and `amudprun` do for `upcxx-run` and `upcrun`: pick a launcher.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

/// A launcher's command, with the placeholders of GASNet's MPI spawner.
const TEMPLATE: &str = "MPIRUN_CMD";

#[derive(clap::Args)]
pub struct Options {
    /// The number of ranks (also -np)
    #[arg(short = 'n', long, alias = "np", value_name = "N")]
    ranks: u32,
    /// The number of nodes
    #[arg(short = 'N', long, value_name = "K")]
    nodes: Option<u32>,
    /// Variables to pass on, which every launcher here does anyway
    #[arg(short = 'E', value_name = "NAMES")]
    variables: Vec<String>,
    /// Print the launcher's command
    #[arg(short, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Print it, and run nothing
    #[arg(short = 't')]
    only_print: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn main(options: &Options) -> Result<()> {
    let words = words(options)?;
    if options.verbose > 0 || options.only_print {
        let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
        eprintln!("gasnetrun: {}", shlex::try_join(words.iter().map(AsRef::as_ref))?);
    }
    if options.only_print {
        return Ok(());
    }
    let error = Command::new(&words[0]).args(&words[1..]).exec();
    Err(error).with_context(|| format!("cannot run {}", words[0].display()))
}

fn words(Options { ranks, nodes, command, .. }: &Options) -> Result<Vec<OsString>> {
    let is_set = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let Some(template) = is_set(TEMPLATE) else {
        let launcher = match is_set("SLURM_JOB_ID") {
            Some(_) => vec!["srun".into()],
            None => vec![std::env::current_exe()?.into(), "run".into()],
        };
        let counts =
            [format!("-n{ranks}")].into_iter().chain(nodes.map(|it| format!("--nodes={it}")));
        return Ok([launcher, counts.map(Into::into).collect(), command.clone()].concat());
    };
    let parts = shlex::split(&template).with_context(|| format!("{TEMPLATE} has an open quote"))?;
    let has_program = parts.iter().any(|part| matches!(&**part, "%C" | "%P"));
    ensure!(
        has_program,
        "{TEMPLATE} needs %C for the program and its arguments, as in `srun -n %N %C`"
    );
    let mut words = Vec::new();
    for part in parts {
        match (&*part, nodes) {
            ("%C", _) => words.extend_from_slice(command),
            ("%P", _) => words.extend_from_slice(&command[..1]),
            ("%A", _) => words.extend_from_slice(&command[1..]),
            (_, None) if part.contains("%M") => {
                bail!("{TEMPLATE} has %M, so give the nodes with -N")
            }
            _ => {
                let part = part.replace("%N", &ranks.to_string());
                words.push(part.replace("%M", &nodes.unwrap_or(1).to_string()).into());
            }
        }
    }
    Ok(words)
}
