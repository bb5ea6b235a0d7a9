//! What each user holds, against what each may hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Deserializer, Serialize};
use weft_proto::control::admin::{Amounts, ListQuotasResponse, UserQuota};

use crate::settings::{Quotas, Resource};
use crate::state;

/// How much each user holds of each resource. Workers give charges back too.
#[derive(Clone, Default)]
pub struct Held(Arc<Mutex<BTreeMap<(u32, Resource), u64>>>);

impl Held {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<(u32, Resource), u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A part of a user's quota, which is given back when this is dropped.
#[derive(Serialize)]
pub struct Charge {
    #[serde(skip)]
    held: Held,
    uid: u32,
    resource: Resource,
    amount: u64,
}

impl Charge {
    fn new(held: Held, uid: u32, resource: Resource, amount: u64) -> Self {
        *held.lock().entry((uid, resource)).or_default() += amount;
        Self { held, uid, resource, amount }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.held.lock().entry((self.uid, self.resource)).and_modify(|used| *used -= self.amount);
    }
}

impl<'de> Deserialize<'de> for Charge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Saved {
            uid: u32,
            resource: Resource,
            amount: u64,
        }
        let Saved { uid, resource, amount } = Saved::deserialize(deserializer)?;
        Ok(Self::new(state::provided(), uid, resource, amount))
    }
}

/// What the users hold, and what they may.
#[derive(Serialize, Deserialize)]
pub struct Usage {
    /// The settings' quotas, with those of `set` over them.
    #[serde(skip, default = "state::provided")]
    quotas: Quotas,
    /// What administrators have set while the daemon ran.
    set: Quotas,
    #[serde(skip, default = "state::provided")]
    held: Held,
}

impl Usage {
    pub(super) fn new(quotas: Quotas) -> Self {
        Self { quotas, set: Quotas::default(), held: Held::default() }
    }

    /// How much of `resource` the user `uid` may hold.
    pub fn limit(&self, uid: u32, resource: Resource) -> u64 {
        self.quotas.limit(uid, resource)
    }

    /// Changes the quotas of one user or of all, and returns what they now are.
    pub fn set(&mut self, uid: Option<u32>, limits: Amounts) -> Amounts {
        self.set.change(uid, limits);
        self.quotas.change(uid, limits)
    }

    /// Lays what administrators have set over new settings.
    pub(super) fn set_again(&mut self) {
        self.quotas.change(None, self.set.defaults);
        self.set.users.iter().for_each(|(&uid, &limits)| _ = self.quotas.change(Some(uid), limits));
    }

    /// Calls `decode`, whose charges count here.
    pub fn charging<T>(&self, decode: impl FnOnce() -> T) -> T {
        state::providing(self.held.clone(), decode)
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
        Charge::new(self.held.clone(), uid, resource, amount)
    }

    fn used(&self, uid: u32, resource: Resource) -> u64 {
        self.held.lock().get(&(uid, resource)).copied().unwrap_or(0)
    }

    /// The quotas of the users that are `visible`.
    pub fn list(&self, visible: impl Fn(u32) -> bool) -> ListQuotasResponse {
        let holders = self.held.lock().clone().into_iter().filter(|&(_, used)| used > 0);
        let users = holders.map(|((uid, _), _)| uid).chain(self.quotas.users.keys().copied());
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
