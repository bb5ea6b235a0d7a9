//! The receiving end: each local rank's reserves, from which it grants credit in the order of asking.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weft_proto::wire::flow::{AskCredit, GrantCredit};
use weft_proto::wire::record::Malformed;
use weft_proto::{Node, Rank, Roster};

use super::Class;
use crate::shard::links::Links;
use crate::shard::{Fault, Shard};

#[derive(Serialize, Deserialize)]
struct Room {
    rank: Rank,
    /// The part of the reserve that is neither credit nor a record.
    free: usize,
    /// At most one from each other node.
    asks: VecDeque<(Node, AskCredit)>,
}

#[derive(Serialize, Deserialize)]
pub struct Target {
    nodes: usize,
    /// By the rank's position and by class.
    rooms: Vec<[Room; 2]>,
}

impl Target {
    pub(super) fn new(roster: &Roster, node: Node, width: usize) -> Self {
        let nodes = roster.nodes();
        let room = |rank, class: Class| {
            let reserve = class.reserve(roster, node, width);
            let free = reserve.bytes - (nodes - 1) * reserve.standing(nodes);
            Room { rank, free, asks: VecDeque::new() }
        };
        let rooms = roster.ranks_on(node).iter().map(|&rank| Class::ALL.map(|it| room(rank, it)));
        Self { nodes, rooms: rooms.collect() }
    }

    pub fn asked(
        &mut self,
        position: usize,
        (node, ask): (Node, AskCredit),
        links: &mut Links,
    ) -> Result<(), Fault> {
        let room = &mut self.rooms[position][Class::decode(ask.kind)? as usize];
        if room.asks.len() == self.nodes {
            return Err(Malformed::new("the number of requests for credit", self.nodes).into());
        }
        room.asks.push_back((node, ask));
        room.grant(links)
    }
}

impl Shard {
    /// Frees the room of `bytes` of records that have left the daemon.
    #[inline]
    pub(in crate::shard) fn release(
        &mut self,
        position: usize,
        class: Class,
        bytes: usize,
    ) -> Result<(), Fault> {
        let Some(flow) = &mut self.flow else { return Ok(()) };
        let room = &mut flow.target.rooms[position][class as usize];
        room.free += bytes;
        if room.asks.is_empty() { Ok(()) } else { room.grant(&mut self.links) }
    }
}

impl Room {
    fn grant(&mut self, links: &mut Links) -> Result<(), Fault> {
        while let Some(&(node, AskCredit { kind, bytes })) = self.asks.front()
            && let Some(free) = self.free.checked_sub(bytes as usize)
        {
            self.free = free;
            self.asks.pop_front();
            links.send(node, self.rank, GrantCredit { kind, bytes }, 0)?;
        }
        Ok(())
    }
}
