//! How a process learns its place in a job from its launcher.

use std::fmt::Display;
use std::str::FromStr;

use weft_proto::Rank;
use weft_proto::attach::{RANK_VARIABLE, SIZE_VARIABLE, TICKET_VARIABLE};
use weft_proto::ticket::Ticket;

use crate::{Error, Result};

/// What a rank needs in order to attach.
pub(crate) struct Launch {
    pub ticket: Ticket,
    pub rank: Rank,
    pub size: usize,
}

impl Launch {
    /// Asks the launcher; nothing if the process has none.
    pub fn discover() -> Result<Option<Self>> {
        if std::env::var_os(TICKET_VARIABLE).is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            ticket: variable(TICKET_VARIABLE)?,
            rank: Rank(variable(RANK_VARIABLE)?),
            size: variable(SIZE_VARIABLE)?,
        }))
    }
}

fn variable<T: FromStr<Err: Display>>(name: &str) -> Result<T> {
    let bad = |cause: &dyn Display| Error::Launch(format!("{name}: {cause}"));
    std::env::var(name).map_err(|cause| bad(&cause))?.trim().parse().map_err(|cause| bad(&cause))
}
