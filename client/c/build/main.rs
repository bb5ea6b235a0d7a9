//! Builds what surrounds `libweft.so`: its headers, its generated entry points and its C parts.
//!
//! `target/<profile>` ends up like an installed prefix: `include/` holds a copy of this crate's
//! `include/` and the generated headers, and the library's SONAME links to it.

mod gasnet;
mod output;
mod shmem;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use output::Output;
use walkdir::WalkDir;

const SONAME: &str = "libweft.so.1";

/// One for each API that is generated from tables.
#[rustfmt::skip]
const GENERATORS: &[fn(&mut Output)] = &[
    shmem::generate,
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=include");
    println!("cargo::rerun-if-changed=native");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let profile_dir = out_dir.ancestors().nth(3).expect("OUT_DIR is <profile>/build/<crate>/out");
    let include_dir = profile_dir.join("include");

    let mut output = Output::default();
    for path in files_under(Path::new("include"))? {
        let name = path.strip_prefix("include").expect("it was found there");
        output.header(name, fs::read_to_string(&path)?);
    }
    GENERATORS.iter().for_each(|generate| generate(&mut output));
    output.write(&include_dir, &out_dir)?;

    gasnet::write_pkg_config(&profile_dir.join("pkgconfig"))?;

    compile_native_parts(&include_dir)?;
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");
    // The library leaves a thread and exit handlers behind, so it must outlive `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    match std::os::unix::fs::symlink("libweft.so", profile_dir.join(SONAME)) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// Compiles `native/**/*.c`: what Rust cannot express, such as variadics and `long double`.
fn compile_native_parts(include_dir: &Path) -> io::Result<()> {
    let mut sources = files_under(Path::new("native"))?;
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    cc::Build::new()
        .files(sources)
        .include(include_dir)
        .define("WEFT_LIBRARY", None)
        .std("gnu11")
        .flag("-fvisibility=hidden")
        .compile("weft_native");
    Ok(())
}

fn files_under(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(dir).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}
