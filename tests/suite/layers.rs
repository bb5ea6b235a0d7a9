//! Imports run one way between the top-level modules of the client, and of the daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use weft_tests::{Result, Suite, ensure, repository};

/// For each top-level module, the others that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

pub fn cases(suite: &mut Suite) {
    suite.test("the_client_imports_in_the_order_of_its_lib_rs", |_| {
        let (order, imports) = survey(&repository("client/src"))?;
        ensure!(imports["rma"].contains("context"), "re-exported names are not followed");
        for (at, module) in order.iter().enumerate() {
            let above: Vec<_> =
                order[at..].iter().filter(|it| imports[module].contains(*it)).collect();
            ensure!(above.is_empty(), "{module} imports {above:?}, which lie above it");
        }
        Ok(())
    });
    suite.test("the_daemon_imports_in_no_circle", |_| {
        let (_, mut imports) = survey(&repository("daemon/src"))?;
        ensure!(imports["engine"].contains("shard"), "no imports are found");
        // Whatever imports none of the rest, or is imported by none, is on no circle.
        while let Some(module) = imports.keys().find(|&module| {
            imports[module].iter().all(|other| !imports.contains_key(other))
                || imports.values().all(|others| !others.contains(module))
        }) {
            imports.remove(&module.clone());
        }
        ensure!(imports.is_empty(), "these modules import each other: {imports:?}");
        Ok(())
    });
}

/// A crate's top-level modules in the order of their declarations, and their imports.
fn survey(src: &Path) -> Result<(Vec<String>, Imports)> {
    let root = code(&src.join("lib.rs"))?;
    let declared = |line: &str| Some(line.split_once("mod ")?.1.strip_suffix(';')?.to_string());
    let order: Vec<_> = root.lines().filter_map(declared).collect();
    // The module behind each name in the crate's root.
    let mut homes: BTreeMap<&str, &str> = order.iter().map(|it| (&it[..], &it[..])).collect();
    for export in root.split("\npub use ").skip(1).filter_map(|rest| rest.split(';').next()) {
        let mut names = export.split(|it| !is_in_name(it)).filter(|name| !name.is_empty());
        if let Some(home) = names.next().filter(|home| order.iter().any(|it| it == home)) {
            names.for_each(|name| _ = homes.entry(name).or_insert(home));
        }
    }
    let mut imports = Imports::new();
    for module in &order {
        let tops = [src.join(format!("{module}.rs")), src.join(module).join("mod.rs")];
        let mut text = code_under(&src.join(module))?;
        for top in tops.iter().filter(|top| top.exists()) {
            text += &code(top)?.replace("super::", "crate::");
        }
        let names = text.split("crate::").skip(1).flat_map(first_names);
        let others = names.filter_map(|name| homes.get(name)).filter(|&home| home != module);
        imports.insert(module.clone(), others.map(|home| home.to_string()).collect());
    }
    Ok((order, imports))
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The first name of the path that `text` starts with, or of each path in the braces that it does.
fn first_names(text: &str) -> Vec<&str> {
    let name_at = |at: usize| text[at..].trim_start().split(|it| !is_in_name(it)).next();
    let (mut starts, mut depth) = (vec![0], 0);
    for (at, character) in text.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (..=0, _) => break,
            (1, '{' | ',') => starts.push(at + 1),
            _ => {}
        }
    }
    starts.into_iter().filter_map(name_at).collect()
}

/// A file without its comments and its unit tests.
fn code(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file)?;
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    Ok(lines.filter_map(|line| line.split("//").next()).collect::<Vec<_>>().join("\n"))
}

fn code_under(path: &Path) -> Result<String> {
    if path.is_dir() {
        return fs::read_dir(path)?.map(|entry| code_under(&entry?.path())).collect();
    }
    let is_code = path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs");
    if is_code { code(path) } else { Ok(String::new()) }
}
