//! The pkg-config files through which GASNet's clients find a conduit, or the tools alone.

use std::path::Path;
use std::{fs, io};

const CONDUIT: &str = include_str!("gasnet.pc.in");
const TOOLS: &str = include_str!("gasnet_tools.pc.in");

/// Writes one file for each threading mode into `dir`, which lies beside the library.
pub fn write_pkg_config(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    for (name, template, mode) in [
        ("gasnet-weft-seq", CONDUIT, "SEQ"),
        ("gasnet-weft-parsync", CONDUIT, "PARSYNC"),
        ("gasnet-weft-par", CONDUIT, "PAR"),
        ("gasnet_tools-seq", TOOLS, "SINGLE"),
        ("gasnet_tools-par", TOOLS, "SAFE"),
    ] {
        let text = template.replace("@MODE@", mode).replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        fs::write(dir.join(format!("{name}.pc")), text)?;
    }
    Ok(())
}
