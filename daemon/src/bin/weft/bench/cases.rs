//! What `weft bench` measures. Rank 0 is the origin and the last rank the target, so that they lie
//! on different nodes if there are several.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use weft::{Job, Message, Op, Rank, Remote, Segment, team};

/// The words of a large transfer: 1 MiB.
const WORDS: usize = 1 << 17;
const BULK: Unit = Unit::Bandwidth { bytes: 8 * WORDS };

/// Handlers: the first replies to the second, which adds its argument to [`RECEIVED`].
const ECHO: u16 = 0;
const TALLY: u16 = 1;
static RECEIVED: AtomicU64 = AtomicU64::new(0);

pub enum Unit {
    Latency,
    Rate,
    Bandwidth { bytes: usize },
}

/// Every rank calls both functions with the number of operations. Only the first is timed.
pub struct Case {
    pub name: &'static str,
    pub about: &'static str,
    pub unit: Unit,
    pub run: fn(&mut Bench, u64) -> Result<()>,
    pub verify: fn(&Bench, u64) -> Result<()>,
}

pub const CASES: &[Case] = &[
    Case {
        name: "put8",
        about: "an 8-byte put, until it has arrived",
        unit: Unit::Latency,
        run: |b, n| b.repeat(n, |i| Ok(b.job.put(b.remote_dest.at(0), &[i + 1])?.wait()?)),
        verify: |b, n| b.on_target(|| expect(b.dest.load(0)?, n)),
    },
    Case {
        name: "get8",
        about: "an 8-byte get",
        unit: Unit::Latency,
        run: |b, n| {
            b.repeat(n, |i| {
                let index = i as usize % 8;
                expect(b.job.load(b.remote_source.at(index))?, pattern(b.target, index))
            })
        },
        verify: checked_as_it_ran,
    },
    Case {
        name: "fetch_add",
        about: "an atomic fetch-and-add",
        unit: Unit::Latency,
        run: |b, n| b.repeat(n, |i| expect(b.job.fetch(b.remote_dest.at(0), Op::Add, 1)?, i)),
        verify: |b, n| b.on_target(|| expect(b.dest.load(0)?, n)),
    },
    Case {
        name: "am_echo",
        about: "a short active message and its reply",
        unit: Unit::Latency,
        run: |b, n| {
            b.repeat(n, |i| {
                b.job.endpoint(0)?.request(b.target, Message::new(ECHO, &[1]))?;
                Ok(b.job.wait_for(|| RECEIVED.load(Relaxed) > i)?)
            })
        },
        verify: |b, n| b.on_origin(|| expect(RECEIVED.load(Relaxed), n)),
    },
    Case {
        name: "put_rate",
        about: "8-byte puts, with no wait between them",
        unit: Unit::Rate,
        run: |b, n| {
            b.repeat(n, |i| {
                let index = i as usize % WORDS;
                Ok(b.job.put(b.remote_dest.at(index), &[pattern(ORIGIN, index)]).map(drop)?)
            })
        },
        verify: |b, n| {
            b.on_target(|| b.holds(WORDS.min(n as usize), |index| pattern(ORIGIN, index)))
        },
    },
    Case {
        name: "add_rate",
        about: "atomic adds, with no wait between them",
        unit: Unit::Rate,
        run: |b, n| b.repeat(n, |_| Ok(b.job.atomic(b.remote_dest.at(0), Op::Add, 1).map(drop)?)),
        verify: |b, n| b.on_target(|| expect(b.dest.load(0)?, n)),
    },
    Case {
        name: "am_rate",
        about: "short active messages, until the last has run",
        unit: Unit::Rate,
        run: |b, n| {
            b.repeat(n, |_| {
                Ok(b.job.endpoint(0)?.request(b.target, Message::new(TALLY, &[1]))?)
            })?;
            b.on_target(|| Ok(b.job.wait_for(|| RECEIVED.load(Relaxed) >= n)?))?;
            Ok(b.job.barrier()?)
        },
        verify: |b, n| b.on_target(|| expect(RECEIVED.load(Relaxed), n)),
    },
    Case {
        name: "put_1m",
        about: "1 MiB puts from a segment",
        unit: BULK,
        run: |b, n| {
            b.repeat(n, |_| Ok(b.job.copy(b.source.at(0), b.remote_dest.at(0), WORDS).map(drop)?))
        },
        verify: |b, _| b.on_target(|| b.holds(WORDS, |index| pattern(ORIGIN, index))),
    },
    Case {
        name: "get_1m",
        about: "1 MiB gets into a segment",
        unit: BULK,
        run: |b, n| {
            b.repeat(n, |_| Ok(b.job.copy(b.remote_source.at(0), b.dest.at(0), WORDS)?.wait()?))
        },
        verify: |b, _| b.on_origin(|| b.holds(WORDS, |index| pattern(b.target, index))),
    },
    Case {
        name: "barrier",
        about: "a barrier of all ranks",
        unit: Unit::Latency,
        run: |b, n| (0..n).try_for_each(|_| Ok(b.job.barrier()?)),
        verify: |b, _| {
            b.job.atomic(b.remote_dest.at(0), Op::Add, 1)?;
            b.job.barrier()?;
            b.on_target(|| expect(b.dest.load(0)?, b.ranks()))
        },
    },
    Case {
        name: "broadcast_8",
        about: "an 8-byte broadcast",
        unit: Unit::Latency,
        run: |b, n| {
            let rank = b.job.rank();
            (0..n as usize).try_for_each(|i| {
                expect(b.job.world().broadcast_value(0, pattern(rank, i))?, pattern(ORIGIN, i))
            })
        },
        verify: checked_as_it_ran,
    },
    Case {
        name: "sum_8",
        about: "an 8-byte sum on all ranks",
        unit: Unit::Latency,
        run: |b, n| {
            (0..n).try_for_each(|i| {
                expect(b.job.world().all_reduce_value(i, team::Op::Sum)?, i * b.ranks())
            })
        },
        verify: checked_as_it_ran,
    },
    Case {
        name: "sum_1m",
        about: "a 1 MiB sum on all ranks",
        unit: BULK,
        run: |b, n| {
            (0..n).try_for_each(|_| {
                Ok(b.job.world().all_reduce(&b.source, &mut b.dest, team::Op::Sum)?)
            })
        },
        verify: |b, _| {
            let offset: u64 = b.job.ranks().map(|rank| pattern(rank, 0)).sum();
            b.holds(WORDS, |index| offset + b.ranks() * index as u64)
        },
    },
];

const ORIGIN: Rank = Rank(0);

/// A rank's memory, and its view of the target's.
pub struct Bench<'a> {
    job: &'a Job,
    target: Rank,
    /// Holds the rank's [`pattern`].
    source: Segment<u64>,
    /// Holds zeros when a case starts.
    dest: Segment<u64>,
    remote_source: Remote<u64>,
    remote_dest: Remote<u64>,
}

impl<'a> Bench<'a> {
    pub fn new(job: &'a Job) -> Result<Self> {
        let endpoint = job.endpoint(0)?;
        endpoint
            .register(ECHO, |request| request.reply(Message::new(TALLY, request.arguments())))?;
        endpoint.register(TALLY, |message| {
            RECEIVED.fetch_add(message.arguments()[0].into(), Relaxed);
            Ok(())
        })?;

        let (source, dest) = (job.segment(WORDS)?, job.segment(WORDS)?);
        source.write(0, &Vec::from_iter((0..WORDS).map(|index| pattern(job.rank(), index))))?;
        let last = job.size() - 1;
        let remote = job.world().broadcast_value(last, [source.ptr(), dest.ptr()])?;
        let (remote_source, remote_dest) = (job.open(remote[0])?, job.open(remote[1])?);
        Ok(Self { job, target: remote[0].rank(), source, dest, remote_source, remote_dest })
    }

    pub fn reset(&self) -> Result<()> {
        RECEIVED.store(0, Relaxed);
        Ok(self.dest.write(0, &vec![0; WORDS])?)
    }

    fn ranks(&self) -> u64 {
        self.job.size() as u64
    }

    /// The origin runs `operation` `count` times, and waits until all have taken effect.
    fn repeat(&self, count: u64, operation: impl FnMut(u64) -> Result<()>) -> Result<()> {
        self.on_origin(|| (0..count).try_for_each(operation))?;
        Ok(self.job.quiet()?)
    }

    fn on_origin(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.job.rank() == ORIGIN { action() } else { Ok(()) }
    }

    fn on_target(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.job.rank() == self.target { action() } else { Ok(()) }
    }

    /// Checks the first `count` words of `dest`.
    fn holds(&self, count: usize, wanted: impl Fn(usize) -> u64) -> Result<()> {
        let words = self.dest.to_vec();
        words[..count].iter().enumerate().try_for_each(|(index, &word)| expect(word, wanted(index)))
    }
}

/// A value that is never zero, and tells the rank and the word that it came from.
fn pattern(rank: Rank, index: usize) -> u64 {
    ((u64::from(rank.0) + 1) << 24) + index as u64
}

fn expect(found: u64, wanted: u64) -> Result<()> {
    ensure!(found == wanted, "wrong data: {found:#x} instead of {wanted:#x}");
    Ok(())
}

fn checked_as_it_ran(_: &Bench, _: u64) -> Result<()> {
    Ok(())
}
