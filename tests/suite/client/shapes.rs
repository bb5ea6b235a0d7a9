//! Strided, indexed and vector transfers, held against plain loops.

use weft::{Dim, Job, Piece, Shape};
use weft_tests::{Result, ensure};

use super::{Check, Everywhere, for_each_target, pattern};

pub const CHECKS: &[Check] = &[("pairs_of_shapes", pairs_of_shapes)];

/// The bytes that every shape lists, and the most that any reaches.
const LEN: usize = 48_000;
const SPAN: usize = 2 * LEN + 100;

fn offsets(shape: Shape) -> Vec<isize> {
    match shape {
        Shape::Pieces(pieces) => pieces
            .iter()
            .flat_map(|piece| piece.offset..piece.offset + piece.len as isize)
            .collect(),
        Shape::Strided { block, dims } => {
            dims.iter().fold((0..block as isize).collect(), |inner, dim| {
                let shifted = |step| inner.iter().map(move |offset| offset + step * dim.stride);
                (0..dim.count as isize).flat_map(shifted).collect()
            })
        }
    }
}

fn pairs_of_shapes(job: &Job) -> Result<()> {
    let dim = |count, stride| Dim { count, stride };
    let piece = |offset, len| Piece { offset, len };
    let indexed: Vec<_> = (0..2000).map(|index| piece(index * 7 % 2000 * 48, 24)).collect();
    let vector = [piece(50_000, 30_000), piece(0, 0), piece(8, 4), piece(100, 17_996)];
    let contiguous = Shape::contiguous(LEN);
    let words = Shape::Strided { block: 4, dims: &[dim(12_000, 8)] };
    let cube =
        Shape::Strided { block: 40, dims: &[dim(10, 48), dim(1, 5), dim(12, 500), dim(10, 9000)] };
    let halves = Shape::Strided { block: 24_000, dims: &[dim(2, 30_000)] };
    let backwards = Shape::Strided { block: 16, dims: &[dim(3000, -32)] };
    // The far shape, its base, and the near shape.
    let pairs = [
        (words, 4, contiguous),
        (contiguous, 0, cube),
        (cube, 12, words),
        (halves, 0, contiguous),
        (backwards, 2 * LEN, halves),
        (Shape::Pieces(&indexed), 0, Shape::Pieces(&vector)),
        (Shape::Pieces(&vector), 4, Shape::Pieces(&indexed)),
        (Shape::Strided { block: 8, dims: &[dim(0, 8)] }, 0, Shape::Pieces(&[])),
    ];
    let memory = Everywhere::<u32>::new(job, SPAN / 4)?;
    let data = pattern(job.rank().index(), SPAN);
    let mut turn = job.rank().index();
    // A rank tries a quarter of the pairs on each target, and so the job tries each on every way.
    for_each_target(job, |target| {
        turn += 1;
        for (number, &(far, base, near)) in pairs.iter().enumerate().skip(turn % 4).step_by(4) {
            let (start, there) = (memory.on(target).at(0), memory.on(target).at(base / 4));
            let (mut spread, mut picked) = (vec![0; SPAN], vec![0; SPAN]);
            for (there, here) in offsets(far).into_iter().zip(offsets(near)) {
                spread[base.wrapping_add_signed(there)] = data[here as usize];
                picked[here as usize] = data[here as usize];
            }
            job.put(start, &[0; SPAN / 4])?.wait()?;
            job.put_shaped(there.cast(), far, &data, near)?.wait()?;
            ensure!(job.start_get(start.cast::<u8>(), SPAN)?.wait()? == spread, "put {number}");

            let mut back = vec![0; SPAN];
            job.get_shaped(there.cast(), far, &mut back, near)?;
            ensure!(back == picked, "get {number}");

            let [addends, spread] =
                [&data, &spread].map(|bytes| bytemuck::pod_collect_to_vec::<u8, u32>(bytes));
            job.accumulate_shaped(there, far, 2, &addends, near)?.wait()?;
            let sums = job.start_get(start, SPAN / 4)?.wait()?;
            ensure!(
                sums.into_iter().eq(spread.iter().map(|word| word.wrapping_mul(3))),
                "sum {number}"
            );
        }
        Ok(())
    })
}
