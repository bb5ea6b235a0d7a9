//! Programs that tests run: C and C++ sources, and Rust functions of the test executable.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, ensure};

use crate::{Release, built, guest, repository};

/// Makes the test executable run the function that the next argument names.
pub(crate) const FUNCTION_FLAG: &str = "--function";

type Outcome = OnceLock<Result<(), String>>;

/// A program, from [`Suite`](crate::Suite). It is built at most once in a run, when it is needed.
#[derive(Clone)]
pub struct Program(Arc<Kind>);

enum Kind {
    Source { source: String, flags: Vec<String>, outcome: Outcome },
    Function { name: String },
    Built { name: &'static str },
    Package { outcome: Outcome },
    ReleasedSource { release: &'static Release, source: PathBuf, outcome: Outcome },
    ReleasedBuilt { release: &'static Release, name: &'static str },
}

impl Program {
    pub(crate) fn source(source: &str, flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        Self(Arc::new(Kind::Source { source: source.into(), flags, outcome: OnceLock::new() }))
    }

    pub(crate) fn function(name: String) -> Self {
        Self(Arc::new(Kind::Function { name }))
    }

    /// An executable of the workspace.
    pub fn built(name: &'static str) -> Self {
        Self(Arc::new(Kind::Built { name }))
    }

    /// The Debian package of the build under test, as the one word.
    pub fn package() -> Self {
        Self(Arc::new(Kind::Package { outcome: OnceLock::new() }))
    }

    /// The C program at `source`, compiled with the headers of `release` and linked to its library.
    /// It has no run path, so that `LD_LIBRARY_PATH` alone chooses the library that it runs on.
    pub fn released_source(release: &'static Release, source: PathBuf) -> Self {
        Self(Arc::new(Kind::ReleasedSource { release, source, outcome: OnceLock::new() }))
    }

    /// An executable of `release`.
    pub fn released(release: &'static Release, name: &'static str) -> Self {
        Self(Arc::new(Kind::ReleasedBuilt { release, name }))
    }

    /// The words that start it.
    pub fn words(&self) -> Result<Vec<OsString>> {
        let binary = match &*self.0 {
            Kind::Function { name } => {
                let executable = std::env::current_exe()?;
                return Ok(vec![executable.into(), FUNCTION_FLAG.into(), name.into()]);
            }
            Kind::Built { name } => built(name),
            Kind::Source { source, flags, outcome } => {
                let name = format!("{source}{}", flags.concat()).replace(['/', '.'], "_");
                let binary = built("test-programs").join(name);
                once_on_host(outcome, || compile(source, flags, &binary))?;
                binary
            }
            Kind::Package { outcome } => {
                let package = built("test-programs/weft.deb");
                once_on_host(outcome, || pack(&package))?;
                package
            }
            Kind::ReleasedBuilt { release, name } => {
                release.build().map(|()| release.built(name))?
            }
            Kind::ReleasedSource { release, source, outcome } => {
                release.build()?;
                let name: Vec<_> = source.iter().rev().take(2).collect();
                let binary = release.built("").join(name.join("_".as_ref())).with_extension("");
                once_on_host(outcome, || compile_released(release, source, &binary))?;
                binary
            }
        };
        ensure!(binary.exists(), "{binary:?} was not built: name it in the case's `uses`");
        Ok(vec![binary.into()])
    }
}

/// Runs `build` once, and repeats its outcome. The guest cannot build: it uses what the host left.
pub(crate) fn once_on_host(outcome: &Outcome, build: impl FnOnce() -> Result<()>) -> Result<()> {
    if guest::is_inside() {
        return Ok(());
    }
    let outcome = outcome.get_or_init(|| build().map_err(|error| format!("{error:#}")));
    outcome.clone().map_err(|error| anyhow!(error))
}

/// Runs a command that builds `what`.
pub(crate) fn run_tool(command: &mut Command, what: &str) -> Result<()> {
    let output = command.output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{what} does not build:\n{messages}");
    Ok(())
}

fn compile(source: &str, flags: &[String], binary: &Path) -> Result<()> {
    std::fs::create_dir_all(built("test-programs"))?;
    let sources = repository("tests/c");
    let mut compiler = Command::new(built("weft"));
    compiler
        .arg(if source.ends_with(".c") { "cc" } else { "c++" })
        .args(["-O1", "-Wall", "-Werror", "-pthread", "-I"])
        .args([&sources, &sources.join(source)])
        .args(flags);
    run_tool(compiler.args(["-lm", "-o"]).arg(binary), source)
}

fn pack(package: &Path) -> Result<()> {
    let folder = built("test-programs");
    std::fs::create_dir_all(&folder)?;
    let script = r#"made=$("$0" "$1" "$2") && mv "$made" "$3""#;
    let paths = [repository("packaging/deb"), built(""), folder, package.into()];
    run_tool(Command::new("sh").args(["-c", script]).args(paths), "the Debian package")
}

fn compile_released(release: &Release, source: &Path, binary: &Path) -> Result<()> {
    let mut compiler = Command::new("cc");
    compiler.arg("-pthread").arg(source);
    compiler.arg("-I").arg(release.built("include")).arg("-I").arg(release.source("tests/c"));
    compiler.arg("-L").arg(release.built("")).args(["-lweft", "-lm", "-o"]).arg(binary);
    run_tool(&mut compiler, &source.to_string_lossy())
}
