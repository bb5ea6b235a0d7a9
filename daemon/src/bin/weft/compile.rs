//! `weft cc` and `weft c++`: the system's compiler, with Weft's headers, library and run path.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

/// With one of these, the compiler stops before it links.
const STOP_EARLY: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];
/// Prints the command instead of running it.
const SHOW: &str = "--showme";
/// Links `libweft.a`, and leaves the other libraries as they are.
const STATIC_WEFT: &str = "-static-libweft";
/// With one of these, the compiler links every library statically.
const ALL_STATIC: [&str; 3] = ["-static", "--static", "-static-pie"];
/// `libweft.a`, and the parts of the C library that it needs.
const STATIC_LIBRARIES: [&str; 5] = ["-l:libweft.a", "-lpthread", "-ldl", "-lrt", "-lm"];

#[derive(clap::Args)]
pub struct Options {
    /// Arguments for the compiler; with --showme, the command is printed instead of run, and
    /// with -static-libweft, Weft is linked statically
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub enum Language {
    C,
    Cxx,
}

/// Where the headers and the library are.
pub struct Installation {
    pub include: PathBuf,
    pub lib: PathBuf,
}

impl Installation {
    /// Looks from the executable's place, so that a prefix can be moved.
    pub fn find() -> Result<Self> {
        let executable = std::env::current_exe().context("cannot find this executable")?;
        let bin = executable.parent().unwrap_or(&executable);
        let prefix = bin.parent().unwrap_or(bin);
        let built = Self { include: bin.join("include"), lib: bin.into() };
        let installed = Self { include: prefix.join("include"), lib: prefix.join("lib") };
        [built, installed]
            .into_iter()
            .find(|place| place.include.is_dir() && place.lib.join("libweft.so").exists())
            .with_context(|| {
                format!(
                    "libweft.so and its headers are neither in {} nor under {}; `cargo build \
                     --release` or `make install` puts them there, `cargo install` does not",
                    bin.display(),
                    prefix.display()
                )
            })
    }
}

pub fn main(language: Language, Options { mut arguments }: Options) -> Result<ExitCode> {
    // Not CC, which build systems set to this very command.
    let (variable, default) = match language {
        Language::C => ("WEFT_CC", "cc"),
        Language::Cxx => ("WEFT_CXX", "c++"),
    };
    let chosen = std::env::var(variable).unwrap_or_default();
    let mut words = chosen.split_whitespace();
    let compiler = words.next().unwrap_or(default);
    let show = arguments.extract_if(.., |argument| argument == SHOW).count() > 0;
    let static_weft = arguments.extract_if(.., |argument| argument == STATIC_WEFT).count() > 0;

    let Installation { include, lib } = Installation::find()?;
    let mut command = Command::new(compiler);
    command.args(words).args(&arguments).arg("-I").arg(include);
    if links(&arguments) || (show && arguments.is_empty()) {
        command.arg("-L").arg(&lib);
        if has_any(&arguments, &ALL_STATIC) {
            // Unused parts of cargo's archive name versioned symbols, which libc.a does not have.
            command.arg("-Wl,--gc-sections").args(STATIC_LIBRARIES);
        } else if static_weft {
            command.args(STATIC_LIBRARIES);
        } else {
            command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(lib).arg("-lweft");
        }
    }
    if show {
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        let quoted = shlex::try_join(words.iter().map(AsRef::as_ref))?;
        println!("{compiler} {quoted}");
        return Ok(ExitCode::SUCCESS);
    }
    Err(command.exec()).with_context(|| format!("cannot run {compiler} ({variable} names another)"))
}

/// A library would turn a bare question such as `-v` into a failed link.
fn links(arguments: &[OsString]) -> bool {
    let is_input = |word: &OsString| word == "-" || !word.as_encoded_bytes().starts_with(b"-");
    arguments.iter().any(is_input) && !has_any(arguments, &STOP_EARLY)
}

fn has_any(arguments: &[OsString], flags: &[&str]) -> bool {
    arguments.iter().any(|word| flags.iter().any(|flag| word == flag))
}
