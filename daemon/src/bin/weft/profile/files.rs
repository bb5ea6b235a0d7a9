//! Reading the ranks' files. A program may have scribbled on its own, so nothing in one is trusted.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytemuck::{Zeroable, bytes_of_mut, cast_slice_mut, zeroed_box, zeroed_vec};
use weft_proto::Roster;
use weft_proto::profile::{self, Counters, Event, Header, Name, Site, TeamWaits, Traffic};
use weftd::text::printable;

/// The most characters of a name that are shown. C++ has symbols of many kilobytes.
const LONGEST_NAME: usize = 200;

/// What one thread has counted.
pub struct Thread {
    pub counters: Box<Counters>,
    pub targets: Vec<Traffic>,
    pub events: Vec<Event>,
}

/// The header of `path`, if that is a thread's file.
pub fn header(path: &Path) -> Option<Header> {
    open(path).map(|(header, _)| header)
}

fn open(path: &Path) -> Option<(Header, File)> {
    let (mut header, mut file) = (Header::zeroed(), File::open(path).ok()?);
    file.read_exact(bytes_of_mut(&mut header)).ok()?;
    let is_valid = header.magic == profile::MAGIC
        && header.rank < header.size
        && header.size as usize <= Roster::MAX_RANKS
        && header.events as usize <= profile::TIMELINE_EVENTS
        && path.file_name()? == header.file_name().as_str();
    is_valid.then_some((header, file))
}

/// The files in `folder`, by rank and thread.
pub fn list(folder: &Path) -> Result<BTreeMap<u32, Vec<PathBuf>>> {
    let mut ranks = BTreeMap::<_, Vec<_>>::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {folder:?}"))? {
        let path = entry?.path();
        if let Some(rank) = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()) {
            ranks.entry(rank).or_default().push(path);
        }
    }
    ranks.values_mut().for_each(|threads| threads.sort());
    Ok(ranks)
}

/// The header of each rank's thread 0, in order of rank.
pub fn headers(folder: &Path) -> Result<Vec<Header>> {
    Ok(list(folder)?.keys().filter_map(|rank| header(&folder.join(format!("{rank}.0")))).collect())
}

impl Thread {
    /// None unless `path` is a whole file of a job of `size` ranks.
    pub fn read(path: &Path, size: u32) -> Option<Self> {
        let (header, mut file) = open(path).filter(|(header, _)| header.size == size)?;
        let (_, [_, targets, events]) = header.layout();
        let mut counters = zeroed_box::<Counters>();
        file.read_exact(bytes_of_mut(&mut *counters)).ok()?;
        let mut targets = zeroed_vec((events - targets) / size_of::<Traffic>());
        let mut events = zeroed_vec(header.events.min(counters.event_count) as usize);
        file.read_exact(cast_slice_mut(&mut targets)).ok()?;
        file.read_exact(cast_slice_mut(&mut events)).ok()?;
        Some(Self { counters, targets, events })
    }

    pub fn sites(&self) -> &[Site] {
        &self.counters.sites[..profile::SITES.min(self.counters.site_count as usize)]
    }

    pub fn teams(&self) -> &[TeamWaits] {
        &self.counters.teams[..profile::TEAMS.min(self.counters.team_count as usize)]
    }

    pub fn name(&self, Name { start, len }: Name) -> &OsStr {
        let (start, len) = (usize::from(start), usize::from(len));
        OsStr::from_bytes(self.counters.text.get(start..start + len).unwrap_or_default())
    }

    /// Counts the wait that was under way when the rank `ended`, and returns its site.
    pub fn end_wait(&mut self, ended: u64) -> Option<Site> {
        let Counters { waiting_since: since, waiting_site: index, site_count, .. } = *self.counters;
        let site = self.counters.sites.get_mut(index as usize);
        let site = site.filter(|_| since > 0 && index < site_count)?;
        let duration = ended.saturating_sub(since);
        site.waited = site.waited.saturating_add(duration);
        self.events.push(Event { start: since, duration, bytes: 0, site: index, target: u32::MAX });
        Some(*site)
    }
}

/// A program's text, made short and [`printable`].
pub fn shown(text: impl AsRef<OsStr>) -> String {
    let text = text.as_ref().to_string_lossy();
    match text.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => printable(&text[..end], usize::MAX) + "…",
        None => printable(&text, usize::MAX),
    }
}

/// As [`shown`], for a header's field.
pub fn field(padded: &[u8]) -> String {
    shown(OsStr::from_bytes(padded.split(|&byte| byte == 0).next().unwrap_or_default()))
}
