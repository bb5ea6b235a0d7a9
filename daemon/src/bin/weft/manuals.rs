//! `weft manuals`: man pages and shell completions, made from the commands' own help.

use std::path::PathBuf;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::folder;

/// Where each shell looks for the completions of the command NAME.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/NAME"),
    (Shell::Fish, "fish/vendor_completions.d/NAME.fish"),
    (Shell::Zsh, "zsh/site-functions/_NAME"),
];

#[derive(clap::Args)]
pub struct Options {
    /// A prefix's share folder
    share: PathBuf,
}

pub fn main(mut weft: Command, Options { share }: Options) -> Result<()> {
    let write = |name: &str, text| folder::write(&share.join(name), &String::from_utf8(text)?);
    let weftd = weftd::settings::command();
    for (shell, path) in COMPLETIONS {
        for command in [&weft, &weftd] {
            let (name, mut script) = (command.get_name(), Vec::new());
            clap_complete::generate(shell, &mut command.clone(), name, &mut script);
            write(&path.replace("NAME", name), script)?;
        }
    }

    weft = weft.disable_help_subcommand(true);
    weft.build();
    let commands = weft.get_subcommands().filter(|command| !command.is_hide_set()).chain([&weft]);
    let pages = commands.map(|command| (command.clone(), 1));
    for (command, section) in pages.chain([(weftd, 8)]) {
        let page = Man::new(command).section(section.to_string()).source("Weft");
        let mut text = Vec::new();
        page.render(&mut text)?;
        write(&format!("man/man{section}/{}", page.get_filename()), text)?;
    }
    Ok(())
}
