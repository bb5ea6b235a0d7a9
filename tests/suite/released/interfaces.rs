//! A release's C symbols and Rust names are still there, and its Rust programs still compile.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use weft_tests::{Bed, Context, Release, Result, Suite, built, ensure};

use super::case;

pub fn cases(suite: &mut Suite, release: &'static Release) {
    case(suite, release, "c_symbols", c_symbols_are_exported);
    case(suite, release, "rust_names", rust_names_resolve).timeout(300);
    case(suite, release, "rust_programs", rust_programs_compile).timeout(300);
}

fn c_symbols_are_exported(bed: &Bed, release: &Release) -> Result<()> {
    let symbols = |library: &Path| -> Result<BTreeSet<String>> {
        let mut nm = bed.command("nm");
        nm.args(["--dynamic", "--defined-only", "--portability"]).arg(library);
        let symbol = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            // A program holds its own copy of a variable, so the size is part of the contract.
            [name, "B" | "D" | "R", _, size] => format!("{name} of 0x{size} bytes"),
            ref fields => fields[0].into(),
        };
        Ok(bed.run(&mut nm)?.succeeded()?.stdout.lines().map(symbol).collect())
    };
    let (old, new) = (symbols(&release.built("libweft.so"))?, symbols(&built("libweft.so"))?);
    ensure!(old.contains("shmem_init"), "nm listed {old:?}");
    ensure!(old.is_subset(&new), "no longer exported: {:?}", &old - &new);
    Ok(())
}

/// `rustc` or `rustdoc` on a library with this `source`, and the crate `weft` from `build`.
fn rust_tool(bed: &Bed, tool: &str, build: &Path, source: &str) -> Result<Command> {
    fs::write(bed.path("user.rs"), source)?;
    let mut command = bed.command(tool);
    command.args(["--edition=2024", "--crate-type=lib", "--out-dir"]).arg(bed.path(tool));
    command.arg(format!("--extern=weft={}", build.join("libweft.rlib").display()));
    command.arg("-L").arg(build.join("deps")).arg(bed.path("user.rs"));
    Ok(command)
}

/// rustdoc lists the release's names, and then follows a link to each of them in today's crate.
fn rust_names_resolve(bed: &Bed, release: &Release) -> Result<()> {
    let everything = "#[doc(inline)] pub use weft::*;";
    bed.run(&mut rust_tool(bed, "rustdoc", &release.built(""), everything)?)?.succeeded()?;
    let mut names = BTreeSet::new();
    gather_names(&bed.path("rustdoc/user"), "weft", &mut names)?;
    ensure!(names.contains("weft::Job::join"), "rustdoc listed {names:?}");

    let links: String = names.iter().map(|name| format!("//! [{name}]\n")).collect();
    let source = format!("#![deny(rustdoc::broken_intra_doc_links)]\n{links}use weft as _;");
    bed.run(&mut rust_tool(bed, "rustdoc", &built(""), &source)?)?.succeeded().map(drop)
}

/// Adds the items whose pages are in `folder`, with their own methods, fields and variants.
fn gather_names(folder: &Path, module: &str, names: &mut BTreeSet<String>) -> Result<()> {
    const OTHERS_ITEMS: [&str; 3] =
        ["id=\"deref-methods", "id=\"trait-implementations", "id=\"synthetic-implementations"];
    const MEMBERS: [&str; 5] =
        ["method", "tymethod", "variant", "structfield", "associatedconstant"];
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let file = path.file_name().context("an entry has a name")?.to_string_lossy();
        if path.is_dir() {
            gather_names(&path, &format!("{module}::{file}"), names)?;
        } else if let [_kind, item, "html"] = file.split('.').collect::<Vec<_>>()[..] {
            let page = fs::read_to_string(&path)?;
            // The path of a private module has a page too, which leads to the public one.
            if page.contains("http-equiv=\"refresh\"") {
                continue;
            }
            names.insert(format!("{module}::{item}"));
            let end = OTHERS_ITEMS.iter().filter_map(|heading| page.find(heading)).min();
            for anchor in page[..end.unwrap_or(page.len())].split(" id=\"") {
                let parts: Vec<_> =
                    anchor.split('"').take(1).flat_map(|id| id.split('.')).collect();
                // A number names a tuple's field, and `name-1` repeats `name`.
                if let [kind, member] = parts[..]
                    && MEMBERS.contains(&kind)
                    && !member.contains('-')
                    && member.parse::<u32>().is_err()
                {
                    names.insert(format!("{module}::{item}::{member}"));
                }
            }
        }
    }
    Ok(())
}

/// The release's example and its tests of the client pass the type check with today's crate.
fn rust_programs_compile(bed: &Bed, release: &Release) -> Result<()> {
    let module = |(name, path)| format!("#[path = {:?}] mod {name};\n", release.source(path));
    let modules = [
        ("example", "client/examples/hash_table.rs"),
        ("client", "tests/suite/client/mod.rs"),
        ("making", "tests/suite/teams/making.rs"),
        ("misuse", "tests/suite/teams/misuse.rs"),
        ("overlap", "tests/suite/teams/overlap.rs"),
    ];
    let mut rustc = rust_tool(bed, "rustc", &built(""), &modules.map(module).concat())?;
    rustc.args(["--emit=metadata", "--cap-lints=allow", "-L"]).arg(release.built("deps"));
    for name in ["anyhow", "bytemuck", "weft_tests"] {
        let library = release.built(&format!("lib{name}.rlib"));
        rustc.arg(format!("--extern={name}={}", library.display()));
    }
    bed.run(&mut rustc)?.succeeded().map(drop)
}
