//! One node of a small job, on an engine of its own and with the caller as its one rank.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use bytemuck::bytes_of;
use nix::sys::eventfd::{EfdFlags, EventFd};
use weft_proto::shm::bell::Interest;
use weft_proto::shm::mapping::{self, Mapping};
use weft_proto::shm::queue::{self, Queue, Reader, Writer};
use weft_proto::wire::record::{
    Body, Bulk, BulkOrigin, BulkTarget, Describe, Extent, Header, Location, Ping, ReplyTo,
};
use weft_proto::{Node, Rank, Roster, SegmentId};

use crate::engine::{Assignment, Driver, Engine, Order, Pacing, Report, ShardKey};
use crate::fabric::{Connector, Fabric, NewLink};
use crate::memory::Memory;
use crate::shard::{Fault, Segment, Shard};

const JOB: ShardKey = ShardKey::first_of(0);
const DATA: SegmentId = SegmentId(1);
/// A failure does not wake a sleeping rank, so a wait checks for one this often.
const FAULT_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Node 0 or node 1 of a job, which talks to the other of the two.
pub struct ProbeNode {
    /// The rank's one segment besides its queue.
    pub data: Arc<Memory>,
    /// How long one wait may take before it fails with [`io::ErrorKind::TimedOut`].
    pub timeout: Duration,
    engine: Engine,
    faults: Receiver<Fault>,
    connector: Arc<dyn Connector>,
    rank: Rank,
    queue: Arc<Memory>,
    doorbell: EventFd,
    commands: Writer,
    answers: Reader,
}

impl ProbeNode {
    /// Starts `node` of a job of `nodes` nodes, with a data segment of `len` bytes.
    pub fn new(
        fabric: &dyn Fabric,
        driver: Driver,
        (node, nodes): (Node, u32),
        len: usize,
    ) -> io::Result<Self> {
        let domain = fabric.open(nodes as usize)?;
        let (connector, transport) = domain.clone().open_shard(0, false)?;
        let new_memory = |len| domain.register(new_mapping(len)?).map(Arc::new);
        let (queue, data) = (new_memory(queue::LEN)?, new_memory(len)?);
        let (rank, extent) = (Rank(node.0), Extent { owner_address: 0, len: len as u64 });
        let roster = Arc::new(Roster::new((0..nodes).map(Node)).map_err(io::Error::other)?);
        let mut shard = Shard::new(roster, node, vec![queue.clone()], domain.capabilities())
            .map_err(io::Error::other)?;
        shard
            .add_segment(rank, DATA, Segment { memory: data.clone(), extent })
            .map_err(io::Error::other)?;

        let doorbell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        let bell = doorbell.as_fd().try_clone_to_owned()?;
        let (sender, faults) = mpsc::channel();
        let engine = Engine::spawn(driver, move |_, report| {
            if let Report::Failed(fault) = report {
                let _ = sender.send(fault);
            }
        })?;
        let (transport, pacing) = (Some(transport), Pacing::Shared);
        let assignment = Assignment { shard, transport, doorbell: bell, pacing };
        engine.order(Order::Start(JOB, Box::new(assignment)));
        Ok(Self {
            data,
            timeout: Duration::from_secs(5),
            engine,
            faults,
            connector,
            rank,
            queue,
            doorbell,
            commands: Writer::new(queue::COMMANDS),
            answers: Reader::new(queue::ANSWERS),
        })
    }

    /// Calls `action` on the engine's thread.
    pub fn apply(&self, action: impl FnOnce(&mut Shard) -> Result<(), Fault> + Send + 'static) {
        self.engine.order(Order::Visit(JOB, Box::new(|it| action(&mut it.shard))));
    }

    /// Begins the link to the other node.
    pub fn link(&self) -> io::Result<Box<dyn NewLink>> {
        self.connector.link(Node(self.peer().0), 0)
    }

    /// Starts a link whose ends have connected.
    pub fn start(&self, link: Box<dyn NewLink>, socket: TcpStream) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        link.start(socket, None);
        // Wakes the shard, so that it takes up the link.
        self.apply(|_| Ok(()));
        Ok(())
    }

    fn peer(&self) -> Rank {
        Rank(1 - self.rank.0)
    }

    /// A place in a data segment.
    pub fn location(offset: usize) -> Location {
        Location::at(DATA, offset as u64)
    }

    /// Where answers go.
    pub fn reply(&self) -> ReplyTo {
        ReplyTo { rank: self.rank, token: 0 }
    }

    /// A transfer of `len` bytes between the data segments, which gives one answer.
    pub fn bulk(&self, local: usize, remote: usize, len: usize, ordered: bool) -> Bulk {
        Bulk {
            target: BulkTarget::new(Self::location(remote), ordered.into()),
            origin: BulkOrigin::new(Self::location(local), len as u32),
            reply: self.reply(),
        }
    }

    /// Queues a command for the other node.
    pub fn submit<B: Body>(&mut self, body: B, tail: &[u8]) -> io::Result<()> {
        let (header, queue) = (Header::new::<B>(self.peer(), tail.len()), view(&self.queue));
        wait(queue, &self.faults, self.timeout, || {
            self.commands.copy_in(queue.commands(), header, &[bytes_of(&body), tail])
        })?;
        if queue.control().doorbell.0.claim() {
            self.doorbell.write(1)?;
        }
        Ok(())
    }

    /// Waits for `count` answers.
    pub fn await_answers(&mut self, mut count: usize) -> io::Result<()> {
        let queue = view(&self.queue);
        wait(queue, &self.faults, self.timeout, || {
            while count > 0
                && let Ok(Some(next)) = self.answers.peek(queue.answers())
            {
                self.answers.skip(next);
                count -= 1;
            }
            self.answers.release(queue.answers());
            count == 0
        })
    }

    /// Learns of the other node's data segment, which transfers need.
    pub fn open_remote_data(&mut self) -> io::Result<()> {
        self.submit(Describe { segment: Self::location(0), reply: self.reply() }, &[])?;
        self.await_answers(1)
    }

    /// Waits until all commands have taken effect, and takes the `answers` that they give.
    pub fn quiet(&mut self, answers: usize) -> io::Result<()> {
        self.submit(Ping { reply: self.reply() }, &[])?;
        self.await_answers(answers + 1)
    }

    /// A copy of part of the data segment.
    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.data.bytes().read(offset, &mut bytes);
        bytes
    }

    /// Waits for the job to fail, as it does when the other node goes away.
    pub fn await_fault(&self) -> Option<Fault> {
        self.faults.recv_timeout(self.timeout).ok()
    }
}

pub(super) fn new_mapping(len: usize) -> io::Result<Mapping> {
    let file = mapping::sealed_memfd(c"weft-probe")?;
    mapping::grow(&file, len)?;
    Mapping::new(file)
}

fn view(memory: &Memory) -> Queue<'_> {
    Queue::new(memory.bytes()).expect("the job has accepted this queue")
}

fn wait(
    queue: Queue,
    faults: &Receiver<Fault>,
    timeout: Duration,
    mut done: impl FnMut() -> bool,
) -> io::Result<()> {
    let (mut finished, mut start) = (done(), None);
    while !finished {
        if let Ok(fault) = faults.try_recv() {
            return Err(io::Error::other(fault));
        }
        if start.get_or_insert_with(Instant::now).elapsed() > timeout {
            return Err(io::ErrorKind::TimedOut.into());
        }
        queue.control().bell.0.sleep(Interest::ALL, FAULT_CHECK_INTERVAL, || {
            finished = done();
            finished
        });
    }
    Ok(())
}
