//! The nodes of an allocation, and the commands that start an agent on each.

use std::collections::BTreeSet;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::gethostname;

use super::super::hosts::is_same_host;
use super::Options;

/// The variables in which PBS, LSF and Grid Engine name a file whose lines each start with a host.
const HOST_FILES: [&str; 3] = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"];

/// srun's options for the agents' step. It shares its resources with the job's other steps, and
/// every task gets srun's input. An agent always exits with 0, so any other status means that it
/// could not be started.
const SRUN: &str = "--overlap --whole --ntasks-per-node=1 --cpu-bind=none --mpi=none --export=ALL \
                    --input=all --kill-on-bad-exit=1 --wait=0 --job-name=weftd";

/// The number of nodes, and the commands that start their agents, each with a name for messages.
pub fn starters(options: &Options) -> Result<(usize, Vec<(String, Command)>)> {
    let weft = env::current_exe()?;
    let mut agent = vec![weft.to_str().context("weft's path is not UTF-8")?.into(), "agent".into()];
    agent.extend(options.network.map(|network| format!("--network={network}")));

    if let (true, Ok(nodes)) = (options.hosts.is_empty(), env::var("SLURM_JOB_NUM_NODES")) {
        let count = nodes.trim().parse().context("SLURM_JOB_NUM_NODES")?;
        let mut srun = Command::new("srun");
        srun.args(SRUN.split(' ')).args([format!("--nodes={count}"), format!("--ntasks={count}")]);
        // These are meant for the job's own step.
        for name in ["SLURM_STDOUTMODE", "SRUN_OUTPUT", "SLURM_DISTRIBUTION", "SLURM_HOSTFILE"] {
            srun.env_remove(name);
        }
        srun.args(agent);
        ensure!(count > 0, "SLURM_JOB_NUM_NODES is 0");
        return Ok((count, vec![("srun".into(), srun)]));
    }

    let shell = shlex::split(&options.remote_shell).filter(|words| !words.is_empty());
    let shell = shell.context("--remote-shell names no command")?;
    let remote_agent = shlex::try_join(agent.iter().map(String::as_str))?;
    let own_name = gethostname()?.to_string_lossy().to_lowercase();
    let starter = |host: String| {
        let is_here = is_same_host(&host, &own_name);
        let words = if is_here { &agent } else { &shell };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args([&host, &remote_agent].into_iter().filter(|_| !is_here));
        (format!("the command for {host}"), command)
    };
    let starters: Vec<_> = hosts(options)?.into_iter().map(starter).collect();
    Ok((starters.len(), starters))
}

fn hosts(options: &Options) -> Result<BTreeSet<String>> {
    let listed = match HOST_FILES.iter().find_map(|name| Some((name, env::var_os(name)?))) {
        _ if !options.hosts.is_empty() => options.hosts.join("\n"),
        Some((name, path)) => {
            fs::read_to_string(&path).with_context(|| format!("{name}={}", path.display()))?
        }
        None => {
            bail!("this is no job of Slurm, PBS, LSF or Grid Engine; name the nodes with --hosts")
        }
    };
    let names = listed.lines().filter_map(|line| line.split_whitespace().next());
    let hosts: BTreeSet<_> = names.map(str::to_lowercase).collect();
    ensure!(!hosts.is_empty(), "the list of hosts is empty");
    // The remote shell would take it for an option.
    if let Some(odd) = hosts.iter().find(|host| host.starts_with('-')) {
        bail!("{odd:?} is no host's name");
    }
    Ok(hosts)
}
