//! Calls, bytes and time for each routine and its busiest call sites.

use std::collections::BTreeMap;
use std::ffi::OsString;

use itertools::Itertools;
use serde::Serialize;
use weft_proto::profile::Site;

use super::files::{Thread, shown};
use super::symbols::{Location, Place, Symbols};
use super::units::seconds;

/// The routines with the most time get this many sites each.
const SITES: usize = 10;
const ROUTINES_WITH_SITES: usize = 100;
/// An unrolled loop has several sites on one line, so more are looked up than are kept.
const SITES_LOOKED_UP: usize = 64;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Cost {
    pub calls: u64,
    pub bytes: u64,
    pub seconds: f64,
    /// A part of `seconds`.
    pub waiting_seconds: f64,
}

#[derive(Serialize)]
pub struct Routine {
    pub name: String,
    #[serde(flatten)]
    pub cost: Cost,
    pub sites: Vec<CallSite>,
}

#[derive(Serialize)]
pub struct CallSite {
    #[serde(flatten)]
    pub location: Location,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Default)]
pub struct Routines(BTreeMap<OsString, BTreeMap<Place, Cost>>);

impl Cost {
    fn of(site: &Site, polls: bool) -> Self {
        let (all, Site { calls, bytes, .. }) = (seconds(site.busy) + seconds(site.waited), *site);
        let waiting_seconds = if polls { all } else { seconds(site.waited) };
        Self { calls, bytes, seconds: all, waiting_seconds }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls.saturating_add(other.calls),
            bytes: self.bytes.saturating_add(other.bytes),
            seconds: self.seconds + other.seconds,
            waiting_seconds: self.waiting_seconds + other.waiting_seconds,
        }
    }
}

/// Whether a program calls `routine` in a loop of its own in order to wait.
fn polls(routine: &str) -> bool {
    let name = routine.to_lowercase();
    ["test", "poll", "try", "relax", "progress", "signal_fetch"].iter().any(|it| name.contains(it))
}

impl Routines {
    /// Counts a thread in, and returns all that it has spent.
    pub fn add(&mut self, thread: &Thread) -> Cost {
        let mut total = Cost::default();
        for site in thread.sites().iter().filter(|site| site.calls > 0) {
            let (routine, file) = (thread.name(site.routine), thread.name(site.file).into());
            let cost = Cost::of(site, polls(&routine.to_string_lossy()));
            let place = Place { file, line: site.line, address: site.address };
            let sum = self.0.entry(routine.into()).or_default().entry(place).or_default();
            (*sum, total) = (sum.plus(cost), total.plus(cost));
        }
        total
    }

    /// The routines in falling order of time.
    pub fn finish(self) -> Vec<Routine> {
        let total =
            |places: &BTreeMap<_, _>| places.values().copied().fold(Cost::default(), Cost::plus);
        let routines = self.0.iter().map(|(name, places)| ((name, places), total(places)));
        let mut symbols = Symbols::default();
        let routine = |(index, ((name, places), cost))| Routine {
            name: shown(name),
            cost,
            sites: if index < ROUTINES_WITH_SITES { sites(places, &mut symbols) } else { vec![] },
        };
        busiest_first(routines).enumerate().map(routine).collect()
    }
}

fn sites(places: &BTreeMap<Place, Cost>, symbols: &mut Symbols) -> Vec<CallSite> {
    let mut located = BTreeMap::<Location, Cost>::new();
    let places = places.iter().map(|(place, cost)| (place, *cost));
    for (place, cost) in busiest_first(places).take(SITES_LOOKED_UP) {
        let sum = located.entry(symbols.locate(place)).or_default();
        *sum = sum.plus(cost);
    }
    busiest_first(located).take(SITES).map(|(location, cost)| CallSite { location, cost }).collect()
}

fn busiest_first<T>(costs: impl IntoIterator<Item = (T, Cost)>) -> impl Iterator<Item = (T, Cost)> {
    costs.into_iter().sorted_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds))
}
