//! Values as people type them. Each error says what was expected.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;
use itertools::Itertools;
use log::LevelFilter;
use nix::sched::CpuSet;
use nix::sys::socket::SockaddrStorage;
use nix::unistd::{Group, User};

/// A value, or why the text is none.
pub type Parsed<T> = Result<T, String>;

/// A time such as `30s`, `5min` or `1h 30min`. A bare number counts seconds.
pub fn duration(text: &str) -> Parsed<Duration> {
    const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
    let text = text.trim().to_lowercase();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(&text).ok());
    time.filter(|&time| time <= LONGEST)
        .ok_or_else(|| "expected a time of up to a year, such as 30s or 5min".into())
}

/// A level of the log.
pub fn log_level(text: &str) -> Parsed<LevelFilter> {
    let level = text.trim().to_lowercase().replace("warning", "warn").parse();
    level.map_err(|_| "expected one of off, error, warn, info, debug, trace".into())
}

/// Cores as the kernel lists them: `0-3,8`.
pub fn cores(text: &str) -> Parsed<Vec<usize>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last && last < CpuSet::count()).then_some(first..=last)
    };
    let ranges = text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(range);
    let ranges: Option<Vec<_>> = ranges.collect();
    Ok(ranges.ok_or("expected cores such as 0-3,8")?.into_iter().flatten().collect())
}

pub(super) fn timeout(text: &str) -> Parsed<Duration> {
    let time = duration(text)?;
    if time < Duration::from_millis(1) { Err("expected at least 1ms".into()) } else { Ok(time) }
}

pub(super) fn number(text: &str, range: RangeInclusive<u64>) -> Parsed<u64> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
}

/// A number in decimal or, after `0x`, in hexadecimal; or None for `auto`.
pub(super) fn auto_or(
    text: &str,
    range: RangeInclusive<u16>,
    example: &str,
) -> Parsed<Option<u16>> {
    let number = match text.to_lowercase().as_str() {
        "auto" => return Ok(None),
        text => text.strip_prefix("0x").map_or(text.parse(), |hex| u16::from_str_radix(hex, 16)),
    };
    let (least, most) = (range.start(), range.end());
    let expected =
        || format!("expected auto or a number from {least} to {most}, such as {example}");
    number.ok().filter(|number| range.contains(number)).map(Some).ok_or_else(expected)
}

/// An InfiniBand partition key, with or without its membership bit.
pub(super) fn partition_key(text: &str) -> Parsed<Option<u16>> {
    match auto_or(text, 1..=0xffff, "0x8001")? {
        Some(0x8000) => Err("0x8000 is the key of no partition".into()),
        key => Ok(key),
    }
}

/// A count, or with `binary` a size, whose units are powers of 1024.
pub(super) fn amount(text: &str, binary: bool) -> Parsed<u64> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(u64::MAX);
    }
    if binary {
        let size = parse_size::Config::new().with_binary().parse_size(text);
        size.map_err(|_| "expected a size such as 64GiB, or unlimited".into())
    } else {
        text.parse().map_err(|_| "expected a count, or unlimited".into())
    }
}

pub(super) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let text = text.trim().replace('_', "-");
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
    let expected = || format!("expected one of {}", choices.iter().map(|it| it.0).join(", "));
    chosen.map(|&(_, value)| value).ok_or_else(expected)
}

pub(super) fn list<T>(text: &str, item: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    text.split([',', ' ']).filter(|text| !text.is_empty()).map(item).collect()
}

pub(super) fn network(text: &str) -> Parsed<IpNet> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| "expected networks such as 10.1.0.0/16".into())
}

/// An address or a host's name, with `default_port` if it has none.
pub(super) fn address(text: &str, default_port: u16) -> Parsed<SocketAddr> {
    let found = addresses(text, default_port)?;
    found.first().copied().ok_or_else(|| "the name has no address".into())
}

/// All the addresses of `HOST[:PORT]`.
pub fn addresses(text: &str, default_port: u16) -> Parsed<Vec<SocketAddr>> {
    const EXPECTED: &str = "expected ADDRESS[:PORT], such as 10.1.0.1 or 0.0.0.0:7383";
    let text = text.trim();
    if let Ok(address) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(vec![(address, default_port).into()]);
    }
    if let Ok(address) = text.parse() {
        return Ok(vec![address]);
    }
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) => (host.trim(), port.trim().parse().map_err(|_| EXPECTED)?),
        None => (text, default_port),
    };
    // The resolver would take a lone port, 7383, for the address 0.0.28.215, and 010 for 8.
    let is_numeric = host.chars().all(|it| it.is_ascii_digit() || it == '.');
    if is_numeric && host.parse::<IpAddr>().is_err() {
        return Err(EXPECTED.into());
    }
    let found = (host, port).to_socket_addrs();
    Ok(found.map_err(|error| format!("{EXPECTED} ({error})"))?.collect())
}

/// The IP address in an interface's `address`, if it is of such a family.
pub fn ip_of(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

pub(super) fn user(text: &str) -> Parsed<u32> {
    let named = || Some(User::from_name(text).ok()??.uid.as_raw());
    text.parse().ok().or_else(named).ok_or_else(|| "there is no such user".into())
}

pub(super) fn group(text: &str) -> Parsed<u32> {
    let named = || Some(Group::from_name(text).ok()??.gid.as_raw());
    text.parse().ok().or_else(named).ok_or_else(|| "there is no such group".into())
}
