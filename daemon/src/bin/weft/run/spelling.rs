//! The spellings of Open MPI's and Hydra's launchers, turned into those that clap reads.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::error::ErrorKind;
use clap::{Arg, Args, Command};

/// What to do about ranks on other machines.
pub const OTHER_MACHINES: &str = "weft run starts ranks on this machine only; for several, use \
    `srun` or `mpiexec`, after `weft with-daemons` if the nodes have no daemons";

/// Other launchers' options that cannot be honoured, and what to use.
const REFUSED: [(&[&str], &str); 11] = [
    (&["nolocal"], OTHER_MACHINES),
    (&["cpu-set", "cpu-list", "slot-list"], "use `taskset -c CPUS weft run`"),
    (&["rf", "rankfile"], "use --map-by and --bind-to, or start each program under `taskset`"),
    (&["membind"], "start the program under `numactl`"),
    (&["app", "configfile"], "name the programs as in `-n 1 ./a : -n 3 ./b`"),
    (&["timeout"], "use `timeout SECONDS weft run`"),
    (&["xterm", "debug", "debugger", "tv"], "use --gdb RANK, or run `xterm -e gdb PROGRAM`"),
    (&["genvnone", "envnone"], "use `env -i weft run`, and -x for each variable"),
    (&["path"], "give the program's path, or use `-x PATH=...`"),
    (&["get-stack-traces", "report-state-on-timeout"], "`weft jobs JOB` shows what ranks wait for"),
    (
        &[
            "output",
            "output-filename",
            "outfile-pattern",
            "errfile-pattern",
            "prepend-pattern",
            "timestamp-output",
            "xml",
        ],
        "use --tag-output, or run `sh -c 'exec PROGRAM >out.$WEFT_RANK'`",
    ),
];

/// Respells the options of `T` at the start of `words`, and returns how many words they take.
///
/// Other launchers take `-np` for `--np`, which clap would read as `-n p`.
pub fn respell<T: Args>(words: &mut Vec<OsString>) -> Result<usize, clap::Error> {
    let mut command = T::augment_args(Command::new("weft"));
    command.build();
    let mut at = 0;
    while let Some(word) = words.get(at).and_then(|word| word.to_str())
        && word.starts_with('-')
        && !matches!(word, "-" | "--")
    {
        // Hydra's `-launcher` has a value, and ours has none.
        let word = if word == "-launcher" { "-bootstrap" } else { word }.to_string();
        let text = word.trim_start_matches('-');
        let name = text.split('=').next().unwrap_or(text);
        let option = command.get_arguments().find(|option| is_named(option, name));
        if let Some((_, advice)) = REFUSED.iter().find(|(names, _)| names.contains(&name))
            && option.is_none()
        {
            let message = format!("{word} is not supported: {advice}\n");
            return Err(clap::Error::raw(ErrorKind::UnknownArgument, message));
        }
        // `-n4` and `-vv` are short options.
        let is_short = option.is_none() && !name.chars().all(|it| it.is_alphabetic() || it == '-')
            || name.chars().all(|it| name.starts_with(it));
        if !word.starts_with("--") && !is_short {
            words[at] = format!("-{word}").into();
        }
        // Hydra also takes a variable in one word, as in `-genv NAME=VALUE`.
        if matches!(text, "env" | "genv")
            && let Some((name, value)) = words.get(at + 1).and_then(|word| split_assignment(word))
        {
            let pair = [name, value].map(OsString::from);
            words.splice(at + 1..=at + 1, pair);
        }
        let values = option.filter(|_| name == text).and_then(Arg::get_num_args);
        at += 1 + values.map_or(0, |range| range.min_values());
    }
    Ok(at.min(words.len()))
}

/// The two sides of `NAME=VALUE`.
pub fn split_assignment(word: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = word.as_bytes();
    let (name, value) = bytes.split_at(bytes.iter().position(|&byte| byte == b'=')?);
    Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
}

fn is_named(option: &Arg, name: &str) -> bool {
    let longs = option.get_long().into_iter().chain(option.get_all_aliases().unwrap_or_default());
    let shorts =
        option.get_short().into_iter().chain(option.get_all_short_aliases().unwrap_or_default());
    longs.map(String::from).chain(shorts.map(String::from)).any(|known| known == name)
}
