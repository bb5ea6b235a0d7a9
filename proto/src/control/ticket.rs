//! Tickets: the one string that a launcher carries to every rank of a job.

use std::net::SocketAddr;
use std::str::FromStr;

use derive_more::Display;

/// The secret that names a job.
#[derive(Clone, Copy, derive_more::Debug, PartialEq, Eq, Hash)]
#[debug("JobKey(secret)")]
pub struct JobKey(pub [u8; 16]);

impl JobKey {
    /// A key that nobody can guess.
    pub fn random() -> std::io::Result<Self> {
        let mut key = [0; 16];
        getrandom::fill(&mut key).map_err(std::io::Error::other)?;
        Ok(Self(key))
    }
}

/// A job's key, and the daemon at which its daemons rendezvous. As text: `KEY@ADDRESS:PORT`.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
#[display("{}@{}", hex::encode(key.0), home.map_or("local".into(), |home| home.to_string()))]
pub struct Ticket {
    /// The job's key.
    pub key: JobKey,
    /// The job's home; none (`KEY@local`) if that daemon serves its own machine alone.
    pub home: Option<SocketAddr>,
}

/// Text that is no ticket. It is not quoted, since it may be nearly one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a ticket is 32 hexadecimal digits, '@', and a daemon's ADDRESS:PORT or 'local'")]
pub struct BadTicket;

impl FromStr for Ticket {
    type Err = BadTicket;

    fn from_str(text: &str) -> Result<Self, BadTicket> {
        let (digits, home) = text.trim().split_once('@').ok_or(BadTicket)?;
        let key = JobKey(hex::FromHex::from_hex(digits).map_err(|_| BadTicket)?);
        let home =
            (!home.eq_ignore_ascii_case("local")).then(|| home.parse().map_err(|_| BadTicket));
        Ok(Self { key, home: home.transpose()? })
    }
}
