//! The harness of Weft's multi-process tests. A case is written once, and runs on each [`Route`].
//!
//! A file in `suite/` is an area, whose `cases` function fills a [`Suite`]:
//!
//! ```text
//! pub fn cases(suite: &mut Suite) {
//!     suite.c("rma", "shmem/rma.c").ranks(4).prints("done");
//!     suite.rust("put", || Ok(())).routes(&[Route::Node]);
//!     suite.test("usage", |bed| bed.run(bed.weft().arg("run"))?.exited(2)?.has("PROGRAM").map(drop));
//! }
//! ```

mod bed;
mod daemon;
mod guest;
mod mpi;
mod process;
mod profile;
mod program;
mod rail;
mod release;
mod route;
mod runner;
mod suite;

pub use anyhow::{Context, Result, bail, ensure};
pub use nix::sys::signal::Signal;

pub use bed::{Bed, built, repository};
pub use daemon::Daemon;
pub use mpi::Mpi;
pub use process::{Finished, Process};
pub use profile::emulate_nic;
pub use program::Program;
pub use rail::SecondRail;
pub use release::Release;
pub use route::Route;
pub use runner::{Area, main};
pub use suite::{Case, Suite};
