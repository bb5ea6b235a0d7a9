//! One thread's counting. No other thread touches its file, so it needs no lock or atomic operation.

use std::cell::Cell;
use std::os::unix::ffi::OsStrExt;
use std::panic::Location;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use weft_proto::Rank;
use weft_proto::profile::{Event, Name, SITES, TEAMS, Traffic, size_class};

use super::caller::{self, Frame, Return};
use super::session::{Session, ThreadFile};
use crate::mutex::lock;

/// Timing a call costs about 50 ns, so calls are sampled if they take less than this many.
const SHORT: u64 = 4000;
/// A site's first calls are all timed, since they open windows and touch pages.
const FIRST_CALLS: u64 = 32;
/// Between 0 and this many short calls go untimed. It varies, so that no loop falls in step.
const MOST_SKIPPED: u32 = 63;
/// Beyond this many sites, each routine gets just one more, with no place.
const PLACED_SITES: usize = SITES * 3 / 4;
/// Stands for no call. Its site takes the routines that find no room.
const OUTSIDE: Current = Current { site: 0, is_in_call: false, target: u32::MAX };

thread_local! {
    /// Taken out while it is in use, so that a signal handler finds none. It has no destructor, since
    /// exit handlers still call Weft after those have run.
    static OWN: Cell<Slot> = const { Cell::new(Slot::Unclaimed) };
    static RETURN_AT_EXIT: ReturnAtExit = const { ReturnAtExit };
}

/// The recorders of threads that have ended, so that files grow only with the threads alive at once.
static SPARE: Mutex<Vec<&'static mut Recorder>> = Mutex::new(Vec::new());

enum Slot {
    Unclaimed,
    /// It is in use, or no file could be made.
    Unavailable,
    Ready(&'static mut Recorder),
}

struct ReturnAtExit;

impl Drop for ReturnAtExit {
    fn drop(&mut self) {
        if let Slot::Ready(recorder) = OWN.replace(Slot::Unclaimed) {
            lock(&SPARE).push(recorder);
        }
    }
}

/// Gives `work` this thread's recorder, if it can have one.
#[inline(always)]
pub(super) fn with_recorder<T>(work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    OWN.with(|own| {
        let recorder = match own.replace(Slot::Unavailable) {
            Slot::Ready(recorder) if recorder.session.is_latest() => recorder,
            Slot::Unavailable => return None,
            _ => claim()?,
        };
        let result = work(recorder);
        own.set(Slot::Ready(recorder));
        Some(result)
    })
}

#[cold]
fn claim() -> Option<&'static mut Recorder> {
    let session = Session::latest()?;
    // It is gone only if this thread is exiting already.
    let _ = RETURN_AT_EXIT.try_with(|_| ());
    let spare = lock(&SPARE).pop().filter(|recorder| recorder.session.is_latest());
    spare.or_else(|| Some(Box::leak(Box::new(Recorder::new(session, session.thread_file()?)))))
}

pub(super) struct Recorder {
    session: &'static Session,
    file: ThreadFile,
    current: Current,
    /// All waits that have ended.
    waited: u64,
    /// By the address of the routine's name, and the return address or that of the `Location`.
    sites: FxHashMap<(usize, usize), u32>,
    /// By the address of a C routine's name and one in Weft's code: where that returns to is kept.
    distances: FxHashMap<(usize, usize), usize>,
    names: FxHashMap<Vec<u8>, Name>,
    text_len: usize,
    samples: Vec<Sample>,
    last_team: usize,
    random: u32,
}

/// The innermost call.
#[derive(Clone, Copy)]
struct Current {
    site: u32,
    is_in_call: bool,
    target: u32,
}

/// Which of a site's calls is timed next.
#[derive(Clone, Copy)]
struct Sample {
    routine: &'static str,
    /// The number of the last call that was timed.
    last: u64,
    next: u64,
}

/// What closing a call needs to know.
pub(super) struct Opened {
    outer: Current,
    timing: Option<Timing>,
}

#[derive(Clone, Copy)]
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
    fn new(session: &'static Session, file: ThreadFile) -> Self {
        let mut recorder = Self {
            session,
            file,
            current: OUTSIDE,
            waited: 0,
            sites: FxHashMap::default(),
            distances: FxHashMap::default(),
            names: FxHashMap::default(),
            text_len: 0,
            samples: Vec::new(),
            last_team: 0,
            random: 1,
        };
        recorder.site("other routines", 0, Place::Unknown);
        recorder
    }

    #[inline]
    pub fn open_rust(
        &mut self,
        routine: &'static str,
        nests: bool,
        caller: &'static Location,
    ) -> Option<Opened> {
        (nests || !self.current.is_in_call).then(|| {
            let site = self.site(routine, std::ptr::from_ref(caller).addr(), Place::Source(caller));
            self.open(site)
        })
    }

    /// None if the call is a step of its own routine, as a lock's atomic operation is.
    #[inline]
    pub fn open_c(&mut self, routine: &'static str, frame: Frame) -> Option<Opened> {
        if self.current.is_in_call && self.samples[self.current.site as usize].routine == routine {
            return None;
        }
        let site = self.known_c_site(routine, frame);
        let site = site.unwrap_or_else(|| self.find_c_site(routine, frame));
        Some(self.open(site))
    }

    #[inline(always)]
    fn known_c_site(&self, routine: &'static str, Frame { function, local }: Frame) -> Option<u32> {
        let (name, mut code, mut reached) = (routine.as_ptr().addr(), function, 0);
        loop {
            reached = *self.distances.get(&(name, code)).filter(|&&it| it > reached)?;
            // SAFETY: the function at `code` is under way, and its frame reached that far before.
            code = unsafe { caller::read(local, reached) };
            if let Some(&site) = self.sites.get(&(name, code)) {
                return Some(site);
            }
        }
    }

    #[cold]
    fn find_c_site(&mut self, routine: &'static str, Frame { function, local }: Frame) -> u32 {
        let (name, mut code) = (routine.as_ptr().addr(), None);
        for Return { address, distance } in caller::unwind(local) {
            let from = code.replace(address).unwrap_or(function);
            self.distances.extend(distance.map(|distance| ((name, from), distance)));
        }
        self.site(routine, code.unwrap_or(0), code.map_or(Place::Unknown, Place::Code))
    }

    #[inline]
    fn site(&mut self, routine: &'static str, key: usize, place: Place) -> u32 {
        let key = (routine.as_ptr().addr(), key);
        self.sites.get(&key).copied().unwrap_or_else(|| {
            let site = self.add_site(routine, place);
            self.sites.insert(key, site);
            site
        })
    }

    #[cold]
    fn add_site(&mut self, routine: &'static str, place: Place) -> u32 {
        let index = self.samples.len();
        if index >= PLACED_SITES && !matches!(place, Place::Unknown) {
            return self.site(routine, 0, Place::Unknown);
        }
        let Some(name) = self.name(routine.as_bytes()).filter(|_| index < SITES) else {
            return OUTSIDE.site;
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
        self.samples.push(Sample { routine, last: 0, next: 0 });
        self.file.counters.site_count += 1;
        index as u32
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
    fn open(&mut self, index: u32) -> Opened {
        let current = Current { site: index, is_in_call: true, ..OUTSIDE };
        let outer = std::mem::replace(&mut self.current, current);
        let site = &mut self.file.counters.sites[index as usize];
        site.calls += 1;
        let is_timed = site.calls >= self.samples[index as usize].next && !outer.is_in_call;
        let (waited, bytes) = (self.waited, site.bytes);
        Opened { outer, timing: is_timed.then(|| Timing { waited, bytes, start: self.now() }) }
    }

    #[inline(always)]
    pub fn close(&mut self, opened: &Opened) {
        if let Some(timing) = opened.timing {
            self.close_timed(timing);
        }
        self.current = opened.outer;
    }

    #[inline(never)]
    fn close_timed(&mut self, Timing { start, waited, bytes }: Timing) {
        let (duration, index) = (self.now().saturating_sub(start), self.current.site as usize);
        let not_busy = self.waited.saturating_sub(waited) + self.session.clock_cost;
        let busy = duration.saturating_sub(not_busy);
        let (site, sample) = (&mut self.file.counters.sites[index], &mut self.samples[index]);
        // The call stands for those that were skipped before it.
        site.busy += busy * site.calls.saturating_sub(sample.last);
        sample.last = site.calls;
        if !self.file.events.is_empty() {
            let (bytes, Current { site, target, .. }) =
                (site.bytes.wrapping_sub(bytes), self.current);
            self.add_event(Event { start, duration, bytes, site, target });
        } else if site.calls > FIRST_CALLS && site.busy < SHORT * site.calls {
            // The generator of Numerical Recipes, whose high bits are the good ones.
            self.random = self.random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            sample.next = site.calls + 1 + u64::from(self.random >> 24 & MOST_SKIPPED);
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
        if let (true, Some(total)) = (self.current.is_in_call, self.file.targets.get_mut(group)) {
            let traffic = Traffic { operations: 1, bytes };
            total.add(traffic);
            self.file.counters.sizes[size_class(bytes)].add(traffic);
            self.current.target = target.0;
            self.add_bytes(bytes);
        }
    }

    #[inline(always)]
    pub fn add_bytes(&mut self, bytes: u64) {
        if self.current.is_in_call {
            let site = &mut self.file.counters.sites[self.current.site as usize];
            site.bytes = site.bytes.wrapping_add(bytes);
        }
    }

    #[inline]
    pub fn begin_wait(&mut self) -> bool {
        let begins = self.current.is_in_call && self.file.counters.waiting_since == 0;
        if begins {
            self.file.counters.waiting_site = self.current.site;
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
