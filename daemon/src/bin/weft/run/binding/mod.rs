//! Core binding: which CPUs each rank may use, beside the ranks of other jobs.

mod claims;
mod layout;
mod options;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::BTreeSet;

pub use claims::Claims;
use layout::{Binding, Policy};
pub use options::Options;
pub use topology::Topology;

use super::plan::Plan;

/// The CPUs of each rank, or none where it may use all. `claims` keeps other jobs off them.
pub fn bind(plan: &Plan, claims: &mut Claims) -> Vec<Option<Vec<usize>>> {
    let options = &plan.options.binding;
    let mut allowed = vec![None; plan.size() as usize];
    if plan.options.runs_launcher() {
        return allowed;
    }
    // A lone rank has nobody to be kept apart from, and may be a script that starts many processes.
    let policy = options.policy(plan.threads()).filter(|_| plan.size() > 1 || options.binds());
    let shares = plan.topology.shares(plan.options.nodes.unwrap_or(1) as usize);
    let mut in_use = BTreeSet::new();
    for (node, share) in shares.iter().enumerate() {
        let ranks: Vec<_> = (0..allowed.len()).filter(|&it| plan.node(it as u32) == node).collect();
        let bindings =
            policy.as_ref().and_then(|it| lay_out_and_claim(it, share, ranks.len(), claims));
        for (at, rank) in ranks.into_iter().enumerate() {
            allowed[rank] = match &bindings {
                Some(bindings) => Some(bindings[at].allowed.clone()),
                None => (shares.len() > 1).then(|| share.numbers()),
            };
        }
        in_use.extend(bindings.into_iter().flatten().flat_map(|binding| binding.claimed));
    }
    claims.keep(|cpu| in_use.contains(&cpu));
    if options.report_bindings {
        for (rank, cpus) in allowed.iter().enumerate() {
            let cpus = cpus.clone().map(|cpus| format!("bound to CPUs {}", list(cpus)));
            eprintln!("weft run: rank {rank} is {}", cpus.as_deref().unwrap_or("not bound"));
        }
    }
    allowed
}

/// Lays the ranks out anew for each CPU that a job which starts at the same time gets first.
fn lay_out_and_claim(
    policy: &Policy,
    share: &Topology,
    ranks: usize,
    claims: &mut Claims,
) -> Option<Vec<Binding>> {
    let mut taken = BTreeSet::new();
    loop {
        taken.extend(share.numbers().into_iter().filter(|&cpu| claims.is_taken(cpu)));
        let bindings = policy.lay_out(share, ranks, |cpu| taken.contains(&cpu))?;
        let mut wanted = bindings.iter().flat_map(|binding| &binding.claimed);
        match wanted.find(|&cpu| !taken.contains(cpu) && !claims.claim(*cpu)) {
            Some(&lost) => taken.insert(lost),
            None => return Some(bindings),
        };
    }
}

/// As `taskset` writes it: `0-3,8`.
fn list(mut cpus: Vec<usize>) -> String {
    cpus.sort_unstable();
    let runs = cpus.chunk_by(|left, right| left + 1 == *right).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
