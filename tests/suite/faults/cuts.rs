//! Links that are cut, lossy or slow. Nodes 0 and 1 are on the near side, and node 2 on the far one.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use weft_tests::{Bed, Daemon, Process, Result, Route, Suite, built, ensure};

use super::witness::Witness;
use crate::verbs::rig::device_counter;

/// Far below the patient daemons' timeout, and long enough for every thread to meet it.
const SHORT_OUTAGE: Duration = Duration::from_millis(500);

pub fn cases(suite: &mut Suite) {
    let tcp = &[Route::TcpUring, Route::TcpMio];
    suite.test("a_bad_network_loses_nothing", a_bad_network_loses_nothing).routes(tcp).timeout(240);
    suite.test("a_long_cut_names_the_peer", a_long_cut_names_the_peer).routes(tcp);
    suite.test("a_home_is_reached_on_another_network", home_on_another_network).routes(&tcp[..1]);
    let rdma = suite.test("rdma_outages", rdma_outlasts_silence_but_not_a_dead_port);
    rdma.routes(&[Route::Verbs]).timeout(240);
}

/// Two network namespaces, each held by a process, and a veth pair between them.
struct Network<'a> {
    bed: &'a Bed,
    sides: [Process; 2],
}

const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
const NEAR: usize = 0;
const FAR: usize = 1;

fn inside(bed: &Bed, holder: &Process) -> Command {
    let mut command = bed.command("nsenter");
    command.args(["--user", "--net", "--preserve-credentials", "--target"]);
    command.arg(holder.pid().to_string());
    command
}

impl<'a> Network<'a> {
    fn new(bed: &'a Bed) -> Result<Self> {
        let hold = |unshare: &mut Command| -> Result<Process> {
            let holder =
                bed.spawn(unshare.args(["--net", "sh", "-c", "echo made; exec sleep 600"]))?;
            holder.await_output("made").map(|_| holder)
        };
        let near = hold(bed.command("unshare").arg("--map-root-user"))?;
        let far = hold(inside(bed, &near).arg("unshare"))?;
        let veth = format!("ip link add wire type veth peer name wire netns {}", far.pid());
        let network = Self { bed, sides: [near, far] };
        network.shell(NEAR, &veth)?;
        for (side, address) in ADDRESSES.iter().enumerate() {
            let up = "ip link set lo up; ip link set wire up";
            network.shell(side, &format!("ip address add {address}/24 dev wire; {up}"))?;
        }
        Ok(network)
    }

    fn shell(&self, side: usize, script: &str) -> Result<()> {
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
        let mut shell = inside(self.bed, &self.sides[side]);
        self.bed.run(shell.args(["sh", "-ec", &script]))?.succeeded().map(drop)
    }

    /// Has both sides drop the packets from the wire that `matching` describes.
    fn drop_packets(&self, matching: &str) -> Result<()> {
        let chain = format!("type filter hook input priority 0; iif wire {matching} drop;");
        let rules = format!("flush ruleset; table inet harm {{ chain input {{ {chain} }}; }}");
        [NEAR, FAR].iter().try_for_each(|&side| self.shell(side, &format!("nft '{rules}'")))
    }

    fn mend(&self) -> Result<()> {
        [NEAR, FAR].iter().try_for_each(|&side| self.shell(side, "nft flush ruleset"))
    }

    fn daemons(&self, timeout: &str) -> Result<Vec<Daemon>> {
        let daemon = |(node, side): (usize, usize)| {
            let mut weftd = inside(self.bed, &self.sides[side]);
            start_daemon(self.bed, weftd.arg(built("weftd")), node, ADDRESSES[side], timeout)
        };
        [NEAR, NEAR, FAR].into_iter().enumerate().map(daemon).collect()
    }
}

fn start_daemon(
    bed: &Bed,
    weftd: &mut Command,
    node: usize,
    address: &str,
    timeout: &str,
) -> Result<Daemon> {
    let socket = bed.path(&format!("node{node}")).join("weftd.sock");
    fs::create_dir_all(bed.path(&format!("node{node}")))?;
    weftd.args(["--private", "--fabric", bed.route.fabric(), "--allow", "192.0.2.0/24"]);
    weftd.args(["--listen", &format!("{address}:0"), "--link-timeout", timeout]);
    weftd.arg("--socket").arg(&socket).arg("--key-file").arg(bed.key_file()?);
    let process = bed.spawn(weftd.stdin(Stdio::piped()))?;
    process.await_output("ready")?;
    Ok(Daemon { process, socket })
}

fn a_bad_network_loses_nothing(bed: &Bed) -> Result<()> {
    let network = Network::new(bed)?;
    let daemons = network.daemons("10min")?;
    let (near, across) = (Witness::start(bed, &daemons[..2])?, Witness::start(bed, &daemons[1..])?);
    for harm in ["", "numgen random mod 100 < 10", "limit rate over 200 kbytes/second"] {
        network.drop_packets(harm)?;
        std::thread::sleep(SHORT_OUTAGE);
    }
    network.mend()?;
    across.testify()?;
    near.testify()
}

fn a_long_cut_names_the_peer(bed: &Bed) -> Result<()> {
    let network = Network::new(bed)?;
    let daemons = network.daemons("3s")?;
    let (near, across) = (Witness::start(bed, &daemons[..2])?, Witness::start(bed, &daemons[1..])?);
    network.drop_packets("")?;
    each_names_the_other(across)?;
    network.mend()?;
    Witness::start(bed, &daemons[1..])?.testify()?;
    near.testify()
}

/// The job's links all lie on the near side, so only its connections to the home cross the wire.
fn home_on_another_network(bed: &Bed) -> Result<()> {
    let network = Network::new(bed)?;
    let far = network.sides[FAR].pid();
    network.shell(NEAR, &format!("ip link add spare type veth peer name spare netns {far}"))?;
    let daemon = |(node, side): (usize, usize)| {
        let spare = format!(
            "ip address replace 198.51.100.{}/24 dev spare; ip link set spare up",
            side + 1
        );
        network.shell(side, &spare)?;
        let mut weftd = inside(bed, &network.sides[side]);
        weftd
            .arg(built("weftd"))
            .args(["--allow=192.0.2.0/24,198.51.100.0/24", "--log-level=info"]);
        start_daemon(bed, &mut weftd, node, "0.0.0.0", "6s")
    };
    let daemons =
        [FAR, NEAR, NEAR].into_iter().enumerate().map(daemon).collect::<Result<Vec<_>>>()?;
    let soak = Witness::start_from(bed, &daemons[0], &daemons[1..], &[])?;
    network.drop_packets("")?;
    for member in &daemons[1..] {
        member.process.await_output("the connection to its home has moved")?;
    }
    soak.testify()?;
    daemons.iter().try_for_each(|daemon| daemon.process.await_output("finished").map(drop))
}

fn each_names_the_other(across: Witness) -> Result<()> {
    for (rank, other) in across.ranks.into_iter().zip(ADDRESSES.iter().rev()) {
        rank.wait()?.failed()?.has(other)?;
    }
    Ok(())
}

/// Harm to the guest's network, which is undone when this is dropped.
pub struct Outage<'a> {
    bed: &'a Bed,
    undo: &'static str,
}

impl<'a> Outage<'a> {
    /// Both ends are on this machine, so without `accept_local` it discards what they send.
    const SILENCE: [&'static str; 2] = [
        "for it in all veth0 veth1; do echo 0 >/proc/sys/net/ipv4/conf/$it/accept_local; done",
        "for it in all veth0 veth1; do echo 1 >/proc/sys/net/ipv4/conf/$it/accept_local; done",
    ];
    /// Soft-RoCE fails a queue pair as soon as its interface cannot send.
    const DOWN: [&'static str; 2] = ["ip link set veth1 down", "ip link set veth1 up"];

    pub fn begin(bed: &'a Bed, [harm, undo]: [&'static str; 2]) -> Result<Self> {
        bed.run(bed.command("sh").args(["-ec", harm]))?.succeeded()?;
        Ok(Self { bed, undo })
    }
}

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        let undone = self.bed.command("sh").args(["-ec", self.undo]).status();
        assert!(undone.is_ok_and(|status| status.success()), "the later cases need the network");
    }
}

fn rdma_outlasts_silence_but_not_a_dead_port(bed: &Bed) -> Result<()> {
    let daemon = |(node, side): (usize, usize)| {
        let mut weftd = bed.command(built("weftd"));
        start_daemon(
            bed,
            weftd.args(["--device", &format!("rxe{side}")]),
            node,
            ADDRESSES[side],
            "15s",
        )
    };
    let daemons =
        [NEAR, NEAR, FAR].into_iter().enumerate().map(daemon).collect::<Result<Vec<_>>>()?;
    let (near, across) = (Witness::start(bed, &daemons[..2])?, Witness::start(bed, &daemons[1..])?);
    let retries = device_counter("completer_retry_err")?;
    let outage = Outage::begin(bed, Outage::SILENCE)?;
    std::thread::sleep(SHORT_OUTAGE);
    drop(outage);
    across.testify()?;
    ensure!(device_counter("completer_retry_err")? > retries, "no packet was lost");

    let across = Witness::start(bed, &daemons[1..])?;
    let outage = Outage::begin(bed, Outage::DOWN)?;
    each_names_the_other(across)?;
    drop(outage);
    near.testify()
}
