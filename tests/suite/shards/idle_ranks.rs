//! What idle ranks add to the instructions of a shard's turn, as callgrind counts them.

use std::sync::Arc;

use bytemuck::bytes_of;
use weft_proto::shm::mapping::{self, Mapping};
use weft_proto::shm::presence::Core;
use weft_proto::shm::queue::{self, Queue, Writer};
use weft_proto::shm::shards::{ShardTable, Sharding};
use weft_proto::wire::record::{Header, Location, Put};
use weft_proto::{Node, Rank, Roster, SegmentId, ShardId};
use weft_tests::{Bed, Context, Program, Result, ensure};
use weftd::memory::Memory;
use weftd::shard::{Capabilities, Place, Shard, Transfer};

use crate::control::raw::memfd;

/// Enough for the shard to stop polling the idle queues.
const FIRST_TURNS: usize = 1000;
const COUNTED_TURNS: usize = 20_000;

/// Gives a shard turns with one put in each, which is the case in which a turn's own cost weighs most.
pub fn run_turns() -> Result<()> {
    let number =
        |at| -> Result<usize> { Ok(std::env::args().nth(at).context("a count")?.parse()?) };
    let (ranks, turns) = (1 + number(3)?, number(4)?);
    let roster = Arc::new(Roster::new((0..=ranks).map(|at| Node((at == ranks).into())))?);
    let memory = |_| -> Result<_> {
        let file = mapping::sealed_memfd(c"queue")?;
        mapping::grow(&file, queue::LEN)?;
        Ok(Arc::new(Memory::unregistered(Mapping::new(file)?)))
    };
    let queues = (0..ranks).map(memory).collect::<Result<Vec<_>>>()?;
    let mut shard = Shard::new(roster, Node(0), queues.clone(), Capabilities::BASELINE)?;
    let sharding = Sharding::new(1, 2);
    let table = ShardTable::map(memfd(ShardTable::len_for(sharding, ranks))?, sharding, ranks)?;
    let (table, held) = (Arc::new(table), Arc::default());
    shard.take_place(Place { shard: ShardId::FIRST, sharding, table, held });

    let queue = Queue::new(queues[0].bytes()).context("a queue")?;
    let (mut commands, core) = (Writer::new(queue::COMMANDS), Core::current().context("a core")?);
    let header = Header::new::<Put>(Rank(ranks as u32), 8);
    let put = Put { to: Location::at(SegmentId(1), 0) };
    for _ in 0..turns {
        ensure!(commands.copy_in(queue.commands(), header, &[bytes_of(&put), &[7; 8]]));
        shard.publish_turn(core);
        ensure!(shard.turn(64 << 10)? && shard.pop_filled() == Some(Node(1)));
        let Some(Transfer::Frame(frame)) = shard.pop_transfer(Node(1)) else { panic!("no frame") };
        shard.recycle(frame);
    }
    Ok(())
}

pub fn check(bed: &Bed, turns: &Program) -> Result<()> {
    let total = |idle: usize, count: usize| {
        let mut callgrind = bed.command("valgrind");
        let counts = bed.path(&format!("counts-{idle}-{count}"));
        callgrind.args(["--tool=callgrind", "--read-inline-info=no"]);
        callgrind.arg(format!("--callgrind-out-file={}", counts.display())).args(turns.words()?);
        bed.run(callgrind.args([idle, count].map(|it| it.to_string())))?.succeeded()?;
        crate::verbs::instructions::total(&counts)
    };
    let each = |idle| -> Result<usize> {
        Ok((total(idle, FIRST_TURNS + COUNTED_TURNS)? - total(idle, FIRST_TURNS)?) / COUNTED_TURNS)
    };
    let (alone, beside_idle) = (each(0)?, each(127)?);
    println!("a turn with one put: {alone} instructions, and {beside_idle} beside 127 idle ranks");
    ensure!(10 * beside_idle <= 11 * alone);
    Ok(())
}
