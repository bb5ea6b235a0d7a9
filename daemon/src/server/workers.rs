//! The thread for calls that may take long: mapping, registering, opening and freeing.

use std::io;
use std::sync::mpsc::{self, Sender};

use crate::lifecycle::JobId;

/// Whom a task is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Queue {
    /// Making and freeing a job's shard and segments.
    Memory(JobId),
    /// Making a job's links.
    Links(JobId),
    /// Closing the memfds of a user's refused requests.
    Refused(u32),
}

type Task = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Workers(Sender<Task>);

impl Workers {
    pub fn spawn() -> io::Result<Self> {
        let (sender, tasks) = mpsc::channel::<Task>();
        let work = move || tasks.iter().for_each(|task| task());
        std::thread::Builder::new().name("worker".into()).spawn(work)?;
        Ok(Self(sender))
    }

    /// Runs `task` after the earlier ones of its queue.
    pub fn run(&self, _: Queue, task: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(task)).expect("the worker lives as long as the control thread");
    }

    /// Drops `value` on a worker.
    pub fn discard(&self, queue: Queue, value: impl Send + 'static) {
        self.run(queue, || drop(value));
    }
}
