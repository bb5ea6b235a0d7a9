//! The `weft` command. Each subcommand has a module.

mod admin;
mod armci;
mod bench;
mod compile;
mod folder;
mod gasnet;
mod keygen;
mod manuals;
mod profile;
mod run;

use std::ffi::OsString;
use std::path::Path;
use std::process::{ExitCode, Termination};

use clap::{CommandFactory, Parser};

use compile::Language;

/// Build, run and administer programs that communicate through Weft.
#[derive(Parser)]
#[command(name = "weft", version)]
enum Command {
    /// Run a job on this machine
    Run(Box<run::Options>),
    /// Start your own daemons on the nodes of a batch job, run a command, and stop them
    WithDaemons(run::allocation::Options),
    /// Keep this node's daemon for `weft with-daemons`
    #[command(hide = true)]
    Agent(run::allocation::agent::Options),
    /// Compile and link C with Weft's headers and library
    #[command(disable_help_flag = true)]
    Cc(compile::Options),
    /// Compile and link C++ with Weft's headers and library
    #[command(name = "c++", disable_help_flag = true)]
    Cxx(compile::Options),
    /// Measure and verify each kind of operation; run it as a job
    Bench(bench::Options),
    /// Write the profile of a job that was killed before it could
    Profile(profile::Options),
    /// Make ARMCI's headers and library for an MPI library, as Global Arrays needs them
    Armci(armci::Options),
    /// Make a GASNet prefix and build folder, as UPC++, Caffeine, Realm, UPC and Chapel need them
    Gasnet(gasnet::Options),
    /// Start a job for the scripts of that folder
    #[command(hide = true)]
    Gasnetrun(gasnet::spawner::Options),
    /// Show the daemon, its devices and engines, and quotas
    Status(admin::Common),
    /// List jobs, or show what the ranks of one wait for
    Jobs(admin::jobs::Options),
    /// Show the rates of each job and link
    Top(admin::top::Options),
    /// End jobs on all their nodes
    Kill(admin::kill::Options),
    /// Let running jobs finish, and take no new ones
    Drain(admin::drain::Options),
    /// Replace the daemon with its installed file and read the settings again, under running jobs
    Reload(admin::Common),
    /// Check this node, and its way to another, and say how to mend what is wrong
    Doctor(admin::doctor::Options),
    /// Make a cluster key
    Keygen(keygen::Options),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manuals(manuals::Options),
}

fn main() -> ExitCode {
    match Command::parse_from(arguments()) {
        Command::Run(options) => finish(run::main(&options)),
        Command::WithDaemons(options) => finish(run::allocation::main(&options)),
        Command::Agent(options) => finish(run::allocation::agent::main(&options)),
        Command::Cc(options) => finish(compile::main(Language::C, options)),
        Command::Cxx(options) => finish(compile::main(Language::Cxx, options)),
        Command::Bench(options) => finish(bench::main(&options)),
        Command::Profile(options) => finish(profile::main(&options)),
        Command::Armci(options) => finish(armci::main(&options)),
        Command::Gasnet(options) => finish(gasnet::main(&options)),
        Command::Gasnetrun(options) => finish(gasnet::spawner::main(&options)),
        Command::Status(options) => finish(admin::run(admin::status::main(options))),
        Command::Jobs(options) => finish(admin::run(admin::jobs::main(options))),
        Command::Top(options) => finish(admin::run(admin::top::main(options))),
        Command::Kill(options) => finish(admin::run(admin::kill::main(options))),
        Command::Drain(options) => finish(admin::run(admin::drain::main(options))),
        Command::Reload(options) => finish(admin::run(admin::reload::main(options))),
        Command::Doctor(options) => finish(admin::run(admin::doctor::main(options))),
        Command::Keygen(options) => finish(keygen::main(options)),
        Command::Manuals(options) => finish(manuals::main(Command::command(), options)),
    }
}

/// Prints a subcommand's error. Only those with an exit status of their own return one.
fn finish(outcome: anyhow::Result<impl Termination>) -> ExitCode {
    outcome.map(Termination::report).unwrap_or_else(|error| {
        eprintln!("weft: {error:#}");
        ExitCode::FAILURE
    })
}

/// The command line, with OpenSHMEM's command names and spellings turned into ours.
fn arguments() -> Vec<OsString> {
    let mut given = std::env::args_os();
    let invoked = given.next().unwrap_or_default();
    let implied = match Path::new(&invoked).file_stem().and_then(|name| name.to_str()) {
        Some("oshcc") => Some("cc"),
        Some("oshc++" | "oshcxx" | "oshCC") => Some("c++"),
        Some("oshrun") => Some("run"),
        _ => None,
    };
    let mut arguments: Vec<_> =
        ["weft"].into_iter().chain(implied).map(OsString::from).chain(given).collect();
    let mut words = arguments.split_off(arguments.len().min(2));
    let respelled = match arguments.get(1).and_then(|command| command.to_str()) {
        Some("run") => run::prepare(&mut words),
        Some("gasnetrun") => run::respell::<gasnet::spawner::Options>(&mut words).map(drop),
        _ => Ok(()),
    };
    respelled.unwrap_or_else(|error| error.exit());
    arguments.extend(words);
    arguments
}
