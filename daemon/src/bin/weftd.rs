//! The Weft daemon.

use std::process::ExitCode;

use clap::Parser;
use weftd::settings::{Flags, Settings};

fn main() -> ExitCode {
    match run(Flags::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("weftd: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(flags: Flags) -> std::io::Result<()> {
    let settings = Settings::resolve(flags)?;
    weftd::logger::start(settings.log_level);
    weftd::control::serve(settings)
}
