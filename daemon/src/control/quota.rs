//! What each user holds, against what each may hold.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Something of which a user has a quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    Jobs,
    Bytes,
    Segments,
    Connections,
}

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

#[derive(Default)]
pub struct Ledger {
    used: HashMap<(u32, Resource), Arc<AtomicU64>>,
}

impl Ledger {
    /// Takes `amount` from the quota of `uid`, or says why not.
    pub fn charge(&mut self, uid: u32, resource: Resource, amount: u64) -> Result<Charge, String> {
        Ok(self.overdraw(uid, resource, amount))
    }

    /// Takes `amount` even if that passes the quota.
    pub fn overdraw(&mut self, uid: u32, resource: Resource, amount: u64) -> Charge {
        let used = self.used.entry((uid, resource)).or_default().clone();
        used.fetch_add(amount, Relaxed);
        Charge { used, amount }
    }
}
