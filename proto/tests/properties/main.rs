//! Seeded property tests of the rings, codecs, shapes and kernels.

mod kernels;
mod node;
mod records;
mod shapes;
mod tree;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(500) }
}
