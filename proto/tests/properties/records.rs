use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;
use weft_proto::Rank;
use weft_proto::control::ticket::{JobKey, Ticket};
use weft_proto::shm::mapping::Shared;
use weft_proto::shm::queue::{Reader, Ring, Writer};
use weft_proto::shm::ring::Positions;
use weft_proto::wire::record::{self, Done, Header, MAX_DATA, MAX_LEN, Record};

const CAPACITY: usize = 2 * MAX_LEN;

fn memory(fill: u64) -> Vec<u64> {
    vec![fill; Ring::footprint(CAPACITY) / 8]
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// A step writes a record with that much data, or reads one.
    #[test]
    fn a_ring_is_a_bounded_queue(
        steps in vec(proptest::option::of(prop_oneof![0..64usize, 0..=MAX_DATA]), 0..100),
    ) {
        let (positions, mut memory) = (Positions::default(), memory(0));
        let ring = Ring::new(&positions, Shared::from(bytemuck::cast_slice_mut(&mut memory)));
        let (mut writer, mut reader) = (Writer::new(CAPACITY), Reader::new(CAPACITY));
        let mut model = VecDeque::<(Header, Vec<u8>)>::new();
        for (token, step) in (0u64..).zip(steps) {
            if let Some(len) = step {
                let header = Header::new::<Done>(Rank(token as u32), len);
                let contents = [&token.to_le_bytes()[..], &vec![token as u8; len]].concat();
                let queued: usize = model.iter().map(|(header, _)| header.stride()).sum();
                let fits = queued + header.stride() <= CAPACITY;
                prop_assert_eq!(writer.copy_in(ring, header, &[&contents]), fits);
                model.extend(fits.then_some((header, contents)));
            } else {
                let read = reader.peek(ring)?.map(|next| {
                    let mut copy = [0; MAX_LEN];
                    let record = reader.copy_out(next, &mut copy);
                    (record.header, record.contents.to_vec())
                });
                reader.release(ring);
                prop_assert_eq!(read, model.pop_front());
            }
        }
    }

    /// A step writes records for rank 0 or 1, and then takes a run of those for the first one's rank.
    #[test]
    fn a_run_is_the_records_that_fit_and_follow(
        steps in vec((vec((0..20u32, prop_oneof![Just(8), 0..3000usize]), 0..30), 0..MAX_LEN), 0..40),
    ) {
        let (positions, mut memory) = (Positions::default(), memory(0));
        let ring = Ring::new(&positions, Shared::from(bytemuck::cast_slice_mut(&mut memory)));
        let (mut writer, mut reader) = (Writer::new(CAPACITY), Reader::new(CAPACITY));
        let (mut model, mut token) = (VecDeque::new(), 0u64);
        for (records, room) in steps {
            for (chance, len) in records {
                token += 1;
                let header = Header::new::<Done>(Rank((chance == 0).into()), len);
                let contents = [&token.to_le_bytes()[..], &vec![token as u8; len]].concat();
                if writer.copy_in(ring, header, &[&contents]) {
                    model.push_back((header, contents));
                }
            }
            let Some(&(first, _)) = model.front() else { continue };
            let mut run = vec![0; room];
            let (bytes, count) = reader.copy_run(ring, &mut run, |next| next.rank == first.rank);
            reader.release(ring);
            prop_assert_eq!(count > 0, first.stride() <= room);
            let mut rest = &run[..bytes];
            for (header, contents) in model.drain(..count) {
                let record = Record::take(&mut rest)?;
                prop_assert_eq!((record.header, record.contents), (header, &contents[..]));
                prop_assert_eq!(header.rank, first.rank);
            }
            prop_assert!(rest.is_empty());
        }
    }

    #[test]
    fn a_corrupt_ring_yields_only_records_inside_it(fill: u64, claimed in 0..3 * CAPACITY) {
        let (positions, mut memory) = (Positions::default(), memory(fill & !0xc000_0000));
        let ring = Ring::new(&positions, Shared::from(bytemuck::cast_slice_mut(&mut memory)));
        weft_proto::shm::ring::Producer::new(CAPACITY).publish(&positions, claimed);
        let (mut reader, mut taken) = (Reader::new(CAPACITY), 0);
        while let Ok(Some(next)) = reader.peek(ring) {
            taken += reader.copy_out(next, &mut [0; MAX_LEN]).header.stride();
            let mut run = [0; 1000];
            let (bytes, count) = reader.copy_run(ring, &mut run, |_| true);
            let mut rest = &run[..bytes];
            (0..count).try_for_each(|_| Record::take(&mut rest).map(drop))?;
            taken += bytes;
        }
        prop_assert!(taken <= claimed);
    }

    #[test]
    fn records_decode_as_they_were_encoded(sent in vec((any::<u64>(), vec(any::<u8>(), 0..40)), 0..9)) {
        let mut frame = Vec::new();
        for (token, data) in &sent {
            let (start, header) = (frame.len(), Header::new::<Done>(Rank(7), data.len()));
            frame.resize(start + header.stride(), 0);
            record::encode(&mut frame[start..], header, &Done { token: *token }).copy_from_slice(data);
        }
        let mut rest = &frame[..];
        for (token, data) in sent {
            prop_assert_eq!(Record::take(&mut rest)?.decode()?, (Done { token }, &data[..]));
        }
        prop_assert!(rest.is_empty());
    }

    #[test]
    fn any_bytes_give_an_error_or_a_shorter_rest(bytes in vec(0..32u8, 0..600)) {
        let mut rest = &bytes[..];
        if let Ok(record) = Record::take(&mut rest) {
            prop_assert!(record.header.stride() >= Header::LEN);
            prop_assert_eq!(rest.len() + record.header.stride(), bytes.len());
        }
    }

    #[test]
    fn tickets_survive_text(key: [u8; 16], home: Option<(std::net::IpAddr, u16)>) {
        let ticket = Ticket { key: JobKey(key), home: home.map(Into::into) };
        prop_assert_eq!(format!(" {ticket}\r\n").to_uppercase().parse(), Ok(ticket));
        prop_assert!(ticket.to_string()[1..].parse::<Ticket>().is_err());
    }
}
