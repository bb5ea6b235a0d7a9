//! The commands that administer a daemon over gRPC. Each has a module.

pub mod doctor;
pub mod drain;
pub mod format;
pub mod jobs;
pub mod kill;
mod private;
pub mod reload;
pub mod status;
pub mod top;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Termination};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use tonic::transport::{Channel, Endpoint};
use weft_proto::control::admin::admin_client::AdminClient;
use weft_proto::control::admin::socket_beside;
use weft_proto::control::attach::{DEFAULT_SOCKET, SOCKET_VARIABLE, socket_from_environment};

/// How long the daemon has to answer a call.
const PATIENCE: Duration = Duration::from_secs(60);
/// How often a call is made before the daemon counts as gone.
const TRIES: usize = 4;

pub type Client = AdminClient<Channel>;

#[derive(clap::Args)]
pub struct Common {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Common {
    /// Prints `value` as one line of JSON, or else its `text`.
    fn print(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let text = if self.json { serde_json::to_string(value)? + "\n" } else { text() };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

/// Connects to the daemon that `WEFT_SOCKET` names.
pub async fn connect() -> Result<Client> {
    connect_to(&socket(), PATIENCE).await
}

fn socket() -> PathBuf {
    socket_beside(&socket_from_environment().unwrap_or(DEFAULT_SOCKET.into()))
}

async fn connect_to(socket: &Path, patience: Duration) -> Result<Client> {
    let path = socket.to_str().with_context(|| format!("{SOCKET_VARIABLE} is not UTF-8"))?;
    match Endpoint::from_shared(format!("unix:{path}"))?.timeout(patience).connect().await {
        Ok(channel) => Ok(AdminClient::new(channel).max_decoding_message_size(usize::MAX)),
        Err(error) => bail!(
            "no daemon answers at {path} ({}): start one with `systemctl start weftd` or \
             `weftd`, or set {SOCKET_VARIABLE}",
            anyhow!(error).root_cause()
        ),
    }
}

/// Runs a command, and words a refusal as the daemon did.
pub fn run(command: impl Future<Output = Result<impl Termination>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(command).map(Termination::report).or_else(|error| {
        match error.downcast_ref::<io::Error>().map(io::Error::kind) {
            // Whoever read the output has seen enough.
            Some(io::ErrorKind::BrokenPipe) => Ok(ExitCode::SUCCESS),
            _ => Err(explain(error)),
        }
    })
}

/// Makes a call again if its connection is cut, as a reload does. The client reconnects by itself.
async fn persist<T>(
    mut call: impl AsyncFnMut() -> Result<tonic::Response<T>, tonic::Status>,
) -> Result<T, tonic::Status> {
    let (start, mut tries) = (Instant::now(), 1);
    loop {
        match call().await {
            Err(status) if is_cut(&status) && tries < TRIES && start.elapsed() < PATIENCE => {
                tries += 1;
            }
            outcome => return outcome.map(tonic::Response::into_inner),
        }
    }
}

/// Whether the status comes from the connection, and not from the daemon.
fn is_cut(status: &tonic::Status) -> bool {
    std::error::Error::source(status).is_some()
}

/// Puts a failed call into words, and leaves any other error as it is.
fn explain(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<tonic::Status>() {
        Some(status) if is_cut(status) => {
            anyhow!("the daemon did not answer: {}", status.message())
        }
        Some(status) => anyhow!("{}", status.message()),
        None => error,
    }
}
