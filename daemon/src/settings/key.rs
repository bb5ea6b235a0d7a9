//! The cluster key, which daemons prove to each other.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use hmac::{Hmac, Mac};
use sha2::Sha256;

const LENGTHS: std::ops::RangeInclusive<usize> = 16..=4096;

/// The secret that a cluster's daemons share.
#[derive(Clone)]
pub struct ClusterKey(Hmac<Sha256>);

impl ClusterKey {
    /// The system's key file.
    pub const DEFAULT_FILE: &str = "/etc/weft/cluster.key";

    /// The key with this text. Space around it does not count.
    pub fn new(text: &[u8]) -> io::Result<Self> {
        let text = text.trim_ascii();
        if !LENGTHS.contains(&text.len()) {
            let (least, most) = LENGTHS.into_inner();
            let cause = format!("a key has {least} to {most} bytes; make one with `weft keygen`");
            return Err(io::Error::other(cause));
        }
        Hmac::new_from_slice(text).map(Self).map_err(|error| io::Error::other(error.to_string()))
    }

    /// Reads a key file, unless others could read it too.
    pub fn load(path: &Path) -> io::Result<Self> {
        read_secret(path).and_then(|text| Self::new(&text)).map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::NotFound => "; make one with `weft keygen`",
                _ => "",
            };
            io::Error::new(error.kind(), format!("key file {}: {error}{advice}", path.display()))
        })
    }

    /// Writes a random key to a new file that only its owner can read.
    pub fn generate(path: &Path) -> io::Result<()> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(io::Error::other)?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
        writeln!(file, "{}", hex::encode(key))
    }

    /// A fresh authenticator under this key.
    pub fn mac(&self) -> Hmac<Sha256> {
        self.0.clone()
    }
}

/// Reads a file that others cannot.
pub(super) fn read_secret(path: &Path) -> io::Result<Vec<u8>> {
    const LONGEST: u64 = 1 << 20;
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    // Root may share its file with the daemon's group.
    let forbidden = if metadata.uid() == 0 { 0o027 } else { 0o077 };
    if metadata.mode() & forbidden != 0 {
        let mode = metadata.mode() & 0o777;
        let cause = format!("its mode {mode:03o} opens it to others; run `chmod 600` on it");
        return Err(io::Error::other(cause));
    }
    let mut text = Vec::new();
    file.take(LONGEST).read_to_end(&mut text)?;
    Ok(text)
}
