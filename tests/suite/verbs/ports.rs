//! The choice of a port, and of the path through it, on NICs that `tests/c/verbs/nic.c` emulates.

use std::process::Command;

use prost::Message;
use weft_tests::{Bed, Finished, Program, Result, built, emulate_nic};

use super::rig::{devices, probe_node, put, sockets};

/// What a daemon with these `arguments` would use.
fn check(bed: &Bed, traits: &str, arguments: &[&str]) -> Result<Finished> {
    let mut weftd = bed.command(built("weftd"));
    weftd.args(["--private", "--check", "--listen", "127.0.0.1", "--fabric", "verbs"]);
    bed.run(emulate_nic(&mut weftd, traits).args(arguments).arg("--key-file").arg(bed.key_file()?))
}

pub fn the_fastest_port_that_carries_data_is_chosen(bed: &Bed) -> Result<()> {
    for (traits, expected) in [
        // One lane of 50 Gb/s, and four of 25.
        ("rxe0.speed=64 rxe0.width=1 speed=32 width=2", ["rxe1 port 1", " 100 Gb/s"]),
        ("rxe1.infiniband=1", ["rxe1 port 1", "InfiniBand"]),
        // An NVSwitch's port as a daemon without root sees it, beside a RoCE NIC.
        ("rxe0.infiniband=1 rxe0.speed=32 speed=128 width=2", ["rxe1 port 1", " 400 Gb/s"]),
        ("infiniband=1 rxe0.nvswitch=1", ["rxe1 port 1", "LID 11"]),
        ("infiniband=1 rxe0.smi=1", ["rxe1 port 1", "LID 11"]),
    ] {
        check(bed, traits, &[])?.succeeded()?.has(expected[0])?.has(expected[1])?;
    }
    check(bed, "rxe0.smi=1 nvswitch=1", &[])?.failed()?.has("(SMI)")?.has("an NVSwitch")?;
    check(bed, "nvswitch=1", &["--device", "rxe0"])?.succeeded()?.has("rxe0 port 1")?;
    let missing = check(bed, "infiniband=1", &["--partition-key", "0x8005"])?;
    missing.failed()?.has("lacks the `partition-key` 0x8005; it has 0xffff").map(drop)
}

/// Runs `ip` now, and again when it is dropped.
pub struct Change(&'static str);

impl Change {
    pub fn make(bed: &Bed, change: &str, undo: &'static str) -> Result<Self> {
        bed.run(bed.command("ip").args(change.split(' ')))?.succeeded().map(|_| Self(undo))
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        let undone = Command::new("ip").args(self.0.split(' ')).status();
        assert!(undone.is_ok_and(|status| status.success()), "ip {} failed", self.0);
    }
}

pub fn a_gid_inside_allow_is_preferred(bed: &Bed) -> Result<()> {
    let undo = "addr del 198.51.100.2/24 dev veth1";
    let _address = Change::make(bed, "addr add 198.51.100.2/24 dev veth1", undo)?;
    bed.until("the port and GID in `allow`", || {
        let chosen = check(bed, "", &["--allow", "198.51.100.0/24"])?.succeeded()?.stdout;
        Ok(chosen.contains("rxe1 port 1") && chosen.contains(":198.51.100.2"))
    })?;
    check(bed, "", &["--allow", "192.0.2.0/24", "--device", "rxe1"])?.has(":192.0.2.2").map(drop)
}

/// The greeting as release 0.1 declares it.
#[derive(Message)]
struct ReleasedGreeting {
    #[prost(uint32, tag = "1")]
    pair: u32,
    #[prost(uint32, tag = "2")]
    first_sequence: u32,
    #[prost(bool, tag = "3")]
    ethernet: bool,
    #[prost(bool, tag = "4")]
    global: bool,
    #[prost(uint32, tag = "5")]
    lid: u32,
    #[prost(bytes, tag = "6")]
    gid: Vec<u8>,
    #[prost(uint32, tag = "7")]
    mtu: u32,
    #[prost(uint32, tag = "8")]
    max_message: u32,
    #[prost(uint32, tag = "9")]
    reads: u32,
    #[prost(uint32, tag = "10")]
    window: u32,
}

/// Links two ends, of which each takes the other for a daemon of release 0.1.
pub fn link_with_released_greetings() -> Result<()> {
    let fabrics = devices()?;
    let (mut a, b) = (probe_node(&fabrics[0], 0, 2, 4096)?, probe_node(&fabrics[1], 1, 2, 4096)?);
    let mut links = [a.link()?, b.link()?];
    for (from, to) in [(0, 1), (1, 0)] {
        let released = ReleasedGreeting::decode(&links[from].greeting()[..])?;
        links[to].connect(&released.encode_to_vec())?;
    }
    for ((end, link), socket) in [&a, &b].into_iter().zip(links).zip(sockets()?) {
        end.start(link, socket)?;
    }
    put(&mut a, 0, b"released")?;
    a.quiet(0)?;
    assert_eq!(b.read(0, 8), b"released");
    Ok(())
}

pub fn a_released_peer_is_met_in_the_first_partition(bed: &Bed, link: &Program) -> Result<()> {
    let traits = "infiniband=1 pkey0=0x7fff pkey1=0x8001 pkey-index=0 subnet=1 flid=0x4001";
    let words = link.words()?;
    bed.run(emulate_nic(&mut bed.command(&words[0]), traits).args(&words[1..]))?
        .succeeded()
        .map(drop)
}
