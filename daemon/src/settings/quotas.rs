//! How much each user may hold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weft_proto::control::admin::Amounts;
use weft_proto::wire::team::MAX_TEAMS;

use super::values::{self, Parsed};

/// Something of which a user has a quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Resource {
    Jobs,
    Bytes,
    Segments,
    Teams,
    Connections,
    LazyBytes,
}

impl Resource {
    /// Every resource.
    pub const ALL: [Self; 6] =
        [Self::Jobs, Self::Bytes, Self::Segments, Self::Teams, Self::Connections, Self::LazyBytes];

    /// Its name in settings and messages.
    pub fn name(self) -> &'static str {
        ["jobs", "bytes", "segments", "teams", "connections", "lazy-bytes"][self as usize]
    }

    /// Its field among `amounts`.
    pub fn field(self, amounts: &mut Amounts) -> &mut Option<u64> {
        match self {
            Self::Jobs => &mut amounts.jobs,
            Self::Bytes => &mut amounts.bytes,
            Self::Segments => &mut amounts.segments,
            Self::Teams => &mut amounts.teams,
            Self::Connections => &mut amounts.connections,
            Self::LazyBytes => &mut amounts.lazy_bytes,
        }
    }

    /// Whether it counts bytes.
    pub fn is_size(self) -> bool {
        matches!(self, Self::Bytes | Self::LazyBytes)
    }

    /// How much of it `amounts` has.
    pub fn of(self, mut amounts: Amounts) -> Option<u64> {
        *self.field(&mut amounts)
    }

    /// Reads a quota of it into `limits`.
    pub(super) fn set(self, limits: &mut Amounts, text: &str) -> Parsed<()> {
        *self.field(limits) = Some(self.check(values::amount(text, self.is_size())?)?);
        Ok(())
    }

    /// Refuses a quota under which no job could tell what went wrong.
    pub fn check(self, limit: u64) -> Parsed<u64> {
        match self {
            Self::Teams if limit < 2 => Err("every rank is in 2 teams from its start".into()),
            Self::Teams => Ok(limit.min(MAX_TEAMS as u64)),
            _ => Ok(limit),
        }
    }
}

/// The quotas of all users.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Quotas {
    /// For every user.
    pub defaults: Amounts,
    /// What differs for some.
    pub users: BTreeMap<u32, Amounts>,
}

impl Quotas {
    /// Replaces those quotas of one user or of all that `limits` has, and returns them all.
    pub fn change(&mut self, uid: Option<u32>, limits: Amounts) -> Amounts {
        let own = uid.map_or(&mut self.defaults, |uid| self.users.entry(uid).or_default());
        for resource in Resource::ALL {
            *resource.field(own) = resource.of(limits).or(resource.of(*own));
        }
        *own
    }

    /// How much of `resource` the user `uid` may hold.
    pub fn limit(&self, uid: u32, resource: Resource) -> u64 {
        let own = self.users.get(&uid).and_then(|&own| resource.of(own));
        own.or(resource.of(self.defaults)).unwrap_or(u64::MAX)
    }
}
