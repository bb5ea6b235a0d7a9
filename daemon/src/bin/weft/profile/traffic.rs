//! Who sends how much to whom, and in what sizes.

use std::cmp::Reverse;

use serde::Serialize;
use weft_proto::profile::{SIZE_CLASSES, Traffic, target_shift};

use super::files::Thread;

/// The most rows and columns of a heat map, which keeps two of them within 3 MB.
const MAX_CELLS: usize = 128;
/// The pairs that are listed exactly: all, in a job whose heat map has a cell for each.
const MAX_PAIRS: usize = MAX_CELLS * MAX_CELLS;

#[derive(Serialize)]
pub struct Matrix {
    /// The consecutive ranks that share a row or a column.
    pub ranks_per_cell: usize,
    /// The consecutive targets that were counted as one, under the first of them.
    pub targets_per_count: usize,
    /// By origin and then target: the most of any pair in the cell, so that a hot spot stays hot.
    pub bytes: Vec<Vec<u64>>,
    pub operations: Vec<Vec<u64>>,
    /// In falling order of bytes.
    pub pairs: Vec<Pair>,
}

#[derive(Serialize)]
pub struct Pair {
    pub origin: u32,
    pub target: u32,
    #[serde(flatten)]
    pub amount: Traffic,
}

#[derive(Serialize)]
pub struct SizeClass {
    /// The class has the transfers above half of this. The last one has all larger ones too.
    pub up_to_bytes: u64,
    #[serde(flatten)]
    pub amount: Traffic,
}

pub struct Tally {
    matrix: Matrix,
    /// For each rank, the other ranks' operations on it.
    pub as_target: Vec<Traffic>,
    sizes: [Traffic; SIZE_CLASSES],
}

impl Tally {
    pub fn new(size: u32) -> Self {
        let (size, targets_per_count) = (size as usize, 1 << target_shift(size as usize));
        let ranks_per_cell = size.div_ceil(MAX_CELLS).next_multiple_of(targets_per_count);
        let cells = size.div_ceil(ranks_per_cell);
        let (bytes, pairs) = (vec![vec![0; cells]; cells], Vec::new());
        let operations = bytes.clone();
        Self {
            matrix: Matrix { ranks_per_cell, targets_per_count, bytes, operations, pairs },
            as_target: vec![Traffic::default(); size],
            sizes: [Traffic::default(); SIZE_CLASSES],
        }
    }

    /// Counts a rank in, and returns its operations on other ranks.
    pub fn add(&mut self, origin: u32, threads: &[Thread]) -> Traffic {
        let (matrix, mut on_others) = (&mut self.matrix, Traffic::default());
        let mut row = vec![Traffic::default(); threads.first().map_or(0, |it| it.targets.len())];
        for thread in threads {
            row.iter_mut().zip(&thread.targets).for_each(|(sum, traffic)| sum.add(*traffic));
            self.sizes.iter_mut().zip(thread.counters.sizes).for_each(|(sum, it)| sum.add(it));
        }
        for (group, amount) in row.into_iter().enumerate().filter(|(_, it)| it.operations > 0) {
            let target = group * matrix.targets_per_count;
            if group != origin as usize / matrix.targets_per_count {
                on_others.add(amount);
                self.as_target[target].add(amount);
            }
            let (y, x) = (origin as usize / matrix.ranks_per_cell, target / matrix.ranks_per_cell);
            matrix.bytes[y][x] = matrix.bytes[y][x].max(amount.bytes);
            matrix.operations[y][x] = matrix.operations[y][x].max(amount.operations);
            matrix.pairs.push(Pair { origin, target: target as u32, amount });
        }
        if matrix.pairs.len() > 2 * MAX_PAIRS {
            matrix.pairs.select_nth_unstable_by_key(MAX_PAIRS, |pair| Reverse(pair.amount.bytes));
            matrix.pairs.truncate(MAX_PAIRS);
        }
        on_others
    }

    /// The matrix, and the size classes from the first that is used to the last.
    pub fn finish(mut self) -> (Matrix, Vec<SizeClass>) {
        self.matrix
            .pairs
            .sort_by_key(|pair| (Reverse(pair.amount.bytes), pair.origin, pair.target));
        self.matrix.pairs.truncate(MAX_PAIRS);
        let used = || (0..SIZE_CLASSES).filter(|&class| self.sizes[class].operations > 0);
        let classes = used().min().unwrap_or(1)..=used().max().unwrap_or(0);
        let class = |class: usize| SizeClass { up_to_bytes: 1 << class, amount: self.sizes[class] };
        (self.matrix, classes.map(class).collect())
    }
}
