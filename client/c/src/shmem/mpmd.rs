//! Jobs that run several executables: which PEs run this one.

use std::sync::OnceLock;

use nix::libc::PT_LOAD;
use weft::loaded::program;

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

/// For each PE, whether it runs another executable.
static IS_OTHER: OnceLock<Vec<bool>> = OnceLock::new();

/// Notes each PE's executable, which stays the same for as long as the job lasts.
pub fn record(own: Identity, all: impl Iterator<Item = Identity>) {
    IS_OTHER.get_or_init(|| all.map(|other| own.differs_from(other)).collect());
}

pub fn runs_another(pe: i32) -> bool {
    IS_OTHER.get().is_some_and(|is_other| is_other.get(pe as usize) == Some(&true))
}

/// Whether `address` is a global of this executable, and `pe` runs another.
pub fn lacks(pe: i32, address: *const u8) -> bool {
    runs_another(pe) && program().parts(PT_LOAD).any(|(part, _)| part.contains(&address.addr()))
}
