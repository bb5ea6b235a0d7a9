//! What one run of a case has to work with: its route, a scratch folder, a deadline and commands.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use weft_proto::control::attach::SOCKET_VARIABLE;

use crate::{Case, Finished, Process, Route};

/// The variable that tells every process of a case its route's name.
const ROUTE_VARIABLE: &str = "TEST_ROUTE";

/// A file of the build under test, such as `weftd` or `include`.
pub fn built(name: &str) -> PathBuf {
    let executable = std::env::current_exe().expect("the test executable has a path");
    executable.ancestors().nth(2).expect("it lies in target/PROFILE/deps").join(name)
}

/// A file of the repository.
pub fn repository(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name)
}

/// One run of a case, on one route.
pub struct Bed {
    /// The route under test.
    pub route: Route,
    deadline: Deadline,
    environment: Vec<(String, String)>,
    scratch: TempDir,
}

#[derive(Clone, Copy)]
pub(crate) struct Deadline(Instant);

impl Deadline {
    /// Polls until `check` gives a value.
    pub(crate) fn until<T>(
        self,
        what: &str,
        mut check: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut pause = Duration::from_millis(1);
        loop {
            if let Some(value) = check()? {
                return Ok(value);
            }
            ensure!(Instant::now() < self.0, "timed out waiting for {what}");
            std::thread::sleep(pause);
            pause = (pause + pause / 4).min(Duration::from_millis(50));
        }
    }
}

impl Bed {
    pub(crate) fn new(case: &Case, route: Route) -> Result<Self> {
        // In /tmp, since sockets need short paths; and open, since some cases change their user.
        let mut folder = tempfile::Builder::new();
        folder.prefix("weft-test-").permissions(PermissionsExt::from_mode(0o755));
        let (deadline, scratch) =
            (Deadline(Instant::now() + case.timeout), folder.tempdir_in("/tmp")?);
        Ok(Self { route, deadline, environment: case.environment.clone(), scratch })
    }

    /// A path in the scratch folder, which is removed afterwards.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// A command with the case's environment, `TEST_ROUTE`, and a `WEFT_SOCKET` in the scratch
    /// folder, which keeps it away from any daemon of the machine's own.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // cargo's path would hide a program's own run path.
        command.env_remove("LD_LIBRARY_PATH").stdin(std::process::Stdio::null());
        command
            .env(SOCKET_VARIABLE, self.path("weftd.sock"))
            .env(ROUTE_VARIABLE, self.route.name());
        if matches!(self.route, Route::TcpUring | Route::TcpMio) {
            command.env("WEFT_TCP_DRIVER", self.route.tcp_driver());
        }
        command.envs(self.environment.iter().cloned());
        command
    }

    /// The `weft` command.
    pub fn weft(&self) -> Command {
        self.command(built("weft"))
    }

    /// `weft run` on this route, still without a program. [`Route::Node`] ignores `nodes`.
    pub fn weft_run(&self, ranks: u32, nodes: u32) -> Command {
        let mut command = self.weft();
        command.args(["run", "-n", &ranks.to_string(), "--nodes"]);
        match self.route {
            Route::Node => command.arg("1"),
            route => command.args([&nodes.to_string(), "--fabric", route.fabric()]),
        };
        command
    }

    /// Starts a process, and captures its output. It is killed if the calling thread ends.
    pub fn spawn(&self, command: &mut Command) -> Result<Process> {
        Process::spawn(command, self.deadline)
    }

    /// Runs a process to its end.
    pub fn run(&self, command: &mut Command) -> Result<Finished> {
        self.spawn(command)?.wait()
    }

    /// Polls until `holds`, or the case's time is up.
    pub fn until(&self, what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        self.deadline.until(what, || Ok(holds()?.then_some(())))
    }
}
