//! The fuzz targets, on seeded inputs and on all that fuzzing has found.

#[path = "../../fuzz/src/lib.rs"]
mod targets;

use std::fs;

use fastrand::Rng;
use weft_tests::{Suite, repository};

type Target = fn(&[u8]);

const TARGETS: [(&str, Target, u64); 7] = [
    ("commands", targets::commands, 100),
    ("frames", targets::frames, 100),
    ("engine", targets::engine, 20_000),
    ("state", targets::state, 5000),
    ("stream", targets::stream, 100),
    ("messages", targets::messages, 1000),
    ("ticket", targets::ticket, 1000),
];

pub fn cases(suite: &mut Suite) {
    for (name, target, inputs) in TARGETS {
        suite.test(&format!("fuzz_{name}"), move |_| {
            // A finding is a file named TARGET-WHAT.
            for finding in fs::read_dir(repository("tests/fuzz/findings"))? {
                let finding = finding?;
                if finding.file_name().to_string_lossy().starts_with(name) {
                    target(&fs::read(finding.path())?);
                }
            }
            for mut random in (0..inputs).map(Rng::with_seed) {
                // Few bits are set, since few fields allow great values.
                let byte = |_| random.u8(..) & random.u8(..) & random.u8(..);
                target(&(0..256).map(byte).collect::<Vec<_>>());
            }
            Ok(())
        });
    }
}
