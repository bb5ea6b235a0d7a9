//! Every collective, on seeded random teams, types, lengths and memory, against a serial result.

use std::fmt::Debug;

use anyhow::{Result, ensure};
use weft::team::{Call, Datatype, Op, Routine};
use weft::{Complex64, Job, Pod, Segment, Team};
use weft_proto::wire::team::TeamId;

const ROUTINES: usize = 12;

/// The same numbers on every rank.
struct Dice(TeamId);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.derive(0);
        self.0.0 as usize % bound
    }

    fn shuffled(&mut self, len: usize) -> Vec<usize> {
        let mut all: Vec<usize> = (0..len).collect();
        (1..len).for_each(|at| all.swap(at, self.below(at + 1)));
        all
    }
}

/// A type, an operator, and what a serial program does with them.
struct Algebra<T> {
    element: fn(u64) -> T,
    op: Op,
    serial: fn(T, T) -> T,
    identity: Option<T>,
}

struct Case<'a> {
    team: &'a Team,
    segment: &'a Segment<u8>,
    seed: u64,
    routine: usize,
    /// The bytes in a block, roughly.
    bytes: usize,
}

pub fn many_cases(job: &Job) -> Result<()> {
    cases(job, 27, &[0, 8, 100, 1900, 9000, 70_000])
}

pub fn few_cases(job: &Job) -> Result<()> {
    cases(job, 4, &[0, 8, 1900, 20_000])
}

pub fn whole_world(job: &Job) -> Result<()> {
    let (team, segment) = (job.world(), job.segment(4 << 20)?);
    (0..7 * ROUTINES).try_for_each(|at| {
        let (routine, bytes) = (at % ROUTINES, [8, 0, 8, 80, 1900, 9000, 40_000][at / ROUTINES]);
        Case { team, segment: &segment, seed: at as u64, routine, bytes }.run()
    })
}

pub fn several_rounds(job: &Job) -> Result<()> {
    let segment = job.segment(32 << 20)?;
    (0..2 * ROUTINES).try_for_each(|seed| {
        let (team, routine, bytes) = (job.world(), seed / 2, 2_200_000);
        Case { team, segment: &segment, seed: seed as u64, routine, bytes }.run()
    })
}

fn cases(job: &Job, teams: usize, lengths: &[usize]) -> Result<()> {
    let (dice, segment) = (&mut Dice(TeamId(1)), job.segment(4 << 20)?);
    for round in 0..teams {
        let members = &dice.shuffled(job.size())[..=round % job.size()];
        let first_seed = dice.below(1 << 30);
        let Some(team) = job.world().subset(members)? else { continue };
        for (seed, routine) in (first_seed as u64..).zip((0..3).flat_map(|_| 0..ROUTINES)) {
            let bytes = lengths[Dice(TeamId(!seed)).below(lengths.len())];
            Case { team: &team, segment: &segment, seed, routine, bytes }.run()?;
        }
    }
    Ok(job.barrier()?)
}

/// Composes the maps `x -> a * x + b`, which does not commute, and counts them.
fn compose([a, b, n]: [u32; 3], [c, d, m]: [u32; 3]) -> [u32; 3] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d), n + m]
}

impl Case<'_> {
    fn run(&self) -> Result<()> {
        macro_rules! built_in {
            ($op:ident, $element:expr, $serial:expr, $identity:expr) => {
                self.check(Algebra {
                    element: $element,
                    op: Op::$op,
                    serial: $serial,
                    identity: Some($identity),
                })
            };
        }
        match self.seed % 7 {
            0 => built_in!(Sum, |bits| bits, u64::wrapping_add, 0),
            1 => built_in!(Min, |bits| bits as i16, i16::min, i16::MAX),
            2 => built_in!(Max, |bits| bits as i32 as f32, f32::max, f32::NEG_INFINITY),
            3 => built_in!(Xor, |bits| bits as u8, |a, b| a ^ b, 0),
            4 => {
                let element = |bits| Complex64::new((bits % 5) as f64, (bits % 3) as f64);
                built_in!(Product, element, |a, b| a * b, Complex64::ONE)
            }
            _ => self.check(Algebra {
                element: |bits| [bits as u32 | 1, (bits >> 32) as u32, 1],
                op: Op::user(compose),
                serial: compose,
                identity: None,
            }),
        }
    }

    fn check<T: Pod + PartialEq + Debug>(&self, algebra: Algebra<T>) -> Result<()> {
        let (me, size, dice) = (self.team.index(), self.team.size(), &mut Dice(TeamId(self.seed)));
        let mut count = self.bytes.div_ceil(size_of::<T>());
        count -= dice.below(count / 8 + 1);
        let (root, targets, op) = (dice.below(size), dice.shuffled(size), algebra.op.clone());
        let (from, to) = (1 + dice.below(2), 1 + dice.below(2));
        let in_place = dice.below(3) == 0;

        let base = |member: usize| TeamId(self.seed).derive(member as u64).0;
        let values = |member, places: std::ops::Range<usize>| -> Vec<T> {
            let base = base(member);
            places.map(|at| (algebra.element)(base.wrapping_mul(2 * at as u64 + 1) >> 7)).collect()
        };
        let block = |member, block: usize| values(member, block * count..(block + 1) * count);
        let all = |place| -> Vec<T> { (0..size).flat_map(|member| block(member, place)).collect() };
        let fold = |members| {
            let combine = |left: Vec<T>, right| {
                left.into_iter().zip(right).map(|(a, b)| (algebra.serial)(a, b)).collect()
            };
            let identity = || algebra.identity.map_or(Vec::new(), |it| vec![it; count]);
            (0..members).map(|member| block(member, 0)).reduce(combine).unwrap_or_else(identity)
        };
        let on_root = |result: Vec<T>| if me == root { result } else { Vec::new() };
        let uneven = |member: usize| count * (member % 3) / 2;
        let (routine, reads, expected) = match self.routine {
            0 => (Routine::Broadcast { root }, count, block(root, 0)),
            1 => (Routine::Reduce { root, op }, count, on_root(fold(size))),
            2 => (Routine::AllReduce { op }, count, fold(size)),
            3 => (Routine::Scan { op }, count, fold(me + 1)),
            4 => (Routine::ExclusiveScan { op }, count, fold(me)),
            5 => (Routine::Gather { root }, count, on_root(all(0))),
            6 => (Routine::AllGather, count, all(0)),
            7 => {
                let expected = (0..size).flat_map(|it| values(it, 0..uneven(it))).collect();
                (Routine::AllGatherUneven, uneven(me), expected)
            }
            8 => (Routine::Scatter { root }, count * size, block(root, me)),
            9 => (Routine::AllToAll, count * size, all(me)),
            10 => {
                let [source_stride, dest_stride] = [from, to].map(|stride| stride as isize);
                let block = |it| values(it, me * count * from..(me + 1) * count * from);
                let expected =
                    (0..size).flat_map(|it| block(it).into_iter().step_by(from)).collect();
                (
                    Routine::AllToAllStrided { source_stride, dest_stride },
                    count * size * from,
                    expected,
                )
            }
            _ => {
                let sender = targets.iter().position(|&target| target == me).unwrap();
                (Routine::Permute { to: targets[me] }, count, block(sender, 0))
            }
        };
        let stride = if matches!(routine, Routine::AllToAllStrided { .. }) { to } else { 1 };

        // Source and destination share a buffer, so that one comparison shows any stray write.
        let dest_at = if in_place { 0 } else { reads + 1 };
        let mut before = values(me, 0..reads);
        before.resize(reads.max(dest_at + expected.len() * stride) + 1, (algebra.element)(77));
        let mut after = before.clone();
        after[dest_at..].iter_mut().step_by(stride).zip(expected).for_each(|(at, it)| *at = it);

        let in_segment = base(me) % 2 == 0;
        let start = match in_segment {
            true => {
                self.segment.write(0, bytemuck::cast_slice(&before))?;
                self.segment.at(0).as_ptr().unwrap().cast::<T>()
            }
            false => before.as_mut_ptr(),
        };
        let count = if matches!(routine, Routine::AllGatherUneven) { reads } else { count };
        let (source, dest) = (start.cast_const().cast(), start.wrapping_add(dest_at).cast());
        let call =
            Call { name: "case", routine, datatype: Datatype::of::<T>(), source, dest, count };
        // SAFETY: the buffer holds the source and the destination.
        unsafe {
            match base(me) % 3 {
                0 => self.team.start_raw(call.clone()).wait()?,
                _ => self.team.run_raw(call.clone())?,
            }
        }
        if in_segment {
            self.segment.read(0, bytemuck::cast_slice_mut(&mut before))?;
        }
        let wrong = before.iter().zip(&after).position(|(got, expected)| got != expected);
        ensure!(
            wrong.is_none(),
            "{:?}, seed {}: element {wrong:?} of {call:?}",
            self.team,
            self.seed
        );
        Ok(())
    }
}
