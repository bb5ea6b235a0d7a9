//! One thread's counting. No other thread touches its file, so it needs no lock or atomic operation.

use std::os::unix::ffi::OsStrExt;
use std::panic::Location;

use rustc_hash::FxHashMap;
use weft_proto::Rank;
use weft_proto::profile::{Event, Name, SITES, TEAMS, Traffic, size_class};

use super::cache::CachedMap;
use super::caller::{self, Chain, Frame};
use super::session::{Session, ThreadFile};

/// Timing a call costs about 50 ns, so calls are sampled if they take less than this many.
const SHORT: u64 = 4000;
/// A site's first calls are all timed, since they open windows and touch pages.
const FIRST_CALLS: u64 = 32;
/// Between 0 and this many short calls go untimed. It varies, so that no loop falls in step.
const MOST_SKIPPED: u32 = 63;
/// Beyond this many sites, each routine gets just one more, with no place.
const PLACED_SITES: usize = SITES * 3 / 4;
/// The site that stands for no call, and takes the routines that find no room.
const NO_SITE: SiteIndex = 0;
const NO_TARGET: u32 = u32::MAX;

pub(super) type SiteIndex = usize;

pub(super) struct Recorder {
    session: &'static Session,
    file: ThreadFile,
    /// The calls that are under way, of which all but the first are a handler's.
    depth: usize,
    /// The site of the innermost one.
    site: SiteIndex,
    /// The rank that the thread last acted on.
    target: u32,
    /// Of the outermost call, if that is timed.
    timing: Option<Timing>,
    /// All waits that have ended.
    waited: u64,
    /// By the address of the routine's name, and the return address or that of the `Location`.
    sites: CachedMap<SiteIndex>,
    /// By the address of a C routine's name, and its function.
    chains: CachedMap<Chain>,
    names: FxHashMap<Vec<u8>, Name>,
    text_len: usize,
    samples: Vec<Sample>,
    last_team: usize,
    random: u32,
}

/// What only the thread needs to know of a site.
struct Sample {
    routine: &'static str,
    /// The number of the last call that was timed.
    last: u64,
}

/// The readings at the start of a call.
struct Timing {
    start: u64,
    waited: u64,
    bytes: u64,
}

enum Place<'a> {
    Source(&'a Location<'a>),
    Code(usize),
    Unknown,
}

impl Recorder {
    pub fn new(session: &'static Session, file: ThreadFile) -> Self {
        let mut recorder = Self {
            session,
            file,
            depth: 0,
            site: NO_SITE,
            target: NO_TARGET,
            timing: None,
            waited: 0,
            sites: CachedMap::new(),
            chains: CachedMap::new(),
            names: FxHashMap::default(),
            text_len: 0,
            samples: Vec::new(),
            last_team: 0,
            random: 1,
        };
        recorder.site("other routines", 0, Place::Unknown);
        recorder
    }

    #[inline(always)]
    pub fn is_in_call(&self) -> bool {
        self.depth > 0
    }

    /// Returns what [`Self::close`] needs, as [`Self::open_c`] does.
    #[inline]
    pub fn open_rust(
        &mut self,
        routine: &'static str,
        nests: bool,
        caller: &'static Location,
    ) -> Option<SiteIndex> {
        (nests || !self.is_in_call()).then(|| {
            let site = self.site(routine, std::ptr::from_ref(caller).addr(), Place::Source(caller));
            self.open(site)
        })
    }

    /// None if the call is a step of its own routine, as a lock's atomic operation is.
    #[inline(always)]
    pub fn open_c(&mut self, routine: &'static str, frame: Frame) -> Option<SiteIndex> {
        if self.is_in_call() && self.samples[self.site].routine == routine {
            return None;
        }
        let site = self.known_c_site(routine, frame);
        let site = site.unwrap_or_else(|| self.find_c_site(routine, frame));
        Some(self.open(site))
    }

    #[inline(always)]
    fn known_c_site(&mut self, routine: &'static str, frame: Frame) -> Option<SiteIndex> {
        let name = routine.as_ptr().addr();
        // SAFETY: the chain is listed under the function from which it was found.
        let address = unsafe { self.chains.get((name, frame.function))?.follow(frame.local) }?;
        self.sites.get((name, address)).copied()
    }

    #[cold]
    fn find_c_site(&mut self, routine: &'static str, frame: Frame) -> SiteIndex {
        let Some((address, chain)) = caller::unwind(frame.local) else {
            return self.site(routine, 0, Place::Unknown);
        };
        if let Some(chain) = chain {
            self.chains.insert((routine.as_ptr().addr(), frame.function), chain);
        }
        self.site(routine, address, Place::Code(address))
    }

    #[inline]
    fn site(&mut self, routine: &'static str, key: usize, place: Place) -> SiteIndex {
        let key = (routine.as_ptr().addr(), key);
        self.sites.get(key).copied().unwrap_or_else(|| {
            let site = self.add_site(routine, place);
            self.sites.insert(key, site);
            site
        })
    }

    #[cold]
    fn add_site(&mut self, routine: &'static str, place: Place) -> SiteIndex {
        let index = self.samples.len();
        if index >= PLACED_SITES && !matches!(place, Place::Unknown) {
            return self.site(routine, 0, Place::Unknown);
        }
        let Some(name) = self.name(routine.as_bytes()).filter(|_| index < SITES) else {
            return NO_SITE;
        };
        let (file, line, address) = match place {
            Place::Source(at) => (self.name(at.file().as_bytes()), at.line().into(), 0),
            Place::Code(address) => caller::object_at(address)
                .map_or((None, 0, 0), |(path, at)| (self.name(path.as_os_str().as_bytes()), 0, at)),
            Place::Unknown => (None, 0, 0),
        };
        let site = &mut self.file.counters.sites[index];
        (site.routine, site.file) = (name, file.unwrap_or_default());
        (site.line, site.address) = (line, address as u64);
        self.samples.push(Sample { routine, last: 0 });
        self.file.counters.site_count += 1;
        index
    }

    fn name(&mut self, text: &[u8]) -> Option<Name> {
        self.names.get(text).copied().or_else(|| {
            let start = self.text_len;
            self.file.counters.text.get_mut(start..start + text.len())?.copy_from_slice(text);
            self.text_len += text.len();
            let name = Name { start: start as u16, len: text.len() as u16 };
            self.names.insert(text.into(), name);
            Some(name)
        })
    }

    /// A call from a handler is counted, but its time stays with the call that runs the handler.
    #[inline(always)]
    fn open(&mut self, index: SiteIndex) -> SiteIndex {
        let site = &mut self.file.counters.sites[index % SITES];
        site.calls += 1;
        self.depth += 1;
        if site.calls >= site.next_timed && self.depth == 1 {
            self.start_timing(index);
        }
        std::mem::replace(&mut self.site, index)
    }

    #[inline(never)]
    fn start_timing(&mut self, index: SiteIndex) {
        let (waited, bytes) = (self.waited, self.file.counters.sites[index].bytes);
        self.target = NO_TARGET;
        self.timing = Some(Timing { waited, bytes, start: self.now() });
    }

    /// Ends the innermost call, and goes back to the site `outer`.
    #[inline(always)]
    pub fn close(&mut self, outer: SiteIndex) {
        self.depth -= 1;
        if self.timing.is_some() && self.depth == 0 {
            self.stop_timing();
        }
        self.site = outer;
    }

    #[inline(never)]
    fn stop_timing(&mut self) {
        let Some(Timing { start, waited, bytes }) = self.timing.take() else { return };
        let (duration, index) = (self.now().saturating_sub(start), self.site);
        let not_busy = self.waited.saturating_sub(waited) + self.session.clock_cost;
        let busy = duration.saturating_sub(not_busy);
        let (site, sample) = (&mut self.file.counters.sites[index], &mut self.samples[index]);
        // The call stands for those that were skipped before it.
        site.busy += busy * site.calls.saturating_sub(sample.last);
        sample.last = site.calls;
        if !self.file.events.is_empty() {
            let (bytes, target) = (site.bytes.wrapping_sub(bytes), self.target);
            self.add_event(Event { start, duration, bytes, site: index as u32, target });
        } else if site.calls > FIRST_CALLS && site.busy < SHORT * site.calls {
            // The generator of Numerical Recipes, whose high bits are the good ones.
            self.random = self.random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            site.next_timed = site.calls + 1 + u64::from(self.random >> 24 & MOST_SKIPPED);
        }
    }

    /// A full timeline keeps its longer half, so that it still spans the whole run.
    fn add_event(&mut self, event: Event) {
        let ThreadFile { counters, events, .. } = &mut self.file;
        if event.duration < counters.shortest_event {
            return;
        }
        if counters.event_count as usize == events.len() {
            let half = events.len() / 2;
            let median = events.select_nth_unstable_by_key(half, |it| u64::MAX - it.duration).1;
            (counters.shortest_event, counters.event_count) = (median.duration + 1, half as u32);
        }
        events[counters.event_count as usize] = event;
        counters.event_count += 1;
    }

    #[inline(always)]
    fn now(&mut self) -> u64 {
        self.file.counters.last_seen = self.session.now();
        self.file.counters.last_seen
    }

    #[inline(always)]
    pub fn transfer(&mut self, target: Rank, bytes: u64) {
        let group = target.index() >> self.session.target_shift;
        if let (true, Some(total)) = (self.is_in_call(), self.file.targets.get_mut(group)) {
            let traffic = Traffic { operations: 1, bytes };
            total.add(traffic);
            self.file.counters.sizes[size_class(bytes)].add(traffic);
            self.target = target.0;
            self.add_bytes(bytes);
        }
    }

    #[inline(always)]
    pub fn add_bytes(&mut self, bytes: u64) {
        if self.is_in_call() {
            let site = &mut self.file.counters.sites[self.site % SITES];
            site.bytes = site.bytes.wrapping_add(bytes);
        }
    }

    #[inline]
    pub fn begin_wait(&mut self) -> bool {
        let begins = self.is_in_call() && self.file.counters.waiting_since == 0;
        if begins {
            self.file.counters.waiting_site = self.site as u32;
            self.file.counters.waiting_since = self.now();
        }
        begins
    }

    #[inline]
    pub fn end_wait(&mut self) {
        let (now, counters) = (self.now(), &mut *self.file.counters);
        let waited = now.saturating_sub(std::mem::take(&mut counters.waiting_since));
        counters.sites[counters.waiting_site as usize].waited += waited;
        self.waited += waited;
    }

    /// The thread's waits so far, or else the time.
    #[inline]
    pub fn reading(&mut self, of_waits: bool) -> u64 {
        if of_waits { self.waited } else { self.now() }
    }

    #[inline]
    pub fn end_collective(&mut self, team: u64, sequence: u64, waited: u64) {
        let counters = &mut *self.file.counters;
        let known = &counters.teams[..counters.team_count as usize];
        if known.get(self.last_team).is_none_or(|last| last.team != team) {
            match known.iter().position(|it| it.team == team) {
                Some(index) => self.last_team = index,
                None if known.len() == TEAMS => return counters.untracked_collectives += 1,
                None => {
                    self.last_team = known.len();
                    counters.teams[self.last_team].team = team;
                    counters.team_count += 1;
                }
            }
        }
        counters.teams[self.last_team].add(sequence, waited);
    }
}
