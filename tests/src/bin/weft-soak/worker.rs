//! One thread's traffic. It owns a plot in every rank's segment, and keeps a model of each.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use fastrand::Rng;
use weft::{Context, Dim, Job, Message, Op, Payload, Rank, Remote, Segment, Shape};

use crate::Options;

/// The word of each segment to which every thread adds.
pub const SHARED_COUNTER: usize = 0;
/// The words in a plot: enough for transfers that no single record carries.
const PLOT: usize = 16 << 10;
/// The most words in an active message.
const ECHO_WORDS: usize = 512;
const ECHO: u16 = 1;
const ECHOED: u16 = 2;

/// The length of a segment that has a plot for each of `workers`.
pub fn words(workers: usize) -> usize {
    1 + workers * PLOT
}

fn checksum(bytes: &[u8]) -> u32 {
    bytes.iter().fold(1, |sum: u32, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()))
}

/// The echoes that this process has asked for, less those that have come back.
static ECHOES_DUE: AtomicU64 = AtomicU64::new(0);

pub fn serve_echoes(job: &Job) -> Result<()> {
    let intact = |message: &weft::Incoming| match (message.payload(), message.arguments()) {
        (Payload::Medium(bytes), &[sum]) if checksum(bytes) == sum => Ok(()),
        _ => Err(weft::Error::Invalid("an active message was changed on its way".into())),
    };
    job.endpoint(0)?.register(ECHO, move |request| {
        intact(request)?;
        let Payload::Medium(bytes) = request.payload() else { unreachable!("it is intact") };
        request.reply(Message::new(ECHOED, request.arguments()).medium(bytes))
    })?;
    job.endpoint(0)?.register(ECHOED, move |reply| {
        ECHOES_DUE.fetch_sub(1, Relaxed);
        intact(reply)
    })?;
    Ok(())
}

#[derive(Default)]
pub struct Tally {
    pub operations: u64,
    pub shared_adds: u64,
}

pub struct Worker<'a> {
    context: Context,
    /// Whether the context keeps order by itself, as every other worker's does.
    ordered: bool,
    targets: &'a [Remote<u64>],
    /// Where its plot starts in each.
    start: usize,
    models: Vec<Vec<u64>>,
    /// The near side of copies between segments.
    own: Segment<u64>,
    keeps_own: bool,
    random: Rng,
    tally: Tally,
}

impl<'a> Worker<'a> {
    pub fn new(
        job: &Job,
        targets: &'a [Remote<u64>],
        number: usize,
        options: &Options,
    ) -> Result<Self> {
        let ordered = number % 2 == 1;
        Ok(Self {
            context: if ordered { job.new_ordered_context() } else { job.new_context() },
            ordered,
            targets,
            start: words(number),
            models: vec![vec![0; PLOT]; targets.len()],
            own: job.segment(PLOT)?,
            keeps_own: options.keep_segments,
            random: Rng::with_seed(options.seed << 32 | number as u64),
            tally: Tally::default(),
        })
    }

    /// Part of a plot, of which each order of magnitude is as likely.
    fn range(&mut self) -> Range<usize> {
        let longest = 1 << self.random.u32(..=PLOT.ilog2());
        let len = self.random.usize(1..=longest);
        // Mostly near the start, so that operations in a row overlap.
        let room = if self.random.bool() { 16 } else { PLOT };
        let first = self.random.usize(..=(PLOT - len).min(room));
        first..first + len
    }

    /// Runs one operation.
    pub fn step(&mut self) -> Result<()> {
        let (target, range) = (self.random.usize(..self.targets.len()), self.range());
        let (seed, len) = (self.random.u64(..), range.len());
        let data: Vec<u64> = (1..=len as u64).map(|index| seed.wrapping_mul(index)).collect();
        let (context, at) = (&self.context, self.targets[target].at(self.start + range.start));
        let model = &mut self.models[target][range.clone()];
        let kind = self.random.u32(..12);
        let mut seen = None;
        match kind {
            0 | 1 => {
                context.put(at, &data)?;
                model.copy_from_slice(&data);
            }
            2 => {
                self.own.write(0, &data)?;
                context.copy(self.own.at(0), at, len)?.wait()?;
                model.copy_from_slice(&data);
            }
            3 => {
                let count = len.div_ceil(3);
                let thirds = Shape::Strided { block: 8, dims: &[Dim { count, stride: 24 }] };
                context.put_shaped(at, thirds, &data[..count], Shape::contiguous(8 * count))?;
                model.iter_mut().step_by(3).zip(&data).for_each(|(word, new)| *word = *new);
            }
            4 => {
                context.accumulate(at.cast::<i64>(), 3, bytemuck::cast_slice(&data))?;
                let add =
                    |(word, new): (&mut u64, &u64)| *word = word.wrapping_add(new.wrapping_mul(3));
                model.iter_mut().zip(&data).for_each(add);
            }
            5 => {
                context.atomic(at, Op::Xor, seed)?;
                model[0] ^= seed;
            }
            6 => {
                let earlier = context.fetch(at, Op::Add, seed)?;
                ensure!(earlier == model[0], "a fetch-add at {:?} gave {earlier:#x}", at.ptr());
                model[0] = earlier.wrapping_add(seed);
            }
            7 => {
                context.atomic(self.targets[target].at(SHARED_COUNTER), Op::Add, 1)?;
                self.tally.shared_adds += 1;
            }
            8 => {
                let bytes = bytemuck::cast_slice(&data[..len.min(ECHO_WORDS)]);
                ECHOES_DUE.fetch_add(1, Relaxed);
                let sum = [checksum(bytes)];
                context
                    .endpoint(0)?
                    .request(Rank(target as u32), Message::new(ECHO, &sum).medium(bytes))?;
            }
            9 => {
                if !self.keeps_own && self.random.u32(..64) == 0 {
                    self.own = context.segment(PLOT)?;
                }
                context.copy(at, self.own.at(0), len)?.wait()?;
                self.own.read(0, seen.insert(data))?;
            }
            _ => context.get(at, seen.insert(data))?,
        }
        if let Some(seen) = seen {
            compare(&seen, model, kind, target)?;
        }
        if !self.ordered {
            context.fence()?;
        }
        self.tally.operations += 1;
        Ok(())
    }

    /// Waits for what is under way, and reads every plot back.
    pub fn finish(self) -> Result<Tally> {
        self.context.quiet()?;
        self.context.wait_for(|| ECHOES_DUE.load(Relaxed) == 0)?;
        let mut seen = vec![0; PLOT];
        for (target, model) in self.models.iter().enumerate() {
            self.context.get(self.targets[target].at(self.start), &mut seen)?;
            compare(&seen, model, u32::MAX, target)?;
        }
        Ok(self.tally)
    }
}

fn compare(seen: &[u64], model: &[u64], kind: u32, target: usize) -> Result<()> {
    let wrong = seen.iter().zip(model).position(|(seen, model)| seen != model);
    let len = seen.len();
    ensure!(wrong.is_none(), "operation {kind} on rank {target}: word {wrong:?} of {len} is wrong");
    Ok(())
}
