//! `weft cc` and `weft c++`: the system's compiler, with Weft's headers, library and run path.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

/// With one of these, the compiler stops before it links.
const STOP_EARLY: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];
/// Links `libweft.a`, and leaves the other libraries as they are.
const STATIC_WEFT: &str = "-static-libweft";
/// With one of these, the compiler links every library statically.
const ALL_STATIC: [&str; 3] = ["-static", "--static", "-static-pie"];
/// `libweft.a`, and the parts of the C library that it needs.
const STATIC_LIBRARIES: [&str; 5] = ["-l:libweft.a", "-lpthread", "-ldl", "-lrt", "-lm"];

#[derive(clap::Args)]
pub struct Options {
    /// Arguments for the compiler; with -show or --showme, the command is printed instead of run,
    /// with --showme:compile or --showme:link only those flags, and with -static-libweft, Weft is
    /// linked statically
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub enum Language {
    C,
    Cxx,
}

/// Where the headers and the library are.
pub struct Installation {
    pub include: PathBuf,
    pub lib: PathBuf,
}

impl Installation {
    /// Looks from the executable's place, so that a prefix can be moved.
    pub fn find() -> Result<Self> {
        let executable = std::env::current_exe().context("cannot find this executable")?;
        let bin = executable.parent().unwrap_or(&executable);
        let prefix = bin.parent().unwrap_or(bin);
        let built = Self { include: bin.join("include"), lib: bin.into() };
        let installed = Self { include: prefix.join("include"), lib: prefix.join("lib") };
        [built, installed]
            .into_iter()
            .find(|place| place.include.is_dir() && place.lib.join("libweft.so").exists())
            .with_context(|| {
                format!(
                    "libweft.so and its headers are neither in {} nor under {}; `cargo build \
                     --release` or `make install` puts them there, `cargo install` does not",
                    bin.display(),
                    prefix.display()
                )
            })
    }
}

pub fn main(language: Language, Options { mut arguments }: Options) -> Result<()> {
    // Not CC, which build systems set to this very command.
    let (variable, default) = match language {
        Language::C => ("WEFT_CC", "cc"),
        Language::Cxx => ("WEFT_CXX", "c++"),
    };
    let chosen = std::env::var(variable).unwrap_or_default();
    let mut words = chosen.split_whitespace();
    let compiler = words.next().unwrap_or(default);
    let question = arguments.extract_if(.., |word| question(word).is_some()).last();
    let static_weft = arguments.extract_if(.., |argument| argument == STATIC_WEFT).count() > 0;

    let Installation { include, lib } = Installation::find()?;
    let compiler: Vec<OsString> = [compiler].into_iter().chain(words).map(Into::into).collect();
    let compiling = [flag("-I", &include)];
    let linking = link_flags(&lib, &arguments, static_weft);
    let is_bare_question = question.is_some() && arguments.is_empty();
    let linked = if links(&arguments) || is_bare_question { &linking[..] } else { &[] };
    let whole = [&compiler[..], &arguments, &compiling, linked].concat();
    let answer = match question.as_ref().and_then(self::question) {
        None => {
            let error = Command::new(&whole[0]).args(&whole[1..]).exec();
            let name = whole[0].display();
            return Err(error).context(format!("cannot run {name} ({variable} names another)"));
        }
        Some("") => whole,
        Some("compile") => [&arguments[..], &compiling].concat(),
        Some("link") => [arguments, linking].concat(),
        Some("compile_info") => [&compiler[..], &arguments, &compiling].concat(),
        Some("command") => compiler,
        Some("incdirs") => vec![include.into()],
        Some("libdirs") => vec![lib.into()],
        Some("libs") => vec!["weft".into()],
        Some("version") => vec!["Weft".into(), env!("CARGO_PKG_VERSION").into()],
        Some(other) => bail!(
            "--showme knows compile, link, command, incdirs, libdirs, libs and version, not {other:?}"
        ),
    };
    let quoted = answer.iter().map(|word| quote(&word.to_string_lossy()));
    println!("{}", quoted.collect::<Result<Vec<_>>>()?.join(" "));
    Ok(())
}

/// What `word` asks to have printed, in Open MPI's or MPICH's spelling. Empty means the command.
fn question(word: &OsString) -> Option<&str> {
    let word = word.to_str()?;
    match word.strip_prefix("--").or(word.strip_prefix('-'))? {
        "show" | "showme" | "link_info" | "link-info" => Some(""),
        "compile_info" | "compile-info" => Some("compile_info"),
        other => other.strip_prefix("showme:"),
    }
}

fn link_flags(lib: &Path, arguments: &[OsString], static_weft: bool) -> Vec<OsString> {
    let mut flags = vec![flag("-L", lib)];
    let is_all_static = has_any(arguments, &ALL_STATIC);
    if is_all_static {
        // Unused parts of cargo's archive name versioned symbols, which libc.a does not have.
        flags.push("-Wl,--gc-sections".into());
    }
    if is_all_static || static_weft {
        flags.extend(STATIC_LIBRARIES.map(Into::into));
    } else if lib.as_os_str().as_encoded_bytes().contains(&b',') {
        flags.extend(["-Xlinker".into(), "-rpath".into(), "-Xlinker".into(), lib.into()]);
        flags.push("-lweft".into());
    } else {
        // One word, since build systems drop the second of two `-Xlinker`s as a duplicate.
        flags.extend([flag("-Wl,-rpath,", lib), "-lweft".into()]);
    }
    flags
}

fn flag(name: &str, path: &Path) -> OsString {
    [name.as_ref(), path.as_os_str()].into_iter().collect()
}

/// Quotes only where a shell needs it, since `$(oshcc --showme:link)` keeps the quotes.
fn quote(word: &str) -> Result<String> {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_+=,.:/@%".contains(letter);
    let is_plain = !word.is_empty() && word.chars().all(is_plain);
    Ok(if is_plain { word.into() } else { shlex::try_quote(word)?.into() })
}

/// A library would turn a bare question such as `-v` into a failed link.
fn links(arguments: &[OsString]) -> bool {
    let is_input = |word: &OsString| word == "-" || !word.as_encoded_bytes().starts_with(b"-");
    arguments.iter().any(is_input) && !has_any(arguments, &STOP_EARLY)
}

fn has_any(arguments: &[OsString], flags: &[&str]) -> bool {
    arguments.iter().any(|word| flags.iter().any(|flag| word == flag))
}
