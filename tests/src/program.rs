//! Programs that tests run: C and C++ sources, and Rust functions of the test executable.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, ensure};

use crate::{built, guest, repository};

/// Makes the test executable run the function that the next argument names.
pub(crate) const FUNCTION_FLAG: &str = "--function";

/// A program, from [`Suite`](crate::Suite). It is built at most once in a run, when it is needed.
#[derive(Clone)]
pub struct Program(Arc<Kind>);

enum Kind {
    Source { source: String, flags: Vec<String>, outcome: OnceLock<Result<(), String>> },
    Function { name: String },
    Built { name: &'static str },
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

    /// The words that start it.
    pub fn words(&self) -> Result<Vec<OsString>> {
        match &*self.0 {
            Kind::Built { name } => Ok(vec![built(name).into()]),
            Kind::Function { name } => {
                Ok(vec![std::env::current_exe()?.into(), FUNCTION_FLAG.into(), name.into()])
            }
            Kind::Source { source, flags, outcome } => {
                let name = format!("{source}{}", flags.concat()).replace(['/', '.'], "_");
                let binary = built("test-programs").join(name);
                if guest::is_inside() {
                    ensure!(
                        binary.exists(),
                        "{source} was not built: name it in the case's `uses`"
                    );
                } else {
                    let build = || compile(source, flags, &binary).map_err(|e| format!("{e:#}"));
                    outcome.get_or_init(build).clone().map_err(|error| anyhow!(error))?;
                }
                Ok(vec![binary.into()])
            }
        }
    }
}

fn compile(source: &str, flags: &[String], binary: &Path) -> Result<()> {
    std::fs::create_dir_all(built("test-programs"))?;
    let sources = repository("tests/c");
    let compiler = Command::new(built("weft"))
        .arg(if source.ends_with(".c") { "cc" } else { "c++" })
        .args(["-O1", "-Wall", "-Werror", "-pthread", "-I"])
        .args([&sources, &sources.join(source)])
        .args(flags)
        .args(["-lm", "-o"])
        .arg(binary)
        .output()?;
    let messages = String::from_utf8_lossy(&compiler.stderr);
    ensure!(compiler.status.success(), "{source} does not build:\n{messages}");
    Ok(())
}
