//! Data arrives whole and in the promised order.

use weft_proto::record::{MAX_DATA, Read, Write};

use super::rig::{End, device_counter, devices, eventually, sockets};

/// The longest message of Soft-RoCE.
const MAX_MESSAGE: usize = 8 << 20;

fn pattern(len: usize) -> Vec<u8> {
    bytemuck::cast_slice(&(0..len.div_ceil(8) as u64).collect::<Vec<_>>())[..len].into()
}

pub fn transfers_beyond_the_longest_message_are_split_and_cross_the_device() {
    let len = MAX_MESSAGE + 4099;
    let [mut a, b] = End::pair(&devices(), 2, len + 8);
    let (data, packets) = (pattern(len), device_counter("rcvd_pkts"));
    a.data.bytes().write(1, &data);
    a.submit(Write { bulk: a.bulk(1, 3, len, false) }, &[]);
    a.quiet(1);
    assert!(b.read(3, len) == data);
    a.submit(Read { bulk: a.bulk(5, 3, len, false) }, &[]);
    a.await_answers(1);
    assert!(a.read(5, len) == data);
    assert!(device_counter("rcvd_pkts") - packets >= 2 * len as u64 / 4096);
}

pub fn ordered_transfers_neither_pass_nor_are_passed() {
    const LEN: usize = 64 << 10;
    const LAST: usize = LEN - 8;
    let [mut a, b] = End::pair(&devices(), 2, 3 * LEN);
    for round in 1..20 {
        a.data.bytes().write(0, &[round; LEN]);
        a.put(0, &[0; 8]);
        a.submit(Write { bulk: a.bulk(0, 0, LEN, true) }, &[]);
        a.put(8, &[!round; 8]);
        a.submit(Read { bulk: a.bulk(LEN, 0, LEN, true) }, &[]);
        a.put(LAST, &[0; 8]);
        a.submit(Read { bulk: a.bulk(2 * LEN, 0, LAST, false) }, &[]);
        a.submit(Write { bulk: a.bulk(LEN + 8, LAST - 8, 8, true) }, &[]);
        a.quiet(4);

        let mut expected = [round; LEN];
        expected[8..16].fill(!round);
        assert!(a.read(LEN, LEN) == expected, "round {round}");
        assert!(a.read(2 * LEN, LAST) == expected[..LAST], "round {round}");
        assert_eq!(b.read(LAST - 8, 16), [[!round; 8], [0; 8]].concat());
    }
}

pub fn floods_both_ways_never_meet_an_empty_receive_queue() {
    const FRAMES: usize = 80;
    let refusals = device_counter("send_rnr_err");
    for nodes in [2, 1000] {
        let data = pattern(FRAMES * MAX_DATA);
        let mut ends = End::pair(&devices(), nodes, data.len());
        for (index, chunk) in data.chunks(MAX_DATA).enumerate() {
            ends.iter_mut().for_each(|end| end.put(index * MAX_DATA, chunk));
        }
        ends.iter_mut().for_each(|end| end.quiet(0));
        assert!(ends.iter().all(|end| end.read(0, data.len()) == data));
    }
    assert_eq!(device_counter("send_rnr_err"), refusals);
}

pub fn frames_may_arrive_before_their_link_is_started() {
    let fabrics = devices();
    let ends = [0, 1].map(|node| End::new(&fabrics[node as usize], node, 2, 4096));
    let ([early, late], [near, far]) = (End::connect(&ends), sockets());
    let [mut a, b] = ends;
    a.start(early, near);
    a.put(0, b"early");
    eventually(|| fabrics[1].costs().completions > 0);
    b.start(late, far);
    a.quiet(0);
    assert_eq!(b.read(0, 5), b"early");
}
