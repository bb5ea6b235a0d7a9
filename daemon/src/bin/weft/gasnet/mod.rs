//! `weft gasnet`: a folder in the shape that GASNet's clients expect, under a conduit name that they know.
//!
//! It is an installed prefix, a build folder for UPC++, and a source tree for Berkeley UPC, all at once.

pub mod spawner;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::compile::Installation;
use crate::folder::{link, link_all, plain_path, run, write};

const MODES: [&str; 3] = ["seq", "parsync", "par"];

/// Each file's path and text, in which `@NAME@` stands for a value. Those that name the threading
/// mode are written for each.
const FILES: &[(&str, &str)] = &[
    ("include/gasnet_config.h", include_str!("templates/gasnet_config.h.in")),
    ("include/@conduit@-conduit/@conduit@-@mode@.mak", include_str!("templates/conduit.mak.in")),
    ("lib/pkgconfig/gasnet-@conduit@-@mode@.pc", include_str!("templates/conduit.pc.in")),
    ("lib/libgasnet-@conduit@-@mode@.a", include_str!("templates/library.in")),
    ("bin/@spawner@", include_str!("templates/spawner.in")),
    ("gasnet_config.h", include_str!("templates/gasnet_config.h.in")),
    ("@conduit@-conduit/@conduit@-@mode@.mak", include_str!("templates/conduit.mak.in")),
    ("@conduit@-conduit/Makefile", include_str!("templates/Makefile.in")),
    ("Makefile", include_str!("templates/Makefile.in")),
    ("config.status", include_str!("templates/config.status.in")),
    ("configure", include_str!("templates/configure.in")),
    // UPC++ refuses a folder that has `configure` without this.
    ("gasnetex.h", "#include \"include/gasnetex.h\"\n"),
    ("@conduit@-conduit/contrib/@spawner@", include_str!("templates/spawner.in")),
    ("other/perlstart.in", include_str!("templates/perlstart.in")),
    ("other/perlstart", include_str!("templates/perlstart.in")),
    ("other/contrib/gasnet_trace.pl", include_str!("templates/gasnet_trace.in")),
    ("other/contrib/gasnet_trace", include_str!("templates/gasnet_trace.in")),
    ("bin/gasnet_trace", include_str!("templates/gasnet_trace.in")),
];

#[derive(clap::Args)]
pub struct Options {
    /// The conduit that clients are told of. Jobs run on Weft whichever it is
    #[arg(long, value_name = "NAME", default_value = "ofi", value_parser = conduit)]
    conduit: String,
    /// The C compiler that clients are to use
    #[arg(long, env = "WEFT_CC", default_value = "cc")]
    cc: String,
    /// The C++ compiler that clients are to use
    #[arg(long, env = "WEFT_CXX", default_value = "c++")]
    cxx: String,
    /// Write the files under this folder, for a package that will put them in DIR
    #[arg(long, value_name = "ROOT")]
    destdir: Option<String>,
    /// Pass it to a client as GASNet's prefix or build folder
    dir: PathBuf,
}

fn conduit(name: &str) -> Result<String> {
    let name = name.trim().to_ascii_lowercase();
    let is_word = name.starts_with(|it: char| it.is_ascii_alphabetic())
        && name.chars().all(|it| it.is_ascii_alphanumeric());
    ensure!(is_word, "a conduit's name has only letters and digits, and starts with a letter");
    ensure!(
        name != "smp",
        "clients start an smp program with no launcher, so it would have one rank"
    );
    Ok(name)
}

pub fn main(Options { conduit, cc, cxx, destdir, dir }: &Options) -> Result<()> {
    let (weft, prefix) = (Installation::find()?, plain_path(dir)?);
    let root = PathBuf::from(format!("{}{prefix}", destdir.as_deref().unwrap_or("")));
    let is_weft = fs::canonicalize(root.join("include")).ok() == Some(weft.include.canonicalize()?);
    ensure!(!is_weft, "{prefix} is Weft's own prefix; name a new folder");
    let ((cc, family), (cxx, cxx_family)) = (compiler(cc)?, compiler(cxx)?);
    let spawner = if conduit == "udp" { "amudprun".into() } else { format!("gasnetrun_{conduit}") };
    let values = [
        ("@conduit@", conduit.clone()),
        ("@CONDUIT@", conduit.to_ascii_uppercase()),
        ("@spawner@", spawner),
        ("@prefix@", prefix),
        ("@weft@", plain_path(&std::env::current_exe()?)?),
        ("@cc@", cc),
        ("@cxx@", cxx),
        ("@family@", family.into()),
        ("@cxx_family@", cxx_family.into()),
        ("@version@", env!("CARGO_PKG_VERSION").into()),
    ];
    for (mode, (path, text)) in itertools::iproduct!(MODES, FILES) {
        let fill = |text: &str| {
            let text = text.replace("@mode@", mode).replace("@MODE@", &mode.to_ascii_uppercase());
            values.iter().fold(text, |text, (name, value)| text.replace(name, value))
        };
        write(&root.join(fill(path)), &fill(text))?;
    }
    // Links, so that the folder follows Weft's upgrades.
    let is_header = |name: &str| {
        let is_gasnets = name.starts_with("gasnet") || name.starts_with("portable_");
        name == "weft" || (is_gasnets && name.ends_with(".h") && name != "gasnet_config.h")
    };
    link_all(&weft.include, &root.join("include"), is_header)?;
    // UPC++ looks for the description of the platform where GASNet's source has it.
    link_all(&weft.include, &root.join("other"), |name| name.contains("portable_"))?;
    for name in ["libweft.so", "libweft.so.1"] {
        link(&weft.lib.join(name), &root.join("lib").join(name))?;
    }
    Ok(())
}

/// A compiler's command with an absolute path, which Caffeine needs, and its family as GASNet names it.
fn compiler(command: &str) -> Result<(String, &'static str)> {
    let mut words: Vec<String> = command.split_whitespace().map(String::from).collect();
    let name = words.first().context("a compiler's name is empty")?;
    let path = which::which(name).with_context(|| format!("cannot find the compiler {name}"))?;
    words[0] = plain_path(&path)?;
    let macros =
        run(Command::new(&path).args(&words[1..]).args(["-dM", "-E", "-xc", "/dev/null"]))?;
    Ok((words.join(" "), if macros.contains("__clang__") { "Clang" } else { "GNU" }))
}
