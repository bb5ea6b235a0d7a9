//! An earlier release of Weft, built from git history by `tests/released/build`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Result, ensure};

use crate::program::{once_on_host, run_tool};
use crate::{built, repository};

/// A release. It is built when a case first needs it, and kept under the target folder.
pub struct Release {
    /// Its version, which is part of its cases' names.
    pub name: &'static str,
    commit: &'static str,
    outcome: OnceLock<Result<(), String>>,
}

impl Release {
    /// The release that was made from `commit`.
    pub const fn new(name: &'static str, commit: &'static str) -> Self {
        Self { name, commit, outcome: OnceLock::new() }
    }

    /// A file of its tree.
    pub fn source(&self, name: &str) -> PathBuf {
        self.folder().join("source").join(name)
    }

    /// A file of its build, such as `weftd` or `include`.
    pub fn built(&self, name: &str) -> PathBuf {
        self.folder().join("target/release").join(name)
    }

    pub(crate) fn build(&self) -> Result<()> {
        once_on_host(&self.outcome, || {
            let mut build = Command::new(repository("tests/released/build"));
            run_tool(build.arg(self.commit).arg(built("")), &format!("release {}", self.name))
        })?;
        ensure!(self.built("weftd").exists(), "name release {} in the case's `uses`", self.name);
        Ok(())
    }

    fn folder(&self) -> PathBuf {
        built("released").join(self.commit)
    }
}
