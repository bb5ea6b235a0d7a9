//! The state's format is the names and types of the fields that are saved. Other releases read it, so a
//! change to them has to be seen.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use weft_tests::{Bed, Result, ensure, repository};

const WRITTEN_DOWN: &str = "tests/released/state.txt";

pub fn is_as_written_down(_: &Bed) -> Result<()> {
    let mut found = BTreeSet::new();
    ["daemon/src", "proto/src"]
        .iter()
        .try_for_each(|folder| survey(&repository(folder), &mut found))?;
    let written = fs::read_to_string(repository(WRITTEN_DOWN))?;
    let written: BTreeSet<_> = written.lines().map(String::from).collect();
    let lines = |sign, one: &BTreeSet<_>, other| {
        one.difference(other).map(|it| format!("{sign}{it}\n")).collect::<String>()
    };
    ensure!(
        found == written,
        "the saved types differ from {WRITTEN_DOWN}; follow \"The state\" in docs/upgrades.md, and then change it:\n{}{}",
        lines('-', &written, &found),
        lines('+', &found, &written)
    );
    Ok(())
}

/// Adds a line for each saved field or variant of the types under `path`, as rustfmt lays them out.
fn survey(path: &Path, found: &mut BTreeSet<String>) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| survey(&entry?.path(), found));
    }
    let text = fs::read_to_string(path)?;
    let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with("//"));
    while lines.any(|line| {
        line.starts_with("#[") && line.contains("derive(") && line.contains("Deserialize")
    }) {
        let head = plain(lines.find(|line| !line.starts_with("#[")).unwrap_or_default());
        let Some(name) = head.strip_suffix(" {") else {
            found.insert(head);
            continue;
        };
        let mut attribute = "";
        for line in lines.by_ref().take_while(|&line| line != "}") {
            if line.starts_with("#[") {
                attribute = line;
            } else if !std::mem::take(&mut attribute).contains("skip") {
                found.insert(format!("{name}: {}", plain(line)));
            }
        }
    }
    Ok(())
}

fn plain(line: &str) -> String {
    ["pub(crate) ", "pub(super) ", "pub "]
        .iter()
        .fold(line.trim_end_matches(',').into(), |line, it| line.replace(it, ""))
}
