//! The names of the executable's variables.

use std::fs::File;
use std::ops::Range;
use std::sync::Mutex;

use nix::libc::PT_LOAD;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ReadCache, SymbolKind};
use weft::loaded::program;
use weft_proto::descriptors::StdioGuard;

use super::lock;

/// A longer name would crowd out the rest of a message.
const LONGEST_NAME: usize = 120;

/// The variable that holds `address`, as `name` or `name+8`, or else the address.
pub fn name_of<T>(address: *const T) -> String {
    static FOUND: Mutex<Vec<(Range<usize>, String)>> = Mutex::new(Vec::new());
    let (mut found, at) = (lock(&FOUND), address.addr());
    let is_in_executable = program().parts(PT_LOAD).any(|(part, _)| part.contains(&at));
    if is_in_executable && !found.iter().any(|(range, _)| range.contains(&at)) {
        found.extend(look_up(at));
    }
    match found.iter().find(|(range, _)| range.contains(&at)) {
        Some((range, name)) if range.start == at => name.clone(),
        Some((range, name)) => format!("{name}+{}", at - range.start),
        None => format!("{address:p}"),
    }
}

/// The addresses and the name of the variable that holds `at`.
fn look_up(at: usize) -> Option<(Range<usize>, String)> {
    let file = {
        let _stdio = StdioGuard::hold();
        ReadCache::new(File::open("/proc/self/exe").ok()?)
    };
    let executable = ElfFile64::<Endianness, _>::parse(&file).ok()?;
    let loaded = |start: u64, len: u64| {
        let start = program().base.wrapping_add(start as usize);
        start..start.saturating_add(len as usize)
    };
    let symbols = executable.symbols().chain(executable.dynamic_symbols());
    let mut variables = symbols.filter(|symbol| symbol.kind() == SymbolKind::Data);
    let variable = variables.find(|it| loaded(it.address(), it.size()).contains(&at))?;
    let name = backtrace::SymbolName::new(variable.name_bytes().ok()?).to_string();
    let name = name.chars().take(LONGEST_NAME).collect();
    Some((loaded(variable.address(), variable.size()), name))
}
