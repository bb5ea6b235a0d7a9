//! Point-to-point messages, over active messages. They wait here until they are received.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use weft::{Context, Endpoint, Error, Incoming, Message, Payload, Rank};
use weft_proto::shm::note::Note;

use super::{Armci, amount, armci, array};
use crate::runtime::{OrFail, fail, lock};

/// GASNet's handlers have the low numbers.
const HANDLER: u16 = Endpoint::HANDLERS as u16 - 1;

/// A channel and a tag.
type Topic = (u32, u32);

/// The channels keep the program's tags apart from those of the mutexes and the notices.
const PROGRAM: u32 = 0;
pub const MUTEXES: u32 = 1;
const NOTICES: u32 = 2;

/// For each rank, the notices that have been sent to it and taken from it.
#[derive(Default)]
pub struct Notices(Mutex<BTreeMap<Rank, [c_int; 2]>>);

impl Notices {
    fn count(&self, rank: Rank, is_taken: bool) -> c_int {
        let mut all = lock(&self.0);
        let count = &mut all.entry(rank).or_default()[usize::from(is_taken)];
        *count = count.wrapping_add(1);
        *count
    }
}

/// The messages that have arrived, and that no receive has matched yet.
struct Unmatched {
    /// The received parts of long messages, by their sender and its number for them.
    partial: BTreeMap<(Rank, u32), Vec<u8>>,
    /// Whole messages, by sender and then by arrival.
    whole: BTreeMap<(Topic, Rank, u64), Vec<u8>>,
    /// The same, by arrival alone.
    arrivals: BTreeSet<(Topic, u64, Rank)>,
    arrived: u64,
}

static UNMATCHED: Mutex<Unmatched> = Mutex::new(Unmatched::EMPTY);

pub fn open(context: &Context) {
    // It fails only where an earlier `ARMCI_Init` has registered it.
    let _ = context.endpoint(0).and_then(|endpoint| endpoint.register(HANDLER, deliver));
}

/// Drops the messages that nobody has received.
pub fn clear() {
    *lock(&UNMATCHED) = Unmatched::EMPTY;
}

fn deliver(message: &mut Incoming) -> weft::Result<()> {
    let (&[channel, tag, number, len], Payload::Medium(data)) =
        (message.arguments(), message.payload())
    else {
        return Err(Error::Invalid("a message for ARMCI's handler is not ARMCI's".into()));
    };
    lock(&UNMATCHED).add((channel, tag), (message.source().rank, number), data, len as usize);
    Ok(())
}

impl Unmatched {
    const EMPTY: Self = Self {
        partial: BTreeMap::new(),
        whole: BTreeMap::new(),
        arrivals: BTreeSet::new(),
        arrived: 0,
    };

    /// Adds the next `data` of a message of `len` bytes.
    fn add(&mut self, topic: Topic, (sender, number): (Rank, u32), data: &[u8], len: usize) {
        let mut bytes =
            self.partial.remove(&(sender, number)).unwrap_or_else(|| Vec::with_capacity(len));
        bytes.extend_from_slice(data);
        if bytes.len() < len {
            self.partial.insert((sender, number), bytes);
        } else {
            self.arrived += 1;
            self.whole.insert((topic, sender, self.arrived), bytes);
            self.arrivals.insert((topic, self.arrived, sender));
        }
    }

    /// The oldest message on `topic` from `sender`, or from anyone.
    fn take(&mut self, topic: Topic, sender: Option<Rank>) -> Option<(Rank, Vec<u8>)> {
        let oldest =
            || self.arrivals.range((topic, 0, Rank(0))..).next().filter(|next| next.0 == topic);
        let sender = sender.or_else(|| Some(oldest()?.2))?;
        let (&key, _) = self.whole.range((topic, sender, 0)..(topic, sender, u64::MAX)).next()?;
        self.arrivals.remove(&(topic, key.2, sender));
        Some((sender, self.whole.remove(&key)?))
    }
}

impl Armci {
    pub fn send(&self, call: &str, (channel, tag): Topic, to: Rank, data: &[u8]) {
        static SENT: AtomicU32 = AtomicU32::new(0);
        let endpoint = self.context.endpoint(0).or_fail(call);
        let arguments = [channel, tag, SENT.fetch_add(1, Ordering::Relaxed), data.len() as u32];
        for part in data.chunks(Message::MAX_MEDIUM).chain(data.is_empty().then_some(data)) {
            endpoint.request(to, Message::new(HANDLER, &arguments).medium(part)).or_fail(call);
        }
    }

    pub fn receive(&self, call: &str, topic: Topic, from: Option<Rank>) -> (Rank, Vec<u8>) {
        self.receive_with_note(call, topic, from, || {
            let sender = from.map_or("any rank".into(), |rank| format!("rank {rank}"));
            Note { text: format!("a message from {sender} in {call}"), queued: None }
        })
    }

    pub fn receive_with_note(
        &self,
        call: &str,
        topic: Topic,
        from: Option<Rank>,
        note: impl Fn() -> Note,
    ) -> (Rank, Vec<u8>) {
        let mut message = None;
        let has_come = || {
            message = lock(&UNMATCHED).take(topic, from);
            message.is_some()
        };
        self.context.wait_with_note(has_come, note).or_fail(call);
        message.expect("the wait is over")
    }
}

/// Receives one of the program's messages, and returns its sender.
///
/// # Safety
/// `buffer` has `room` bytes.
unsafe fn receive(
    call: &str,
    tag: c_int,
    (buffer, room): (*mut u8, c_int),
    received: Option<&mut c_int>,
    from: Option<Rank>,
) -> c_int {
    let room = amount(call, "the buffer's size", room);
    let (sender, data) = armci(call).receive(call, (PROGRAM, tag.cast_unsigned()), from);
    let len = data.len();
    if len > room {
        fail(
            call,
            format_args!("rank {sender} sent {len} bytes with tag {tag} to a buffer of {room}"),
        );
    }
    // SAFETY: the buffer has `room` bytes, and `len` is no more.
    unsafe { array(call, "the buffer", buffer, len).as_mut() }.copy_from_slice(&data);
    received.into_iter().for_each(|received| *received = len as c_int);
    sender.0.cast_signed()
}

routines! {
    fn armci_msg_snd(tag: c_int, buffer: *mut u8, bytes: c_int, to: c_int) {
        let (armci, data) = (armci(CALL), array(CALL, "the buffer", buffer, amount(CALL, "the size", bytes)));
        armci.send(CALL, (PROGRAM, tag.cast_unsigned()), armci.rank(CALL, to), data.as_ref())
    }
    fn armci_msg_rcv(tag: c_int, buffer: *mut u8, room: c_int, received: Option<&mut c_int>, from: c_int) {
        receive(CALL, tag, (buffer, room), received, Some(armci(CALL).rank(CALL, from)));
    }
    fn armci_notify(proc: c_int) -> c_int {
        let (armci, rank) = (armci(CALL), armci(CALL).rank(CALL, proc));
        armci.fence_all(CALL);
        armci.send(CALL, (NOTICES, 0), rank, &[]);
        armci.notices.count(rank, false)
    }
    fn armci_notify_wait(proc: c_int, count: Option<&mut c_int>) -> c_int {
        let (armci, rank) = (armci(CALL), armci(CALL).rank(CALL, proc));
        armci.receive(CALL, (NOTICES, 0), Some(rank));
        let number = armci.notices.count(rank, true);
        count.into_iter().for_each(|count| *count = number);
        number
    }
    fn ARMCIX_Progress() { armci(CALL).context.poll().or_fail(CALL); }
    fn armci_msg_rcvany(tag: c_int, buffer: *mut u8, room: c_int, received: Option<&mut c_int>) -> c_int {
        receive(CALL, tag, (buffer, room), received, None)
    }
}
