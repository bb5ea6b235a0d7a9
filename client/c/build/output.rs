//! The files that the build produces.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Collects headers and Rust sources, and writes those that have changed.
#[derive(Default)]
pub struct Output {
    headers: BTreeMap<PathBuf, String>,
    sources: BTreeMap<PathBuf, String>,
}

impl Output {
    /// Adds a header, which programs include by `name`.
    pub fn header(&mut self, name: impl Into<PathBuf>, text: String) {
        self.headers.insert(name.into(), text);
    }

    /// Adds Rust source, for `include!(concat!(env!("OUT_DIR"), "/NAME"))`.
    pub fn rust(&mut self, name: impl Into<PathBuf>, text: String) {
        self.sources.insert(name.into(), text);
    }

    /// Writes everything, and removes the headers that an earlier build left in `include_dir`.
    pub fn write(&self, include_dir: &Path, source_dir: &Path) -> io::Result<()> {
        for (dir, files) in [(include_dir, &self.headers), (source_dir, &self.sources)] {
            for (name, text) in files {
                write_if_changed(&dir.join(name), text)?;
            }
        }
        for path in crate::files_under(include_dir)? {
            if !path.strip_prefix(include_dir).is_ok_and(|name| self.headers.contains_key(name)) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

/// Leaves an unchanged file its time, so that `make` rebuilds nothing that includes it.
fn write_if_changed(path: &Path, text: &str) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    fs::create_dir_all(path.parent().expect("the file is in a folder"))?;
    fs::write(path, text)
}
