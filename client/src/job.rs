//! Joining a job, and leaving it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use weft_proto::Rank;
use weft_proto::control::attach::{Ask, Leave};
use weft_proto::control::ticket::Ticket;
use weft_proto::flow::Credits;
use weft_proto::shm::mailbox::Mailbox;

use crate::am::{self, Messages};
use crate::attachment::connection::{Connection, daemon_lost};
use crate::attachment::stream::Kind;
use crate::attachment::{Attachment, Launch, UpperLayers};
use crate::coll::{PredefinedTeams, Tasks, Team};
use crate::launch;
use crate::mem::registration::OwnSegments;
use crate::mutex::lock;
use crate::profile::{Session, measured};
use crate::{Context, Ending, Error, Result};

/// This process's membership of a job. It dereferences to its default [`Context`].
///
/// Dropping it before [`Job::finish`] ends the job for every rank, so that none waits in vain.
#[derive(derive_more::Deref)]
pub struct Job {
    #[deref(forward)]
    context: Arc<Context>,
    teams: PredefinedTeams,
    watch: Arc<Watch>,
}

type Hook = Box<dyn FnOnce(&Ending) + Send>;

/// What the job shares with the thread that waits for the daemon's connection to close.
#[derive(Default)]
struct Watch {
    leaving: AtomicBool,
    hook: Mutex<Option<Hook>>,
    thread: Mutex<Option<JoinHandle<()>>>,
    profile: Option<&'static Session>,
}

impl Job {
    /// Joins the job that the launcher started, and returns once every rank has. A process with no
    /// launcher is a job of one rank.
    pub fn join() -> Result<Self> {
        Self::start(launch::attach()?)
    }

    /// Asks this node's daemon for the ticket of a new job, for a program that carries it to its
    /// ranks by itself.
    pub fn new_ticket() -> Result<Ticket> {
        Connection::open()?.new_ticket()
    }

    /// Joins the job of `ticket` as `rank` of `size`, and returns once every rank has.
    pub fn join_with(ticket: Ticket, rank: Rank, size: usize) -> Result<Self> {
        Self::start(Attachment::new(Connection::open()?, Launch { ticket, rank, size })?)
    }

    /// Makes a job of processes that can already broadcast, as those of an MPI communicator can.
    /// `broadcast` overwrites each rank's bytes with those of rank 0.
    pub fn join_through(
        rank: Rank,
        size: usize,
        broadcast: impl FnOnce(&mut [u8]),
    ) -> Result<Self> {
        Self::start(launch::attach_through((rank, size), broadcast)?)
    }

    fn start(attachment: Attachment) -> Result<Self> {
        let profile = Session::open(attachment.rank, attachment.roster.size(), attachment.job_tag)
            .map_err(|cause| attachment.fail(&cause))?;
        let watch = Arc::new(Watch { profile, ..Watch::default() });
        let context = Arc::new(Context::new(Arc::new(attachment), Kind::Shared));
        let job = Self { teams: PredefinedTeams::new(context.clone())?, context, watch };
        if job.attachment.connection.is_some() {
            job.start_watcher().map_err(Error::system("start a thread"))?;
        }
        Ok(job)
    }

    /// A daemon that dies gives no verdict, so a thread waits for its socket to close.
    fn start_watcher(&self) -> std::io::Result<()> {
        let (attachment, watch) = (self.attachment.clone(), self.watch.clone());
        let watcher = move || {
            attachment.connection.iter().for_each(Connection::wait_until_closed);
            if !watch.leaving.load(Ordering::Acquire) {
                watch.report(attachment.announce_end(daemon_lost()));
            }
        };
        *lock(&self.watch.thread) = Some(crate::threads::spawn("weft", watcher)?);
        Ok(())
    }

    /// The team of all ranks, in which each rank's index is its number.
    #[inline]
    pub fn world(&self) -> &Team {
        &self.teams.world
    }

    /// The team of this node's ranks, in rising order.
    #[inline]
    pub fn node_team(&self) -> &Team {
        &self.teams.node
    }

    /// Completes the default context's operations, and waits for every rank to do the same.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.world().barrier()
    }

    /// Has `hook` called, on another thread, if the job ends before this rank has finished. It is
    /// called at once if that has happened. It replaces any earlier hook.
    pub fn on_end(&self, hook: impl FnOnce(&Ending) + Send + 'static) {
        *lock(&self.watch.hook) = Some(Box::new(hook));
        if let (Err(Error::Ended(ending)), false) =
            (self.check(), self.watch.leaving.load(Ordering::Acquire))
        {
            self.watch.report(&ending);
        }
    }

    /// The barrier with which a library's function `name` finalizes it, when the job goes on.
    ///
    /// It completes this rank's operations and collectives. No other thread may enter a collective
    /// meanwhile: a rank that waits for this one in any collective ends the job, instead of hanging.
    #[track_caller]
    pub fn conclude(&self, name: &'static str) -> Result<()> {
        measured!(name, {
            self.attachment.quiet_all_contexts()?;
            self.teams.conclude(name)
        })
    }

    /// Completes this rank's operations on every context, waits for all ranks to do the same, and
    /// leaves the job. Segments stay readable.
    #[track_caller]
    pub fn finish(&self) -> Result<()> {
        self.conclude("finish")?;
        self.watch.leaving.store(true, Ordering::Release);
        self.attachment.ask(Ask::Leave(Leave {}), &[])?;
        self.attachment.end(Ending { status: 0, reason: "this rank has finished".into() });
        self.disconnect();
        self.watch.close_profile(None);
        launch::job_finished();
        // The program may unload this code next. Only a hook could have made the thread panic.
        let watcher = lock(&self.watch.thread).take();
        let _ = watcher.map(JoinHandle::join);
        Ok(())
    }

    /// As [`Context::abort`], but it neither allocates nor waits for a lock. Returns the status
    /// with which the job had ended already, if it had. The process must exit next.
    #[doc(hidden)]
    pub fn abort_in_signal_handler(&self, status: i32, reason: &str) -> Option<i32> {
        self.attachment.abort_in_signal_handler(status, reason)
    }

    /// As [`Context::abort`]. The process may then end without running its exit handlers.
    pub fn abort(&self, status: i32, reason: &str) -> Error {
        let ended = self.context.abort(status, reason);
        self.close_profile_for(&ended);
        launch::job_ended();
        ended
    }

    fn close_profile_for(&self, ended: &Error) {
        if let Error::Ended(ending) = ended {
            self.watch.close_profile(Some(ending));
        }
    }

    fn disconnect(&self) {
        self.attachment.connection.iter().for_each(Connection::close);
    }
}

impl Watch {
    fn close_profile(&self, ending: Option<&Ending>) {
        self.profile.iter().for_each(|profile| profile.close(ending));
    }

    fn report(&self, ending: &Ending) {
        self.close_profile(Some(ending));
        let hook = lock(&self.hook).take();
        if let Some(hook) = hook {
            launch::job_ended();
            hook(ending);
        }
    }
}

impl UpperLayers for Attachment {
    type Context = Context;
    type Segments = OwnSegments;
    type Messages = Messages;
    type Tasks = Tasks;

    fn new_messages(credits: Credits, mailbox: Mailbox) -> Messages {
        Messages::new(credits, mailbox)
    }

    #[inline]
    fn has_handlers(&self) -> bool {
        self.messages.has_handlers()
    }

    #[inline(always)]
    fn run_handlers(context: &Context) -> Result<bool> {
        am::take_messages(context)
    }

    #[inline]
    fn advance_collectives(&self) -> bool {
        self.tasks.advance()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.attachment.is_inherited() {
            return;
        }
        let ended = self.attachment.fail(match std::thread::panicking() {
            true => &"the program panicked",
            false => &"the program dropped its Job without calling finish",
        });
        self.attachment.tasks.abandon();
        self.disconnect();
        self.close_profile_for(&ended);
    }
}
