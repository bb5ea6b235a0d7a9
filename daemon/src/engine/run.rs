//! The engine's loop.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::sys::eventfd::EventFd;
use slab::Slab;
use weft_proto::shm::pacer::{Linger, Pacer};
use weft_proto::shm::presence::Core;

use super::panics::contain;
use super::{Assignment, JobId, Order, Port, Report};
use crate::reactor::{Driver, Reactor};
use crate::shard::{Fault, Rest, Share};

/// The reactor's key for the bell of the orders.
const ORDERS: usize = usize::MAX >> 8;
/// After this many turns without work beside busier jobs, a job is no longer polled.
const IDLE_TURNS: u32 = 1000;

type Reporter = Box<dyn Fn(JobId, Report) + Send>;

struct Running {
    id: JobId,
    assignment: Box<Assignment>,
    polled: bool,
    failed: bool,
    idle_turns: u32,
}

struct Loop {
    reactor: Reactor,
    orders: Receiver<Order>,
    report: Reporter,
    jobs: Slab<Running>,
    keys: HashMap<JobId, usize>,
    polled: Vec<usize>,
    round: u32,
}

pub(super) fn spawn(
    driver: Driver,
    orders: Receiver<Order>,
    bell: &EventFd,
    report: Reporter,
) -> io::Result<JoinHandle<()>> {
    let mut reactor = Reactor::new(driver)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot use {driver}: {error}")))?;
    reactor.port(ORDERS).watch(bell.as_fd())?;
    let (jobs, keys, polled) = Default::default();
    let mut engine = Loop { reactor, orders, report, jobs, keys, polled, round: 0 };
    std::thread::Builder::new().name("engine".into()).spawn(move || {
        if let Err(error) = engine.run() {
            log::error!("the engine cannot wait for events: {error}");
            std::process::exit(1);
        }
    })
}

impl Loop {
    fn run(&mut self) -> io::Result<()> {
        let (mut pacer, mut linger) = (Pacer::new(false), Linger::default());
        while self.take_orders() {
            let mut owes_core = false;
            let limit = if self.turns(false).0 {
                pacer =
                    Pacer::new(self.polled.iter().all(|&key| self.jobs[key].assignment.spare_core));
                let told = self.take_told();
                linger.worked(told);
                owes_core = told && self.polled.len() > 1;
                Some(Duration::ZERO)
            } else if linger.keep_polling() || (!self.polled.is_empty() && pacer.keep_polling()) {
                Some(Duration::ZERO)
            } else {
                self.turns(true).1
            };
            self.reactor.poll(limit)?;
            // A flood never lets the engine idle, and another job's rank may wait for this core.
            if owes_core {
                pacer.keep_polling();
            }
            while let Some(key) = self.reactor.pop_woken() {
                self.wake(key);
            }
        }
        Ok(())
    }

    /// Gives each polled job a turn, and arms those that rest. Returns whether any had work, and
    /// how long the engine may sleep.
    fn turns(&mut self, arm_all: bool) -> (bool, Option<Duration>) {
        let (mut worked, mut limit) = (false, None::<Duration>);
        let (share, core) = (self.share(), Core::current());
        self.round = self.round.wrapping_add(1);
        let streams_wait = !arm_all && !self.round.is_multiple_of(share.period);
        self.polled.retain(|&key| {
            let running = &mut self.jobs[key];
            running.assignment.job.share = share;
            core.inspect(|&core| running.assignment.job.show_turn(core));
            if streams_wait && running.assignment.job.load.is_stream() {
                return true;
            }
            let arm = arm_all || running.idle_turns >= IDLE_TURNS;
            let port = &mut self.reactor.port(key);
            let rest = contain(|| turn(&mut running.assignment, port, arm));
            while let Some(need) = running.assignment.job.pop_need() {
                (self.report)(running.id, Report::Need(need));
            }
            running.polled = match rest {
                Ok(Rest::Busy) => {
                    (worked, limit, running.idle_turns) = (true, Some(Duration::ZERO), 0);
                    running.assignment.job.load.count_turn();
                    true
                }
                Ok(Rest::Idle) => {
                    running.idle_turns += 1;
                    !arm
                }
                Ok(Rest::AtMost(time)) => {
                    limit = Some(limit.map_or(time, |limit| limit.min(time)));
                    true
                }
                Err(fault) => {
                    running.failed = true;
                    (self.report)(running.id, Report::Failed(fault));
                    false
                }
            };
            running.polled
        });
        (worked, limit)
    }

    fn share(&self) -> Share {
        let streams = |&key: &usize| self.jobs[key].assignment.job.load.is_stream();
        match self.polled.len() {
            1 => Share::WHOLE,
            _ if self.polled.iter().all(streams) => Share::EVEN,
            _ => Share::SMALL,
        }
    }

    /// Whether a rank has been given something to act on since the last call.
    fn take_told(&mut self) -> bool {
        let told = |&&key: &&usize| self.jobs[key].assignment.job.take_told();
        self.polled.iter().filter(told).count() > 0
    }

    fn wake(&mut self, key: usize) {
        if let Some(running) = self.jobs.get_mut(key).filter(|job| !job.polled && !job.failed) {
            (running.polled, running.idle_turns) = (true, 0);
            running.assignment.job.disarm();
            self.polled.push(key);
        }
    }

    /// Returns false when it is time to exit.
    fn take_orders(&mut self) -> bool {
        while let Ok(order) = self.orders.try_recv() {
            match order {
                Order::Start(id, assignment) => {
                    let running =
                        Running { id, assignment, polled: false, failed: false, idle_turns: 0 };
                    let key = self.jobs.insert(running);
                    self.keys.insert(id, key);
                    let watched =
                        self.reactor.port(key).watch(self.jobs[key].assignment.doorbell.as_fd());
                    self.settle(key, watched.map_err(|error| Fault::Fabric(error.to_string())));
                }
                Order::Apply(id, action) => {
                    if let Some(&key) = self.keys.get(&id) {
                        let result = contain(|| action(&mut self.jobs[key].assignment.job));
                        self.settle(key, result);
                    }
                }
                Order::Stop(id) => self.stop(id),
                Order::Exit => return false,
            }
        }
        true
    }

    fn settle(&mut self, key: usize, result: Result<(), Fault>) {
        let Err(fault) = result else { return self.wake(key) };
        self.polled.retain(|&polled| polled != key);
        self.jobs[key].failed = true;
        (self.report)(self.jobs[key].id, Report::Failed(fault));
    }

    fn stop(&mut self, id: JobId) {
        let Some(key) = self.keys.remove(&id) else { return };
        self.polled.retain(|&polled| polled != key);
        let mut assignment = self.jobs.remove(key).assignment;
        if let Some(transport) = &mut assignment.transport {
            transport.stop(&mut self.reactor.port(key));
        }
        self.reactor.clear(key);
        (self.report)(id, Report::Stopped(assignment));
    }
}

impl Drop for Loop {
    /// The kernel must let go of the jobs' memory before that is freed.
    fn drop(&mut self) {
        for (key, _) in &self.jobs {
            self.reactor.clear(key);
        }
    }
}

fn turn(assignment: &mut Assignment, port: &mut Port, arm: bool) -> Result<Rest, Fault> {
    let Assignment { job, transport, .. } = assignment;
    let mut rest = match arm {
        true => job.arm()?,
        false if job.turn()? => Rest::Busy,
        false => Rest::Idle,
    };
    if let Some(transport) = transport {
        if arm {
            transport.arm(port)?;
        }
        if transport.drive(job, port)? {
            rest = Rest::Busy;
        }
    }
    if arm && rest == Rest::Busy {
        job.disarm();
    }
    Ok(rest)
}
