//! The programs of a job, as in `-n 1 ./a : -n 3 ./b`, and the options that each has for itself.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Command, FromArgMatches, value_parser};
use itertools::Itertools;

use super::ignored::Ignored;
use super::{MAX_RANKS, spelling};

#[derive(Clone, Args)]
pub struct Program {
    /// The number of ranks (also -np) [default: 1]
    #[arg(short = 'n', long, short_alias = 'c', aliases = ["np", "n"], value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_RANKS))]
    pub ranks: Option<u32>,
    /// Set a variable for this program; the ranks inherit all others anyway
    #[arg(short = 'x', value_name = "NAME[=VALUE]")]
    exports: Vec<OsString>,
    /// Set a variable for this program
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    env: Vec<OsString>,
    /// Start this program in FOLDER
    #[arg(long, alias = "wd", value_name = "FOLDER")]
    pub wdir: Option<PathBuf>,
    /// This machine, whose slots are the number of ranks if there is no -n
    #[arg(short = 'H', long = "host", alias = "hosts", value_name = "HOST[:SLOTS]")]
    #[arg(value_delimiter = ',')]
    pub hosts: Vec<String>,
    /// A file of such hosts
    #[arg(long, short_alias = 'f', aliases = ["machinefile", "default-hostfile"])]
    #[arg(value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    #[command(flatten)]
    pub ignored: Ignored,
    /// The program and its arguments, and after each `:` the options and words of another
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

impl Program {
    /// Cuts this program's words at each colon that starts another.
    pub fn split(mut self) -> Result<Vec<Self>> {
        let mut programs = Vec::new();
        while let Some(colon) = (1..self.command.len())
            .find(|&at| self.command[at] == ":" && starts_program(&self.command[at + 1..]))
        {
            let mut words = self.command.split_off(colon).split_off(1);
            let parser = Command::new(":").no_binary_name(true).args_override_self(true);
            let next = spelling::respell::<Self>(&mut words)
                .and_then(|_| Self::augment_args(parser).try_get_matches_from(words))
                .and_then(|matches| Self::from_arg_matches(&matches))
                .map_err(|error| anyhow::anyhow!(first_paragraph(&error)))
                .context("after `:` come only -n, -x, -env, -wdir and -H, and then a program")?;
            programs.push(std::mem::replace(&mut self, next));
        }
        programs.push(self);
        Ok(programs)
    }

    /// The name of its executable, without folder and extension.
    pub fn name(&self) -> &OsStr {
        Path::new(&self.command[0]).file_stem().unwrap_or_default()
    }

    /// The variables that its options set.
    pub fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        let assigned = self.exports.iter().filter_map(|word| spelling::split_assignment(word));
        self.env.iter().map(OsString::as_os_str).tuples().chain(assigned)
    }

    /// Refuses what would make a rank fail to start for no visible reason.
    pub fn check(&self) -> Result<()> {
        ensure!(self.variables().all(|(name, _)| !name.is_empty()), "-x needs a variable's name");
        if let Some(folder) = &self.wdir {
            ensure!(folder.is_dir(), "-wdir: {folder:?} is not a folder");
        }
        Ok(())
    }

    /// The names after `-x` that stand for no variable.
    pub fn missing_variables(&self) -> impl Iterator<Item = &OsString> {
        let is_name = |word: &&OsString| !word.as_bytes().iter().any(|byte| b"=*".contains(byte));
        self.exports.iter().filter(is_name).filter(|name| std::env::var_os(name).is_none())
    }
}

/// Whether the words after a colon have a number of ranks, or name an executable by its path. Any
/// other colon is an argument, as in `cut -d : -f 1`.
fn starts_program(words: &[OsString]) -> bool {
    let mut words = words.to_vec();
    let Ok(end) = spelling::respell::<super::Options>(&mut words) else { return true };
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    let has_count = (0..end).any(|at| {
        let (word, next) = (words[at].to_string_lossy(), words.get(at + 1));
        ["--np", "--ranks", "--n", "-n"].iter().any(|name| match word.strip_prefix(name) {
            Some("") => next.is_some_and(|next| is_number(&next.to_string_lossy())),
            Some(attached) => is_number(attached.trim_start_matches('=')),
            None => false,
        })
    });
    let is_executable =
        |word: &OsString| word.as_bytes().contains(&b'/') && which::which(word).is_ok();
    has_count || words.get(end).is_some_and(is_executable)
}

fn first_paragraph(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraph = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    paragraph.split_whitespace().join(" ")
}
