//! The driver on io_uring: one system call submits all that a round of turns has started.
//!
//! The kernel finishes a receive as task work, at the end of any system call of this thread, and
//! raises a flag in shared memory while such work waits. So a poll that finds nothing costs no
//! call, and the yield with which an engine waits also brings its data in. This needs Linux 5.19.
//!
//! Arming a socket and waking its receive adds a third to a round trip on loopback. So while the
//! engine polls, the socket that it last heard from bypasses the ring, and so does a lone send.

use std::io;
use std::time::Duration;

use io_uring::squeue::Entry;
use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode};
use nix::libc;

use super::{Backend, Direction, Sources};

const SUBMISSIONS: u32 = 256;
/// The user data of a cancellation. That of an operation is its source's index and its direction.
const CANCELLATION: u64 = u64::MAX;
/// `IORING_RECVSEND_POLL_FIRST`: waits for the socket without trying it first.
const POLL_FIRST: u16 = 1;
/// How many polls skip a socket that has just been emptied: the one before and the one after the
/// yield in which the answered rank makes its next request. A send takes long, so a poll with one
/// tries the socket anyway.
const SKIPPED_POLLS: u32 = 2;

pub(super) struct Uring {
    ring: IoUring,
    /// What has been started and has not yet found room in the submission queue.
    backlog: Vec<Entry>,
    /// The latest receive, which bypasses the ring, and how many polls still skip it.
    busy_polled: Option<(usize, u32)>,
    /// The sends that have been started since the last poll.
    sends: Vec<usize>,
}

fn user_data(index: usize, direction: Direction) -> u64 {
    (index as u64) << 1 | direction as u64
}

impl Uring {
    pub fn new() -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_coop_taskrun().setup_taskrun_flag().setup_submit_all();
        let ring = builder.build(SUBMISSIONS)?;
        Ok(Self { ring, backlog: Vec::new(), busy_polled: None, sends: Vec::new() })
    }

    fn queue(&mut self, sources: &mut Sources, index: usize, direction: Direction) {
        let source = &mut sources.all[index];
        let (fd, operation) = (Fd(source.fd), &mut source.operations[direction as usize]);
        let when = if operation.ready { 0 } else { POLL_FIRST };
        let entry = match (direction, operation.buffers.as_slice()) {
            (Direction::Receive, [buffer]) => {
                opcode::Recv::new(fd, buffer.iov_base.cast(), buffer.iov_len as u32)
                    .ioprio(when)
                    .build()
            }
            (Direction::Receive, _) => {
                opcode::RecvMsg::new(fd, &mut operation.message).ioprio(when).build()
            }
            (Direction::Send, _) => opcode::SendMsg::new(fd, &operation.message)
                .flags(libc::MSG_NOSIGNAL as u32)
                .build(),
        };
        self.backlog.push(entry.user_data(user_data(index, direction)));
    }

    /// Hands the ring every operation that has been kept from it.
    fn queue_all(&mut self, sources: &mut Sources) {
        while let Some(index) = self.sends.pop() {
            self.queue(sources, index, Direction::Send);
        }
        if let Some((index, _)) = self.busy_polled.take() {
            self.queue(sources, index, Direction::Receive);
        }
    }

    /// Tries the operations that bypass the ring.
    fn try_directly(&mut self, sources: &mut Sources) {
        let lone = self.sends.len() == 1;
        while let Some(index) = self.sends.pop() {
            if !(lone && sources.try_now(index, Direction::Send)) {
                self.queue(sources, index, Direction::Send);
            }
        }
        self.busy_polled = match self.busy_polled {
            Some((index, skips))
                if (skips == 0 || lone) && sources.try_now(index, Direction::Receive) =>
            {
                None
            }
            waiting => waiting.map(|(index, skips)| (index, skips.saturating_sub(1))),
        };
    }

    /// A multishot poll reports each wake-up of the descriptor, whether or not it was read since.
    fn watch(&mut self, sources: &mut Sources, index: usize) {
        let source = &mut sources.all[index];
        source.operations[Direction::Receive as usize].in_flight = true;
        let poll = opcode::PollAdd::new(Fd(source.fd), (libc::POLLIN | libc::POLLRDHUP) as u32);
        self.backlog.push(poll.multi(true).build().user_data(user_data(index, Direction::Receive)));
    }

    fn enter(&mut self, limit: Option<Duration>) -> io::Result<()> {
        let mut queue = self.ring.submission();
        let count = self.backlog.len().min(queue.capacity() - queue.len());
        for entry in self.backlog.drain(..count) {
            // SAFETY: an entry points to its source's boxed `msghdr` and to buffers that are valid
            // until it completes. `remove` waits for that before either is freed.
            unsafe { queue.push(&entry) }.expect("the room was counted");
        }
        let wanted = !queue.is_empty() || queue.taskrun() || queue.cq_overflow();
        drop(queue);
        let result = if limit != Some(Duration::ZERO) && self.backlog.is_empty() {
            let time = limit.map(Timespec::from);
            let arguments =
                time.as_ref().map_or(SubmitArgs::new(), |t| SubmitArgs::new().timespec(t));
            // Else an idle daemon would count as a CPU that waits for a disk.
            let mut flags = EnterFlags::empty();
            flags.set(EnterFlags::NO_IOWAIT, self.ring.params().is_feature_no_iowait());
            self.ring.submitter().submit_with_args_and_flags(1, &arguments, flags)
        } else if wanted {
            self.ring.submit()
        } else {
            return Ok(());
        };
        match result.as_ref().map_err(io::Error::raw_os_error) {
            // What was not submitted stays in the queue for the next call.
            Err(Some(libc::EINTR | libc::ETIME | libc::EBUSY | libc::EAGAIN)) => Ok(()),
            _ => result.map(drop),
        }
    }

    fn reap(&mut self, sources: &mut Sources) {
        loop {
            let Some(entry) = self.ring.completion().next() else { return };
            if entry.user_data() != CANCELLATION {
                self.finish(sources, &entry);
            }
        }
    }

    fn finish(&mut self, sources: &mut Sources, entry: &cqueue::Entry) {
        let index = (entry.user_data() >> 1) as usize;
        let direction =
            if entry.user_data() & 1 == 0 { Direction::Receive } else { Direction::Send };
        let result = usize::try_from(entry.result())
            .map_err(|_| io::Error::from_raw_os_error(-entry.result()));
        let source = &mut sources.all[index];
        if source.socket.is_some() {
            source.operations[direction as usize].ready =
                direction == Direction::Send || cqueue::sock_nonempty(entry.flags());
            return sources.complete(index, direction, result);
        }
        sources.woken.push(source.key);
        if cqueue::more(entry.flags()) {
            return;
        }
        source.operations[direction as usize].in_flight = false;
        match result {
            _ if source.hung_up => {}
            // The kernel ends a multishot poll when the completion queue is full.
            Ok(_) => self.watch(sources, index),
            Err(error) => log::error!("cannot watch a descriptor: {error}"),
        }
    }
}

impl Backend for Uring {
    fn add(&mut self, sources: &mut Sources, index: usize) -> io::Result<()> {
        match &sources.all[index].socket {
            // Some kernels answer EAGAIN for a non-blocking socket instead of waiting for it.
            Some((_, socket)) => socket.set_nonblocking(false)?,
            None => self.watch(sources, index),
        }
        Ok(())
    }

    fn remove(&mut self, sources: &mut Sources, index: usize) {
        sources.all[index].hung_up = true;
        self.queue_all(sources);
        // A cancellation misses an operation that is just being retried, so it is repeated.
        while let Some(direction) = [Direction::Receive, Direction::Send]
            .into_iter()
            .find(|&direction| sources.all[index].operations[direction as usize].in_flight)
        {
            let cancel = opcode::AsyncCancel::new(user_data(index, direction));
            self.backlog.push(cancel.build().user_data(CANCELLATION));
            if let Err(error) = self.enter(None) {
                log::error!("cannot take memory back from io_uring: {error}");
                std::process::abort();
            }
            self.reap(sources);
        }
    }

    fn start(&mut self, sources: &mut Sources, index: usize, direction: Direction) {
        if direction == Direction::Send {
            return self.sends.push(index);
        }
        let skips =
            if sources.all[index].operations[direction as usize].ready { 0 } else { SKIPPED_POLLS };
        if let Some((displaced, _)) = self.busy_polled.replace((index, skips)) {
            self.queue(sources, displaced, direction);
        }
    }

    fn poll(&mut self, sources: &mut Sources, limit: Option<Duration>) -> io::Result<()> {
        let limit = if sources.woken.is_empty() { limit } else { Some(Duration::ZERO) };
        match limit {
            Some(Duration::ZERO) => self.try_directly(sources),
            _ => self.queue_all(sources),
        }
        self.enter(limit)?;
        self.reap(sources);
        Ok(())
    }
}
