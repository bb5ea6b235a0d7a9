//! The Weft daemon.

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

fn run(flags: &clap::ArgMatches) -> std::io::Result<()> {
    let settings = Settings::resolve(flags)?;
    if flags.get_flag("check") {
        return Ok(());
    }
    weftd::logger::start(settings.log_level);
    weftd::control::serve(settings)
}
