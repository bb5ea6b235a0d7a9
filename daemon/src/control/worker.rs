//! The thread for calls that may take long: mapping, registering, opening and freeing.

use std::io;
use std::sync::mpsc::{self, Sender};

use super::Control;
use super::events::Mailbox;

type Task = Box<dyn FnOnce(&Mailbox) + Send>;

pub struct Worker(Sender<Task>);

impl Worker {
    pub fn spawn(mailbox: Mailbox) -> io::Result<Self> {
        let (sender, tasks) = mpsc::channel::<Task>();
        let work = move || tasks.iter().for_each(|task| task(&mailbox));
        std::thread::Builder::new().name("worker".into()).spawn(work)?;
        Ok(Self(sender))
    }

    /// Calls `slow` on the worker, and `then` with its result on the control thread.
    pub fn run<T: Send + 'static>(
        &self,
        slow: impl FnOnce() -> T + Send + 'static,
        then: impl FnOnce(&mut Control, T) + Send + 'static,
    ) {
        self.send(Box::new(|mailbox| {
            let result = slow();
            mailbox.post(|control| then(control, result));
        }));
    }

    /// Drops `value` on the worker.
    pub fn discard(&self, value: impl Send + 'static) {
        self.send(Box::new(|_| drop(value)));
    }

    fn send(&self, task: Task) {
        self.0.send(task).expect("the worker lives as long as the control thread");
    }
}
