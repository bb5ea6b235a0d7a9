//! Two engines in one process, joined by a fabric, with one rank on each whose queue a test writes.

use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use bytemuck::bytes_of;
use nix::sys::eventfd::EventFd;
use weft_proto::bell::Interest;
use weft_proto::mapping::{self, Mapping};
use weft_proto::queue::{self, Queue, Reader, Writer};
use weft_proto::record::{Body, Bulk, Describe, Extent, Header, Ping, Put, ReplyTo, Spot};
use weft_proto::{Node, Rank, Roster, SegmentId};
use weftd::engine::{Assignment, Driver, Engine, JobId, Report};
use weftd::fabric::verbs::Verbs;
use weftd::fabric::{Domain, Fabric, NewLink};
use weftd::job::{Job, Segment};
use weftd::memory::Memory;

pub const JOB: JobId = JobId(1);
pub const DATA: SegmentId = SegmentId(1);
const PATIENCE: Duration = Duration::from_secs(120);

pub fn devices() -> [Verbs; 2] {
    ["rxe0", "rxe1"].map(|name| Verbs::open(Some(name)).unwrap())
}

pub fn register(domain: &dyn Domain, len: usize) -> std::io::Result<Arc<Memory>> {
    let file = mapping::sealed_memfd(c"test")?;
    mapping::grow(&file, len)?;
    domain.register(Mapping::new(file)?).map(Arc::new)
}

pub fn spot(offset: usize, detail: usize) -> Spot {
    Spot { segment: DATA, detail: detail as u32, offset: offset as u64 }
}

pub fn sockets() -> [TcpStream; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let dialled = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    [dialled, listener.accept().unwrap().0]
}

/// Node 0 or 1 of a job, and its rank.
pub struct End {
    pub engine: Engine,
    pub domain: Arc<dyn Domain>,
    pub data: Arc<Memory>,
    faults: Receiver<String>,
    rank: Rank,
    queue: Arc<Memory>,
    doorbell: EventFd,
    commands: Writer,
    answers: Reader,
}

impl End {
    /// Starts `node` of a job of `nodes` nodes, with a data segment of `len` bytes.
    pub fn new(fabric: &Verbs, node: u32, nodes: u32, len: usize) -> Self {
        let (domain, transport) = fabric.open(nodes as usize).unwrap();
        let [queue, data] = [queue::LEN, len].map(|len| register(&*domain, len).unwrap());
        let roster = Arc::new(Roster::new((0..nodes).map(Node)).unwrap());
        let mut job = Job::new(roster, Node(node), vec![queue.clone()], true).unwrap();
        let extent = Extent { owner_address: 0, len: len as u64 };
        job.add_segment(Rank(node), DATA, Segment { memory: data.clone(), extent }).unwrap();

        let (failed, faults) = mpsc::channel();
        let engine = Engine::spawn(Driver::detect(), move |_, report| {
            if let Report::Failed(fault) = report {
                let _ = failed.send(fault.to_string());
            }
        })
        .unwrap();
        let doorbell = EventFd::new().unwrap();
        let assignment = Assignment {
            job,
            transport: Some(transport),
            doorbell: doorbell.as_fd().try_clone_to_owned().unwrap(),
            spare_core: false,
        };
        engine.start(JOB, assignment);
        let (commands, answers) = (Writer::new(queue::COMMANDS), Reader::new(queue::ANSWERS));
        Self { engine, domain, data, faults, rank: Rank(node), queue, doorbell, commands, answers }
    }

    /// Nodes 0 and 1, linked, each knowing the other's data segment.
    pub fn pair(fabrics: &[Verbs; 2], nodes: u32, len: usize) -> [Self; 2] {
        let mut ends = [0, 1].map(|node| Self::new(&fabrics[node as usize], node, nodes, len));
        for ((end, link), socket) in ends.iter().zip(Self::connect(&ends)).zip(sockets()) {
            end.start(link, socket);
        }
        for end in &mut ends {
            end.submit(Describe { segment: spot(0, 0), reply: end.reply() }, &[]);
            end.await_answers(1);
        }
        ends
    }

    pub fn connect(ends: &[Self; 2]) -> [Box<dyn NewLink>; 2] {
        let [mut a, mut b] = ends.each_ref().map(Self::link);
        a.connect(&b.greeting()).unwrap();
        b.connect(&a.greeting()).unwrap();
        [a, b]
    }

    pub fn link(&self) -> Box<dyn NewLink> {
        self.domain.link(Node(self.peer().0)).unwrap()
    }

    pub fn start(&self, link: Box<dyn NewLink>, socket: TcpStream) {
        link.start(socket);
        self.engine.apply(JOB, |_| Ok(()));
    }

    fn peer(&self) -> Rank {
        Rank(1 - self.rank.0)
    }

    pub fn reply(&self) -> ReplyTo {
        ReplyTo { rank: self.rank, token: 0 }
    }

    /// A transfer of `len` bytes between the data segments, which gives one answer.
    pub fn bulk(&self, near: usize, far: usize, len: usize, ordered: bool) -> Bulk {
        Bulk { far: spot(far, ordered.into()), near: spot(near, len), reply: self.reply() }
    }

    pub fn submit<B: Body>(&mut self, body: B, tail: &[u8]) {
        let header = Header::new::<B>(self.peer(), tail.len());
        let queue = Queue::new(self.queue.bytes()).unwrap();
        wait(queue, &self.faults, || {
            self.commands.copy_in(queue.commands(), header, &[bytes_of(&body), tail])
        });
        if queue.control().doorbell.0.claim() {
            self.doorbell.write(1).unwrap();
        }
    }

    pub fn put(&mut self, offset: usize, data: &[u8]) {
        self.submit(Put { to: spot(offset, 0) }, data);
    }

    pub fn ping(&mut self) {
        self.submit(Ping { reply: self.reply() }, &[]);
    }

    pub fn await_answers(&mut self, mut count: usize) {
        let queue = Queue::new(self.queue.bytes()).unwrap();
        wait(queue, &self.faults, || {
            while let Some(next) = self.answers.peek(queue.answers()).unwrap().filter(|_| count > 0)
            {
                self.answers.skip(next);
                count -= 1;
            }
            self.answers.release(queue.answers());
            count == 0
        });
    }

    /// Waits until all that was submitted has taken effect, and takes `answers` answers.
    pub fn quiet(&mut self, answers: usize) {
        self.ping();
        self.await_answers(answers + 1);
    }

    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.data.bytes().read(offset, &mut bytes);
        bytes
    }

    /// Waits for the job to fail, and returns the reason.
    pub fn fault(&self) -> String {
        self.faults.recv_timeout(PATIENCE).expect("the job fails")
    }
}

fn wait(queue: Queue, faults: &Receiver<String>, mut done: impl FnMut() -> bool) {
    if done() {
        return;
    }
    let (deadline, mut finished) = (Instant::now() + PATIENCE, false);
    while !finished {
        assert_eq!(faults.try_recv().ok(), None);
        assert!(Instant::now() < deadline, "the engine makes no progress");
        queue.control().bell.0.sleep(Interest::ALL, Duration::from_secs(1), || {
            finished = done();
            finished
        });
    }
}

/// Waits until `condition` holds.
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never holds");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The sum of a counter of the kernel's over both devices.
pub fn device_counter(name: &str) -> u64 {
    let read = |device| {
        let path = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/{name}");
        std::fs::read_to_string(path).unwrap().trim().parse::<u64>().unwrap()
    };
    // The kernel serves old values for 10 ms.
    std::thread::sleep(Duration::from_millis(20));
    read("rxe0") + read("rxe1")
}
