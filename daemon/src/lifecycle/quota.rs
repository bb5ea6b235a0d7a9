//! What each user holds, against what each may hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weft_proto::control::admin::{Amounts, ListQuotasResponse, UserQuota};

use crate::settings::{Quotas, Resource};

/// A part of a user's quota, which is given back when this is dropped.
pub struct Charge {
    used: Arc<AtomicU64>,
    amount: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.fetch_sub(self.amount, Relaxed);
    }
}

/// What the users hold.
pub struct Usage {
    /// What they may hold.
    pub quotas: Quotas,
    used: BTreeMap<(u32, Resource), Arc<AtomicU64>>,
}

impl Usage {
    pub(super) fn new(quotas: Quotas) -> Self {
        Self { quotas, used: BTreeMap::new() }
    }

    /// Takes `amount` from the quota of `uid`, or says why not.
    pub fn charge(&mut self, uid: u32, resource: Resource, amount: u64) -> Result<Charge, String> {
        let (used, limit) = (self.used(uid, resource), self.quotas.limit(uid, resource));
        if used.checked_add(amount).is_none_or(|total| total > limit) {
            let name = resource.name();
            return Err(format!(
                "user {uid} has a quota of {limit} {name} on this node (`quota-{name}`), \
                 holds {used} and asks for {amount} more"
            ));
        }
        Ok(self.overdraw(uid, resource, amount))
    }

    /// Takes `amount` even if that passes the quota.
    pub fn overdraw(&mut self, uid: u32, resource: Resource, amount: u64) -> Charge {
        let used = self.used.entry((uid, resource)).or_default().clone();
        used.fetch_add(amount, Relaxed);
        Charge { used, amount }
    }

    fn used(&self, uid: u32, resource: Resource) -> u64 {
        self.used.get(&(uid, resource)).map_or(0, |used| used.load(Relaxed))
    }

    /// The quotas of the users that are `visible`.
    pub fn list(&self, visible: impl Fn(u32) -> bool) -> ListQuotasResponse {
        let holders = self.used.iter().filter(|(_, used)| used.load(Relaxed) > 0);
        let users = holders.map(|(&(uid, _), _)| uid).chain(self.quotas.users.keys().copied());
        let users: BTreeSet<u32> = users.filter(|&uid| visible(uid)).collect();
        let quota = |uid| {
            let (mut limits, mut used) = (Amounts::default(), Amounts::default());
            for resource in Resource::ALL {
                *resource.field(&mut limits) = Some(self.quotas.limit(uid, resource));
                *resource.field(&mut used) = Some(self.used(uid, resource));
            }
            UserQuota { uid, limits: Some(limits), used: Some(Amounts { teams: None, ..used }) }
        };
        let defaults = Some(self.quotas.defaults);
        ListQuotasResponse { defaults, users: users.into_iter().map(quota).collect() }
    }
}
