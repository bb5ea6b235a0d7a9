//! `weft armci`: an ARMCI installation for one MPI library, as Global Arrays looks for it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::compile::Installation;
use crate::folder::{link, link_all, run, write};

const SHIM: &str = include_str!("../../../../client/c/mpi/armci.c");
/// The shim's one call into Weft, for a library that only carries a path.
const LOCATOR: &str = "void weft_armci_start_v1(void) {}\n";
/// A macro of each MPI library, and Debian's name for it.
const DEBIAN_NAMES: [(&str, &str); 2] =
    [("#define OPEN_MPI ", "openmpi"), ("#define MPICH ", "mpich")];
/// The other ARMCIs that Global Arrays runs on, and a symbol that only each defines.
const OTHERS: [(&str, &str); 2] = [("ARMCI-MPI", "ARMCII_GLOBAL_STATE"), ("ComEx", "comex_init")];
/// Tells our files from another project's of the same name.
const MARK: &str = "Made by `weft armci`";

#[derive(clap::Args)]
pub struct Options {
    /// The MPI library's C compiler
    #[arg(long, env = "MPICC", default_value = "mpicc")]
    mpicc: String,
    /// Leave it to each program's run path to find Weft, so that the folder can be moved
    #[arg(long)]
    relocatable: bool,
    /// Gets bin/, include/ and lib/; pass it to Global Arrays' configure as --with-armci=DIR
    dir: PathBuf,
}

pub fn main(Options { mpicc, relocatable, dir }: &Options) -> Result<()> {
    let (weft, scratch) = (Installation::find()?, tempfile::tempdir()?);
    let [source, object, archive] =
        ["armci.c", "armci.o", "libweft-armci-mpi.a"].map(|name| scratch.path().join(name));
    fs::write(&source, SHIM)?;
    let mut options = mpicc.split_whitespace();
    let name = options.next().context("--mpicc names no compiler")?;
    let compiler = || {
        let mut compiler = Command::new(name);
        compiler.args(options.clone()).args(["-O2", "-fPIC", "-I"]).arg(&weft.include);
        compiler
    };
    run(compiler().arg("-c").arg(&source).arg("-o").arg(&object))?;
    let macros = run(compiler().args(["-dM", "-E"]).arg(&source))?;
    run(Command::new("ar").arg("rcs").args([&archive, &object]))?;

    let (include, lib) = (dir.join("include"), dir.join("lib"));
    for folder in [&include, &lib] {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    fs::copy(&archive, lib.join("libweft-armci-mpi.a"))?;
    if !relocatable {
        make_locator(&lib, scratch.path())?;
    }
    // Asking for the shim makes the link fail if another ARMCI comes first.
    let locator = if *relocatable { "" } else { "libweft-locator.so " };
    let script = format!(
        "EXTERN(weft_armci_excludes_any_other)\n\
         INPUT(libweft-armci-mpi.a AS_NEEDED({locator}libweft.so.1))\n"
    );
    fs::write(lib.join("libarmci.so"), &script)?;
    if let Some((_, mpi)) = DEBIAN_NAMES.iter().find(|(sign, _)| macros.contains(sign)) {
        // Debian's Global Arrays asks for its ARMCI-MPI by this name.
        fs::write(lib.join(format!("libarmci-{mpi}.so")), &script)?;
        make_ga_config(dir, mpi)?;
    }
    make_fortran_guard(&lib)?;
    make_static_library(&object, &weft.lib.join("libweft.a"), &lib.join("libarmci.a"))?;
    // Links, so that the folder follows Weft's upgrades.
    link_all(&weft.include, &include, |name| ["armci.h", "armcix.h", "message.h"].contains(&name))?;
    link(&weft.lib.join("libweft.so.1"), &lib.join("libweft.so.1"))
}

/// Wraps Debian's `ga-config`, whose `--ldflags` would put the system's ARMCI-MPI before ours.
fn make_ga_config(dir: &Path, mpi: &str) -> Result<()> {
    let debians = format!("/usr/lib/{}-linux-gnu/ga/{mpi}/bin/ga-config", std::env::consts::ARCH);
    let script = format!(
        r#"#!/bin/sh
# {MARK}: Debian's Global Arrays on this folder's ARMCI.
for option; do
    case $option in
    --ldflags | --network_ldflags) echo "-L$(dirname "$(dirname "$(readlink -f "$0")")")/lib" ;;
    *) {debians} "$option" || exit ;;
    esac
done
"#
    );
    write_unless_foreign(&dir.join("bin/ga-config"), &script)
}

/// Makes a Fortran link fail if it names `lib` and yet takes another ARMCI from an earlier folder.
///
/// Such a link opens none of our `libarmci` files. But gfortran ends it with `-lgfortran`, and searches
/// its own folder last, so a linker script of that name sees what was linked.
fn make_fortran_guard(lib: &Path) -> Result<()> {
    let found = run(Command::new("gfortran").arg("-print-file-name=libgfortran.so"));
    let real = found.ok().and_then(|path| fs::canonicalize(path.trim()).ok());
    let name = real.as_ref().and_then(|path| path.file_name()?.to_str());
    let version = name.and_then(|name| name.strip_prefix("libgfortran.so.")?.split('.').next());
    let Some(version) = version else { return Ok(()) };
    let mut script = format!(
        "/* {MARK}: gfortran's library, and a check of the program's ARMCI. */\n\
         INPUT(libgfortran.so.{version})\n"
    );
    for (other, symbol) in OTHERS {
        script += &format!(
            "ASSERT(!DEFINED({symbol}), \"an earlier -L holds {other}, so this program would not \
             run on Weft. Put the -L of Weft's ARMCI folder first; for NWChem on Debian's Global \
             Arrays, set EXTERNAL_GA_PATH to that folder\")\n"
        );
    }
    write_unless_foreign(&lib.join("libgfortran.so"), &script)
}

/// The folder may also be the prefix of Global Arrays or of GCC, whose files must stay.
fn write_unless_foreign(path: &Path, text: &str) -> Result<()> {
    let is_ours = fs::read_to_string(path).is_ok_and(|old| old.contains(MARK));
    if is_ours || !(path.exists() || path.is_symlink()) {
        write(path, text)?;
    }
    Ok(())
}

/// Makes a library whose SONAME is the path of Weft's in `lib`. A program that is linked with it loads
/// that path, although `ga-config` and NWChem's makefile drop the run path.
fn make_locator(lib: &Path, scratch: &Path) -> Result<()> {
    let (source, weft) = (scratch.join("locator.c"), lib.canonicalize()?.join("libweft.so.1"));
    fs::write(&source, LOCATOR)?;
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-nostdlib", "-Xlinker", "-soname", "-Xlinker"]).arg(weft);
    run(compiler.arg(source).arg("-o").arg(lib.join("libweft-locator.so"))).map(drop)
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
