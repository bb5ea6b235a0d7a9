//! A hash table that is spread over all ranks, on active messages.
//!
//! ```sh
//! cargo build --release --example hash_table
//! weft run -n 4 target/release/examples/hash_table
//! ```
//!
//! A key's hash names the rank that owns it. An insert or a look-up is a request that runs there,
//! on an ordinary `HashMap`. A rank sends all its requests before it waits for their replies.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use weft::{Incoming, Job, Message, Payload, Rank, Result};

const KEYS_PER_RANK: u32 = 20_000;

/// Stores the argument under the key in the payload.
const INSERT: u16 = 0;
/// Looks up the key in the payload. The argument is the asker's place for the result.
const LOOK_UP: u16 = 1;
/// The reply to both: nothing, or a place and the value that was found for it.
const REPLY: u16 = 2;

/// What a rank's handlers share with its main thread.
#[derive(Default)]
struct State {
    entries: Mutex<HashMap<Vec<u8>, u32>>,
    results: Mutex<Vec<Option<u32>>>,
    replies: AtomicUsize,
}

impl State {
    fn insert(&self, request: &mut Incoming) -> Result<()> {
        self.entries.lock().unwrap().insert(key_of(request).into(), request.arguments()[0]);
        request.reply(Message::new(REPLY, &[]))
    }

    fn look_up(&self, request: &mut Incoming) -> Result<()> {
        let found = self.entries.lock().unwrap().get(key_of(request)).copied();
        match found {
            Some(value) => request.reply(Message::new(REPLY, &[request.arguments()[0], value])),
            None => request.reply(Message::new(REPLY, &[])),
        }
    }

    fn reply(&self, reply: &mut Incoming) -> Result<()> {
        if let &[place, value] = reply.arguments() {
            self.results.lock().unwrap()[place as usize] = Some(value);
        }
        self.replies.fetch_add(1, Ordering::Release);
        Ok(())
    }
}

fn key_of<'a>(request: &Incoming<'a>) -> &'a [u8] {
    let Payload::Medium(key) = request.payload() else { panic!("a request carries its key") };
    key
}

struct Table<'a> {
    job: &'a Job,
    state: Arc<State>,
}

impl<'a> Table<'a> {
    /// Every rank calls this.
    fn new(job: &'a Job) -> Result<Self> {
        let state = Arc::<State>::default();
        let handlers = [State::insert, State::look_up, State::reply];
        for (number, handler) in [INSERT, LOOK_UP, REPLY].into_iter().zip(handlers) {
            let state = state.clone();
            job.endpoint(0)?.register(number, move |message| handler(&state, message))?;
        }
        job.barrier()?;
        Ok(Self { job, state })
    }

    fn insert(&self, entries: impl Iterator<Item = (String, u32)>) -> Result<()> {
        self.request(INSERT, entries)
    }

    fn look_up(&self, keys: Vec<String>) -> Result<Vec<Option<u32>>> {
        *self.state.results.lock().unwrap() = vec![None; keys.len()];
        self.request(LOOK_UP, keys.into_iter().zip(0..))?;
        Ok(std::mem::take(&mut self.state.results.lock().unwrap()))
    }

    /// While it waits for room or for replies, this rank serves the others' requests.
    fn request(&self, handler: u16, requests: impl Iterator<Item = (String, u32)>) -> Result<()> {
        let endpoint = self.job.endpoint(0)?;
        let mut expected = self.state.replies.load(Ordering::Acquire);
        for (key, argument) in requests {
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&key);
            let owner = Rank((hash % self.job.size() as u64) as u32);
            endpoint.request(owner, Message::new(handler, &[argument]).medium(key.as_bytes()))?;
            expected += 1;
        }
        self.job.wait_for(|| self.state.replies.load(Ordering::Acquire) == expected)
    }
}

pub(crate) fn main() -> Result<()> {
    let job = Job::join()?;
    let table = Table::new(&job)?;
    let key = |rank: u32, number: u32| format!("key {number} of rank {rank}");
    let (me, next) = (job.rank().0, (job.rank().0 + 1) % job.size() as u32);

    let start = Instant::now();
    table.insert((0..KEYS_PER_RANK).map(|number| (key(me, number), me + number)))?;
    job.barrier()?;
    // The next rank's keys, and one that nobody has inserted.
    let found = table.look_up((0..=KEYS_PER_RANK).map(|number| key(next, number)).collect())?;
    let expected = (0..KEYS_PER_RANK).map(|number| Some(next + number)).chain([None]);
    assert!(found.into_iter().eq(expected), "rank {me} found a wrong value");
    job.barrier()?;

    if me == 0 {
        let (time, keys) = (start.elapsed().as_secs_f64(), job.size() * KEYS_PER_RANK as usize);
        println!("hash_table {:.2} ms for {keys} inserts and look-ups, verified", 1e3 * time);
    }
    job.finish()
}
