//! `weft keygen`: makes the key that a cluster's daemons share.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use weftd::settings::ClusterKey;

#[derive(clap::Args)]
pub struct Options {
    /// Where to write the key. An existing file is never replaced
    #[arg(default_value = ClusterKey::DEFAULT_FILE)]
    file: PathBuf,
}

pub fn main(Options { file }: Options) -> Result<()> {
    write(&file).with_context(|| format!("cannot write {}", file.display()))?;
    println!("Wrote {}. Copy it to every node, with its owner and mode.", file.display());
    Ok(())
}

fn write(file: &Path) -> Result<()> {
    fs::create_dir_all(file.parent().unwrap_or(file))?;
    match ClusterKey::generate(file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("it exists; to replace the key, remove it first")
        }
        written => Ok(written?),
    }
}
