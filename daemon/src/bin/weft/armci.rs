//! `weft armci`: an ARMCI installation for one MPI library, as Global Arrays looks for it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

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
    make_static_library(&object, &weft.lib.join("libweft.a"), &lib.join("libarmci.a"))?;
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

/// Copies `libweft.a` with the shim before its members, and lets the shim's routines replace theirs.
fn make_static_library(shim: &Path, libweft: &Path, library: &Path) -> Result<()> {
    let symbols = run(Command::new("nm").args(["-gP", "--defined-only"]).arg(shim))?;
    let names = symbols.lines().filter_map(|line| line.split(' ').next());
    let mut copy = Command::new("objcopy");
    // ar would hand Rust's bitcode to the system's LLVM, which may be too old to read it.
    copy.args(["--strip-debug", "--remove-section=.llvmbc", "--remove-section=.llvmcmd"]);
    run(copy.args(names.map(|name| format!("--weaken-symbol={name}"))).args([libweft, library]))?;
    let members = run(Command::new("ar").arg("t").arg(library))?;
    let first = members.lines().next().context("libweft.a is empty")?;
    run(Command::new("ar").args(["rsb", first]).args([library, shim])).map(drop)
}

/// Returns what the command prints.
fn run(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} has failed");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
