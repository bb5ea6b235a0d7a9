//! A rank's part in one job's profile: its files, from joining to leaving.
//!
//! The session and its memory are never freed, since any thread may be in a call when the job ends.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::SystemTime;

use bytemuck::{Zeroable, bytes_of, cast_slice_mut, from_bytes_mut};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous};
use nix::time::ClockId;
use weft_proto::Rank;
use weft_proto::profile::{self, Counters, Event, Header, Traffic, padded};

use super::IS_ON;
use super::writer::Writer;
use crate::Ending;
use crate::error::say;
use crate::mutex::lock;

/// A thread's timeline holds at least this many events, however large the job.
const FEWEST_EVENTS: usize = 64;
const ACCESS: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

static LATEST: AtomicPtr<Session> = AtomicPtr::new(null_mut());

pub(crate) struct Session {
    folder: PathBuf,
    /// What each file starts with.
    header: Header,
    start: u64,
    /// What reading the clock adds to the time between two readings.
    pub(super) clock_cost: u64,
    pub(super) target_shift: u32,
    files: Mutex<Files>,
    /// Taken by the thread that closes the session, which holds the lock until the page is written.
    closing: Mutex<Option<(&'static mut Header, Writer)>>,
}

struct Files {
    /// Where each thread's file is mapped.
    addresses: Vec<usize>,
    /// Made at once, so that a rank which never communicates has one, and a full disk shows early.
    first: Option<ThreadFile>,
}

pub(super) struct ThreadFile {
    pub counters: &'static mut Counters,
    pub targets: &'static mut [Traffic],
    pub events: &'static mut [Event],
}

impl Session {
    /// Starts to profile, if the environment asks for it. The error is for the user.
    /// `job_tag` is the same on all ranks, and different for jobs that run at once.
    pub fn open(rank: Rank, size: usize, job_tag: u32) -> Result<Option<&'static Self>, String> {
        let Some(page) = variable(profile::PAGE_VARIABLE) else { return Ok(None) };
        let session = Self::new(page.as_ref(), rank, size, job_tag)
            .map_err(|cause| format!("cannot write the profile {page:?}: {cause}"))?;
        let session = Box::leak(Box::new(session));
        LATEST.store(session, Ordering::Release);
        IS_ON.store(true, Ordering::Relaxed);
        Ok(Some(session))
    }

    fn new(page: &Path, rank: Rank, size: usize, job_tag: u32) -> io::Result<Self> {
        let (page, launchers_folder) =
            (std::path::absolute(page)?, variable(profile::FOLDER_VARIABLE));
        profile::check_page(&page)?;
        let folder = match &launchers_folder {
            Some(folder) => Path::new(folder).join(format!("{job_tag:08x}")),
            None => page.with_extension(format!("{job_tag:08x}.ranks")),
        };
        fs::create_dir_all(&folder)?;
        let writer = match launchers_folder {
            Some(_) => Writer::AfterJob,
            None if rank == Rank(0) => Writer::start(&folder, &page),
            None => Writer::OfRankZero,
        };
        let has_timeline = variable(profile::TIMELINE_VARIABLE).is_some_and(|value| value != "0");
        let events = (profile::TIMELINE_EVENTS / size).max(FEWEST_EVENTS);
        let mut header = Header {
            magic: profile::MAGIC,
            rank: rank.0,
            size: size as u32,
            events: if has_timeline { events as u32 } else { 0 },
            program: padded(std::env::args_os().next().unwrap_or_default().as_bytes()),
            host: padded(nix::unistd::gethostname().unwrap_or_default().as_bytes()),
            ..Header::zeroed()
        };
        let (first_header, first) = create(&folder, &header)?;
        let clock_cost = (0..16).map(|_| clock().abs_diff(clock())).min().unwrap_or(0);
        header.started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        first_header.started = header.started;
        Ok(Self {
            start: clock() - 1,
            folder,
            header,
            clock_cost,
            target_shift: profile::target_shift(size),
            files: Mutex::new(Files {
                addresses: vec![address_of(first_header)],
                first: Some(first),
            }),
            closing: Mutex::new(Some((first_header, writer))),
        })
    }

    pub(super) fn latest() -> Option<&'static Self> {
        // SAFETY: the pointer is null or to a leaked session.
        unsafe { LATEST.load(Ordering::Acquire).as_ref() }
    }

    #[inline(always)]
    pub(super) fn is_latest(&self) -> bool {
        std::ptr::eq(self, LATEST.load(Ordering::Relaxed))
    }

    /// The time since the start, which is never 0.
    #[inline(always)]
    pub(super) fn now(&self) -> u64 {
        clock() - self.start
    }

    /// A file for one more thread.
    pub(super) fn thread_file(&self) -> Option<ThreadFile> {
        let mut files = lock(&self.files);
        if files.first.is_some() || !super::is_on() {
            return files.first.take();
        }
        let header = Header { thread: files.addresses.len() as u32, ..self.header };
        let complain = |cause: &io::Error| {
            say(format_args!("the profile leaves out a thread of rank {}: {cause}", header.rank))
        };
        let (mapped, file) = create(&self.folder, &header).inspect_err(complain).ok()?;
        files.addresses.push(address_of(mapped));
        Some(file)
    }

    /// Notes that the rank has finished, or how its job was ended, and lets the page be written.
    pub fn close(&self, ending: Option<&Ending>) {
        let mut closing = lock(&self.closing);
        let Some((header, writer)) = closing.take() else { return };
        if self.is_latest() {
            IS_ON.store(false, Ordering::Relaxed);
        }
        if let Some(Ending { status, reason }) = ending {
            (header.is_cut_short, header.status) = (1, *status);
            header.reason = padded(reason.as_bytes());
        }
        let (ended, is_read_elsewhere) = (self.now(), matches!(writer, Writer::OfRankZero));
        let addresses = lock(&self.files).addresses.clone();
        // The writer takes `ended` to vouch for all of the rank's files, so it comes last.
        for (thread, address) in addresses.into_iter().enumerate().rev() {
            if thread == 0 {
                header.ended = ended;
            }
            self.release(address);
            if is_read_elsewhere {
                self.flush(thread as u32);
            }
        }
        writer.wait(&self.folder, ending.is_some());
    }

    /// Lets go of a file, which NFS could not otherwise remove. Calls that are still under way count
    /// into private memory instead.
    fn release(&self, address: usize) {
        let (len, flags) = (self.header.layout().0, MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED);
        // SAFETY: it replaces just the file's mapping, and zeros are valid for all that lies there.
        let _ = unsafe { mmap_anonymous(NonZeroUsize::new(address), length(len), ACCESS, flags) };
    }

    /// Another node sees only what has been flushed.
    fn flush(&self, thread: u32) {
        let path = self.folder.join(Header { thread, ..self.header }.file_name());
        // If this fails, the page says that the rank has not ended.
        let _ = File::options().write(true).open(path).and_then(|file| file.sync_data());
    }
}

fn length(len: usize) -> NonZeroUsize {
    NonZeroUsize::new(len).unwrap_or(NonZeroUsize::MIN)
}

fn create(folder: &Path, header: &Header) -> io::Result<(&'static mut Header, ThreadFile)> {
    let (len, [counters, targets, events]) = header.layout();
    let path = folder.join(header.file_name());
    let mut file = File::options().read(true).write(true).create(true).truncate(true).open(path)?;
    // Written out, since a store into a hole of a full disk would kill the program.
    let mut contents = vec![0; len];
    contents[..counters].copy_from_slice(bytes_of(header));
    file.write_all(&contents)?;
    // SAFETY: the kernel chooses an unused place, which stays mapped. Others only read the file.
    let bytes: &'static mut [u8] = unsafe {
        let start = mmap(None, length(len), ACCESS, MapFlags::MAP_SHARED, &file, 0)?;
        std::slice::from_raw_parts_mut(start.as_ptr().cast(), len)
    };
    let (bytes, events) = bytes.split_at_mut(events);
    let (bytes, targets) = bytes.split_at_mut(targets);
    let (header, counters) = bytes.split_at_mut(counters);
    let (targets, events) = (cast_slice_mut(targets), cast_slice_mut(events));
    Ok((from_bytes_mut(header), ThreadFile { counters: from_bytes_mut(counters), targets, events }))
}

fn address_of(header: &mut Header) -> usize {
    std::ptr::from_mut(header).addr()
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

#[inline(always)]
fn clock() -> u64 {
    ClockId::CLOCK_MONOTONIC
        .now()
        .map_or(0, |now| now.tv_sec() as u64 * 1_000_000_000 + now.tv_nsec() as u64)
}
