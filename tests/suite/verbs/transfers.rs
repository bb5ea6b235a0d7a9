//! Data arrives whole and in the promised order.

use weft_proto::wire::record::{MAX_DATA, Order, Read, Write};
use weft_tests::{Bed, Program, Result, emulate_nic};

use super::rig::{connect, device_counter, devices, eventually, pair, probe_node, put, sockets};

/// The longest message of Soft-RoCE.
const MAX_MESSAGE: usize = 8 << 20;

fn pattern(len: usize) -> Vec<u8> {
    (0..).flat_map(u64::to_le_bytes).take(len).collect()
}

pub fn transfers_beyond_the_longest_message_are_split_and_cross_the_device(_: &Bed) -> Result<()> {
    let len = MAX_MESSAGE + 4099;
    let [mut a, b] = pair(&devices()?, 2, len + 8)?;
    let (data, packets) = (pattern(len), device_counter("rcvd_pkts")?);
    a.data.bytes().write(1, &data);
    a.submit(Write { bulk: a.bulk(1, 3, len, false) }, &[])?;
    a.quiet(1)?;
    assert!(b.read(3, len) == data);
    a.submit(Read { bulk: a.bulk(5, 3, len, false) }, &[])?;
    a.await_answers(1)?;
    assert!(a.read(5, len) == data);
    assert!(device_counter("rcvd_pkts")? - packets >= 2 * len as u64 / 4096);
    Ok(())
}

pub fn ordered_transfers_neither_pass_nor_are_passed(_: &Bed) -> Result<()> {
    const LEN: usize = 64 << 10;
    const LAST: usize = LEN - 8;
    let [mut a, b] = pair(&devices()?, 2, 3 * LEN)?;
    for round in 1..20 {
        a.data.bytes().write(0, &[round; LEN]);
        put(&mut a, 0, &[0; 8])?;
        a.submit(Write { bulk: a.bulk(0, 0, LEN, true) }, &[])?;
        put(&mut a, 8, &[!round; 8])?;
        a.submit(Read { bulk: a.bulk(LEN, 0, LEN, true) }, &[])?;
        put(&mut a, LAST, &[0; 8])?;
        a.submit(Read { bulk: a.bulk(2 * LEN, 0, LAST, false) }, &[])?;
        a.submit(Write { bulk: a.bulk(LEN + 8, LAST - 8, 8, true) }, &[])?;
        a.quiet(4)?;

        let mut expected = [round; LEN];
        expected[8..16].fill(!round);
        assert!(a.read(LEN, LEN) == expected, "round {round}");
        assert!(a.read(2 * LEN, LAST) == expected[..LAST], "round {round}");
        assert_eq!(b.read(LAST - 8, 16), [[!round; 8], [0; 8]].concat());
    }
    Ok(())
}

/// Writes and reads back once in each order.
pub fn transfer_in_each_order() -> Result<()> {
    let [mut a, _b] = pair(&devices()?, 2, 4096)?;
    for order in [Order::Any, Order::AfterTransfers, Order::AfterRecords] {
        let data = [order as u8 + 1; 8];
        a.data.bytes().write(0, &data);
        let [mut write, mut read] = [0, 8].map(|local| a.bulk(local, 0, 8, false));
        (write.target.ordered, read.target.ordered) = (order as u32, order as u32);
        a.submit(Write { bulk: write }, &[])?;
        a.quiet(1)?;
        a.submit(Read { bulk: read }, &[])?;
        a.await_answers(1)?;
        assert_eq!(a.read(8, 8), data);
    }
    Ok(())
}

pub fn only_transfers_with_no_order_use_relaxed_keys(bed: &Bed, transfers: &Program) -> Result<()> {
    let words = transfers.words()?;
    for (traits, relaxed) in [("vendor=0x2c9", 2), ("vendor=0x2c9 relaxed=0", 0), ("", 0)] {
        let mut command = bed.command(&words[0]);
        emulate_nic(&mut command, &format!("show-keys=1 {traits}")).args(&words[1..]);
        let shown = bed.run(&mut command)?.succeeded()?.stderr;
        let keys: Vec<_> = shown.lines().filter_map(|line| line.strip_prefix("keys: ")).collect();
        let expected = [vec!["relaxed relaxed"; relaxed], vec!["strict strict"; 6 - relaxed]];
        assert_eq!(keys, expected.concat(), "with {traits:?}");
    }
    Ok(())
}

pub fn floods_both_ways_never_meet_an_empty_receive_queue(_: &Bed) -> Result<()> {
    const FRAMES: usize = 80;
    let refusals = device_counter("send_rnr_err")?;
    for nodes in [2, 1000] {
        let data = pattern(FRAMES * MAX_DATA);
        let mut ends = pair(&devices()?, nodes, data.len())?;
        for (index, chunk) in data.chunks(MAX_DATA).enumerate() {
            ends.iter_mut().try_for_each(|end| put(end, index * MAX_DATA, chunk))?;
        }
        ends.iter_mut().try_for_each(|end| end.quiet(0))?;
        assert!(ends.iter().all(|end| end.read(0, data.len()) == data));
    }
    assert_eq!(device_counter("send_rnr_err")?, refusals);
    Ok(())
}

pub fn frames_may_arrive_before_their_link_is_started(_: &Bed) -> Result<()> {
    let fabrics = devices()?;
    let (mut a, b) = (probe_node(&fabrics[0], 0, 2, 4096)?, probe_node(&fabrics[1], 1, 2, 4096)?);
    let ([early, late], [near, far]) = (connect(&a, &b)?, sockets()?);
    a.start(early, near)?;
    put(&mut a, 0, b"early")?;
    eventually(|| fabrics[1].costs().completions > 0)?;
    b.start(late, far)?;
    a.quiet(0)?;
    assert_eq!(b.read(0, 5), b"early");
    Ok(())
}
