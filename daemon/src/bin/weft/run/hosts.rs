//! `-H` and `--hostfile`, which may name only this machine.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use weftd::settings::values::ip_of;

use super::programs::Program;
use super::spelling::OTHER_MACHINES;

/// The slots of the hosts that `program` names, if it names any.
pub fn slots(program: &Program) -> Result<Option<u32>> {
    let read =
        |path| std::fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"));
    let file = program.hostfile.as_ref().map(read).transpose()?.unwrap_or_default();
    // With both, `-H` chooses among the file's hosts.
    let entries: Vec<&str> = match &program.hosts[..] {
        [] => file.lines().filter_map(|line| line.split('#').next()).collect(),
        hosts => hosts.iter().map(String::as_str).collect(),
    };
    let mut total = None::<u32>;
    for entry in entries.into_iter().filter(|entry| !entry.trim().is_empty()) {
        let (host, slots) = parse(entry.trim_start_matches('\u{feff}'))
            .with_context(|| format!("{entry:?} is not HOST, HOST:SLOTS or `HOST slots=SLOTS`"))?;
        ensure!(is_this_machine(host), "the host {host:?} is not this machine: {OTHER_MACHINES}");
        total = Some(total.unwrap_or(0).saturating_add(slots));
    }
    Ok(total)
}

fn parse(entry: &str) -> Option<(&str, u32)> {
    let mut words = entry.split_whitespace();
    let first = words.next()?;
    let (host, slots) = match first.split_once(':') {
        Some((host, slots)) if first.parse::<IpAddr>().is_err() => (host, Some(slots)),
        _ => (first, words.find_map(|word| word.strip_prefix("slots="))),
    };
    Some((host, slots.map_or(Some(1), |slots| slots.parse().ok().filter(|&slots| slots > 0))?))
}

/// Decides without a name server, which may be slow or absent.
fn is_this_machine(host: &str) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
        let mut own = interfaces.filter_map(|it| ip_of(it.address?));
        return address.is_loopback() || own.any(|own| own == address);
    }
    let own = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().to_lowercase();
    let host = host.to_lowercase();
    is_same_host(&host, "localhost") || is_same_host(&host, &own)
}

/// Compares two names in lower case, of which one may lack the domain.
pub fn is_same_host(one: &str, other: &str) -> bool {
    let extends = |long: &str, short| long.split('.').next() == Some(short);
    one == other || extends(one, other) || extends(other, one)
}
