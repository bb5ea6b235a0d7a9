//! The ring of active messages between the ranks of one node.

use std::cell::UnsafeCell;

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use loom::sync::Arc;
use loom::thread;
use weft_proto::Rank;

use crate::check;
use crate::message_ring::{FLOOD, LINE, Memory, Receiver, STAMP, Sender};
use crate::sync::{AtomicU64, Ordering};
use crate::wire::record::{Done, Header, Record};

const LINES: usize = 4;
/// The payload that fills a message's first line.
const FIRST_LINE: usize = LINE - STAMP - Header::LEN - size_of::<Done>();

/// A ring of four lines. Each cell stands for some of `bytes`, so that loom sees the races on them.
struct Lines {
    released: AtomicU64,
    settled: AtomicU64,
    stamps: [AtomicU64; LINES],
    /// For each line, its first word when that is payload, and the rest of it.
    cells: [[loom::cell::UnsafeCell<()>; 2]; 2 * LINES],
    bytes: UnsafeCell<[u64; 2 * LINES * LINE / 8]>,
}

fn line(position: u64) -> usize {
    position as usize / LINE % LINES
}

impl Memory for Arc<Lines> {
    fn capacity(&self) -> u64 {
        (LINES * LINE) as u64
    }

    fn max_len(&self) -> usize {
        LINES * LINE
    }

    fn settled(&self) -> &AtomicU64 {
        &self.settled
    }

    fn released(&self) -> &AtomicU64 {
        &self.released
    }

    fn stamp(&self, position: u64) -> &AtomicU64 {
        self.cells[line(position)][0].with(drop);
        &self.stamps[line(position)]
    }

    unsafe fn write(&self, position: u64, len: usize, fill: impl FnOnce(&mut [u8])) {
        let (first, count) = (line(position), (STAMP + len).div_ceil(LINE));
        self.cells[first..][..count].iter().flatten().skip(1).for_each(|cell| cell.with_mut(drop));
        // SAFETY: loom runs one thread at a time, and has just checked the cells.
        let words = unsafe { &mut *self.bytes.get() };
        fill(&mut cast_slice_mut(words)[first * LINE + STAMP..][..len]);
        let covered = (first + 1..LINES.min(first + count)).map(|at| (at, words[at * LINE / 8]));
        for (at, word) in covered.collect::<Vec<_>>() {
            self.stamps[at].store(word, Ordering::Relaxed);
        }
    }

    unsafe fn read(&self, position: u64) -> Record<'_> {
        // SAFETY: loom runs one thread at a time, and checks the cells below.
        let bytes = &cast_slice(unsafe { &*self.bytes.get() })[line(position) * LINE + STAMP..];
        let header: Header = pod_read_unaligned(&bytes[..Header::LEN]);
        let cells = &self.cells[line(position)..][..(STAMP + header.stride()).div_ceil(LINE)];
        cells.iter().flatten().for_each(|cell| cell.with(drop));
        Record { header, contents: &bytes[Header::LEN..header.len.into()] }
    }
}

fn ring() -> (Sender<Arc<Lines>>, Receiver<Arc<Lines>>) {
    let (released, settled, stamps, cells) = Default::default();
    let lines =
        Arc::new(Lines { released, settled, stamps, cells, bytes: UnsafeCell::new([0; _]) });
    // SAFETY: only these two ends have the lines.
    unsafe { (Sender::new(lines.clone()), Receiver::new(lines)) }
}

/// A token and a payload.
type Message = (u64, Vec<u8>);

/// Sends messages until one finds no room, and returns the rest. Nothing here spins, since two
/// threads that spin on each other have no end of interleavings.
fn send(sender: &Sender<Arc<Lines>>, mut messages: Vec<Message>) -> Vec<Message> {
    let fits = |(token, payload): &&Message| {
        let header = Header::new::<Done>(Rank(0), payload.len());
        let fill = |tail: &mut [u8]| tail.copy_from_slice(payload);
        sender.send(header, &Done { token: *token }, 0, || true, fill).is_some()
    };
    messages.split_off(messages.iter().take_while(fits).count())
}

/// The messages that have come.
fn receive(receiver: &Receiver<Arc<Lines>>) -> Vec<Message> {
    let mut taken = Vec::new();
    let take = |record: Record| {
        record
            .decode()
            .map(|(Done { token }, payload)| taken.push((token, payload.to_vec())))
            .map(|()| true)
    };
    receiver.receive(LINES, take).unwrap();
    taken
}

/// The ring fills and wraps, after `earlier` messages. The first message's second line starts with
/// the stamp that the last message will have there.
fn wraps_over_a_false_stamp(earlier: u64) {
    check(move || {
        let (sender, receiver) = ring();
        for token in 0..earlier {
            send(&sender, vec![(token, vec![])]);
            receive(&receiver);
        }
        let false_stamp = !((earlier + LINES as u64 + 1) * LINE as u64);
        let decoy = [&[1; FIRST_LINE][..], &false_stamp.to_ne_bytes()].concat();
        let messages = vec![(0, decoy), (1, vec![2; 2 * LINE + 8]), (2, vec![3])];
        let rest = send(&sender, messages.clone());
        let mut taken = Vec::new();
        let sending = thread::spawn(move || (send(&sender, rest), sender));
        (0..3).for_each(|_| taken.extend(receive(&receiver)));
        let (mut rest, sender) = sending.join().unwrap();
        for _ in 0..3 {
            taken.extend(receive(&receiver));
            rest = send(&sender, rest);
        }
        assert_eq!(taken, messages);
    });
}

#[test]
fn old_payload_never_passes_for_a_message() {
    wraps_over_a_false_stamp(0);
}

#[test]
fn clearing_the_stamps_of_a_flood_loses_no_message() {
    wraps_over_a_false_stamp(FLOOD.into());
}

#[test]
fn threads_share_the_sending_end() {
    check(|| {
        let (sender, receiver) = ring();
        let sender = Arc::new(sender);
        let other = sender.clone();
        let other = thread::spawn(move || send(&other, vec![(1, vec![1])]));
        send(&sender, vec![(2, vec![2])]);
        other.join().unwrap();
        let mut taken = receive(&receiver);
        taken.sort();
        assert_eq!(taken, [(1, vec![1]), (2, vec![2])]);
    });
}

#[test]
fn threads_share_the_receiving_end() {
    check(|| {
        let (sender, receiver) = ring();
        let messages = vec![(1, vec![1]), (2, vec![2])];
        send(&sender, messages.clone());
        let receiver = Arc::new(receiver);
        let other = receiver.clone();
        let other = thread::spawn(move || receive(&other));
        assert_eq!([receive(&receiver), other.join().unwrap()].concat(), messages);
    });
}
