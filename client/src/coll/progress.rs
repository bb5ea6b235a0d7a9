//! Running calls: at once on the caller's stack, or as tasks that every wait advances.
//!
//! A team's calls enter their rounds in the order in which they were made. The next may start as soon
//! as the daemon has the last round of this one, so several can be under way between nodes.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Waker};

use weft_proto::shm::bell::Interest;
use weft_proto::shm::slots::MAX_DATA;
use weft_proto::wire::collective::Text;

use super::call::{CheckedCall, Request};
use super::composed;
use super::local::{LocalCall, LocalRound};
use super::membership::Membership;
use super::round::{Round, copy, until};
use super::routines::{self, Exchange, Execution};
use crate::mutex::lock;
use crate::profile::{self, measured};
use crate::{Error, Result};

/// The non-blocking collectives of a rank that are not over.
#[derive(Default)]
pub(crate) struct Tasks {
    any: AtomicBool,
    queues: Mutex<Vec<TeamQueue>>,
}

/// One team's tasks, in the order of their calls.
struct TeamQueue {
    member: Arc<Membership>,
    tasks: VecDeque<Task>,
}

struct Task {
    sequence: u64,
    future: Pin<Box<dyn Future<Output = Result<()>>>>,
    status: Arc<Status>,
}

// SAFETY: a request's memory is valid on any thread, and the lock on the queues lets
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
    /// Advances every task until it would block, and returns whether one has ended.
    #[inline]
    pub fn advance(&self) -> bool {
        self.any.load(Ordering::Acquire) && self.advance_queues(&mut lock(&self.queues))
    }

    fn advance_queues(&self, queues: &mut Vec<TeamQueue>) -> bool {
        let mut ended = false;
        queues.retain_mut(|queue| {
            ended |= queue.advance();
            !queue.tasks.is_empty()
        });
        self.any.store(!queues.is_empty(), Ordering::Release);
        ended
    }

    pub(super) fn are_over(&self) -> bool {
        !self.any.load(Ordering::Acquire)
    }

    /// Drops every task, once the job has ended, so that none touches its buffers again.
    pub(crate) fn abandon(&self) {
        lock(&self.queues).clear();
    }
}

impl TeamQueue {
    /// Only the oldest task and that of the current call can make progress.
    fn advance(&mut self) -> bool {
        let before = self.tasks.len();
        loop {
            while self.try_end(0) {}
            let current = self.member.current_call.load(Ordering::Acquire);
            if let Ok(at @ 1..) = self.tasks.binary_search_by_key(&current, |task| task.sequence) {
                self.try_end(at);
            }
            if self.member.current_call.load(Ordering::Acquire) == current {
                break;
            }
        }
        let ended = self.tasks.len() < before;
        if ended {
            // Another thread may sleep for one of them.
            wake_own_threads(&self.member);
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

/// Runs a collective, and waits for it.
#[track_caller]
pub(super) fn run(member: &Membership, request: &mut Request) -> Result<()> {
    member.resources.context.check()?;
    let sequence = member.calls.fetch_add(1, Ordering::SeqCst);
    if profile::is_on() {
        return profile::rust_call((request.name(), false), Location::caller(), move || {
            let _profiled = profiled(member, sequence, request, true);
            run_numbered(member, sequence, request)
        });
    }
    run_numbered(member, sequence, request)
}

fn profiled(
    member: &Membership,
    sequence: u64,
    request: &Request,
    blocks: bool,
) -> Option<profile::Collective> {
    let bytes = request.own_len(member.index, member.size());
    profile::Collective::begin((member.id.0, sequence), bytes, blocks)
}

#[inline(always)]
fn run_numbered(member: &Membership, sequence: u64, request: &mut Request) -> Result<()> {
    let call = request.check(member.index, member.size());
    let is_current = || member.current_call.load(Ordering::Acquire) == sequence;
    let Some(slots) = member.slots.as_ref().filter(|_| is_current()) else {
        return block_on(member, sequence, call);
    };
    let local = LocalCall { member, slots, call: &call };
    // For one short round on this node, the futures would cost more than the round.
    // SAFETY: the memory is the request's, what is given fits a contribution, and the call is current.
    let result = unsafe {
        if let Some(round) = routines::only_round(member, &call)
            && round.len <= MAX_DATA
        {
            let deliver = |entered: LocalRound| entered.deliver_short(&round);
            run_short(local, &round, (round.part, round.part_len), deliver)
        } else if let Some(exchange) = call.get().and_then(|call| Exchange::of(member, call))
            && let Some(source) = exchange.short_source(member)
        {
            let deliver = |entered: LocalRound| exchange.deliver_short(entered);
            run_short(local, &Round::BARRIER, source, deliver)
        } else {
            return block_on(member, sequence, call);
        }
    };
    admit_next(member, sequence);
    result.map_err(|error| member.escalate(call.name(), error))
}

/// Starts a collective as a task, which keeps `buffers` until it is over.
#[track_caller]
pub(super) fn start<B: Send + Sync + 'static>(
    member: &Arc<Membership>,
    request: Request,
    buffers: Arc<B>,
) -> Pending<B> {
    let name = request.name();
    measured!(name, start_task(member, request, buffers))
}

fn start_task<B: Send + Sync + 'static>(
    member: &Arc<Membership>,
    mut request: Request,
    buffers: Arc<B>,
) -> Pending<B> {
    let (kept, name) = ((member.clone(), buffers.clone()), request.name());
    let (tasks, status) = (&member.resources.context.attachment.tasks, Arc::<Status>::default());
    let mut queues = lock(&tasks.queues);
    let sequence = member.calls.fetch_add(1, Ordering::SeqCst);
    let profiled = profile::is_on().then(|| profiled(member, sequence, &request, false));
    let future = Box::pin(async move {
        let ((member, _buffers), _profiled) = (kept, profiled);
        execute(&member, sequence, request.check(member.index, member.size()), false).await
    });
    let at = queues.iter().rposition(|queue| Arc::ptr_eq(&queue.member, member));
    let at = at.unwrap_or_else(|| {
        queues.push(TeamQueue { member: member.clone(), tasks: VecDeque::new() });
        queues.len() - 1
    });
    queues[at].tasks.push_back(Task { sequence, future, status: status.clone() });
    // Set first, so that a thread that is woken for this task does not skip the queues.
    tasks.any.store(true, Ordering::SeqCst);
    queues[at].advance();
    Pending { member: member.clone(), name, status, buffers }
}

async fn execute(
    member: &Membership,
    sequence: u64,
    call: CheckedCall<'_>,
    blocks: bool,
) -> Result<()> {
    until(|| (member.current_call.load(Ordering::Acquire) == sequence).then_some(())).await;
    let mut execution = Execution::new(member, call);
    let entered = async {
        if let Some(slots) = member.node_slots.as_ref().filter(|_| blocks)
            && let Some(whole) = routines::only_round(member, &call)
            && let local = (LocalCall { member, slots, call: &call })
            // SAFETY: the round is the request's, and the call is current.
            && Box::pin(unsafe { composed::run(local, sequence, whole) }).await?
        {
            return Ok(());
        }
        composed::bypass(member, sequence)?;
        execution.enter_all().await
    };
    let entered = entered.await;
    admit_next(member, sequence);
    let result = if entered.is_ok() { execution.remote.wait().await } else { entered };
    result.map_err(|error| member.escalate(call.name(), error))
}

/// Gives `len` bytes of `data` to a round, and calls `deliver` once all members have entered it and agree.
///
/// # Safety
/// The round and the data must be valid and no longer than [`MAX_DATA`], and the call current.
#[inline(always)]
unsafe fn run_short<'a>(
    local @ LocalCall { member, call, .. }: LocalCall<'a>,
    round: &Round,
    (data, len): (*const u8, usize),
    deliver: impl FnOnce(LocalRound<'a>),
) -> Result<()> {
    // Members that poll this one's slot take its first cache line away, and reading that back adds a
    // third to the round. The source will not do either: a member that has left may overwrite it.
    let mut buffer = MaybeUninit::<[u8; 64]>::uninit();
    let kept = (len <= size_of_val(&buffer)).then(|| NonNull::from(&mut buffer).cast());
    // SAFETY: the data fits both places, and the last call has ended its rounds.
    let mut entered = unsafe {
        kept.inspect(|kept| copy(data, kept.as_ptr(), len));
        local.enter(round, data, len)?
    };
    entered.kept = kept;
    let mut absence = None;
    if let Some(mut late) = entered.first_poll(round)?
        && !member.resources.context.attachment.comes_soon(|| entered.is_over(&mut late))
    {
        absence = wait(member, call.name(), || entered.poll(&mut late))?;
    }
    entered.check(absence).map(|()| deliver(entered))
}

#[inline(never)]
fn block_on(member: &Membership, sequence: u64, call: CheckedCall) -> Result<()> {
    let mut future = pin!(execute(member, sequence, call, true));
    match poll(future.as_mut()) {
        Some(result) => result,
        None => wait(member, call.name(), || poll(future.as_mut()))?,
    }
}

/// Lets the call after `sequence` enter its rounds.
#[inline(always)]
fn admit_next(member: &Membership, sequence: u64) {
    member.current_call.store(sequence + 1, Ordering::SeqCst);
    if member.calls.load(Ordering::SeqCst) != sequence + 1 {
        wake_own_threads(member);
    }
}

fn wake_own_threads(member: &Membership) {
    member.resources.context.attachment.queue.control().bell.0.ring(Interest::EVENT);
}

/// Waits for `outcome`, where an administrator can see it.
#[inline]
fn wait<T>(member: &Membership, name: &str, mut outcome: impl FnMut() -> Option<T>) -> Result<T> {
    let context = &member.resources.default_context;
    let activity = &context.attachment.queue.control().activity.0;
    activity.begin(member.id, Text::new(name));
    let result = loop {
        let ended = member.rounds_ended.load(Ordering::Relaxed);
        let has_moved = || (member.rounds_ended.load(Ordering::Relaxed) != ended).then_some(None);
        let waited = context.wait_on(Interest::EVENT, || outcome().map(Some).or_else(has_moved));
        if let Some(result) = waited.transpose() {
            break result;
        }
    };
    activity.end();
    result
}

/// A collective that is under way, and holds the buffers `B`. Every wait and poll advances it, even
/// after this is dropped.
#[must_use = "the collective may not be over, and may fail"]
pub struct Pending<B = ()> {
    member: Arc<Membership>,
    name: &'static str,
    status: Arc<Status>,
    buffers: Arc<B>,
}

impl<B> Pending<B> {
    fn is_over(&self) -> bool {
        self.status.over.load(Ordering::Acquire)
    }

    /// Makes some progress, and returns whether [`Self::wait`] would return at once.
    #[track_caller]
    pub fn test(&self) -> bool {
        measured!("test", {
            let context = &self.member.resources.default_context;
            if !self.is_over() && context.check().and_then(|()| context.progress()).is_err() {
                context.attachment.tasks.abandon();
                return true;
            }
            self.is_over()
        })
    }

    /// Waits until the collective is over, and gives the buffers back.
    #[track_caller]
    pub fn wait(self) -> Result<B> {
        measured!("wait", {
            let member = &self.member;
            if !self.is_over() {
                let waited = wait(member, self.name, || self.is_over().then_some(()));
                waited.inspect_err(|_| member.resources.context.attachment.tasks.abandon())?;
            }
            match lock(&self.status.error).take() {
                Some(error) => Err(error),
                None => {
                    Ok(Arc::into_inner(self.buffers).expect("a task that is over holds nothing"))
                }
            }
        })
    }
}
