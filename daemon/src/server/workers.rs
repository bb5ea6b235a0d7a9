//! Threads for the calls that may take long: mapping, registering, opening and freeing.
//!
//! Each queue runs its tasks in order, and has a thread to itself while it has any. So a job's
//! large registration delays no link and no other job. The users' quotas bound the busy queues, and
//! one thread stays when there are none.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Instant;

use scopeguard::ScopeGuard;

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
    /// Notifying the service manager, which blocks if that does not read.
    ServiceManager,
}

impl Queue {
    pub fn is_for_job(&self) -> bool {
        matches!(self, Self::Memory(_) | Self::Links(_))
    }
}

type Task = Box<dyn FnOnce() + Send>;
pub type Guarded<T> = ScopeGuard<T, Box<dyn FnOnce(T) + Send>>;

/// The first condition announces a queue with no thread, and the second one that has become empty.
#[derive(Clone, Default)]
pub struct Workers(Arc<(Mutex<State>, Condvar, Condvar)>);

#[derive(Default)]
struct State {
    /// The queues that have tasks or a thread.
    queues: HashMap<Queue, VecDeque<Task>>,
    /// Those of them that wait for a thread.
    unserved: VecDeque<Queue>,
    idle: usize,
}

impl Workers {
    pub fn spawn() -> io::Result<Self> {
        let workers = Self::default();
        workers.add_thread().map(|()| workers)
    }

    /// Runs `task` after the earlier ones of its queue.
    pub fn run(&self, queue: Queue, task: impl FnOnce() + Send + 'static) {
        let mut state = self.lock();
        match state.queues.entry(queue) {
            Entry::Occupied(mut tasks) => return tasks.get_mut().push_back(Box::new(task)),
            Entry::Vacant(place) => place.insert(VecDeque::new()).push_back(Box::new(task)),
        }
        state.unserved.push_back(queue);
        let has_thread = state.unserved.len() <= state.idle;
        drop(state);
        if has_thread {
            self.0.1.notify_one();
        } else if let Err(error) = self.add_thread() {
            log::warn!("cannot start another worker, so a task waits for a busy one: {error}");
        }
    }

    /// Drops `value` on a worker.
    pub fn discard(&self, queue: Queue, value: impl Send + 'static) {
        self.run(queue, || drop(value));
    }

    /// Wraps `value`, so that it is discarded wherever it is dropped.
    pub fn guard<T: Send + 'static>(&self, queue: Queue, value: T) -> Guarded<T> {
        let workers = self.clone();
        scopeguard::guard(value, Box::new(move |value| workers.discard(queue, value)))
    }

    /// Waits until no `chosen` queue has a task, and returns false if the `deadline` came first.
    pub fn await_idle(&self, chosen: fn(&Queue) -> bool, deadline: Instant) -> bool {
        let is_busy = |state: &mut State| state.queues.keys().any(chosen);
        let patience = deadline.duration_since(Instant::now());
        let waited = self.0.2.wait_timeout_while(self.lock(), patience, is_busy);
        !waited.expect("a panic ends the daemon").1.timed_out()
    }

    fn add_thread(&self) -> io::Result<()> {
        let workers = self.clone();
        std::thread::Builder::new().name("worker".into()).spawn(move || workers.work()).map(drop)
    }

    fn work(&self) {
        let mut state = self.lock();
        loop {
            if let Some(queue) = state.unserved.pop_front() {
                while let Some(task) = state.queues.get_mut(&queue).and_then(VecDeque::pop_front) {
                    drop(state);
                    task();
                    state = self.lock();
                }
                state.queues.remove(&queue);
                self.0.2.notify_all();
            } else if state.idle == 0 {
                state.idle += 1;
                state = self.0.1.wait(state).expect("a panic ends the daemon");
                state.idle -= 1;
            } else {
                return;
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().expect("a panic ends the daemon")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_queue_keeps_its_order_and_holds_up_no_other() {
        let workers = Workers::spawn().unwrap();
        let (done, finished) = mpsc::channel();
        let mut gates = Vec::new();
        for job in (0..20).map(JobId) {
            let (gate, opened) = mpsc::channel::<()>();
            gates.push(gate);
            workers.run(Queue::Memory(job), move || _ = opened.recv());
            for (queue, step) in
                [(Queue::Memory(job), 1), (Queue::Memory(job), 2), (Queue::Links(job), 0)]
            {
                let done = done.clone();
                workers.run(queue, move || done.send((job, step)).unwrap());
            }
            assert_eq!(finished.recv_timeout(Duration::from_secs(100)), Ok((job, 0)));
        }
        for (job, gate) in (0..).map(JobId).zip(gates) {
            drop(gate);
            assert_eq!(finished.iter().take(2).collect::<Vec<_>>(), [(job, 1), (job, 2)]);
        }
    }
}
