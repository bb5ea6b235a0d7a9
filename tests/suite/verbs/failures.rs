//! A failure ends its own job, and names its cause.

use std::io::ErrorKind;
use std::time::Duration;

use weft_proto::wire::record::{Describe, Extent, Write};
use weft_proto::{Rank, SegmentId};
use weft_tests::{Bed, Result};
use weftd::doctor::ProbeNode;
use weftd::fabric::Fabric;
use weftd::fabric::verbs::{Options, Verbs, device_names};
use weftd::shard::Segment;

use super::rig::{devices, fault, open, pair, probe_node, put, sockets};

#[track_caller]
fn assert_names(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

pub fn the_port_and_gid_are_chosen_and_a_wrong_spec_is_explained(_: &Bed) -> Result<()> {
    assert_eq!(device_names(), ["rxe0", "rxe1"]);
    assert_names(
        &Verbs::open(None, &Options::default())?.describe(),
        &["rxe0 port 1", "v2", ":192.0.2.1"],
    );
    for (spec, cause) in
        [("mlx5_9", "has rxe0, rxe1"), ("rxe0:2", "no port 2"), ("rxe0:1:9", "no GID at index 9")]
    {
        let error = open(spec).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert_names(&error.to_string(), &[cause]);
    }
    Ok(())
}

pub fn a_queue_pair_in_error_ends_its_job_alone(_: &Bed) -> Result<()> {
    let fabrics = devices()?;
    let [mut healthy, witness] = pair(&fabrics, 2, 4096)?;
    let [mut a, b] = pair(&fabrics, 2, 4096)?;
    // Memory of another job's domain has a key that this job's queue pair must refuse.
    let (memory, id) = (witness.data.clone(), SegmentId(2));
    let foreign = Segment { memory, extent: Extent { owner_address: 0, len: 4096 } };
    b.apply(move |job| job.add_segment(Rank(1), id, foreign));
    a.quiet(0)?;
    let mut bulk = a.bulk(0, 0, 8, false);
    bulk.target.segment = id;
    a.submit(Describe { segment: bulk.target.of(Rank(1)).into(), reply: a.reply() }, &[])?;
    a.await_answers(1)?;
    a.data.bytes().write(0, b"trespass");
    a.submit(Write { bulk }, &[])?;

    assert_names(&fault(&a)?, &["link to node 1", "error state", "vendor_err 0x"]);
    assert_eq!(witness.read(0, 8), [0; 8]);
    put(&mut healthy, 0, b"unharmed")?;
    healthy.quiet(0)?;
    assert_eq!(witness.read(0, 8), b"unharmed");
    Ok(())
}

pub fn an_idle_job_notices_the_death_of_its_peer(_: &Bed) -> Result<()> {
    let [a, b] = pair(&devices()?, 2, 4096)?;
    drop(b);
    assert_names(&fault(&a)?, &["link to node 1", "closed the connection"]);
    Ok(())
}

pub fn a_silent_peer_is_reported_with_both_gids(_: &Bed) -> Result<()> {
    let options = Options { link_timeout: Duration::from_millis(100), ..Options::default() };
    let (near, far) = (Verbs::open(Some("rxe0"), &options)?, open("rxe1")?);
    let mut a = probe_node(&near, 0, 2, 4096)?;
    let (mut link, [socket, _open]) = (a.link()?, sockets()?);
    link.connect(&probe_node(&far, 1, 2, 4096)?.link()?.greeting())?;
    a.start(link, socket)?;
    a.submit(Describe { segment: ProbeNode::location(0), reply: a.reply() }, &[])?;
    assert_names(&fault(&a)?, &["node 1", "does not answer", ":192.0.2.1", ":192.0.2.2"]);
    Ok(())
}

pub fn gids_of_different_families_and_malformed_greetings_are_refused(_: &Bed) -> Result<()> {
    let a = probe_node(&open("rxe0")?, 0, 2, 4096)?;
    let b = probe_node(&open("rxe1:1:0")?, 1, 2, 4096)?;
    let greeting = b.link()?.greeting();
    assert_names(&a.link()?.connect(&greeting).unwrap_err().to_string(), &[":192.0.2.1", "fe80:"]);
    for len in 0..greeting.len() {
        assert_names(&a.link()?.connect(&greeting[..len]).unwrap_err().to_string(), &["malformed"]);
    }
    Ok(())
}
