//! Jobs that run several executables: which PEs run this one.

use std::ops::Range;
use std::sync::OnceLock;

/// What tells executables apart. A field is 0 if the PE has not published it.
#[derive(Clone, Copy)]
pub struct Identity {
    /// A hash of the program headers. Only a PE with symmetric globals publishes it.
    pub layout: u64,
    /// A hash of those and of the build id. Release 0.1 does not publish it.
    pub build: u32,
}

impl Identity {
    fn differs_from(self, other: Self) -> bool {
        let differ = |own: u64, other: u64| own != 0 && other != 0 && own != other;
        differ(self.layout, other.layout) || differ(self.build.into(), other.build.into())
    }
}

struct Programs {
    /// For each PE, whether it runs another executable.
    is_other: Vec<bool>,
    /// The addresses of this executable's variables and constants.
    image: Vec<Range<usize>>,
}

static PROGRAMS: OnceLock<Programs> = OnceLock::new();

/// Notes each PE's executable, which stays the same for as long as the job lasts.
pub fn record(own: Identity, all: impl Iterator<Item = Identity>, image: Vec<Range<usize>>) {
    let is_other = all.map(|other| own.differs_from(other)).collect();
    PROGRAMS.get_or_init(|| Programs { is_other, image });
}

pub fn runs_another(pe: i32) -> bool {
    PROGRAMS.get().is_some_and(|programs| programs.is_other.get(pe as usize) == Some(&true))
}

/// Whether `address` is a global of this executable, and `pe` runs another.
pub fn lacks(pe: i32, address: *const u8) -> bool {
    runs_another(pe) && PROGRAMS.wait().image.iter().any(|part| part.contains(&address.addr()))
}
