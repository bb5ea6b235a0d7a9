//! Builds what surrounds `libweft.so`: its headers, its generated entry points and its C parts.
//!
//! `target/<profile>` ends up like an installed prefix: `include/` holds a copy of this crate's
//! `include/` and the generated headers, and the library's SONAME links to it.

mod gasnet;
mod shmem;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use itertools::Itertools;
use walkdir::WalkDir;

const SONAME: &str = "libweft.so.1";

/// The text of each header, by the name under which programs include it.
type Headers = BTreeMap<PathBuf, String>;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=include");
    println!("cargo::rerun-if-changed=native");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let profile_dir = out_dir.ancestors().nth(3).expect("OUT_DIR is <profile>/build/<crate>/out");
    let include_dir = profile_dir.join("include");

    let mut headers = shmem::headers();
    for path in files_under(Path::new("include"))? {
        let name = path.strip_prefix("include").expect("it was found there");
        headers.insert(name.into(), fs::read_to_string(&path)?);
    }
    write_headers(&include_dir, &headers)?;
    write_if_changed(&out_dir.join("shmem.rs"), &shmem::entry_points())?;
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

/// Also removes the headers that an earlier build left in `include_dir`.
fn write_headers(include_dir: &Path, headers: &Headers) -> io::Result<()> {
    for (name, text) in headers {
        write_if_changed(&include_dir.join(name), text)?;
    }
    for path in files_under(include_dir)? {
        if !path.strip_prefix(include_dir).is_ok_and(|name| headers.contains_key(name)) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// An unchanged file keeps its modification time, so that `make` rebuilds nothing that includes it.
fn write_if_changed(path: &Path, text: &str) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    fs::create_dir_all(path.parent().expect("the file is in a folder"))?;
    fs::write(path, text)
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
    let entries = WalkDir::new(dir).sort_by_file_name().into_iter();
    let files = entries.filter_ok(|entry| entry.file_type().is_file());
    files.map(|entry| Ok(entry?.into_path())).collect()
}
