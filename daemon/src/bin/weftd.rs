//! The Weft daemon.

use std::io::{self, Write};
use std::process::ExitCode;

use weftd::settings::{self, Settings};

fn main() -> ExitCode {
    match run(&settings::command().get_matches()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("weftd: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(flags: &clap::ArgMatches) -> io::Result<()> {
    let settings = Settings::resolve(flags)?;
    if flags.get_flag("check") {
        return io::stdout().write_all(weftd::server::check(settings)?.as_bytes());
    }
    weftd::server::serve(settings)
}
