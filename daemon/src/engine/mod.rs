//! The engine: a thread that gives each busy shard a bounded turn, and sleeps when none is busy.
//!
//! A shard that stays idle is armed and no longer polled, so idle ones cost busy ones nothing.

mod panics;
mod quantum;
mod run;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use nix::sys::eventfd::{EfdFlags, EventFd};
use weft_proto::ShardId;

pub use crate::reactor::Driver;
pub use panics::abort_on_other_panics;

use crate::fabric::Transport;
use crate::shard::{Fault, Need, Shard};

/// The control thread's name for a shard. It is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ShardKey {
    /// Its job's number.
    pub job: u64,
    pub shard: ShardId,
}

impl ShardKey {
    pub const fn first_of(job: u64) -> Self {
        Self { job, shard: ShardId::FIRST }
    }
}

/// A shard, with all that an engine needs to run it.
pub(crate) struct Assignment {
    /// Its links; none if it has one node. They stop before the shard lets go of their memory.
    pub transport: Option<Box<dyn Transport>>,
    pub shard: Shard,
    /// The eventfd that its ranks write. It is never read, since a client could make that block.
    pub doorbell: OwnedFd,
    pub pacing: Pacing,
}

/// How an engine waits for its next work, by who else needs its core.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pacing {
    /// Ranks may, so the engine yields between polls.
    Shared,
    /// There is a core for everybody, so it spins for a while.
    Spare,
    /// The core is set aside for it, so it polls for as long as the job runs.
    Reserved,
}

/// What an engine tells the control thread.
pub(crate) enum Report {
    /// The shard needs something slow.
    Need(Need),
    /// The shard has failed, and gets no more turns. Its ranks have not been told.
    Failed(Fault),
    /// The shard has been stopped. Dropping this frees what it held, which is slow.
    Stopped(Box<Assignment>),
}

type Action = Box<dyn FnOnce(&mut Assignment) -> Result<(), Fault> + Send>;

/// What the control thread tells an engine.
pub(crate) enum Order {
    Start(ShardKey, Box<Assignment>),
    /// Call the action, even if the shard has failed, and wake the shard.
    Visit(ShardKey, Action),
    /// [`Report::Stopped`] follows.
    Stop(ShardKey),
    /// Pause all shards and their transports, or let them go on. Orders are carried out meanwhile.
    SetPaused(bool),
    Exit,
}

/// The control thread's hold on an engine. Dropping it ends the thread.
pub(crate) struct Engine {
    orders: Sender<Order>,
    bell: EventFd,
    thread: Option<JoinHandle<()>>,
}

impl Engine {
    /// Starts an engine, which calls `report` on its own thread.
    pub fn spawn(
        driver: Driver,
        report: impl Fn(ShardKey, Report) + Send + 'static,
    ) -> io::Result<Self> {
        let (orders, inbox) = mpsc::channel();
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let thread = run::spawn(driver, inbox, &bell, Box::new(report))?;
        Ok(Self { orders, bell, thread: Some(thread) })
    }

    /// Its thread, which runs until the engine is dropped.
    pub fn thread(&self) -> Option<&JoinHandle<()>> {
        self.thread.as_ref()
    }

    pub fn order(&self, order: Order) {
        if self.orders.send(order).is_err() || self.bell.write(1).is_err() {
            log::error!("the engine has stopped taking orders");
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.order(Order::Exit);
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            log::error!("the engine panicked");
        }
    }
}
