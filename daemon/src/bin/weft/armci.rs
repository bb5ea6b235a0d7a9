//! `weft armci`: an ARMCI installation for one MPI library, as Global Arrays looks for it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::compile::Installation;

const SHIM: &str = include_str!("../../../../client/c/mpi/armci.c");
/// A linker script, so that `-larmci` brings in the shim and then the library.
const LIBRARY: &str = "INPUT(libweft-armci-mpi.a AS_NEEDED(libweft.so.1))\n";

#[derive(clap::Args)]
pub struct Options {
    /// The MPI library's C compiler
    #[arg(long, env = "MPICC", default_value = "mpicc")]
    mpicc: String,
    /// Gets include/ and lib/; pass it to Global Arrays' configure as --with-armci=DIR
    dir: PathBuf,
}

pub fn main(Options { mpicc, dir }: &Options) -> Result<ExitCode> {
    let (weft, scratch) = (Installation::find()?, tempfile::tempdir()?);
    let [source, object, archive] =
        ["armci.c", "armci.o", "libweft-armci-mpi.a"].map(|name| scratch.path().join(name));
    fs::write(&source, SHIM)?;
    let mut words = mpicc.split_whitespace();
    let mut compiler = Command::new(words.next().context("--mpicc names no compiler")?);
    compiler.args(words).args(["-O2", "-fPIC", "-c", "-I"]).arg(&weft.include);
    run(compiler.arg(&source).arg("-o").arg(&object))?;
    run(Command::new("ar").arg("rcs").args([&archive, &object]))?;

    let (include, lib) = (dir.join("include"), dir.join("lib"));
    for folder in [&include, &lib] {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    fs::copy(&archive, lib.join("libweft-armci-mpi.a"))?;
    fs::write(lib.join("libarmci.so"), LIBRARY)?;
    // Links, so that the folder follows Weft's upgrades; relative, so that a prefix can be moved.
    let links = [
        (&weft.include, "armci.h", &include),
        (&weft.include, "message.h", &include),
        (&weft.lib, "libweft.so.1", &lib),
    ];
    for (from, name, to) in links {
        if fs::canonicalize(from)? != fs::canonicalize(to)? {
            run(Command::new("ln").args(["-sfr", "--"]).arg(from.join(name)).arg(to.join(name)))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {name}"))?;
    ensure!(status.success(), "{name} has failed");
    Ok(())
}
