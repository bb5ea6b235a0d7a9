//! From a return address to a function, a file and a line.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use serde::Serialize;

use super::files::shown;

/// A call site as a rank has recorded it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: PathBuf,
    pub line: u64,
    pub address: u64,
}

/// As much as is known of a call site.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Location {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u64>,
    /// `OBJECT+0xADDRESS`, where there is no line.
    pub address: Option<String>,
}

/// The ELF files that have been opened, or could not be.
#[derive(Default)]
pub struct Symbols(BTreeMap<PathBuf, Option<Loader>>);

impl Symbols {
    pub fn locate(&mut self, &Place { ref file, line, address }: &Place) -> Location {
        if file.as_os_str().is_empty() {
            return Location::default();
        }
        if line > 0 {
            return Location { file: Some(shown(file)), line: Some(line), ..Location::default() };
        }
        let load = || file.is_file().then(|| Loader::new(file).ok()).flatten();
        let loader = self.0.entry(file.clone()).or_insert_with(load).as_ref();
        // The address after a call may belong to the next line.
        let call = address.saturating_sub(1);
        loader.and_then(|loader| from_debug_information(loader, call)).unwrap_or_else(|| Location {
            function: loader.and_then(|loader| symbol(loader, call)),
            address: Some(format!("{}+{call:#x}", shown(file.file_name().unwrap_or_default()))),
            ..Location::default()
        })
    }
}

fn symbol(loader: &Loader, address: u64) -> Option<String> {
    Some(shown(&*addr2line::demangle_auto(loader.find_symbol(address)?.into(), None)))
}

/// The innermost frame that is not an inline function of Weft's headers.
fn from_debug_information(loader: &Loader, address: u64) -> Option<Location> {
    let mut frames = loader.find_frames(address).ok()?;
    loop {
        let frame = frames.next().ok()??;
        let (file, line) = frame.location.and_then(|at| at.file.zip(at.line))?;
        if !is_in_headers(Path::new(file)) {
            let function = frame.function.and_then(|name| Some(shown(&*name.demangle().ok()?)));
            return Some(Location {
                function: function.or_else(|| symbol(loader, address)),
                file: Some(shown(file)),
                line: Some(line.into()),
                address: None,
            });
        }
    }
}

fn is_in_headers(file: &Path) -> bool {
    let folder = file.parent().unwrap_or(file);
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_public = ["gasnet", "shmem", "rocshmem"].iter().any(|start| name.starts_with(start));
    folder.ends_with("weft/gasnet") || is_public && name.contains(".h")
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.file.as_deref().and_then(|file| file.rsplit('/').next());
        match (name.zip(self.line), &self.address) {
            (Some((name, line)), _) => write!(f, "{name}:{line}")?,
            (None, Some(address)) => f.write_str(address)?,
            (None, None) => f.write_str("other places")?,
        }
        self.function.iter().try_for_each(|function| write!(f, " in {function}"))
    }
}
