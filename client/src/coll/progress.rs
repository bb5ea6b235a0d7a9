//! Running calls: at once on the caller's stack, or as tasks that every wait advances.
//!
//! A team's calls take turns in the order in which they were made. A call passes the turn on as soon
//! as the daemon has its last round, so several can be under way between nodes.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Waker};

use weft_proto::shm::bell::Interest;
use weft_proto::wire::collective::Text;

use super::call::{Request, Statement};
use super::desks::MAX_POSTED;
use super::near::Table;
use super::round::{Round, Run, until};
use super::{Call, Seat, Team};
use crate::mutex::lock;
use crate::{Error, Result};

/// The non-blocking collectives of a rank that are not over.
#[derive(Default)]
pub(crate) struct Tasks {
    any: AtomicBool,
    lanes: Mutex<Vec<Lane>>,
}

/// One team's tasks, in the order of their tickets.
struct Lane {
    seat: Arc<Seat>,
    tasks: VecDeque<Task>,
}

struct Task {
    ticket: u64,
    future: Pin<Box<dyn Future<Output = Result<()>>>>,
    status: Arc<Status>,
}

// SAFETY: whoever starts a call vouches for its memory on any thread, and the lock on the lanes lets
// one thread poll at a time.
unsafe impl Send for Task {}

#[derive(Default)]
struct Status {
    over: AtomicBool,
    error: Mutex<Option<Error>>,
}

#[inline]
fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Option<F::Output> {
    match future.poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

impl Tasks {
    /// Takes every task as far as it goes, and returns whether one has ended.
    #[inline]
    pub fn advance(&self) -> bool {
        self.any.load(Ordering::Acquire) && self.advance_lanes(&mut lock(&self.lanes))
    }

    fn advance_lanes(&self, lanes: &mut Vec<Lane>) -> bool {
        let mut ended = false;
        lanes.retain_mut(|lane| {
            ended |= lane.advance();
            !lane.tasks.is_empty()
        });
        self.any.store(!lanes.is_empty(), Ordering::Release);
        ended
    }

    pub(super) fn are_over(&self) -> bool {
        !self.any.load(Ordering::Acquire)
    }

    /// Drops every task, once the job has ended, so that none touches its buffers again.
    pub(crate) fn abandon(&self) {
        lock(&self.lanes).clear();
    }
}

impl Lane {
    /// Only the oldest task and the one that has the turn can get on.
    fn advance(&mut self) -> bool {
        let before = self.tasks.len();
        loop {
            while self.try_end(0) {}
            let turn = self.seat.turn.load(Ordering::Acquire);
            if let Ok(at @ 1..) = self.tasks.binary_search_by_key(&turn, |task| task.ticket) {
                self.try_end(at);
            }
            if self.seat.turn.load(Ordering::Acquire) == turn {
                break;
            }
        }
        let ended = self.tasks.len() < before;
        if ended {
            // Another thread may sleep for one of them.
            self.seat.ring_own_bell();
        }
        ended
    }

    fn try_end(&mut self, at: usize) -> bool {
        let Some(result) = self.tasks.get_mut(at).and_then(|task| poll(task.future.as_mut()))
        else {
            return false;
        };
        let Task { future, status, .. } = self.tasks.remove(at).expect("it has just been polled");
        drop(future);
        *lock(&status.error) = result.err();
        status.over.store(true, Ordering::Release);
        true
    }
}

impl Seat {
    fn ring_own_bell(&self) {
        self.hub.context.attachment.queue.control().bell.0.ring(Interest::EVENT);
    }

    /// # Safety
    /// The call's memory must be valid until the future is over or the job has ended.
    async unsafe fn carry_out(&self, ticket: u64, statement: Statement<'_>) -> Result<()> {
        until(|| (self.turn.load(Ordering::Acquire) == ticket).then_some(())).await;
        let mut run = Run { seat: self, statement, flights: VecDeque::new(), continues: false };
        // SAFETY: the contract is the same.
        let entered = unsafe { run.perform() }.await;
        self.pass_turn(ticket);
        let result = if entered.is_ok() { run.settle().await } else { entered };
        result.map_err(|error| self.share(error, statement))
    }

    /// As [`Self::carry_out`] for a call that is one short round on this node, and has the turn. Here
    /// the futures would cost more than the round.
    ///
    /// # Safety
    /// The round's memory must be valid.
    #[inline(always)]
    unsafe fn carry_out_short(
        &self,
        table: &Table,
        statement: &Statement,
        round: &Round,
    ) -> Result<()> {
        // SAFETY: the part is no longer than the result, which fits into a post.
        let posts = unsafe { table.post(self, statement, round, round.part, round.part_len) }?;
        let mut late = posts.first_look()?;
        if late.is_some() {
            self.wait(statement.request.call.name, || posts.look(&mut late).then_some(()))?;
        }
        posts.verdict(late, statement)?;
        // SAFETY: the contract is the same.
        unsafe { posts.deliver_short(statement, round) };
        Ok(())
    }

    /// # Safety
    /// The call's memory must be valid.
    #[inline(never)]
    unsafe fn block_on(&self, ticket: u64, statement: Statement) -> Result<()> {
        // SAFETY: the future is over when this returns, unless the job has ended.
        let mut future = pin!(unsafe { self.carry_out(ticket, statement) });
        match poll(future.as_mut()) {
            Some(result) => result,
            None => self.wait(statement.request.call.name, || poll(future.as_mut()))?,
        }
    }

    #[inline(always)]
    fn pass_turn(&self, ticket: u64) {
        self.turn.store(ticket + 1, Ordering::SeqCst);
        if self.tickets.load(Ordering::SeqCst) != ticket + 1 {
            self.ring_own_bell();
        }
    }

    /// Ends the job for an error that the other members know nothing of, or they would wait for ever.
    #[cold]
    pub(super) fn share(&self, error: Error, statement: Statement) -> Error {
        let name = statement.request.call.name;
        match error {
            Error::Mismatch(_) | Error::Ended(_) => error,
            _ => self.hub.context.attachment.fail(&format_args!("{name}: {error}")),
        }
    }

    /// Waits for `outcome`, where an administrator can see it.
    #[inline]
    fn wait<T>(&self, name: &str, mut outcome: impl FnMut() -> Option<T>) -> Result<T> {
        let context = &self.hub.default_context;
        let activity = &context.attachment.queue.control().activity.0;
        activity.begin(self.id, Text::new(name));
        let result = loop {
            let steps = self.steps.load(Ordering::Relaxed);
            let stepped = || (self.steps.load(Ordering::Relaxed) != steps).then_some(None);
            let waited = context.wait_on(Interest::EVENT, || outcome().map(Some).or_else(stepped));
            if let Some(result) = waited.transpose() {
                break result;
            }
        };
        activity.end();
        result
    }
}

impl Team {
    /// Runs a collective on raw memory.
    ///
    /// # Safety
    /// The source and the destination must hold the blocks that the routine gives this member.
    #[inline]
    pub unsafe fn run_raw(&self, call: Call) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.run_request(&mut call.into()) }
    }

    /// Starts a collective on raw memory.
    ///
    /// # Safety
    /// As for [`Self::run_raw`], and both must stay valid and unused until the collective is over.
    pub unsafe fn start_raw(&self, call: Call) -> Pending {
        // SAFETY: the contract is the same.
        unsafe { self.start_request(call.into(), Arc::new(())) }
    }

    /// As [`Self::start_raw`], but the collective keeps `buffers` until it is over, even if the result
    /// is dropped.
    ///
    /// # Safety
    /// As for [`Self::start_raw`]. Moving `buffers` must not move the memory that `call` names.
    pub unsafe fn start_raw_holding<B: Send + Sync + 'static>(
        &self,
        call: Call,
        buffers: B,
    ) -> Pending<B> {
        // SAFETY: the contract is the same.
        unsafe { self.start_request(call.into(), Arc::new(buffers)) }
    }

    /// # Safety
    /// As for [`Self::run_raw`].
    pub(super) unsafe fn run_request(&self, request: &mut Request) -> Result<()> {
        let seat = &*self.0;
        seat.hub.context.check()?;
        let ticket = seat.tickets.fetch_add(1, Ordering::SeqCst);
        let statement = request.check(seat.index, seat.size());
        if let Some(table) = &seat.table
            && seat.turn.load(Ordering::Acquire) == ticket
            && let Some(round) = seat.only_round(statement.request)
            && round.len <= MAX_POSTED
        {
            // SAFETY: the contract is the same.
            let result = unsafe { seat.carry_out_short(table, &statement, &round) };
            seat.pass_turn(ticket);
            return result.map_err(|error| seat.share(error, statement));
        }
        // SAFETY: the contract is the same.
        unsafe { seat.block_on(ticket, statement) }
    }

    /// # Safety
    /// As for [`Self::start_raw`]. The task keeps `buffers` until it is over.
    pub(super) unsafe fn start_request<B: Send + Sync + 'static>(
        &self,
        mut request: Request,
        buffers: Arc<B>,
    ) -> Pending<B> {
        let (seat, kept, name) = (self.0.clone(), buffers.clone(), request.call.name);
        let (tasks, status) = (&self.0.hub.context.attachment.tasks, Arc::<Status>::default());
        let mut lanes = lock(&tasks.lanes);
        let ticket = seat.tickets.fetch_add(1, Ordering::SeqCst);
        let future = Box::pin(async move {
            let _kept = kept;
            // SAFETY: the contract is the same.
            unsafe { seat.carry_out(ticket, request.check(seat.index, seat.size())) }.await
        });
        let lane = match lanes.iter().rposition(|lane| Arc::ptr_eq(&lane.seat, &self.0)) {
            Some(at) => &mut lanes[at],
            None => {
                lanes.push(Lane { seat: self.0.clone(), tasks: VecDeque::new() });
                lanes.last_mut().expect("one was just added")
            }
        };
        lane.tasks.push_back(Task { ticket, future, status: status.clone() });
        // Set first: a thread that is woken for this task must not pass the lanes by.
        tasks.any.store(true, Ordering::SeqCst);
        lane.advance();
        Pending { team: self.clone(), name, status, buffers }
    }
}

/// A collective that is under way, and holds the buffers `B`. Every wait and poll advances it, even
/// after this is dropped.
#[must_use = "the collective may not be over, and may fail"]
pub struct Pending<B = ()> {
    team: Team,
    name: &'static str,
    status: Arc<Status>,
    buffers: Arc<B>,
}

impl<B> Pending<B> {
    fn is_over(&self) -> bool {
        self.status.over.load(Ordering::Acquire)
    }

    /// Makes some progress, and returns whether [`Self::wait`] would return at once.
    pub fn test(&self) -> bool {
        let context = &self.team.0.hub.default_context;
        if !self.is_over() && context.check().and_then(|()| context.progress()).is_err() {
            context.attachment.tasks.abandon();
            return true;
        }
        self.is_over()
    }

    /// Waits until the collective is over, and gives the buffers back.
    pub fn wait(self) -> Result<B> {
        let seat = &self.team.0;
        if !self.is_over() {
            let waited = seat.wait(self.name, || self.is_over().then_some(()));
            waited.inspect_err(|_| seat.hub.context.attachment.tasks.abandon())?;
        }
        match lock(&self.status.error).take() {
            Some(error) => Err(error),
            None => Ok(Arc::into_inner(self.buffers).expect("a task that is over holds nothing")),
        }
    }
}
