//! `weft agent`: keeps one node's daemon for `weft with-daemons`, and cleans up after it.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::gethostname;
use weftd::settings::values::ip_of;

use super::super::nodes::{await_ready, daemon_command, spawn_daemon};
use super::super::outcome::Exit;
use super::super::processes::{Footprint, reap_until};
use super::protocol::{Plan, Report, Status};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    network: Option<IpNet>,
}

pub fn main(options: &Options) -> Result<()> {
    let host = gethostname()?.to_string_lossy().into_owned();
    let report = |status| {
        // If the reader has gone, our input ends too, and that stops us.
        let _ = io::stdout().write_all(Report { host: host.clone(), status }.line().as_bytes());
    };
    match serve(&host, options.network, report) {
        Ok(Exit::SUCCESS) => {}
        Ok(exit) => eprintln!("weft with-daemons: the daemon on {host} {exit}"),
        Err(error) => report(Status::Failed(format!("{error:#}"))),
    }
    // If an agent exited with a failure, srun would kill the others before they have cleaned up.
    Ok(())
}

/// Returns how the daemon ended, or success if the input ended before a plan came.
fn serve(host: &str, network: Option<IpNet>, report: impl Fn(Status)) -> Result<Exit> {
    let address = own_address(host, network)?;
    report(Status::Found(address));
    let Some(line) = io::stdin().lines().next() else { return Ok(Exit::SUCCESS) };
    let plan: Plan = serde_json::from_str(&line?).ok().context("weft has another version here")?;

    let signals = watch_signals()?;
    let folder = plan.folder.display();
    DirBuilder::new().mode(0o700).create(&plan.folder).with_context(|| {
        format!("cannot make {folder}; --folder must exist on each node, and not be shared by two")
    })?;
    let ended = run_daemon(&plan, address.addr(), signals, report);
    // The daemon may have removed it.
    let _ = fs::remove_dir_all(&plan.folder);
    ended
}

/// A batch system sends a job's signals to all of its processes. A program that saves its state
/// at such a warning still needs its daemon, which inherits the signals that we ignore.
fn watch_signals() -> Result<SigSet> {
    use Signal::*;
    for ignored in [SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU] {
        // SAFETY: no handler is installed.
        unsafe { signal::signal(ignored, SigHandler::SigIgn) }?;
    }
    let watched = SigSet::from_iter([SIGCHLD, SIGINT, SIGTERM]);
    watched.thread_block()?;
    Ok(watched)
}

fn run_daemon(plan: &Plan, ip: IpAddr, signals: SigSet, report: impl Fn(Status)) -> Result<Exit> {
    let _footprint = Footprint::track();
    let mut key = tempfile::NamedTempFile::new_in(&plan.folder)?;
    key.write_all(plan.key.as_bytes())?;
    let allow: Vec<_> = plan.allow.iter().map(IpNet::to_string).collect();

    // The daemon inherits our standard input, so it stops when `weft with-daemons` closes that.
    let mut command = daemon_command(&plan.socket())?;
    command.arg("--key-file").arg(key.path());
    command.args(["--listen", &SocketAddr::new(ip, 0).to_string(), "--allow", &allow.join(",")]);
    command.args(plan.fabric.iter().flat_map(|fabric| ["--fabric", fabric]));
    command.args(plan.config.iter().flat_map(|path| ["--config".as_ref(), path.as_path()]));
    let (daemon, announcement) = spawn_daemon(command, None)?;
    let fabric = await_ready(announcement).context("the daemon did not start")?;
    // Now even SIGKILL leaves nothing secret behind.
    drop(key);
    report(Status::Ready(fabric));

    loop {
        if signals.wait()? != Signal::SIGCHLD {
            // Clean up now, since SIGKILL tends to follow. Running jobs keep their connections.
            let _ = fs::remove_dir_all(&plan.folder);
        }
        if let Some(exit) = reap_until(daemon) {
            return Ok(exit);
        }
    }
}

/// The address in `network`, or else the one that the host's name stands for, or else the first.
fn own_address(host: &str, network: Option<IpNet>) -> Result<IpNet> {
    let is_link_local = |ip: &IpAddr| matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local());
    let ip = |address| ip_of(address).filter(|ip| !is_link_local(ip));
    let up = getifaddrs()?.filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP));
    let own = up.filter_map(|it| IpNet::with_netmask(ip(it.address?)?, ip(it.netmask?)?).ok());
    let own = own.filter(|own| network.is_none_or(|network| network.contains(&own.addr())));
    let named: Vec<_> = match network {
        None => (host, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip()).collect(),
        Some(_) => Vec::new(),
    };
    let order = |own: &IpNet| {
        (own.addr().is_loopback(), !named.contains(&own.addr()), own.addr().is_ipv6())
    };
    match (own.min_by_key(order), network) {
        (Some(address), _) => Ok(address),
        (None, Some(network)) => bail!("it has no address in {network}"),
        (None, None) => bail!("it has no address"),
    }
}
