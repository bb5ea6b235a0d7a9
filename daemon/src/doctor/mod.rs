//! The checks behind `weft doctor`. They run in the daemon, whose limits and key are the ones that
//! count. A finding that is not good says how to mend it.

mod node;
mod probe;

use std::net::SocketAddr;
use std::sync::Arc;

use weft_proto::control::admin::Finding;
use weft_proto::control::admin::finding::Health;
use weft_proto::shm::{huge, mapping};

pub use node::ProbeNode;

use crate::engine::Driver;
use crate::fabric::{Fabric, verbs};
use crate::settings::{self, Cluster, Settings};

/// A finding of `check`.
pub fn finding(check: &str, health: Health, detail: impl ToString) -> Finding {
    Finding { check: check.into(), health: health.into(), detail: detail.to_string() }
}

/// What the checks need to know of a daemon.
pub(crate) struct Doctor {
    /// None on a daemon that serves its own machine alone.
    pub cluster: Option<Cluster>,
    /// One for each device in use.
    pub fabrics: Vec<Arc<dyn Fabric>>,
    /// Why an address or a port that the settings demand is not there.
    pub missing: Vec<String>,
    pub driver: Driver,
}

impl Doctor {
    /// Runs every check, which may take many seconds. The round trip goes to one of the addresses
    /// of `peer`, where port 0 stands for this daemon's own; or with none to this daemon itself.
    pub fn examine(&self, peer: &[SocketAddr]) -> Vec<Finding> {
        let uses_verbs = self.fabrics.iter().any(|fabric| fabric.name() == "verbs");
        let options = self.cluster.as_ref().map(|cluster| cluster.verbs.clone());
        let mut findings = examine_machine(uses_verbs, &options.unwrap_or_default());
        let Some(cluster) = &self.cluster else {
            let health = if peer.is_empty() { Health::Good } else { Health::Failure };
            let detail = "this daemon serves its own machine alone; to reach others, set `listen` \
                          and `allow`, and make a key with `weft keygen`";
            findings.push(finding("cluster", health, detail));
            return findings;
        };
        findings.push(finding("key", Health::Good, "loaded, and closed to other users"));
        if !self.missing.is_empty() {
            let waiting =
                |cause| finding("network", Health::Failure, format!("waiting, since {cause}"));
            findings.extend(self.missing.iter().map(waiting));
            return findings;
        }
        let allowed = peer.iter().find(|address| cluster.allows(address.ip()));
        let mut address = *allowed.or(peer.first()).unwrap_or(&cluster.advertise);
        if address.port() == 0 {
            address.set_port(cluster.advertise.port());
        }
        for (rail, fabric) in (0..).zip(&self.fabrics) {
            let chosen = format!("{}: {}", fabric.name(), fabric.describe());
            findings.push(finding("fabric", Health::Good, chosen));
            findings.push(match self.probe(cluster, address, rail) {
                Ok(report) => finding("round trip", Health::Good, report),
                Err(error) => finding("round trip", Health::Failure, format!("{address}: {error}")),
            });
        }
        findings
    }
}

/// What a daemon would find if this process started it.
pub fn examine_without_daemon() -> Vec<Finding> {
    let settings = Settings::resolve(&settings::command().get_matches_from(["weftd"]));
    let mut findings = vec![match &settings {
        Ok(_) => finding("settings", Health::Good, "no mistake in them, or in the key"),
        Err(error) => finding("settings", Health::Failure, error),
    }];
    let cluster = settings.ok().and_then(|settings| settings.cluster);
    if let Some(Err(error)) = cluster.as_ref().map(Cluster::find_address) {
        findings.push(finding("address", Health::Failure, error));
    }
    findings.extend(examine_machine(false, &cluster.map(|it| it.verbs).unwrap_or_default()));
    findings
}

/// Checks what this process gets of the machine: RDMA ports, pinned memory, io_uring and huge pages.
fn examine_machine(needs_verbs: bool, options: &verbs::Options) -> Vec<Finding> {
    let ports = verbs::ports(options);
    let usable = ports.iter().any(Result::is_ok);
    let trouble = if needs_verbs && !usable { Health::Failure } else { Health::Warning };
    let mut findings: Vec<_> = ports.into_iter().map(|port| examine_port(port, trouble)).collect();
    if findings.is_empty() {
        findings.push(examine_absence(needs_verbs));
    }
    findings.push(match verbs::memlock_advice() {
        None => finding("memlock", Health::Good, "unlimited"),
        Some(advice) if needs_verbs => finding("memlock", Health::Failure, advice),
        Some(advice) if usable => finding("memlock", Health::Warning, advice),
        Some(_) => finding("memlock", Health::Good, "limited, which matters only to verbs"),
    });
    findings.push(match Driver::detect() {
        Driver::Mio => finding(
            "io_uring",
            Health::Warning,
            "not available, so engines use epoll; check the sysctl kernel.io_uring_disabled, and a \
             container's seccomp profile",
        ),
        Driver::IoUring => finding("io_uring", Health::Good, "available"),
    });
    findings.push(examine_huge_pages());
    findings
}

fn examine_huge_pages() -> Finding {
    let collapsed = node::new_mapping(mapping::huge_page_size())
        .and_then(|memory| Ok(huge::collapse(memory.bytes())?));
    let pool = format!("{} MiB are free in the hugetlb pool", huge::reserved_bytes() >> 20);
    let detail = match collapsed {
        Ok(()) => format!("large segments get transparent ones; {pool}"),
        Err(error) => format!(
            "MADV_COLLAPSE gives none ({error}); it needs Linux 6.1, unfragmented memory, and a \
             `shmem_enabled` other than `deny`; {pool}"
        ),
    };
    // Small pages are slower, but nothing fails for them.
    finding("huge pages", Health::Good, detail)
}

fn examine_port(port: Result<verbs::Port, verbs::Unusable>, trouble: Health) -> Finding {
    let port = match port {
        Ok(port) => port,
        Err(cause @ verbs::Unusable::Management(..)) => {
            return finding("port", Health::Good, cause);
        }
        Err(cause) => return finding("port", trouble, cause),
    };
    let (mut notes, granted) = (port.warnings(), port.try_queue_pair());
    let health = if notes.is_empty() && granted.is_ok() { Health::Good } else { Health::Warning };
    notes.push(granted.unwrap_or_else(|error| error.to_string()));
    finding("port", health, format!("{port}; {}", notes.join("; ")))
}

/// libibverbs lists no device. The kernel may know better.
fn examine_absence(needs_verbs: bool) -> Finding {
    let known = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    let known: Vec<_> = known.map(|entry| entry.file_name().display().to_string()).collect();
    if known.is_empty() && !needs_verbs {
        return finding("device", Health::Good, "no RDMA device, so nodes are joined by TCP");
    }
    let detail = format!(
        "no InfiniBand or RoCE device can be opened (the kernel has: {}); load ib_uverbs, install \
         ibverbs-providers, and let weftd open /dev/infiniband/uverbs*",
        known.join(", ")
    );
    finding("device", if needs_verbs { Health::Failure } else { Health::Warning }, detail)
}
