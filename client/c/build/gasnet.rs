//! The pkg-config files through which GASNet's clients find a conduit.

use std::path::Path;
use std::{fs, io};

/// Writes one file for each threading mode into `dir`, which lies beside the library.
pub fn write_pkg_config(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    for mode in ["seq", "parsync", "par"] {
        let text = include_str!("gasnet.pc.in")
            .replace("@MODE@", &mode.to_uppercase())
            .replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        fs::write(dir.join(format!("gasnet-weft-{mode}.pc")), text)?;
    }
    Ok(())
}
