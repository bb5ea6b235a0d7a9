//! The cluster key, which daemons prove to each other.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use hmac::{Hmac, Mac};
use nix::unistd::{Gid, Group, getegid, geteuid};
use sha2::Sha256;

const LENGTHS: std::ops::RangeInclusive<usize> = 16..=4096;

/// The secret that a cluster's daemons share.
#[derive(Clone)]
pub struct ClusterKey(Hmac<Sha256>);

impl ClusterKey {
    /// The system's key file.
    pub const DEFAULT_FILE: &str = "/etc/weft/cluster.key";

    /// The key with this text. What an editor may add around it does not count.
    pub fn new(text: &[u8]) -> io::Result<Self> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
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

    /// Writes a random key to a new file. Only its owner can read it, and the system's daemon if
    /// that owner is root.
    pub fn generate(path: &Path) -> io::Result<()> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(io::Error::other)?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
        if let Some(group) = service_group().filter(|_| geteuid().is_root()) {
            fchown(&file, None, Some(group.as_raw()))?;
            file.set_permissions(Permissions::from_mode(0o640))?;
        }
        writeln!(file, "{}", hex::encode(key))?;
        file.sync_all()
    }

    /// A fresh authenticator under this key.
    pub fn mac(&self) -> Hmac<Sha256> {
        self.0.clone()
    }
}

/// Reads a file that others cannot.
pub(super) fn read_secret(path: &Path) -> io::Result<Vec<u8>> {
    const LONGEST: u64 = 1 << 20;
    const ADVICE: &str = "give it mode 600 and the daemon's user, or mode 640 and root:weft";
    let file = File::open(path).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => io::Error::other(format!("{error}; {ADVICE}")),
        _ => error,
    })?;
    let metadata = file.metadata()?;
    let daemons_groups = [Some(getegid()), service_group()];
    let is_shared = metadata.uid() == 0 && daemons_groups.contains(&Some(metadata.gid().into()));
    if metadata.mode() & if is_shared { 0o027 } else { 0o077 } != 0 {
        let mode = metadata.mode() & 0o777;
        return Err(io::Error::other(format!("its mode {mode:03o} opens it to others; {ADVICE}")));
    }
    let mut text = Vec::new();
    file.take(LONGEST).read_to_end(&mut text)?;
    Ok(text)
}

/// The group of the system's daemon, if it is installed.
fn service_group() -> Option<Gid> {
    Some(Group::from_name("weft").ok()??.gid)
}
