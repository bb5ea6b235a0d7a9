//! A failure ends its own job, and names its cause.

use std::io::ErrorKind;
use std::time::Duration;

use weft_proto::record::{Describe, Extent, Write};
use weft_proto::{Rank, SegmentId};
use weftd::fabric::Fabric;
use weftd::fabric::verbs::{Verbs, device_names};
use weftd::job::Segment;

use super::rig::{End, JOB, devices, register, sockets, spot};

#[track_caller]
fn assert_names(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

pub fn the_port_and_gid_are_chosen_and_a_wrong_wish_is_explained() {
    assert_eq!(device_names(), ["rxe0", "rxe1"]);
    assert_names(&Verbs::open(None).unwrap().describe(), &["rxe0 port 1", "v2", ":192.0.2.1"]);
    for (wish, cause) in
        [("mlx5_9", "has rxe0, rxe1"), ("rxe0:2", "no port 2"), ("rxe0:1:9", "no GID at index 9")]
    {
        let error = Verbs::open(Some(wish)).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert_names(&error.to_string(), &[cause]);
    }
}

pub fn a_queue_pair_in_error_ends_its_job_alone() {
    let fabrics = devices();
    let [mut healthy, witness] = End::pair(&fabrics, 2, 4096);
    let [mut a, b] = End::pair(&fabrics, 2, 4096);
    // Memory of another job's domain has a key that this job's queue pair must refuse.
    let (memory, id) = (register(&*witness.domain, 4096).unwrap(), SegmentId(2));
    let foreign =
        Segment { memory: memory.clone(), extent: Extent { owner_address: 0, len: 4096 } };
    b.engine.apply(JOB, move |job| job.add_segment(Rank(1), id, foreign));
    a.quiet(0);
    let mut bulk = a.bulk(0, 0, 8, false);
    bulk.far.segment = id;
    a.submit(Describe { segment: bulk.far, reply: a.reply() }, &[]);
    a.await_answers(1);
    a.data.bytes().write(0, b"trespass");
    a.submit(Write { bulk }, &[]);

    assert_names(&a.fault(), &["link to node 1", "error state"]);
    let mut target = [1; 8];
    memory.bytes().read(0, &mut target);
    assert_eq!(target, [0; 8]);
    healthy.put(0, b"unharmed");
    healthy.quiet(0);
    assert_eq!(witness.read(0, 8), b"unharmed");
}

pub fn an_idle_job_notices_the_death_of_its_peer() {
    let [a, b] = End::pair(&devices(), 2, 4096);
    drop(b);
    assert_names(&a.fault(), &["link to node 1", "closed the connection"]);
}

pub fn a_silent_peer_is_reported_with_both_gids() {
    let [near, far] = devices();
    let mut a = End::new(&near.with_link_timeout(Duration::from_millis(100)), 0, 2, 4096);
    let (mut link, [socket, _open]) = (a.link(), sockets());
    link.connect(&End::new(&far, 1, 2, 4096).link().greeting()).unwrap();
    a.start(link, socket);
    a.submit(Describe { segment: spot(0, 0), reply: a.reply() }, &[]);
    assert_names(&a.fault(), &["node 1", "does not answer", ":192.0.2.1", ":192.0.2.2"]);
}

pub fn gids_of_different_families_and_malformed_greetings_are_refused() {
    let [a, b] = [("rxe0", 0), ("rxe1:1:0", 1)]
        .map(|(wish, node)| End::new(&Verbs::open(Some(wish)).unwrap(), node, 2, 4096));
    let greeting = b.link().greeting();
    assert_names(&a.link().connect(&greeting).unwrap_err().to_string(), &[":192.0.2.1", "fe80:"]);
    for len in 0..greeting.len() {
        assert_names(&a.link().connect(&greeting[..len]).unwrap_err().to_string(), &["malformed"]);
    }
}
