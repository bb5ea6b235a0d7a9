//! What `weft with-daemons` and its agents say to each other, as lines of JSON.
//!
//! Each agent reports its address, reads the plan, and reports that its daemon is ready.

use std::collections::BTreeSet;
use std::path::{self, PathBuf};

use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::super::processes::MAX_FOLDER;
use super::Options;

/// Sets a report apart from what a login script prints, and from srun's labels.
const MARK: &str = "weft-agent:";
/// No report is this long, so a longer line is something else and need not be kept whole.
pub const MAX_REPORT: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub key: String,
    /// Each agent makes it. Its name is as secret as the key, so that nobody can take it first.
    pub folder: PathBuf,
    pub allow: BTreeSet<IpNet>,
    pub fabric: Option<String>,
    pub config: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub host: String,
    pub status: Status,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Status {
    /// The node's address, with the length of its network's prefix.
    Found(IpNet),
    /// The fabric that the daemon has chosen.
    Ready(String),
    Failed(String),
}

impl Plan {
    pub fn new(options: &Options, allow: BTreeSet<IpNet>) -> Result<Self> {
        let parent = path::absolute(&options.folder)?;
        ensure!(
            parent.as_os_str().len() <= MAX_FOLDER,
            "--folder is above {MAX_FOLDER} bytes long"
        );
        let mut key = [0; 32];
        getrandom::fill(&mut key)?;
        Ok(Self {
            key: hex::encode(key),
            folder: parent.join(format!("weft-{:016x}", getrandom::u64()?)),
            allow,
            fabric: options.fabric.map(|fabric| fabric.to_string()),
            config: options.config.as_ref().map(path::absolute).transpose()?,
        })
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("weftd.sock")
    }
}

impl Report {
    pub fn line(&self) -> String {
        format!("{MARK}{}\n", serde_json::to_string(self).expect("it holds only text"))
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_str(String::from_utf8_lossy(line).split_once(MARK)?.1).ok()
    }
}
