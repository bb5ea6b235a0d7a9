//! Active messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use weft::{Error, Incoming, Job, Message, Op, Payload, Peer, Rank};
use weft_tests::{Result, ensure};

use super::{Check, Everywhere, ahead, for_each_target, pattern};

pub const CHECKS: &[Check] = &[
    ("every_kind_is_echoed", every_kind_is_echoed),
    ("endpoints", endpoints),
    ("a_deaf_rank_holds_up_only_its_senders", a_deaf_rank_holds_up_only_its_senders),
    ("large_replies_to_a_flood", large_replies_to_a_flood),
];

/// Registers a handler that also counts its runs.
fn counted(
    job: &Job,
    (endpoint, number): (u16, u16),
    handler: impl Fn(&mut Incoming) -> weft::Result<()> + Send + Sync + 'static,
) -> Result<Arc<AtomicUsize>> {
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    job.endpoint(endpoint)?.register(number, move |message| {
        handler(message)?;
        counter.fetch_add(1, SeqCst);
        Ok(())
    })?;
    Ok(runs)
}

fn every_kind_is_echoed(job: &Job) -> Result<()> {
    const LONG: usize = 50_000;
    let memory = Arc::new(Everywhere::<u8>::new(job, 2 * LONG)?);
    let payload_of = |memory: &Everywhere<u8>, message: &Incoming| match message.payload() {
        Payload::None => Vec::new(),
        Payload::Medium(bytes) => bytes.to_vec(),
        Payload::Long { at, len } => {
            memory.own.to_vec()[at.address().offset as usize..][..len].to_vec()
        }
    };
    let (theirs, ours) = (memory.clone(), memory.clone());
    counted(job, (0, 0), move |request| {
        let (reply, data) = (Message::new(1, request.arguments()), payload_of(&theirs, request));
        request.reply(match request.payload() {
            Payload::None => reply,
            Payload::Medium(_) => reply.medium(&data),
            Payload::Long { .. } => reply.long(theirs.on(request.source().rank).at(LONG), &data),
        })?;
        assert!(
            matches!(request.reply(reply), Err(Error::Invalid(text)) if text.contains("second"))
        );
        Ok(())
    })?;
    let (echoed, echoes) = std::sync::mpsc::channel();
    let replies = counted(job, (0, 1), move |reply| {
        assert!(!reply.is_request() && reply.reply(Message::new(1, &[])).is_err());
        assert!(reply.context().endpoint(0)?.request(Rank(0), Message::new(0, &[])).is_err());
        echoed
            .send((reply.source().rank, reply.arguments().to_vec(), payload_of(&ours, reply)))
            .unwrap();
        Ok(())
    })?;
    job.barrier()?;

    let (endpoint, mut sent) = (job.endpoint(0)?, 0);
    let arguments: Vec<u32> = (100..116).collect();
    for_each_target(job, |target| {
        let mut expect = |arguments: &[u32], data: &[u8]| {
            sent += 1;
            job.wait_for(|| replies.load(SeqCst) == sent)?;
            ensure!(
                echoes.try_recv()? == (target, arguments.to_vec(), data.to_vec()),
                "echo {sent}"
            );
            Ok(())
        };
        for (count, len) in [(0, 0), (1, 1), (2, 1001), (15, 8), (16, Message::MAX_MEDIUM)] {
            let (arguments, data) = (&arguments[..count], pattern(count, len));
            endpoint.request(target, Message::new(0, arguments))?;
            expect(arguments, &[])?;
            endpoint.request(target, Message::new(0, arguments).medium(&data))?;
            expect(arguments, &data)?;
            let mut draft = endpoint.prepare(target, Message::MAX_MEDIUM)?;
            draft.payload()[..len].copy_from_slice(&data);
            draft.commit(0, arguments, len)?;
            expect(arguments, &data)?;
            let data = pattern(count, if count == 16 { LONG } else { len });
            endpoint
                .request(target, Message::new(0, arguments).long(memory.on(target).at(0), &data))?;
            expect(arguments, &data)?;
        }
        Ok(())
    })
}

fn endpoints(job: &Job) -> Result<()> {
    ensure!([job.new_endpoint()?.index(), job.new_endpoint()?.index()] == [1, 2]);
    let reached = |endpoint| {
        move |request: &mut Incoming| {
            assert_eq!((request.endpoint(), request.source().endpoint), (endpoint, 2));
            request.reply(Message::new(11, &[]))
        }
    };
    let (fallback, own) = (counted(job, (0, 10), reached(2))?, counted(job, (1, 10), reached(1))?);
    let replies = counted(job, (2, 11), |_| Ok(()))?;
    job.barrier()?;
    for rank in job.ranks() {
        for endpoint in [1, 2] {
            job.endpoint(2)?.request(Peer { rank, endpoint }, Message::new(10, &[]))?;
        }
    }
    job.wait_for(|| replies.load(SeqCst) == 2 * job.size())?;
    job.barrier()?;
    ensure!([fallback, own].map(|runs| runs.load(SeqCst)) == [job.size(); 2]);
    Ok(())
}

/// Rank 0 does not poll until every other rank has found the way to it full, and has served the rest.
fn a_deaf_rank_holds_up_only_its_senders(job: &Job) -> Result<()> {
    const EACH: usize = 4000;
    let stalled = Everywhere::<u64>::new(job, 1)?;
    counted(job, (0, 20), |request| request.reply(Message::new(21, &[])))?;
    let replies = counted(job, (0, 21), |_| Ok(()))?;
    let (endpoint, message) = (job.endpoint(0)?, Message::new(20, &[]));
    let flood = |rank| (0..EACH).try_for_each(|_| endpoint.request(rank, message));
    let mut sent = EACH * job.size();
    job.barrier()?;
    if job.rank() == Rank(0) {
        job.ranks().try_for_each(|rank| job.put(stalled.on(rank).at(0), &[1]).map(drop))?;
        while stalled.own.load(0)? < job.size() as u64 {
            thread::sleep(std::time::Duration::from_millis(1));
        }
        job.ranks().try_for_each(flood)?;
    } else {
        job.wait_until(stalled.own.at(0), |deaf| deaf == 1)?;
        while endpoint.try_request(Rank(0), message)? {
            sent += 1;
        }
        job.ranks().skip(1).try_for_each(flood)?;
        job.wait_for(|| replies.load(SeqCst) == EACH * (job.size() - 1))?;
        job.atomic(stalled.on(Rank(0)).at(0), Op::Add, 1)?;
        flood(Rank(0))?;
    }
    job.wait_for(|| replies.load(SeqCst) == sent)?;
    Ok(job.barrier()?)
}

/// The replies outgrow every ring, so they wait in the daemon.
fn large_replies_to_a_flood(job: &Job) -> Result<()> {
    const EACH: usize = 20;
    let (data, expected) = (pattern(1, 10_000), pattern(1, 10_000));
    counted(job, (0, 30), move |request| request.reply(Message::new(31, &[]).medium(&data)))?;
    let replies = counted(job, (0, 31), move |reply| {
        assert!(reply.payload() == Payload::Medium(&expected));
        Ok(())
    })?;
    job.barrier()?;
    let flood = |distance| {
        (0..EACH).try_for_each(|_| {
            job.endpoint(0)?.request(ahead(job, distance), Message::new(30, &[]))
        })?;
        job.wait_for(|| replies.load(SeqCst) == 3 * EACH)
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3].map(|distance| scope.spawn(move || flood(distance)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    Ok(job.barrier()?)
}
