//! Makes a module of each `suite/AREA.rs` and `suite/AREA/mod.rs`, and lists them.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=suite");
    let mut paths: Vec<_> = fs::read_dir(env::current_dir()?.join("suite"))?
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<io::Result<_>>()?;
    paths.sort();
    let (mut modules, mut list) = (String::new(), String::new());
    for path in paths {
        let source = if path.is_dir() { path.join("mod.rs") } else { path.clone() };
        if source.is_file() && source.extension().is_some_and(|extension| extension == "rs") {
            let area = path.file_stem().unwrap_or_default().display();
            modules += &format!("#[path = {source:?}]\nmod {area};\n");
            list += &format!("(\"{area}\", {area}::cases), ");
        }
    }
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let areas = format!("{modules}const AREAS: &[weft_tests::Area] = &[{list}];\n");
    fs::write(Path::new(&out).join("areas.rs"), areas)
}
