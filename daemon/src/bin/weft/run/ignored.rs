//! Options of Open MPI and Hydra that job scripts carry, and that change nothing here.

use std::ffi::OsString;

#[derive(Clone, clap::Args)]
pub struct Ignored {
    /// Ignored, with a notice
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    #[arg(aliases = ["gmca", "omca", "prtemca", "pmixmca", "gpmixmca"])]
    mca: Vec<OsString>,
    /// How the other launchers find themselves and reach other machines.
    #[arg(long, hide = true)]
    #[arg(aliases = ["bootstrap", "launcher-exec", "rmk", "iface", "am", "tune", "demux"])]
    prefix: Vec<OsString>,
    /// Every variable is passed on anyway.
    #[arg(long, hide = true, alias = "envlist")]
    genvlist: Vec<OsString>,
    /// Accepted: neither more ranks than cores nor root needs a permission
    #[arg(long, visible_alias = "allow-run-as-root", action = clap::ArgAction::Count)]
    #[arg(aliases = ["genvall", "envall", "noprefix", "verbose", "disable-x"], short_alias = 'v')]
    oversubscribe: u8,
}

impl Ignored {
    /// What the user should know has had no effect.
    pub fn notices(&self) -> impl Iterator<Item = String> {
        let names: Vec<_> = self.mca.iter().step_by(2).map(|name| format!("{name:?}")).collect();
        let mca = (!names.is_empty())
            .then(|| format!("ignoring --mca {}: Weft has no MCA parameters", names.join(", ")));
        let settings = self.prefix.iter();
        mca.into_iter().chain(settings.map(|it| format!("ignoring the launcher's setting {it:?}")))
    }
}
