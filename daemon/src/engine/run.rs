//! The engine's loop, which schedules its shards: in each round, every polled shard has a turn.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::eventfd::EventFd;
use slab::Slab;
use weft_proto::shm::pacer::{AnswerSpin, Pacer};
use weft_proto::shm::presence::Core;

use super::panics::contain;
use super::quantum::{Load, Quantum};
use super::{Assignment, Order, Pacing, Report, ShardKey};
use crate::reactor::{Driver, Handle, Reactor};
use crate::shard::{Activity, Fault};

/// The reactor's key for the eventfd that announces orders.
const ORDERS: usize = usize::MAX >> 8;
/// After this many turns without work beside busier shards, a shard is no longer polled.
const IDLE_TURNS: u32 = 1000;
/// For this many turns after it has had work, a shard shortens the turns of its job's other shard.
/// That spans a round trip, but not the transfer that a collective's opening has led to.
const RECENT_TURNS: u32 = 3;
/// How soon a sleeping engine tries an accumulate lock again, since its release wakes nobody.
const LOCK_RETRY: Duration = Duration::from_micros(200);

type Reporter = Box<dyn Fn(ShardKey, Report) + Send>;

struct Running {
    id: ShardKey,
    assignment: Box<Assignment>,
    polled: bool,
    failed: bool,
    idle_turns: u32,
    load: Load,
    /// The key of its job's other shard on this engine.
    twin: Option<usize>,
}

/// What came of a round.
#[derive(Default)]
struct Round {
    worked: bool,
    /// Whether a rank was given something to act on.
    notified: bool,
    /// Whether several shards compete for the engine.
    is_shared: bool,
    /// How long the engine may sleep; none if only an event can bring more work.
    timeout: Option<Duration>,
}

struct Loop {
    reactor: Reactor,
    orders: Receiver<Order>,
    report: Reporter,
    shards: Slab<Running>,
    keys: HashMap<ShardKey, usize>,
    polled: Vec<usize>,
    rounds: u32,
    last_busy_job: Option<u64>,
    is_paused: bool,
}

pub(super) fn spawn(
    driver: Driver,
    orders: Receiver<Order>,
    bell: &EventFd,
    report: Reporter,
) -> io::Result<JoinHandle<()>> {
    let mut reactor = Reactor::new(driver)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot use {driver}: {error}")))?;
    reactor.handle(ORDERS).watch(bell.as_fd())?;
    let (shards, keys, polled) = Default::default();
    let mut engine = Loop {
        reactor,
        orders,
        report,
        shards,
        keys,
        polled,
        rounds: 0,
        last_busy_job: None,
        is_paused: false,
    };
    std::thread::Builder::new().name("engine".into()).spawn(move || {
        if let Err(error) = engine.run() {
            log::error!("the engine cannot wait for events: {error}");
            log::logger().flush();
            std::process::exit(1);
        }
    })
}

impl Loop {
    fn run(&mut self) -> io::Result<()> {
        let (mut pacer, mut answer_spin) = (Pacer::new(false), AnswerSpin::default());
        while self.take_orders() {
            let Round { worked, notified, is_shared, .. } = self.round(false);
            let timeout = if worked {
                pacer = Pacer::new(self.pacings().all(|it| it > Pacing::Shared));
                answer_spin.worked(notified);
                Some(Duration::ZERO)
            } else if self.never_sleeps() {
                std::hint::spin_loop();
                Some(Duration::ZERO)
            } else if answer_spin.keep_polling()
                || (!self.polled.is_empty() && pacer.keep_polling())
            {
                Some(Duration::ZERO)
            } else {
                let last = self.round(true);
                if last.worked {
                    answer_spin.worked(last.notified);
                }
                last.timeout
            };
            self.reactor.poll(timeout)?;
            // Another shard's stream may never leave a round without work, so this cannot wait.
            if worked && is_shared && answer_spin.take_must_yield() {
                pacer.keep_polling();
            }
            while let Some(key) = self.reactor.pop_woken() {
                self.wake(key);
            }
        }
        Ok(())
    }

    fn pacings(&self) -> impl Iterator<Item = Pacing> {
        self.polled.iter().map(|&key| self.shards[key].assignment.pacing)
    }

    fn never_sleeps(&self) -> bool {
        self.pacings().any(|it| it == Pacing::Reserved)
            && self.pacings().all(|it| it > Pacing::Shared)
    }

    /// Gives each polled shard a turn. An idle one is armed and no longer polled, if it has been
    /// idle for long or the engine is `going_to_sleep`.
    fn round(&mut self, going_to_sleep: bool) -> Round {
        let (mut round, quantum, core) = (Round::default(), self.quantum(), Core::current());
        round.is_shared = quantum != Quantum::ALONE;
        self.rounds = self.rounds.wrapping_add(1);
        let skips_streams = !going_to_sleep && !self.rounds.is_multiple_of(quantum.stream_period);
        self.polled.retain(|&key| {
            let running = &mut self.shards[key];
            core.inspect(|&core| running.assignment.shard.publish_turn(core));
            if skips_streams && running.load.is_stream() {
                return true;
            }
            // On a reserved core, a shard makes way only for another job that has work.
            let stays = running.assignment.pacing == Pacing::Reserved
                && self.last_busy_job.is_none_or(|job| job == running.id.job);
            let arm = going_to_sleep || (running.idle_turns >= IDLE_TURNS && !stays);
            let handle = &mut self.reactor.handle(key).with_limit(quantum.socket_bytes);
            let worked = contain(|| turn(&mut running.assignment, handle, quantum, arm));
            let shard = &mut running.assignment.shard;
            while let Some(need) = shard.pop_need() {
                (self.report)(running.id, Report::Need(need));
            }
            running.polled = match worked {
                Ok(true) => {
                    let Activity { bytes, notified } = shard.take_activity();
                    running.load.count_turn(bytes + handle.bytes_moved());
                    (running.idle_turns, self.last_busy_job) = (0, Some(running.id.job));
                    round.notified |= notified;
                    (round.worked, round.timeout) = (true, Some(Duration::ZERO));
                    true
                }
                Ok(false) if arm && shard.waits_for_lock() => {
                    round.timeout.get_or_insert(LOCK_RETRY);
                    true
                }
                Ok(false) => {
                    running.idle_turns = running.idle_turns.saturating_add(1);
                    !arm
                }
                Err(fault) => {
                    running.failed = true;
                    (self.report)(running.id, Report::Failed(fault));
                    false
                }
            };
            running.polled
        });
        round
    }

    /// The two shards of a job count as one stream if either is one.
    fn quantum(&self) -> Quantum {
        let streams = |key: usize| self.shards[key].polled && self.shards[key].load.is_stream();
        let job_streams = |&key: &usize| streams(key) || self.shards[key].twin.is_some_and(streams);
        match self.polled[..] {
            [] | [_] => Quantum::ALONE,
            [one, other] if self.shards[one].twin == Some(other) => {
                match self.shards[one].idle_turns.max(self.shards[other].idle_turns) {
                    ..RECENT_TURNS => Quantum::STREAMS,
                    _ => Quantum::ALONE,
                }
            }
            _ if self.polled.iter().all(job_streams) => Quantum::STREAMS,
            _ => Quantum::MIXED,
        }
    }

    fn wake(&mut self, key: usize) {
        if let Some(running) =
            self.shards.get_mut(key).filter(|it| !it.polled && !it.failed && !self.is_paused)
        {
            (running.polled, running.idle_turns) = (true, 0);
            running.assignment.shard.disarm();
            self.polled.push(key);
        }
    }

    /// Returns false when it is time to exit.
    fn take_orders(&mut self) -> bool {
        while let Ok(order) = self.orders.try_recv() {
            match order {
                Order::Start(id, assignment) => {
                    let running = Running {
                        id,
                        assignment,
                        polled: false,
                        failed: false,
                        idle_turns: 0,
                        load: Load::default(),
                        twin: self.shards.iter().find(|(_, it)| it.id.job == id.job).map(|it| it.0),
                    };
                    let (twin, key) = (running.twin, self.shards.insert(running));
                    twin.into_iter().for_each(|twin| self.shards[twin].twin = Some(key));
                    self.keys.insert(id, key);
                    let watched = self
                        .reactor
                        .handle(key)
                        .watch(self.shards[key].assignment.doorbell.as_fd());
                    self.settle(key, watched.map_err(|error| Fault::Fabric(error.to_string())));
                }
                Order::Visit(id, action) => {
                    if let Some(&key) = self.keys.get(&id) {
                        let result = contain(|| action(&mut self.shards[key].assignment));
                        self.settle(key, result);
                    }
                }
                Order::Stop(id) => self.stop(id),
                Order::SetPaused(is_paused) => self.set_paused(is_paused),
                Order::Exit => return false,
            }
        }
        true
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.polled.clear();
        for key in self.keys.values().copied().collect::<Vec<_>>() {
            let (running, handle) = (&mut self.shards[key], &mut self.reactor.handle(key));
            let Assignment { shard, transport, .. } = &mut *running.assignment;
            let transport = transport.as_mut().filter(|_| is_paused && !running.failed);
            let result = contain(|| transport.map_or(Ok(()), |it| it.pause(shard, handle)));
            shard.wake_ranks();
            running.polled = false;
            self.settle(key, result);
        }
    }

    fn settle(&mut self, key: usize, result: Result<(), Fault>) {
        let Err(fault) = result else { return self.wake(key) };
        self.polled.retain(|&polled| polled != key);
        (self.shards[key].failed, self.shards[key].polled) = (true, false);
        (self.report)(self.shards[key].id, Report::Failed(fault));
    }

    fn stop(&mut self, id: ShardKey) {
        let Some(key) = self.keys.remove(&id) else { return };
        self.polled.retain(|&polled| polled != key);
        self.last_busy_job.take_if(|job| *job == id.job);
        let assignment = self.shards.remove(key).assignment;
        for (_, other) in &mut self.shards {
            other.twin.take_if(|twin| *twin == key);
        }
        self.reactor.clear(key);
        (self.report)(id, Report::Stopped(assignment));
    }
}

impl Drop for Loop {
    /// The kernel must let go of the shards' memory before that is freed.
    fn drop(&mut self) {
        for (key, _) in &self.shards {
            self.reactor.clear(key);
        }
    }
}

/// Runs a shard's commands and its transport, and returns whether there was work. With `arm`, both
/// are first told to wake the engine, so that work which arrives after this last look is not
/// missed.
fn turn(
    assignment: &mut Assignment,
    handle: &mut Handle,
    quantum: Quantum,
    arm: bool,
) -> Result<bool, Fault> {
    let Assignment { shard, transport, .. } = assignment;
    if arm {
        shard.arm();
    }
    let mut worked = shard.turn(quantum.command_bytes)?;
    if let Some(transport) = transport {
        if arm {
            transport.arm(handle)?;
        }
        worked |= transport.drive(shard, handle)?;
    }
    if arm && worked {
        shard.disarm();
    }
    Ok(worked)
}
