//! The timeline, in the JSON of the Trace Event Format, which Perfetto opens.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::{Value, json};
use weft_proto::profile::{Event, Header, TIMELINE_EVENTS};

use super::files::{Thread, field, shown};

#[derive(Default)]
pub struct Timeline {
    /// The name of each rank.
    labels: Vec<Entry<'static>>,
    tracks: Vec<Track>,
    /// Each with the index of its track.
    events: Vec<(usize, Event)>,
}

/// One thread.
struct Track {
    pid: u64,
    /// Its rank's start, after that of the first.
    offset: u64,
    /// The routine of each site.
    routines: Vec<String>,
}

#[derive(Serialize)]
#[serde(tag = "ph")]
enum Entry<'a> {
    #[serde(rename = "M")]
    Metadata { name: &'static str, pid: u64, args: Value },
    /// Times are in microseconds.
    #[serde(rename = "X")]
    Complete { name: &'a str, pid: u64, tid: usize, ts: f64, dur: f64, args: Arguments },
}

#[derive(Serialize)]
struct Arguments {
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<u32>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Trace<'a> {
    display_time_unit: &'static str,
    trace_events: Vec<Entry<'a>>,
}

impl Timeline {
    /// `start` is when the first rank started, since 1970.
    pub fn add(&mut self, header: &Header, threads: &[Thread], start: u64) {
        // Perfetto takes process and thread 0 for the kernel's idle task.
        let pid = u64::from(header.rank) + 1;
        let offset = header.started.saturating_sub(start);
        let args = json!({ "name": format!("rank {} on {}", header.rank, field(&header.host)) });
        self.labels.push(Entry::Metadata { name: "process_name", pid, args });
        for thread in threads {
            self.events.extend(thread.events.iter().map(|&event| (self.tracks.len(), event)));
            let routines = thread.sites().iter().map(|site| shown(thread.name(site.routine)));
            self.tracks.push(Track { pid, offset, routines: routines.collect() });
            if self.events.len() > 2 * TIMELINE_EVENTS {
                self.keep_longest();
            }
        }
    }

    /// Ranks with many threads could exceed the bound.
    fn keep_longest(&mut self) {
        if self.events.len() > TIMELINE_EVENTS {
            self.events.select_nth_unstable_by_key(TIMELINE_EVENTS, |(_, it)| Reverse(it.duration));
            self.events.truncate(TIMELINE_EVENTS);
        }
    }

    pub fn finish(mut self) -> serde_json::Result<Vec<u8>> {
        self.keep_longest();
        self.events.sort_by_key(|(track, event)| (*track, event.start));
        let calls = self.events.iter().filter_map(|&(index, event)| {
            let (track, target) = (&self.tracks[index], Some(event.target));
            Some(Entry::Complete {
                name: track.routines.get(event.site as usize)?,
                pid: track.pid,
                tid: index + 1,
                ts: track.offset.saturating_add(event.start) as f64 / 1e3,
                dur: event.duration as f64 / 1e3,
                args: Arguments { bytes: event.bytes, target: target.filter(|&it| it != u32::MAX) },
            })
        });
        let trace_events = self.labels.into_iter().chain(calls).collect();
        serde_json::to_vec(&Trace { display_time_unit: "ns", trace_events })
    }
}
