//! The stream under any splitting, and whole engines over loopback on both drivers.

use std::io::{Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use bytemuck::bytes_of;
use nix::sys::eventfd::EventFd;
use nix::sys::socket::{getsockopt, sockopt};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weft_proto::shm::mapping::{self, Shared};
use weft_proto::shm::queue::{self, Queue, Reader, Writer};
use weft_proto::wire::record::{
    Body, Bulk, BulkOrigin, BulkTarget, Describe, Extent, Header, Location, Ping, Put, Read,
    ReplyTo, Write,
};
use weft_proto::{Address, Node, Rank, Roster, SegmentId};

use super::wire::{self, Prefix};
use super::{CAPABILITIES, Inbound, Outbound, Tcp};
use crate::engine::{Assignment, Driver, Engine, Order, Pacing, Report, ShardKey};
use crate::fabric::Fabric;
use crate::memory::{Memory, Origin};
use crate::reactor::{IoVecs, Reactor};
use crate::shard::{Capabilities, Fault, Segment, Shard, Transfer};

const SEGMENT: SegmentId = SegmentId(1);
const DRIVERS: [Driver; 2] = [Driver::IoUring, Driver::Mio];
const PATIENCE: Duration = Duration::from_secs(60);

fn memory(len: usize) -> Arc<Memory> {
    let fd = mapping::sealed_memfd(c"test").unwrap();
    mapping::grow(&fd, len).unwrap();
    let origin = Origin { memfd: Arc::new(fd), len, is_registered: false };
    Memory::map(origin, |_| unreachable!()).unwrap()
}

fn location(offset: usize) -> Location {
    Location::at(SEGMENT, offset as u64)
}

fn bulk(origin: usize, target: usize, len: usize, reply: ReplyTo) -> Bulk {
    let origin = BulkOrigin::new(location(origin), len as u32);
    Bulk { target: BulkTarget::new(location(target), 0), origin, reply }
}

/// The one rank of a node in a job of two.
struct Client {
    rank: Rank,
    queue: Arc<Memory>,
    segment: Arc<Memory>,
    commands: Writer,
    answers: Reader,
    awaited: usize,
    doorbell: EventFd,
}

impl Client {
    fn new(node: u32, len: usize) -> (Self, Shard) {
        Self::on_fabric(node, len, CAPABILITIES)
    }

    fn on_fabric(node: u32, len: usize, fabric: Capabilities) -> (Self, Shard) {
        let (rank, queue, segment) = (Rank(node), memory(queue::LEN), memory(len));
        let contents: Vec<u8> = (0..len).map(|at| (at % 251) as u8 ^ (node as u8 * 85)).collect();
        segment.bytes().write(0, &contents);
        let roster = Arc::new(Roster::new([Node(0), Node(1)]).unwrap());
        let mut shard = Shard::new(roster, Node(node), vec![queue.clone()], fabric).unwrap();
        let extent = Extent { owner_address: 0, len: len as u64 };
        shard.add_segment(rank, SEGMENT, Segment { memory: segment.clone(), extent }).unwrap();
        let (commands, answers) = (Writer::new(queue::COMMANDS), Reader::new(queue::ANSWERS));
        let doorbell = EventFd::new().unwrap();
        (Self { rank, queue, segment, commands, answers, awaited: 0, doorbell }, shard)
    }

    fn submit<B: Body>(&mut self, body: B, tail: &[u8]) {
        let queue = Queue::new(self.queue.bytes()).unwrap();
        let header = Header::new::<B>(Rank(1 - self.rank.0), tail.len());
        assert!(self.commands.copy_in(queue.commands(), header, &[bytes_of(&body), tail]));
        if queue.control().doorbell.0.claim() {
            self.doorbell.write(1).unwrap();
        }
    }

    fn ask<B: Body>(&mut self, body: impl FnOnce(ReplyTo) -> B) {
        self.awaited += 1;
        self.submit(body(ReplyTo { rank: self.rank, token: 0 }), &[]);
    }

    fn describe(&mut self) {
        self.ask(|reply| Describe { segment: location(0), reply });
    }

    fn write(&mut self, local: usize, remote: usize, len: usize) {
        self.ask(|reply| Write { bulk: bulk(local, remote, len, reply) });
    }

    fn read(&mut self, local: usize, remote: usize, len: usize) {
        self.ask(|reply| Read { bulk: bulk(local, remote, len, reply) });
    }

    fn is_answered(&mut self) -> bool {
        let ring = Queue::new(self.queue.bytes()).unwrap().answers();
        while let Some(next) = self.answers.peek(ring).unwrap() {
            self.answers.skip(next);
            self.awaited -= 1;
        }
        self.answers.release(ring);
        self.awaited == 0
    }

    fn wait(&mut self) {
        let start = Instant::now();
        while !self.is_answered() {
            assert!(start.elapsed() < PATIENCE, "{} answers are missing", self.awaited);
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn contents(&self) -> Vec<u8> {
        let mut contents = vec![0; self.segment.bytes().len()];
        self.segment.bytes().read(0, &mut contents);
        contents
    }
}

fn views(buffers: &IoVecs) -> impl Iterator<Item = Shared<'_>> {
    // SAFETY: the tests use spans only while the half of the link that offered them is untouched.
    buffers
        .as_slice()
        .iter()
        .map(|buffer| unsafe { Shared::from_raw(buffer.iov_base.cast(), buffer.iov_len) })
}

/// Takes at most `limit` bytes, as a socket would.
fn send(outbound: &mut Outbound, shard: &mut Shard, limit: usize) -> Vec<u8> {
    let (mut buffers, mut bytes) = (IoVecs::new(limit), Vec::new());
    outbound.offer(&mut buffers, shard);
    for buffer in views(&buffers) {
        let start = bytes.len();
        bytes.resize(start + buffer.len(), 0);
        buffer.read(0, &mut bytes[start..]);
    }
    assert!(bytes.len() <= limit);
    outbound.sent(bytes.len(), shard).unwrap();
    bytes
}

fn receive(inbound: &mut Inbound, shard: &mut Shard, mut bytes: &[u8]) -> Result<(), Fault> {
    while !bytes.is_empty() {
        let (mut buffers, before) = (IoVecs::new(usize::MAX), bytes.len());
        inbound.offer(&mut buffers);
        for buffer in views(&buffers) {
            buffer.write(0, bytes.split_off(..buffer.len().min(bytes.len())).unwrap());
        }
        inbound.received(before - bytes.len(), shard)?;
    }
    Ok(())
}

/// Carries the streams of both jobs, in parts of the sizes `cuts`, until `client` has its answers.
fn exchange(client: &mut Client, shards: &mut [Shard; 2], cuts: &[usize]) {
    let mut halves = [1, 0].map(|peer| (Outbound::new(Node(peer)), Inbound::new(Node(peer))));
    let mut cuts = cuts.iter().cycle();
    while !client.is_answered() {
        let mut moved = shards[0].turn(usize::MAX).unwrap();
        for (from, to) in [(0, 1), (1, 0)] {
            let bytes = send(&mut halves[from].0, &mut shards[from], *cuts.next().unwrap());
            receive(&mut halves[to].1, &mut shards[to], &bytes).unwrap();
            moved |= !bytes.is_empty();
        }
        assert!(moved, "{} answers are missing", client.awaited);
    }
}

fn write_head(address: Address, len: usize) -> Vec<u8> {
    let prefix = Prefix { kind: wire::WRITE, len: len as u32 };
    let mut head = [bytes_of(&prefix), bytes_of(&address)].concat();
    head.resize(wire::data_start(len), 0);
    head
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Puts and writes go from the lower half of one segment to that of the other, in order. Reads
    /// go the other way between the upper halves.
    #[test]
    fn any_splitting_keeps_data_and_order(
        steps in prop::collection::vec(
            (0..3, 0..50_000usize, 0..50_000usize, prop_oneof![1..20usize, 1..50_000usize]),
            1..60,
        ),
        cuts in prop::collection::vec(prop_oneof![1..40usize, 1..200_000usize], 1..10),
    ) {
        const HALF: usize = 100_000;
        let ((mut local, origin), (remote, target)) = (Client::new(0, 2 * HALF), Client::new(1, 2 * HALF));
        let (mut local_model, mut remote_model) = (local.contents(), remote.contents());
        let mut shards = [origin, target];
        local.describe();
        exchange(&mut local, &mut shards, &cuts);
        for (kind, from, to, len) in steps {
            let len = if kind == 0 { len % 4000 } else { len };
            match kind {
                0 => local.submit(Put { to: location(to) }, &local_model[from..][..len]),
                1 => local.write(from, to, len),
                _ => local.read(HALF + to, HALF + from, len),
            }
            match kind {
                0 | 1 => remote_model[to..][..len].copy_from_slice(&local_model[from..][..len]),
                _ => local_model[HALF + to..][..len].copy_from_slice(&remote_model[HALF + from..][..len]),
            }
        }
        local.ask(|reply| Ping { reply });
        exchange(&mut local, &mut shards, &cuts);
        prop_assert!(local.contents() == local_model && remote.contents() == remote_model);
    }

    /// Small numbers make plausible kinds and lengths, so the noise gets past the first checks.
    #[test]
    fn noise_is_a_fault(
        noise in prop::collection::vec(prop_oneof![4 => 0..3u32, 2 => 0..64u32, 1 => any::<u32>()], 64..128),
    ) {
        let (_client, mut shard) = Client::new(1, 4096);
        let stream = [bytemuck::cast_slice(&noise), &[0; 32 << 10][..]].concat();
        prop_assert!(receive(&mut Inbound::new(Node(0)), &mut shard, &stream).is_err());
    }
}

#[test]
fn a_shard_keeps_to_the_limits_of_its_fabric() {
    for (max_frame, outbox_depth) in [(16 << 10, 3), (32 << 10, 2)] {
        let fabric = Capabilities { max_frame, outbox_depth, ..CAPABILITIES };
        let (mut client, mut shard) = Client::on_fabric(0, 64, fabric);
        // Records of 1 KiB, which fill a frame exactly.
        let data = [0; 1024 - Header::LEN - size_of::<Put>()];
        (0..100).for_each(|_| client.submit::<Put>(bytemuck::Zeroable::zeroed(), &data));
        shard.turn(usize::MAX).unwrap();
        let len = |transfer| match transfer {
            Transfer::Frame(frame) => frame.records().len(),
            _ => panic!("a put travels in a frame"),
        };
        let frames: Vec<_> = std::iter::from_fn(|| shard.pop_transfer(Node(1))).map(len).collect();
        assert_eq!(frames, vec![max_frame; outbox_depth]);
    }
}

#[test]
fn a_word_lands_whole() {
    let ((client, mut shard), mut inbound) = (Client::new(1, 64), Inbound::new(Node(0)));
    let before = client.contents();
    let stream = [write_head(location(8).of(Rank(1)), 8), vec![0xff; 8]].concat();
    for byte in stream.chunks(1) {
        assert_eq!(client.contents(), before);
        receive(&mut inbound, &mut shard, byte).unwrap();
    }
    assert_eq!(client.contents()[8..16], [0xff; 8]);
}

#[test]
fn a_write_that_leaves_its_segment_is_a_fault() {
    let (_client, mut shard) = Client::new(1, 4096);
    let head = write_head(location(4000).of(Rank(1)), 100);
    let fault = receive(&mut Inbound::new(Node(0)), &mut shard, &head).unwrap_err();
    assert!(matches!(fault, Fault::OutOfRange { len: 100, size: 4096, .. }), "{fault}");
}

struct Daemon {
    driver: Driver,
    engine: Engine,
    reports: Receiver<(ShardKey, Report)>,
}

impl Daemon {
    fn new(driver: Driver) -> Self {
        let (sender, reports) = mpsc::channel();
        let engine = Engine::spawn(driver, move |id, report| drop(sender.send((id, report))));
        Self { driver, engine: engine.unwrap(), reports }
    }

    fn start(&self, id: ShardKey, node: u32, len: usize, socket: TcpStream) -> Client {
        let (client, shard) = Client::new(node, len);
        let domain = Tcp::new(self.driver).open(2).unwrap();
        let (connector, transport) = domain.open_shard(0, false).unwrap();
        socket.set_nonblocking(true).unwrap();
        connector.link(Node(1 - node), 0).unwrap().start(socket, None);
        let doorbell = client.doorbell.as_fd().try_clone_to_owned().unwrap();
        let transport = Some(transport);
        let assignment = Assignment { shard, transport, doorbell, pacing: Pacing::Shared };
        self.engine.order(Order::Start(id, Box::new(assignment)));
        client
    }

    fn next_end(&self) -> (ShardKey, Report) {
        std::iter::repeat_with(|| self.reports.recv_timeout(PATIENCE).unwrap())
            .find(|(_, report)| !matches!(report, Report::Need(_)))
            .unwrap()
    }

    fn next_fault(&self) -> (ShardKey, Fault) {
        let (id, Report::Failed(fault)) = self.next_end() else { panic!("no job failed") };
        (id, fault)
    }
}

fn connection() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

fn start_pair(daemons: &[Daemon; 2], id: ShardKey, len: usize) -> [Client; 2] {
    let (one, other) = connection();
    [daemons[0].start(id, 0, len, one), daemons[1].start(id, 1, len, other)]
}

#[test]
fn engines_send_more_than_sockets_hold_both_ways() {
    const PART: usize = (8 << 20) + 3;
    for drivers in [[Driver::IoUring; 2], [Driver::Mio; 2], DRIVERS] {
        let daemons = drivers.map(Daemon::new);
        let mut clients = start_pair(&daemons, ShardKey::first_of(1), 3 * PART);
        let expected = [1, 0].map(|peer| clients[peer].contents()[..PART].repeat(2));
        for client in &mut clients {
            client.describe();
            client.wait();
        }
        for client in &mut clients {
            client.write(0, PART, PART);
            client.read(2 * PART, 0, PART);
            client.ask(|reply| Ping { reply });
        }
        clients.iter_mut().for_each(Client::wait);
        for (client, expected) in clients.iter().zip(expected) {
            assert!(client.contents()[PART..] == expected, "wrong data on {drivers:?}");
        }
    }
}

#[test]
fn a_lent_write_leaves_corked_and_one_quantum_in_a_turn() {
    const LEN: usize = 1 << 20;
    const QUANTUM: usize = 16 << 10;
    for driver in DRIVERS {
        let ((mut client, origin), (_peer, target)) = (Client::new(0, LEN), Client::new(1, LEN));
        let mut shards = [origin, target];
        client.describe();
        exchange(&mut client, &mut shards, &[QUANTUM]);
        client.write(0, 0, LEN);

        let (connector, mut transport) =
            Tcp::new(driver).open(2).unwrap().open_shard(0, false).unwrap();
        let (mut reactor, (socket, mut far)) = (Reactor::new(driver).unwrap(), connection());
        far.set_nonblocking(true).unwrap();
        let near = socket.try_clone().unwrap();
        let is_corked = || getsockopt(&near, sockopt::TcpCork).unwrap();
        connector.link(Node(1), 0).unwrap().start(socket, None);
        let (start, mut arrived, mut corked_turns) = (Instant::now(), Vec::new(), 0);
        while arrived.len() < LEN || is_corked() {
            assert!(start.elapsed() < PATIENCE, "{} bytes have arrived", arrived.len());
            let handle = &mut reactor.handle(0).with_limit(QUANTUM);
            shards[0].turn(QUANTUM).unwrap();
            transport.drive(&mut shards[0], handle).unwrap();
            assert!(handle.bytes_moved() <= QUANTUM);
            corked_turns += usize::from(is_corked());
            reactor.poll(Some(Duration::ZERO)).unwrap();
            assert_eq!(
                far.read_to_end(&mut arrived).unwrap_err().kind(),
                std::io::ErrorKind::WouldBlock
            );
        }
        assert!(corked_turns >= LEN / QUANTUM);
        reactor.clear(0);
    }
}

#[test]
fn a_panic_ends_one_job() {
    for driver in DRIVERS {
        let daemons = [driver; 2].map(Daemon::new);
        let _doomed = start_pair(&daemons, ShardKey::first_of(1), 4096);
        let [mut client, _peer] = start_pair(&daemons, ShardKey::first_of(2), 4096);
        daemons[0]
            .engine
            .order(Order::Visit(ShardKey::first_of(1), Box::new(|_| panic!("on purpose"))));
        let (id, fault) = daemons[0].next_fault();
        assert!(
            id == ShardKey::first_of(1) && fault.to_string().ends_with("on purpose"),
            "{fault}"
        );

        daemons[0].engine.order(Order::Stop(id));
        assert!(matches!(daemons[0].next_end().1, Report::Stopped(_)));
        let (id, fault) = daemons[1].next_fault();
        assert!(
            id == ShardKey::first_of(1) && matches!(fault, Fault::Link { node: Node(0), .. }),
            "{fault}"
        );
        // Each pause lets the engines fall asleep, so that the doorbell has to wake one.
        for _ in 0..5 {
            std::thread::sleep(Duration::from_millis(5));
            client.ask(|reply| Ping { reply });
            client.wait();
        }
    }
}

#[test]
fn a_stopped_job_takes_no_more_of_a_write() {
    for driver in DRIVERS {
        let (daemon, (socket, mut peer)) = (Daemon::new(driver), connection());
        let client = daemon.start(ShardKey::first_of(1), 1, 4096, socket);
        peer.write_all(&[write_head(location(0).of(Rank(1)), 4096), vec![0xff; 8]].concat())
            .unwrap();
        let start = Instant::now();
        while client.contents()[..8] != [0xff; 8] {
            assert!(start.elapsed() < PATIENCE);
            std::thread::yield_now();
        }
        let landed = client.contents();
        daemon.engine.order(Order::Stop(ShardKey::first_of(1)));
        assert!(matches!(daemon.next_end().1, Report::Stopped(_)));
        while peer.write_all(&[0xff; 8]).is_ok() {
            assert!(start.elapsed() < PATIENCE, "the socket stays open");
        }
        assert_eq!(client.contents(), landed);
    }
}
