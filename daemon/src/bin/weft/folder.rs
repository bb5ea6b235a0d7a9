//! What `weft armci`, `weft gasnet` and `weft manuals` need in order to fill a folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The absolute form of `path`, if makefiles and compiler flags can hold it without quotes.
pub fn plain_path(path: &Path) -> Result<String> {
    let absolute: std::path::PathBuf = std::path::absolute(path)?.components().collect();
    let is_plain = |letter: char| letter.is_alphanumeric() || "/._+-~".contains(letter);
    let text = absolute.to_str().filter(|text| text.chars().all(is_plain)).map(String::from);
    text.with_context(|| {
        format!("{absolute:?} has a space or a sign that other projects' makefiles would misread")
    })
}

/// Writes a file and its folders. A script is made executable.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, text))
        .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(mode)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Makes `to` a relative link to `from`, so that a prefix which holds both can be moved.
pub fn link(from: &Path, to: &Path) -> Result<()> {
    let folder = |path: &Path| fs::canonicalize(path.parent().unwrap_or(path));
    if folder(from)? != folder(to)? {
        // Without -T it would put the link inside an earlier link to a folder.
        run(Command::new("ln").args(["-sfrT", "--"]).args([from, to]))?;
    }
    Ok(())
}

/// Links the entries of `from` whose names are `wanted` into `to`.
pub fn link_all(from: &Path, to: &Path, wanted: impl Fn(&str) -> bool) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if name.to_str().is_some_and(&wanted) {
            link(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(())
}

/// Returns what the command prints.
pub fn run(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} has failed");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
