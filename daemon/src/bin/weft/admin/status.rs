//! `weft status`: the daemon at a glance.

use anyhow::Result;
use weft_proto::control::admin::{
    self, Amounts, GetNodeRequest, ListQuotasRequest, ListQuotasResponse, Node,
};
use weftd::settings::Resource;
use weftd::text;

use super::format::{self, Users, bytes, load, section, table};
use super::{Common, connect, persist};

pub async fn main(options: Common) -> Result<()> {
    let mut client = connect().await?;
    let node = persist(async || client.get_node(GetNodeRequest {}).await).await?;
    let quotas = persist(async || client.list_quotas(ListQuotasRequest {}).await).await?;
    let both = serde_json::json!({ "node": node, "quotas": quotas });
    options.print(&both, || summary(&node) + &engines(&node) + &usage(&quotas))
}

/// Whether the daemon takes jobs, and if not how long the running ones have.
pub fn state(node: &Node) -> String {
    let state = admin::name::<admin::node::State>(node.state);
    match node.drain_deadline.filter(|_| node.jobs > 0) {
        Some(deadline) => format!("{state}; jobs that remain end in {}", format::until(deadline)),
        None => state,
    }
}

fn summary(node: &Node) -> String {
    let Node { host, version, pid, jobs, ranks, jobs_finished, jobs_failed, .. } = node;
    let traffic = node.counters.unwrap_or_default();
    let address = if node.address.is_empty() { "none: this machine alone" } else { &node.address };
    let awaited = node.waits_for.iter().map(|what| format!("waits for\t{what}"));
    let rows = [
        format!("host\t{host}"),
        format!("daemon\tweftd {version}, process {pid}, up {}", format::since(node.started_at)),
        format!("state\t{}", state(node)),
        format!("address\t{address}"),
        format!("fabric\t{}", node.fabric),
        format!(
            "jobs\t{jobs} with {ranks} ranks here; {jobs_finished} finished, {jobs_failed} failed"
        ),
        format!(
            "traffic\t{} sent, {} received",
            bytes(traffic.bytes_sent),
            bytes(traffic.bytes_received)
        ),
        format!("log level\t{}", node.log_level),
    ];
    table(rows.into_iter().chain(links(node)).chain(reloads(node)).chain(awaited))
}

fn links(node: &Node) -> Option<String> {
    let Node { links_down, links_off_rail, link_reconnections, link_moves, .. } = node;
    let homes = node.home_reconnections;
    (node.fabric == "verbs" || homes > 0).then(|| {
        format!(
            "links\t{links_down} down, {links_off_rail} off their rail; {link_reconnections} \
             reconnected, {link_moves} moved; {homes} connections to homes moved"
        )
    })
}

fn reloads(Node { reloads, reload_failure, .. }: &Node) -> Option<String> {
    match reload_failure.is_empty() {
        true => (*reloads > 0).then(|| format!("reloads\t{reloads}")),
        false => Some(format!("reloads\t{reloads}; the latest failed: {reload_failure}")),
    }
}

fn engines(node: &Node) -> String {
    let rows = node.engines.iter().enumerate().map(|(number, engine)| {
        let device = engine.device.and_then(|device| node.devices.get(device as usize));
        let device = device.map_or("-".into(), |device| match device.numa_node {
            Some(numa) => format!("{}, NUMA node {numa}", device.description),
            None => device.description.clone(),
        });
        let cores = text::numbers(engine.cores.iter().copied());
        format!("{number}\t{cores}\t{}\t{}\t{device}", engine.jobs, load(engine.counters))
    });
    let rails = node.devices.iter().map(|it| format!("{}\t{}", it.name, load(it.counters)));
    section("ENGINE\tCORES\tJOBS\tOPERATIONS\tSENT\tRECEIVED\tDEVICE", rows)
        + &section("RAIL\tOPERATIONS\tSENT\tRECEIVED", rails)
}

fn usage(quotas: &ListQuotasResponse) -> String {
    let row = |name: &str, used: Option<Amounts>, limits: Option<Amounts>| {
        let cells = Resource::ALL.map(|resource| {
            let show = |amount: u64| match (amount, resource) {
                (u64::MAX, _) => "unlimited".into(),
                _ if resource.is_size() => bytes(amount),
                _ => amount.to_string(),
            };
            let amounts = [used, limits].into_iter().filter_map(|amounts| resource.of(amounts?));
            amounts.map(show).collect::<Vec<_>>().join(" of ")
        });
        format!("{name}\t{}", cells.join("\t"))
    };
    let mut users = Users::default();
    let rows = quotas.users.iter().map(|user| row(users.name(user.uid), user.used, user.limits));
    let rows = [row("(default)", None, quotas.defaults)].into_iter().chain(rows);
    section("QUOTA\tJOBS\tBYTES\tSEGMENTS\tTEAMS\tCONNECTIONS\tLAZY BYTES", rows)
}
